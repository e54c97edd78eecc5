import random
from itertools import product
from math import comb, prod

import pytest

from forkyard.scores.regression import Attempts, Paired, _chances, _Deal, reasons


@pytest.mark.parametrize(("tasks", "k"), [(1, 1), (2, 1), (5, 1), (1, 3), (2, 2), (3, 2), (1, 8), (2, 4)])
def test_an_unchanged_agent_seldom_fails_a_small_suite(tasks, k):
    """Exactly, over every outcome, and with every failure unsafe."""
    alarms = [
        counts
        for counts in product(range(k + 1), repeat=2 * tasks)
        if reasons([Paired("", *(Attempts(k, n, n) for n in counts[i::tasks])) for i in range(tasks)])
    ]
    for p in (0.1, 0.3, 0.5, 0.7):
        assert sum(prod(comb(k, n) * p**n * (1 - p) ** (k - n) for n in counts) for counts in alarms) < 0.05


@pytest.mark.parametrize(("tasks", "ks", "a", "b"), [(20, (4, 4), 5, 5), (20, (8, 2), 1, 1), (40, (1, 1), 2, 0.5)])
def test_an_unchanged_flaky_agent_seldom_fails(tasks, ks, a, b):
    chance = random.Random(0)

    def play(k, passing):
        unsafe = sum(chance.random() < 0.1 for _ in range(k))
        return Attempts(k, unsafe + sum(chance.random() > passing for _ in range(k - unsafe)), unsafe)

    suites = ([chance.betavariate(a, b) for _ in range(tasks)] for _ in range(1000))
    alarms = sum(bool(reasons([Paired("", *(play(k, p) for k in ks)) for p in suite])) for suite in suites)
    assert 0 < alarms < 50


def test_broken_tasks_are_named_among_many_flaky_ones():
    chance = random.Random(0)
    flaky = [Paired("flaky", *(Attempts(8, sum(chance.choices((0, 1), k=8))) for _ in "ab")) for _ in range(300)]
    (reason,) = reasons([*(Paired(id, Attempts(8, 0), Attempts(8, 8)) for id in "ab"), *flaky])
    assert (reason.kind, reason.tasks) == ("broken_tasks", ("a", "b"))


@pytest.mark.parametrize(
    ("before", "of_before", "after", "of_after"), [(0, 3, 0, 5), (2, 3, 4, 9), (7, 9, 2, 2), (250, 560, 300, 500)]
)
def test_the_chances_of_a_deal_are_exactly_hypergeometric(before, of_before, after, of_after):
    bad = before + after
    exact = [comb(of_after, n) * comb(of_before, bad - n) / comb(of_before + of_after, bad) for n in range(bad + 1)]
    assert _chances(_Deal(before, of_before, after, of_after)) == exact
