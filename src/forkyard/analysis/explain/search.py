"""Finding edits after which an episode passes, and then leaving out all that it passes without."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from forkyard.analysis.explain.edits import AtomicEdit, Candidate, apply, size
from forkyard.core.episodes import Episode, Exchange
from forkyard.core.records import digest
from forkyard.rollout.edited import Move

_MOST_FOR_PAIRS = 6  # edits that touch one row


class Repair(NamedTuple):
    edits: Sequence[AtomicEdit]
    moves: Sequence[Move]  # edited
    episode: Episode  # their replay, which passed


class RepairSearch:
    """For one episode. Past `limit` replays it tries nothing new, and what it has found stands."""

    def __init__(self, moves: Sequence[Move], replay: Callable[[Sequence[Move]], Awaitable[Episode]], limit: int):
        self._moves, self._replay, self._limit = moves, replay, limit
        self._tried: dict[str, Episode] = {}

    @property
    def exhausted(self) -> bool:
        return len(self._tried) >= self._limit

    async def smallest(self, sources: Iterable[Iterable[Candidate]]) -> Repair | None:
        """Each source gives candidates in order, and the first of them that passes is shrunk."""
        best = None
        for candidates in sources:
            for candidate in candidates:
                found = await self._try(candidate.edits, candidate)
                if found:
                    found = await self._shrink(found, candidate)
                    best = found if best is None or size(found.edits) < size(best.edits) else best
                    break
            if best and size(best.edits)[0] == 1:
                break
        return best

    async def _try(self, edits: Sequence[AtomicEdit], candidate: Candidate) -> Repair | None:
        if not edits:
            return None  # that is the episode itself
        moves = apply(self._moves, edits, candidate.counterparts)
        key = digest([(move.action, move.facts, sorted(move.borrowed)) for move in moves])
        if key not in self._tried:
            if self.exhausted:
                return None
            self._tried[key] = await self._replay(moves)
        return Repair(edits, moves, self._tried[key]) if self._tried[key].outcome == "pass" else None

    async def _shrink(self, repair: Repair, candidate: Candidate) -> Repair:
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

    async def _without(self, repair: Repair, edits: Sequence[AtomicEdit], candidate: Candidate) -> Repair | None:
        return await self._try([edit for edit in repair.edits if edit not in edits], candidate)

    async def _without_halves(self, repair: Repair, edits: Sequence[AtomicEdit], candidate: Candidate) -> Repair:
        smaller = await self._without(repair, edits, candidate)
        if smaller or len(edits) <= 1:
            return smaller or repair
        repair = await self._without_halves(repair, edits[: len(edits) // 2], candidate)
        return await self._without_halves(repair, edits[len(edits) // 2 :], candidate)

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


def _rows(exchange: Exchange) -> set[Hashable]:
    """A row is known by its first column. Where the world reports none, all calls may touch the same."""
    rows = ((change.table, change.before or change.after or {}) for change in exchange.changes)
    return {(table, next(iter(row.values()), None)) for table, row in rows} or {None}
