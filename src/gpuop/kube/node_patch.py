"""Changes a node's labels and annotations in one write that cannot overwrite what we have not seen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

from gpuop.kube.client import Client, Object
from gpuop.kube.decoding import WHOLE, Decoder
from gpuop.kube.resources import NODES


@dataclass(frozen=True, slots=True)
class Edit:
    """A change to one map in a node's metadata: its labels or its annotations."""

    seen: Mapping[str, str] | None
    """The map as it was last read, or None if the node has no such map at all."""
    changes: Mapping[str, str | None]


async def patch_node(
    client: Client,
    name: str,
    conditions: Mapping[str, str | None],
    is_first: bool,
    more_steps: Sequence[Object] = (),
    decoder: Decoder = WHOLE,
    **edits: Edit,
) -> Object:
    """Applies the edits, unless one of the edited keys has changed since it was read.

    `conditions` maps further paths under metadata, `uid` among them, to the values that they must have.
    Only the keys concerned are tested, so a heartbeat or another controller's write causes no conflict.
    `is_first` says that the node holds nothing from an earlier call.
    """
    edits = {section: edit for section, edit in edits.items() if edit.changes}
    only_adds = all(edit.changes.keys().isdisjoint((edit.seen or {}).keys()) for edit in edits.values())
    if is_first and not more_steps and only_adds and any(edit.seen is None for edit in edits.values()):
        # A JSON patch cannot add to a map that may or may not exist by now. An unforced apply can,
        # but a second apply would remove what the first added.
        metadata = {"name": name, "uid": conditions["uid"]} | {key: dict(edit.changes) for key, edit in edits.items()}
        return await client.apply(NODES, {"apiVersion": "v1", "kind": "Node", "metadata": metadata}, force=False)
    tests = [{"op": "test", "path": f"/metadata/{path}", "value": value} for path, value in conditions.items()]
    steps = chain.from_iterable(_steps(section, edit) for section, edit in edits.items())
    return await client.patch(NODES, name, [*tests, *steps, *more_steps], decoder=decoder)


def removal_of_taint(keys_seen: Sequence[str], key: str | None) -> list[Object]:
    paths = [f"/spec/taints/{index}" for index, each in reversed(list(enumerate(keys_seen))) if each == key]
    return [
        step
        for path in paths
        for step in ({"op": "test", "path": f"{path}/key", "value": key}, {"op": "remove", "path": path})
    ]


def pointer(section: str, key: str) -> str:
    return f"{section}/{key.replace('~', '~0').replace('/', '~1')}"


def _steps(section: str, edit: Edit) -> list[Object]:
    seen, path = edit.seen or {}, f"/metadata/{section}"
    steps = _changes(section, *[(key, seen.get(key), it) for key, it in edit.changes.items()])
    if edit.seen is None:
        return [{"op": "test", "path": path, "value": None}, {"op": "add", "path": path, "value": {}}, *steps]
    return steps


@lru_cache(maxsize=16)
def _changes(section: str, *changes: tuple[str, str | None, str | None]) -> list[Object]:
    """Each change is a key with its old and new value. The result is cached, as thousands of nodes get the same."""
    steps = list[Object]()
    for key, before, after in changes:
        path = f"/metadata/{pointer(section, key)}"
        # Testing for null passes when the key is absent.
        steps.append({"op": "test", "path": path, "value": before})
        steps.append({"op": "remove", "path": path} if after is None else {"op": "add", "path": path, "value": after})
    return steps
