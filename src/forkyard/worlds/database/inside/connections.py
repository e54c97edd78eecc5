"""Leading the connections that a world's code opens to the attempt's copy, whichever address it takes."""

from __future__ import annotations

import os
import re
from contextlib import closing, suppress
from functools import lru_cache, wraps
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from ..postgres.pins import pinned
from . import chance
from .surroundings import Surroundings

copy = ""  # its address. A worker that all attempts share has none
_CLONE = re.compile(r"forkyard_[0-9a-f]{12}_\d+")
_ADDRESS = ("host", "hostaddr", "port", "dbname", "database", "user", "password", "service", "sslmode")


class NoCopy(BaseException):
    """Like cancellation, it passes through the code's own `except Exception`."""


def _copy(kind: str) -> str:
    if copy.startswith(kind):
        return copy
    if copy:
        raise NoCopy(f"the code connects to a {kind} database, and the world's is of another kind; see `env`")
    raise NoCopy(
        "the code opens the database by itself, beside `db`; take its address from DATABASE_URL, "
        "or, if it is another one, open it with ?mode=ro"
    )


def redirect_sqlite(sqlite3: Any, world: Surroundings) -> None:
    original = sqlite3.connect
    folder = Path.cwd()

    def is_the_worlds(path: Path, read_only: bool) -> bool:
        """The source, a file to be written that has any of its tables, or one that stands in for DATABASE_URL."""
        if str(path) in world.source_files:
            return True
        if not path.exists():
            return world.ignores_address and folder in path.parents
        with suppress(sqlite3.Error), closing(original(f"{path.as_uri()}?immutable=1", uri=True)) as other:
            names = {name for (name,) in other.execute("select name from sqlite_master")}
            return not read_only and (
                not names.isdisjoint(world.tables) or (not names and Path(f"{path}-wal").exists())
            )
        return False

    def keep_journal_mode(action: int, name: str | None, value: str | None, *_: object) -> Any:
        return sqlite3.SQLITE_IGNORE if name == "journal_mode" and value is not None else sqlite3.SQLITE_OK

    @wraps(original)
    def connect(database: Any, *arguments: Any, **options: Any) -> Any:
        name = os.fsdecode(database)
        own = copy.removeprefix("sqlite:///")
        query = ""
        if name.startswith("file:"):
            name, query = unquote(urlsplit(name).path), urlsplit(name).query
        on_disk = name not in ("", ":memory:", own) and "mode=memory" not in query
        if on_disk and is_the_worlds(Path(name).resolve(), read_only="mode=ro" in query or "immutable=1" in query):
            database = _copy("sqlite").removeprefix("sqlite:///")
        connection = original(database, *arguments, **options)
        connection.create_function("random", 0, chance.sql_random)
        connection.create_function("randomblob", 1, chance.sql_random_blob)
        if world.beside_apsw:  # two copies of SQLite in one process cannot share a write-ahead log
            connection.set_authorizer(keep_journal_mode)
        return connection

    sqlite3.connect = sqlite3.dbapi2.connect = connect


def _redirected(given: dict[str, Any], parse: Any, world: Surroundings) -> dict[str, Any]:
    """A connection's settings, with the copy's address unless it is to a database that the user passed on."""
    name = given.get("dbname") or given.get("database") or ""
    others = [parse(address) for address in world.other_databases]
    if _CLONE.fullmatch(name) or any((o.get("host"), o.get("dbname")) == (given.get("host"), name) for o in others):
        return given
    kept = {key: value for key, value in given.items() if key not in _ADDRESS and not key.startswith("ssl")}
    return {**kept, **parse(_copy("postgresql"))}


def _pinning(method: Any, world: Surroundings) -> Any:
    """A cursor's method whose statement reads the world's clock and chance."""

    @wraps(method)
    def run(cursor: Any, query: Any, *arguments: Any, **options: Any) -> Any:
        info = cursor.connection.info
        if copy and not cursor.connection.closed and _CLONE.fullmatch(info.dbname):
            text = query.as_string(cursor) if hasattr(query, "as_string") else query
            rewritten = pinned(text, world.dates) if isinstance(text, str) else text
            if rewritten != text:
                query = rewritten
        return method(cursor, query, *arguments, **options)

    return run


def redirect_psycopg(psycopg: Any, world: Surroundings) -> None:
    parse = psycopg.conninfo.conninfo_to_dict

    def redirecting(method: Any) -> Any:
        def connect(kind: Any, /, conninfo: str = "", **options: Any) -> Any:
            given = {**parse(conninfo), **{key: value for key, value in options.items() if value is not None}}
            return method(kind, "", **_redirected(given, parse, world))

        return classmethod(connect)

    for kind in (psycopg.Connection, psycopg.AsyncConnection):
        kind.connect = redirecting(kind.connect.__func__)
    psycopg.connect = psycopg.Connection.connect
    for kind in (psycopg.Cursor, psycopg.AsyncCursor, psycopg.ServerCursor, psycopg.AsyncServerCursor):
        kind.execute, kind.executemany = _pinning(kind.execute, world), _pinning(kind.executemany, world)


def redirect_asyncpg(asyncpg: Any, world: Surroundings) -> None:
    original = asyncpg.connection.connect

    def parse(address: str) -> dict[str, Any]:
        parts = urlsplit(address)
        return {"dsn": address, "host": parts.hostname, "dbname": parts.path[1:]}

    @wraps(original)
    async def connect(dsn: str | None = None, **options: Any) -> Any:
        given = {**(parse(dsn) if dsn else {}), **{key: value for key, value in options.items() if value is not None}}
        chosen = _redirected(given, parse, world)
        if chosen is given:
            return await original(dsn, **options)
        return await original(**{key: value for key, value in chosen.items() if key not in _ADDRESS})

    asyncpg.connect = asyncpg.connection.connect = connect


def redirect_psycopg2(psycopg2: Any, world: Surroundings) -> None:
    """Its classes are written in C, so they are subclassed."""
    original, extensions = psycopg2._connect, psycopg2.extensions

    @lru_cache(maxsize=None)  # noqa: UP033
    def cursor_class(base: Any) -> Any:
        methods = {name: _pinning(getattr(base, name), world) for name in ("execute", "executemany")}
        return type(base.__name__, (base,), methods)

    def connect(dsn: str, connection_factory: Any = None, **options: Any) -> Any:
        base: Any = connection_factory or extensions.connection

        def cursor(self: Any, name: Any = None, cursor_factory: Any = None, **more: Any) -> Any:
            made = cursor_factory or self.cursor_factory or type(base.cursor(self))
            return base.cursor(
                self, name, cursor_factory=cursor_class(made) if isinstance(made, type) else made, **more
            )

        dsn = extensions.make_dsn(**_redirected(extensions.parse_dsn(dsn), extensions.parse_dsn, world))
        return original(dsn, type(base.__name__, (base,), {"cursor": cursor}), **options)

    psycopg2._connect = connect
