"""Many runs of one plan under one folder, which share the open world, the models and a cost limit."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from forkyard.core.errors import BadInput, ForkyardError
from forkyard.core.protocols import World
from forkyard.core.tasks import Task
from forkyard.experiment.budget import Budget
from forkyard.experiment.evaluation import Progress, Run, open_run, prepare
from forkyard.models.registry import Models
from forkyard.rollout.manifest import Plan
from forkyard.rollout.schedule import each
from forkyard.rollout.store import FILE, locked, read_run
from forkyard.worlds import starts
from forkyard.worlds.registry import open_world


class OutOfMoney(ForkyardError):
    """The cost limit is reached. All that was played is stored."""


@dataclass
class Experiment:
    plan: Plan
    tasks: Sequence[Task]
    world: World
    models: Models
    folder: Path
    budget: Budget

    @property
    def cost(self) -> float | None:
        """So far. None where a price is missing."""
        return self.budget.cost(self.plan)

    @asynccontextmanager
    async def open(self, name: str, progress: Progress = lambda *_: None, **changes: Any) -> AsyncIterator[Run]:
        """The run in the subfolder `name`. `changes` are to the plan, and its tasks may be `TASK@N`."""
        plan, known = self.plan.model_copy(update=changes), {task.id for task in self.world.tasks}
        derived = [id for id in plan.tasks if id not in known]
        world = await starts.with_starts(self.world, derived)
        plan = plan.model_copy(update={"options": starts.options_with(plan.options, derived)})
        async with open_run(plan, self.folder / name, world, self.models, progress, budget=self.budget) as run:
            yield run

    async def play(self, name: str, progress: Progress = lambda *_: None, **changes: Any) -> Path:
        """All that the run lacks."""
        async with self.open(name, progress, **changes) as run:
            await each(run.jobs(), lambda job: run.attempt(*job), run.plan.concurrency)
        if run.over_budget:
            raise OutOfMoney
        return self.folder / name


@asynccontextmanager
async def open_experiment(plan: Plan, folder: Path) -> AsyncIterator[Experiment]:
    if (folder / FILE).exists():
        raise BadInput(f"{folder} holds a single run, and this command writes several; choose another --out")
    async with open_world(plan.world, plan.options) as world, Models(plan.retries) as models:
        plan, tasks, _, _ = prepare(plan, world)
        with locked(folder):
            budget = Budget(plan.max_cost)
            for file in folder.rglob(FILE) if plan.models else ():
                with read_run(file, unstarted=True) as store:
                    if store.started:
                        budget.count(plan, store)
            yield Experiment(plan, tasks, world, models, folder, budget)
