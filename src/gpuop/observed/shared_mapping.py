"""Keeps the labels of thousands of nodes in little memory, since nodes with the same keys differ in few values."""

import sys
from collections.abc import ItemsView, Iterator, KeysView, Mapping
from functools import lru_cache
from typing import Any

_SMALLEST_DICT = 5
"""Every dictionary has room for so many entries, so leaving some out saves nothing."""


class _Variant(Mapping[str, str]):
    """A read-only mapping that has the keys of `common`, and its values except for those in `own`."""

    __slots__ = ("_common", "_own")

    def __init__(self, common: dict[str, str], own: dict[str, str]) -> None:
        self._common, self._own = common, own

    def __getitem__(self, key: str) -> str:
        return self._own[key] if key in self._own else self._common[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._common)

    def __len__(self) -> int:
        return len(self._common)

    def __repr__(self) -> str:
        return repr(self.whole())

    # Mapping has the methods below too, but its own take many times as long.

    def __contains__(self, key: object) -> bool:
        return key in self._common

    def __eq__(self, other: object) -> bool:
        if isinstance(other, _Variant) and other._common is self._common:
            return other._own == self._own
        return isinstance(other, Mapping) and self.items() == other.items()

    def get(self, key: str, default: Any = None, /) -> Any:
        return self._own[key] if key in self._own else self._common.get(key, default)

    def keys(self) -> KeysView[str]:
        return self._common.keys()

    def items(self) -> ItemsView[str, str]:
        return self.whole().items()

    def whole(self) -> dict[str, str]:
        return self._common | self._own


def for_many_reads(mapping: Mapping[str, str]) -> Mapping[str, str]:
    """Returns an equal mapping that is quick to read. It may be a copy, which pays only over several reads."""
    return mapping.whole() if type(mapping) is _Variant else mapping


def shared(mapping: Mapping[str, str]) -> Mapping[str, str]:
    """Returns an equal mapping, which holds only the values that differ from the first one with the same keys."""
    common = _first_with(tuple(mapping))
    if not common:
        common |= interned(mapping)
    own = {sys.intern(key): sys.intern(value) for key, value in mapping.items() if common[key] != value}
    if not own:
        return common
    return _Variant(common, own) if len(common) > _SMALLEST_DICT else common | own


def interned(mapping: Mapping[str, str]) -> dict[str, str]:
    """Returns a copy that shares only its strings. It is larger than a shared mapping, and quicker to read."""
    return dict(zip(_interned_keys(tuple(mapping)), map(sys.intern, mapping.values()), strict=True))


@lru_cache(maxsize=128)
def _first_with(keys: tuple[str, ...]) -> dict[str, str]:
    """The dictionary is empty until its first user has filled it."""
    return {}


@lru_cache(maxsize=64)
def _interned_keys(keys: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(sys.intern, keys))
