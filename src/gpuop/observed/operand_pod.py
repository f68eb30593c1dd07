"""What we keep of an operand's pod: enough to say whether it works, and if not, why."""

import sys
from collections.abc import Iterable
from datetime import datetime
from enum import Enum, auto
from typing import Self

from gpuop.base import names
from gpuop.base.immutable import immutable
from gpuop.base.names import Manifest

_PULL_FAILURES = {"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "RegistryUnavailable"}

_CONTAINER_FIELDS = {
    **dict.fromkeys(("name", "image", "imageID", "ready", "restartCount"), ...),
    "state": {"waiting": {"reason": ..., "message": ...}, "running": ...},
    "lastState": {"terminated": {"reason": ...}},
}
POD_FIELDS = {
    "metadata": {
        **dict.fromkeys(("uid", "labels", "annotations", "creationTimestamp", "deletionTimestamp"), ...),
        "ownerReferences": [{"kind": ..., "name": ...}],
    },
    "spec": {"nodeName": ..., "affinity": ...},
    "status": {
        **dict.fromkeys(("phase", "reason", "startTime"), ...),
        "conditions": [{"type": ..., "status": ...}],
        "initContainerStatuses": [_CONTAINER_FIELDS],
        "containerStatuses": [_CONTAINER_FIELDS],
    },
}
"""The fields that `Pod.from_manifest` reads. The operator decodes no others."""


class PodState(Enum):
    """The state of an operand's pod.

    It is coarser than the kubelet's reasons, which alternate during retries and would keep changing the status.
    """

    READY = auto()
    UNSCHEDULABLE = auto()
    CANNOT_PULL = auto()
    CANNOT_START = auto()
    CRASHING = auto()
    NOT_READY = auto()


_TOO_MANY_RESTARTS = 5


@immutable()
class Pod:
    """The facts about an operand's pod that the operator's decisions depend on."""

    node: str
    daemonset: str
    state: PodState
    detail: str = ""
    """The image that cannot be pulled, the container at fault, or why the kubelet rejected the pod."""
    driver_digest: str = ""
    name: str = ""
    uid: str = ""
    operand: str = ""
    pool: str = ""
    template: str = ""
    revision: str = ""
    versions: str = ""
    is_ending: bool = False
    is_backing_off: bool = False
    keeps_failing: bool = False
    """Whether a container is in back-off after many restarts. The count alone would not do, as reboots raise it."""
    has_images: bool = False
    """Whether all of the pod's images are on the node. It is set only for an image-pull pod."""
    created: float = 0.0
    accepted: float = 0.0
    """When the kubelet accepted the pod, by the node's clock."""
    running_since: float = 0.0
    """When the pod's oldest running container started, by the node's clock."""
    is_protected: bool = False
    """Whether it tolerates every NoExecute taint, as a protected operand's pods do."""
    permit: str = ""
    """The node label that a driver pod needs in order to be scheduled. It is empty once the pod has been."""
    has_succeeded: bool = False
    has_failed: bool = False
    """Whether a container has ended with an error. A pod that the kubelet has turned away has not failed."""

    @property
    def role(self) -> str:
        return names.role_of(self.operand, self.pool)

    @property
    def cannot_run(self) -> bool:
        return self.state in (PodState.CANNOT_PULL, PodState.CANNOT_START) or self.is_backing_off

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> Self:
        metadata, containers = manifest["metadata"], _statuses(manifest)
        labels, annotations = metadata.get("labels", {}), metadata.get("annotations", {})
        owners = [o["name"] for o in metadata.get("ownerReferences", ()) if o["kind"] == "DaemonSet"]
        state, detail = _state(manifest)
        backing_off = [each for each in containers if _waits_for(each) == "CrashLoopBackOff"]
        pulls = labels.get(names.OPERAND) == names.IMAGE_PULL
        phase = manifest.get("status", {}).get("phase")
        main = manifest.get("status", {}).get("containerStatuses", ())
        starts = (each.get("state", {}).get("running", {}).get("startedAt") for each in main)
        return cls(
            node=sys.intern(_node_of(manifest["spec"])),
            daemonset=sys.intern(owners[0] if owners else ""),
            state=state,
            detail=sys.intern(detail),
            driver_digest=sys.intern(annotations.get(names.DRIVER_DIGEST, "")),
            name=metadata.get("name", ""),
            uid=metadata.get("uid", ""),
            operand=sys.intern(labels.get(names.OPERAND, "")),
            pool=sys.intern(labels.get(names.POOL, "")),
            template=sys.intern(annotations.get(names.TEMPLATE, "")),
            revision=sys.intern(labels.get("controller-revision-hash", "")),
            versions=sys.intern(annotations.get(names.VERSIONS, "")),
            is_ending="deletionTimestamp" in metadata,
            is_backing_off=bool(backing_off),
            keeps_failing=any(each.get("restartCount", 0) >= _TOO_MANY_RESTARTS for each in backing_off),
            has_images=pulls and bool(containers) and all(map(_has_image, containers)),
            created=unix_time(metadata.get("creationTimestamp")),
            accepted=unix_time(manifest.get("status", {}).get("startTime")),
            running_since=unix_time(min(filter(None, starts), default=None)),
            is_protected=names.PROTECTED in annotations,
            permit="" if manifest["spec"].get("nodeName") else sys.intern(annotations.get(names.PERMIT, "")),
            has_succeeded=phase == "Succeeded",
            has_failed=phase == "Failed" and state != PodState.UNSCHEDULABLE,
        )


def is_ready(pod: Manifest) -> bool:
    conditions = pod.get("status", {}).get("conditions", ())
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


def ready_or_first(pods: Iterable[Pod]) -> Pod | None:
    """While a pod is being replaced there are two, and the ready one counts."""
    first = None
    for pod in pods:
        if pod.state == PodState.READY:
            return pod
        first = first or pod
    return first


def unix_time(time: str | None) -> float:
    return datetime.fromisoformat(time).timestamp() if time else 0.0


def _statuses(manifest: Manifest) -> list[Manifest]:
    status = manifest.get("status", {})
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def _waits_for(container: Manifest) -> str:
    return str(container.get("state", {}).get("waiting", {}).get("reason", ""))


def _has_image(container: Manifest) -> bool:
    return bool(container.get("imageID")) or _waits_for(container) in ("CreateContainerError", "RunContainerError")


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
    if status.get("phase") == "Failed" and status.get("reason"):
        return PodState.UNSCHEDULABLE, status["reason"]
    for container in _statuses(manifest):
        reason = _waits_for(container)
        if reason in _PULL_FAILURES:
            return PodState.CANNOT_PULL, container["image"]
        if reason in ("CreateContainerConfigError", "CreateContainerError"):
            # A pull pod's containers have no meaningful names, and the kubelet's message names what is missing.
            pulls = manifest["metadata"].get("labels", {}).get(names.OPERAND) == names.IMAGE_PULL
            return PodState.CANNOT_START, container["state"]["waiting"].get("message", "") if pulls else container[
                "name"
            ]
        # A reboot ends containers for a reason that the kubelet calls Unknown.
        ended_by = container.get("lastState", {}).get("terminated", {}).get("reason")
        has_crashed = container.get("restartCount") and ended_by not in ("Unknown", "Completed")
        if not container.get("ready") and (has_crashed or reason == "CrashLoopBackOff"):
            return PodState.CRASHING, container["name"]
    return PodState.NOT_READY, ""
