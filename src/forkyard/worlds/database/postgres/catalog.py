"""Reading the tables of a PostgreSQL database."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from psycopg import Connection

from forkyard.worlds.database.tables import ForeignKey, TableSchema

# The user's own: not PostgreSQL's, an extension's or Forkyard's.
OWN_SCHEMA = r"n.nspname not in ('information_schema', '_forkyard') and n.nspname not like 'pg\_%'"
TABLES = f"""
    select c.oid, c.relkind, c.relispartition, format('%I.%I', n.nspname, c.relname) as quoted,
           case when n.nspname = 'public' then c.relname::text else n.nspname || '.' || c.relname end as name
    from pg_class c join pg_namespace n on n.oid = c.relnamespace
    where c.relkind in ('r', 'p') and {OWN_SCHEMA}
      and not exists (select from pg_depend where classid = 'pg_class'::regclass and objid = c.oid and deptype = 'e')"""
_EACH_COLUMN = f"""
    from ({TABLES}) t join pg_attribute a on a.attrelid = t.oid join pg_type y on y.oid = a.atttypid
    left join pg_attrdef d on (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
    where not t.relispartition and a.attnum > 0 and not a.attisdropped order by t.name, a.attnum"""
_COLUMNS = f"""
    select t.name, a.attname, upper(format_type(coalesce(nullif(y.typbasetype, 0), y.oid), null)),
           case when a.attgenerated <> '' then pg_get_expr(d.adbin, d.adrelid) end {_EACH_COLUMN}"""
_DEFAULTS = f"""
    select t.name, a.attname, case
        when a.attidentity <> '' then format('nextval(%L)', pg_get_serial_sequence(t.quoted, a.attname))
        when a.attgenerated = '' then coalesce(pg_get_expr(d.adbin, d.adrelid), y.typdefault) end {_EACH_COLUMN}"""
_FUNCTIONS = f"select proname, prosrc from pg_proc join pg_namespace n on n.oid = pronamespace where {OWN_SCHEMA}"
_BEFORE_INSERT = f"""
    select t.name, prosrc from ({TABLES}) t join pg_trigger on tgrelid = t.oid join pg_proc p on p.oid = tgfoid
    where tgtype & 7 = 7"""
_ASSIGNMENT = re.compile(
    r'(?:;|\b(?:begin|then|else)\b)\s*(?:new\.(?P<a>"[^"]+"|\w+)\s*:?=(?P<x>[^;]*)'
    r'|select\s(?P<y>[^;]*?)\sinto\s+new\.(?P<b>"[^"]+"|\w+))',
    re.IGNORECASE,
)
_ARBITRARY = re.compile(r'(?:nextval|currval)\s*\(|uuid\w*"?\(\)', re.IGNORECASE)
_KEYS = f"""
    select root.name, a.attname, parent.name, p.attname, k.oid::text
    from ({TABLES}) t join pg_constraint k on k.conrelid = t.oid and k.contype in ('p', 'f') and k.conparentid = 0
    join ({TABLES}) root on root.oid = coalesce(pg_partition_root(t.oid), t.oid)
    cross join unnest(k.conkey, k.confkey) with ordinality as pair(own, other, position)
    join pg_attribute a on (a.attrelid, a.attnum) = (t.oid, pair.own)
    left join ({TABLES}) parent on parent.oid = coalesce(pg_partition_root(k.confrelid), k.confrelid)
    left join pg_attribute p on (p.attrelid, p.attnum) = (k.confrelid, pair.other)
    where k.contype = 'f' or not t.relispartition order by k.conname, k.oid, pair.position"""


def read_tables(connection: Connection[Any]) -> dict[str, TableSchema]:
    """A table outside `public` is called SCHEMA.TABLE. Partitions count as their root."""
    types: dict[str, dict[str, str]] = defaultdict(dict)
    generated: dict[str, list[str]] = defaultdict(list)
    keys: dict[str, list[str]] = defaultdict(list)
    references: dict[str, dict[str, tuple[str, str]]] = defaultdict(dict)
    computed: dict[str, dict[str, str]] = defaultdict(dict)
    for table, column, type, expression in connection.execute(_COLUMNS):
        types[table][column] = f"JSON OF {type}" if type.endswith("[]") else type  # arrays are graded as JSON
        if expression:
            computed[table][column] = expression
    for (table, column), filler in fillers(connection).items():
        if _ARBITRARY.search(filler):
            generated[table].append(column)
    for table, column, value in _assignments(connection):  # a code that a trigger spells from the row's serial number
        sources = _names(" ".join(re.findall(r'\bnew\.("[^"]+"|\w+)', value, re.IGNORECASE)))
        is_text = types.get(table, {}).get(column, "").startswith(("TEXT", "CHAR"))
        if is_text and sources and sources <= set(generated[table]) and column not in generated[table]:
            generated[table].append(column)
    for table, column, parent, target, _ in connection.execute(_KEYS):
        if target is None:
            keys[table].append(column)
        elif parent:
            references[table][column] = parent, target
    return {
        name: TableSchema(
            name,
            columns,
            tuple(keys[name]),
            references[name],
            generated=tuple(generated[name]),
            computed={c: tuple(filter(_names(code).__contains__, columns)) for c, code in computed[name].items()},
        )
        for name, columns in types.items()
    }


def fillers(connection: Connection[Any]) -> dict[tuple[str, str], str]:
    """The SQL that fills a column of a new row: its default or what a trigger assigns, with the functions they call."""
    found = {(table, column): default or "" for table, column, default in connection.execute(_DEFAULTS)}
    for table, column, value in _assignments(connection):
        if (table, column) in found:
            found[table, column] += f" {value}"
    bodies = dict(connection.execute(_FUNCTIONS).fetchall())
    return {
        place: " ".join([code, *(bodies.get(name.lower(), "") for name in re.findall(r"(\w+)\s*\(\s*\)", code))])
        for place, code in found.items()
    }


def _assignments(connection: Connection[Any]) -> Iterator[tuple[str, str, str]]:
    for table, body in connection.execute(_BEFORE_INSERT).fetchall():
        for assignment in _ASSIGNMENT.finditer(re.sub(r"--[^\n]*", "", body)):
            [column] = _names(assignment["a"] or assignment["b"])
            yield table, column, assignment["x"] or assignment["y"] or ""


def _names(code: str) -> set[str]:
    found = re.findall(r"""'[^']*'|"((?:[^"]|"")+)"|(\w+)""", code)
    return {quoted.replace('""', '"') or bare.lower() for quoted, bare in found if quoted or bare}


def foreign_keys(connection: Connection[Any]) -> list[ForeignKey]:
    keys: dict[tuple[str, str, str], list[tuple[str, str]]] = defaultdict(list)
    for table, column, parent, target, name in connection.execute(_KEYS):
        if parent:
            keys[table, parent, name].append((column, target))
    distinct = dict.fromkeys((table, parent, tuple(pairs)) for (table, parent, _), pairs in keys.items())
    return [ForeignKey(table, parent, list(pairs)) for table, parent, pairs in distinct]


def quoted_names(connection: Connection[Any]) -> dict[str, str]:
    """How each table is written in SQL."""
    return dict(connection.execute(f"select name, quoted from ({TABLES}) t").fetchall())
