"""Keeps the objects that the policy no longer asks for, for as long as a protected pod still needs them."""

from collections.abc import Iterable, Set

from gpuop.base import names
from gpuop.base.names import Manifest
from gpuop.maintenance.protection.daemonsets import place_label
from gpuop.operands.desired_objects import ObjectKey
from gpuop.operands.dra.controller import COMPUTE_DOMAIN_OBJECTS
from gpuop.reconcile.drift import is_observed


def needed_by(daemonset: Manifest) -> tuple[str | None, ...]:
    """Returns the names of the objects that its pods need. An operand's account, roles and bindings share one name."""
    pod = daemonset["spec"]["template"]["spec"]
    needed = pod.get("serviceAccountName"), pod.get("runtimeClassName"), names.DELETION_GUARD
    return (*needed, *COMPUTE_DOMAIN_OBJECTS) if _may_serve_compute_domains(daemonset) else needed


def _may_serve_compute_domains(daemonset: Manifest) -> bool:
    """The pods of an earlier template may, although the present one has no container for that."""
    metadata, status = daemonset["metadata"], daemonset.get("status", {})
    if metadata.get("labels", {}).get(names.OPERAND) != "dra-driver":
        return False
    has_older_pods = status.get("updatedNumberScheduled", 0) < status.get("currentNumberScheduled", 0)
    containers = {each["name"] for each in daemonset["spec"]["template"]["spec"]["containers"]}
    return "compute-domains" in containers or has_older_pods or not is_observed(daemonset)


def is_still_needed(key: ObjectKey, daemonsets: Iterable[Manifest], labels_in_use: Set[str]) -> bool:
    """`daemonsets` are the live ones. `labels_in_use` holds `key=value` for each place label that a node has.

    A DaemonSet goes only once both the cached nodes and its own status show it unused, as either can lag.
    """
    for each in daemonsets:
        if (label := place_label(each)) is None:
            continue
        status = each.get("status", {})
        if key.kind == "DaemonSet":
            has_pods = status.get("desiredNumberScheduled") or status.get("currentNumberScheduled")
            if key.name == each["metadata"]["name"] and (has_pods or "=".join(label) in labels_in_use):
                return True
        elif key.name in needed_by(each):
            return True
    return False
