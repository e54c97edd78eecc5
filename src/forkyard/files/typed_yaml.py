"""YAML as people type it.

An unquoted scalar stays as it was typed until something knows its type, so `007`, `no`, `49.90` and `2026-01-15`
are never turned into 7, false, 49.9 and a date behind the author's back.
"""

import re
from pathlib import Path
from typing import Any

import yaml

from forkyard.core import schemas
from forkyard.core.errors import BadInput
from forkyard.files.reading import read_text

MAX_NODES = 5_000_000  # counting each use of an alias
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_HASH_WORD = re.compile(r"\s*(#+[^\s#]\w{0,40})")
_NO_BREAK = "the file has a no-break space where an ordinary one belongs"
_NOT_BLANK = re.compile(r"\S")
_NULLS = ("~", "null", "Null", "NULL")
_NUMBER_OR_TIME = re.compile(r"[+-]?(\.?\d[\d_.:eETZ+-]*|0x[\da-fA-F]+|\.inf)")


class Plain(str):
    """An unquoted scalar."""

    __slots__ = ()


class Placed(dict[str, Any]):
    """A mapping that knows the line where it starts."""

    line = 0


def read_yaml(path: Path) -> Any:
    text = read_text(path)
    try:
        return _Reader(path, text).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if "nesting depth" in str(error.problem):  # the parser looks ahead, and may get there first
            raise BadInput(f"{path}, line {line}: nested more than {schemas.MAX_DEPTH} levels deep") from None
        typed = "".join(text.split("\n")[line - 1 : line])
        hint = "indent with spaces, not tabs" if "\t" in typed else "put quotes around text that has `: ` or brackets"
        if re.search(r"[:-]\xa0", text):
            hint = _NO_BREAK
        if typed.startswith("```"):
            hint = "remove the lines with ```"
        raise BadInput(f"{path}, line {line}: not valid YAML: {error.problem} ({hint})") from None
    except yaml.YAMLError as error:
        raise BadInput(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from None


def resolve(value: Any, schema: Any, root: schemas.Schema) -> Any:
    """Give every unquoted scalar the type that `schema` asks for, or the one that it would have in JSON."""
    if isinstance(value, dict):
        return {key: resolve(item, schemas.member(schema, key, root), root) for key, item in value.items()}
    if isinstance(value, list):
        return [resolve(item, schemas.member(schema, n, root), root) for n, item in enumerate(value)]
    if not isinstance(value, Plain):
        return value
    text, allowed = str(value), schemas.types(schema, root)
    if "boolean" in allowed and "string" not in allowed:
        return _BOOLEANS.get(text.lower(), text)
    if "string" in allowed or not allowed:
        if re.match(r"[+-]?0\d|\+", text):
            return text
        allowed = (allowed or {"boolean", "number"}) - {"string", "null"}
    return schemas.cast(text, allowed)


def _is_text(scalar: str) -> bool:
    return not (scalar.lower() in _BOOLEANS or scalar in _NULLS or _NUMBER_OR_TIME.fullmatch(scalar))


class _Reader:
    """Builds values from the parser's events, which bounds depth and size before any memory is spent."""

    def __init__(self, path: Path, text: str) -> None:
        self.path, self.lines = path, re.split("[\n\x85\u2028\u2029]", text)  # as the parser counts them
        self.events = yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self.anchors: dict[str, tuple[Any, int]] = {}
        self.nodes = 0
        self.indents = [-1]  # of the collections that are open

    def document(self) -> Any:
        found = None
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and (value := self.node(event, 0, "")) is not None:
                if found is not None:
                    raise self.error(event, "a second document starts here; remove the `---` above it")
                found = value
        try:
            schemas.check_plain(found)  # aliases can nest deeper than the text does
        except ValueError as error:
            raise BadInput(f"{self.path}: {error}") from None
        return found

    def node(self, event: Any, depth: int, key: str) -> Any:
        if depth > schemas.MAX_DEPTH:
            raise self.error(event, f"nested more than {schemas.MAX_DEPTH} levels deep")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.error(event, f"*{event.anchor} refers to no anchor above it; put quotes around plain text")
            value, size = self.anchors[event.anchor]
            self.count(event, size)
            return value
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self.error(event, f"the tag {event.tag} is not supported; put quotes around text that starts with !")
        first = self.nodes
        self.count(event, 1)
        if isinstance(event, yaml.ScalarEvent):
            value = self.scalar(event, key)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.node(item, depth + 1, key) for item in self.children(event)]
        else:
            value = self.mapping(event, depth)
        if event.anchor:
            self.anchors[event.anchor] = value, self.nodes - first
        return value

    def children(self, start: Any) -> Any:
        self.indents.append(self.indents[-1] if start.flow_style else start.end_mark.column)
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event
        self.indents.pop()

    def mapping(self, start: Any, depth: int) -> Placed:
        own, inherited = Placed(), Placed()
        for event in self.children(start):
            if not isinstance(event, yaml.ScalarEvent):
                raise self.error(event, "a key must be text; put quotes around text that has braces")
            value = self.node(next(self.events), depth + 1, event.value)
            if event.value == "<<":
                for merged in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise self.error(event, "<< needs a mapping")
                    inherited.update(merged)
            elif event.value in own:
                raise self.error(event, f"duplicate key {event.value!r}")
            else:
                own[event.value] = value
        inherited.update(own)
        inherited.line = start.start_mark.line + 1
        return inherited

    def scalar(self, event: Any, key: str) -> str | None:
        text: str = event.value
        if event.style or event.tag:
            return text
        start, end = event.start_mark, event.end_mark
        if re.match(r"\w+:\xa0", text) and not self.line(start)[: start.column].strip():
            raise self.error(event, _NO_BREAK)
        rest = self.line(end)[end.column : end.column + 40]
        if _is_text(text) and (cut := self.cut_off(text, end)):
            advice = "put the text in quotes, or a space after the # of a comment"
            raise self.error(event, f"YAML drops {cut} and what follows as a comment; {advice}")
        if key == "says" and re.search(r"(?<![\d.])\d{1,3}$", text) and re.match(r",\d{3}(?!\d)", rest):
            raise self.error(event, f"the comma splits {text}{rest[:4]} into two items; put the number in quotes")
        return None if not text or text in _NULLS else Plain(text)

    def cut_off(self, text: str, end: Any) -> str | None:
        """A `#word` where unquoted text could go on: later in its line, or indented under it."""
        found = _HASH_WORD.match(self.line(end), end.column)
        if found:
            return found[1]
        if not text or _NOT_BLANK.search(self.line(end), end.column):
            return None
        below = (self.lines[n] for n in range(end.line + 1, len(self.lines)))
        found = _HASH_WORD.match(next(filter(_NOT_BLANK.search, below), ""))
        return found[1] if found and found.start(1) > self.indents[-1] else None

    def line(self, mark: Any) -> str:
        return self.lines[mark.line] if mark.line < len(self.lines) else ""

    def count(self, event: Any, nodes: int) -> None:
        self.nodes += nodes
        if self.nodes > MAX_NODES:
            raise self.error(event, f"past the limit of {MAX_NODES:,} values, counting each use of an alias")

    def error(self, event: Any, cause: str) -> BadInput:
        return BadInput(f"{self.path}, line {event.start_mark.line + 1}: {cause}")
