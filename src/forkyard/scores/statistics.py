"""The formulas. Attempts at one task are not independent, so intervals treat the task as the unit."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, groupby, repeat
from operator import mul, truediv
from statistics import NormalDist, fmean, variance

Interval = tuple[float, float]
_Z = NormalDist().inv_cdf(0.975)


def all_of_k(attempts: int, hits: int) -> Iterator[float]:
    """C(hits, k) / C(attempts, k) for k = 1 to attempts: the chance that k attempts drawn from them all hit."""
    draws = map(truediv, range(hits, 0, -1), range(attempts, 0, -1))
    return chain(accumulate(draws, mul), repeat(0.0, attempts - hits))


def _t(tasks: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(tasks - 1, 0.975))


def rate_interval(rates: Sequence[float], attempts: int) -> Interval:
    """A 95% Wilson interval for the mean of the tasks' pass rates, at the sample size that their spread is worth.

    That size lies between the number of tasks (each always passes or always fails) and the number of attempts (all
    tasks are alike). Unlike a t interval, it keeps a width when every task has the same rate.
    """
    mean, size = fmean(rates), float(len(rates))
    if len(rates) > 1 and 0 < mean < 1:
        spread = variance(rates) / len(rates)
        worth = min(mean * (1 - mean) / spread, attempts) if spread else attempts
        size = max(size, worth * (_Z / _t(len(rates))) ** 2)
    return wilson(mean, size)


def wilson(mean: float, size: float) -> Interval:
    centre = (mean + _Z**2 / (2 * size)) / (1 + _Z**2 / size)
    half = _Z * math.sqrt(mean * (1 - mean) / size + _Z**2 / (4 * size**2)) / (1 + _Z**2 / size)
    return max(0.0, min(centre - half, mean)), min(1.0, max(centre + half, mean))


def difference_interval(differences: Sequence[float]) -> Interval:
    """A 95% interval for the mean of paired differences between rates.

    Two imagined tasks are added (half of one each at -1 and +1, and one at 0), so that a few tasks that happen to
    agree do not pass for certainty. With one attempt a task, this is Agresti and Min's interval for paired proportions.
    """
    size, mean = len(differences) + 2, fmean(differences)
    centre = sum(differences) / size
    half = _Z * math.sqrt(((sum(d * d for d in differences) + 1) / size - centre**2) / size)
    return max(-1.0, min(centre - half, mean)), min(1.0, max(centre + half, mean))


def mean_interval(values: Sequence[float]) -> Interval | None:
    """Student's 95% interval, for a measure that is not a rate. One value has none."""
    if len(values) < 2:
        return None
    half = _t(len(values)) * math.sqrt(variance(values) / len(values))
    return fmean(values) - half, fmean(values) + half


def drop_interval(before: tuple[int, int], after: tuple[int, int]) -> Interval:
    """Newcombe's 95% interval for a fall in one task's rate. Each pair is (passed, failed); none after means 0."""
    first, second = before[0] / sum(before), after[0] / max(sum(after), 1)
    (low, high), (lower, higher) = wilson(first, sum(before)), wilson(second, sum(after)) if sum(after) else (0, 0)
    drop = first - second
    return drop - math.hypot(first - low, higher - second), drop + math.hypot(high - first, second - lower)


def chance_of_drop(before: tuple[int, int], after: tuple[int, int]) -> float:
    """Fisher's one-sided p for one task: so few passes after, had nothing changed. Each pair is (passed, failed)."""
    passes, total, drawn = before[0] + after[0], sum(before) + sum(after), sum(after)
    ways = sum(math.comb(passes, n) * math.comb(total - passes, drawn - n) for n in range(after[0] + 1))
    return ways / math.comb(total, drawn)


def in_streaks(rejected: Iterable[bool]) -> int:
    """How many actions lie in a run of two or more invalid ones."""
    runs = (len(list(run)) for invalid, run in groupby(rejected) if invalid)
    return sum(length for length in runs if length > 1)
