"""Naming a changed row, and setting out its columns."""

import json
from os.path import commonprefix

from forkyard.core.episodes import Difference, Episode, describe_change
from forkyard.core.rows import Row, RowChange
from forkyard.core.text import shorten

Keys = dict[str, tuple[str, ...]]  # by table


def spelt(value: object) -> str:
    """A cell that holds JSON, as a world's state does, is not quoted a second time."""
    nested = isinstance(value, str) and value.startswith(('{"', "[{", '["'))
    return str(value) if nested else json.dumps(value, ensure_ascii=False)


def row_name(table: str, key: Row) -> str:
    parts = [
        shorten(spelt(value), 60) if column == "(key)" else f"{column} = {shorten(spelt(value), 60)}"
        for column, value in key.items()
        if value is not None
    ]
    return f"{table} ({', '.join(parts)})" if parts else f"a row of {table}"


def mistake(difference: Difference) -> str:
    """What the agent did to the row. The values are left to the table below it."""
    if difference.columns:
        return describe_change(difference.kind, row_name(difference.table, difference.key), difference.columns)
    return shorten(difference.model_copy(update={"paths": ()}).summary.replace("(key)=", ""), 160)


def keys_in(episode: Episode) -> Keys:
    """Those that its verdict shows, for a run that does not have its tables' keys."""
    differences = episode.verdict.differences if episode.verdict else ()
    return {one.table: tuple(one.key) for one in differences if one.key}


def key_of(change: RowChange, keys: Keys) -> Row:
    """Where the table has none that is known, `id` or the first column stands for it."""
    row = change.before or change.after or {}
    key = [column for column in keys.get(change.table, ()) if column in row]
    return {column: row[column] for column in key or (["id"] if "id" in row else list(row)[:1])}


def differing(before: Row, after: Row) -> tuple[str, ...]:
    return tuple(name for name, value in after.items() if before.get(name) != value)


def excerpt(value: object, first: object, second: object) -> str:
    """One of two values that differ; if it is long, from just before they do."""
    text, alike = spelt(value), len(commonprefix([spelt(first), spelt(second)]))  # noqa: RUF071
    return shorten(text if alike < 300 else f"...{text[alike - 100 :]}", 2000)
