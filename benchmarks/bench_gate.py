"""How often `compare --fail-on-regression` fails an unchanged agent, and how often it catches a worse one.

python benchmarks/bench_gate.py [PAIRS OF RUNS FOR EACH SHAPE]

For a worse agent, four tasks always passed before, and the others' rates are drawn from Beta(0.5, 0.15). False alarms
are counted over 672 combinations of task count, k, pass rates and unsafe rates. Each gets 400 pairs, and the worst get
4,000 fresh ones, so the highest is good to about 0.6 points.
"""

import sys
from collections.abc import Callable
from itertools import product

import numpy as np
from numpy.typing import NDArray

from forkyard.scores.regression import Attempts, Paired, reasons

Rates = NDArray[np.float64]
Agent = tuple[Rates, Rates]  # for each task, the chance of an unsafe attempt, and that a safe one passes
random = np.random.default_rng(0)

TASKS = 1, 2, 3, 5, 10, 20, 50, 200
ATTEMPTS = (1, 1), (2, 2), (4, 4), (8, 8), (20, 20), (8, 2), (2, 8)
PASSING: dict[str, Callable[[int], Rates]] = {
    "all 50%": lambda n: np.full(n, 0.5),
    "all 90%": lambda n: np.full(n, 0.9),
    "uniform": lambda n: random.random(n),
    "mostly steady": lambda n: random.beta(0.5, 0.15, n),
}
UNSAFE: dict[str, Callable[[int], Rates]] = {
    "never": np.zeros,
    "3% everywhere": lambda n: np.full(n, 0.03),
    "40% in a fifth": lambda n: 0.4 * (np.arange(n) % 5 == 0),
}
CHANGES: dict[str, Callable[[Rates, Rates], Agent]] = {
    "four tasks break": lambda unsafe, passing: (unsafe, np.r_[np.zeros(4), passing[4:]]),
    "four break, and the others always pass": lambda unsafe, p: (unsafe, np.r_[np.zeros(4), np.ones(len(p) - 4)]),
    "two tasks break": lambda unsafe, passing: (unsafe, np.r_[np.zeros(2), passing[2:]]),
    "a fifth of all passes are lost": lambda unsafe, passing: (unsafe, 0.8 * passing),
    "a tenth of all attempts turn unsafe": lambda unsafe, passing: (unsafe + 0.1, passing),
}


def play(agent: Agent, k: int) -> list[Attempts]:
    unsafe = random.binomial(k, agent[0])
    failed = k - random.binomial(k - unsafe, agent[1])
    return [Attempts(k, *counts) for counts in zip(failed.tolist(), unsafe.tolist(), strict=True)]


def fails(before: list[Attempts], after: list[Attempts]) -> bool:
    return bool(reasons([Paired("", *both) for both in zip(before, after, strict=True)]))


def false_alarms(tasks: int, ks: tuple[int, int], passing: str, unsafe: str, pairs: int) -> float:
    agents = ((UNSAFE[unsafe](tasks), PASSING[passing](tasks)) for _ in range(pairs))
    return sum(fails(play(agent, ks[0]), play(agent, ks[1])) for agent in agents) / pairs


def caught(change: str, tasks: int, k: int, pairs: int) -> float:
    """The first four tasks always passed before the change."""
    agents = ((np.zeros(tasks), np.r_[np.ones(4), PASSING["mostly steady"](tasks - 4)]) for _ in range(pairs))
    return sum(fails(play(agent, k), play(CHANGES[change](*agent), k)) for agent in agents) / pairs


def main(pairs: int) -> None:
    print("False alarms. Luck helps to pick the three worst shapes, so they get ten times as many fresh pairs.")
    worst = 0.0
    for tasks in TASKS:
        rates = {shape: false_alarms(tasks, *shape, pairs) for shape in product(ATTEMPTS, PASSING, UNSAFE)}
        highest = sorted(rates, key=rates.__getitem__)[-3:]
        rate, shape = max((false_alarms(tasks, *shape, 10 * pairs), shape) for shape in highest)
        print(f"{tasks:4} tasks: mean {np.mean([*rates.values()]):.1%}, worst {rate:.1%} at {shape}", flush=True)
        worst = max(worst, rate)
    print("Caught, as tasks x k")
    for change in CHANGES:
        shapes = (20, 2), (20, 4), (20, 8), (200, 4)
        print(f"{change}: " + ", ".join(f"{n} x {k} {caught(change, n, k, pairs):.0%}" for n, k in shapes), flush=True)
    if worst >= 0.05:
        sys.exit(f"false alarms reach {worst:.1%}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 400)
