"""The operands' pods of a large cluster, from the table that `kubectl get` prints: a fiftieth of their whole size.

A row is enough to know a working pod. Those in trouble are read whole.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain, zip_longest

import msgspec

from gpuop.kube.client import Client
from gpuop.kube.resources import PODS
from gpuop.model import names
from gpuop.model.names import Manifest
from gpuop.model.pods import Pod, PodState

_AS_TABLE = "application/json;as=Table;v=v1;g=meta.k8s.io"
_WITH_METADATA = f"driver,vgpu-manager,{names.IMAGE_PULL}"
"""Their annotations say which driver they are for, and their names may be cut too short to tell their pool."""
_LONGEST_PREFIX, _LONGEST_NAME = 58, 63
_AT_ONCE = 16
MOST_READ_WHOLE = 150


class _Metadata(msgspec.Struct, rename="camel", omit_defaults=True):
    name: str
    uid: str = ""
    creation_timestamp: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[Manifest] = []


class _Object(msgspec.Struct):
    metadata: _Metadata


class _Row(msgspec.Struct):
    cells: list[str | int]
    object: _Object | None = None


class _Column(msgspec.Struct):
    name: str


class _Table(msgspec.Struct, rename="camel"):
    column_definitions: list[_Column]
    rows: list[_Row] | None = None


async def count_pods(client: Client, namespace: str) -> int:
    """Only a list with no selector says how much is left of it."""
    page = msgspec.json.decode(await client.text(PODS.path(namespace), {"limit": "1"}))
    return len(page.get("items") or ()) + int(page["metadata"].get("remainingItemCount", 0))


@dataclass
class TabledPods:
    pods: list[Pod]
    presumed: int
    """So many in trouble were not read, and have the state of one that was, whose row is the same."""


async def tabled_pods(client: Client, namespace: str, daemonsets: Mapping[str, Manifest]) -> TabledPods:
    owners = {
        f"{name}-"[:_LONGEST_PREFIX]: (name, each["metadata"]["labels"][names.OPERAND])
        for name, each in daemonsets.items()
    }
    tables = await asyncio.gather(
        _rows(client, namespace, f"{names.OPERAND} in ({_WITH_METADATA})", "Metadata"),
        _rows(client, namespace, f"{names.OPERAND},{names.OPERAND} notin ({_WITH_METADATA})", "None"),
    )
    pods, alike, any_unscheduled = list[Pod](), defaultdict[object, list[Pod]](list), False
    for name, ready, status, has_restarted, node, partial in chain(*tables):
        daemonset, operand = owners.get(_prefix(name), ("", ""))
        pod = _from(partial, node) if partial else Pod(node, daemonset, PodState.READY, name=name, operand=operand)
        running, _, containers = ready.partition("/")
        if node == "<none>":
            any_unscheduled = True
        elif status == "Running" and running == containers and pod.operand != names.IMAGE_PULL:
            pods.append(pod)
        else:
            alike[pod.daemonset, pod.template, ready, status, has_restarted].append(pod)
    if any_unscheduled:
        # Only its affinity says which node such a pod is for.
        waiting = await client.list_all(PODS, namespace, labelSelector=names.OPERAND, fieldSelector="spec.nodeName=")
        pods += map(Pod.from_manifest, waiting)
    troubled = await _troubled(client, namespace, list(alike.values()))
    return TabledPods(pods + troubled.pods, troubled.presumed)


def _prefix(pod: str) -> str:
    """What its name has from its DaemonSet's."""
    return pod[:_LONGEST_PREFIX] if len(pod) == _LONGEST_NAME else f"{pod.rpartition('-')[0]}-"


async def _rows(
    client: Client, namespace: str, selector: str, include: str
) -> Iterable[tuple[str, str, str, bool, str, _Object | None]]:
    # Version 0 is answered from the server's memory, and spares etcd a scan of every pod.
    params = {"labelSelector": selector, "includeObject": include, "resourceVersion": "0"}
    table = msgspec.json.decode(await client.text(PODS.path(namespace), params, _AS_TABLE), type=_Table)
    columns = [each.name for each in table.column_definitions]
    name, ready, status, restarts, node = map(columns.index, ("Name", "Ready", "Status", "Restarts", "Node"))
    rows = ((list(map(str, row.cells)), row.object) for row in table.rows or ())
    return ((row[name], row[ready], row[status], row[restarts] != "0", row[node], part) for row, part in rows)


def _from(partial: _Object, node: str) -> Pod:
    status = {"conditions": [{"type": "Ready", "status": "True"}]}
    metadata = msgspec.to_builtins(partial.metadata)
    return Pod.from_manifest({"metadata": metadata, "spec": {"nodeName": node}, "status": status})


async def _troubled(client: Client, namespace: str, groups: list[list[Pod]]) -> TabledPods:
    turn = asyncio.Semaphore(_AT_ONCE)

    async def read(name: str) -> tuple[str, Pod | None]:
        async with turn:
            found = await client.get(PODS, name, namespace)
        return name, Pod.from_manifest(found) if found else None

    evenly = [pod.name for pods in zip_longest(*groups) for pod in pods if pod]
    whole = dict(await asyncio.gather(*map(read, evenly[: max(MOST_READ_WHOLE, len(groups))])))
    pods = list(filter(None, whole.values()))
    for group in groups:
        read_ones = filter(None, (whole.get(pod.name) for pod in group))
        # One may have come up since the table was made, which says little of the others.
        like = min(
            read_ones, key=lambda pod: pod.state == PodState.READY, default=replace(group[0], state=PodState.NOT_READY)
        )
        unread = (pod for pod in group if pod.name not in whole)
        pods += (replace(like, node=pod.node, name=pod.name, uid=pod.uid, created=pod.created) for pod in unread)
    return TabledPods(pods, len(evenly) - len(whole))
