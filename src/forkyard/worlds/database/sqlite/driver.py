"""Reading and writing SQLite in a worker."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import date, datetime
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any

import apsw
from pydantic_core import to_json, to_jsonable_python

from forkyard.core.errors import ToolError
from forkyard.core.rows import RowChange
from forkyard.worlds.database.backend import MAX_ROWS, NOT_ALLOWED, TOO_MANY_ROWS, Parameters
from forkyard.worlds.database.inside import chance
from forkyard.worlds.database.sqlite.comparing import note_reused_numbers
from forkyard.worlds.database.sqlite.mirror import changes_since_mirrored, mirrored_tables
from forkyard.worlds.database.sqlite.pages import ChangedPages, Clock, File, Pages
from forkyard.worlds.database.sqlite.scanning import Scanner
from forkyard.worlds.database.sqlite.watch import RowWatcher
from forkyard.worlds.database.tables import TableSchema

_ALLOWED = {
    getattr(apsw, f"SQLITE_{name}")
    for name in ("SELECT", "READ", "INSERT", "UPDATE", "DELETE", "FUNCTION", "RECURSIVE", "SAVEPOINT")
}
_WRITES = {apsw.SQLITE_INSERT, apsw.SQLITE_UPDATE, apsw.SQLITE_DELETE}
_PRAGMAS = {
    *("table_info", "table_xinfo", "table_list", "index_list", "index_info", "index_xinfo", "foreign_key_list"),
    *("foreign_key_check", "defer_foreign_keys", "foreign_keys", "data_version", "page_size"),
}


class SqliteDriver:
    """A state is an overlay or, for code with its own connection, the path of a file."""

    def __init__(self, descriptor: int, tables: dict[str, TableSchema], now: datetime, timeout: float) -> None:
        self.tables, self.timeout = tables, timeout
        self.pages = Pages(descriptor, now)
        self.clock = Clock(now)

    @cached_property
    def scanner(self) -> Scanner:
        return Scanner(self.pages.descriptor)

    def is_refusal(self, error: BaseException) -> bool:
        by_sqlite3 = getattr(error, "sqlite_errorname", "").startswith("SQLITE_CONSTRAINT")
        return by_sqlite3 or isinstance(error, apsw.ConstraintError)

    def is_outage(self, error: BaseException) -> bool:
        return isinstance(error, apsw.NoMemError | apsw.FullError | apsw.IOError | apsw.CorruptError | apsw.BusyError)

    @contextmanager
    def begin(self, state: ChangedPages | Path, read_only: bool = False, seed: str = "") -> Iterator["_Transaction"]:
        connection, file = self._connect(state)
        with closing(connection):
            for name, function, arguments in (
                ("random", chance.sql_random, 0),
                ("randomblob", chance.sql_random_blob, 1),
            ):
                connection.create_scalar_function(name, function, arguments, flags=apsw.SQLITE_INNOCUOUS)  # type: ignore[arg-type]
            connection.execute("pragma query_only = on; begin" if read_only else "begin")
            yield _Transaction(self, connection, file, lambda: self._connect(state)[0])

    def seed(self, state: Path, seed: str) -> None:
        """SQLite draws in the process that has it open."""

    def read_tables(self, state: Path) -> dict[str, TableSchema]:
        return mirrored_tables(state, self.pages)

    def changes(self, state: Path, arguments: Mapping[str, Any]) -> list[RowChange]:
        return changes_since_mirrored(state, self.pages, self.scanner, arguments)

    def _connect(self, state: ChangedPages | Path) -> tuple[apsw.Connection, File | None]:
        if isinstance(state, ChangedPages):
            return self.pages.connect(state)
        connection = apsw.Connection(str(state), vfs=self.clock.name)
        connection.set_busy_timeout(round(self.timeout * 1000))
        connection.execute("pragma foreign_keys = on; pragma synchronous = off")
        return connection, None


class _Transaction:
    def __init__(
        self,
        driver: SqliteDriver,
        connection: apsw.Connection,
        file: File | None,
        earlier: Callable[[], apsw.Connection],
    ) -> None:
        self.connection = connection
        self.file = file
        self.earlier = earlier
        self.timeout = driver.timeout
        self.watch = RowWatcher(connection, driver.tables)
        if file:
            connection.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, 1)  # a virtual table's own tables are then read-only
            connection.preupdate_hook(self.watch.note)

    def execute(self, sql: str, parameters: Parameters = ()) -> list[dict[str, Any]]:
        deadline = time.monotonic() + self.timeout
        self.connection.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
        self.connection.authorizer = self._authorize
        cursor = self.connection.cursor()
        cursor.convert_binding = _bind
        cursor.row_trace = lambda at, row: dict(zip((column[0] for column in at.get_description()), row, strict=True))
        try:
            rows: list[Any] = []
            for row in cursor.execute(sql, parameters if isinstance(parameters, Mapping) else tuple(parameters)):
                rows.append(row)
                if len(rows) > MAX_ROWS:
                    raise ToolError(TOO_MANY_ROWS)
            return rows
        except apsw.InterruptError:
            raise ToolError(f"The query ran past its time limit of {self.timeout:g} seconds.") from None
        except apsw.AuthError:
            raise ToolError(NOT_ALLOWED) from None
        finally:
            cursor.close(True)
            self.connection.set_progress_handler(None)
            self.connection.authorizer = None

    def commit(self) -> ChangedPages | None:
        """The pages that were written."""
        if self.connection.in_transaction:
            if self.file is None and self.connection.total_changes():
                note_reused_numbers(self.connection)
            self.connection.execute("commit")
        return ChangedPages(self.file.size, self.file.written) if self.file and self.file.written else None

    def changes(self, arguments: Mapping[str, Any]) -> Sequence[RowChange]:
        if not self.watch.touched:
            return []
        with closing(self.earlier()) as earlier:
            return self.watch.changes(earlier, arguments)

    def _authorize(
        self, action: int, first: str | None, second: str | None, database: str | None, trigger: str | None
    ) -> int:
        if action in _WRITES and first and not trigger:
            self.watch.written.add(first)
        harmless_pragma = action == apsw.SQLITE_PRAGMA and (first or "").lower() in _PRAGMAS
        temporary = database == "temp" and action != apsw.SQLITE_PRAGMA
        return apsw.SQLITE_OK if action in _ALLOWED or harmless_pragma or temporary else apsw.SQLITE_DENY


def _bind(cursor: apsw.Cursor, position: int, value: object) -> Any:
    """Parameters of types that SQLite lacks."""
    if isinstance(value, date):
        return value.isoformat()
    plain = value.value if isinstance(value, Enum) else to_jsonable_python(value)
    return plain if isinstance(plain, str | bytes | int | float | None) else to_json(value).decode()
