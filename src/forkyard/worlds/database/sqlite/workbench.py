"""The workbench for SQLite."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import apsw

from forkyard.sandbox.guard import scratch_folder
from forkyard.worlds.database.sqlite.catalog import foreign_keys, read_tables
from forkyard.worlds.database.sqlite.snapshot import copy_file
from forkyard.worlds.database.tables import Table, quote


@contextmanager
def open_workbench(database: str) -> Iterator["SqliteWorkbench"]:
    with scratch_folder() as work, closing(apsw.Connection(str(work / "copy.db"))) as connection:
        copy_file(Path(database).expanduser(), connection)
        yield SqliteWorkbench(connection)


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

    def run(self, sql: str) -> list[Any]:
        return self.connection.execute(sql).fetchall()

    def address(self, table: Table, alias: str) -> str:
        parts = [f"quote({alias}.{quote(column)})" for column in ([table.rowid] if table.rowid else table.key)]
        return " || ',' || ".join([str(list(self.tables).index(table.name)), *parts])

    def values(self, table: Table, column: str) -> list[Any]:
        query = f"select distinct {quote(column)} collate binary from {quote(table.name)}"
        return [value for (value,) in self.run(query) if value is not None]

    def replace(self, table: Table, column: str, pairs: Iterable[tuple[Any, Any]]) -> None:
        self.run("begin; create temp table _masks (old primary key, new)")
        self.connection.executemany("insert into _masks values (?, ?)", pairs)
        cell = f"{quote(table.name)}.{quote(column)}"
        self.run(f"update {quote(table.name)} set {quote(column)} = (select new from _masks where old = +{cell})")
        self.run("drop table _masks; commit")

    def save(self, folder: Path, scrub: bool) -> dict[str, str]:
        if scrub:
            self.run("drop table if exists sqlite_stat4")  # it holds samples of indexed values
            for name, sql in self.run("select name, sql from sqlite_schema where sql like 'create virtual table%'"):
                # A search index over another table is made again. One with text of its own is emptied.
                if re.search(r"\bcontent\s*=\s*['\"]?\w", sql, re.IGNORECASE):
                    self.run(f"insert into {quote(name)} ({quote(name)}) values ('rebuild')")
                else:
                    self.run(f"drop table {quote(name)}; {sql}")
        self.connection.execute("vacuum into ?", (str(folder / "database.db"),))  # without freed pages
        return {"database": "database.db"}
