"""Works out which stage of a rollout may run, from running totals of where each node stands."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import NamedTuple

from gpuop.api.driver import UpgradePolicy
from gpuop.api.field_types import seconds_in
from gpuop.api.maintenance import count_of
from gpuop.api.stages import Stage
from gpuop.base.problems import Problem
from gpuop.base.wording import some_of
from gpuop.maintenance.driver_upgrade.rollout import StageProgress, StageState

THE_REST = "the rest"
"""The name of the last stage, which takes the nodes that no other does. A user's name for a stage has no space."""
_LAST_STAGE = Stage.model_construct(name=THE_REST)


class StageStanding(IntEnum):
    """How a node bears on its stage."""

    PENDING = auto()
    UNKNOWN = auto()
    """The DaemonSet of the node's pool has not been written, so nobody knows whether the node is outdated."""
    EXCUSED = auto()
    """The node is skipped, held, quarantined, or down before its turn. Its stage does not wait for it."""
    BUSY = auto()
    FAILED = auto()
    FAULTY = auto()
    """The node has been upgraded, and does not work now."""
    DONE = auto()


_NO_NODES = dict.fromkeys(StageStanding, 0)
"""A count of zero for each standing. Every grant counts anew, and a copy of this is quicker to make than a Counter."""


class StagePlace(NamedTuple):
    """A node's place among the stages, which are known by their index."""

    standing: StageStanding
    candidates: tuple[int, ...]
    """The stages that may take the node. It is empty if the node need not wait for any."""
    taken_by: int | None = None


def candidates_of(labels: Mapping[str, str], policy: UpgradePolicy) -> tuple[int, ...]:
    """A stage with a count may pass the node over, so the list ends only with a stage that has none."""
    found = []
    for index, stage in enumerate(policy.stages):
        if stage.node_selector.items() <= labels.items():
            found.append(index)
            if stage.count is None:
                return tuple(found)
    return (*found, len(policy.stages))


def stage_names(policy: UpgradePolicy) -> list[str]:
    return [*(each.name for each in policy.stages), THE_REST]


@dataclass
class CurrentStage:
    """The first stage that is not over."""

    index: int
    """It is past the last stage once all are over."""
    name: str = ""
    is_open: bool = False
    """Whether nodes may begin in it."""
    seats: int | None = None
    """How many more nodes it may take, if it has a count."""
    has_begun: bool = False
    is_stopped: bool = False
    """Whether stopAfter keeps it from running."""
    is_soaked_for: bool = False
    """Whether a later stage waits for this one's soak."""
    soak_ends: float | None = None
    reached: int = 0
    """The last stage before this one, or a later one in which nodes have begun."""
    holds_nodes_back: bool = False
    """Whether nodes still wait for this stage or a later one, on a driver that is the fleet's old one."""
    progress: tuple[StageProgress, ...] = ()
    problems: list[Problem] = field(default_factory=list)


@dataclass
class _StageCounts:
    """The nodes of one stage."""

    taken: dict[StageStanding, int]
    seats: int | None
    pending: int
    """The nodes that it has yet to take."""
    untaken: dict[StageStanding, int]
    """The nodes that it may take and that no stage has taken."""
    up_to_date: int
    """Those of them that have the driver without a turn, and that no later stage may take."""

    @property
    def all_taken(self) -> int:
        return sum(self.taken.values())

    @property
    def is_running(self) -> bool:
        return bool(self.pending or self.taken[StageStanding.BUSY] or self.untaken[StageStanding.UNKNOWN])


class StageTotals:
    """Counts the nodes of one upgrade policy by their place."""

    def __init__(self) -> None:
        self._places = Counter[StagePlace]()
        self._working_since: dict[int, Counter[int]] = {}
        self._at_fault: dict[str, StagePlace] = {}

    def count(self, name: str, place: StagePlace, working_since: int, change: int) -> None:
        """Adds a node if `change` is 1, and takes it away again if it is -1."""
        self._places[place] += change
        if not self._places[place]:
            del self._places[place]
        if place.taken_by is None:
            return
        if place.standing == StageStanding.DONE:
            times = self._working_since.setdefault(place.taken_by, Counter())
            times[working_since] += change
            if not times[working_since]:
                del times[working_since]
        elif place.standing in (StageStanding.FAILED, StageStanding.FAULTY) and not self._at_fault.pop(name, None):
            self._at_fault[name] = place

    def current(self, policy: UpgradePolicy, now: float) -> CurrentStage:
        stages, names = [*policy.stages, _LAST_STAGE], stage_names(policy)
        last_begun = max((each.taken_by for each in self._places if each.taken_by is not None), default=-1)
        counts = list(self._counts(stages, last_begun))
        last_allowed = names.index(policy.stop_after) if policy.stop_after else len(stages)
        current, states = CurrentStage(len(stages)), list[StageState]()
        for index, (stage, here) in enumerate(zip(stages, counts, strict=True)):
            if current.index < index:
                states.append("upgrading" if here.taken[StageStanding.BUSY] else "waiting")
                continue
            found = CurrentStage(index, stage.name, has_begun=bool(here.all_taken), problems=current.problems)
            is_waited_for = any(each.pending for each in counts[index + 1 :])
            state = self._judge(found, stage, here, is_waited_for, is_waited_for and last_begun <= index, now)
            if state != "done":
                current, found.is_stopped = found, index > last_allowed
                found.is_open = here.is_running and not found.is_stopped
            states.append("waiting" if state == "upgrading" and not (here.all_taken or found.is_open) else state)
        current.reached = min(max(current.index - 1, last_begun), last_allowed)
        waiting = sum(each.pending + each.untaken[StageStanding.UNKNOWN] for each in counts)
        # If no stage has begun and most nodes have the policy's driver, the few others are on one that was given up.
        current.holds_nodes_back = waiting > (0 if last_begun >= 0 else sum(each.up_to_date for each in counts))
        current.progress = tuple(map(_progress, names, states, counts))
        return current

    def _judge(
        self, found: CurrentStage, stage: Stage, here: _StageCounts, is_waited_for: bool, is_on_trial: bool, now: float
    ) -> StageState:
        """Fills in `found`. A stage is on trial until a later one has begun, and only its failures count after that."""
        soak = seconds_in(stage.soak)
        found.is_soaked_for = is_on_trial and soak > 0
        found.seats = 0 if here.seats is not None and here.untaken[StageStanding.UNKNOWN] else here.seats
        if here.is_running:
            return "upgrading"
        counted = {StageStanding.FAILED} | ({StageStanding.FAULTY} if is_on_trial else set())
        at_fault = [
            name for name, it in self._at_fault.items() if it.taken_by == found.index and it.standing in counted
        ]
        if at_fault:
            found.problems += [_faulted(stage.name, at_fault)] * is_waited_for
            return "blocked"
        if is_on_trial and not (here.taken[StageStanding.DONE] or here.untaken[StageStanding.DONE]):
            found.problems.append(_empty(stage.name, is_first=found.index == 0))
            return "blocked" if found.index == 0 else "done"
        times = self._working_since.get(found.index)
        if not (found.is_soaked_for and times) or now == math.inf:
            return "done"
        # A node whose time is 0 has yet to record that it works.
        found.soak_ends = None if 0 in times else max(times) + soak
        return "done" if found.soak_ends and found.soak_ends <= now else "soaking"

    def _counts(self, stages: list[Stage], last_begun: int) -> Iterator[_StageCounts]:
        waiting = {each.candidates: n for each, n in self._places.items() if _is_pending(each)}
        for index, stage in enumerate(stages):
            taken, untaken, selected, up_to_date = _NO_NODES.copy(), _NO_NODES.copy(), 0, 0
            for (standing, candidates, taken_by), number in self._places.items():
                if taken_by == index:
                    taken[standing] += number
                if index in candidates:
                    selected += number
                    if taken_by is None:
                        untaken[standing] += number
                        up_to_date += number * (candidates[-1] == index and standing == StageStanding.DONE)
            seats = None
            if stage.count is not None:
                # A canary that is deleted later must not make room for a node of a stage that has not been reached.
                seats = 0 if last_begun > index else max(0, count_of(stage.count, selected) - sum(taken.values()))
            pending = 0
            for candidates in sorted(each for each in waiting if index in each):
                share = waiting[candidates] if seats is None else min(waiting[candidates], seats - pending)
                waiting[candidates] -= share
                pending += share
            yield _StageCounts(taken, seats, pending, untaken, up_to_date)


def _is_pending(place: StagePlace) -> bool:
    return place.standing == StageStanding.PENDING and place.taken_by is None


def _progress(name: str, state: StageState, counts: _StageCounts) -> StageProgress:
    done = counts.taken[StageStanding.DONE] + counts.taken[StageStanding.FAULTY] + counts.up_to_date
    return StageProgress(name, state, done, counts.all_taken + counts.pending + counts.up_to_date)


def _faulted(stage: str, nodes: list[str]) -> Problem:
    cause = f"The rollout stays at the stage {stage}, as these of its nodes do not work: {some_of(sorted(nodes))}."
    cure = "Mend them, or put the old driver back in the policy. If the driver is not to blame, go on without one:"
    return Problem("StageFaulted", cause, cure, subject=stage).with_command(
        f"gpuop node hold {min(nodes)} --reason faulty"
    )


def _empty(stage: str, is_first: bool) -> Problem:
    effect = "No other node gets the driver untried" if is_first else "It is passed over"
    cause = f"The stage {stage} has no node that can be upgraded. {effect}."
    cure = "Correct its nodeSelector, see that its nodes are Ready and not skipped or held, or remove the stage."
    return Problem("StageEmpty", cause, cure, warning=not is_first, subject=stage)
