"""Finding the rows that a transaction changed, at a cost that grows with those rows alone."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import apsw

from forkyard.core.episodes import RowChange
from forkyard.worlds.database.sqlite.changes import BeforeAndAfter, RowVersions, row_of, select
from forkyard.worlds.database.tables import SearchIndex, TableSchema, quote, table_named

Address = tuple[Any, ...]


class RowWatcher:
    """As a pre-update hook, notes the address of every row that a connection touches, triggers and cascades included.

    The rows themselves are read afterwards from both states, so writes that were undone do not count. SQLite's
    changesets would skip rows with a null key.
    """

    def __init__(self, connection: apsw.Connection, tables: Mapping[str, TableSchema]) -> None:
        self.connection, self.tables = connection, tables
        self.touched: dict[str, dict[Address, bool]] = defaultdict(dict)  # the value says whether it was inserted
        self.written: set[str] = set()  # the tables that statements write to by name, and not through a trigger
        self.stored_in = {table.shadow or table.name: table for table in tables.values()}
        # An index with no list of its rows is known to be written only by its pages.
        unlisted = (table for table in tables.values() if table.search and not table.shadow)
        self.pages_in = {f"{table.name}_{part}": table for table in unlisted for part in ("data", "segdir")}

    def note(self, update: apsw.PreUpdate) -> None:
        index = self.pages_in.get(update.table_name)
        if index:
            self.touched.setdefault(index.name, {})
        table = self.stored_in.get(update.table_name)
        if table is None or update.database_name != "main":
            return
        touched = self.touched[table.name]
        if _is_unreadable(table):
            return
        numbered = table.rowid or table.shadow
        if update.op != "INSERT":
            touched.setdefault((update.rowid,) if numbered else _key(table, update.old), False)
        if update.op != "DELETE":
            address = (update.rowid_new,) if numbered else _key(table, update.new)
            touched[address] = update.op == "INSERT" or touched.get(address, False)

    def changes(self, earlier: apsw.Connection, arguments: Mapping[str, Any]) -> Iterator[RowChange]:
        states = BeforeAndAfter(earlier, self.connection, arguments)
        for name, touched in self.touched.items():
            table = self.tables[name]
            if not table.search:
                yield from states.changes(table, self._pairs(earlier, table, touched))
        for table in self.tables.values():
            if table.search and (table.name in self.written or not table.search.kept_by_triggers):
                yield from self._index_changes(states, table, table.search)

    def _pairs(
        self, earlier: apsw.Connection, table: TableSchema, touched: Mapping[Address, bool]
    ) -> list[RowVersions]:
        where = " and ".join(f"{quote(column)} = ?" for column in ([table.rowid] if table.rowid else table.key))
        cells = list(map(quote, table.types))
        source = f"from main.{quote(table.name)}"
        if _is_unreadable(table):
            was, now = (set(select(side, cells, source)) for side in (earlier, self.connection))
            touched = {_key(table, row): True for row in sorted(was ^ now, key=repr)}
        if table.rowid and not table.shadow:
            numbers = json.dumps([number for (number,) in touched])
            wanted = f"{source} where {quote(table.rowid)} in (select value from json_each(?))"
            old, new = (
                {
                    row[0]: row_of(table, row[1:])
                    for row in select(side, [quote(table.rowid), *cells], wanted, [numbers])
                }
                for side in (earlier, self.connection)
            )
            return [RowVersions(old.get(number), new.get(number), inserted) for (number,), inserted in touched.items()]
        pairs: dict[object, RowVersions] = {}
        for address, inserted in touched.items():
            found = (select(side, cells, f"{source} where {where}", address) for side in (earlier, self.connection))
            before, after = (row_of(table, rows[0]) if rows else None for rows in found)
            # An R-Tree inserts a row again to move it. Under a collation, two spellings of a key lead to one row.
            pair = RowVersions(before, after, inserted and not (before and (table.shadow or _is_unreadable(table))))
            pairs.setdefault(address if table.rowid else repr((before, after)), pair)
        return list(pairs.values())

    def _index_changes(self, states: BeforeAndAfter, table: TableSchema, index: SearchIndex) -> list[RowChange]:
        known = table.shadow or table.name not in self.touched
        written = [address[0] for address in self.touched.get(table.name, ())] if known else None
        content = table_named(self.tables, index.content)
        rowids = [address[0] for address in self.touched.get(content.name, ())] if content else []
        return states.index_changes(table, written, content, rowids)


def _is_unreadable(table: TableSchema) -> bool:
    """The hook cannot give the key of a row with a virtual column and no rowid, so that table is read whole."""
    return bool(table.computed) and not table.rowid


def _key(table: TableSchema, values: Any) -> Address:
    columns = list(table.types)
    return tuple(values[columns.index(column)] for column in table.key)
