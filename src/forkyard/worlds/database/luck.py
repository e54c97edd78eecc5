"""Telling an agent's mistakes from chance, by playing the solution again. Only an attempt that differs needs it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence, Set
from datetime import UTC, datetime

from forkyard.core.episodes import Cell, Difference, RowChange, Verdict
from forkyard.core.errors import PermanentError
from forkyard.worlds.database import keys, masks, origins
from forkyard.worlds.database.columns import Columns
from forkyard.worlds.database.grader import differences
from forkyard.worlds.database.masks import Column, Mask
from forkyard.worlds.database.played import Made, PlayedCalls, written

Solve = Callable[[Sequence[str]], Awaitable[PlayedCalls]]  # plays the solution with these seeds for its calls


class Luck:
    """What is known of chance in one task."""

    def __init__(
        self, solution: PlayedCalls, varying: Set[str], columns: Columns, solve: Solve, real_clock: bool
    ) -> None:
        self.solution, self.varying, self.columns = solution, set(varying), columns
        self.solve, self.real_clock = solve, real_clock
        self.masks: dict[Column, Mask] = {}
        self.unseeded: set[Column] = set()  # those that differ even under the same seeds
        self.unexplained: Sequence[Difference] = ()
        self._solved_at, self._studied, self._lock = time.monotonic(), False, asyncio.Lock()

    async def differences(self, attempt: PlayedCalls) -> list[Difference]:
        """Raises PermanentError where they may be nothing but the solution's differences from itself."""
        found = self._compare(self.solution, attempt, {})
        if not found or not self._comes_close(attempt):
            return found
        async with self._lock:
            if not self._studied and not self.real_clock:
                await self._study()
            # A real clock may have moved on to another second, minute or day since the last play.
            if self._may_be_the_clock(self._compare(self.solution, attempt, self.masks)):
                await asyncio.sleep(self._solved_at + 1.1 - time.monotonic())
                await self._study()
        found = await self._beyond_chance(attempt)
        if found and attempt.same_calls(self.solution):
            self.unexplained = found
        if found and self.unexplained:
            reason = Verdict(differences=tuple(self.unexplained)).reason
            raise PermanentError(
                f"the solution is not repeatable, so this attempt has no score: {reason}. "
                "List the column under `ignore`, or grade the task with `expect`"
            )
        return found

    def alike(self, one: PlayedCalls, other: PlayedCalls) -> bool:
        return not self._compare(one, other, self.masks)

    def _comes_close(self, attempt: PlayedCalls) -> bool:
        wanted, made = self.solution.writes, {one.call.name for one in attempt.calls}
        same_tables = {c.table for c in attempt.changes} == {c.table for c in self.solution.changes}
        same_tools = bool(wanted) and all(one.call.name in made for one in wanted)
        return same_tables or same_tools or attempt.same_calls(self.solution)

    def _may_be_the_clock(self, found: Sequence[Difference]) -> bool:
        """Even Python can come by the real time, from another program or a driver that is not pinned."""
        today = datetime.now(UTC).date().isoformat()
        cells = [(d.table, name, value) for d in found for name, value in (d.actual or {}).items() if name in d.columns]
        return bool(found) and (
            self.real_clock
            or any((table, name) in self.columns.stamps or today in str(value) for table, name, value in cells)
            or any(isinstance(value, int | float) and abs(value - time.time()) < 86_400 for _, _, value in cells)
        )

    async def _study(self) -> None:
        seeds = self.solution.seeds
        second = await self.solve([f"{seed}, again" for seed in seeds])
        if self._learn(second, self.masks):
            again, unseeded = await self.solve(seeds), dict[Column, Mask]()
            self._learn(again, unseeded)
            self._learn(again, self.masks)
            self.unseeded |= unseeded.keys() | (self.masks.keys() if self.real_clock else set())
            self.unexplained = self._compare(self.solution, again, self.masks)
        self._studied = True

    def _learn(self, other: PlayedCalls, into: dict[Column, Mask]) -> bool:
        """Whether the two plays differ."""
        if not other.accepted:  # it may name a value that only its own seeds make
            return True
        self.varying |= keys.varying(made.exchange for made in (*self.solution.calls, *other.calls))
        new = {change.new_key.value for change in (*self.solution.changes, *other.changes) if change.new_key}
        found = self._compare(self.solution, other, {})
        masks.learn(found, new, into)
        for column, mask in into.items():
            ours, theirs = (set(self._graded(played.changes, column)) for played in (self.solution, other))
            mask.steady = ours & theirs if ours != theirs else mask.steady
        return bool(found)

    async def _beyond_chance(self, attempt: PlayedCalls) -> list[Difference]:
        expected, seeds = self.solution, self.solution.seeds_from(attempt)
        if seeds != expected.seeds and (lucky := await self.solve(seeds)).accepted:
            expected = lucky
        found = self._compare(expected, attempt, {})
        if not found or not self.masks:
            return found
        found = self._compare(expected, attempt, self.masks)
        if found:
            return found
        # Only the parts that chance fills differ. Arguments may go into those too, as a password does into its hash.
        judged = {column: await self._only_chance(attempt, column) for column in list(self.masks)}
        found = self._compare(expected, attempt, {c: self.masks[c] for c in judged if judged[c] is not False})
        if not found and (unknown := [".".join(column) for column in judged if judged[column] is None]):
            raise PermanentError(
                f"this attempt has no score: its arguments differ from the solution's, and {unknown[0]}, which may "
                "hold them, comes out differently each time. List it under `ignore`, or grade the task with `expect`"
            )
        return found

    async def _only_chance(self, attempt: PlayedCalls, column: Column) -> bool | None:
        """None if it cannot be told."""
        answers = []
        for made in attempt.authors(column):
            draws = self._draws(made, column)
            if all(map(origins.is_uuid, draws)) or (place := self.solution.counterpart(made, column)) is None:
                continue
            if column in self.unseeded:
                answers.append(origins.is_innocent(made, attempt, self.solution, column))
                continue
            # Under one seed, chance alone gives the same values, though one call may draw more of them.
            seeds = [made.seed if n == place else f"{seed}, again" for n, seed in enumerate(self.solution.seeds)]
            theirs = self._draws((await self.solve(seeds)).calls[place], column)
            answers.append(bool(theirs) and (draws <= theirs or theirs <= draws))
        return False if False in answers else None if None in answers else True

    def _compare(self, expected: PlayedCalls, actual: PlayedCalls, masks: dict[Column, Mask]) -> list[Difference]:
        if expected.changes == actual.changes:
            return []
        stamps = {
            column
            for column in (self.columns.stamps if self.real_clock else ())
            if not (origins.is_given(expected, column) or origins.is_given(actual, column))
            and all(origins.is_innocent(made, actual, expected, column) for made in actual.authors(column))
        }
        return differences(expected.changes, actual.changes, self.columns.relaxed(stamps, masks), self.varying)

    def _graded(self, changes: Sequence[RowChange], column: Column) -> list[Cell]:
        table, name = column
        return [self.columns.graded(table, {name: value}, None)[name] for value in written(changes, column)]

    def _draws(self, made: Made, column: Column) -> set[Cell]:
        values = self._graded(made.exchange.changes, column)
        return {part for value in values for part in self.masks[column].split(value)[1]}
