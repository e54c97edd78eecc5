"""Finding the point in an episode after which success collapses, from as few rollouts as will do.

Point n is the state after n replies. Its value is the chance that the agent passes from there.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

_EVIDENCE = 20  # the likelihood ratio that confirms a drop; chance reaches it at a given step once in 20, at most
_ALIVE, _DEAD = (0.5, 0.3), (0.15, 0.5)  # beta priors on the values around it; that bound holds with any
_NEGLIGIBLE = 0.05  # a value that the last reply is not blamed for losing
_LOOK = 8  # the first rollouts from a point, which cost no patience: other commands store as many at every point
_PATIENCE = 20  # in looks; beyond it the search gives up


class Count(NamedTuple):
    passed: int = 0
    failed: int = 0

    @property
    def total(self) -> int:
        return self.passed + self.failed

    @property
    def rate(self) -> float:
        return self.passed / self.total if self.total else 0


Counts = Mapping[int, Count]
Need = tuple[int, int]  # a point, and how many rollouts it should have


@dataclass(frozen=True)
class CollapseSearch:
    """Decides afresh from all counts each time, so a point that more rollouts overturn moves the search on.

    Hints are the points before suspect replies. They choose where to look first, and never count as evidence.
    """

    length: int
    hints: Sequence[int] = ()
    least: int = 1  # rollouts from each point that is tried

    def last_alive(self, counts: Counts) -> int | None:
        """The last point that keeps a quarter of the best value. A lone pass among failures is a last resort."""
        best = max((count.passed / (count.total + 1) for count in counts.values()), default=0)
        alive = [n for n, count in counts.items() if count.passed and count.rate >= best / 4]
        return max([n for n in alive if counts[n].passed > 1 or counts[n].failed < 2] or alive, default=None)

    def wanted(self, counts: Counts) -> Need | None:
        """None when it is settled."""
        needs = ((n, max(total, self.least)) for n, total in self._needs(counts) if n < self.length)
        return next(((n, total) for n, total in needs if counts.get(n, Count()).total < total), None)

    def confirmed(self, counts: Counts, point: int) -> bool:
        """Whether the drop after it is beyond chance, by a mixture likelihood ratio, which may be asked at any time."""
        before, after = counts[point], counts.get(point + 1, Count())
        if point + 1 == self.length:  # the value at the end is known: the episode failed
            fell = before.passed > 3 and before.rate > _NEGLIGIBLE
            ratio = _mixed(before, _ALIVE) - _likelihood(before, _NEGLIGIBLE)
        else:
            both = Count(before.passed + after.passed, before.failed + after.failed)
            fell = before.rate > after.rate
            ratio = _mixed(before, _ALIVE) + _mixed(after, _DEAD) - _likelihood(both, both.rate)
        rivals = sum(min(count) > 0 for n, count in counts.items() if n != point)  # each was a chance to be fooled
        return fell and ratio > math.log(_EVIDENCE * (1 + rivals / 2))

    def _needs(self, counts: Counts) -> Iterator[Need]:
        alive = self.last_alive(counts)
        low = -1 if alive is None else alive
        high = min((n for n in counts if n > low), default=self.length)
        if high - low > 1:
            if high not in self.hints:  # the more passes close in on a failure, the likelier that it was bad luck
                above = min((n for n in counts if n > high), default=self.length)
                yield high, min(((above - high) // (high - low)).bit_length(), 4)
            yield self._between(low, high), 1
        if alive is None:  # the agent may fail from the start and yet have come close
            halves = [self.length - (self.length >> n) for n in range(self.length.bit_length())]
            yield from ((point, 3) for point in [*halves, *self.hints])
            yield 0, 3 * max(self.least, 4)
            return
        before, after = counts[low], counts.get(high, Count())
        if before.failed > before.passed:  # a lucky pass looks alive until a better point is known
            earlier = max((n for n in counts if n < low and counts[n].rate > before.rate), default=0)
            yield earlier, min(before.failed, _LOOK)
        yield low, 2  # later points are worth rollouts only as this one proves alive
        if before.passed > 1:
            yield high, 3
        if before.passed > 2:
            yield from self._recoveries(counts, high)
        look = max(self.least, _LOOK)
        patient = sum(max(0, count.total - look) for count in counts.values()) < _PATIENCE * look
        if patient and not self.confirmed(counts, low):
            point = high if high < self.length and before.passed > 2 and after.total <= before.total else low
            yield point, counts[point].total + 1 + counts[point].total // 8

    def _between(self, low: int, high: int) -> int:
        """A hint, the point after one, or ever further back from one; else the middle."""
        middle, hints = (low + high) // 2, sorted(self.hints)
        if inside := [hint for hint in hints if low < hint < high]:
            return inside[(len(inside) - 1) // 2]
        if low in hints:
            return low + 1
        return max([middle, *[2 * high - hint - 1 for hint in hints if hint >= high][:1]])

    def _recoveries(self, counts: Counts, dead: int) -> Iterator[Need]:
        """After a dead point: one rollout at each hint, and two in each of a row of ever longer stretches."""
        yield from ((hint, 1) for hint in self.hints if hint > dead)
        for size in (4**n for n in range(self.length.bit_length())):
            tried = [n for n in counts if dead + size <= n < dead + 4 * size]
            if sum(counts[n].total for n in tried) < 2:
                yield min(tried, default=dead + size), 2


def _likelihood(count: Count, rate: float) -> float:
    """Its logarithm, as is the next."""
    return sum(times * math.log(chance) for times, chance in zip(count, (rate, 1 - rate), strict=True) if times)


def _mixed(count: Count, prior: tuple[float, float]) -> float:
    def log_beta(a: float, b: float) -> float:
        return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)

    return log_beta(prior[0] + count.passed, prior[1] + count.failed) - log_beta(*prior)
