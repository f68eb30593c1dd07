"""Finds what the gate has to do on a node, other than a driver upgrade: labels to change and pods to restart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from gpuop.base import names
from gpuop.base.problems import Problem
from gpuop.maintenance.snapshot import MaintenanceSnapshot
from gpuop.observed.operand_pod import Pod, PodState
from gpuop.observed.workload_pod import WorkloadPod
from gpuop.operands.registry import OPERANDS, PROTECTED_BY_LABEL

_DRA_FOR_GPUS = names.DRA_PLUGIN, "true"
"""The label of a node whose DRA driver hands out GPUs. The other value is for compute domains alone."""


@dataclass(frozen=True, slots=True)
class Disruption:
    """One label change or one pod deletion."""

    stops: tuple[Pod, ...]
    """The pods that it ends."""
    label: tuple[str, str | None] | None = None
    """The key and the new value. Without a label, the pods are deleted."""
    successors: tuple[str, ...] = ()
    """The DaemonSets that start pods in their place. There are none if the node is to be left without."""
    is_rolling: bool = False
    """Whether Kubernetes would have done this as a rolling update."""
    starts: str = ""
    """The operand that the label starts, if that takes the GPUs from whatever uses them."""
    is_pause: bool = False
    """Whether NVIDIA's driver manager or MIG manager asks for it, for a moment. Nobody is evicted for that."""
    changes_the_allocator: bool = False

    @property
    def action(self) -> Literal["start", "stop", "restart"]:
        if self.changes_the_allocator:
            return "restart"
        return "start" if self.starts else "stop" if self.label and self.label[1] is None else "restart"

    @property
    def needs_a_turn(self) -> bool:
        """Only a restart needs a turn, because nothing would show when the turn for a start or a stop is over."""
        return self.action == "restart"

    @property
    def protected_operands(self) -> list[str]:
        """The operands that it stops or starts, and that end workloads by that."""
        if self.changes_the_allocator:
            return ["device-plugin" if self.label and self.label[1] else "dra-driver"]
        operands = {*(pod.operand for pod in self.stops if _is_running(pod)), self.starts}
        if self.is_pause or not (self.label or self.is_rolling):
            # A running pod needs the DRA driver only to end, so that may be gone until it comes back unchanged.
            operands.discard("dra-driver")
        return sorted(operands & PROTECTED_BY_LABEL.keys())

    def users(self, pods: Sequence[WorkloadPod]) -> list[WorkloadPod]:
        """Returns the pods that it would harm."""
        if self.starts == "dra-driver":
            # It would hand out their GPUs again. Pods with claims must not keep it away, as they need it to end.
            return [pod for pod in pods if pod.has_a_device_plugins_gpu] if self.label == _DRA_FOR_GPUS else []
        return [pod for pod in as_gpu_users(pods, [self]) if pod.uses_gpu] if self.protected_operands else []


def described(disruptions: Sequence[Disruption]) -> str:
    """Says what is to happen to the protected pods, as the start of a sentence."""
    if any(each.changes_the_allocator for each in disruptions):
        return "The node is to change between the device plugin and DRA"
    operands = sorted({operand for each in disruptions for operand in each.protected_operands})
    actions = {each.action for each in disruptions}
    verb = "removed" if actions == {"stop"} else "started" if actions == {"start"} else "replaced"
    return f"The node's {' and '.join(operands)} {'pod is' if len(operands) == 1 else 'pods are'} to be {verb}"


def as_gpu_users(pods: Sequence[WorkloadPod], disruptions: Sequence[Disruption]) -> Sequence[WorkloadPod]:
    """A virtual machine's GPU has a resource name of its own, so on its node every NVIDIA device counts as a GPU."""
    if any(OPERANDS[operand].serves_machines for each in disruptions for operand in each.protected_operands):
        return [replace(pod, uses_gpu=pod.uses_gpu or pod.uses_nvidia_device) for pod in pods]
    return pods


def disruptions_on(snapshot: MaintenanceSnapshot) -> Iterator[Disruption]:
    """Yields those that are due. An update is not, until its DaemonSet has been written."""
    pods = snapshot.upgrade.pods
    for key, value in snapshot.deferred.items():
        stops = tuple(pod for pod in pods if PROTECTED_BY_LABEL.get(pod.operand) == key and _is_running(pod))
        if key == names.ALLOCATOR:
            yield from _of_the_allocator(snapshot, value)
        elif key == names.DRA_PLUGIN and _must_others_go_first(snapshot, value):
            continue
        elif value is None:
            deploy = (snapshot.node.labels.get(names.DEPLOY + OPERANDS[pod.operand].deploy_key, "") for pod in stops)
            yield Disruption(stops, (key, None), is_pause=any(names.PAUSED in each for each in deploy))
        elif key not in snapshot.node.labels:
            yield Disruption(
                (), (key, value), starts=next(name for name, it in PROTECTED_BY_LABEL.items() if it == key)
            )
        elif (successors := snapshot.successors.selecting(key, value)) and all(each.is_current for each in successors):
            yield Disruption(stops, (key, value), tuple(each.name for each in successors), is_rolling=True)
    outdated = outdated_pods(snapshot)
    # During an upgrade, the upgrade restarts these itself.
    stale = [] if snapshot.upgrade.is_under_way else snapshot.upgrade.operands_to_restart
    for pod in dict.fromkeys((*stale, *outdated)):
        if PROTECTED_BY_LABEL.get(pod.operand) not in snapshot.deferred:
            yield Disruption((pod,), successors=(pod.daemonset,), is_rolling=pod not in stale)


def _of_the_allocator(snapshot: MaintenanceSnapshot, value: str | None) -> Iterator[Disruption]:
    operands = ("dra-driver", "dra-validator") if value else ("device-plugin", "validator")
    successors = [each for each in snapshot.successors.by_name.values() if each.operand in operands]
    if all(each.is_current for each in successors):
        stops = tuple(snapshot.upgrade.of_operand("device-plugin"))
        yield Disruption(
            stops, (names.ALLOCATOR, value), tuple(it.name for it in successors), changes_the_allocator=True
        )


def _must_others_go_first(snapshot: MaintenanceSnapshot, value: str | None) -> bool:
    """Our own claims must end before the DRA driver does, and the device plugin before it hands out GPUs."""
    node, operands = snapshot.node, {pod.operand for pod in snapshot.upgrade.pods if pod.accepted}
    if value == "true":
        return "device-plugin" in operands or node.gpus > (node.published_gpus or (0, 0))[0]
    return any(each in OPERANDS and OPERANDS[each].has_a_claim for each in operands)


def outdated_pods(snapshot: MaintenanceSnapshot) -> list[Pod]:
    """Returns the protected pods that a rolling update would replace."""
    return [
        pod
        for pod in snapshot.upgrade.pods
        if pod.is_protected and not pod.is_ending
        if (successor := snapshot.successors.by_name.get(pod.daemonset)) and successor.is_current
        if successor.template not in ("", pod.template)
    ]


def _is_running(pod: Pod) -> bool:
    """Nothing can be using a pod that has no running container, such as a driver's beside one on the host."""
    return not pod.is_ending and (pod.state == PodState.READY or pod.running_since > 0)


def awaited_clients(disruption: Disruption, snapshot: MaintenanceSnapshot, pods: Sequence[WorkloadPod]) -> list[str]:
    """Returns the pods of users' DaemonSets that must end before the DRA driver goes."""
    do_they_stay = disruption.is_pause and snapshot.node.labels.get(names.DEPLOY + "client") == "true"
    is_removal = disruption.label == (names.DRA_PLUGIN, None) and disruption.stops
    return [str(pod) for pod in pods if pod.is_client] if is_removal and not do_they_stay else []


def obstacle_to(disruption: Disruption, snapshot: MaintenanceSnapshot) -> Problem | None:
    return snapshot.successors.obstacle(snapshot.node, disruption.successors)
