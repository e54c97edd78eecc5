"""The tasks that a change is learnt from, those that accept it, and those that it is reported on."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from forkyard.core.protocols import World
from forkyard.core.tasks import Task
from forkyard.experiment.held_out import HeldOut, for_evaluation

FEWEST = 3  # on fewer tasks, not even a perfect gain has an interval above zero


class TaskSplits(NamedTuple):
    train: list[Task]
    validation: list[Task]  # "set aside", in the manual
    test: list[Task]


def split_tasks(world: World, chosen: Sequence[Task], keep_for_training: Collection[str] = ()) -> TaskSplits:
    """Half of the chosen training tasks are set aside, by a hash. Those with one content stay on one side."""
    held_out = HeldOut(filter(for_evaluation, world.tasks))
    tasks = [task for task in chosen if not task.derived and not held_out.why(task)]
    tasks.sort(key=lambda task: (task.id in keep_for_training, task.situation))
    aside = {task.situation for task in tasks[: max(FEWEST, len(tasks) // 2)]}
    return TaskSplits(
        train=[task for task in tasks if task.situation not in aside],
        validation=[task for task in tasks if task.situation in aside],
        test=_test_tasks(world),
    )


def _test_tasks(world: World) -> list[Task]:
    """The test split or, where there is none, the default one if it is for evaluation only."""
    tests = [task for task in world.tasks if task.split.casefold() == "test"]
    return tests or [task for task in world.tasks if task.evaluation_only and task.split == world.traits.default_split]
