"""Why an operand's pod is missing, not ready or out of date, and how much that matters."""

from collections.abc import Mapping
from functools import lru_cache

from gpuop.base import names
from gpuop.base.names import Manifest
from gpuop.base.problems import Problem
from gpuop.observed.node import Node
from gpuop.observed.operand_pod import Pod, PodState
from gpuop.operands.registry import PROTECTED_BY_LABEL
from gpuop.reconcile.drift import is_observed
from gpuop.reconcile.expected_pods import ExpectedPod, OperandDaemonSet, nvidia_driver_of, untolerated

# These rank a node's faults. A broken pod is reported before one that only waits or is only outdated.
BROKEN, WAITING, OUTDATED = range(3)
BY_HAND = "Turn on upgradePolicy.autoUpgrade, or drain the node and run:"


def problem_in(node: Node, expected_pod: ExpectedPod) -> Problem | None:
    fault = pod_fault(node, *expected_pod)
    return fault[1] if fault else None


def pod_fault(
    node: Node, daemonset: OperandDaemonSet, pod: Pod | None, paused: Mapping[str, str]
) -> tuple[int, Problem] | None:
    name = daemonset.name
    if paused:
        key, value = next(iter(paused.items()))
        cause, cure = f"{name} is paused by the label {key}={value}.", "If no driver or MIG change is under way:"
        command = f"kubectl label --overwrite node NODE {key}=true"
        return WAITING, Problem("OperandPaused", cause, cure).with_command(command)
    if pod is None:
        return _missing_pod_fault(node, daemonset)
    is_outdated = pod.is_protected and daemonset.template not in ("", pod.template)
    if pod.state == PodState.READY and is_outdated and not daemonset.withheld:
        return OUTDATED, _rolling_out(daemonset)
    if pod.state == PodState.READY and (daemonset.withheld or pod.driver_digest == daemonset.driver_digest):
        return None
    its_pod = (
        f"pods -n {daemonset.namespace} -l {names.OPERAND}={daemonset.operand} --field-selector spec.nodeName=NODE"
    )
    describe = f"kubectl describe {its_pod}"
    if pod.state == PodState.READY:
        cause = f"The pod of {name} runs a driver that the policy no longer asks for."
        return OUTDATED, Problem("DriverOutdated", cause, BY_HAND).with_command(f"kubectl delete {its_pod}")
    if pod.driver_digest != daemonset.driver_digest and not daemonset.withheld:
        cause = f"The pod of {name} is not ready, and still has driver settings that the policy no longer asks for."
        return BROKEN, Problem("DriverOutdated", cause, "Replace it:").with_command(f"kubectl delete {its_pod}")
    # A driver's pod stays unscheduled for the moment in which the gate decides which driver the node may start.
    awaits_its_permit = pod.state == PodState.UNSCHEDULABLE and pod.permit and pod.permit not in node.labels
    rank, reason, cause, cure, command = {
        PodState.CANNOT_PULL: (
            BROKEN,
            "ImagePullFailed",
            f"{name} cannot pull {pod.detail}.",
            "Mirror that image, or correct the repository, version or imagePullSecrets in the policy.",
            "",
        ),
        PodState.CANNOT_START: (
            BROKEN,
            "ContainerCannotStart",
            f"Container {pod.detail} of {name} cannot be created, often for lack of a Secret.",
            "Run:",
            describe,
        ),
        PodState.CRASHING: (
            BROKEN,
            "ContainerCrashing",
            f"Container {pod.detail} of {name} keeps failing.",
            "Run:",
            f"kubectl -n {daemonset.namespace} logs POD -c {pod.detail} --previous",
        ),
        PodState.UNSCHEDULABLE: (
            BROKEN,
            "PodUnschedulable",
            f"The pod of {name} cannot be scheduled.",
            "Run:",
            describe,
        ),
        PodState.NOT_READY: (
            WAITING,
            "PodNotReady",
            f"The pod of {name} is not ready.",
            "If it stays so:",
            describe,
        ),
    }[PodState.NOT_READY if awaits_its_permit else pod.state]
    problem = Problem(reason, cause, cure)
    return rank, problem.with_command(command) if command else problem


def _missing_pod_fault(node: Node, daemonset: OperandDaemonSet) -> tuple[int, Problem]:
    if daemonset.withheld:
        return BROKEN, daemonset.withheld[0]
    if node.taints and (taints := untolerated(node, daemonset)):
        owner = nvidia_driver_of(node, daemonset)
        where = f"spec.tolerations of the NVIDIADriver {owner}" if owner else "spec.daemonsets.tolerations"
        return BROKEN, Problem(
            "TaintNotTolerated",
            f"The operands do not tolerate the node's taint {taints[0]}.",
            f"Add a toleration to {where}, or remove the taint.",
        )
    return WAITING, _pod_missing(daemonset.namespace, daemonset.name)


@lru_cache(maxsize=1024)
def _pod_missing(namespace: str, name: str) -> Problem:
    """The result is cached, because every new node has this problem for each of its DaemonSets."""
    command = f"kubectl -n {namespace} describe daemonset {name}"
    return Problem("PodMissing", f"{name} has no pod on the node.", "If it stays so:").with_command(command)


def rollout_problem(daemonset: OperandDaemonSet, live: Manifest | None, held: int = 0) -> Problem | None:
    """Returns a problem while a DaemonSet has pods of an older template, beyond the `held` ones on held nodes.

    A protected operand's pods are judged on each node instead.
    """
    if live is None or daemonset.operand in PROTECTED_BY_LABEL or daemonset.withheld:
        return None
    status = live.get("status", {})
    if is_observed(live) and status.get("updatedNumberScheduled", 0) + held >= status.get("currentNumberScheduled", 0):
        return None
    return _rolling_out(daemonset)


def _rolling_out(daemonset: OperandDaemonSet) -> Problem:
    return Problem(
        "RollingOut",
        f"{daemonset.name} has not replaced all of its pods yet.",
        "With updateStrategy OnDelete, delete them. Otherwise follow it:",
    ).with_command(f"kubectl -n {daemonset.namespace} rollout status daemonset/{daemonset.name}")
