"""The inputs that a node's next upgrade step depends on."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from propcache.api import cached_property

from gpuop.api.driver import UpgradePolicy
from gpuop.base import names
from gpuop.base.immutable import immutable
from gpuop.base.problems import Problem
from gpuop.maintenance.cordon import is_held
from gpuop.maintenance.drain import DRAIN_PHASES
from gpuop.maintenance.schedule import Schedule
from gpuop.observed.mig_record import MigRecord, mig_record
from gpuop.observed.node import Node
from gpuop.observed.operand_pod import Pod, PodState, ready_or_first
from gpuop.observed.permit import permit_for, permitted_digest
from gpuop.observed.repair_record import NEEDS_A_PERSON, RepairPhase, RepairRecord, repair_record
from gpuop.observed.stage_record import StageRecord, read_stage_record
from gpuop.observed.upgrade_record import FAILED, DriverRevision, Phase, UpgradeRecord, is_last_good, read_record
from gpuop.operands.registry import OPERANDS

PULL_SECONDS = 1800
_AT_ANY_TIME = Schedule()
_BEGUN = {*Phase, FAILED} - {Phase.REQUIRED}
_CANNOT_PULL = (PodState.CANNOT_PULL, PodState.CANNOT_START, PodState.UNSCHEDULABLE)
_WITHOUT_THE_DRIVERS_FILES = {
    names.IMAGE_PULL,
    names.REPAIR_TEST,
    *(name for name, each in OPERANDS.items() if not each.holds_driver_files),
}
_ALWAYS_IN_AN_ATTEMPT = {
    "wait_for_completion": ("pod_selector", "timeout_seconds"),
    "pod_deletion": ("delete_empty_dir", "force", "timeout_seconds"),
    "drain": ("delete_empty_dir", "force", "timeout_seconds", "enable", "pod_selector"),
}
"""The fingerprints stored on nodes were made of these fields in this order, so do not add or reorder any."""


@dataclass(frozen=True, slots=True)
class Target:
    """The driver that a node should run, once the DaemonSet for that driver has been written."""

    pool: str
    digest: str
    template: str = ""
    """A fingerprint of the whole pod spec. `digest` covers only the parts that affect what is installed."""
    start_seconds: int = 1800

    def is_run_by(self, pod: Pod | None) -> bool:
        return pod is not None and (pod.pool, pod.driver_digest) == (self.pool, self.digest)


@immutable(slots=False)
class NodeSnapshot:
    """A node, its operand pods and its upgrade policy at one moment."""

    node: Node
    policy: UpgradePolicy
    target: Target | None
    """None while the target is unknown or its DaemonSet cannot be written. The running driver is then left alone."""
    pods: Sequence[Pod]
    now: float
    owner: str = ""
    """The NVIDIADriver whose budget the node shares."""
    obstacle: Problem | None = None
    """Why a pod that the upgrade stops could not start again."""
    fallback: DriverRevision | None = None
    """The last good driver, for a node that has none yet while the upgrade is halted."""
    sharing: str = ""
    """A fingerprint of the settings that decide how many GPU devices the node offers."""
    expects_plugin: bool = False
    has_other_kernel: bool = False
    """Whether the node's pool has a precompiled driver for another kernel than the one that the node now runs."""
    schedule: Schedule = _AT_ANY_TIME
    awaits_its_target: bool = False
    """The node belongs in a pool whose DaemonSet has not been written with the present settings."""
    pool_digest: str | None = None
    """The driver of the live DaemonSet that serves the node, if that is not the target's DaemonSet."""
    has_other_release: bool = False
    """Whether the node's pool builds for another RHCOS release than the one that the node now runs."""

    @cached_property
    def record(self) -> UpgradeRecord | None:
        return read_record(self.node.annotations.get(names.UPGRADE))

    @cached_property
    def repair(self) -> RepairRecord | None:
        return repair_record(self.node)

    @cached_property
    def mig(self) -> MigRecord | None:
        return mig_record(self.node)

    @property
    def has_other_work(self) -> bool:
        """Whether a change of the node's pods or of its MIG layout has begun."""
        return names.CHANGE in self.node.annotations or bool(self.mig and self.mig.is_under_way)

    @cached_property
    def is_quarantined(self) -> bool:
        return self.repair is not None and self.repair.is_quarantined

    @property
    def is_left_to_its_repair(self) -> bool:
        """A faulty GPU would fail any new driver. Once the repair has stopped, one that may be the cure is tried."""
        if not (self.repair and self.is_quarantined):
            return False
        if self.is_out_of_service and self.repair.phase in (RepairPhase.QUARANTINED, *NEEDS_A_PERSON):
            return False  # The node may have no driver with which to reset or test a GPU.
        suspect = self.repair.rollout
        may_be_the_cure = self.is_going_back or bool(suspect and self.target and suspect.digest != self.target.digest)
        return not (self.repair.phase in NEEDS_A_PERSON and (may_be_the_cure or self.is_requested))

    @cached_property
    def has_lost_its_record(self) -> bool:
        """Whether the node's record is unreadable, or missing although its label says that an upgrade had begun."""
        if self.record or not self.pool:
            return False
        return self.node.labels.get(names.UPGRADE_STATE) in _BEGUN or names.UPGRADE in self.node.annotations

    @property
    def is_under_way(self) -> bool:
        """Whether an upgrade has the node, so that no other operation may begin."""
        record = self.record
        return record.phase != Phase.REQUIRED or record.touched if record else self.has_lost_its_record

    @property
    def is_drained(self) -> bool:
        """Whether the node has had its turn and its drain, and the upgrade is not over yet."""
        record = self.record
        return bool(record and not record.recheck and record.phase not in (Phase.REQUIRED, *DRAIN_PHASES))

    @property
    def is_out_of_service(self) -> bool:
        """Whether the node is cordoned and may have lost its old driver. Nothing is gained by making it wait."""
        return bool(self.record and self.record.touched and self.node.cordoned)

    @cached_property
    def stage_record(self) -> StageRecord | None:
        return read_stage_record(self.node.annotations.get(names.STAGE)) if self.policy.stages else None

    @property
    def current_stage_record(self) -> StageRecord | None:
        """The stage record, if it is of the driver that the policy asks for."""
        record = self.stage_record
        return record if record and self.target and record.digest == self.target.digest else None

    @property
    def is_going_back(self) -> bool:
        """Whether the policy asks for a driver that the node had before."""
        record, target = self.stage_record, self.target
        return bool(record and target and target.digest != record.digest and target.digest in record.earlier)

    @property
    def is_faulty(self) -> bool:
        """Whether a node that has been upgraded in a stage is down, lacks its driver, has a fault, or has lost GPUs."""
        record, node = self.stage_record, self.node
        if not (record and node.ready and self.working_driver) or (self.repair and self.repair.has_a_fault):
            return True
        has_lost_gpus = node.gpus < record.gpus if record.sharing == self.sharing else not node.offers_gpus
        return has_lost_gpus and self.expects_plugin and record.gpus > 0

    @property
    def working_since(self) -> int:
        """A driver that has restarted shows that even if no operator was there to see it."""
        record, driver = self.stage_record, self.driver
        return max(record.since, int(driver.running_since)) if record and record.since and driver else 0

    @property
    def awaits_its_turn(self) -> bool:
        """Whether an upgrade is due, and will begin once the node has pulled its images and the budget allows it."""
        has_failed = self.pull_has_failed or bool(self.record and self.record.failure)
        return self.policy.auto_upgrade and self.is_outdated and not (has_failed or self.may_not_begin)

    @property
    def may_not_begin(self) -> bool:
        """Whether something other than the budget keeps the node from beginning."""
        node = self.node
        is_taken = is_held(node) or self.has_other_work or self.is_left_to_its_repair
        return bool(self.is_skipped or not node.ready or self.obstacle or is_taken)

    @cached_property
    def pool(self) -> str:
        return self.node.labels.get(names.DRIVER_POOL, "")

    @cached_property
    def driver(self) -> Pod | None:
        """The driver pod of the pool that the node's label names. Pods that are ending or barred do not count."""
        return ready_or_first(pod for pod in self.of_operand("driver") if pod.pool == self.pool and not self._bars(pod))

    @property
    def barred_driver(self) -> Pod | None:
        """A driver pod that cannot be scheduled, because the node does not have its permit."""
        return next((pod for pod in self.pods if pod.pool == self.pool and self._bars(pod) and not pod.is_ending), None)

    def _bars(self, pod: Pod) -> bool:
        return bool(pod.permit) and pod.permit not in self.node.labels

    @property
    def lacks_its_permit(self) -> bool:
        """Whether the driver that works on the node would not come back if its pod were deleted."""
        pod = self.driver
        if not (self.policy.auto_upgrade and pod and pod.state == PodState.READY) or is_last_good(pod.pool):
            return False
        return permit_for(pod.driver_digest) not in self.node.labels

    @property
    def working_driver(self) -> DriverRevision | None:
        pod = self.driver
        return (
            DriverRevision(pod.pool, pod.driver_digest, pod.revision) if pod and pod.state == PodState.READY else None
        )

    @property
    def operands_of_an_older_driver(self) -> list[Pod]:
        """The operand pods that predate the current driver pod, and so still hold an older driver's files.

        The driver manager restarts them only if it finds the old kernel module still loaded.
        """
        if not (driver := self.driver):
            return []
        return [
            pod
            for pod in self.pods
            if 0 < pod.running_since < driver.accepted and pod.created <= driver.created
            if pod.operand not in _WITHOUT_THE_DRIVERS_FILES and not pod.is_ending
        ]

    @property
    def operands_to_restart(self) -> list[Pod]:
        """The operands of an older driver, once the new one is ready.

        The toolkit restarts containerd as it stops, which must not happen while the driver manager is at work.
        """
        return self.operands_of_an_older_driver if self.driver and self.driver.state == PodState.READY else []

    def of_operand(self, operand: str) -> list[Pod]:
        counterpart = names.DRA_COUNTERPARTS.get(operand)
        return [
            pod
            for pod in self.pods
            if (pod.operand == operand or (pod.operand == counterpart and pod.role == operand)) and not pod.is_ending
        ]

    @cached_property
    def pull(self) -> Pod | None:
        for pod in self.of_operand(names.IMAGE_PULL):
            if self.target and pod.template == self.target.template:
                return pod
        return None

    @property
    def is_pulled(self) -> bool:
        return bool(self.target and self.target.is_run_by(self.driver)) or bool(self.pull and self.pull.has_images)

    @property
    def pull_has_failed(self) -> bool:
        pull = self.pull
        return bool(
            pull and not self.is_pulled and (pull.state in _CANNOT_PULL or self.now > pull.created + PULL_SECONDS)
        )

    @cached_property
    def is_outdated(self) -> bool:
        """Whether the node runs another driver than its target, or would once its pod is back.

        A node stays in a rollback's pool, or in its former owner's, for as long as the driver is the same.
        """
        target, driver = self.target, self.driver
        if target is None:
            return False
        if driver:
            return driver.driver_digest != target.digest
        if self.pool == target.pool:
            return self.policy.auto_upgrade and permitted_digest(self.node.labels) not in ("", target.digest)
        is_same = self.pool_digest == target.digest
        return not is_same and self.pool != DriverRevision(target.pool, target.digest).last_good_pool

    @property
    def is_requested(self) -> bool:
        annotations = self.node.annotations
        return annotations.get(names.UPGRADE_REQUESTED) == "true" or bool(annotations.get(names.SAFE_LOAD))

    @property
    def is_skipped(self) -> bool:
        return self.node.labels.get(names.UPGRADE_SKIP) == "true"

    @property
    def group(self) -> str:
        key, record = self.policy.group_by, self.record
        if key and self.node.labels.get(key):
            return f"{key}={self.node.labels[key]}"
        return record.group if key and record and record.group.startswith(f"{key}=") else ""

    @cached_property
    def attempt(self) -> str:
        """A fingerprint of the target and of the settings that empty a node.

        Each node stores the fingerprint. When the value changes, the node forgets its failure and tries again. So a
        field that a later release adds counts only where it differs from its default.
        """
        return self._fingerprint(self.target and (self.target.pool, self.target.template))

    @property
    def eviction_settings(self) -> str:
        """A fingerprint of the settings that empty a node."""
        return self._fingerprint(None)

    def _fingerprint(self, target: object) -> str:
        blocks = [(getattr(self.policy, name), fields) for name, fields in _ALWAYS_IN_AN_ATTEMPT.items()]
        settings = [[getattr(block, field) for field in fields] for block, fields in blocks]
        added = [block.model_dump(mode="json", exclude=set(fields), exclude_defaults=True) for block, fields in blocks]
        text = repr((target, settings))
        return names.fingerprint(text + (json.dumps(added, sort_keys=True) if any(added) else ""), 10)
