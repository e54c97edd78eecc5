"""The calls of a solution or an attempt, and which of them stand for one another."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from forkyard.core.episodes import Exchange
from forkyard.core.messages import ToolCall
from forkyard.core.rows import Cell, RowChange
from forkyard.worlds.database import keys
from forkyard.worlds.database.tables import Column


class PlayedCall(NamedTuple):
    call: ToolCall
    seed: str  # of its random values
    at: float  # the real time at which it was answered
    exchange: Exchange

    @property
    def words(self) -> Counter[str]:
        return Counter(keys.words(self.call.arguments))

    def wrote(self, column: Column) -> list[Cell]:
        return written(self.exchange.changes, column)

    def likeness(self, other: "PlayedCall") -> tuple[bool, int]:
        return self.call.name == other.call.name, (self.words & other.words).total()


class PlayedCalls(NamedTuple):
    calls: Sequence[PlayedCall]
    changes: Sequence[RowChange]

    @property
    def writes(self) -> list[PlayedCall]:
        return [made for made in self.calls if made.exchange.changes]

    @property
    def accepted(self) -> bool:
        return not any(made.exchange.observation.rejected for made in self.calls)

    @property
    def seeds(self) -> list[str]:
        return [made.seed for made in self.calls]

    def same_calls(self, other: "PlayedCalls") -> bool:
        ours, theirs = ([(made.call.name, made.call.arguments) for made in one.calls] for one in (self, other))
        return ours == theirs

    def authors(self, column: Column) -> list[PlayedCall]:
        """The calls that wrote what the column holds in the end."""
        final = set(written(self.changes, column))
        return [made for made in self.calls if final.intersection(made.wrote(column))]

    def counterpart(self, made: PlayedCall, column: Column) -> int | None:
        """The place of the call that is most like `made`, of those that wrote this column."""
        places = [place for place, one in enumerate(self.calls) if one.wrote(column)]
        return max(places, key=lambda place: self.calls[place].likeness(made), default=None)

    def seeds_from(self, attempt: "PlayedCalls") -> list[str]:
        """Each call that wrote gets the seed of the attempt's likeliest call of that tool, and of equals the latest."""
        theirs = attempt.writes
        pairs = [
            (one.likeness(other), b, a)
            for a, one in enumerate(self.calls)
            for b, other in enumerate(theirs)
            if one.exchange.changes and one.call.name == other.call.name
        ]
        chosen: dict[int, int] = {}
        for _, b, a in sorted(pairs, reverse=True):
            if a not in chosen and b not in chosen.values():
                chosen[a] = b
        seeds = [theirs[chosen[a]].seed if a in chosen else one.seed for a, one in enumerate(self.calls)]
        return seeds if len(chosen) == len(self.writes) else self.seeds


def written(changes: Iterable[RowChange], column: Column) -> list[Cell]:
    table, name = column
    rows = ((change.before or {}, change.after) for change in changes if change.table == table and change.after)
    return [after[name] for before, after in rows if after[name] not in (None, before.get(name))]
