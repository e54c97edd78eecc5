"""Reading and writing PostgreSQL in a worker."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from enum import Enum
from typing import Any

import psycopg
from psycopg import errors
from psycopg.rows import dict_row
from pydantic import BaseModel
from pydantic_core import to_json

from forkyard.core.errors import ToolError
from forkyard.core.rows import RowChange
from forkyard.worlds.database.backend import MAX_ROWS, NOT_ALLOWED, TOO_MANY_ROWS, Parameters
from forkyard.worlds.database.postgres import catalog, clock, dialect, journal
from forkyard.worlds.database.postgres.pins import pinned
from forkyard.worlds.database.tables import TableSchema, date_columns


class PostgresDriver:
    """A state is a clone's address. No connection outlives a call, since a database in use cannot be cloned."""

    def __init__(self, tables: dict[str, TableSchema], timeout: float) -> None:
        self.tables, self.timeout = tables, timeout
        self.dates = date_columns(tables)

    def is_refusal(self, error: BaseException) -> bool:
        """A broken constraint, or a `raise` or `assert` with any code. psycopg2 and asyncpg describe them alike."""
        details = getattr(error, "diag", error)
        place = getattr(details, "source_function", None) or getattr(details, "server_source_function", None)
        code = str(getattr(details, "sqlstate", ""))
        return place in ("exec_stmt_raise", "exec_stmt_assert") or code.startswith("23") or code in ("P0001", "44000")

    def is_outage(self, error: BaseException) -> bool:
        """A lost connection, exhausted resources, a shutdown or a failing disk."""
        return isinstance(error, psycopg.OperationalError) and (error.sqlstate or "08")[:2] in ("08", "53", "57", "58")

    @contextmanager
    def begin(self, state: str, read_only: bool = False, seed: str = "") -> Iterator["_Transaction"]:
        with closing(psycopg.connect(state, autocommit=True)) as connection:
            if seed:
                clock.set_seed(connection, seed)
            limit = f"set local statement_timeout = {max(1, round(self.timeout * 1000))}"
            connection.execute(f"begin read only; {limit}" if read_only else f"begin; {limit}")
            yield _Transaction(self, connection)

    def seed(self, state: str, seed: str) -> None:
        with psycopg.connect(state, autocommit=True) as connection:
            clock.set_seed(connection, seed)

    def read_tables(self, state: str) -> dict[str, TableSchema]:
        with psycopg.connect(state, autocommit=True) as connection:
            return catalog.read_tables(connection)

    def changes(self, state: str, arguments: Mapping[str, Any]) -> list[RowChange]:
        with psycopg.connect(state, autocommit=True) as connection:
            return journal.drain(connection, self.tables, arguments)


class _Transaction:
    def __init__(self, driver: PostgresDriver, connection: psycopg.Connection[Any]) -> None:
        self.driver, self.connection = driver, connection

    def execute(self, sql: str, parameters: Parameters = ()) -> list[dict[str, Any]]:
        """As in SQLite, a statement that fails is undone alone, so a tool may catch the error and go on."""
        if not dialect.is_allowed(sql):
            raise ToolError(NOT_ALLOWED)
        sql = pinned(sql, self.driver.dates)
        values: Any = None
        if parameters:
            sql = dialect.with_placeholders(sql, parameters)
            named = isinstance(parameters, Mapping)
            values = {k: _bind(v) for k, v in dict(parameters).items()} if named else list(map(_bind, parameters))
        # Bound in the client, so that several statements can share parameters and the column decides their type.
        cursor = psycopg.ClientCursor(self.connection, row_factory=dict_row)
        self.connection.execute("savepoint _forkyard")
        try:
            cursor.execute(sql, values)
        except psycopg.Error as error:
            if not self.connection.closed:
                self.connection.execute("rollback to _forkyard")
            if isinstance(error, errors.QueryCanceled) and not self.driver.is_refusal(error):
                raise ToolError(f"The query ran past its time limit of {self.driver.timeout:g} seconds.") from None
            raise
        rows: list[dict[str, Any]] = []
        for result in cursor.results():
            if result.description is not None:
                if len(rows) + result.rowcount > MAX_ROWS:
                    raise ToolError(TOO_MANY_ROWS)
                rows += result.fetchall()
        return rows

    def commit(self) -> None:
        self.connection.execute("commit")

    def changes(self, arguments: Mapping[str, Any]) -> list[RowChange]:
        return journal.drain(self.connection, self.driver.tables, arguments)


def _bind(value: object) -> object:
    """A list of plain values is an array. Anything with structure is JSON."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, list | tuple) and not any(isinstance(item, dict | BaseModel) for item in value):
        return [_bind(item) for item in value]
    return to_json(value).decode() if isinstance(value, dict | list | tuple | BaseModel) else value
