"""Computes something once for each kind of node, since most nodes differ only in labels that do not matter."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import fields, replace
from operator import attrgetter
from typing import Generic, TypeVar

from gpuop.observed.node import Node, NodeResources
from gpuop.observed.shared_mapping import for_many_reads

T = TypeVar("T")

_MOST_KINDS = 256
_COMPARED_APART = ("name", "uid", "resource_version", "created", "labels", "annotations", "resources")
_other_facts = attrgetter(*(each.name for each in fields(Node) if each.name not in _COMPARED_APART))


class _RecordingMapping(Mapping[str, str]):
    """A read-only mapping that records the keys whose values are read."""

    def __init__(self, entries: Mapping[str, str], read_keys: set[str]) -> None:
        self._entries, self._read_keys = entries, read_keys

    def __getitem__(self, key: str) -> str:
        value = self._entries[key]
        self._read_keys.add(key)
        return value

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


class NodeKindCache(Generic[T]):
    """Shares one result among the nodes that are alike in everything that `compute` reads.

    The cache learns which labels and annotations matter by recording the reads, so there is no list to keep up to date.
    `compute` gets a node without a name, a UID, a creation time or resources.
    """

    def __init__(self, compute: Callable[[Node], T], is_lasting: Callable[[T], bool] = lambda _: True) -> None:
        self._compute, self._is_lasting = compute, is_lasting
        self._labels, self._annotations = set[str](), set[str]()
        self._by_kind: dict[Hashable, T] = {}
        self._inputs: object = None

    def get(self, node: Node, inputs: object = None) -> T:
        """`inputs` is whatever else `compute` reads. When that is another object, every result is computed anew."""
        if inputs is not self._inputs:
            self._inputs, self._by_kind = inputs, {}
        if (known := self._by_kind.get(self._kind_of(node))) is not None:
            return known
        before = len(self._labels), len(self._annotations)
        labels = _RecordingMapping(node.labels, self._labels)
        annotations = _RecordingMapping(node.annotations, self._annotations)
        result = self._compute(
            replace(node, name="", uid="", created=0, resources=NodeResources(), labels=labels, annotations=annotations)
        )
        if before != (len(self._labels), len(self._annotations)) or len(self._by_kind) >= _MOST_KINDS:
            self._by_kind.clear()
        if self._is_lasting(result):
            self._by_kind[self._kind_of(node)] = result
        return result

    def _kind_of(self, node: Node) -> Hashable:
        labels = for_many_reads(node.labels)
        values = *map(labels.get, self._labels), *map(node.annotations.get, self._annotations)
        return tuple(labels), tuple(node.annotations), values, _other_facts(node)
