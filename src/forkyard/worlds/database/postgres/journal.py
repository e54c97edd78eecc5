"""Row changes in PostgreSQL: triggers in the template write them to a journal, which a rollback takes with it."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from decimal import Context, Decimal
from itertools import zip_longest
from typing import Any

from psycopg import Connection, sql

from forkyard.core.rows import Cell, Row, RowChange
from forkyard.worlds.database.columns import rounded
from forkyard.worlds.database.keys import new_keys, not_given
from forkyard.worlds.database.postgres.catalog import TABLES, quoted_names, read_tables
from forkyard.worlds.database.tables import TableSchema, quote, schema_changes

# Whatever a session has set, a value is written in one way.
_SPELLING = (
    "set search_path = pg_catalog set timezone = 'UTC' set datestyle = 'ISO' set intervalstyle = 'iso_8601' "
    "set extra_float_digits = 3 set bytea_output = 'hex'"
)
_UNWATCHED = " (not watched)"
_SHAPES = f"""
    select t.name,
        (select string_agg(attname, ', ' order by attnum) from pg_attribute
         where attrelid = t.oid and attnum > 0 and not attisdropped)
        || case when t.relkind = 'p' or 2 = (
            select count(*) from pg_trigger where tgrelid = t.oid and tgname like '_forkyard%' and tgenabled = 'A'
        ) then '' else '{_UNWATCHED}' end
    from ({TABLES}) t"""


def install(connection: Connection[Any], tables: Mapping[str, TableSchema]) -> None:
    connection.execute(
        """create schema if not exists _forkyard;
           create table _forkyard.journal (at timestamptz default clock_timestamp(), name text, old text[], new text[]);
           create table _forkyard.shapes (name text, shape text)"""
    )
    _watch(connection, tables, "create")
    connection.execute(f"insert into _forkyard.shapes {_SHAPES}")


def _watch(connection: Connection[Any], tables: Mapping[str, TableSchema], create: str) -> None:
    leaves = f"""select leaf.oid, leaf.quoted, root.name from ({TABLES}) leaf
                 join ({TABLES}) root on root.oid = coalesce(pg_partition_root(leaf.oid), leaf.oid)
                 where leaf.relkind = 'r'"""
    for number, quoted, name in connection.execute(leaves).fetchall():
        if name not in tables:
            continue
        label = sql.Literal(name).as_string(connection)
        function = f"_forkyard.record_{number}()"
        old, new, each = (_cells(tables[name], row) for row in ("old", "new", "t"))
        body = f"""begin
            if tg_op = 'TRUNCATE' then
                insert into _forkyard.journal (name, old) select {label}, {each} from only {quoted} t;
            else
                insert into _forkyard.journal (name, old, new)
                values ({label}, case when tg_op <> 'INSERT' then {old} end,
                        case when tg_op <> 'DELETE' then {new} end);
            end if;
            return null;
        end"""
        connection.execute(
            f"""{create} function {function} returns trigger language plpgsql security definer {_SPELLING}
                    as {sql.Literal(body).as_string(connection)};
                {create} trigger _forkyard after insert or update or delete on {quoted}
                    for each row execute function {function};
                {create} trigger _forkyard_truncate before truncate on {quoted} execute function {function};
                alter table {quoted} enable always trigger _forkyard, enable always trigger _forkyard_truncate"""
        )


def _follow_schema(connection: Connection[Any], was: Mapping[str, str], now: Mapping[str, str]) -> None:
    """Watch the tables that a program has made or altered. A new one's rows so far count as inserted."""
    changed = {name: table for name, table in read_tables(connection).items() if was.get(name) != now[name]}
    _watch(connection, changed, "create or replace")  # dropping a trigger would wait for every reader
    names = quoted_names(connection)
    with connection.transaction():
        connection.execute(_SPELLING.replace("set ", ";set local "))
        for name, table in changed.items():
            if name not in was or not f"{now[name]}, ".startswith(f"{was[name]}, "):  # more than columns were added
                label = sql.Literal(name).as_string(connection)
                cells = _cells(table, "t")
                connection.execute(
                    f"""delete from _forkyard.journal where name = {label};
                        insert into _forkyard.journal (name, new) select {label}, {cells} from {names[name]} t"""
                )
    connection.execute(f"delete from _forkyard.shapes; insert into _forkyard.shapes {_SHAPES}")


def _cells(table: TableSchema, row: str) -> str:
    cells = (
        f"to_jsonb({row}.{quote(c)})" if "JSON OF" in type else f"{row}.{quote(c)}" for c, type in table.types.items()
    )
    return f"array[{', '.join(f'{cell}::text' for cell in cells)}]"


def drain(
    connection: Connection[Any], tables: Mapping[str, TableSchema], arguments: Mapping[str, Any]
) -> list[RowChange]:
    """The net changes since the journal was last emptied."""
    was, now = (dict(connection.execute(query).fetchall()) for query in ("table _forkyard.shapes", _SHAPES))
    if was != now:
        now |= {name: shape.removesuffix(_UNWATCHED) for name, shape in now.items() if name not in was}
        _follow_schema(connection, was, now)
    # Not numbered by a sequence, which would change what the tool's `lastval()` returns.
    journal = sorted(connection.execute("delete from _forkyard.journal returning *"), key=lambda entry: entry[0])
    written = {entry[1] for entry in journal}
    if any(name not in tables or ", ".join(tables[name].types) != now.get(name) for name in written):
        tables = read_tables(connection)  # they are not as they were when the world was loaded
    journal = [entry for entry in journal if entry[1] in tables]
    changes = _net([(name, _row(tables[name], old), _row(tables[name], new)) for _, name, old, new in journal], tables)
    for table in {change.table: tables[change.table] for change in changes}.values():
        inserted = {n: c.after for n, c in enumerate(changes) if c.table == table.name and c.after and not c.before}
        key = table.own_key
        if key:
            # A sequence leaves gaps, since a rollback does not give its numbers back.
            values = [row[key] for row in inserted.values() if key in table.generated]
            last = {value - 1 for value in values if isinstance(value, int)}
            keys = new_keys(list(inserted.values()), key, last, arguments)
            for number, row in inserted.items():
                changes[number] = changes[number].model_copy(update={"new_key": keys.get(row[key])})
        others = [c for c in table.generated if c != key and c not in table.references]
        if others:
            for number, row in inserted.items():
                changes[number] = changes[number].model_copy(update={"made": not_given(row, others, arguments)})
    return [*schema_changes(was, now), *changes]


def _net(entries: list[tuple[str, Row | None, Row | None]], tables: Mapping[str, TableSchema]) -> list[RowChange]:
    """Versions of a row that came and went cancel out. Order is no guide: nested triggers journal theirs first."""
    counts: Counter[tuple[Any, ...]] = Counter()
    for name, before, after in entries:
        for row, sign in ((before, -1), (after, 1)):
            if row is not None:
                counts[name, *row.values()] += sign
    rows: dict[tuple[Any, ...], tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for (name, *values), count in counts.items():
        row = dict(zip(tables[name].types, values, strict=True))
        gone, come = rows[name, *(row[column] for column in tables[name].key)]
        if count > 0:
            come += [row] * count
        else:
            gone += [row] * -count
    return [
        RowChange(table=name, before=before, after=after)
        for (name, *_), (gone, come) in rows.items()
        for before, after in zip_longest(gone, come)
    ]


def _row(table: TableSchema, cells: Sequence[str | None] | None) -> Row | None:
    if cells is None:
        return None
    texts = dict(zip(table.types, cells, strict=False))  # a column may have been added since
    return {column: _cell(texts.get(column), type) for column, type in table.types.items()}


def _cell(text: str | None, type: str) -> Cell:
    if text is None:
        return None
    if type in ("SMALLINT", "INTEGER", "BIGINT"):
        return int(text)
    if type in ("REAL", "DOUBLE PRECISION", "NUMERIC") and math.isfinite(float(text)):
        number = float(text)
        if type != "NUMERIC":
            return number
        exact = Decimal(text)  # a float only where grading it as one loses nothing
        if exact == exact.to_integral_value():
            return int(exact)
        return number if Decimal(str(rounded(number))) == exact else f"{exact.normalize(Context(len(text))):f}"
    if type == "BYTEA" and len(text) > 130:
        return f"{len(text) // 2 - 1} bytes, {hashlib.sha256(text.encode()).hexdigest()}"
    return text
