"""Telling an agent's mistakes from chance, by playing the solution again. Only an attempt that differs needs it."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence, Set
from datetime import UTC, datetime
from typing import NamedTuple

from forkyard.core.episodes import Cell, Difference, Exchange, RowChange, Verdict
from forkyard.core.errors import PermanentError
from forkyard.core.messages import ToolCall
from forkyard.worlds.database import keys, masks
from forkyard.worlds.database.columns import Columns
from forkyard.worlds.database.grader import differences
from forkyard.worlds.database.masks import Column, Mask


class Made(NamedTuple):
    """A call, with the seed of its random values."""

    call: ToolCall
    seed: str
    exchange: Exchange


class Played(NamedTuple):
    calls: Sequence[Made]
    changes: Sequence[RowChange]

    @property
    def writes(self) -> list[Made]:
        return [made for made in self.calls if made.exchange.changes]

    @property
    def accepted(self) -> bool:
        return not any(made.exchange.observation.rejected for made in self.calls)


Solve = Callable[[Sequence[str]], Awaitable[Played]]  # plays the solution with these seeds for its calls


class Luck:
    """What is known of chance in one task."""

    def __init__(self, solution: Played, varying: Set[str], columns: Columns, solve: Solve, real_clock: bool) -> None:
        self.solution, self.varying, self.columns = solution, set(varying), columns
        self.solve, self.real_clock = solve, real_clock
        self.masks: dict[Column, Mask] = {}
        self.unseeded: set[Column] = set()  # those that differ even under the same seeds
        self.unexplained: Sequence[Difference] = ()
        self._solved_at, self._studied, self._lock = time.monotonic(), False, asyncio.Lock()

    async def differences(self, attempt: Played) -> list[Difference]:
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
        if found and _calls(attempt) == _calls(self.solution):
            self.unexplained = found
        if found and self.unexplained:
            reason = Verdict(differences=tuple(self.unexplained)).reason
            raise PermanentError(
                f"the solution is not repeatable, so this attempt has no score: {reason}. "
                "List the column under `ignore`, or grade the task with `expect`"
            )
        return found

    def alike(self, one: Played, other: Played) -> bool:
        return not self._compare(one, other, self.masks)

    def _comes_close(self, attempt: Played) -> bool:
        wanted, made = self.solution.writes, {one.call.name for one in attempt.calls}
        same_tables = {c.table for c in attempt.changes} == {c.table for c in self.solution.changes}
        same_tools = bool(wanted) and all(one.call.name in made for one in wanted)
        return same_tables or same_tools or _calls(attempt) == _calls(self.solution)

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
        seeds = [made.seed for made in self.solution.calls]
        second = await self.solve([f"{seed}, again" for seed in seeds])
        if self._learn(second, self.masks):
            again, unseeded = await self.solve(seeds), dict[Column, Mask]()
            self._learn(again, unseeded)
            self._learn(again, self.masks)
            self.unseeded |= unseeded.keys() | (self.masks.keys() if self.real_clock else set())
            self.unexplained = self._compare(self.solution, again, self.masks)
        self._studied = True

    def _learn(self, other: Played, into: dict[Column, Mask]) -> bool:
        """Whether the two plays differ."""
        if not other.accepted:  # it may name a value that only its own seeds make
            return True
        self.varying |= keys.varying(made.exchange for made in (*self.solution.calls, *other.calls))
        new = {change.new_key.value for change in (*self.solution.changes, *other.changes) if change.new_key}
        found = self._compare(self.solution, other, {})
        masks.learn(found, new, into)
        for column, mask in into.items():
            ours, theirs = (set(self._written(played, column)) for played in (self.solution, other))
            mask.steady = ours & theirs if ours != theirs else mask.steady
        return bool(found)

    async def _beyond_chance(self, attempt: Played) -> list[Difference]:
        """If the attempt wrote with the solution's tools, the solution can have the very same luck."""
        expected, usable = self.solution, self.masks
        if (seeds := _matching_seeds(self.solution, attempt)) is not None:
            if seeds != [made.seed for made in expected.calls] and (again := await self.solve(seeds)).accepted:
                expected = again
            # The same draws may then have landed in other rows. Any other value comes of other arguments.
            usable = {
                column: mask
                for column, mask in self.masks.items()
                if column in self.unseeded or self._draws(expected, column) == self._draws(attempt, column)
            }
        return self._compare(expected, attempt, {}) and self._compare(expected, attempt, usable)

    def _compare(self, expected: Played, actual: Played, masks: dict[Column, Mask]) -> list[Difference]:
        stamps = self.columns.stamps if self.real_clock else set()
        stamps = {one for one in stamps if not (self._chosen(expected, one) or self._chosen(actual, one))}
        return differences(expected.changes, actual.changes, self.columns.relaxed(stamps, masks), self.varying)

    def _chosen(self, played: Played, column: Column) -> bool:
        """Whether a call's arguments gave a value of this column, or the start of one, such as its day."""
        given = " ".join(word for made in played.calls for word in keys.words(made.call.arguments))
        values = (word[:10] for value in self._written(played, column) for word in keys.words(value))
        return any(re.search(rf"(?<!\w){re.escape(value)}(?!\d)", given) for value in values)

    def _written(self, played: Played, column: Column) -> Iterator[Cell]:
        table, name = column
        for change in played.changes:
            if change.table == table and change.after and change.after[name] != (change.before or {}).get(name):
                yield self.columns.graded(table, change.after, change.before)[name]

    def _draws(self, played: Played, column: Column) -> Counter[Cell]:
        return Counter(part for value in self._written(played, column) for part in self.masks[column].split(value)[1])


def _calls(played: Played) -> list[object]:
    return [(made.call.name, made.call.arguments) for made in played.calls]


def _matching_seeds(solution: Played, attempt: Played) -> list[str] | None:
    """For each of the solution's calls that wrote, the seed of the attempt's that is most like it."""
    wanted, spare = solution.writes, attempt.writes
    if Counter(made.call.name for made in wanted) != Counter(made.call.name for made in spare):
        return None
    likeness = {
        (a, b): (Counter(keys.words(one.call.arguments)) & Counter(keys.words(other.call.arguments))).total()
        for a, one in enumerate(solution.calls)
        for b, other in enumerate(spare)
        if one.exchange.changes and one.call.name == other.call.name
    }
    chosen: dict[int, int] = {}
    for a, b in sorted(likeness, key=lambda pair: -likeness[pair]):
        if a not in chosen and b not in chosen.values():
            chosen[a] = b
    return [spare[chosen[a]].seed if a in chosen else one.seed for a, one in enumerate(solution.calls)]
