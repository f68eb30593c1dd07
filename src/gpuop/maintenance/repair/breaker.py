"""The circuit breaker, which holds repairs back while too many nodes have faulted together.

It keeps nothing of its own. The faults are on the nodes, so it is in the same state after a restart.
"""

from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from gpuop.api.maintenance import count_of
from gpuop.base.problems import Problem
from gpuop.observed.node import Node
from gpuop.observed.repair_record import BY_REQUEST, NEEDS_A_PERSON, RepairPhase, health_report, repair_record

TOGETHER_SECONDS, MOST_TOGETHER = 600, "10%"


class FaultedNode(NamedTuple):
    """A node with an open fault. Of those that have faulted together, the one that sorts first may go on.

    That is a node at work, then one in quarantine, then the one with the earliest fault.
    """

    is_at_rest: bool
    is_in_service: bool
    at: int
    name: str
    needs_a_person: bool

    @classmethod
    def of(cls, node: Node) -> "FaultedNode | None":
        record, report = repair_record(node), health_report(node)
        if record and record.phase == RepairPhase.CLOSED:
            return None
        faults = (*(record.faults if record else ()), *(report.faults if report else ()))
        if not (times := [each.at for each in faults if not each.id.startswith(BY_REQUEST)]):
            return None
        is_at_work = record and (record.has_its_turn or record.phase == RepairPhase.TESTING)
        has_ended = record is not None and record.phase in NEEDS_A_PERSON
        return cls(not is_at_work, not (record and record.is_quarantined), min(times), node.name, has_ended)


class RepairBreaker:
    """Knows when each node's open fault came."""

    def __init__(self) -> None:
        self._faulted: dict[str, FaultedNode] = {}

    def put(self, name: str, faulted: FaultedNode | None) -> bool:
        """Returns True if the nodes that are held back may have changed."""
        before = self._faulted.pop(name, None)
        if faulted:
            self._faulted[name] = faulted
        return before != faulted

    def held_back(self, nodes: int, does_repair: bool) -> set[str]:
        """Returns the nodes that may begin no quarantine and no repair, in a cluster of so many GPU nodes."""
        most, held = count_of(MOST_TOGETHER, max(nodes, 1)), set[str]()
        for run in self._runs(most) if len(self._faulted) > most else ():
            # A few nodes that are beyond repair must not keep the others from theirs.
            others = [each for each in run if not each.needs_a_person]
            in_line = others if does_repair and len(run) - len(others) <= most else run
            held |= {each.name for each in sorted(in_line)[1:]}
        return held

    def _runs(self, most: int) -> Iterator[list[FaultedNode]]:
        """Yields the nodes of each stretch of time in which too many have faulted. Stretches that overlap are one."""
        ordered = sorted(self._faulted.values(), key=lambda each: each.at)
        times, start, end = [each.at for each in ordered], 0, 0
        for first, time in enumerate(times):
            if (last := bisect_right(times, time + TOGETHER_SECONDS)) - first > most:
                if first >= end:
                    yield ordered[start:end]
                    start = first
                end = last
        yield ordered[start:end]


BREAKER_OPEN = Problem(
    "RepairBreakerOpen",
    f"More than {MOST_TOGETHER} of the GPU nodes have had a fault within {TOGETHER_SECONDS // 60} minutes, "
    "so the others wait while one of them is in quarantine.",
    "Look for a common cause. A request, or a dismissal, goes through all the same:",
).with_command("gpuop node repair NODE")
