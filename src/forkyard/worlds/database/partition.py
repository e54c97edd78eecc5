"""Dividing very many changed rows into parts, each of which fits in memory and can be netted or graded alone."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence, Set
from itertools import chain, pairwise
from operator import itemgetter
from typing import Any

from forkyard.core.rows import (
    BLOCK_ROWS,
    MANY_ROWS,
    Cell,
    PackedChanges,
    PackedRow,
    RowBlock,
    RowChange,
    growth_of,
    has_generated,
)
from forkyard.worlds.database.columns import Columns, rounded

Blocks = Sequence[RowBlock]
Sides = tuple[Sequence[RowChange], Sequence[RowChange]]
_PART_ROWS = 50_000


class Indivisible(Exception):
    """The rows can be graded only all at once."""


def chains(earlier: Blocks, later: Blocks) -> Iterator[Sides]:
    """Two steps in parts, such that a row which the later one changed again is in the same part of both."""
    count = 1 + sum(block.count for block in (*earlier, *later)) // _PART_ROWS
    parts = _dealt(earlier, count, lambda row: row[1] or row[0]), _dealt(later, count, lambda row: row[0] or row[1])
    for first, second in zip(*parts, strict=True):
        yield _unpacked(first), _unpacked(second)


def _dealt(blocks: Blocks, count: int, cells_of: Callable[[PackedRow], Sequence[Cell] | None]) -> list[list[RowBlock]]:
    parts: list[list[RowBlock]] = [[] for _ in range(count)]
    for block in blocks:
        hands: list[list[PackedRow]] = [[] for _ in parts]
        for row in block.rows():
            hands[_number(cells_of(row) or ()) % count].append(row)
        for part, hand in zip(parts, hands, strict=True):
            if hand:
                part.append(RowBlock.of(block.table, block.columns, hand))
    return parts


def _unpacked(blocks: Blocks) -> list[RowChange]:
    return list(PackedChanges(blocks=tuple(blocks)))


def unshared(one: Blocks, other: Blocks) -> Sides:
    """The rows of each side that the other does not have, cell for cell."""

    def only(ours: Blocks, theirs: Blocks) -> list[RowChange]:
        known = {hash(repr((block.table, row))) for block in theirs for row in block.rows()}
        rows = ((b, [row for row in b.rows() if hash(repr((b.table, row))) not in known]) for b in ours)
        return [change for block, some in rows for change in block.unpacked(some)]

    shared = set(one).intersection(other)
    one, other = ([block for block in side if block not in shared] for side in (one, other))
    return only(one, other), only(other, one)


def _graded(cell: Cell) -> Cell:
    return rounded(cell) if isinstance(cell, float) else cell


def _number(cells: Sequence[Cell]) -> int:
    """The same in every process, and for cells that are graded as equal."""
    return zlib.crc32(repr(list(map(_graded, cells))).encode())


def comparable_parts(expected: Blocks, actual: Blocks, columns: Columns) -> Iterator[Sides]:
    """Both sides in parts. They differ if some part does. If none does they are the same, or Indivisible is raised.

    Rows that could be graded as equal share a part. Those with generated values are in every part, for others may
    refer to them. The first part is small, as a wrong call most often shows in any.
    """
    sides = expected, actual
    if sum(block.generated for block in chain(*sides)) > MANY_ROWS:
        yield from _unequal_growth(expected, actual, columns)
        raise Indivisible
    generated = [
        [c for b in side if b.generated for c in b.unpacked(filter(has_generated, b.rows()))] for side in sides
    ]
    rows = (row for change in chain(*generated) for row in (change.before, change.after) if row)
    arbitrary = {_graded(cell) for row in rows for cell in row.values()}
    for wanted, done in _parts(expected, actual, columns, arbitrary):
        yield [*generated[0], *wanted], [*generated[1], *done]
    if any(count > 1 for count in Counter(change.table for change in generated[0]).values()):
        raise Indivisible  # if two new rows are alike, each part may have paired them in its own way


def _unequal_growth(expected: Blocks, actual: Blocks, columns: Columns) -> Iterator[Sides]:
    """A table that ends with another number of rows is wrong whatever its keys mean, so they are taken as they are."""
    wanted, done = (growth_of(PackedChanges(blocks=tuple(side))) for side in (expected, actual))
    unequal = [[block for block in side if wanted[block.table] != done[block.table]] for side in (expected, actual)]
    yield from _parts(unequal[0], unequal[1], columns, None)


def _parts(expected: Blocks, actual: Blocks, columns: Columns, arbitrary: Set[Cell] | None) -> Iterator[Sides]:
    """Without the rows that have generated values. If `arbitrary` is None, with them, as plain rows."""
    count = 1 + sum(block.count for block in (*expected, *actual)) // BLOCK_ROWS
    for start, stop in pairwise([0, *range(1, count, _PART_ROWS // BLOCK_ROWS), count]):
        wanted, done = (
            [change for block in side for change in _chosen(block, columns, arbitrary, range(start, stop), count)]
            for side in (expected, actual)
        )
        yield wanted, done


def _chosen(
    block: RowBlock, columns: Columns, arbitrary: Set[Cell] | None, part: range, count: int
) -> Iterator[RowChange]:
    table = columns.tables[block.table]
    places = [block.columns.index(name) for name in table.key or block.columns if columns.is_literal(table.name, name)]
    if not places:
        raise Indivisible
    naming: Callable[[Any], Any] = itemgetter(*places)
    unsure = arbitrary or ()

    def belongs(name: Any) -> bool:
        if type(name) is int and name not in unsure:  # the commonest case, and by far the quickest
            return name // BLOCK_ROWS % count in part
        # An arbitrary value may stand for another, or name the same row as one that is in every part.
        cells = [None if cell in unsure else cell for cell in map(_graded, name if len(places) > 1 else [name])]
        if unsure and cells.count(None) == len(cells):
            return True
        return belongs(cells[0]) if len(cells) == 1 and type(cells[0]) is int else _number(cells) % count in part

    def halves() -> Iterator[PackedRow]:
        for row in block.rows():
            before, after, more = row
            if more and arbitrary is not None and has_generated(row):
                continue
            name = naming(before or after)
            if before and after and name != naming(after):
                if columns.is_relaxed(table.name):  # its new cells are graded by its old ones
                    raise Indivisible
                before, after = before if belongs(name) else None, after if belongs(naming(after)) else None
                if before or after:
                    yield before, after, None
            elif belongs(name):
                yield before, after, None

    return block.unpacked(halves())
