"""Sets the labels on which protected pods hang, and splits off the label changes that only the gate may make."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gpuop.base import names
from gpuop.base.immutable import replace
from gpuop.base.label_selectors import admits
from gpuop.base.reasons import Link
from gpuop.observed.node import Node
from gpuop.observed.operand_pod import Pod
from gpuop.observed.permit import only_permit
from gpuop.operands.registry import OPERANDS, PROTECTED_BY_LABEL
from gpuop.reconcile.allocators import has_an_allocator
from gpuop.reconcile.desired_node import Changes, DesiredNode
from gpuop.reconcile.expected_pods import OperandDaemonSet, is_tolerated

_POOL_LABELS = (names.DRIVER_POOL, names.VGPU_POOL)
"""Placement sets these two. The other labels of protected operands follow from what their DaemonSets ask for."""
_OWN_THE_GPUS = [each.protected_by for each in OPERANDS.values() if each.protected_by and each.link == Link.DRIVER]
"""The labels of the operands that bind the GPUs to a kernel driver."""
_FOR_MACHINES = [each.protected_by for each in OPERANDS.values() if each.serves_machines]


@dataclass(frozen=True)
class LabelRules:
    """The DaemonSets that decide which protected pods a node should have."""

    daemonsets: Sequence[OperandDaemonSet] = ()
    """As the policy asks for them, with the user's selectors, affinities and tolerations."""
    unprotected: Mapping[str, tuple[str, str]] | None = None
    """Maps each live DaemonSet that an earlier release wrote to the node label that it is about to select on."""
    permits: Mapping[str, str] = field(default_factory=dict)
    """Maps a driver pool to the permit that its DaemonSet's pods need, if they need one."""

    @cached_property
    def read_name_or_pods(self) -> bool:
        """Whether `split` may go by a node's pods, or by its name, which an affinity can select."""
        return bool(self.unprotected or any("nodeAffinity" in each.affinity for each in self.daemonsets))

    @cached_property
    def _by_label(self) -> dict[str, list[OperandDaemonSet]]:
        return {
            key: [each for each in self.daemonsets if each.operand == operand]
            for operand, key in PROTECTED_BY_LABEL.items()
        }

    @cached_property
    def _plain_injection(self) -> str | None:
        """The value that the DaemonSets with NVIDIA's plain names select while CDI is off."""
        selectors = (each.node_selector for each in self.daemonsets if not each.pool)
        return next((each[names.INJECTION] for each in selectors if names.INJECTION in each), None)

    def split(self, node: Node, desired: DesiredNode, pods: Iterable[Pod]) -> tuple[DesiredNode, Changes]:
        """Returns what may be written to the node at once, and the label changes that must go through the gate."""
        wanted = dict(desired.labels)
        if names.ALLOCATOR in wanted and has_an_allocator(node) and desired.placement:
            # The other labels follow this one as it is, until the gate has changed it.
            desired = replace(desired, labels={key: it for key, it in wanted.items() if key != names.ALLOCATOR})
        for key in self._by_label:
            if (value := self._value(key, node, desired)) != node.labels.get(key):
                wanted[key] = value
            else:
                wanted.pop(key, None)
        if not (wanted or self.unprotected) and names.DRIVER_POOL in node.labels:
            # This is the usual case, in which all that follows would find nothing.
            return replace(desired, labels={}) if desired.labels else desired, {}
        # A pod that runs already must not lose its place when its DaemonSet begins to select the label.
        running = set[str]()
        for pod in pods if self.unprotected else ():
            key, value = (self.unprotected or {}).get(pod.daemonset, ("", ""))
            if key and key not in _POOL_LABELS and not pod.is_ending:
                running.add(key)
                wanted.pop(key, None)
                wanted |= {} if key in node.labels else {key: value}
        deferred = {key: value for key, value in wanted.items() if _would_stop_a_pod(node, key, value)}
        now = {key: value for key, value in wanted.items() if key not in deferred}
        is_served = node.labels.get(names.GPU_PRESENT) == "true"
        if is_served and not any(key in deferred for key in _OWN_THE_GPUS):
            # These take the GPUs from a driver on the host too, which has no pod whose removal would wait.
            deferred |= {key: now[key] for key in _FOR_MACHINES if now.get(key) and key not in running}
        if any(deferred[key] is None or key not in node.labels for key in deferred.keys() & _OWN_THE_GPUS):
            # The next workload type's pods would take the GPUs from under the present one's.
            now = {key: value for key, value in now.items() if value is None or not _starts_a_pod(key)}
        now, deferred = _with_one_allocator(node, now, deferred, bool(desired.placement))
        if now.get(names.INJECTION) and is_served and self._plain_injection:
            # The node's pods are those of the plain DaemonSets. It moves to the others when it has its turn.
            now[names.INJECTION] = self._plain_injection
        if names.DRIVER_POOL not in node.labels and (desired.has_gpu or names.GPU_PRESENT in node.labels):
            now |= only_permit(node.labels, self.permits.get(now.get(names.DRIVER_POOL) or "", ""))
        if names.DRIVER_POOL in deferred and desired.annotations.get(names.UPGRADE_ENABLED, "") is None:
            # Without this annotation, NVIDIA's driver manager would evict pods itself if the driver's pod restarted.
            kept = {key: value for key, value in desired.annotations.items() if key != names.UPGRADE_ENABLED}
            desired = replace(desired, annotations=kept)
        return desired if now == desired.labels else replace(desired, labels=now), deferred

    def _value(self, key: str, node: Node, desired: DesiredNode) -> str | None:
        placement, daemonsets = desired.placement, self._by_label[key]
        if placement is None or not (daemonsets or key in _POOL_LABELS):
            return None
        if key not in _POOL_LABELS:
            values = (self._kept_or_given(each, key, each.pool or "true", node, desired) for each in daemonsets)
            return next(filter(None, values), None)
        value = desired.label(node, key)
        pool = placement.driver if key == names.DRIVER_POOL else placement.vgpu_manager
        name = pool.name if pool else None
        own = next((each for each in daemonsets if each.node_selector[key] == name), None)
        return self._kept_or_given(own, key, value, node, desired) if own and value else value

    def _kept_or_given(
        self, daemonset: OperandDaemonSet, key: str, value: str, node: Node, desired: DesiredNode
    ) -> str | None:
        """Returns `value` if the DaemonSet, as the policy asks for it, would have a pod on the node."""
        if daemonset.withheld and any(problem.reason == "InvalidPodPatch" for problem in daemonset.withheld):
            # The patch may hold constraints, which are unknown until it is corrected.
            return node.labels.get(key)
        for each, asked in daemonset.node_selector.items():
            if each != key and desired.label(node, each) != asked:
                return None
        is_evicted = any(
            taint.effect == "NoExecute" and not is_tolerated(taint, daemonset.tolerations) for taint in node.taints
        )
        has_affinity = "nodeAffinity" not in daemonset.affinity or admits(
            daemonset.affinity, node.name, lambda each: desired.label(node, each)
        )
        return value if has_affinity and not is_evicted else None


def _with_one_allocator(
    node: Node, now: dict[str, str | None], deferred: dict[str, str | None], is_placed: bool
) -> tuple[dict[str, str | None], dict[str, str | None]]:
    """A node changes its mode on its turn, and the DRA driver takes over only once the device plugin has gone."""
    later = {names.ALLOCATOR} if has_an_allocator(node) and is_placed else set()
    # Whatever its labels say now, a node that has been served may have pods with GPUs from the device plugin.
    if now.get(names.DRA_PLUGIN) == "true" and node.labels.keys() & {names.ALLOCATOR, names.GPU_PRESENT}:
        later.add(names.DRA_PLUGIN)
    moved = {key: now[key] for key in later & now.keys()}
    return {key: it for key, it in now.items() if key not in moved}, deferred | moved


def _starts_a_pod(key: str) -> bool:
    return key.startswith(names.DEPLOY) or key in PROTECTED_BY_LABEL.values()


def _would_stop_a_pod(node: Node, key: str, value: str | None) -> bool:
    """The injection label goes only once the plain DaemonSets have stopped selecting it, so its removal stops none."""
    return key in node.labels and (key in PROTECTED_BY_LABEL.values() or (key == names.INJECTION and value is not None))
