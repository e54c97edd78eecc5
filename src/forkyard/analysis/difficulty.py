"""How hard a task is for a model, from its passes and failures, under the Jeffreys posterior."""

from collections.abc import Set
from functools import lru_cache
from itertools import pairwise
from typing import Literal, get_args

Band = Literal["too_hard", "hard", "medium", "easy", "too_easy"]
BANDS: tuple[Band, ...] = get_args(Band)
_EDGES = (0, 0.08, 0.40, 0.60, 0.90, 1)


@lru_cache(maxsize=1 << 16)
def band(passed: int, failed: int) -> Band:
    """The band that holds the most of Beta(passed + 1/2, failed + 1/2). A tie goes to the harder one."""
    from scipy.special import betainc

    masses = [round(high - low, 12) for low, high in pairwise(betainc(passed + 0.5, failed + 0.5, _EDGES))]
    return BANDS[masses.index(max(masses))]


class BandRule:
    """Which tasks are kept, and how soon that can be known."""

    def __init__(self, bands: Set[Band], fewest: int) -> None:
        self.bands, self.fewest = bands, fewest
        self._settled: dict[tuple[int, int, int], bool] = {}

    def keeps(self, passed: int, failed: int) -> bool:
        return passed + failed >= self.fewest and band(passed, failed) in self.bands

    def settled(self, passed: int, failed: int, left: int) -> bool:
        """Whether the answer stands however the attempts that are left pass, fail or err."""
        key = (passed, failed, left)
        if key not in self._settled:
            now = self.keeps(passed, failed)
            futures = ((wins, graded - wins) for graded in range(left, 0, -1) for wins in range(graded + 1))
            self._settled[key] = all(self.keeps(passed + more, failed + fewer) == now for more, fewer in futures)
        return self._settled[key]

    def needed(self, passed: int, failed: int, left: int) -> int:
        """The fewest further attempts that could settle it. They can be played at once, with none wasted."""
        return next(
            more
            for more in range(left + 1)
            if any(self.settled(passed + wins, failed + more - wins, left - more) for wins in range(more + 1))
        )
