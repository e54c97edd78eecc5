"""Turning the rows that differ between two states of a SQLite database into graded changes."""

import hashlib
import json
import math
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple

import apsw

from forkyard.core.rows import Cell, NewKey, Row, RowChange
from forkyard.worlds.database.keys import new_keys
from forkyard.worlds.database.sqlite import search
from forkyard.worlds.database.tables import DAMAGED, TableSchema, quote, schema_changes


class RowVersions(NamedTuple):
    before: Row | None
    after: Row | None
    inserted: bool


class BeforeAndAfter(NamedTuple):
    """Connections to the database as it was before one call, and as it is after."""

    earlier: apsw.Connection
    later: apsw.Connection
    arguments: Mapping[str, Any]

    def changes(self, table: TableSchema, pairs: Sequence[RowVersions]) -> Iterator[RowChange]:
        keys = self.new_keys(table, [pair.after for pair in pairs if pair.inserted and pair.after], len(pairs))
        for before, after, inserted in pairs:
            new_key = keys.get(after[table.own_key]) if inserted and after and table.own_key else None
            if before != after or (new_key and new_key.counted):  # a new row may equal the one whose number it got
                yield RowChange(table=table.name, before=before, after=after, new_key=new_key)

    def index_changes(
        self, table: TableSchema, written: Collection[int] | None, content: TableSchema | None, rowids: Collection[int]
    ) -> list[RowChange]:
        """`written` are the index's rows that may differ, if they are known, and `rowids` those of its content."""
        index, sides = table.search, (self.earlier, self.later)
        assert index
        try:
            numbers = set(search.reindexed(*sides, table.name, index) if written is None else written)
            if content and content.rowid and rowids:
                numbers.update(*(search.content_numbers(side, content, index, rowids) for side in sides))
            was, now = (search.read(side, table.name, index, numbers) if numbers else {} for side in sides)
        except apsw.CorruptError:  # as a wrong `delete` command can leave it
            return list(schema_changes({}, {table.name: DAMAGED}))
        pairs = [RowVersions(was.get(n), now.get(n), not index.content and n not in was) for n in sorted(numbers)]
        return list(self.changes(table, pairs))

    def new_keys(
        self, table: TableSchema, rows: list[Row], touched: int, counted: Set[int] = frozenset()
    ) -> dict[Cell, NewKey]:
        """`counted` are keys of the same call that these may follow."""
        if table.own_key is None or not rows:
            return {}
        values = [row[table.own_key] for row in rows]
        numbers = [value for value in values if isinstance(value, int)]
        last = self._last_numbers(table, min(numbers), touched) if numbers else set()
        return new_keys(rows, table.own_key, last | counted, self.arguments)

    def _last_numbers(self, table: TableSchema, first: int, touched: int) -> set[Any]:
        """The numbers that a sequence would have continued from."""
        key, name = ("rowid", table.shadow) if table.shadow or table.search else (table.own_key, table.name)
        if not name or not key or not self.earlier.table_exists("main", name):
            return {0} if name else set()
        key, name = quote(key), quote(name)
        found = {self.earlier.execute(f"select max({key}) from {name}").get or 0}
        # The call may have deleted the last rows, whose numbers SQLite then hands out again.
        if any(isinstance(number, int) and number >= first for number in found):
            below, beyond = self.later.execute(
                f"select (select max({key}) from {name} where {key} < ?1), (select max({key}) from {name})", (first,)
            ).get
            if isinstance(beyond, int) and beyond - first < touched:
                found.add(below or 0)
        if self.earlier.table_exists("main", "sqlite_sequence"):
            found.add(self.earlier.execute("select seq from sqlite_sequence where name = ?", (table.name,)).get)
        return found


def select(connection: apsw.Connection, cells: Sequence[str], rest: str, parameters: Sequence[Any] = ()) -> list[Any]:
    """Text that is not UTF-8, which SQLite stores all the same, is read with escapes."""
    try:
        return connection.execute(f"select {', '.join(cells)} {rest}", parameters).fetchall()
    except UnicodeDecodeError:
        connection.create_scalar_function("_escaped", _escaped, 1)
        escaped = (f"iif(typeof({cell}) = 'text', _escaped(cast({cell} as blob)), {cell})" for cell in cells)
        return connection.execute(f"select {', '.join(escaped)} {rest}", parameters).fetchall()


def rows_at(connection: apsw.Connection, table: TableSchema, rowids: Sequence[int]) -> dict[int, tuple[Any, ...]]:
    rowid = quote(table.rowid or "rowid")
    rest = f"from main.{quote(table.name)} where {rowid} in (select value from json_each(?))"
    return {
        row[0]: row[1:] for row in select(connection, [rowid, *map(quote, table.types)], rest, [json.dumps(rowids)])
    }


def _escaped(*texts: Any) -> str:
    return bytes(texts[0]).decode(errors="backslashreplace")


def row_of(table: TableSchema, values: Sequence[Any]) -> Row:
    return dict(zip(table.types, map(_cell, values), strict=True))


def _cell(value: Any) -> Cell:
    """A value that JSON can hold. A blob becomes its SQL literal, or its hash if it is long."""
    if isinstance(value, bytes):
        return f"x'{value.hex()}'" if len(value) <= 64 else f"{len(value)} bytes, {hashlib.sha256(value).hexdigest()}"
    return str(value) if isinstance(value, float) and math.isinf(value) else value
