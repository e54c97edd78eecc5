"""Loading a world's database onto the scratch server, once."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import psycopg
from psycopg import sql

from forkyard.core.errors import BadInput
from forkyard.files.reading import MAX_DATA_BYTES, read_text
from forkyard.sandbox.guard import scratch_folder
from forkyard.worlds.database.datafiles import data_files, read_rows
from forkyard.worlds.database.postgres import catalog, clock, programs, sequences
from forkyard.worlds.database.postgres.scratch import Scratch, connect, identity, open_scratch
from forkyard.worlds.database.postgres.script import PinnedScript, PortableScript, rewritten
from forkyard.worlds.database.settings import WorldSettings, expand, find_file
from forkyard.worlds.database.tables import TableSchema, quote


class SourceDatabase(NamedTuple):
    """What a dump leaves out."""

    identity: Any = None
    settings: dict[str, str] = {}
    locale: str = "C.UTF-8"
    roles: tuple[str, ...] = ()  # that its row policies name


class TemplateDatabase(NamedTuple):
    scratch: Scratch
    name: str
    source: SourceDatabase
    digest: str

    @property
    def url(self) -> str:
        return self.scratch.url(self.name)


@contextmanager
def load(
    folder: Path, settings: WorldSettings, pin: bool = False, now: datetime | None = None
) -> Iterator[TemplateDatabase]:
    """A copy of the user's database, or of schema.sql, with the files in data/.

    With `pin`, its SQL calls the stand-ins of clock.py, which read `now` or else the real clock.
    """
    with ExitStack() as stack:
        with scratch_folder() as work:
            script = work / "schema.sql"
            source = _read_source(folder, settings, script)
            scratch = stack.enter_context(open_scratch(settings.scratch and expand(settings.scratch), source.identity))
            content = hashlib.sha256()
            with script.open("rb") as lines:  # a dump's comments and its \restrict lines differ each time
                for line in lines:
                    content.update(b"" if line.startswith((b"-- Dump", b"\\restrict", b"\\unrestrict")) else line)
            if not settings.database:
                _rewrite(script, PortableScript())
            try:
                name = create_empty(scratch, source)
                for role in source.roles:
                    with suppress(psycopg.Error):
                        scratch.admin.execute(f"create role {quote(role)}")
                with scratch.privileged():
                    if pin:
                        with psycopg.connect(scratch.url(name)) as connection:
                            clock.install(connection, now)
                        _rewrite(script, PinnedScript())
                    programs.restore(scratch.url(name), script)
                    with psycopg.connect(scratch.url(name)) as connection:
                        _cut_off(connection)
                        if not settings.database:
                            sequences.advance(connection, catalog.quoted_names(connection), only_if_stuck=True)
                        content.update(_load_data(connection, folder, settings.encoding))
                        if pin:
                            clock.finish_loading(connection)
                        source = source._replace(settings=source.settings or _settings(connection))
            except (BadInput, psycopg.Error) as error:
                origin = "the dump of `database`" if settings.database else str(folder / "schema.sql")
                raise BadInput(str(error).replace(f"psql:{script}:", f"{origin}, line ")) from None
        yield TemplateDatabase(scratch, name, source, content.hexdigest()[:16])


def _read_source(folder: Path, settings: WorldSettings, script: Path) -> SourceDatabase:
    if not settings.database:
        schema = find_file(folder, "schema.sql")
        if schema is None:
            raise BadInput(f"{folder}: there is no schema.sql, and world.yaml names no `database`")
        script.write_text(read_text(schema, MAX_DATA_BYTES), encoding="utf-8")
        return SourceDatabase()
    url = expand(settings.database)
    with connect(url, "`database`") as connection:
        connection.execute("begin read only")
        [(locale,)] = connection.execute("select datcollate from pg_database where datname = current_database()")
        roles = tuple(role for (role,) in connection.execute("select distinct unnest(roles) from pg_policies"))
        source = SourceDatabase(identity(connection), _settings(connection), locale, roles)
    programs.dump(url, script)
    return source


def _rewrite(script: Path, change: Callable[[str], str]) -> None:
    new = script.with_suffix(".new")
    with script.open(encoding="utf-8", newline="\n") as lines, new.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(rewritten(lines, change))
    new.replace(script)


def _settings(connection: psycopg.Connection[Any]) -> dict[str, str]:
    return dict(connection.execute("select name, setting from pg_settings where name in ('search_path', 'TimeZone')"))


def create_empty(scratch: Scratch, source: SourceDatabase) -> str:
    for locale in (source.locale, "C.UTF-8"):
        with suppress(psycopg.errors.WrongObjectType, psycopg.errors.InvalidParameterValue):  # not on this machine
            return scratch.create("template0", f"encoding 'UTF8' locale {sql.Literal(locale).as_string()}")
    return scratch.create("template0", "encoding 'UTF8' locale 'C'")


def _cut_off(connection: psycopg.Connection[Any]) -> None:
    """A foreign table in a clone would read and write a real server."""
    for (server,) in connection.execute("select srvname from pg_foreign_server").fetchall():
        connection.execute(f"drop server {quote(server)} cascade")


def _load_data(connection: psycopg.Connection[Any], folder: Path, encoding: str | None) -> bytes:
    """Foreign keys are put off until every file is in, and sequences then move past the keys that came."""
    files = list(data_files(folder, catalog.read_tables(connection)))
    if not files:
        return b""
    content = hashlib.sha256()
    names = catalog.quoted_names(connection)
    query = "select conrelid::regclass::text, conname, pg_get_constraintdef(oid) from pg_constraint where contype = 'f'"
    foreign_keys = connection.execute(f"{query} and conparentid = 0").fetchall()
    for table, name, _ in foreign_keys:
        connection.execute(f"alter table {table} drop constraint {quote(name)}")
    for path, table in files:
        for place, row in read_rows(path, table, encoding):
            values = sql.SQL(", ").join(sql.Literal(_text(value, table, column)) for column, value in row.items())
            columns = ", ".join(map(quote, row))
            statement = (
                f"insert into {names[table.name]} ({columns}) overriding system value values ({values.as_string()})"
            )
            try:
                connection.execute(statement, prepare=False)
            except psycopg.Error as error:
                raise BadInput(f"{place}: {error.diag.message_primary or error}") from None
            content.update(statement.encode())
        sequences.advance(connection, [table.name])
    for table, name, definition in foreign_keys:
        connection.execute(f"alter table {table} add constraint {quote(name)} {definition}")
    return content.digest()


def _text(value: Any, table: TableSchema, column: str) -> str | None:
    """Text of no declared type, which PostgreSQL reads as the column's. A JSON array fills an array column."""
    if value is not None and table.types[column].endswith("[]"):
        with suppress(ValueError):
            return array_text(json.loads(value))
    return None if value is None else str(value)


def array_text(value: Any) -> str:
    if isinstance(value, list):
        return f"{{{','.join(map(array_text, value))}}}"
    text = value if isinstance(value, str) else json.dumps(value)
    return "NULL" if value is None else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
