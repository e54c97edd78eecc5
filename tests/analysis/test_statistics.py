import random
from math import comb
from statistics import fmean

import pytest
from scipy import stats

from forkyard.scores.statistics import all_of_k, chance_of_drop, difference_interval, rate_interval


@pytest.mark.parametrize(("n", "c"), [(4, 2), (20, 10), (5, 0), (5, 5), (300, 290)])
def test_all_of_k_is_the_ratio_of_binomials(n, c):
    assert list(all_of_k(n, c)) == pytest.approx([comb(c, k) / comb(n, k) for k in range(1, n + 1)])


def test_one_attempt_a_task_gives_wilsons_interval():
    assert rate_interval([1] * 7 + [0] * 3, 10) == pytest.approx(
        tuple(stats.binomtest(7, 10).proportion_ci(method="wilson"))
    )


def test_repeating_tasks_that_never_vary_adds_no_certainty():
    assert rate_interval([1, 0] * 5, 10) == rate_interval([1, 0] * 5, 1000)
    assert rate_interval([1] * 5, 500)[0] < 0.6


@pytest.mark.parametrize(("tasks", "k", "a", "b"), [(10, 8, 0.5, 0.5), (30, 4, 2, 0.3), (30, 1, 1, 1), (8, 20, 5, 5)])
def test_intervals_cover_the_truth(tasks, k, a, b):
    chance, rate, difference = random.Random(0), [], []

    def sample(p):
        return sum(chance.random() < p for _ in range(k)) / k

    for _ in range(600):
        truths = [chance.betavariate(a, b) for _ in range(tasks)]
        low, high = rate_interval([sample(p) for p in truths], tasks * k)
        rate.append(low <= a / (a + b) <= high)
        low, high = difference_interval([sample(0.8 * p) - sample(p) for p in truths])
        difference.append(low <= -0.2 * a / (a + b) <= high)
    assert 0.925 <= fmean(rate) <= 0.995 and fmean(difference) >= 0.925


@pytest.mark.parametrize(("before", "after"), [((8, 0), (0, 8)), ((5, 3), (4, 6)), ((0, 4), (4, 0))])
def test_the_chance_of_a_drop_is_fishers(before, after):
    assert chance_of_drop(before, after) == pytest.approx(
        stats.fisher_exact([after, before], alternative="less").pvalue
    )
