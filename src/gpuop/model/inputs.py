"""Files of Kubernetes objects, read as a description of a cluster."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic import ConfigDict, ValidationError

from gpuop.model.config_maps import ConfigMap
from gpuop.model.driver_resources import parse_driver_spec
from gpuop.model.fields import Block, Labels, Name, Text, mistakes
from gpuop.model.names import SERVICE_MONITOR_CRD, Manifest
from gpuop.model.policy import InvalidPolicy, PolicySpec, parse_spec
from gpuop.model.problems import BadInput
from gpuop.model.yaml_text import FieldPath, dotted, line_of, load_documents


class _Open(Block):
    """The parts that we read of an object that is not ours."""

    model_config = ConfigDict(extra="ignore")


class _Metadata(_Open):
    name: Name
    namespace: Text = ""
    uid: Text = ""
    creation_timestamp: Text = ""
    labels: Labels = {}
    annotations: dict[str, Text] = {}


class _Object(_Open):
    api_version: Text
    kind: Text
    metadata: _Metadata


class _NodeInfo(_Open):
    container_runtime_version: Text = ""
    kernel_version: Text = ""
    architecture: Text = ""


class _NodeStatus(_Open):
    node_info: _NodeInfo = _NodeInfo()


class _Node(_Object):
    status: _NodeStatus = _NodeStatus()


class _ConfigMap(_Object):
    data: dict[str, Text] = {}
    binary_data: dict[str, Text] = {}


class _Policy(_Object):
    model_config = ConfigDict(extra="forbid")
    spec: Any = None
    status: Any = None


_SHAPES: dict[str, type[_Object]] = {
    "Node": _Node,
    "ConfigMap": _ConfigMap,
    "ClusterPolicy": _Policy,
    "NVIDIADriver": _Policy,
}


@dataclass
class Inputs:
    """Objects by name. As with `kubectl apply`, a later one replaces an earlier one."""

    policies: dict[str, tuple[Manifest, PolicySpec]] = field(default_factory=dict)
    drivers: dict[str, Manifest] = field(default_factory=dict)
    nodes: dict[str, Manifest] = field(default_factory=dict)
    config_maps: dict[str, ConfigMap] = field(default_factory=dict)
    has_service_monitors: bool = False


def read_inputs(files: Iterable[tuple[str, bytes]], namespace: str) -> Inputs:
    """Reads every file before it complains, so that all mistakes come at once."""
    inputs, errors = Inputs(), list[str]()
    for source, raw in files:
        try:
            documents = load_documents(raw, source)
        except BadInput as error:
            errors += error.messages
            continue
        for document in _objects(documents):
            errors += [
                f"{source}:{line_of(document, path)}: {dotted(path) or 'document'}: {message}"
                for path, message in _take(inputs, document, namespace)
            ]
    if errors:
        raise BadInput(*errors)
    return inputs


def _objects(documents: list[Any]) -> Iterator[Any]:
    for document in documents:
        if isinstance(document, list):
            yield from _objects(document)
        elif isinstance(document, dict) and str(document.get("kind")).endswith("List"):
            items = document.get("items") or []
            # The API server's own lists leave the kind out of their items.
            for item in items if isinstance(items, list) else ():
                if isinstance(item, dict) and document["kind"] != "List":
                    item.setdefault("kind", document["kind"].removesuffix("List"))
                    item.setdefault("apiVersion", document.get("apiVersion"))
            yield from _objects([items])
        else:
            yield document


def _take(inputs: Inputs, document: Any, namespace: str) -> list[tuple[FieldPath, str]]:
    if not isinstance(document, dict) or not isinstance(document.get("kind"), str):
        return [((), "not a Kubernetes object: it needs apiVersion, kind and metadata.name")]
    kind = document["kind"]
    if kind not in _SHAPES:
        meant = next((known for known in _SHAPES if known.lower() == kind.lower()), None)
        if kind == "CustomResourceDefinition" and isinstance(document.get("metadata"), dict):
            inputs.has_service_monitors |= document["metadata"].get("name") == SERVICE_MONITOR_CRD
        return [(("kind",), f"did you mean {meant}?")] if meant else []
    if kind == "ClusterPolicy" and document.get("apiVersion") != "nvidia.com/v1":
        # Kyverno has a ClusterPolicy too.
        foreign = "nvidia" not in str(document.get("apiVersion", "nvidia"))
        return [] if foreign else [(("apiVersion",), "should be nvidia.com/v1")]
    try:
        manifest = _SHAPES[kind].model_validate(document).model_dump(by_alias=True, exclude={"spec"})
        if kind == "ClusterPolicy":
            inputs.policies[manifest["metadata"]["name"]] = (manifest, parse_spec(document.get("spec")))
        elif kind == "NVIDIADriver":
            parse_driver_spec(document.get("spec"))
            inputs.drivers[manifest["metadata"]["name"]] = manifest | {"spec": document.get("spec")}
    except ValidationError as error:
        return mistakes(error, _SHAPES[kind])
    except InvalidPolicy as error:
        return list(error.mistakes)
    metadata = manifest["metadata"]
    if kind == "Node":
        inputs.nodes[metadata["name"]] = manifest
    elif kind == "ConfigMap" and metadata["namespace"] in ("", namespace):
        inputs.config_maps[metadata["name"]] = ConfigMap.from_manifest(manifest)
    return []
