"""A task as people write it, made into what its record takes."""

from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from forkyard.core.errors import BadInput
from forkyard.core.tasks import Task
from forkyard.files.typed_yaml import YamlMapping, read_yaml, resolve


def yaml_records(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    records = read_yaml(path) or []
    if not isinstance(records, list):
        raise BadInput(f"{path}: expected a list of tasks, each starting with `- id:`")
    for number, record in enumerate(records, 1):
        if not isinstance(record, YamlMapping):
            raise BadInput(f"{path}: task number {number} is not a set of `key: value` lines")
        yield f"{path}, line {record.line}", record


def tidied(record: dict[str, Any], schemas: Mapping[str, dict[str, Any]], kind: type[Task] = Task) -> dict[str, Any]:
    """Accept one value for a list, a number for text and a blank for nothing, and type the solution's arguments."""
    tidy: dict[str, Any] = {}
    takes_list = _takes_list(kind)
    for key, value in record.items():
        if key not in takes_list:
            tidy[key] = value
        elif takes_list[key]:  # a blank stays as an empty list, which `check` points out
            items = value if isinstance(value, list) else [value]
            tidy[key] = [] if value is None else [_text(item) for item in items]
        elif key == "before":
            tidy[key] = value or {}
        elif value is None:
            continue
        elif key == "solution" and isinstance(value, list):
            tidy[key] = [_typed(call, schemas) for call in value]
        else:
            tidy[key] = _text(value)
    return tidy


@cache
def _takes_list(kind: type[Task]) -> dict[str, bool]:
    return {key: field.annotation == tuple[str, ...] for key, field in kind.model_fields.items()}


def _text(value: object) -> object:
    return str(value) if isinstance(value, str | int | float) and not isinstance(value, bool) else value


def _typed(call: Any, schemas: Mapping[str, dict[str, Any]]) -> Any:
    if not isinstance(call, dict) or "arguments" not in call:
        return call
    schema = schemas.get(str(call.get("tool")), {})
    return {**call, "arguments": resolve(call["arguments"], schema, schema)}
