"""Telling an agent's mistakes from chance, by playing the solution again. Only an attempt that differs needs it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence, Set
from datetime import UTC, datetime

from forkyard.core.episodes import Difference, Verdict
from forkyard.core.errors import PermanentError
from forkyard.core.rows import MANY_ROWS, Cell, RowChange, tables_of, with_new_keys
from forkyard.worlds.database import keys, origins, random_parts
from forkyard.worlds.database.columns import Columns
from forkyard.worlds.database.grader import differences, every_difference
from forkyard.worlds.database.played import PlayedCall, PlayedCalls, written
from forkyard.worlds.database.random_parts import RandomParts
from forkyard.worlds.database.tables import Column

Solve = Callable[[Sequence[str]], Awaitable[PlayedCalls]]  # plays the solution with these seeds for its calls


class Luck:
    """Compares attempts at one task with its solution, leaving out what chance or a real clock wrote."""

    def __init__(
        self, solution: PlayedCalls, varying: Set[str], columns: Columns, solve: Solve, real_clock: bool
    ) -> None:
        self.solution = solution
        self.varying = set(varying)
        self.columns = columns
        self.solve = solve
        self.real_clock = real_clock
        self.parts: dict[Column, RandomParts] = {}
        self.unseeded: set[Column] = set()  # those that differ even under the same seeds
        self.unexplained: Sequence[Difference] = ()
        self._solved_at = time.monotonic()
        self._studied = False
        self._latest: tuple[object, list[Difference]] | None = None
        self._lock = asyncio.Lock()

    async def differences(self, attempt: PlayedCalls) -> list[Difference]:
        """Raises PermanentError where they may be nothing but the solution's differences from itself."""
        found = self._compare(self.solution, attempt, {})
        if not found or not self._comes_close(attempt):
            return found
        async with self._lock:
            if not self._studied and not self.real_clock:
                await self._study()
            # A real clock may have moved on to another second, minute or day since the last play.
            if self._may_be_the_clock(self._compare(self.solution, attempt, self.parts)):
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
        return not self._compare(one, other, self.parts)

    def _comes_close(self, attempt: PlayedCalls) -> bool:
        """Whether the attempt is enough like the solution for chance to explain the rest."""
        wanted = self.solution.writes
        made = {one.call.name for one in attempt.calls}
        same_tables = set(tables_of(attempt.changes)) == set(tables_of(self.solution.changes))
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
        """Play the solution with other seeds and then with its own, to learn which parts of its writes vary."""
        seeds = self.solution.seeds
        second = await self.solve([f"{seed}, again" for seed in seeds])
        if self._learn(second, self.parts):
            again = await self.solve(seeds)
            unseeded: dict[Column, RandomParts] = {}
            self._learn(again, unseeded)
            self._learn(again, self.parts)
            self.unseeded.update(unseeded)
            if self.real_clock:
                self.unseeded.update(self.parts)
            self.unexplained = self._compare(self.solution, again, self.parts)
        self._studied = True

    def _learn(self, other: PlayedCalls, into: dict[Column, RandomParts]) -> bool:
        """Whether the two plays differ."""
        if not other.accepted:  # it may name a value that only its own seeds make
            return True
        self.varying |= keys.varying(made.exchange for made in (*self.solution.calls, *other.calls))
        new = {c.new_key.value for one in (self.solution, other) for c in with_new_keys(one.changes) if c.new_key}
        found = []
        if self.solution.changes != other.changes:
            columns = self._relaxed(self.solution, other, {})
            found = every_difference(self.solution.changes, other.changes, columns, self.varying)
        random_parts.learn(found, new, into)
        for column, parts in into.items():
            ours, theirs = (set(self._graded(played.changes, column)) for played in (self.solution, other))
            if ours != theirs:
                parts.steady = ours & theirs
        return bool(found)

    async def _beyond_chance(self, attempt: PlayedCalls) -> list[Difference]:
        """The differences that remain when the solution is given the attempt's random values."""
        expected = self.solution
        seeds = expected.seeds_from(attempt)
        if seeds != expected.seeds:
            reseeded = await self.solve(seeds)
            if reseeded.accepted:
                expected = reseeded
        found = self._compare(expected, attempt, {})
        if not found or not self.parts:
            return found
        found = self._compare(expected, attempt, self.parts)
        if found:
            return found
        # Only the parts that chance fills differ. Arguments may go into those too, as a password does into its hash.
        judged = {column: await self._only_chance(attempt, column) for column in list(self.parts)}
        found = self._compare(expected, attempt, {c: self.parts[c] for c in judged if judged[c] is not False})
        unknown = [".".join(column) for column in judged if judged[column] is None]
        if unknown and not found:
            raise PermanentError(
                f"this attempt has no score: its arguments differ from the solution's, and {unknown[0]}, which may "
                "hold them, comes out differently each time. List it under `ignore`, or grade the task with `expect`"
            )
        return found

    async def _only_chance(self, attempt: PlayedCalls, column: Column) -> bool | None:
        """Whether chance alone filled the open parts of this column. None if that cannot be told."""
        answers = []
        for made in attempt.authors(column):
            draws = self._draws(made, column)
            place = self.solution.counterpart(made, column)
            if place is None or all(map(origins.is_uuid, draws)):
                continue
            if column in self.unseeded:
                answers.append(origins.is_innocent(made, attempt, self.solution, column))
                continue
            # Under one seed, chance alone gives the same values, though one call may draw more of them.
            seeds = [made.seed if n == place else f"{seed}, again" for n, seed in enumerate(self.solution.seeds)]
            theirs = self._draws((await self.solve(seeds)).calls[place], column)
            answers.append(bool(theirs) and (draws <= theirs or theirs <= draws))
        if False in answers:
            return False
        return None if None in answers else True

    def _compare(
        self, expected: PlayedCalls, actual: PlayedCalls, parts: dict[Column, RandomParts]
    ) -> list[Difference]:
        if expected.changes == actual.changes:
            return []
        if parts or len(expected.changes) + len(actual.changes) <= MANY_ROWS:
            return self._differences(expected, actual, parts)
        asked = expected, actual, set(self.varying)  # grading asks the same several times
        if self._latest is None or self._latest[0] != asked:
            self._latest = asked, self._differences(expected, actual, parts)
        return self._latest[1]

    def _differences(
        self, expected: PlayedCalls, actual: PlayedCalls, parts: dict[Column, RandomParts]
    ) -> list[Difference]:
        return differences(expected.changes, actual.changes, self._relaxed(expected, actual, parts), self.varying)

    def _relaxed(self, expected: PlayedCalls, actual: PlayedCalls, parts: dict[Column, RandomParts]) -> Columns:
        stamps = {
            column
            for column in (self.columns.stamps if self.real_clock else ())
            if not (origins.is_given(expected, column) or origins.is_given(actual, column))
            and all(origins.is_innocent(made, actual, expected, column) for made in actual.authors(column))
        }
        return self.columns.relaxed(stamps, parts)

    def _graded(self, changes: Sequence[RowChange], column: Column) -> list[Cell]:
        table, name = column
        return [self.columns.graded(table, {name: value}, None)[name] for value in written(changes, column)]

    def _draws(self, made: PlayedCall, column: Column) -> set[Cell]:
        values = self._graded(made.exchange.changes, column)
        return {part for value in values for part in self.parts[column].split(value)[1]}
