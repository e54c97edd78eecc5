"""Reading rows back from a full-text table that keeps no text: each is the words that its columns are indexed under."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

import apsw

from forkyard.core.rows import Row
from forkyard.worlds.database.sqlite.catalog import STATE
from forkyard.worlds.database.tables import SearchIndex, TableSchema, quote

_AMONG = "in (select value from json_each(?))"


def reindexed(earlier: apsw.Connection, later: apsw.Connection, name: str, index: SearchIndex) -> set[int]:
    """The rows whose words differ, however the two indexes are laid out."""
    was, now = (
        dict(
            side.execute(
                f"""select cast(term as blob), group_concat(doc || ' ' || hex(col) || ' ' || coalesce(offset, ''))
                    from {_postings(side, "main", name, index)} group by term"""
            )
        )
        for side in (earlier, later)
    )
    changed = set()
    for term in was.keys() | now.keys():
        old = was.get(term, "")
        new = now.get(term, "")
        if old != new:
            changed |= {int(entry.split()[0]) for entry in set(old.split(",")) ^ set(new.split(",")) if entry}
    return changed


def content_numbers(
    connection: apsw.Connection, content: TableSchema, index: SearchIndex, rowids: Collection[int]
) -> set[int]:
    """What the index calls these rows of the table behind it."""
    query = f"select {quote(index.content_rowid)} from main.{quote(content.name)} where {content.rowid} {_AMONG}"
    return {number for (number,) in connection.execute(query, (json.dumps(list(rowids)),)) if isinstance(number, int)}


def read(connection: apsw.Connection, name: str, index: SearchIndex, numbers: Collection[int]) -> dict[int, Row]:
    """An index over another table has a row only where it is out of step with that, whose rows are graded already."""
    chosen = json.dumps(list(numbers))
    rows = _words(connection, "main", name, index, chosen)
    if not index.content:
        return rows
    columns = ", ".join(map(quote, index.columns))
    number = quote(index.content_rowid)
    connection.execute(
        f"""create virtual table temp._forkyard_like using {index.module}({index.like});
            insert into temp._forkyard_like (rowid, {columns})
            select {number}, {columns} from main.{quote(index.content)} where {number} {_AMONG}""",
        (chosen,),
    )
    due = _words(connection, "temp", "_forkyard_like", index, chosen)
    connection.execute("drop table temp._forkyard_like")
    return {
        n: {"rowid": n, **dict.fromkeys(index.columns), **rows.get(n, {}), STATE: f"out of step with {index.content}"}
        for n in numbers
        if rows.get(n) != due.get(n)
    }


def _words(connection: apsw.Connection, schema: str, name: str, index: SearchIndex, chosen: str) -> dict[int, Row]:
    found: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    query = f"""select doc, col, cast(term as blob) from {_postings(connection, schema, name, index)}
                where +doc {_AMONG} order by offset, term"""
    entries: Iterator[Any] = connection.execute(query, (chosen,))
    for number, column, term in entries:
        found[number][column or index.columns[0]].append(term.decode(errors="replace"))  # `detail=none` has no columns
    return {
        number: {"rowid": number, **{column: " ".join(words[column]) or None for column in index.columns}}
        for number, words in found.items()
    }


def _postings(connection: apsw.Connection, schema: str, name: str, index: SearchIndex) -> str:
    """A table of term, doc, col and offset."""
    connection.execute("drop table if exists temp._forkyard_terms")
    create = "create virtual table temp._forkyard_terms using"
    if index.module == "fts5":
        connection.execute(f"{create} fts5vocab({schema}, {quote(name)}, instance)")
        return "temp._forkyard_terms"
    connection.execute(f"{create} fts4aux({schema}, {quote(name)})")  # it lists no rows, so each term is searched for
    searches = (
        f"""select t.term, f.docid as doc, '{column.replace("'", "''")}' as col, 0 as offset
            from temp._forkyard_terms t cross join {schema}.{quote(name)} f
            where t.col = {number} and f.{quote(column)} match '"' || t.term || '"'"""
        for number, column in enumerate(index.columns)
    )
    return f"({' union all '.join(searches)})"
