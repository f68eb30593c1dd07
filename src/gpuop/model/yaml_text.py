"""YAML and JSON as people save them: any common encoding, with line numbers and numbers as written."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from gpuop.model.problems import BadInput

FieldPath = tuple[str | int, ...]

MAX_BYTES = 512 * 2**20
MAX_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000
ALREADY_SET = "is already set on line"

_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_Dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_RESOLVER = yaml.resolver.Resolver()
_NUMBERS = yaml.constructor.SafeConstructor()
_TAG = "tag:yaml.org,2002:"


class Written:
    """A number that remembers its spelling: `580.10` is a version, not 580.1."""

    text: str


class _WrittenInt(Written, int):
    pass


class _WrittenFloat(Written, float):
    pass


class Located(dict[str, Any]):
    """A mapping that knows the line of each key."""

    __slots__ = ("lines",)

    def __init__(self) -> None:
        self.lines: dict[str, int] = {}


def dotted(path: FieldPath) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")


def line_of(document: Any, path: FieldPath) -> int:
    """The line of the deepest key on the path that the document has."""
    line = min(document.lines.values(), default=1) if isinstance(document, Located) else 1
    for part in path:
        if isinstance(document, Located) and part in document:
            line, document = document.lines[str(part)], document[str(part)]
        elif isinstance(document, list) and isinstance(part, int):
            document = document[part]
        else:
            break
    return line


def decode(raw: bytes, source: str) -> str:
    if len(raw) > MAX_BYTES:
        raise BadInput(f"{source}: larger than {MAX_BYTES // 2**20} MiB; split it into several files")
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in raw[:2]:
        encoding = "utf-16-le" if raw[0] else "utf-16-be"
    else:
        encoding = "utf-8-sig"
    try:
        # Files joined with `cat` keep a byte order mark each.
        return raw.decode(encoding).replace("\n\ufeff", "\n")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{source}:{line}: not UTF-8 or UTF-16 text; save the file as UTF-8") from None


def load_documents(raw: bytes, source: str) -> list[Any]:
    """Every non-empty document of a file."""
    text = decode(raw, source)
    builder = _Builder(source)
    try:
        documents = [document for document in builder.build(yaml.parse(text, _Parser)) if document is not None]
    except yaml.MarkedYAMLError as error:
        raise BadInput(*builder.mistakes, _syntax_message(error, text, source)) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise BadInput(f"{source}:{line}: a control character is not allowed here; remove it") from None
    if builder.mistakes:
        raise BadInput(*builder.mistakes)
    return documents


def _syntax_message(error: yaml.MarkedYAMLError, text: str, source: str) -> str:
    line = error.problem_mark.line if error.problem_mark else 0
    lines = text.splitlines()
    if line >= len(lines):
        return f"{source}:{len(lines)}: the file ends too early ({error.context or error.problem})"
    if "\t" in lines[line][: len(lines[line]) - len(lines[line].lstrip())]:
        return f"{source}:{line + 1}: a tab cannot indent YAML; use spaces"
    return f"{source}:{line + 1}: not valid YAML: {error.problem}" + (f" ({error.context})" if error.context else "")


@dataclass(slots=True)
class _Open:
    """A mapping or list whose end has not been read yet."""

    value: Located | list[Any]
    anchor: str | None
    size: int = 1
    depth: int = 1
    key: str | None = None
    key_line: int = 0
    merged: list[Any] = field(default_factory=list)


class _Builder:
    """Builds values from parser events without recursion, so that no input can overflow the stack."""

    def __init__(self, source: str) -> None:
        self.mistakes: list[str] = []
        self._source = source
        self._open: list[_Open] = []
        self._anchors: dict[str | None, tuple[Any, int, int]] = {}
        self._aliased = 0

    def build(self, events: Iterator[Any]) -> Iterator[Any]:
        for event in events:
            line = event.start_mark.line + 1
            if isinstance(event, yaml.CollectionStartEvent):
                self._check_depth(1, line)
                empty = Located() if isinstance(event, yaml.MappingStartEvent) else list[Any]()
                self._open.append(_Open(empty, event.anchor))
                continue
            if isinstance(event, yaml.ScalarEvent):
                finished = self._anchors[event.anchor] = (self._scalar(event), 1, 0)
            elif isinstance(event, yaml.CollectionEndEvent):
                finished = self._close(line)
            elif isinstance(event, yaml.AliasEvent):
                finished = self._alias(event.anchor, line)
            else:
                continue
            if self._open:
                self._add(*finished, line)
            else:
                yield finished[0]

    def _fail(self, line: int, message: str) -> BadInput:
        return BadInput(*self.mistakes, f"{self._source}:{line}: {message}")

    def _check_depth(self, more: int, line: int) -> None:
        if len(self._open) + more > MAX_DEPTH:
            raise self._fail(line, f"nested more than {MAX_DEPTH} levels deep; flatten it")

    def _scalar(self, event: Any) -> Any:
        text: str = event.value
        inside = self._open[-1] if self._open else None
        is_key = inside is not None and isinstance(inside.value, Located) and inside.key is None
        if is_key or not (event.implicit[0] or event.tag):
            return text
        tag = event.tag or _RESOLVER.resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
        return _typed(tag.removeprefix(_TAG), text)

    def _alias(self, anchor: str | None, line: int) -> tuple[Any, int, int]:
        if anchor not in self._anchors:
            raise self._fail(line, f"*{anchor} has no anchor; define &{anchor} above it")
        _, size, depth = self._anchors[anchor]
        self._check_depth(depth, line)
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise self._fail(line, f"aliases expand to over {MAX_ALIASED_VALUES:,} values; use fewer")
        return self._anchors[anchor]

    def _close(self, line: int) -> tuple[Any, int, int]:
        done = self._open.pop()
        for base in done.merged:
            if not isinstance(base, Located) or not isinstance(done.value, Located):
                raise self._fail(line, "<< takes a mapping or a list of mappings")
            for key in base:
                done.value.setdefault(key, base[key])
                done.value.lines.setdefault(key, base.lines[key])
        self._anchors[done.anchor] = (done.value, done.size, done.depth)
        return self._anchors[done.anchor]

    def _add(self, value: Any, size: int, depth: int, line: int) -> None:
        inside = self._open[-1]
        inside.size += size
        inside.depth = max(inside.depth, depth + 1)
        if isinstance(inside.value, list):
            inside.value.append(value)
        elif inside.key is None:
            if not isinstance(value, str):
                raise self._fail(line, "a key must be text; if this is a template, render it first")
            inside.key, inside.key_line = value, line
        else:
            key, inside.key = inside.key, None
            if key == "<<":
                inside.merged += value if isinstance(value, list) else [value]
            elif key in inside.value:
                first = inside.value.lines[key]
                self.mistakes.append(f"{self._source}:{inside.key_line}: {key!r} {ALREADY_SET} {first}; keep one")
            else:
                inside.value[key], inside.value.lines[key] = value, inside.key_line


def _typed(tag: str, text: str) -> Any:
    if tag == "null":
        return None
    if tag == "bool":
        # YAML 1.1's other spellings stay text: a boolean field reads them, a text field keeps them.
        return {"true": True, "false": False}.get(text, text)
    node = yaml.ScalarNode(_TAG + tag, text)
    try:
        number: Written
        if tag == "int":
            number = _WrittenInt(_NUMBERS.construct_yaml_int(node))
        elif tag == "float":
            number = _WrittenFloat(_NUMBERS.construct_yaml_float(node))
        else:
            return text
    except (ValueError, IndexError, OverflowError):
        return text
    number.text = text
    return number


class _PlainDumper(_Dumper):  # type: ignore[misc, valid-type]
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: Any, text: str) -> Any:
    # Go reads y, n and 1e3 as a boolean and a number; PyYAML does not, and would leave them bare.
    ambiguous = text in ("y", "Y", "n", "N") or (text[:1].isdigit() and not set(text) & set("/ "))
    style = "|" if "\n" in text else "'" if ambiguous or text[:1] in "+-." else None
    return dumper.represent_scalar(_TAG + "str", text, style=style)


_PlainDumper.add_representer(str, _represent_text)
_PlainDumper.add_representer(Located, lambda dumper, value: dumper.represent_dict(value))
_PlainDumper.add_representer(_WrittenInt, lambda dumper, value: dumper.represent_int(int(value)))
_PlainDumper.add_representer(_WrittenFloat, lambda dumper, value: dumper.represent_float(float(value)))


def dump_documents(documents: list[Any]) -> str:
    text: str = yaml.dump_all(documents, Dumper=_PlainDumper, sort_keys=False, width=2**20)
    return text
