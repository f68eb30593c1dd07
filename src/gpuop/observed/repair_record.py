"""What a repair stores on its node, so that the operator can be killed at any moment."""

from enum import StrEnum
from functools import lru_cache

from gpuop.api.repair import RepairLimit
from gpuop.base import names
from gpuop.gpu.health_report import (
    GpuIdentity,
    HealthReport,
    Remedy,
    RepairOrder,
    ReportedFault,
    Stored,
    UnixTime,
    read_stored,
)
from gpuop.observed.node import Node
from gpuop.observed.shared_mapping import for_many_reads
from gpuop.observed.upgrade_record import Phase

BY_REQUEST = "request-"
"""The start of the ID of a fault that stands for an administrator's request."""
HOLDERS = (
    "device-plugin",
    "gpu-feature-discovery",
    "dcgm",
    "dcgm-exporter",
    "client",
    "dra-driver",
    "dra-validator",
    "dcgm-dra",
    "dcgm-exporter-dra",
)
"""The deploy keys of the pods that keep every GPU open. The MPS daemon has the plugin's."""


class RepairPhase(StrEnum):
    """How far a node's repair is."""

    REPORTED = "Reported"
    """Nothing has been done, because of `repair.upTo` or the circuit breaker."""
    QUARANTINED = "Quarantined"
    EVICTING = "Evicting"
    RESETTING = "Resetting"
    REBOOTING = "Rebooting"
    TESTING = "Testing"
    STOPPED = "Stopped"
    """The next step goes further than `repair.upTo`."""
    REPLACE = "Replace"
    CLOSED = "Closed"


NEEDS_A_PERSON = (RepairPhase.STOPPED, RepairPhase.REPLACE)
_WITH_A_TURN = (RepairPhase.EVICTING, RepairPhase.RESETTING, RepairPhase.REBOOTING)


class StepName(StrEnum):
    """What has happened. Each is also the reason of an event."""

    DETECTED = "GpuFaultDetected"
    REQUESTED = "RepairRequested"
    QUARANTINED = "Quarantined"
    EVICTING = "Evicting"
    RESETTING = "Resetting"
    IN_USE = "GpuStillInUse"
    RESET = "ResetDone"
    RESET_FAILED = "ResetFailed"
    REBOOTING = "Rebooting"
    REBOOTED = "Rebooted"
    REBOOT_FAILED = "RebootFailed"
    TEST_PASSED = "TestPassed"
    TEST_FAILED = "TestFailed"
    STOPPED = "RepairStopped"
    GAVE_UP = "GaveUp"
    CLOSED = "Closed"


RESETS, REBOOTS = (StepName.RESET, StepName.RESET_FAILED), (StepName.REBOOTED, StepName.REBOOT_FAILED)
_FAILURES = {StepName.RESET_FAILED: "The reset", StepName.REBOOT_FAILED: "The reboot", StepName.TEST_FAILED: "The test"}


class Outcome(StrEnum):
    """How an incident has ended."""

    REPAIRED = "Repaired"
    CLEARED = "Cleared"
    """The fault has gone without a reset or reboot of ours."""
    DISMISSED = "Dismissed"
    NO_SUCH_GPU = "NoSuchGpu"
    ABANDONED = "Abandoned"
    """Repair has been turned off, or the node's record of it has been lost."""
    NODE_DELETED = "NodeDeleted"


class RepairStep(Stored, frozen=True, omit_defaults=True):
    """One line of a repair's history."""

    name: StepName
    at: UnixTime
    gpus: tuple[str, ...] = ()
    """The GPUs whose faults it concerns, with "" for a fault of the whole node. If it is empty, it concerns all."""
    detail: str = ""


class UpgradedTo(Stored, frozen=True, omit_defaults=True):
    """The driver that a node had from an unfinished rollout when its fault came."""

    pool: str
    digest: str
    owner: str = ""


class RepairRequest(Stored, frozen=True, omit_defaults=True, forbid_unknown_fields=True, rename="camel"):
    """What an administrator asks for in the node's annotation."""

    gpu: str = ""
    up_to: RepairLimit | None = None
    dismiss: bool = False


class RepairRecord(Stored, frozen=True, omit_defaults=True):
    """All the open faults of one node, which are repaired together."""

    phase: RepairPhase
    since: UnixTime = 0
    """When the phase began, or its present order or drain phase."""
    order: RepairOrder = RepairOrder("")
    faults: tuple[ReportedFault, ...] = ()
    """They stay here after the agent has stopped reporting them, until the test has passed."""
    gpus: tuple[GpuIdentity, ...] = ()
    """The GPUs that have one of the faults."""
    driver: str = ""
    rollout: UpgradedTo | None = None
    steps: tuple[RepairStep, ...] = ()
    unmended: tuple[str, ...] = ()
    """The GPUs that need a remedy whatever the agent reports, because of a request or a failed step."""
    mending: tuple[str, ...] = ()
    """The GPUs that the present reset or reboot is meant to repair."""
    remedy: Remedy = Remedy.IGNORE
    """What the present eviction is for."""
    is_requested: bool = False
    up_to: RepairLimit | None = None
    """The limit that an administrator's request has named, if it has."""
    is_whole_node: bool = False
    """Whether the quarantine is a cordon. Otherwise our device plugin withdraws the faulty GPUs."""
    cordoned: bool = False
    """Whether gpuop placed the node's cordon."""
    drain: Phase = Phase.POD_DELETION
    test_pod: str = ""
    """Once the agent's test has passed, a name for this run of `repair.testPod`."""
    condition: str = ""
    """The type of the node condition that gpuop may have set."""
    has_set_condition: bool = False
    outcome: Outcome | None = None
    why: str = ""
    """Why the repair has stopped or given up, as a phrase."""

    @property
    def is_quarantined(self) -> bool:
        return self.phase not in (RepairPhase.REPORTED, RepairPhase.CLOSED)

    @property
    def has_its_turn(self) -> bool:
        return self.phase in _WITH_A_TURN

    @property
    def has_a_fault(self) -> bool:
        """Whether the record is open, and for more than a request."""
        return self.phase != RepairPhase.CLOSED and not all(each.id.startswith(BY_REQUEST) for each in self.faults)

    @property
    def last_failure(self) -> str:
        """A sentence about the latest reset, reboot or test that has failed, if one has."""
        failed = [each for each in self.steps if each.name in _FAILURES]
        return f"{_FAILURES[failed[-1].name]} has failed ({failed[-1].detail})." if failed else ""

    @property
    def faulty_gpus(self) -> tuple[str, ...]:
        return tuple(sorted({each.gpu for each in self.faults}))


def repair_record(node: Node) -> RepairRecord | None:
    """A record that is unreadable, or missing beside its order, means that the node must be tested again."""
    if names.REPAIR not in node.annotations and names.REPAIR_ORDER not in node.annotations:
        return None
    return _decoded(node.annotations.get(names.REPAIR)) or _lost(node)


def open_repair(node: Node) -> RepairRecord | None:
    """Returns the node's record of a repair, unless it has none or that repair is closed."""
    record = repair_record(node)
    return record if record and record.phase != RepairPhase.CLOSED else None


def is_quarantined(node: Node) -> bool:
    record = repair_record(node)
    return record is not None and record.is_quarantined


@lru_cache(maxsize=256)
def _decoded(annotation: str | None) -> RepairRecord | None:
    return read_stored(annotation, RepairRecord)


def _lost(node: Node) -> RepairRecord:
    # Only the ownership of the field can now say whose the cordon is.
    is_ours = node.cordoned and not node.cordoned_by_others
    order = read_stored(node.annotations.get(names.REPAIR_ORDER), RepairOrder) or RepairOrder("")
    withdrawal = RepairOrder("", withdrawn=order.withdrawn)
    return RepairRecord(RepairPhase.QUARANTINED, order=withdrawal, is_whole_node=is_ours, cordoned=is_ours)


def health_report(node: Node) -> HealthReport | None:
    return read_stored(node.annotations.get(names.HEALTH), HealthReport)


def paused_keys(node: Node) -> list[str]:
    labels = for_many_reads(node.labels)
    return [key for key in HOLDERS if labels.get(names.DEPLOY + key) == names.PAUSED_FOR_REPAIR]


def may_need_repair(node: Node) -> bool:
    """Whether the node has a repair's record, order, request or paused operands, or its agent reports a fault."""
    if node.annotations.keys() & {names.REPAIR, names.REPAIR_ORDER, names.REPAIR_REQUESTED} or paused_keys(node):
        return True
    report = health_report(node)
    return bool(report and report.faults)


def repair_request(node: Node) -> RepairRequest | None:
    """`true` asks for a repair with the defaults. Returns None for an unreadable request too."""
    given = node.annotations.get(names.REPAIR_REQUESTED)
    return RepairRequest() if given == "true" else read_stored(given, RepairRequest)
