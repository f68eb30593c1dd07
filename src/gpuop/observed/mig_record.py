"""What a node stores of the MIG layout that gpuop has given it, or is giving it."""

from enum import StrEnum

from gpuop.base import names
from gpuop.gpu.health_report import Stored, UnixTime, read_stored
from gpuop.observed.node import Node
from gpuop.observed.upgrade_record import Phase


class MigPhase(StrEnum):
    """How far a change of layout is."""

    DONE = "done"
    DRAINING = "draining"
    STOPPING = "stopping"
    """The device plugin is stopping, and the manager too if a fresh one is needed."""
    APPLYING = "applying"
    FAILED = "failed"


class MigRecord(Stored, frozen=True, omit_defaults=True):
    """A node's record of the MIG layout that gpuop has given it, and of a change under way.

    It stays on the node after the change, so that an edit or a loss of the layout is noticed.
    """

    phase: MigPhase
    layout: str
    digest: str = ""
    """A fingerprint of the layout's entries, if they can be edited."""
    since: UnixTime = 0
    """When the phase began, or its present part."""
    on_demand: bool = False
    verified: tuple[str, str] | None = None
    """The name and the digest of the layout that the node was seen to have, until the manager is handed another."""
    earlier: "MigRecord | None" = None
    """The record to restore if the change is called off before the handover."""
    may_evict: bool = False
    drain: Phase = Phase.POD_DELETION
    previous: str = ""
    gpus: int = 0
    """How many GPUs the node had before the change, if that was known."""
    failures: int = 0
    """How many attempts have failed. After the second, the node goes back to the previous layout."""
    needs_a_fresh_manager: bool = False
    has_answered: bool = False
    """Whether the manager has reported success, so that only the devices are awaited."""
    why: str = ""
    """Why the layout has failed."""
    has_undrained_pods: bool = False
    """Whether it was the drain that failed, which says nothing about the layout."""
    is_broken: bool = False
    """Whether it has failed and the previous layout is not back."""
    doubted_since: UnixTime = 0
    """Since when a node at rest has not had the layout's devices."""
    cordoned: bool = False

    @property
    def is_under_way(self) -> bool:
        return self.phase not in (MigPhase.DONE, MigPhase.FAILED)

    @property
    def has_its_turn(self) -> bool:
        """A node that only waits for jobs to end is cordoned, and keeps no other from its turn."""
        return self.is_under_way and (self.phase, self.drain) != (MigPhase.DRAINING, Phase.WAIT_FOR_JOBS)

    @property
    def is_going_back(self) -> bool:
        return self.failures >= 2

    @property
    def counts_against_the_layout(self) -> bool:
        return self.is_going_back or (self.phase == MigPhase.FAILED and not self.has_undrained_pods)

    @property
    def goal(self) -> str:
        return self.previous if self.is_going_back else self.layout


def mig_record(node: Node) -> MigRecord | None:
    """Removing the record ends a failure. It cannot end a change that is under way, as the manager would go on."""
    if names.MIG_CHANGE not in node.annotations and names.MIG_COPY not in node.annotations:
        return None
    if record := read_stored(node.annotations.get(names.MIG_CHANGE), MigRecord):
        return record
    copy = mig_copy(node)
    return copy if copy and copy.is_under_way else None


def mig_copy(node: Node) -> MigRecord | None:
    return read_stored(node.annotations.get(names.MIG_COPY), MigRecord)


def is_changing_its_layout(node: Node) -> bool:
    record = mig_record(node)
    return record is not None and record.is_under_way
