"""Building the one read-only file that every attempt's database is an overlay on."""

import hashlib
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import apsw

from forkyard.core.errors import BadInput
from forkyard.core.records import digest
from forkyard.files.reading import MAX_DATA_BYTES, read_text
from forkyard.worlds.database.datafiles import data_files, read_rows
from forkyard.worlds.database.settings import WorldSettings, expand, find_file
from forkyard.worlds.database.sqlite.catalog import graded_tables
from forkyard.worlds.database.sqlite.pages import Clock
from forkyard.worlds.database.tables import TableSchema, quote

_SCHEMA_PATIENCE = 6  # schema.sql may build a large table, so a statement there gets this many query time limits


class BaseFile(NamedTuple):
    descriptor: int
    size: int
    tables: dict[str, TableSchema]
    digest: str


@contextmanager
def snapshot(folder: Path, settings: WorldSettings) -> Iterator[BaseFile]:
    """The file has no name once it is built, so even a killed run leaves no copy of the data behind."""
    with tempfile.TemporaryDirectory(prefix="forkyard-") as scratch:
        path = Path(scratch) / "world.db"
        clock = Clock(settings.now)
        try:
            with closing(apsw.Connection(str(path), vfs=clock.name)) as connection:
                connection.execute("pragma journal_mode = memory; pragma synchronous = off").fetchall()
                tables, content = _fill(connection, folder, settings)
                connection.execute("pragma journal_mode = delete").fetchall()
        except (apsw.FullError, apsw.IOError) as error:
            raise BadInput(f"{scratch}: no room for a copy of the database ({error}); set TMPDIR") from None
        finally:
            clock.unregister()
        file = path.open("rb")
    with file:
        if content is None:
            file.seek(100)  # the header holds counters and SQLite's version
            content = hashlib.file_digest(file, "sha256").hexdigest()[:16]
        yield BaseFile(file.fileno(), os.fstat(file.fileno()).st_size, tables, content)


def _fill(
    connection: apsw.Connection, folder: Path, settings: WorldSettings
) -> tuple[dict[str, TableSchema], str | None]:
    """The tables, and a hash of the text that they were built from: defaults such as random() differ each time."""
    schema = find_file(folder, "schema.sql")
    content = None
    if settings.database:
        copy_file(folder / Path(expand(settings.database)).expanduser(), connection)
    elif schema:
        content = read_text(schema, MAX_DATA_BYTES).strip()
        _run_schema(connection, schema, content, settings.query_timeout * _SCHEMA_PATIENCE)
    else:
        raise BadInput(f"{folder}: there is no schema.sql, and world.yaml names no `database`")
    tables = graded_tables(connection)
    if not tables:
        raise BadInput(f"{settings.database or schema}: there are no tables")
    connection.execute("pragma foreign_keys = off; begin")
    rows = [_load(connection, path, table, settings.encoding) for path, table in data_files(folder, tables)]
    connection.execute("commit")
    if settings.database:
        return tables, None
    _check_references(connection, folder)
    return tables, digest([content, rows])


def copy_file(source: Path, connection: apsw.Connection) -> None:
    try:
        with source.open("rb") as file:
            header = file.read(20)
        if not header.startswith(b"SQLite format 3\0"):
            raise BadInput(f"{source}: not a SQLite database")
        # Even a reader creates files beside a database in WAL mode. With no log there, nobody has it open.
        at_rest = header[18:19] == b"\2" and not Path(f"{source.resolve()}-wal").exists()
        address = source.resolve().as_uri() + ("?immutable=1" if at_rest else "")
        with closing(apsw.Connection(address, flags=apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI)) as original:
            original.set_busy_timeout(10_000)
            with connection.backup("main", original, "main") as backup:
                backup.step()
        connection.execute("select count(*) from sqlite_schema").fetchall()
    except OSError as error:
        shown = "the `database` address" if ":/" in str(source) or "=" in str(source) else source
        raise BadInput(
            f"{shown}: {error.strerror}; `database` takes a SQLite file or a postgresql:// address"
        ) from None
    except (apsw.CorruptError, apsw.NotADBError, apsw.BusyError, apsw.CantOpenError, apsw.ReadOnlyError) as error:
        raise BadInput(f"{source}: {error}") from None


def _run_schema(connection: apsw.Connection, path: Path, sql: str, timeout: float) -> None:
    current = done = 0  # where in `sql` the latest statement starts and ends
    deadline = time.monotonic() + timeout

    def starting(cursor: apsw.Cursor, statement: str, bindings: object) -> bool:
        nonlocal done, current, deadline
        deadline = time.monotonic() + timeout
        current = done
        done = sql.find(statement, done) + len(statement)
        return True

    cursor = connection.cursor()
    cursor.exec_trace = starting
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
    try:
        for _ in cursor.execute(sql):
            pass
        if connection.in_transaction:
            connection.execute("commit")
    except (apsw.FullError, apsw.IOError):
        raise
    except apsw.Error as error:
        # A statement that does not compile is never traced, so it is the one after the last that was.
        start = done if isinstance(error, apsw.SQLError | apsw.BindingsError) else current
        line = sql.count("\n", 0, len(sql) - len(sql[start:].lstrip())) + 1
        slow = isinstance(error, apsw.InterruptError)
        cause = f"the statement ran past its time limit of {timeout:g} seconds" if slow else error
        raise BadInput(f"{path}, line {line}: {cause}") from None
    connection.set_progress_handler(None)


def _load(connection: apsw.Connection, path: Path, table: TableSchema, encoding: str | None) -> str:
    content = hashlib.sha256(table.name.encode())
    statements: dict[tuple[str, ...], str] = {}
    for place, row in read_rows(path, table, encoding):
        columns = tuple(row)
        if columns not in statements:
            names, marks = ", ".join(map(quote, columns)), ", ".join("?" * len(columns))
            statements[columns] = f"insert into {quote(table.name)} ({names}) values ({marks})"
        try:
            connection.execute(statements[columns], tuple(row.values()))
        except (apsw.ConstraintError, apsw.MismatchError, apsw.SQLError, OverflowError) as error:
            raise BadInput(f"{place}: {error}") from None
        content.update(repr(row).encode())
    return content.hexdigest()


def _check_references(connection: apsw.Connection, folder: Path) -> None:
    try:
        broken = connection.execute('select "table", rowid, parent, fkid from pragma_foreign_key_check limit 1').get
    except apsw.SQLError as error:
        raise BadInput(f"{folder / 'schema.sql'}: {error}") from None
    if broken:
        table, rowid, parent, key = broken
        query = 'select "from" from pragma_foreign_key_list(?) where id = ? limit 1'
        column = connection.execute(query, (table, key)).get
        value = rowid and connection.execute(f"select {quote(column)} from {quote(table)} where rowid = {rowid}").get
        which = f"{table}.{column} = {value!r}" if rowid else f"{table}.{column}"
        raise BadInput(f"{folder}: a foreign key is broken: {which} refers to no row of {parent}")
