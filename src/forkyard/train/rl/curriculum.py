"""A curriculum: the tasks and layers of each GRPO stage, and when the model has learnt them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from forkyard.agents.builtin import IdleAgent
from forkyard.core.errors import BadInput
from forkyard.core.protocols import World
from forkyard.core.tasks import Task, choose
from forkyard.experiment.preparation import refuse_unknown_tasks
from forkyard.improve.reshape.records import read_reshaping
from forkyard.layers.files import Spec, read_layers
from forkyard.rollout.config import open_config
from forkyard.rollout.manifest import Plan
from forkyard.rollout.runner import Runner
from forkyard.train.journal import Entry
from forkyard.train.recipes.methods import Grpo
from forkyard.train.recipes.recipe import Recipe
from forkyard.train.rl.rubric import Criterion, read_rubric
from forkyard.worlds.starts import with_starts


@dataclass(frozen=True)
class CurriculumStage:
    tasks: Sequence[str]
    derived: Sequence[str]
    layers: Sequence[Spec]
    rubric: Sequence[Criterion]


async def load_curriculum(recipe: Recipe, stage: Grpo, world: World, train: Sequence[Task]) -> CurriculumStage:
    """Its tasks are always among the recipe's training tasks, or derived from them."""
    training_ids = {task.id for task in train}
    layers = read_layers(*stage.layers)
    outside = [id for id in stage.tasks if id not in training_ids]
    if outside:
        choose(world.tasks, None, outside)  # an id that the world lacks gets a better error
        raise BadInput(f"a stage names {outside[0]}, which is not among the recipe's training tasks")
    tasks = {task.id: task for task in train if _is_wanted(task, stage)}
    ids = list(tasks)
    if stage.reshaped:
        reshaping = read_reshaping(Path(stage.reshaped))
        kept = [task for task in reshaping.in_band if task.id in tasks]
        stale = [task.id for task in kept if task.digest != tasks[task.id].digest]
        if stale:
            raise BadInput(f"{stage.reshaped}: task {stale[0]} has changed; run `forkyard reshape` again")
        ids = [task.played_as for task in kept]
        layers = (*reshaping.layers, *layers)
    if not ids:
        raise BadInput(f"a stage has no task: none of the training tasks fits its {stage.reshaped or 'tags'}")
    if not recipe.user_model and any("user" in layer for layer in layers):
        raise BadInput("a `user` layer needs a user, who must not change as the model learns: give user_model")
    derived = [id for id in ids if id not in tasks]
    rubric = read_rubric(Path(stage.rubric.file)) if stage.rubric else ()
    world = await with_starts(world, derived)
    curriculum = CurriculumStage(ids, derived, layers, rubric)
    if stage.layers:
        await _try_layers(recipe, world, curriculum)
    return curriculum


def _is_wanted(task: Task, stage: Grpo) -> bool:
    if stage.tasks and task.id not in stage.tasks:
        return False
    return not stage.tags or any(tag in task.tags for tag in stage.tags)


async def _try_layers(recipe: Recipe, world: World, curriculum: CurriculumStage) -> None:
    """So that a layer that does not fit the world is found before any stage is trained."""
    plan = Plan(world=recipe.world, agent="idle", tasks=(curriculum.tasks[0],), layers=tuple(curriculum.layers))
    refuse_unknown_tasks(plan.layers, world)
    task = choose(world.tasks, None, plan.tasks)[0]
    async with open_config(plan, IdleAgent(), {}) as config:
        error = (await Runner(world).rollout(task, 0, config)).error
    if error and error.by_layer:
        raise BadInput(error.message)


def learnt_at(stage: Grpo, log: Sequence[Entry]) -> int | None:
    """The first step at which the share of passes, over the last `window` steps, reached `until`."""
    if stage.until is None:
        return None
    steps = [entry for entry in log if "step" in entry]
    for end in range(stage.window, len(steps) + 1):
        recent = steps[end - stage.window : end]
        attempts = sum(entry["attempts"] for entry in recent)
        passes = sum(entry.get("passed", entry["reward"]) * entry["attempts"] for entry in recent)
        if attempts and passes >= stage.until * attempts - 1e-9:
            return int(recent[-1]["step"])
    return None


def learnt(stage: Grpo) -> Entry:
    """The log's last line."""
    return {"stopped": f"the share of passes reached {stage.until:.0%}", "learnt": True}
