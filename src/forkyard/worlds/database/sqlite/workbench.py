"""A private copy of a SQLite database, for `init` to cut down and mask."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import apsw

from forkyard.core.errors import BadInput
from forkyard.sandbox.guard import scratch_folder
from forkyard.worlds.database.sqlite.catalog import foreign_keys, read_tables
from forkyard.worlds.database.sqlite.snapshot import copy_file
from forkyard.worlds.database.tables import TableSchema, quote

_FULL_TEXT = re.compile(r"\busing\s+['\"]?fts[345]\b", re.IGNORECASE)
_CONTENTLESS = re.compile(r"""\bcontent\s*=\s*(''|"")""", re.IGNORECASE)


@contextmanager
def open_workbench(database: str) -> Iterator["SqliteWorkbench"]:
    with scratch_folder() as work, closing(apsw.Connection(str(work / "copy.db"))) as connection:
        copy_file(Path(database).expanduser(), connection)
        yield SqliteWorkbench(connection)


def _is_jsonb(cell: str) -> str:
    return f"iif(typeof({cell}) = 'blob' and json_valid({cell}, 8), json_type({cell}) in ('object', 'array'), 0)"


class SqliteWorkbench:
    failure: type[Exception] = apsw.Error

    def __init__(self, connection: apsw.Connection) -> None:
        self.connection = connection
        connection.config(apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0)
        self.run("pragma foreign_keys = off; pragma synchronous = off")
        shadows = {name for (name,) in self.run("select name from pragma_table_list where type = 'shadow'")}
        self.tables = {name: table for name, table in read_tables(connection).items() if name not in shadows}
        self.foreign_keys = foreign_keys(connection, self.tables)
        self.names = {name: quote(name) for name in self.tables}
        self.texts = sorted(name for name in shadows if name.endswith("_content"))  # of full-text tables
        self.garbled: set[tuple[str, str]] = set()  # columns with text that is not UTF-8, which is read as bytes

    def run(self, sql: str) -> list[Any]:
        return self.connection.execute(sql).fetchall()

    def address(self, table: TableSchema, alias: str) -> str:
        parts = [f"quote({alias}.{quote(column)})" for column in ([table.rowid] if table.rowid else table.key)]
        return " || ',' || ".join([str(list(self.tables).index(table.name)), *parts])

    def stored_columns(self) -> list[tuple[str, str]]:
        query = "select ?1, name from pragma_table_xinfo(?1) where not hidden"
        return [row for name in (*self.tables, *self.texts) for row in self.connection.execute(query, (name,))]

    def object_names(self) -> list[str]:
        columns = [column for table in self.tables.values() for column in table.types]
        return [name for (name,) in self.run("select name from sqlite_schema")] + columns

    def values(self, table: str, column: str, limit: int | None = None) -> list[Any]:
        rows = f"select {self._spelt(table, column)} as value from {quote(table)} limit {limit or -1}"
        try:
            found = self.run(f"select distinct value collate binary from ({rows}) where value is not null")
        except UnicodeDecodeError:
            self.garbled.add((table, column))
            return self.values(table, column, limit)
        return [value for (value,) in found]

    def _spelt(self, table: str, column: str) -> str:
        cell = f"{quote(table)}.{quote(column)}"
        if (table, column) in self.garbled:
            return f"iif(typeof({cell}) = 'text', cast({cell} as blob), {cell})"
        return f"iif({_is_jsonb(cell)}, json({cell}), {cell})"

    def replace(self, table: str, column: str, pairs: Iterable[tuple[Any, Any]]) -> None:
        self.run("begin; create temp table _masks (old primary key, new)")
        self.connection.executemany("insert into _masks values (?, ?)", pairs)
        cell, match = f"{quote(table)}.{quote(column)}", f"from _masks m where m.old = {self._spelt(table, column)}"
        new = f"iif(typeof({cell}) = 'text', cast(m.new as text), iif({_is_jsonb(cell)}, jsonb(m.new), m.new))"
        self.run(
            f"""update or abort {quote(table)} set {quote(column)} = (select {new} {match})
                where exists (select 1 {match}); drop table _masks; commit"""
        )
        counted = self.run("select 1 from sqlite_schema where name = 'sqlite_sequence'")
        if counted and table in self.tables and self.tables[table].key == (column,):
            highest = f"select coalesce(max({cell}), 0) from {quote(table)}"
            self.connection.execute(f"update sqlite_sequence set seq = ({highest}) where name = ?", (table,))

    @contextmanager
    def rewriting(self, rewrite: Callable[[str], str]) -> Iterator[None]:
        entries = self.run("select rowid, sql from sqlite_schema where sql is not null")
        changed = []
        for rowid, sql in entries:
            new = rewrite(sql)
            if new != sql:
                changed.append((new, rowid))
        if changed:
            self.run("pragma writable_schema = on")
            self.connection.executemany("update sqlite_schema set sql = ? where rowid = ?", changed)
            self.run("pragma writable_schema = reset; reindex")
        yield
        for name in self.tables if changed else ():  # a stored column is computed again only when its row is written
            hidden = dict(self.connection.execute("select hidden, name from pragma_table_xinfo(?)", (name,)))
            if 3 in hidden:
                self.run(f"update {quote(name)} set {quote(hidden[0])} = {quote(hidden[0])}")

    def empty_indexes(self) -> None:
        for name in self.texts:
            self.run(f"delete from {quote(name)}")

    def reindex(self, pairs: Iterable[tuple[str, str]]) -> list[str]:
        for samples in ("sqlite_stat2", "sqlite_stat3", "sqlite_stat4"):
            self.run(f"drop table if exists {samples}")
        emptied = []
        for name, sql in self.run("select name, sql from sqlite_schema where sql like 'create virtual table%'"):
            try:
                if _FULL_TEXT.search(sql) and not _CONTENTLESS.search(sql):
                    self.run(f"insert into {quote(name)} ({quote(name)}) values ('rebuild')")
                else:
                    self.run(f"drop table {quote(name)}; {sql}")
                    emptied.append(name)
            except apsw.Error as error:
                raise BadInput(f"the virtual table {name} cannot be cleared of old values: {error}") from None
        return emptied

    def save(self, folder: Path) -> dict[str, str]:
        self.connection.execute("vacuum into ?", (str(folder / "database.db"),))  # without freed pages
        return {"database": "database.db"}
