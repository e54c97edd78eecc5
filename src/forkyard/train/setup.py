"""What stages and backends work with: a recipe with its world and tasks, and the places in a training folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from forkyard.core.episodes import Briefing
from forkyard.core.errors import AttemptError, BadInput
from forkyard.core.protocols import World
from forkyard.core.records import derive
from forkyard.core.tasks import Task
from forkyard.rollout.manifest import Plan
from forkyard.train.data.tasks import TrainingTasks
from forkyard.train.recipes.recipe import Recipe
from forkyard.train.rl.curriculum import CurriculumStage
from forkyard.worlds.starts import options_with

START = "0-start"  # the folder in which the starting model is evaluated
SYNTHESIZED = "0-synthesize"  # the folder of the tasks that `synthesize` wrote
ROLLOUTS = "rollouts"  # the run in which a stage keeps what it played
EVALUATION = "eval"  # the run of a stage's model on the held-out tasks


class StageJob(NamedTuple):
    """One stage. It takes the weights named `start`, works in `folder` and leaves a model in `target`."""

    start: str
    folder: Path
    target: Path


@dataclass(frozen=True)
class TrainingSetup:
    recipe: Recipe
    world: World
    tasks: TrainingTasks

    def rollout_plan(self, job: StageJob, curriculum: CurriculumStage, k: int, group: int) -> Plan:
        options = options_with(self.recipe.options, curriculum.derived)
        return self.recipe.plan(
            job.start, split=None, k=k, group=group, tasks=curriculum.tasks, layers=curriculum.layers, options=options
        )

    def test_plan(self, model: str) -> Plan:
        wanted = self.recipe.evaluate
        assert wanted is not None
        # Playing again the very samples that selected a pool would bias the baseline towards its bands.
        seed = derive(self.recipe.seed, "held out") if self.recipe.pool else self.recipe.seed
        return self.recipe.plan(
            model,
            world=wanted.world or self.recipe.world,
            options=wanted.options if wanted.world or wanted.options else self.recipe.options,
            split=None,
            tasks=[task.id for task in self.tasks.test],
            k=wanted.k,
            seed=seed,
        )

    async def briefing_of(self, task: Task) -> Briefing:
        try:
            async with self.world.open(task, self.recipe.seed) as instance:
                return instance.briefing
        except AttemptError as error:
            raise BadInput(f"task {task.id} does not open: {error}") from None
