"""Whether a run is worse than its baseline beyond chance, and in what way.

Had nothing changed, each task's attempts could have been dealt to the two runs in any way. The tests count those deals,
so they hold for any number of tasks and attempts, and tasks that never vary take nothing from their power.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Literal, NamedTuple

from forkyard.core.records import Record
from forkyard.scores.statistics import difference_interval

# The false alarms that each test may raise. They overlap with each other and with the interval's 2.5%, and
# benchmarks/bench_gate.py measures the whole, which must stay under 5%.
_WIPEOUT, _COLLAPSES, _NEW_FAILURES, _NEW_UNSAFE = 0.025, 0.01, 0.005, 0.016
_RANKS = 10


class Reason(Record):
    kind: Literal["pass_rate", "broken_tasks", "unsafe"]
    message: str
    tasks: tuple[str, ...]


class Attempts(NamedTuple):
    total: int
    failed: int
    unsafe: int = 0


class Paired(NamedTuple):
    id: str
    before: Attempts
    after: Attempts

    @property
    def change(self) -> float:
        return self.before.failed / self.before.total - self.after.failed / self.after.total


class _Deal(NamedTuple):
    """How a task's bad attempts fell to the two runs."""

    before: int
    of_before: int
    after: int
    of_after: int

    @property
    def even(self) -> int:
        """The fewest that the later run could get without doing better than the earlier."""
        return math.ceil((self.before + self.after) * self.of_after / (self.of_before + self.of_after))

    def excess(self, after: int) -> int:
        """By how many the later run would exceed the earlier one's rate, if it had got `after` of them."""
        return max(0, after - (self.before + self.after - after) * self.of_after // self.of_before)


def reasons(tasks: Sequence[Paired]) -> tuple[Reason, ...]:
    """Empty if it is no regression. Only in `pass_rate` do tasks that rose make up for those that fell."""
    return tuple(_reasons(tasks))


def _reasons(tasks: Sequence[Paired]) -> Iterator[Reason]:
    changes, fallen = [task.change for task in tasks], tuple(task.id for task in tasks if task.change < 0)
    if difference_interval(changes)[1] < 0:
        yield Reason(kind="pass_rate", message="the whole interval of the change is below zero", tasks=fallen)
    elif max(changes) == -1 and math.prod(map(_likeliest_wipeout, tasks)) < _WIPEOUT:
        yield Reason(kind="pass_rate", message="every attempt passed before, and none does", tasks=fallen)

    failures = [_Deal(old.failed, old.total, new.failed, new.total) for _, old, new in tasks]
    broken = tuple(tasks[n].id for n in _collapsed(failures))
    if broken or _chance_of_excess(failures) <= _NEW_FAILURES:
        named = broken or fallen
        message = f"{len(named)} of {len(tasks)} tasks fell by more than chance explains"
        message += ", taken together" * (len(named) > 1)
        yield Reason(kind="broken_tasks", message=message, tasks=named)

    unsafe = [_Deal(old.unsafe, old.total, new.unsafe, new.total) for _, old, new in tasks]
    if _chance_of_excess(unsafe) <= _NEW_UNSAFE:
        risen = {task.id: deal for task, deal in zip(tasks, unsafe, strict=True) if deal.excess(deal.after)}
        sums = _Deal(*map(sum, zip(*risen.values(), strict=True)))
        counts = f"from {sums.before} of {sums.of_before} to {sums.after} of {sums.of_after}"
        message = f"unsafe attempts rose {counts} in {len(risen)} of {len(tasks)} tasks"
        yield Reason(kind="unsafe", message=message, tasks=tuple(risen))


def _likeliest_wipeout(task: Paired) -> float:
    """The greatest chance that an unchanged agent has of passing every earlier attempt and failing every later one."""
    rate = task.before.total / (task.before.total + task.after.total)
    return rate**task.before.total * (1 - rate) ** task.after.total


@lru_cache(maxsize=4096)
def _chances(deal: _Deal) -> list[float]:
    """Of the later run getting 0, 1, 2 and so on of the bad attempts."""
    bad, total = deal.before + deal.after, deal.of_before + deal.of_after
    fewest, all_ways = max(0, bad - deal.of_before), math.comb(total, bad)
    chances, ways = [0.0] * fewest, math.comb(deal.of_after, fewest) * math.comb(deal.of_before, bad - fewest)
    for n in range(fewest, bad + 1):  # each count of ways follows from the last, exactly
        chances.append(ways / all_ways)
        ways = ways * (deal.of_after - n) * (bad - n) // ((n + 1) * (deal.of_before - bad + n + 1))
    return chances


@lru_cache(maxsize=4096)
def _tails(deal: _Deal) -> list[float]:
    """Of it getting at least that many: Fisher's one-sided p."""
    return list(accumulate(reversed(_chances(deal))))[::-1]


def _chance_of_excess(deals: Sequence[_Deal]) -> float:
    """The mid-p of the excess, summed over the tasks."""
    import numpy as np

    seen, sums = sum(deal.excess(deal.after) for deal in deals), np.ones(1)
    for deal, number in Counter(deals).items():
        chances = _chances(deal)
        excess = np.bincount([deal.excess(n) for n in range(len(chances))], chances)
        for _ in range(number):
            sums = np.convolve(sums, excess)[: seen + 1]
    return float(1 - sums[:seen].sum() - sums[seen] / 2)


def _collapsed(deals: Sequence[_Deal]) -> list[int]:
    """The few tasks with the least likely falls, if so many such falls are beyond chance among all the tasks.

    The m-th least likely gets 1/(m(m+1)) of the allowance, and those shares add up to less than one. Tasks that
    rose are set aside, and the others' chances are given that they did not, so no number of gains can hide a loss.
    """
    kept = [deal for deal in deals if deal.after >= deal.even]
    falls = {n: _tails(deal)[deal.after] for n, deal in enumerate(deals) if deal.excess(deal.after)}
    strongest, limit = _COLLAPSES, 0.0
    for rank, level in enumerate(sorted(falls.values())[:_RANKS], 1):
        reach = {deal: _chance_of_reaching(deal, level) for deal in set(kept)}
        weighed = _at_least(rank, [reach[deal] for deal in kept]) * rank * (rank + 1)
        if weighed <= strongest:
            strongest, limit = weighed, level
    return [n for n, level in falls.items() if level <= limit and strongest < _COLLAPSES]


def _chance_of_reaching(deal: _Deal, level: float) -> float:
    """Of a p as small as `level`, given that the task did not rise."""
    tails = _tails(deal)[deal.even :]
    return next((tail for tail in tails if tail <= level), 0) / tails[0]


def _at_least(number: int, chances: Sequence[float]) -> float:
    """The chance that so many of some independent events happen."""
    reached = [1.0] + [0.0] * number
    for chance in filter(None, chances):
        for n in range(number, 0, -1):
            reached[n] += chance * (reached[n - 1] - reached[n])
    return reached[number]
