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
    world: World  # with the derived tasks
    tasks: Sequence[str]
    derived: Sequence[str]
    layers: Sequence[Spec]
    rubric: Sequence[Criterion]


async def lesson_of(recipe: Recipe, stage: Grpo, world: World, train: Sequence[Task]) -> CurriculumStage:
    """Its tasks are always among the recipe's training tasks, or derived from them."""
    ids, layers = [task.id for task in train], read_layers(*stage.layers)
    outside = [id for id in stage.tasks if id not in ids]
    if outside:
        choose(world.tasks, None, outside)
        raise BadInput(f"a stage names {outside[0]}, which is not among the recipe's training tasks")
    tasks = {
        t.id: t for t in train if t.id in (stage.tasks or ids) and (not stage.tags or set(stage.tags) & set(t.tags))
    }
    ids = list(tasks)
    if stage.reshaped:
        reshaping = read_reshaping(Path(stage.reshaped))
        kept = [task for task in reshaping.in_band if task.id in tasks]
        stale = [task.id for task in kept if task.digest != tasks[task.id].digest]
        if stale:
            raise BadInput(f"{stage.reshaped}: task {stale[0]} has changed; run `forkyard reshape` again")
        ids, layers = [task.played_as for task in kept], (*reshaping.layers, *layers)
    if not ids:
        raise BadInput(f"a stage has no task: none of the training tasks fits its {stage.reshaped or 'tags'}")
    if not recipe.user_model and any("user" in layer for layer in layers):
        raise BadInput("a `user` layer needs a user, who must not change as the model learns: give user_model")
    derived = [id for id in ids if id not in tasks]
    rubric = read_rubric(Path(stage.rubric.file)) if stage.rubric else ()
    lesson = CurriculumStage(await with_starts(world, derived), ids, derived, layers, rubric)
    if stage.layers:
        await _rehearse(recipe, lesson)
    return lesson


async def _rehearse(recipe: Recipe, lesson: CurriculumStage) -> None:
    """So that a layer that does not fit the world is found before any stage is trained."""
    plan = Plan(world=recipe.world, agent="idle", tasks=(lesson.tasks[0],), layers=tuple(lesson.layers))
    refuse_unknown_tasks(plan.layers, lesson.world)
    async with open_config(plan, IdleAgent(), {}) as config:
        error = (await Runner(lesson.world).rollout(choose(lesson.world.tasks, None, plan.tasks)[0], 0, config)).error
    if error and error.by_layer:
        raise BadInput(error.message)


def learnt_at(stage: Grpo, log: Sequence[Entry]) -> int | None:
    """The first step at which the share of passes, over the last `window` steps, reached `until`."""
    steps = [entry for entry in log if "step" in entry]
    for end in range(stage.window, len(steps) + 1) if stage.until is not None else ():
        recent = steps[end - stage.window : end]
        attempts = sum(entry["attempts"] for entry in recent)
        if attempts and sum(e["reward"] * e["attempts"] for e in recent) >= (stage.until or 0) * attempts - 1e-9:
            return int(recent[-1]["step"])
    return None


def learnt(stage: Grpo) -> Entry:
    """The log's last line."""
    return {"stopped": f"the share of passes reached {stage.until:.0%}", "learnt": True}
