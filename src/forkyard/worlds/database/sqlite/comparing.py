"""Finding the rows that differ between two states of a file, of which the earlier is attached as `mirror`."""

import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import apsw

from forkyard.core.rows import Row, RowChange
from forkyard.worlds.database.sqlite.btrees import ChangedTrees, Range
from forkyard.worlds.database.sqlite.catalog import graded_tables, is_numbered, read_tables
from forkyard.worlds.database.sqlite.changes import BeforeAndAfter, RowVersions, row_of, select
from forkyard.worlds.database.tables import TableSchema, quote, schema_changes, table_named

_REUSED = "sqlite_forkyard"  # programs leave such names out when they list tables


class _Entry(NamedTuple):
    rowid: Any
    row: Row


def note_reused_numbers(connection: apsw.Connection) -> None:
    """SQLite hands out the numbers of a table's last rows again once they are deleted. No comparison can tell that
    from an update, so a trigger notes it. It writes nothing at any other time."""
    connection.execute("pragma writable_schema = on")
    connection.execute(f"create table if not exists {_REUSED} (id integer primary key, name, number)")
    connection.execute("pragma writable_schema = off")
    query = """select s.name from sqlite_schema s join pragma_table_list t using (name)
               where t.type = 'table' and s.sql not like '%autoincrement%'"""
    reusing = {name for (name,) in connection.execute(query)}
    for table in read_tables(connection).values():
        if table.name in reusing and is_numbered(table):
            name = quote(table.name)
            key = quote(table.key[0])
            trigger = quote(f"_forkyard_{table.name}")
            last = f"(select coalesce(max({key}), 0) from {name})"
            highest, label = connection.execute(f"select cast({last} as integer), quote(?)", (table.name,)).get
            if highest > 0:  # before an insert, a key that SQLite has yet to choose reads as -1
                connection.execute(
                    f"""drop trigger if exists {trigger};
                    create trigger {trigger} before insert on {name} when new.{key} = -1 and {last} < {highest}
                    begin insert into {_REUSED} (name, number) values ({label}, {last} + 1); end"""
                )


def common_roots(connection: apsw.Connection) -> dict[str, tuple[int, int]]:
    """The earlier and later root page of each tree that is defined alike in both states."""
    query = "select name, sql, rootpage from {}.sqlite_schema where type in ('table', 'index')"
    was, now = ({(n, sql): root for n, sql, root in connection.execute(query.format(s))} for s in ("mirror", "main"))
    return {name: (was[name, sql], root) for (name, sql), root in now.items() if (name, sql) in was and root}


def row_changes(states: BeforeAndAfter, trees: ChangedTrees) -> Iterator[RowChange]:
    was, now = graded_tables(states.earlier), graded_tables(states.later)
    yield from schema_changes(*({name: ", ".join(t.types) for name, t in side.items()} for side in (was, now)))
    rowids: dict[str, set[Any]] = {}
    for name, table in now.items():
        if table.search:
            continue
        reused = _reused(states, name)
        holders = [f"{name}_node", table.shadow] if table.shadow else [name]
        alike = was.get(name) == table
        if reused or not alike or not all(map(trees.untouched, holders)):
            ranges = trees.ranges(name) if alike and table.rowid else None
            gone, come = _differing(states, was.get(name), table, reused, ranges)
            rowids[name] = {entry.rowid for entry in (*gone, *come)}
            yield from states.changes(table, _paired(table, gone, come, reused))
    for name, table in now.items():
        index = table.search
        if index and name in was:
            pages = f"{name}_data" if index.module == "fts5" else f"{name}_segdir"
            ours, theirs = f"select * from main.{quote(pages)}", f"select * from mirror.{quote(pages)}"
            differs = f"select exists ({ours} except {theirs}) or exists ({theirs} except {ours})"
            written = not trees.untouched(pages) and states.later.execute(differs).get
            content = table_named(now, index.content)
            touched = rowids.get(content.name, ()) if content else ()
            yield from states.index_changes(table, None if written else (), content, touched)


def _reused(states: BeforeAndAfter, name: str) -> set[int]:
    if not all(side.table_exists("main", _REUSED) for side in (states.earlier, states.later)):
        return set()
    query = f"select number from main.{_REUSED} where name = ? and id not in (select id from mirror.{_REUSED})"
    return {number for (number,) in states.later.execute(query, (name,))}


def _differing(
    states: BeforeAndAfter, was: TableSchema | None, table: TableSchema, reused: set[int], ranges: list[Range] | None
) -> tuple[list[_Entry], list[_Entry]]:
    """The rows of each state that are not the same at the same address in the other. All are within `ranges`."""
    name = quote(table.name)
    columns = list(map(quote, table.types))
    if ranges is not None:
        ranges = [*ranges, *((number, number) for number in reused)]

    def rows(schema: str, within: list[Range] | None) -> str:
        if within is None:
            return f"from {schema}.{name} a not indexed"
        return f"""from json_each('{json.dumps(_merged(within))}') span cross join {schema}.{name} a not indexed
                   on a.{table.rowid} between span.value ->> 0 and span.value ->> 1"""

    def entries(
        schema: str, shape: TableSchema, condition: str = "true", within: list[Range] | None = ranges
    ) -> list[_Entry]:
        cells = [f"a.{shape.rowid}" if shape.rowid else "null"]
        cells += [f"a.{quote(column)}" if column in shape.types else "null" for column in table.types]
        found = select(states.later, cells, f"{rows(schema, within)} where {condition}")
        return [_Entry(rowid, row_of(table, values)) for rowid, *values in found]

    if was is None or (list(was.types), was.key, was.rowid) != (list(table.types), table.key, table.rowid):
        return entries("mirror", was) if was else [], entries("main", table)
    address = [table.rowid] if table.rowid else list(map(quote, table.key))
    same = " and ".join([*(f"b.{c} = a.{c}" for c in address), *(f"a.{c} is b.{c} collate binary" for c in columns)])
    anew = f"or a.{table.rowid} in ({', '.join(map(str, reused))})" if reused else ""
    come = entries("main", table, f"not exists (select 1 from mirror.{name} b where {same}) {anew}")
    if not table.rowid:
        return entries("mirror", table, f"not exists (select 1 from main.{name} b where {same})"), come
    gone = entries("mirror", table, f"a.{table.rowid} in ({', '.join(str(entry.rowid) for entry in come)})", None)
    were, are = (states.later.execute(f"select count(*) {rows(schema, ranges)}").get for schema in ("mirror", "main"))
    if were - len(gone) != are - len(come):  # which spares most calls a second reading of the table
        gone += entries(
            "mirror", table, f"not exists (select 1 from main.{name} b where b.{table.rowid} = a.{table.rowid})"
        )
    return gone, come


def _merged(ranges: list[Range]) -> list[Range]:
    merged: list[Range] = []
    for first, last in sorted(ranges):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(last, merged[-1][1])
        else:
            merged.append((first, last))
    return merged


def _paired(table: TableSchema, gone: list[_Entry], come: list[_Entry], reused: set[int]) -> list[RowVersions]:
    """A rowid that is not the key means little: `vacuum`, `replace` and a delete before an insert all change it."""
    if not is_numbered(table):
        gone, come = _without(gone, come), _without(come, gone)

    def identity(entry: _Entry) -> Hashable:
        key = tuple(entry.row[column] for column in table.key)
        return key if key and None not in key else entry.rowid

    old: dict[Hashable, list[Row]] = defaultdict(list)
    for entry in gone:
        old[identity(entry)].append(entry.row)
    pairs = []
    for entry in come:
        rows = old.get(identity(entry))
        before = rows.pop() if rows else None
        pairs.append(RowVersions(before, entry.row, before is None or entry.rowid in reused))
    return [*(RowVersions(row, None, False) for rows in old.values() for row in rows), *pairs]


def _without(entries: list[_Entry], others: list[_Entry]) -> list[_Entry]:
    spare = Counter(tuple(other.row.values()) for other in others)
    kept = []
    for entry in entries:
        values = tuple(entry.row.values())
        spare[values] -= 1
        if spare[values] < 0:
            kept.append(entry)
    return kept
