"""The base class and field types of our resources.

They refuse what the API server would refuse in an operand, so that a bad policy is
stopped whole instead of being applied in part.
"""

import difflib
import re
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Annotated, Any, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel

from gpuop.api.key_hints import KeyTree, hint, key_tree, keys_beside, places_in
from gpuop.base.label_selectors import parse_selector
from gpuop.base.masking import quoted
from gpuop.base.names import LABEL_WORD, SUBDOMAIN
from gpuop.base.yaml_values import FieldPath, Switchword, Written, as_written


class Block(BaseModel):
    """The base class of every mapping in a resource. It is frozen, has camelCase keys and refuses unknown ones."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _null_means_unset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        pruned = _typed_collections(cls)
        return {k: _without_nulls(v) if k in pruned else v for k, v in given.items() if v is not None}


@cache
def _typed_collections(model: type[BaseModel]) -> set[str | None]:
    """Returns the keys of the model's lists and maps, except untyped ones: in a patch, a null has a meaning."""
    return {
        field.alias
        for field in model.model_fields.values()
        if get_origin(field.annotation) in (list, dict) and get_args(field.annotation)[-1] is not Any
    }


def _without_nulls(given: Any) -> Any:
    if isinstance(given, dict):
        return {key: value for key, value in given.items() if value is not None}
    return [value for value in given if value is not None] if isinstance(given, list) else given


def _as_text(value: Any) -> Any:
    return as_written(value) if isinstance(value, Written | int) else value


def _matching(pattern: str, what: str, limit: int = 4096) -> AfterValidator:
    def check(value: str) -> str:
        if len(value) > limit or not re.fullmatch(pattern, value, re.ASCII):
            raise ValueError(f"{quoted(value)} is not {what}")
        return value

    return AfterValidator(check)


def _as_int_or_text(value: Any) -> Any:
    text = _as_text(value)
    return int(text) if isinstance(text, str) and re.fullmatch(r"[0-9]{1,9}", text) else text


def _without_final_slash(path: str) -> str:
    return path.rstrip("/") or path[:1]


def default_if_empty(default: str | None) -> BeforeValidator:
    """NVIDIA's operator reads an empty string as unset, and its chart writes many."""
    return BeforeValidator(lambda value: default if value == "" else value)


_INT_OR_STRING = WithJsonSchema({"x-kubernetes-int-or-string": True})

Text = Annotated[str, BeforeValidator(_as_text)]
Name = Annotated[Text, _matching(f"({SUBDOMAIN})?", "an object name: use a-z, 0-9, '-' and '.'", 253)]
LabelKey = Annotated[Text, _matching(f"({SUBDOMAIN}/)?{LABEL_WORD}", "a label or annotation key", 317)]
LabelValue = Annotated[
    Text, _matching(f"({LABEL_WORD})?", "a label value: use up to 63 letters, digits, '-', '_' and '.'")
]
FileName = Annotated[Text, _matching(r"(?!\.\.|\.$)[-\w.]+", "a file name: use letters, digits, '-', '_' and '.'", 253)]
Labels = dict[LabelKey, LabelValue]
Annotations = dict[LabelKey, Text]
EnvName = Annotated[Text, _matching(r"[-._A-Za-z][-.\w]*", "the name of an environment variable")]
HostPath = Annotated[
    Text,
    _matching(r"(?!.*/\.\.(/|$))(/[^\x00-\x1f:]*)?", "an absolute path without '..' or ':'"),
    AfterValidator(_without_final_slash),
]
ImagePart = Annotated[Text, _matching(r"[-\w./:@\[\]]*", "part of an image name", 512)]
Duration = Annotated[Text, _matching(r"0|([0-9]+(ms|[ywdhms]))*", "a duration such as 15s")]
Quantity = Annotated[
    Text,
    _matching(
        r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?", "a quantity such as 500m or 2Gi"
    ),
    _INT_OR_STRING,
]


_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}
_LONGEST_DURATION = 100 * _UNIT_SECONDS["y"]


@lru_cache(maxsize=64)
def seconds_in(duration: str) -> float:
    """Reads a `Duration`. One of more than a century counts as a century, so that its end is still a date."""
    parts = re.findall(r"([0-9]+)(ms|[ywdhms])", duration)
    return min(sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts), _LONGEST_DURATION)


def _count_or_percentage(value: Any) -> Any:
    value = _as_int_or_text(value)
    if isinstance(value, int) or (isinstance(value, str) and re.fullmatch(r"(100|[0-9]{1,2})%", value)):
        return value
    raise ValueError(f"{quoted(value)} is not a whole number or a percentage such as 25%")


def _is_a_selector(text: str) -> str:
    parse_selector(text)
    return text


def _as_kubectl_reads(value: Any) -> Any:
    """Turns words such as an unquoted `yes` into booleans, as kubectl does where no schema gives the type."""
    if isinstance(value, dict):
        return {key: _as_kubectl_reads(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_as_kubectl_reads(each) for each in value]
    return value.is_on if isinstance(value, Switchword) else value


Selector = Annotated[Text, AfterValidator(_is_a_selector)]
CountOrPercentage = Annotated[int | str, BeforeValidator(_count_or_percentage), _INT_OR_STRING]
Passthrough = Annotated[
    dict[str, Any],
    AfterValidator(_as_kubectl_reads),
    WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True}),
]


def mistakes(error: ValidationError, model: type[BaseModel]) -> list[tuple[FieldPath, str]]:
    """Returns each of pydantic's errors as a field path and a sentence."""
    found = []
    for item in error.errors():
        path = tuple(part for part in item["loc"] if part != "[key]")
        if item["type"] == "extra_forbidden":
            tree, places = _keys_of(model)
            message = hint(path, keys_beside(tree, path), places)
        elif item["type"] == "value_error":
            message = item["msg"].removeprefix("Value error, ")
        elif item["type"] == "missing":
            message = "is required"
        else:
            wanted = "should be a mapping" if item["type"] == "model_type" else item["msg"]
            message = f"{wanted.removeprefix('Input ')}, not {quoted(item['input'], 60)}"
        found.append((path, message))
    return found


def nearest(word: str, known: Iterable[str], cutoff: float = 0.5) -> str | None:
    spellings = {each.lower(): each for each in known}
    near = difflib.get_close_matches(word[:100].lower(), spellings, n=1, cutoff=cutoff)
    return spellings[near[0]] if near else None


def unknown_key(key: str, known: Iterable[str]) -> str:
    return hint((key,), known, ())


@cache
def _keys_of(model: type[BaseModel]) -> tuple[KeyTree, list[str]]:
    tree = key_tree(schema_of(model)) or {}
    return tree, places_in(tree)


@cache
def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    """Returns the model's JSON schema. It is slow to make and therefore cached, so callers must not change it."""
    schema = model.model_json_schema()
    # Pydantic turns class docstrings into descriptions. They are for developers; users get those of the fields.
    for each in (schema, *schema.get("$defs", {}).values()):
        each.pop("description", None)
    return schema
