"""Which operands' DaemonSets should have a pod on a node, and which pod is theirs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

from gpuop.base import names
from gpuop.base.label_selectors import admits
from gpuop.base.names import Manifest
from gpuop.base.problems import Problem
from gpuop.observed.node import Node, Taint
from gpuop.observed.operand_pod import Pod, PodState, ready_or_first
from gpuop.observed.shared_mapping import for_many_reads
from gpuop.operands.desired_objects import DesiredObjects, ObjectKey
from gpuop.operands.registry import PROTECTED_BY_LABEL
from gpuop.reconcile.desired_node import DesiredNode


@dataclass(frozen=True, slots=True)
class OperandDaemonSet:
    """The parts of a desired DaemonSet that are needed to judge a node's readiness."""

    name: str
    namespace: str
    operand: str
    pool: str
    image: str
    node_selector: Mapping[str, str]
    tolerations: Sequence[Manifest]
    driver_digest: str
    withheld: tuple[Problem, ...]
    affinity: Manifest
    is_rolled_by_gpuop: bool = False
    """Whether the policy asks for a rolling update of a protected operand, which the gate then makes."""
    template: str = ""
    """For a protected operand other than the driver: the fingerprint that an up-to-date pod has."""

    @property
    def role(self) -> str:
        return names.role_of(self.operand, self.pool)

    @classmethod
    def of(cls, manifest: Manifest, desired_objects: DesiredObjects) -> Self:
        metadata, template = manifest["metadata"], manifest["spec"]["template"]
        return cls(
            name=metadata["name"],
            namespace=metadata["namespace"],
            operand=metadata["labels"][names.OPERAND],
            pool=metadata["labels"].get(names.POOL, ""),
            image=template["spec"]["containers"][0]["image"],
            node_selector=template["spec"]["nodeSelector"],
            tolerations=template["spec"].get("tolerations", ()),
            driver_digest=template["metadata"].get("annotations", {}).get(names.DRIVER_DIGEST, ""),
            withheld=desired_objects.withheld.get(ObjectKey.of(manifest), ()),
            affinity=template["spec"].get("affinity", {}),
            is_rolled_by_gpuop=metadata["labels"][names.OPERAND] in PROTECTED_BY_LABEL
            and manifest["spec"]["updateStrategy"]["type"] == "RollingUpdate",
        )


def operand_daemonsets(desired_objects: DesiredObjects) -> list[OperandDaemonSet]:
    return [
        OperandDaemonSet.of(each, desired_objects)
        for key, each in desired_objects.objects.items()
        if key.kind == "DaemonSet"
    ]


class ExpectedPod(NamedTuple):
    """A DaemonSet that should run on a node, its pod there, and the labels that pause it."""

    daemonset: OperandDaemonSet
    pod: Pod | None
    paused: Mapping[str, str]

    @property
    def is_ready(self) -> bool:
        return self.pod is not None and self.pod.state == PodState.READY


def expected_pods_on(
    node: Node, desired_node: DesiredNode, daemonsets: Sequence[OperandDaemonSet], pods: Iterable[Pod]
) -> Iterator[ExpectedPod]:
    # While a pod is being replaced there are two; the ready one counts.
    by_daemonset = {pod.daemonset: pod for pod in sorted(pods, key=lambda pod: pod.state == PodState.READY)}
    label = partial(desired_node.label, node) if desired_node.labels else for_many_reads(node.labels).get
    for daemonset in daemonsets:
        paused = _pauses(daemonset.node_selector, label)
        if daemonset.operand == "discovery" and node.taints and untolerated(node, daemonset):
            continue  # It tolerates every taint unless the policy means to keep it off some nodes.
        if paused is not None and (not daemonset.affinity or admits(daemonset.affinity, node.name, label)):
            yield ExpectedPod(daemonset, by_daemonset.get(daemonset.name), paused)


def _pauses(selector: Mapping[str, str], label: Callable[[str], str | None]) -> dict[str, str] | None:
    """Returns the labels that pause a DaemonSet on the node, or None if it would not select the node anyway."""
    paused = {}
    for key, wanted in selector.items():
        if (value := label(key) or "") != wanted:
            if names.PAUSED not in value or names.is_mig_manager_held_back(key, value):
                return None
            paused[key] = value
    return paused


def with_present_driver(
    node: Node, desired_node: DesiredNode, daemonsets: Sequence[OperandDaemonSet], pods: Sequence[Pod]
) -> list[ExpectedPod]:
    """Returns the expected pods, with the driver that the node keeps from another pool in place of its own pool's.

    Without this, a node that waits for its turn in a pool that the policy does not name would seem to need no driver.
    """
    expected = list(expected_pods_on(node, desired_node, daemonsets, pods))
    wanted = wanted_driver(desired_node, daemonsets)
    if wanted is None or desired_node.label(node, names.DRIVER_POOL) in (wanted.pool, None):
        return expected
    others = [each for each in expected if each.daemonset.operand != "driver"]
    pod = ready_or_first(pod for pod in pods if pod.operand == "driver")
    if not (pod and pod.driver_digest == wanted.driver_digest) and len(others) < len(expected):
        return expected
    if pod is None and names.UPGRADE not in node.annotations:
        return expected
    return [by_its_own_driver(ExpectedPod(wanted, pod, {})), *others]


def wanted_driver(desired_node: DesiredNode, daemonsets: Sequence[OperandDaemonSet]) -> OperandDaemonSet | None:
    pool = desired_node.placement.driver if desired_node.placement else None
    name = pool.name if pool else None
    return next((each for each in daemonsets if each.pool == name and each.operand == "driver"), None)


def by_its_own_driver(expected: ExpectedPod) -> ExpectedPod:
    """Lets the pod pass as up to date, so that its old settings do not hide why it is not ready."""
    daemonset, pod, _ = expected
    if pod is None or pod.driver_digest == daemonset.driver_digest:
        return expected
    return expected._replace(daemonset=replace(daemonset, driver_digest=pod.driver_digest))


def nvidia_driver_of(node: Node, daemonset: OperandDaemonSet) -> str | None:
    """Returns the NVIDIADriver whose settings the DaemonSet has in place of the policy's, if there is one."""
    return node.labels.get(names.DRIVER_OWNER) if daemonset.operand in ("driver", "vgpu-manager") else None


def untolerated(node: Node, daemonset: OperandDaemonSet) -> list[Taint]:
    return [taint for taint in node.taints if not is_tolerated(taint, daemonset.tolerations)]


def is_tolerated(taint: Taint, tolerations: Sequence[Manifest]) -> bool:
    # Kubernetes' own taints are either tolerated by every DaemonSet, or go away by themselves.
    return taint.key.startswith("node.kubernetes.io/") or taint.admits(tolerations)
