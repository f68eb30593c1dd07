"""What we keep of an operand's pod: enough to say whether it works, and if not, why."""

import sys
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

from gpuop.model import names
from gpuop.model.names import Manifest

_PULL_FAILURES = {"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"}


class PodState(Enum):
    """Coarser than the kubelet's reasons, which alternate while it retries and would churn the status."""

    READY = auto()
    UNSCHEDULABLE = auto()
    CANNOT_PULL = auto()
    CANNOT_START = auto()
    CRASHING = auto()
    NOT_READY = auto()


@dataclass(frozen=True, slots=True)
class Pod:
    node: str
    daemonset: str
    state: PodState
    detail: str = ""
    """The image that cannot be pulled, or the container at fault."""
    driver_digest: str = ""

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> Self:
        metadata = manifest["metadata"]
        owners = [o["name"] for o in metadata.get("ownerReferences", ()) if o["kind"] == "DaemonSet"]
        state, detail = _state(manifest)
        return cls(
            node=sys.intern(_node_of(manifest["spec"])),
            daemonset=sys.intern(owners[0] if owners else ""),
            state=state,
            detail=sys.intern(detail),
            driver_digest=sys.intern(metadata.get("annotations", {}).get(names.DRIVER_DIGEST, "")),
        )


def _node_of(spec: Manifest) -> str:
    """Before it is scheduled, a DaemonSet's pod names its node only in its affinity."""
    if spec.get("nodeName"):
        return str(spec["nodeName"])
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", ())
    return next((match["values"][0] for term in terms for match in term.get("matchFields", ())), "")


def _state(manifest: Manifest) -> tuple[PodState, str]:
    status = manifest.get("status", {})
    conditions = {condition["type"]: condition["status"] for condition in status.get("conditions", ())}
    if "deletionTimestamp" in manifest["metadata"]:
        return PodState.NOT_READY, ""
    if conditions.get("Ready") == "True":
        return PodState.READY, ""
    if conditions.get("PodScheduled") == "False":
        return PodState.UNSCHEDULABLE, ""
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        reason = container.get("state", {}).get("waiting", {}).get("reason")
        if reason in _PULL_FAILURES:
            return PodState.CANNOT_PULL, container["image"]
        if reason in ("CreateContainerConfigError", "CreateContainerError"):
            return PodState.CANNOT_START, container["name"]
        if not container.get("ready") and (container.get("restartCount") or reason == "CrashLoopBackOff"):
            return PodState.CRASHING, container["name"]
    return PodState.NOT_READY, ""
