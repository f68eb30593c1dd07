"""Whether a live object needs a write, decided without asking the API server.

Two things can make it differ from what we want. We may want something else than we last
applied: then the fingerprint in its annotation differs. Or someone changed or removed a field
of ours: then the API server has struck that field from our entry in `managedFields`. Values are
never compared, so the server's defaults and a webhook's rewrites cause no write.
"""

import json
from collections.abc import Set
from enum import Enum, auto
from typing import Any

from gpuop.base import names
from gpuop.base.names import Manifest
from gpuop.observed.permit import permit_of
from gpuop.operands.desired_objects import DesiredObjects, ObjectKey


class Action(Enum):
    """The write that an object needs. UPDATE applies new settings, and REPAIR restores what someone else changed."""

    CREATE = auto()
    UPDATE = auto()
    REPAIR = auto()
    DELETE = auto()


def action_for(key: ObjectKey, desired: DesiredObjects, live: Manifest | None, pools_in_use: Set[str]) -> Action | None:
    wanted = desired.objects.get(key)
    if key in desired.withheld or (live and "deletionTimestamp" in live["metadata"]):
        return None
    if live is None:
        return Action.CREATE if wanted else None
    if wanted is None:
        return Action.DELETE if owned_fields(live) and not _still_serves(live, desired, pools_in_use) else None
    if key.kind == "RuntimeClass" and not owned_fields(live):
        # Distributions such as k3s ship their own RuntimeClass, which must outlive our policy.
        return None
    if is_behind(live, wanted):
        return Action.UPDATE
    intact = _covers(owned_fields(live), _tracked(wanted)) and _starts_in_order(live, wanted)
    return None if intact else Action.REPAIR


def _starts_in_order(live: Manifest, wanted: Manifest) -> bool:
    """Whether our init containers are in order. `managedFields` does not show this, as a move changes no owner."""
    if live["kind"] != "DaemonSet":
        return True
    found, ours = (
        [container["name"] for container in each["spec"]["template"]["spec"].get("initContainers", ())]
        for each in (live, wanted)
    )
    return [name for name in found if name in ours] == ours


def reordering(live: Manifest, wanted: Manifest) -> Manifest | None:
    """Returns a patch that puts our init containers back in order, if they are not.

    An apply is not enough, because in Kubernetes 1.24 it keeps the order that it finds.
    """
    if _starts_in_order(live, wanted):
        return None
    order = [each["name"] for each in wanted["spec"]["template"]["spec"]["initContainers"]]
    found = live["spec"]["template"]["spec"]["initContainers"]
    ours = iter(sorted((each for each in found if each["name"] in order), key=lambda each: order.index(each["name"])))
    pod = {"initContainers": [next(ours) if each["name"] in order else each for each in found]}
    return {"metadata": {"resourceVersion": live["metadata"]["resourceVersion"]}, "spec": {"template": {"spec": pod}}}


def is_behind(live: Manifest, wanted: Manifest) -> bool:
    """Whether the live object was written for other settings, or for another policy."""
    found, ours = ({owner["uid"] for owner in each["metadata"].get("ownerReferences", ())} for each in (live, wanted))
    has_other_permit = live["kind"] == "DaemonSet" and permit_of(live) != permit_of(wanted)
    return intent_of(live) != intent_of(wanted) or not ours <= found or has_other_permit


def intent_of(manifest: Manifest) -> str:
    return str(manifest["metadata"].get("annotations", {}).get(names.INTENT, ""))


def _is_our_entry(entry: Manifest) -> bool:
    return bool(entry.get("manager") == names.FIELD_MANAGER and entry.get("operation") == "Apply")


def owned_fields(live: Manifest) -> Manifest:
    entries = live["metadata"].get("managedFields", ())
    return next((entry.get("fieldsV1", {}) for entry in entries if _is_our_entry(entry)), {})


def _still_serves(live: Manifest, desired: DesiredObjects, pools_in_use: Set[str]) -> bool:
    """Whether a pool's DaemonSet must stay. It goes only once the cached nodes and its own status show it unused."""
    labels = live["metadata"].get("labels", {})
    if live["kind"] != "DaemonSet" or names.POOL not in labels:
        return False
    operand = labels.get(names.OPERAND)
    if not any(each["metadata"]["labels"][names.OPERAND] == operand for each in desired.objects.values()):
        return False
    return labels[names.POOL] in pools_in_use or bool(live.get("status", {}).get("desiredNumberScheduled"))


def _tracked(manifest: Manifest) -> Manifest:
    """Returns the manifest without its apiVersion, kind, name and namespace, which `managedFields` never lists."""
    metadata = {key: value for key, value in manifest["metadata"].items() if key not in ("name", "namespace")}
    return {k: v for k, v in manifest.items() if k not in ("apiVersion", "kind")} | {"metadata": metadata}


def _covers(owned: Manifest, wanted: Any, *, top: bool = True) -> bool:
    if not owned and not top:
        # This is a leaf, or a list or map that is owned as a whole.
        return True
    if isinstance(wanted, dict):
        return all(
            f"f:{key}" in owned and _covers(owned[f"f:{key}"], value, top=False) for key, value in wanted.items()
        )
    if isinstance(wanted, list):
        keyed = [(json.loads(key[2:]), fields) for key, fields in owned.items() if key.startswith("k:")]
        members = [json.loads(key[2:]) for key in owned if key.startswith("v:")]
        return all(
            any(identity.items() <= item.items() and _covers(fields, item, top=False) for identity, fields in keyed)
            if isinstance(item, dict)
            else item in members
            for item in wanted
        )
    return True


def is_observed(daemonset: Manifest) -> bool:
    """Until its controller has seen an update, a DaemonSet's status and its new pods go by the old template."""
    return bool(daemonset.get("status", {}).get("observedGeneration", 0) >= daemonset["metadata"].get("generation", 0))


def absorbed_managers(live: Manifest) -> list[Manifest]:
    """Returns `managedFields` with every other writer's fields made ours, so that our next apply drops them."""
    entries = live["metadata"].get("managedFields", ())
    fields: Manifest = {}
    for entry in entries:
        if not entry.get("subresource"):
            fields = _union(fields, entry.get("fieldsV1", {}))
    ours = {
        "manager": names.FIELD_MANAGER,
        "operation": "Apply",
        "apiVersion": live["apiVersion"],
        "fieldsType": "FieldsV1",
        "fieldsV1": fields,
    }
    return [ours, *(entry for entry in entries if entry.get("subresource"))]


def _union(left: Manifest, right: Manifest) -> Manifest:
    return {key: _union(left.get(key, {}), right.get(key, {})) for key in left.keys() | right.keys()}
