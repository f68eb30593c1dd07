"""Turns the objects that a policy asks for into the ones that the operator writes.

The DaemonSet controller stops a pod at once when a selector, an affinity or a toleration no longer fits, and the
garbage collector does when the owner goes. So a protected DaemonSet selects one label of ours and nothing else,
tolerates every NoExecute taint, replaces no pod by itself, and has a second owner that outlives the policy. The
operator applies the user's own constraints when it sets and removes that label.
"""

import json
from collections.abc import Container
from copy import deepcopy
from dataclasses import replace

from gpuop.base import names
from gpuop.base.names import Manifest
from gpuop.maintenance.protection.deletion_guard import deletion_guard
from gpuop.observed.permit import require_permit
from gpuop.operands.desired_objects import DesiredObjects, ObjectKey, marked
from gpuop.operands.registry import PROTECTED_BY_LABEL
from gpuop.reconcile.drift import intent_of, is_observed

NEVER_EVICTED = {"operator": "Exists", "effect": "NoExecute"}
"""It must come first in a pod's list, because the first toleration that matches a taint decides."""
POLICY_SENTINEL = ObjectKey("Service", "gpu-operator")
"""The policy alone owns this object. So it shows whether a deleted policy was meant to take its objects with it."""
_ONLY_THE_POLICYS = ("Service", "ServiceMonitor")
_SCHEDULING = ("nodeSelector", "tolerations", "affinity")


def place_label(daemonset: Manifest) -> tuple[str, str] | None:
    """Returns the node label that a protected operand's DaemonSet selects on, and None for any other object."""
    labels = daemonset["metadata"].get("labels", {})
    key = PROTECTED_BY_LABEL.get(labels.get(names.OPERAND, "")) if daemonset["kind"] == "DaemonSet" else None
    if key is None:
        return None
    selector = daemonset["spec"]["template"]["spec"].get("nodeSelector", {})
    return key, selector.get(key) or labels.get(names.POOL, "true")


def is_protected(daemonset: Manifest) -> bool:
    return names.PROTECTED in daemonset["spec"]["template"]["metadata"].get("annotations", ())


def is_written(live: Manifest, wanted: Manifest) -> bool:
    """Whether a live DaemonSet makes the pods that `wanted` describes. An earlier release wrote the same intent."""
    found, ours = (each["spec"]["template"]["metadata"].get("annotations", {}) for each in (live, wanted))
    is_marked = all(found.get(key) == ours.get(key) for key in (names.PROTECTED, names.TEMPLATE))
    return is_marked and is_observed(live) and intent_of(live) == intent_of(wanted)


def protected_objects(
    asked: DesiredObjects, policy: Manifest, namespace: Manifest, has_guard: bool, upgraded_pools: Container[str] = ()
) -> DesiredObjects:
    """`namespace` is the owner reference to the operator's namespace, or empty while that is not known.

    The drivers of `upgraded_pools` are upgraded automatically, so their pods start only with a permit.
    """
    objects = {key: _protected(each) if place_label(each) else each for key, each in asked.objects.items()}
    for each in objects.values():
        if (label := place_label(each)) and label[0] == names.DRIVER_POOL:
            require_permit(each["spec"]["template"], label[1] in upgraded_pools)
    if has_guard and any(map(place_label, objects.values())):
        name = next(each["metadata"]["namespace"] for each in objects.values() if place_label(each))
        objects |= {ObjectKey.of(each): marked(each, "cluster", policy) for each in deletion_guard(name)}
    return replace(asked, objects={key: _with_second_owner(each, namespace) for key, each in objects.items()})


def _with_second_owner(manifest: Manifest, namespace: Manifest) -> Manifest:
    if not namespace or manifest["kind"] in _ONLY_THE_POLICYS:
        return manifest
    owners = [*manifest["metadata"].get("ownerReferences", ()), namespace]
    return manifest | {"metadata": manifest["metadata"] | {"ownerReferences": owners}}


def _protected(asked: Manifest) -> Manifest:
    """The intent stays that of the object as asked for, so it can still be compared with `gpuop render`'s."""
    result, template = with_protected_pods(asked), asked["spec"]["template"]
    # A driver has its fingerprint already. It is part of what nodes store, so it stays that of the pod as asked for.
    restarting = template | {"spec": {k: v for k, v in template["spec"].items() if k not in _SCHEDULING}}
    fingerprint = names.fingerprint(json.dumps(restarting, sort_keys=True))
    result["spec"]["template"]["metadata"]["annotations"].setdefault(names.TEMPLATE, fingerprint)
    return result


def with_protected_pods(daemonset: Manifest) -> Manifest:
    """Returns a copy of a protected operand's DaemonSet whose pods only the operator can stop."""
    result, label = deepcopy(daemonset), place_label(daemonset)
    assert label
    template = result["spec"]["template"]
    pod = template["spec"]
    result["spec"]["updateStrategy"] = {"type": "OnDelete"}
    template["metadata"].setdefault("annotations", {})[names.PROTECTED] = "true"
    pod["nodeSelector"] = dict([label])
    pod["tolerations"] = never_evicted(pod.get("tolerations", []))
    if isinstance(affinity := pod.get("affinity"), dict):
        affinity.pop("nodeAffinity", None)
    if not affinity:
        pod.pop("affinity", None)
    return result


def never_evicted(tolerations: list[Manifest]) -> list[Manifest]:
    return [NEVER_EVICTED, *(each for each in tolerations if each != NEVER_EVICTED)]


def protection_patch(live: Manifest, namespace: Manifest) -> list[Manifest]:
    """Returns a JSON patch for an object of ours that is not about to be applied, such as an old pool's DaemonSet.

    An earlier release wrote it. The patch is empty if the object is protected already.
    """
    steps, metadata = [], live["metadata"]
    if place_label(live) and not is_protected(live):
        steps.append({"op": "replace", "path": "/spec", "value": with_protected_pods(live)["spec"]})
    owners = metadata.get("ownerReferences", [])
    if [each["kind"] for each in owners] == ["ClusterPolicy"]:
        wanted = _with_second_owner(live, namespace)["metadata"]["ownerReferences"]
        steps += [{"op": "add", "path": "/metadata/ownerReferences", "value": wanted}] if wanted != owners else []
    unchanged = {"op": "replace", "path": "/metadata/resourceVersion", "value": metadata.get("resourceVersion")}
    return [unchanged, *steps] if steps else []
