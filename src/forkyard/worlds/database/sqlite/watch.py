"""Finding the rows that a transaction changed, at a cost that grows with those rows alone."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import apsw

from forkyard.core.rows import MANY_ROWS, Changes, RowChange, compact, from_blocks, joined
from forkyard.worlds.database.sqlite.changes import BeforeAndAfter, RowVersions, row_of, rows_at, select
from forkyard.worlds.database.sqlite.many_changes import changed_blocks
from forkyard.worlds.database.tables import SearchIndex, TableSchema, quote, table_named

Address = Any  # a rowid or, where there is none, a tuple of the key's cells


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
        name, operation = update.table_name, update.op
        if name in self.pages_in:
            self.touched.setdefault(self.pages_in[name].name, {})
        table = self.stored_in.get(name)
        if table is None or update.database_name != "main":
            return
        touched = self.touched[table.name]
        if _is_unreadable(table):
            return
        numbered = table.rowid or table.shadow
        if operation != "INSERT":
            touched.setdefault(update.rowid if numbered else _key(table, update.old), False)
        if operation != "DELETE":
            address = update.rowid_new if numbered else _key(table, update.new)
            touched[address] = operation == "INSERT" or touched.get(address, False)

    def changes(self, earlier: apsw.Connection, arguments: Mapping[str, Any]) -> Changes:
        states = BeforeAndAfter(earlier, self.connection, arguments)
        found: list[Sequence[RowChange]] = []
        for name, touched in self.touched.items():
            table = self.tables[name]
            if table.rowid and not (table.shadow or table.search) and len(touched) > MANY_ROWS:
                found.append(from_blocks(changed_blocks(states, table, touched)))
            elif not table.search:
                found.append(compact(states.changes(table, self._pairs(earlier, table, touched))))
        for table in self.tables.values():
            if table.search and (table.name in self.written or not table.search.kept_by_triggers):
                found.append(self._index_changes(states, table, table.search))
        return joined(found)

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
            old, new = (
                {number: row_of(table, values) for number, values in rows_at(side, table, list(touched)).items()}
                for side in (earlier, self.connection)
            )
            return [RowVersions(old.get(number), new.get(number), inserted) for number, inserted in touched.items()]
        pairs: dict[object, RowVersions] = {}
        for address, inserted in touched.items():
            given = address if isinstance(address, tuple) else [address]
            found = (select(side, cells, f"{source} where {where}", given) for side in (earlier, self.connection))
            before, after = (row_of(table, rows[0]) if rows else None for rows in found)
            # An R-Tree inserts a row again to move it. Under a collation, two spellings of a key lead to one row.
            pair = RowVersions(before, after, inserted and not (before and (table.shadow or _is_unreadable(table))))
            pairs.setdefault(address if table.rowid else repr((before, after)), pair)
        return list(pairs.values())

    def _index_changes(self, states: BeforeAndAfter, table: TableSchema, index: SearchIndex) -> list[RowChange]:
        known = table.shadow or table.name not in self.touched
        written = list(self.touched.get(table.name, ())) if known else None
        content = table_named(self.tables, index.content)
        rowids = list(self.touched.get(content.name, ())) if content and content.rowid else []
        return states.index_changes(table, written, content, rowids)


def _is_unreadable(table: TableSchema) -> bool:
    """The hook cannot give the key of a row with a virtual column and no rowid, so that table is read whole."""
    return bool(table.computed) and not table.rowid


def _key(table: TableSchema, values: Any) -> tuple[Any, ...]:
    columns = list(table.types)
    return tuple(values[columns.index(column)] for column in table.key)
