"""Label selectors as kubectl writes them."""

import re
from collections.abc import Mapping
from functools import lru_cache

_KEY, _VALUE = r"[-\w./]+", r"[-\w.]*"
_TERM = re.compile(
    rf"\s*(?:!\s*(?P<absent>{_KEY})|(?P<key>{_KEY})"
    rf"(?:\s*(?P<sign>==|!=|=)\s*(?P<value>{_VALUE})|\s+(?P<set>in|notin)\s*\((?P<values>[-\w.,\s]*)\))?)\s*(?:,(?!\s*$)|$)",
    re.ASCII,
)

Requirement = tuple[str, frozenset[str] | None, bool]
"""A key, its values or None for any, and whether that must hold or must not."""


@lru_cache(maxsize=64)
def parse_selector(text: str) -> tuple[Requirement, ...]:
    requirements, at = list[Requirement](), 0
    while text[at:].strip():
        term = _TERM.match(text, at)
        if term is None:
            raise ValueError(f"{text[:80]!r} is not a label selector such as app=train or tier in (a,b)")
        listed = term["value"] if term["sign"] else term["values"]
        values = None if listed is None else frozenset(each.strip() for each in listed.split(","))
        is_negated = term["absent"] or term["sign"] == "!=" or term["set"] == "notin"
        requirements.append((term["absent"] or term["key"], values, not is_negated))
        at = term.end()
    return tuple(requirements)


def selects(selector: str, labels: Mapping[str, str]) -> bool:
    return all(
        (key in labels and (values is None or labels[key] in values)) == holds
        for key, values, holds in parse_selector(selector)
    )
