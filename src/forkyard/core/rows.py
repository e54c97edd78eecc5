"""The rows that a call changed. Where they are many, they are packed, and unpacked only as they are read."""

import json
import zlib
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby, islice
from typing import Annotated, Any, Self

from pydantic import Field

from forkyard.core.records import Record, rare

Cell = int | float | str | None
Row = dict[str, Cell]
# A changed row in a block: its cells before, its cells after, and any other fields of its RowChange.
PackedRow = tuple[Sequence[Cell] | None, Sequence[Cell] | None, dict[str, Any] | None]
MANY_ROWS = 5000
BLOCK_ROWS = 1000


class NewKey(Record):
    """The key of an inserted row, with the evidence on whether it means anything."""

    value: Cell
    counted: bool  # it is the table's next number
    given: bool  # it is one of the call's arguments


class RowChange(Record):
    table: str
    before: Row | None = None
    after: Row | None = None
    new_key: NewKey | None = None
    made: tuple[str, ...] = ()  # an inserted row's other generated columns, unless the call gave their values
    stamped: tuple[str, ...] = rare(())  # columns in which an application wrote the time of writing


class RowBlock(Record):
    """Some changed rows of one table."""

    table: str
    columns: tuple[str, ...]
    count: int
    growth: int  # rows inserted, less rows deleted
    generated: int  # rows with a `new_key` or with `made`
    data: str  # a list of PackedRow as JSON, compressed with zlib, in Base64

    @classmethod
    def of(cls, table: str, columns: Iterable[str], rows: Sequence[PackedRow]) -> Self:
        return cls(
            table=table,
            columns=tuple(columns),
            count=len(rows),
            growth=sum((before is None) - (after is None) for before, after, _ in rows),
            generated=sum(map(has_generated, rows)),
            data=b64encode(zlib.compress(json.dumps(rows, separators=(",", ":")).encode(), 1)).decode(),
        )

    def rows(self) -> list[PackedRow]:
        rows: list[PackedRow] = json.loads(zlib.decompress(b64decode(self.data)))
        return rows

    def unpacked(self, rows: Iterable[PackedRow]) -> Iterator[RowChange]:
        for *sides, more in rows:
            before, after = (dict(zip(self.columns, cells, strict=True)) if cells else None for cells in sides)
            yield RowChange(table=self.table, before=before, after=after, **more or {})


def has_generated(row: PackedRow) -> bool:
    return bool(row[2] and ("new_key" in row[2] or "made" in row[2]))


class PackedChanges(Record, Sequence[RowChange]):
    """It reads like a tuple of RowChange, at a hundredth of the memory."""

    blocks: tuple[RowBlock, ...]

    def __len__(self) -> int:
        return sum(block.count for block in self.blocks)

    def __iter__(self) -> Iterator[RowChange]:  # type: ignore[override]
        for block in self.blocks:
            yield from block.unpacked(block.rows())

    def __reversed__(self) -> Iterator[RowChange]:
        for block in reversed(self.blocks):
            yield from block.unpacked(reversed(block.rows()))

    def __getitem__(self, place: Any) -> Any:
        numbers = range(len(self))[place]
        if isinstance(numbers, int):
            return next(islice(self, numbers, None))
        return tuple(islice(self, numbers.start, numbers.stop, numbers.step))


Changes = Annotated[PackedChanges | tuple[RowChange, ...], Field(union_mode="left_to_right")]


def blocks_of(changes: Iterable[RowChange]) -> Iterator[RowBlock]:
    if isinstance(changes, PackedChanges):
        yield from changes.blocks
        return
    for (table, *columns), alike in groupby(changes, lambda c: (c.table, *(c.before or c.after or ()))):
        while some := list(islice(alike, BLOCK_ROWS)):
            yield RowBlock.of(table, columns, [_packed_row(change, columns) for change in some])


def _packed_row(change: RowChange, columns: Sequence[str]) -> PackedRow:
    before, after = ([row[name] for name in columns] if row else None for row in (change.before, change.after))
    return before, after, change.model_dump(exclude={"table", "before", "after"}, exclude_defaults=True) or None


def from_blocks(blocks: Iterable[RowBlock]) -> Changes:
    changes = PackedChanges(blocks=tuple(blocks))
    return changes if len(changes) > MANY_ROWS else tuple(changes)


def compact(changes: Iterable[RowChange]) -> Changes:
    """Packed if they are many. A change's two rows must have the same columns."""
    if isinstance(changes, PackedChanges):
        return changes
    rest = iter(changes)
    first = tuple(islice(rest, MANY_ROWS + 1))
    return first if len(first) <= MANY_ROWS else from_blocks(blocks_of(chain(first, rest)))


def joined(parts: Iterable[Sequence[RowChange]]) -> Changes:
    parts = list(parts)
    if any(isinstance(part, PackedChanges) for part in parts):
        return from_blocks(chain.from_iterable(map(blocks_of, parts)))
    return tuple(chain.from_iterable(parts))


def tables_of(changes: Sequence[RowChange]) -> list[str]:
    return list(dict.fromkeys(one.table for one in (changes.blocks if isinstance(changes, PackedChanges) else changes)))


def growth_of(changes: Sequence[RowChange]) -> Counter[str]:
    """For each table, the rows inserted less the rows deleted."""
    growth = Counter[str]()
    for one in changes.blocks if isinstance(changes, PackedChanges) else changes:
        growth[one.table] += one.growth if isinstance(one, RowBlock) else bool(one.after) - bool(one.before)
    return growth


def in_tables(changes: Sequence[RowChange], wanted: Callable[[str], bool]) -> Changes:
    if isinstance(changes, PackedChanges):
        return from_blocks(block for block in changes.blocks if wanted(block.table))
    return tuple(change for change in changes if wanted(change.table))


def with_new_keys(changes: Sequence[RowChange]) -> Iterator[RowChange]:
    if isinstance(changes, PackedChanges):
        changes = PackedChanges(blocks=tuple(block for block in changes.blocks if block.generated))
    return (change for change in changes if change.new_key)


def sample(changes: Sequence[RowChange]) -> Sequence[RowChange]:
    """All of a few. Of many, a block of each table for each kind of change. It is for evidence, never for a verdict."""
    if not isinstance(changes, PackedChanges):
        return changes
    first: dict[tuple[str, bool, bool], RowBlock] = {}
    for block in changes.blocks:
        first.setdefault((block.table, block.generated > 0, block.growth < 0), block)
    return tuple(PackedChanges(blocks=tuple(first.values())))
