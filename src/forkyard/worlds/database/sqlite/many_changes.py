"""Reading very many changed rows straight into blocks, with no object for each."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from forkyard.core.rows import BLOCK_ROWS, PackedRow, RowBlock
from forkyard.worlds.database.sqlite.changes import BeforeAndAfter, row_of, rows_at
from forkyard.worlds.database.tables import TableSchema


def changed_blocks(states: BeforeAndAfter, table: TableSchema, touched: Mapping[int, bool]) -> Iterator[RowBlock]:
    """What `states.changes` gives, in the order of the rowids. `touched` says of each whether it was inserted."""
    rowids = sorted(touched)
    own = list(table.types).index(table.own_key) if table.own_key else None
    counted: set[Any] = set()
    for start in range(0, len(rowids), BLOCK_ROWS):
        some = rowids[start : start + BLOCK_ROWS]
        old, new = (_plain(table, rows_at(side, table, some)) for side in (states.earlier, states.later))
        inserted = [dict(zip(table.types, cells, strict=True)) for rowid, cells in new.items() if touched[rowid]]
        keys = states.new_keys(table, inserted, len(rowids), counted)
        counted = {key.value for key in keys.values() if key.counted} or counted
        rows: list[PackedRow] = []
        for rowid in some:
            before, after = old.get(rowid), new.get(rowid)
            key = keys.get(after[own]) if after and own is not None and touched[rowid] else None
            if before != after or (key and key.counted):
                rows.append((before, after, {"new_key": vars(key)} if key else None))
        if rows:
            yield RowBlock.of(table.name, table.types, rows)


def _plain(table: TableSchema, rows: Mapping[int, Sequence[Any]]) -> Mapping[int, Sequence[Any]]:
    """With cells that JSON can hold. Most need no change, and asking each would double the cost."""
    cells = set(chain.from_iterable(rows.values()))
    if bytes in map(type, cells) or math.inf in cells or -math.inf in cells:
        return {rowid: tuple(row_of(table, values).values()) for rowid, values in rows.items()}
    return rows
