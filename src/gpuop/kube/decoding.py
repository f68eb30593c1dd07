"""Decoding only the fields that a reader needs. The rest of a Node or Pod, most of it, is skipped unbuilt."""

import typing
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

Object = dict[str, Any]
Fields = Mapping[str, Any]
"""Each name maps to the Fields of an object, to a list holding the Fields of its items, or to `...` for all of it."""

_typed_dict: Callable[..., Any] = typing.TypedDict  # type: ignore[assignment]
_IDENTITY = dict.fromkeys(("name", "namespace", "resourceVersion"), ...)


class Decoder:
    def __init__(self, fields: Fields | None = None) -> None:
        whole = ... if fields is None else {**fields, "metadata": _IDENTITY | fields.get("metadata", {})}
        self.object = _decoder(whole)
        self.page = _decoder({"metadata": ..., "items": [whole]})
        self._event = _decoder({"type": ..., "object": whole})

    def event(self, line: bytes) -> Object:
        """An ERROR event holds a Status, which has other fields."""
        try:
            event = self._event(line)
        except msgspec.ValidationError:
            if (event := WHOLE.object(line)).get("type") == "ERROR":
                return event
            raise
        return WHOLE.object(line) if event["type"] == "ERROR" else event


def _decoder(fields: Any) -> Callable[[bytes], Object]:
    return msgspec.json.Decoder(Object if fields is ... else _type_of(fields)).decode


def _type_of(fields: Any) -> Any:
    if fields is ...:
        return Any
    if isinstance(fields, list):
        return list[_type_of(fields[0])] | None  # type: ignore[misc]
    return _typed_dict("Fields", {name: _type_of(each) for name, each in fields.items()}, total=False)


WHOLE = Decoder()
