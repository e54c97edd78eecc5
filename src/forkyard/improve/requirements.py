"""What `improve` needs, said before anything is spent."""

import math
from statistics import fmean

from forkyard.core.errors import BadInput
from forkyard.experiment.estimate import estimate
from forkyard.experiment.experiment import Experiment
from forkyard.experiment.splits import FEWEST
from forkyard.scores.reliability import Report
from forkyard.scores.statistics import difference_interval

_FOUR_IN_FIVE = 2.8  # standard errors, at which a 95% interval shows a gain that often


async def require_enough(experiment: Experiment, plays_training: bool) -> None:
    train, validation, test = experiment.splits
    if len(train) < 2:
        raise BadInput(
            f"improve needs {FEWEST + 2} training tasks: {FEWEST} to set aside, and two to learn from. There are "
            f"{len(train) + len(validation)}; write more, or have `forkyard synthesize` write them"
        )
    if len(test) < FEWEST:
        raise BadInput(
            f"improve reports its gain on the test split, which needs {FEWEST} tasks or more, and has {len(test)}. "
            "Give about a third of the tasks `split: test`"
        )
    limit, tasks = experiment.budget.max_cost, [*(train if plays_training else ()), *validation, *test]
    if limit is not None:
        guess = await estimate(experiment.plan, experiment.world, tasks, experiment.prepared.agent, experiment.folder)
        if guess.dollars and limit < guess.dollars[0]:
            low, high = (f"${amount:,.2f}" if amount >= 1 else f"${amount:.4f}" for amount in guess.dollars)
            raise BadInput(
                f"--max-cost {limit:g} is below the cost of the baseline alone: {low} to {high} for "
                f"{guess.attempts:,} attempts. Give about three times that, a smaller -k or a cheaper model"
            )


def detectable_gain(baseline: Report, tasks: int) -> float:
    """Not less than the share of so many tasks that must go from never passing to always, with no other change."""
    rates, k = [task.rate for task in baseline.tasks if task.rate is not None], baseline.k
    spread = fmean(rate * (1 - rate) for rate in rates) * k / (k - 1) if k > 1 else fmean(rates) * (1 - fmean(rates))
    flips = (n for n in range(tasks) if difference_interval([1] * n + [0] * (tasks - n))[0] > 0)
    return min(1, max(next(flips, tasks) / tasks, _FOUR_IN_FIVE * math.sqrt(2 * spread / k / tasks)))
