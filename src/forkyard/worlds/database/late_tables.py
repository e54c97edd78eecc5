"""Tables and columns that code with its own connection adds in the middle of a call, as on its first use."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from forkyard.core.rows import Row, RowChange
from forkyard.worlds.database.keys import words
from forkyard.worlds.database.tables import DAMAGED, SCHEMA, TableSchema

_DEFINITION = re.compile(r"\b(?:create|alter)\b.*\btable\b|\bselect\b.*\binto\b", re.DOTALL)


def fitted(
    changes: Sequence[RowChange], tables: Mapping[str, TableSchema], arguments: Mapping[str, Any]
) -> Iterator[RowChange]:
    """Changes with the columns that the grader knows. What is written to any other is a row of `(schema)`."""
    for change in changes:
        if change.table == SCHEMA.name:
            if not _is_the_codes_own(change, arguments):
                yield change
        elif change.table in tables:
            table = tables[change.table]
            rows = change.before, change.after
            if all(row is None or row.keys() == table.types.keys() for row in rows):
                yield change
                continue
            before, after = (row and {column: row.get(column) for column in table.types} for row in rows)
            made = tuple(column for column in change.made if column in table.types)
            yield change.model_copy(update={"before": before, "after": after, "made": made})
            before, after = (_rest(table, row) for row in rows)
            if before != after:
                yield RowChange(table=SCHEMA.name, before=before, after=after)


def _is_the_codes_own(change: RowChange, arguments: Mapping[str, Any]) -> bool:
    """Whether it only adds a table or columns, which the agent neither named nor wrote the SQL for."""
    was, now = (set(str(row["columns"]).split(", ")) if row else set() for row in (change.before, change.after))
    if change.after is None or not was <= now or now == {DAMAGED}:
        return False
    added = " ".join(now - was if was else [str(change.after["table"]).rpartition(".")[2]]).casefold()
    parts = {added.replace("_", " "), *added.split(), *re.split("[_ ]", added)}
    return not any(word in parts or _DEFINITION.search(word) for word in words(dict(arguments)))


def _rest(table: TableSchema, row: Row | None) -> Row | None:
    rest = {column: value for column, value in (row or {}).items() if column not in table.types and value is not None}
    if row is None or not rest:
        return None
    key = {column: row.get(column) for column in table.key}
    return {"table": table.name, "columns": json.dumps(key | rest, ensure_ascii=False)}
