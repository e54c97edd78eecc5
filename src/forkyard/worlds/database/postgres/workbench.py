"""The workbench for PostgreSQL: the template on the scratch server, before anything is added to it."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import psycopg
from psycopg import sql

from forkyard.core.errors import BadInput
from forkyard.files.reading import MAX_DATA_BYTES, MIB
from forkyard.sandbox.guard import scratch_folder
from forkyard.worlds.database.postgres import catalog, programs, sequences
from forkyard.worlds.database.postgres.template import TemplateDatabase, array_text, load
from forkyard.worlds.database.settings import WorldSettings
from forkyard.worlds.database.tables import TableSchema, quote

_ROWS = re.compile(r"(^COPY [^\n]* FROM stdin;\n.*?^\\\.$)", re.MULTILINE | re.DOTALL)


@contextmanager
def open_workbench(database: str) -> Iterator["PostgresWorkbench"]:
    with ExitStack() as stack:
        try:
            template = stack.enter_context(
                load(stack.enter_context(scratch_folder()), WorldSettings(database=database))
            )
        except BadInput as error:  # these lines quote rows
            raise BadInput(re.split(r"\n(DETAIL|CONTEXT|LINE \d+):", str(error))[0]) from None
        url = template.scratch.url(template.name, as_admin=True)
        connection = stack.enter_context(psycopg.connect(url, autocommit=True))
        yield PostgresWorkbench(template, connection)


def _spelt(type: str, column: str) -> str:
    """An array or a JSON value goes inside a JSON list, where it is masked item by item."""
    cell = f"t.{quote(column)}"
    if type == "INET":  # its cast to text would add /32
        return f"nullif(concat({cell}), '')"
    if type.endswith("[]"):
        return f"'[' || to_jsonb({cell})::text || ']'"
    if "JSON" in type:
        return f"'[' || {cell}::text || ']'"
    return cell if type == "BYTEA" else f"{cell}::text"


def _stored(type: str, value: Any) -> Any:
    """The reverse of `_spelt`."""
    if type.endswith("[]"):
        return array_text(json.loads(value, parse_float=float if "OF JSON" in type else str)[0])
    if "JSON" in type:
        return value[1:-1]
    return value if type == "BYTEA" else str(value)


class PostgresWorkbench:
    failure: type[Exception] = psycopg.Error

    def __init__(self, template: TemplateDatabase, connection: psycopg.Connection[Any]) -> None:
        self.template, self.connection = template, connection
        connection.execute("set session_replication_role = replica; analyze")
        self.tables = catalog.read_tables(connection)
        self.foreign_keys = catalog.foreign_keys(connection)
        self.names = catalog.quoted_names(connection)
        self.rewrite: Callable[[str], str] | None = None

    def run(self, sql: str) -> list[Any]:
        cursor = self.connection.execute(sql)
        return cursor.fetchall() if cursor.description else []

    def address(self, table: TableSchema, alias: str) -> str:
        return f"{alias}.tableoid::text || {alias}.ctid::text"

    def stored_columns(self) -> list[tuple[str, str]]:
        return self.run(
            f"""select t.name, attname from ({catalog.TABLES}) t join pg_attribute on attrelid = t.oid
                where not relispartition and attnum > 0 and not attisdropped and attgenerated = ''
                order by t.name, attnum"""
        )

    def object_names(self) -> list[str]:
        names = self.run(
            f"""select name from pg_namespace n join (
                    select relnamespace, relname from pg_class union select pronamespace, proname from pg_proc
                    union select relnamespace, attname from pg_class c join pg_attribute on attrelid = c.oid
                    union select typnamespace, typname from pg_type union select oid, nspname from pg_namespace
                ) named (space, name) on space = n.oid where {catalog.OWN_SCHEMA}"""
        )
        return [name for (name,) in names]

    def values(self, table: str, column: str, limit: int | None = None) -> list[Any]:
        type = self.tables[table].types[column]
        rows = f"select {_spelt(type, column)} as value from {self.names[table]} t limit {limit or 'all'}"
        found = self.run(f"select distinct value from ({rows}) rows where value is not null")
        return [int(value) if type in ("SMALLINT", "INTEGER", "BIGINT") else value for (value,) in found]

    def replace(self, table: str, column: str, pairs: Iterable[tuple[Any, Any]]) -> None:
        name = self.names[table]
        cell = quote(column)
        type = self.tables[table].types[column]
        spelt = _spelt(type, column)
        self.run(f"create temp table _masks as select {spelt} as old, {cell} as new from {name} t limit 0")
        with self.connection.cursor().copy("copy _masks from stdin") as copy:
            for old, new in pairs:
                copy.write_row((old, _stored(type, new)))
        query = "select from pg_attribute where (attrelid, attname, attidentity) = (%s::regclass, %s, 'a')"
        always = self.connection.execute(query, (name, column)).rowcount
        if always:
            self.run(f"alter table {name} alter {cell} set generated by default")
        self.run(f"update {name} t set {cell} = m.new from _masks m where m.old = {spelt}")
        self.run("drop table _masks")
        if always:
            self.run(f"alter table {name} alter {cell} set generated always")
        sequences.reset(self.connection, table, column)

    @contextmanager
    def rewriting(self, rewrite: Callable[[str], str]) -> Iterator[None]:
        """Enums and checks change here, since rows depend on them. The rest changes in the dump."""
        for type, label in self.run("select enumtypid::regtype::text, quote_literal(enumlabel) from pg_enum"):
            new = rewrite(label)
            if new != label:
                self.run(f"alter type {type} rename value {label} to {new}")
        checks = self.run(
            f"""select case contypid when 0 then 'table ' || conrelid::regclass else 'domain ' || contypid::regtype end,
                       quote_ident(conname), pg_get_constraintdef(k.oid)
                from pg_constraint k join pg_namespace n on n.oid = connamespace
                where contype = 'c' and coninhcount = 0 and {catalog.OWN_SCHEMA}"""
        )
        changed = []
        for owner, name, check in checks:
            new = rewrite(check)
            if new != check:
                changed.append((owner, name, new))
                self.run(f"alter {owner} drop constraint {name}")
        yield
        for owner, name, check in changed:
            self.run(f"alter {owner} add constraint {name} {check}")
        self.rewrite = rewrite

    def empty_indexes(self) -> None:
        """A tsvector is in a row, and stays or goes with it."""

    def reindex(self, pairs: Iterable[tuple[str, str]]) -> list[str]:
        """A tsvector that has all the stems of a replaced text, in any language, gets those of its mask instead."""
        vectors = [(t, quote(c)) for t, c in self.stored_columns() if self.tables[t].types[c] == "TSVECTOR"]
        if not vectors:
            return []
        self.run("create temp table _texts (old text, new text)")
        with self.connection.cursor().copy("copy _texts from stdin") as copy:
            for pair in pairs:
                copy.write_row(pair)
        self.run(
            """create temp table _stems as
               select distinct on (stems) stems, to_tsvector(c.oid::regconfig, new) as mask,
                      (select stem from unnest(stems) stem order by length(stem) desc limit 1) as longest
               from _texts, pg_ts_config c, tsvector_to_array(to_tsvector(c.oid::regconfig, old)) stems
               order by stems, c.oid = get_current_ts_config() desc;
               create index on _stems (longest); analyze _stems"""
        )
        for table, cell in vectors:
            held = f"from _stems s where s.longest = any (tsvector_to_array(t.{cell}))"
            held += f" and s.stems <@ tsvector_to_array(t.{cell})"
            self.run(
                f"""update {self.names[table]} t
                    set {cell} = ts_delete(t.{cell}, array(select unnest(s.stems) {held}))
                                 || (select coalesce(string_agg(s.mask::text, ' '), '')::tsvector {held})
                    where exists (select {held})"""
            )
        return []

    def save(self, folder: Path) -> dict[str, str]:
        # Policies name roles that a new server lacks, and the owner of a clone is not bound by them anyway.
        for (drop,) in self.run("select format('drop policy %I on %s', polname, polrelid::regclass) from pg_policy"):
            self.run(drop)
        file = folder / "schema.sql"
        programs.dump(self.template.url, file)
        if file.stat().st_size > MAX_DATA_BYTES:
            raise BadInput(f"the dump is larger than {MAX_DATA_BYTES // MIB} MiB; take a subset with --rows")
        if self.rewrite:
            parts = _ROWS.split(file.read_bytes().decode())
            parts[::2] = map(self.rewrite, parts[::2])
            file.write_bytes("".join(parts).encode())
        with file.open("a", encoding="utf-8") as script:
            for name, value in self.template.source.settings.items():
                script.write(
                    sql.SQL(
                        "select set_config({}, {}, false);\n"
                        "select format('alter database %I set %I from current', current_database(), {}) \\gexec\n"
                    )
                    .format(name, value, name)
                    .as_string()
                )
        return {"engine": "postgresql"}
