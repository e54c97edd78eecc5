"""Finding edits after which an episode passes, and then leaving out all that it passes without."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice
from typing import Any, NamedTuple

from forkyard.analysis.explain.edits import ABSENT, AtomicEdit, CandidateRepair, apply, closing_index, size
from forkyard.core.episodes import Episode, Exchange
from forkyard.core.messages import ToolCall
from forkyard.core.records import digest
from forkyard.core.rows import sample
from forkyard.rollout.edited import Move

_MOST_FOR_PAIRS = 6  # edits that touch one row
_MOST_ORDERS = 16  # that are tried in place of a repair's own
FieldPath = tuple[str, ...]  # within an argument that is an object


class Repair(NamedTuple):
    edits: Sequence[AtomicEdit]
    moves: Sequence[Move]  # edited
    episode: Episode  # their replay, which passed


class EditSearch:
    """For one episode. Past `limit` replays it tries nothing new, and what it has found stands."""

    def __init__(self, moves: Sequence[Move], replay: Callable[[Sequence[Move]], Awaitable[Episode]], limit: int):
        self._moves, self._replay, self._limit = moves, replay, limit
        self._tried: dict[str, Episode] = {}

    @property
    def exhausted(self) -> bool:
        return len(self._tried) >= self._limit

    async def smallest(self, sources: Iterable[Iterable[CandidateRepair]]) -> Repair | None:
        """Each source gives candidates in order, and the first of them that passes is shrunk."""
        best = None
        for candidates in sources:
            for candidate in candidates:
                found = await self._try(candidate.edits, candidate)
                if found:
                    found = await self._shrink(found, candidate)
                    found = await self._reordered(found, candidate)
                    found = await self._narrowed(found, candidate)
                    best = found if best is None or size(found.edits) < size(best.edits) else best
                    break
            if best and size(best.edits)[0] == 1:
                break
        return best

    async def _try(self, edits: Sequence[AtomicEdit], candidate: CandidateRepair) -> Repair | None:
        if not edits:
            return None  # that is the episode itself
        moves = apply(self._moves, edits, candidate)
        key = digest([candidate.follows_keys, [(move.action, move.facts, sorted(move.borrowed)) for move in moves]])
        if key not in self._tried:
            if self.exhausted:
                return None
            self._tried[key] = await self._replay(moves)
        return Repair(edits, moves, self._tried[key]) if self._tried[key].outcome == "pass" else None

    async def _shrink(self, repair: Repair, candidate: CandidateRepair) -> Repair:
        """The earliest edits are the first to be left out, so that the agent's own path lasts as long as it can."""
        unlikely = sorted((edit for edit in repair.edits if not edit.likely), key=lambda edit: edit.first)
        repair = await self._without_halves(repair, unlikely, candidate)
        while True:
            before = repair
            for edit in sorted(repair.edits, key=lambda edit: edit.first):
                repair = await self._without(repair, [edit], candidate) or repair
            for group in list(self._groups(repair.edits)):
                if all(edit in repair.edits for edit in group):
                    repair = await self._without(repair, group, candidate) or repair
            if repair is before:
                return repair

    async def _without(self, repair: Repair, edits: Sequence[AtomicEdit], candidate: CandidateRepair) -> Repair | None:
        return await self._try([edit for edit in repair.edits if edit not in edits], candidate)

    async def _without_halves(self, repair: Repair, edits: Sequence[AtomicEdit], candidate: CandidateRepair) -> Repair:
        smaller = await self._without(repair, edits, candidate)
        if smaller or len(edits) <= 1:
            return smaller or repair
        repair = await self._without_halves(repair, edits[: len(edits) // 2], candidate)
        return await self._without_halves(repair, edits[len(edits) // 2 :], candidate)

    async def _reordered(self, repair: Repair, candidate: CandidateRepair) -> Repair:
        for edits in islice(self._other_orders(repair.edits, candidate), _MOST_ORDERS):
            found = await self._try(edits, candidate)
            if found:
                return found
        return repair

    def _other_orders(self, edits: Sequence[AtomicEdit], candidate: CandidateRepair) -> Iterator[Sequence[AtomicEdit]]:
        """The reference's order is one of many. One call put elsewhere may spare moves, and drops of rejected calls."""
        spared = [edit for edit in edits if edit.kind == "move" or (edit.kind == "drop" and self._rejected(edit))]
        if not spared:
            return
        rest = [edit for edit in edits if edit not in spared]
        first = min(edit.first for edit in spared)
        last = max(index for edit in spared for index in (edit.index, edit.place) if index is not None)
        for add in (edit for edit in rest if edit.kind == "add" and edit.first > first):
            yield [replace(add, place=first) if edit is add else edit for edit in rest]
        if len(spared) > 1:
            paired = [index for index in sorted(candidate.counterparts) if first <= index <= last]
            calls = [index for index in paired if isinstance(self._moves[index].action, ToolCall)]
            for place in (first, min(last + 1, closing_index(self._moves))):
                yield from ([*rest, AtomicEdit("move", i, place)] for i in calls if place not in (i, i + 1))

    def _rejected(self, drop: AtomicEdit) -> bool:
        recorded = self._moves[drop.first].recorded
        return recorded is None or recorded.observation.rejected

    async def _narrowed(self, repair: Repair, candidate: CandidateRepair) -> Repair:
        """Where a changed argument is an object, its fields go back to the agent's as far as they can."""
        for number, edit in enumerate(repair.edits):
            made = self._moves[edit.first].action if edit.kind == "change" else None
            own = made.arguments.get(edit.name) if isinstance(made, ToolCall) else None
            groups = [list(_differing(own, edit.value))] if isinstance(own, dict) else []
            while groups:
                paths, edits = groups.pop(), list(repair.edits)
                edits[number] = replace(edit, value=_restored(edits[number].value, own, paths))
                found = edits[number].value != own and await self._try(edits, candidate)
                if found:
                    repair = found
                elif len(paths) > 1:
                    groups += [paths[len(paths) // 2 :], paths[: len(paths) // 2]]
        return repair

    def _groups(self, edits: Sequence[AtomicEdit]) -> Iterator[Sequence[AtomicEdit]]:
        """Edits that may be needless only together, as when the agent reached a row by another route."""
        by_row = defaultdict[Hashable, list[AtomicEdit]](list)
        for edit in edits:
            exchange = edit.value if edit.kind == "add" else edit.index is not None and self._moves[edit.index].recorded
            for row in _rows(exchange) if exchange else ():
                by_row[row].append(edit)
        for group in by_row.values():
            if len(group) > 1:
                yield group
            if 2 < len(group) <= _MOST_FOR_PAIRS:
                pairs = combinations(group, 2)
                yield from (pair for pair in pairs if pair[0].index != pair[1].index)


def _differing(own: Any, other: Any, path: FieldPath = ()) -> Iterator[FieldPath]:
    if isinstance(own, dict) and isinstance(other, dict):
        for name in own | other:
            yield from _differing(own.get(name, ABSENT), other.get(name, ABSENT), (*path, name))
    elif repr(own) != repr(other):
        yield path


def _restored(value: Any, own: Any, paths: Sequence[FieldPath]) -> Any:
    """`value` with what `own` has at these paths."""
    if not paths or () in paths:
        return own if paths else value
    fields = {
        name: _restored(value.get(name, ABSENT), own.get(name, ABSENT), [p[1:] for p in paths if p[0] == name])
        for name in own | value
    }
    return {name: field for name, field in fields.items() if field is not ABSENT}


def _rows(exchange: Exchange) -> set[Hashable]:
    """A row is known by its first column. Where the world reports none, all calls may touch the same."""
    rows = ((change.table, change.before or change.after or {}) for change in sample(exchange.changes))
    return {(table, next(iter(row.values()), None)) for table, row in rows} or {None}
