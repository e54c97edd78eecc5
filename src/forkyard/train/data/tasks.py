"""The tasks that a recipe trains on and those that it is judged on, kept apart."""

import logging
from dataclasses import dataclass
from pathlib import Path

from forkyard.analysis.pool import Pool, read_pool
from forkyard.core.errors import BadInput
from forkyard.core.protocols import World
from forkyard.core.tasks import Task
from forkyard.core.text import listed
from forkyard.experiment.held_out import HeldOut, for_evaluation
from forkyard.experiment.preparation import playable
from forkyard.train.recipes.recipe import Recipe
from forkyard.worlds.registry import open_world

log = logging.getLogger("forkyard")


@dataclass(frozen=True)
class TrainingTasks:
    train: list[Task]
    test: list[Task]
    barred: list[Task]  # never trained on: `test`, and every other evaluation task


async def choose_tasks(recipe: Recipe, world: World) -> TrainingTasks:
    pool = read_pool(Path(recipe.pool)) if recipe.pool else None
    holdout = [task.id for task in pool.side("holdout")] if pool else []
    if pool:
        train = _pooled(recipe, pool, world)
    else:
        train = playable(world, recipe.split or (None if recipe.tasks else "train"), recipe.tasks)
    test = await _test_tasks(recipe, world, holdout)
    derived = [task.id for task in test if task.derived]
    if derived:
        raise BadInput(f"{derived[0]} starts part-way along its solution, so it is only for training")
    # Another world's ids mean nothing in this one, so only the content of its tasks counts.
    other = recipe.evaluate.world if recipe.evaluate and recipe.evaluate.world != recipe.world else None
    judged = [task.model_copy(update={"id": f"{task.id} of {other}"}) if other else task for task in test]
    barred = [*judged, *(task for task in world.tasks if for_evaluation(task) or task.id in holdout)]
    held = HeldOut(barred)
    leaks = [f"task {task.id} {held.why(task)}" for task in train if held.why(task)]
    if leaks:
        raise BadInput(listed(f"{recipe.pool or recipe.world}: these tasks must not be trained on:", leaks))
    played = [*train, *test] if any(stage.settings.plays for stage in recipe.stages) else test
    for role, fixed, needed in (
        ("user", recipe.user_model, any(task.user for task in played)),
        ("judge", recipe.judge_model, any(task.needs_judge for task in played)),
    ):
        if needed and not fixed:
            raise BadInput(f"some tasks need a {role}, who must not change as the model learns: give {role}_model")
    return TrainingTasks(train, test, barred)


def _pooled(recipe: Recipe, pool: Pool, world: World) -> list[Task]:
    digests = {task.id: task.digest for task in world.tasks}
    stale = [
        f"task {task.id} {'has changed' if task.id in digests else 'is not in the world'}"
        for task in pool.tasks
        if task.selected and (task.id not in digests or task.digest not in (None, digests[task.id]))
    ]
    if stale:
        raise BadInput(listed(f"{recipe.pool} does not fit {recipe.world}; run `forkyard select` again:", stale))
    if not pool.side("train"):
        raise BadInput(f"{recipe.pool}: no task is selected for training")
    return playable(world, None, [task.id for task in pool.side("train")])


async def _test_tasks(recipe: Recipe, world: World, holdout: list[str]) -> list[Task]:
    wanted = recipe.evaluate
    if wanted is None:
        return []
    if wanted.world or wanted.options:
        async with open_world(wanted.world or recipe.world, wanted.options) as other:
            has_test = not wanted.tasks and any(task.split == "test" for task in other.tasks)
            return playable(other, wanted.split or ("test" if has_test else None), wanted.tasks)
    if wanted.split or wanted.tasks:
        return playable(world, wanted.split, wanted.tasks)
    ids = holdout or [task.id for task in world.tasks if task.split.casefold() == "test"]
    if ids:
        return playable(world, None, ids)
    log.warning("no task is held out, so no gain can be shown: give some `split: test`, or select with --holdout")
    return []
