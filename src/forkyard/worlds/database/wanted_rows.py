"""The rows that a task's `result` is to make, and those of them that some SQL has not made yet."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from forkyard.core.rows import Cell, Row, RowChange
from forkyard.worlds.database import origins
from forkyard.worlds.database.columns import Columns
from forkyard.worlds.database.played import written
from forkyard.worlds.database.tables import Column


def new_cells(change: RowChange) -> Row:
    before = change.before
    return {column: value for column, value in (change.after or {}).items() if not before or before[column] != value}


class WantedRows:
    def __init__(
        self,
        columns: Columns,
        graded: Sequence[RowChange],
        changes: Sequence[RowChange],
        steps: Sequence[Sequence[RowChange]],
        now: float,
    ) -> None:
        """`changes` are net, as `graded` are, but of every table. `steps` are those before they were folded."""
        self.columns, self.now = columns, now
        self.ungraded = {change.table for change in changes} - {change.table for change in graded}
        self.wanted = list(_apart(graded, lambda change: change.new_key is not None))
        spare = [change for change in changes if change.table in self.ungraded and change.before is None]
        for change in self.wanted:  # it grows: a graded row cannot do without an ungraded one that it refers to
            self.wanted += [other for other in spare if self.references(change, other) and other not in self.wanted]
        times: dict[Column, set[Cell]] = defaultdict(set)
        for change in (change for step in steps for change in step):
            for name in change.stamped:
                times[change.table, name].add((change.after or {})[name])
        # The grader allows for the time of writing only in a column that got nothing else.
        self.stamps = {column: own for column, own in times.items() if set(written(self.wanted, column)) <= own}

    def references(self, child: RowChange, parent: RowChange) -> list[str]:
        """The columns by which one row comes to refer to another."""
        cells, row = new_cells(child), parent.after or {}
        references = self.columns.tables[child.table].references.items()
        known = ((column, key) for column, (table, key) in references if table == parent.table and key in row)
        return [column for column, key in known if cells.get(column) is not None and cells[column] == row[key]]

    def left_after(self, made: Sequence[RowChange]) -> list[RowChange]:
        """The changes that lead from these to the wanted ones."""
        deleted = {(change.table, str(change.before)) for change in self.wanted if change.after is None}
        made = list(_apart(made, lambda change: (change.table, str(change.before)) in deleted))
        _, lacking, surplus = _paired(self.wanted, made, self._end_of)
        pairs, lacking, surplus = _paired(lacking, surplus, self._row_of)
        left = [
            *lacking,
            *(RowChange(table=want.table, before=got.after, after=want.after) for want, got in pairs),
            *(RowChange(table=change.table, before=change.after, after=change.before) for change in surplus),
        ]
        left = [change for change in left if change.table not in self.ungraded or change.before is None]
        return [change for change in left if change.before is None or change.after is None or self.differing(change)]

    def differing(self, change: RowChange) -> list[str]:
        """The graded columns that an update changes. A time of writing differs from any that was there at the start."""
        before, after = (self._compared(change.table, row or {}) for row in (change.before, change.after))
        fresh = new_cells(change) if change.stamped else {}
        return [c for c in after if before[c] != after[c] or (c in fresh and after[c] == "now")]

    def _end_of(self, change: RowChange) -> Hashable:
        """A new row's key may come out differently, where the database makes it."""
        table = self.columns.tables[change.table]
        free = {table.own_key, *table.generated} if change.before is None else set()
        after = self._compared(change.table, change.after or {})
        return table.name, str(change.before), str({c: value for c, value in after.items() if c not in free})

    def _row_of(self, change: RowChange) -> Hashable:
        key = [change.after[column] for column in self.columns.tables[change.table].key] if change.after else []
        return change.table, str(change.before or key or id(change))

    def _compared(self, table: str, row: Row) -> Row:
        """As it is graded, with one spelling for the time of writing."""
        cells = self.columns.graded(table, row, None)
        for column, value in row.items():
            times = self.stamps.get((table, column), ())
            if times and cells[column] and (value in times or origins.is_about(value, self.now - 1, self.now + 1)):
                cells[column] = "now"
        return {column: value for column, value in cells.items() if column not in self.columns.tables[table].computed}


def _apart(changes: Iterable[RowChange], is_another_row: Callable[[RowChange], bool]) -> Iterator[RowChange]:
    """A new row that took the key of a deleted one is recorded as an update of it."""
    for change in changes:
        if change.before and change.after and is_another_row(change):
            yield RowChange(table=change.table, before=change.before)
            yield change.model_copy(update={"before": None})
        else:
            yield change


def _paired(
    ours: Sequence[RowChange], theirs: Sequence[RowChange], mark: Callable[[RowChange], Hashable]
) -> tuple[list[tuple[RowChange, RowChange]], list[RowChange], list[RowChange]]:
    """Those with the same mark, then the rest of each side."""
    waiting = defaultdict(list)
    for change in theirs:
        waiting[mark(change)].append(change)
    pairs, alone = [], []
    for change in ours:
        alike = waiting[mark(change)]
        if alike:
            pairs.append((change, alike.pop(0)))
        else:
            alone.append(change)
    return pairs, alone, [change for changes in waiting.values() for change in changes]
