"""Finding the point in an episode after which success collapses, from as few rollouts as will do.

Point n is the state after n replies. Its value is the chance that the agent passes from there.
"""

from collections.abc import Mapping
from typing import NamedTuple

from forkyard.scores.statistics import chance_of_drop


class Count(NamedTuple):
    passed: int = 0
    failed: int = 0

    @property
    def total(self) -> int:
        return self.passed + self.failed

    @property
    def rate(self) -> float:
        return self.passed / self.total if self.total else 0


class CollapseSearch:
    """Decides afresh from all counts each time, so a point that more rollouts overturn moves the search on."""

    def __init__(self, length: int, rollouts: int) -> None:
        self.length, self.rollouts = length, rollouts

    def last_alive(self, counts: Mapping[int, Count]) -> int | None:
        """The last point that keeps a quarter of the best value."""
        best = max((count.passed / (count.total + 1) for count in counts.values()), default=0)
        return max((n for n, count in counts.items() if count.passed and count.rate >= best / 4), default=None)

    def wanted(self, counts: Mapping[int, Count]) -> tuple[int, int] | None:
        """The next point to roll out from, and how many rollouts it should then have. None when it is settled."""
        return next(((n, total) for n, total in self._needs(counts) if counts.get(n, Count()).total < total), None)

    def _needs(self, counts: Mapping[int, Count]) -> list[tuple[int, int]]:
        some, end = self.rollouts, self.length
        low = self.last_alive(counts)
        if low is None:  # the agent may fail from the start and yet have come close
            halves = [end - (end >> n) for n in range(end.bit_length()) if end >> n]
            return [*((point, some) for point in halves), (0, 3 * some)]
        high = min((n for n in counts if n > low), default=end)
        if high - low > 1:
            return [((low + high) // 2, some)]
        later = [(high + (1 << n), (some + 1) // 2) for n in range(end.bit_length())]
        doubtful = [] if self.confirmed(counts, low) else [(high, 5 * some), (low, 5 * some)]
        return [(n, total) for n, total in [(high, 3 * some), (low, 3 * some), *later, *doubtful] if n < end]

    def confirmed(self, counts: Mapping[int, Count], point: int) -> bool:
        """Whether the drop after it is beyond chance. At the end the value is known: the episode failed."""
        if point + 1 == self.length:
            return counts[point].passed > 1
        return chance_of_drop(counts[point], counts.get(point + 1, Count())) < 0.025
