"""A row's change as a statement that people can read, for SQLite or PostgreSQL."""

import json
import re
from typing import Any, NamedTuple

import apsw

from forkyard.core.rows import Cell, Row, RowChange
from forkyard.worlds.database.tables import TableSchema, quote

_RESERVED = {word.lower() for word in apsw.keywords} | set(
    re.findall(
        r"\w+",
        """analyse any array asymmetric authorization binary both collation concurrently current_catalog current_role
        current_schema current_user false fetch freeze grant ilike lateral leading localtime localtimestamp only
        overlaps placing session_user similar some symmetric system_user tablesample trailing true user variadic
        verbose""",
    )
)
_HASHED = re.compile(r"\d+ bytes, [0-9a-f]{64}")
_TEXT = re.compile("CHAR|CLOB|TEXT")


def is_hashed(value: Cell, type: str) -> bool:
    """Whether it stands for a blob that was too long to record."""
    return bool(_HASHED.fullmatch(str(value))) and not _TEXT.search(type)


class Statements(NamedTuple):
    postgres: bool

    def of(self, table: TableSchema, change: RowChange) -> str:
        """`after` has only the cells to write. Those that are `stamped` get the current time."""
        name = ".".join(map(_name, table.name.split(".", 1) if self.postgres else [table.name]))
        values = {
            _name(column): self._now(value) if column in change.stamped else self._literal(value, table.types[column])
            for column, value in (change.after or {}).items()
        }
        if change.before is None:
            forced = " overriding system value" if set(table.generated) & set(change.after or {}) else ""
            cells = f"({', '.join(values)}){forced} values ({', '.join(values.values())})"
            return f"insert into {name} {cells if values else 'default values'};"
        where = self._where(table, name, change.before)
        if change.after is None:
            return f"delete from {name} where {where};"
        return f"update {name} set {', '.join(f'{c} = {value}' for c, value in values.items())} where {where};"

    def _where(self, table: TableSchema, name: str, row: Row) -> str:
        keyed = table.key and all(row[column] is not None for column in table.key)
        terms = []
        for column in table.key if keyed else row:
            value, type = row[column], table.types[column]
            if value is None:
                terms.append(f"{_name(column)} is null")
            elif self.postgres and type in ("JSON", "XML", "POINT", "POLYGON", "REAL"):  # `=` is missing, or inexact
                terms.append(f"{_name(column)}::text = {_text(str(value))}::{type.lower()}::text")
            elif not is_hashed(value, type):
                terms.append(f"{_name(column)} = {self._literal(value, type)}")
        where, address = " and ".join(terms) or "true", "ctid" if self.postgres else table.rowid
        if keyed or not address:
            return where
        return f"{address} = (select {address} from {name} where {where} limit 1)"  # one of several equal rows

    def _now(self, like: Cell) -> str:
        """In the same unit."""
        text = str(like)
        if not re.fullmatch(r"[\d.]+", text):
            return "current_timestamp" if ":" in text else "current_date"
        seconds = "extract(epoch from current_timestamp)::bigint" if self.postgres else "unixepoch()"
        per_second = 1000 ** ((len(text.partition(".")[0]) - 10) // 3)
        return seconds if per_second == 1 else f"{seconds} * {per_second}"

    def _literal(self, value: Cell, type: str) -> str:
        if not isinstance(value, str):
            return "null" if value is None else repr(value)
        if is_hashed(value, type):  # in a column that is ignored
            return "''" if self.postgres else "x''"
        if self.postgres and type.startswith("JSON OF"):
            nested = type not in ("JSON OF JSON[]", "JSON OF JSONB[]")
            return _text(_array(json.loads(value, parse_float=str if nested else float), nested))
        if self.postgres:
            return value if type == "BOOLEAN" else _text(value)
        if not _TEXT.search(type) and re.fullmatch(r"x'(?:[0-9a-f]{2})*'", value):
            return value
        if re.search("REAL|FLOA|DOUB", type) and value in ("inf", "-inf"):
            return value.replace("inf", "9e999")
        return " || char(0) || ".join(map(_text, value.split("\0")))


def _name(name: str) -> str:
    return name if re.fullmatch("[a-z_][a-z0-9_]*", name) and name not in _RESERVED else quote(name)


def _text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _array(items: list[Any], nested: bool) -> str:
    """Unless it is `nested`, its items are JSON, lists too."""

    def item(value: Any) -> str:
        if value is None:
            return "NULL"
        if nested and isinstance(value, list):
            return _array(value, nested)
        text = value if nested and isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'

    return "{" + ",".join(map(item, items)) + "}"
