"""Hands out one upgrade policy's turns and pulls to the units at the front of its queue."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from gpuop.api.driver import UpgradePolicy
from gpuop.base.immutable import replace
from gpuop.base.problems import Problem
from gpuop.maintenance.driver_upgrade.entries import NodeEntry
from gpuop.maintenance.driver_upgrade.queue import QueuedUnit, UnitRank, UpgradeQueue
from gpuop.maintenance.driver_upgrade.rollout import Rollout
from gpuop.maintenance.driver_upgrade.stages import CurrentStage, stage_names
from gpuop.maintenance.fleet_budget import Headroom
from gpuop.maintenance.schedule import Schedule
from gpuop.maintenance.step import Grant


@dataclass
class Grants:
    """What the nodes of one budget may do now, as sets of node names, and the problems that hold the upgrade up."""

    pull: set[str] = field(default_factory=set)
    start: set[str] = field(default_factory=set)
    held: set[str] = field(default_factory=set)
    """These nodes stay cordoned until the rest of their group has been validated."""
    barred: set[str] = field(default_factory=set)
    """These nodes may not evict until every member of their group has reached the barrier."""
    given_up: set[str] = field(default_factory=set)
    """These nodes go back to the queue, because a member of their group could not be emptied."""
    is_target_suspect: bool = False
    problems: list[Problem] = field(default_factory=list)
    free_slots: int = 0
    is_halted: bool = False
    rollout: Rollout | None = None
    stage: CurrentStage = field(default_factory=lambda: CurrentStage(0))
    schedule: Schedule = field(default_factory=Schedule)
    chosen: dict[str, str] = field(default_factory=dict)
    """Maps each node at the front of the queue to the stage that would take it, or to "" if none would."""
    giving_way: dict[str, bool] = field(default_factory=dict)
    """Maps each node that must give its turn to one with no jobs to wait for to whether it may keep its cordon."""
    old_driver_since: float = math.inf
    """When the oldest driver that waits to be replaced was started. No rollout has changed a node with an older one."""
    needs_loads: bool = False
    """Whether a choice among nodes is due, now or as soon as a turn ends."""

    def of(self, name: str, entry: NodeEntry | None = None) -> Grant:
        stage = self.stage
        return Grant(
            may_pull=name in self.pull,
            may_start=name in self.start,
            may_finish=name not in self.held,
            may_evict=name not in self.barred,
            group_has_failed=name in self.given_up,
            is_target_suspect=self.is_target_suspect,
            stage=self.chosen.get(name, ""),
            why_later=self._why_later(name, entry) if entry and name not in self.start else "",
            must_give_way=name in self.giving_way,
            may_keep_cordon=self.giving_way.get(name, True),
            is_soaking=bool(entry and stage.is_soaked_for and entry.place.taken_by == stage.index),
            is_rolling_out=bool(entry and entry.driver_since > self.old_driver_since),
        )

    def _why_later(self, name: str, entry: NodeEntry) -> str:
        stage, candidates = self.stage, entry.place.candidates
        is_in_line = not candidates or (stage.is_open and stage.index in candidates and stage.seats is None)
        if self.is_halted or is_in_line or name in self.chosen or entry.is_out_of_service:
            return self.schedule.why_not
        return "the rollout is stopped as asked" if stage.is_stopped else "its stage has not been reached"

    @property
    def conditions(self) -> object:
        """Whatever concerns all nodes alike. When it changes, any node may have a step or another reason to wait."""
        stage = self.stage
        return stage.index, stage.is_open, stage.is_stopped, stage.is_soaked_for, self.is_halted, self.schedule.why_not


class TurnAllocator:
    """One pass over the front of the queue. It writes its decisions into `grants`."""

    def __init__(
        self,
        queue: UpgradeQueue,
        entries: Mapping[str, NodeEntry],
        policy: UpgradePolicy,
        limits: list[Headroom],
        grants: Grants,
        may_pull: bool,
    ) -> None:
        self._queue, self._entries, self._policy, self._grants, self._may_pull = (
            queue,
            entries,
            policy,
            grants,
            may_pull,
        )
        self._limits, self._most = limits, min(each.most for each in limits)
        self._left = [replace(each) for each in limits]
        """What remains of each limit once the units that are still pulling have had their share."""
        self._parallel = policy.max_parallel_upgrades or len(entries)
        self._slots, self._seats = self._parallel - len(queue.active), grants.stage.seats
        grants.free_slots = max(0, min(self._slots, *(each.room for each in limits)))
        # Twice as many units as can run at once may pull, so that the next ones have their images when a slot is free.
        self._lookahead = 2 * max(1, min(self._parallel, self._most))
        self._waiting = queue.waiting_for_jobs()
        self._spare_seats = sum(self._seats_of(nodes) for _, nodes in self._waiting)
        """The seats of the nodes that only wait for jobs. A node with none to wait for may take them over."""

    def run(self, knows_loads: bool) -> None:
        may_be_overtaken = self._queue.may_give_way and self._queue.queued and self._grants.schedule.allows_new_work
        self._grants.needs_loads = bool(may_be_overtaken)
        for rank, units in self._queue.in_order():
            for unit in units if self._is_due(rank) else ():
                if not self._has_a_seat(rank) or (self._lookahead <= 0 and rank.is_new_work and rank.takes_capacity):
                    break
                self._grants.needs_loads |= rank.is_new_work and self._is_choice_due(rank)
                if self._grants.needs_loads and rank.is_new_work and not knows_loads:
                    return
                if unit.name not in self._queue.failed_before_barrier and not self._consider(unit):
                    return

    def _is_due(self, rank: UnitRank) -> bool:
        stage, schedule = self._grants.stage, self._grants.schedule
        if not rank.is_new_work:
            return True
        # While the window is closed, the pulls move on through the whole stage.
        has_pulled_ahead = schedule.is_closed and not rank.steps_to_pull and not self._needs_a_seat(rank)
        is_reached = not rank.stages or (stage.is_open and stage.index in rank.stages)
        return is_reached and not schedule.is_paused and not has_pulled_ahead

    def _is_choice_due(self, rank: UnitRank) -> bool:
        return not self._grants.schedule.is_closed or (self._needs_a_seat(rank) and rank.steps_to_pull > 0)

    def _needs_a_seat(self, rank: UnitRank) -> bool:
        return self._seats is not None and self._grants.stage.index in rank.stages

    def _has_a_seat(self, rank: UnitRank) -> bool:
        if not (rank.is_new_work and self._needs_a_seat(rank)):
            return True
        return (self._seats or 0) + (0 if rank.waits_for_jobs else self._spare_seats) > 0

    def _seats_of(self, nodes: set[str]) -> int:
        return sum(self._entries[name].place.taken_by == self._grants.stage.index for name in nodes)

    def _consider(self, unit: QueuedUnit) -> bool:
        """Returns False if no later unit may be considered."""
        grants, active = self._grants, self._queue.active.get(unit.name, ())
        if unit.turns and len(unit.members) + len(active) > self._most:
            grants.problems.append(_too_large(unit.name, len(unit.members), self._most))
            return self._most > 0
        grants.chosen |= dict.fromkeys(unit.members, self._stage_of(unit))
        self._lookahead -= 1
        fits, goes_on = self._fits(unit, self._left, self._slots, self._seats), True
        if unit.rank.steps_to_pull:
            grants.pull |= unit.pulls if self._may_pull else set()
            # It keeps its share while it pulls, or a busier unit that has its images would always overtake it.
            fits = fits and (self._may_pull or not unit.pulls)
        elif grants.schedule.is_closed and not unit.is_out_of_service:
            fits = False
        elif fits:
            grants.start |= unit.members
            for each in self._limits:
                each.take(unit.room, unit.turns)
        elif not unit.rank.waits_for_jobs and self._make_way_for(unit):
            goes_on = False
        elif self._slots == self._parallel and not grants.schedule.is_closed:
            grants.problems.append(_NO_ROOM)
        if fits:
            self._slots -= not active
            for each in self._left:
                each.take(unit.room, unit.turns)
        if self._seats is not None and self._needs_a_seat(unit.rank):
            self._seats -= len(unit.members)
        return goes_on

    def _stage_of(self, unit: QueuedUnit) -> str:
        stage, names = self._grants.stage, stage_names(self._policy)
        taken_by = (self._entries[name].place.taken_by for name in self._queue.active.get(unit.name, ()))
        own = stage.name if stage.is_open and stage.index in unit.rank.stages else ""
        return next((names[index] for index in taken_by if index is not None), own)

    def _fits(self, unit: QueuedUnit, limits: list[Headroom], slots: int, seats: int | None) -> bool:
        has_seat = not (unit.rank.is_new_work and self._needs_a_seat(unit.rank)) or (seats or 0) > 0
        has_slot = slots > 0 or unit.name in self._queue.active
        return has_seat and has_slot and all(each.fits(unit.room, unit.turns) for each in limits)

    def _make_way_for(self, unit: QueuedUnit) -> bool:
        """Takes turns from units that only wait for jobs, if that lets this one start. Returns True if it does.

        They keep their cordons if the limits allow, so that no new job takes the place of one that ends.
        """
        for keeps_cordon in (True, False) if self._waiting else ():
            limits, slots, seats, chosen = [replace(each) for each in self._left], self._slots, self._seats, set[str]()
            for name, nodes in self._waiting:
                with_a_turn = self._queue.active.get(name, set())
                if keeps_cordon and not with_a_turn:
                    continue
                chosen |= nodes
                slots += bool(with_a_turn)
                seats = None if seats is None else seats + self._seats_of(nodes)
                cordoned = 0 if keeps_cordon else sum(self._entries[each].is_our_cordon for each in nodes)
                for each in limits:
                    each.take(-cordoned, -len(with_a_turn))
                if self._fits(unit, limits, slots, seats):
                    self._grants.giving_way = dict.fromkeys(chosen, keeps_cordon)
                    return True
        return False


_NO_ROOM = Problem(
    "UpgradeWaiting",
    "The driver upgrade waits, because cordoned or quarantined nodes use up maxUnavailable.",
    "Uncordon some, or raise maxUnavailable in the upgradePolicy and under maintenance.",
)


def _too_large(unit: str, size: int, most: int) -> Problem:
    if not most:
        return Problem("UpgradeWaiting", "maxUnavailable is 0, so no node can be upgraded.", "Raise it.")
    cause = f"The group {unit} has {size} nodes to upgrade, and maxUnavailable allows {most}."
    return Problem(
        "UpgradeGroupTooLarge", cause, "Raise upgradePolicy.maxUnavailable, or remove groupBy.", subject=unit
    )
