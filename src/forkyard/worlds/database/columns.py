"""How each column is graded: the world's `ignore`, `unordered`, `stamps` and `natural_keys`."""

import copy
import json
from collections import ChainMap
from collections.abc import Mapping, Set
from itertools import product
from typing import Any, Self

from forkyard.core.rows import Cell, Row
from forkyard.core.schemas import parse_json
from forkyard.core.tasks import Problem
from forkyard.worlds.database.random_parts import RandomParts
from forkyard.worlds.database.settings import WorldSettings
from forkyard.worlds.database.tables import SCHEMA, Column, TableSchema, column_named, table_named


class Columns:
    def __init__(self, tables: dict[str, TableSchema], settings: WorldSettings, may_grow: bool = False) -> None:
        """`may_grow` says that code which has not run yet, an application's, may add tables."""
        self.tables = ChainMap(tables, {SCHEMA.name: SCHEMA})  # the code may add more
        self.problems: list[Problem] = []
        whole = {name: table_named(tables, name) for name in settings.ignore}
        later = {name for name in whole if may_grow and "." not in name}
        self.ignored_tables = later | {table.name for table in whole.values() if table}
        self.ignore = self._find("ignore", tuple(n for n, table in whole.items() if not table and n not in later))
        self.unordered = self._find("unordered", settings.unordered)
        self.stamps = self._find("stamps", settings.stamps)
        self.natural_keys = self._find("natural_keys", settings.natural_keys)
        self._stamped: Set[Column] = frozenset()
        self._random_parts: Mapping[Column, RandomParts] = {}
        for name, target in settings.references.items():
            for (table, column), key in product(self._find("references", (name,)), self._find("references", (target,))):
                tables[table].references[column] = key

    def _find(self, key: str, names: tuple[str, ...]) -> set[Column]:
        found = set()
        for name in names:
            try:
                found.add(column_named(self.tables, name))
            except LookupError as error:
                self.problems.append(Problem(task=None, message=f"world.yaml: {key}: {error}"))
        return found

    def relaxed(self, stamps: Set[Column], random_parts: Mapping[Column, RandomParts]) -> Self:
        """Grading that leaves open what a real clock or chance wrote in these columns."""
        relaxed = copy.copy(self)
        relaxed._stamped = stamps
        relaxed._random_parts = random_parts
        return relaxed

    def source(self, table: str, column: str) -> tuple[str, str]:
        """The column at the end of a chain of foreign keys."""
        seen = set()
        while (table, column) not in seen and column in self.tables[table].references:
            seen.add((table, column))
            table, column = self.tables[table].references[column]
        return table, column

    def is_literal(self, table: str, name: str) -> bool:
        """Whether the column's values are graded as they are, but for rounding and generated keys."""
        schema, column = self.tables[table], (table, name)
        lenient = self.ignore, self.unordered, self._stamped, self._random_parts
        return not (any(column in some for some in lenient) or "JSON" in schema.types[name] or name in schema.computed)

    def is_relaxed(self, table: str) -> bool:
        return any(name == table for name, _ in (*self._stamped, *self._random_parts))

    def graded(self, table: str, row: Row, before: Row | None) -> Row:
        """A row spelt so that equal meanings are equal values, with ignored columns blank."""
        graded: Row = {}
        for column, value in row.items():
            if (table, column) in self.ignore:
                value = None
            elif value is not None and (table, column) in self._stamped:
                value = "unchanged" if before and before[column] == value else "changed"
            elif isinstance(value, float):
                value = rounded(value)
            elif isinstance(value, str):
                unordered = (table, column) in self.unordered
                type = self.tables[table].types[column]
                if "JSON" in type or unordered:
                    value = _json(value, unordered, exact="NUMERIC[]" in type)
            parts = self._random_parts.get((table, column))
            if parts and not (before and before[column] == row[column]):
                value = parts.split(value)[0]
            graded[column] = value
        return graded


def rounded(value: float) -> int | float:
    """Sums of the same amounts differ in their last bits with the order of the terms."""
    near = value if value.is_integer() else float(f"{round(value, 9):.14g}")
    return int(near) if near.is_integer() else near


def _json(text: str, unordered: bool, exact: bool) -> Cell:
    try:
        value = json.loads(text, parse_float=_exact, parse_int=_exact) if exact else _numbers(parse_json(text))
    except ValueError:
        return text
    if unordered and isinstance(value, list):
        value.sort(key=lambda item: json.dumps(item, sort_keys=True))
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def _exact(number: str) -> str:
    return number.rstrip("0").rstrip(".") if "." in number else number


def _numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_numbers(item) for item in value]
    return rounded(value) if isinstance(value, float) else value
