"""YAML as people type it.

An unquoted scalar stays as it was typed until something knows its type, so `007`, `no`, `49.90` and `2026-01-15`
are never turned into 7, false, 49.9 and a date behind the author's back.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from forkyard.core import schemas
from forkyard.core.errors import BadInput
from forkyard.files.reading import read_text
from forkyard.files.yaml_mistakes import BOOLEANS, NO_BREAK, NULLS, MistakeFinder

MAX_NODES = 5_000_000  # counting each use of an alias
_TOO_DEEP = f"nested more than {schemas.MAX_DEPTH} levels deep"


class Plain(str):
    """An unquoted scalar."""

    __slots__ = ()


class YamlMapping(dict[str, Any]):
    """Every mapping that `read_yaml` returns is one of these."""

    line = 0  # where it starts in the file


def read_yaml(path: Path) -> Any:
    """The one document in a file, as lists, `YamlMapping`s, text and None."""
    text = read_text(path)
    try:
        return _Reader(path, text).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadInput(f"{path}, line {line}: {_syntax_error(error, text, line)}") from None
    except yaml.YAMLError as error:
        raise BadInput(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from None


def _syntax_error(error: yaml.MarkedYAMLError, text: str, line: int) -> str:
    if "nesting depth" in str(error.problem):  # the parser looks ahead, and may get there first
        return _TOO_DEEP
    typed = "".join(text.split("\n")[line - 1 : line])
    if typed.startswith("```"):
        hint = "remove the lines with ```"
    elif re.search(r"[:-]\xa0", text):
        hint = NO_BREAK
    elif "\t" in typed:
        hint = "indent with spaces, not tabs"
    else:
        hint = "put quotes around text that has `: ` or brackets"
    return f"not valid YAML: {error.problem} ({hint})"


def resolve(value: Any, schema: Any, root: schemas.Schema) -> Any:
    """Give every unquoted scalar the type that `schema` asks for, or the one that it would have in JSON."""
    if isinstance(value, dict):
        return {key: _resolve_member(item, key, schema, root) for key, item in value.items()}
    if isinstance(value, list):
        return [_resolve_member(item, n, schema, root) for n, item in enumerate(value)]
    if not isinstance(value, Plain):
        return value
    text = str(value)
    allowed = schemas.types(schema, root)
    if "boolean" in allowed and "string" not in allowed:
        return BOOLEANS.get(text.lower(), text)
    if "string" in allowed or not allowed:
        if re.match(r"[+-]?0\d|\+", text):
            return text
        allowed = (allowed or {"boolean", "number"}) - {"string", "null"}
    return schemas.cast(text, allowed)


def _resolve_member(item: Any, key: str | int, schema: Any, root: schemas.Schema) -> Any:
    """Looking up a member's schema is slow, and a scalar that has its type already needs none."""
    return resolve(item, schemas.member(schema, key, root), root) if isinstance(item, Plain | dict | list) else item


class _Reader:
    """Builds values from the events of PyYAML's parser, which bounds depth and size before any memory is spent.

    PyYAML's composer would take three times as long, and refuses an anchor that is used again, which YAML allows.
    """

    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.events = yaml.parse(text, Loader=yaml.CSafeLoader)
        self.mistakes = MistakeFinder(text)
        self.anchors: dict[str, tuple[Any, int]] = {}  # each value, and how many values it is made of
        self.nodes = 0
        self.indents = [-1]  # of the collections that are open

    def document(self) -> Any:
        """Empty documents do not count, so a file may end with `---`."""
        found = None
        for event in self.events:
            value = self.node(event, "") if isinstance(event, yaml.NodeEvent) else None
            if value is not None:
                if found is not None:
                    raise self.error(event, "a second document starts here; remove the `---` above it")
                found = value
        try:
            schemas.check_plain(found)  # aliases can nest deeper than the text does
        except ValueError as error:
            raise BadInput(f"{self.path}: {error}") from None
        return found

    def node(self, event: Any, key: str) -> Any:
        if len(self.indents) - 1 > schemas.MAX_DEPTH:
            raise self.error(event, _TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.error(event, f"*{event.anchor} refers to no anchor above it; put quotes around plain text")
            value, size = self.anchors[event.anchor]
            self.count(event, size)
            return value
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self.error(event, f"the tag {event.tag} is not supported; put quotes around text that starts with !")
        before = self.nodes
        self.count(event, 1)
        if isinstance(event, yaml.ScalarEvent):
            value = self.scalar(event, key)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.node(item, key) for item in self.children(event)]
        else:
            value = self.mapping(event)
        if event.anchor:
            self.anchors[event.anchor] = value, self.nodes - before
        return value

    def children(self, start: Any) -> Iterator[Any]:
        self.indents.append(self.indents[-1] if start.flow_style else start.end_mark.column)
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event
        self.indents.pop()

    def mapping(self, start: Any) -> YamlMapping:
        own = {}
        mapping = YamlMapping()
        for event in self.children(start):
            if not isinstance(event, yaml.ScalarEvent):
                raise self.error(event, "a key must be text; put quotes around text that has braces")
            value = self.node(next(self.events), event.value)
            if event.value == "<<":
                for merged in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise self.error(event, "<< needs a mapping")
                    mapping.update(merged)
            elif event.value in own:
                raise self.error(event, f"duplicate key {event.value!r}")
            else:
                own[event.value] = value
        mapping.update(own)
        mapping.line = start.start_mark.line + 1
        return mapping

    def scalar(self, event: Any, key: str) -> str | None:
        text: str = event.value
        if event.style or event.tag:
            return text
        mistake = self.mistakes.mistake(event, key, self.indents[-1])
        if mistake:
            raise self.error(event, mistake)
        return None if text in NULLS else Plain(text)

    def count(self, event: Any, nodes: int) -> None:
        self.nodes += nodes
        if self.nodes > MAX_NODES:
            raise self.error(event, f"past the limit of {MAX_NODES:,} values, counting each use of an alias")

    def error(self, event: Any, cause: str) -> BadInput:
        return BadInput(f"{self.path}, line {event.start_mark.line + 1}: {cause}")
