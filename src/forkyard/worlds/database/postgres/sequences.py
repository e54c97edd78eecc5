"""Moving sequences past the numbers of rows that were loaded with their own."""

import re
from collections.abc import Collection
from typing import Any

from psycopg import Connection, sql

from forkyard.worlds.database.postgres import catalog
from forkyard.worlds.database.tables import quote

_SEQUENCE = re.compile(r"nextval\s*\(+\s*'((?:[^']|'')+)'", re.IGNORECASE)
_PADDING = re.compile(r"lpad\s*\(.*,\s*(\d+)\s*,|'FM(0+)'", re.IGNORECASE)


def advance(connection: Connection[Any], tables: Collection[str], only_if_stuck: bool = False) -> None:
    """Move each sequence that fills a column of these tables past the rows. A stuck one's next number is in use."""
    for (table, _), sequence, numbers in _uses(connection):
        if table in tables:
            [(last, step)] = connection.execute(
                f"""select case when is_called then last_value else last_value - seqincrement::numeric end, seqincrement
                    from {sequence}, pg_sequence where seqrelid = {_literal(sequence)}::regclass"""
            )
            if not only_if_stuck or connection.execute(f"select from ({numbers}) t where n = {last + step}").rowcount:
                _move(connection, sequence, f"select n from ({numbers}) t where (n - {last}) * {step} > 0")


def reset(connection: Connection[Any], table: str, column: str) -> None:
    """After a column's values were replaced: its sequence forgets how far the old ones went."""
    uses = _uses(connection)
    for sequence in {sequence for place, sequence, _ in uses if place == (table, column)}:
        _move(connection, sequence, " union all ".join(numbers for _, other, numbers in uses if other == sequence))


def _move(connection: Connection[Any], sequence: str, numbers: str) -> None:
    connection.execute(
        f"""select setval(seqrelid, (case when seqincrement > 0 then max(n) else min(n) end)::bigint)
            from ({numbers}) t join pg_sequence on seqrelid = {_literal(sequence)}::regclass
            where n between seqmin and seqmax group by seqrelid, seqincrement"""
    )


def _uses(connection: Connection[Any]) -> list[tuple[tuple[str, str], str, str]]:
    """Each column, a sequence that fills it, and a query for the numbers that it holds: `INV-0042` holds 42."""
    names = catalog.quoted_names(connection)
    tables = catalog.read_tables(connection)
    found = []
    for (table, column), filler in catalog.fillers(connection).items():
        for name in set(_SEQUENCE.findall(filler)):
            [(sequence,)] = connection.execute("select to_regclass(%s)::text", (name.replace("''", "'"),))
            padding = _PADDING.search(filler)
            width = int(padding[1] or len(padding[2])) if padding else 18
            is_number = tables[table].types[column] in ("SMALLINT", "INTEGER", "BIGINT", "NUMERIC")
            cell = quote(column) if is_number else rf"substring({quote(column)}::text from '(\d{{1,{width}}})\D*$')"
            if sequence:
                found.append(((table, column), sequence, f"select {cell}::numeric as n from {names[table]}"))
    return found


def _literal(text: str) -> str:
    return sql.Literal(text).as_string()
