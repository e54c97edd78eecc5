"""The tasks that a change is learnt from, those that accept it, and those that it is reported on."""

from collections.abc import Collection

from forkyard.core.protocols import World
from forkyard.core.tasks import Task
from forkyard.experiment.experiment import Experiment
from forkyard.experiment.held_out import HeldOut, for_evaluation

FEWEST = 3  # on fewer tasks, not even a perfect gain has an interval above zero


def divide(experiment: Experiment, reshaped: Collection[str]) -> tuple[list[Task], list[Task]]:
    """The tasks that teach, and the half that is set aside: first those that were not reshaped, then by a hash."""
    held = HeldOut(filter(for_evaluation, experiment.world.tasks))
    tasks = [task for task in experiment.tasks if not task.derived and not held.why(task)]
    tasks.sort(key=lambda task: (task.id in reshaped, task.situation))
    aside = {task.situation for task in tasks[: max(FEWEST, len(tasks) // 2)]}  # so twins stay on one side
    return [task for task in tasks if task.situation not in aside], [task for task in tasks if task.situation in aside]


def held_out_split(world: World) -> list[Task]:
    """The test split or, where there is none, the default one if it is for evaluation only."""
    tests = [task for task in world.tasks if task.split.casefold() == "test"]
    return tests or [task for task in world.tasks if task.evaluation_only and task.split == world.traits.default_split]
