"""The user's own objects: what applying the files makes of each, and how that differs from the live one."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from gpuop.decide.changes.fields import changed_fields
from gpuop.decide.changes.nodes import edited
from gpuop.decide.changes.plan import FieldChange
from gpuop.model.config_maps import ConfigMap
from gpuop.model.inputs import OwnPod
from gpuop.model.names import Manifest
from gpuop.model.nodes import Node
from gpuop.model.policy import InvalidPolicy

_RELEASE, _RETENTION = "meta.helm.sh/release-name", "helm.sh/resource-policy"


def as_written(spec: BaseModel) -> Manifest:
    return spec.model_dump(mode="json", by_alias=True, exclude_unset=True)


def with_spec(live: Manifest | None, name: str, spec: Manifest) -> Manifest:
    """A new one has no creation time, whatever its file says, and so is younger than any that exists."""
    return (live or {"metadata": {"name": name, "uid": "(new)", "generation": 1}}) | {"spec": spec}


def spec_fields(live: Manifest, after: Manifest, parse: Callable[[Any], BaseModel]) -> list[FieldChange]:
    """Both are read as the operator reads them, so that another spelling is no change."""

    def read(manifest: Manifest) -> Manifest:
        try:
            return {"spec": _without_empty(as_written(parse(manifest.get("spec"))))}
        except InvalidPolicy:
            return {"spec": manifest["spec"]}

    return changed_fields(read(live), read(after))


def _without_empty(block: Manifest) -> Manifest:
    """In a podPatch, though, a null or an empty map means something."""
    pruned = {
        key: _without_empty(value) if isinstance(value, dict) and key != "podPatch" else value
        for key, value in block.items()
    }
    return {key: value for key, value in pruned.items() if value not in (None, {}, [], "")}


def config_map_fields(live: ConfigMap, after: ConfigMap) -> list[FieldChange]:
    """Only a digest of the contents is kept."""
    return changed_fields(*({"keys": list(each.keys), "digest": each.digest} for each in (live, after)))


def own_pod_fields(live: OwnPod, after: OwnPod) -> list[FieldChange]:
    def container(pod: OwnPod) -> Manifest:
        variables = sorted(each for each in pod.environment.items() if each[0] != "OPERATOR_NAMESPACE")
        return {"image": pod.image, "env": [{"name": name, "value": value} for name, value in variables]}

    return changed_fields(container(live), container(after))


def node_after(live: Node | None, manifest: Manifest) -> Node:
    """A node has many writers, so a file only adds to its labels and annotations."""
    given = Node.from_manifest(manifest)
    return edited(live, given.labels, given.annotations) if live else given


def node_fields(live: Node, after: Node) -> list[FieldChange]:
    return changed_fields(*({"labels": dict(n.labels), "annotations": dict(n.annotations)} for n in (live, after)))


def release_of(manifest: Manifest | None) -> str:
    return str((manifest or {}).get("metadata", {}).get("annotations", {}).get(_RELEASE, ""))


def goes_with(release: str, manifest: Manifest) -> bool:
    """Whether Helm deletes it once the release's values no longer make it."""
    is_kept = manifest["metadata"].get("annotations", {}).get(_RETENTION) == "keep"
    return bool(release) and release_of(manifest) == release and not is_kept
