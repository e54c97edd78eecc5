"""Writing a task's `result` from the rows that an episode changed.

No record says which rows a trigger or a cascade made. So the SQL grows by one table's inserts, updates or deletes
at a time, and is tried on a copy after each, to see which rows are still to be written.
"""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from forkyard.core.episodes import Episode
from forkyard.core.errors import CheckFailed, PermanentError
from forkyard.core.messages import ToolCall
from forkyard.core.rows import Cell, RowChange
from forkyard.worlds.database import lending, origins
from forkyard.worlds.database.columns import Columns
from forkyard.worlds.database.grader import net_changes
from forkyard.worlds.database.statements import Statements, is_hashed
from forkyard.worlds.database.tables import SCHEMA
from forkyard.worlds.database.tasks import DatabaseTask
from forkyard.worlds.database.wanted_rows import WantedRows, new_cells
from forkyard.worlds.database.world import DatabaseWorld, TaskStart

log = logging.getLogger("forkyard")
MAX_ROWS = 1000
_NOT_FOUND = "no SQL was found that makes the episode's rows, so write its result by hand"
_VERBS = ("insert", "update", "delete")


class _Batch(NamedTuple):
    verb: str
    table: str


def _batch_of(change: RowChange) -> _Batch:
    return _Batch("insert" if change.before is None else "delete" if change.after is None else "update", change.table)


async def result_of(world: DatabaseWorld, task: DatabaseTask, episode: Episode) -> str:
    """Empty if no graded row changed."""
    steps = [exchange.changes for exchange in episode.exchanges]
    if not episode.own_tools:
        now = world.host.settings.now.timestamp()
        given = [e.action.arguments if isinstance(e.action, ToolCall) else {} for e in episode.exchanges]
        steps = [
            tuple(lending.with_stamps(change, arguments, now, time.time()) for change in step)
            for step, arguments in zip(steps, given, strict=True)
        ]
    changes = [change for change in net_changes(steps) if change.before != change.after]
    async with world.instance(task, TaskStart(world.host.backend.base, task.setup)) as instance:
        graded = instance.graded(changes)
    _refuse_unwritable(graded, world.columns)
    _warn_of_chance(graded, world.columns)
    rows = WantedRows(world.columns, graded, changes, steps, world.host.settings.now.timestamp())
    writer = _Writer(world, task, rows)
    while (lines := await writer.in_present_order()) is None:
        pass
    return "".join(f"{line}\n" for line in lines)


def _refuse_unwritable(changes: Sequence[RowChange], columns: Columns) -> None:
    if len(changes) > MAX_ROWS:
        raise CheckFailed(f"the episode changed more rows than the limit of {MAX_ROWS:,}; write its result by hand")
    for change in changes:
        table = columns.tables.get(change.table)
        if not table or table is SCHEMA or set(change.after or change.before or ()) != set(table.types):
            raise CheckFailed("the episode met or made other tables or columns than the world's schema has")
        for column, value in new_cells(change).items():
            if is_hashed(value, table.types[column]) and (table.name, column) not in columns.ignore:
                raise CheckFailed(f"only a hash is recorded of {table.name}.{column}, a long blob; `ignore` it")


def _warn_of_chance(changes: Sequence[RowChange], columns: Columns) -> None:
    random = set()
    for change in changes:
        table = columns.tables[change.table]
        followed = {*table.key, *table.references, *table.generated}
        random |= {(table.name, c) for c, v in new_cells(change).items() if origins.is_uuid(v) and c not in followed}
    for name, column in sorted(random - columns.ignore):
        log.warning("%s.%s looks random. If it is, `ignore` it, or no other attempt will pass", name, column)


class _Writer:
    def __init__(self, world: DatabaseWorld, task: DatabaseTask, rows: WantedRows) -> None:
        self.world, self.task, self.rows, self.tables = world, task, rows, world.columns.tables
        self.shifts: dict[_Batch, int] = {}  # -1 for one that must come early, 1 for one that must wait

    async def in_present_order(self) -> list[str] | None:
        """The statements, or None if a batch has been shifted. That happens to each at most once."""
        lines: list[str] = []
        done: list[_Batch] = []
        left = self.rows.left_after([])
        while left:
            batches, errors = sorted({*map(_batch_of, left)}, key=self._rank), []
            for batch in batches:
                if done.count(batch) > 2:
                    raise CheckFailed(f"{_NOT_FOUND}: the rows of {batch.table} do not stay as they are written")
                try:
                    lines, left = await self._with_batch(lines, batch, left)
                    break
                except PermanentError as error:  # a constraint may hold once another batch has run
                    errors.append(str(error))
            else:
                if done and self._shift(batches, -1):
                    return None
                raise CheckFailed(f"{_NOT_FOUND}: {errors[0]}")
            # A trigger may have added to rows that were written already, or changed them again.
            undone = {new.table for new in map(_batch_of, left) if new not in batches} - {batch.table}
            if self._shift([earlier for earlier in done if earlier.table in undone], 1):
                return None
            done.append(batch)
        # `on delete set null` may do again what an update did before it.
        fewer = [line for line in lines if not (line.startswith("update ") and " = null where " in line)]
        with suppress(PermanentError):
            if fewer != lines and not await self._left_after(fewer):
                return fewer
        return lines

    def _shift(self, batches: Sequence[_Batch], direction: int) -> bool:
        new = {batch: direction for batch in batches if batch not in self.shifts}
        self.shifts |= new
        return bool(new)

    def _rank(self, batch: _Batch) -> tuple[int, int, int, str]:
        """Parents come first. For deletes too, so that a cascade has its turn."""
        return self.shifts.get(batch, 0), _VERBS.index(batch.verb), len(self._ancestors(batch.table)), batch.table

    def _ancestors(self, table: str) -> list[str]:
        """Itself, and those that it refers to at any remove."""
        found = [table]
        for name in found:
            found += {parent for parent, _ in self.tables[name].references.values() if parent in self.tables} - {*found}
        return found

    async def _with_batch(
        self, lines: list[str], batch: _Batch, left: Sequence[RowChange]
    ) -> tuple[list[str], list[RowChange]]:
        """The longer SQL, and what is left after it."""
        own = [change for change in left if _batch_of(change) == batch]
        longer = [*lines, *self._statements(own, left, set())]
        still = await self._left_after(longer)
        again = [change for change in still if _batch_of(change) == batch]
        if batch.verb == "update" and again:  # a trigger counts in these columns, as for a row's version
            counted = {column for change in again for column in self.rows.differing(change)}
            longer = [*lines, *self._statements(own, left, counted)]
            still = await self._left_after(longer)
        return longer, still

    async def _left_after(self, lines: Sequence[str]) -> list[RowChange]:
        async with self.world.instance(self.task, TaskStart(self.world.host.backend.base, self.task.setup)) as instance:
            made = await instance.copy.run_result("\n".join(lines)) if lines else ()
            counted = {change.table for change in (*instance.graded(made), *self.rows.wanted)}
            return self.rows.left_after([change for change in made if change.table in counted])

    def _statements(self, own: Sequence[RowChange], left: Sequence[RowChange], skipped: set[str]) -> Iterator[str]:
        table = self.tables[own[0].table]
        spelling = Statements(self.world.host.settings.is_postgres)
        in_a_circle = [parent for parent, _ in table.references.values() if parent in self.tables]
        in_a_circle = [parent for parent in in_a_circle if table.name in self._ancestors(parent)]
        unborn = [change for change in left if change.before is None and change.table in in_a_circle]
        unwritten = {*self._filled_by_the_database(own), *table.computed}
        for change in sorted(own, key=lambda one: [_order((one.before or one.after or {})[c]) for c in table.key]):
            unborn = [other for other in unborn if other is not change]
            after = change.after
            if after and change.before:
                after = {column: after[column] for column in self.rows.differing(change) if column not in skipped}
                if not after:
                    continue
            elif after:  # a row that refers to a later one gets that reference by an update
                later = {column: None for other in unborn for column in self.rows.references(change, other)}
                after = {column: value for column, value in (after | later).items() if column not in unwritten}
            stamped = tuple(
                c for c, value in (after or {}).items() if value in self.rows.stamps.get((table.name, c), ())
            )
            yield spelling.of(table, change.model_copy(update={"after": after, "stamped": stamped}))

    def _filled_by_the_database(self, own: Sequence[RowChange]) -> set[str]:
        """The generated columns of new rows, unless another row may name them. The SQL then outlasts more data."""
        table = self.tables[own[0].table]
        key = table.own_key or ""
        filled = {column for column in table.generated if all(column in change.made for change in own)}
        counts = key in table.generated or (table.rowid and table.types.get(key) == "INTEGER")
        if counts and all(c.new_key and c.new_key.counted and not c.new_key.given for c in own):
            filled.add(key)
        named = {to for change in self.rows.wanted for to in self.tables[change.table].references.values()}
        return {column for column in filled if (table.name, column) not in named | self.world.columns.natural_keys}


def _order(value: Cell) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (0, str(value))
