"""Opening an experiment's world and models: for a plan, or as a stored run had them."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from forkyard.core.episodes import Role
from forkyard.core.errors import BadInput
from forkyard.core.protocols import Model, Progress, World, no_progress
from forkyard.core.text import listed
from forkyard.experiment.budget import Budget
from forkyard.experiment.experiment import Experiment
from forkyard.experiment.preparation import prepare
from forkyard.experiment.resume import changed_run
from forkyard.models.prices import Price
from forkyard.models.registry import Models
from forkyard.rollout.manifest import UNNAMED_AGENT, Manifest, Plan
from forkyard.rollout.store import FILE, locked, read_run
from forkyard.worlds.registry import open_world


@asynccontextmanager
async def open_world_and_models(plan: Plan) -> AsyncIterator[tuple[World, Models]]:
    """For work that has no agent. A model is loaded only when it is opened."""
    async with open_world(plan.world, plan.options) as world, Models(plan.retries) as models:
        yield world, models


@asynccontextmanager
async def open_experiment(
    plan: Plan, folder: Path, progress: Progress = no_progress, *, one_run: bool = False
) -> AsyncIterator[Experiment]:
    """The same folder resumes, and what its runs have cost counts. With `one_run`, the folder is that run."""
    if not one_run and (folder / FILE).exists():
        raise BadInput(f"{folder} holds a single run, and this command writes several; choose another --out")
    async with open_world_and_models(plan) as (world, models):
        experiment = Experiment(prepare(plan, world), world, models, folder, Budget(plan.max_cost), progress)
        with ExitStack() as stack:
            if not one_run:
                stack.enter_context(locked(folder))
            if experiment.plan.models and (not one_run or plan.max_cost is not None):
                _count_stored(experiment, FILE if one_run else f"**/{FILE}")
            yield experiment


def _count_stored(experiment: Experiment, pattern: str) -> None:
    for file in sorted(experiment.folder.glob(pattern)):
        with read_run(file, unstarted=True) as store:
            if store.started:
                experiment.budget.count(experiment.plan, store)


def for_training(plan: Plan) -> Plan:
    """On the train split, unless the plan names its tasks."""
    return plan if plan.split or plan.tasks else plan.model_copy(update={"split": "train"})


def plan_of(stored: Manifest, max_cost: float | None, price: Price | None = None, base_url: str | None = None) -> Plan:
    """A stored run's plan, with a new limit, and with the agent's price and address where they are given."""
    if stored.plan.agent == UNNAMED_AGENT:
        raise BadInput(
            "this needs the agent that had the imported conversations: run the same `forkyard import` again with "
            "its --model, and its --agent if it has one"
        )
    model = stored.plan.model
    if model:
        model = model.model_copy(update={"price": price or model.price, "base_url": base_url or model.base_url})
    return stored.plan.model_copy(update={"model": model, "max_cost": max_cost})


def require_as_stored(experiment: Experiment, stored: Manifest) -> dict[Role, Model]:
    """For work that builds on a stored run's episodes. It opens the models, since their weights count too."""
    models = {role: experiment.models.open(settings) for role, settings in experiment.plan.models.items()}
    manifest = experiment.prepared.manifest
    plan = manifest.plan.model_copy(update={"k": stored.plan.k})
    now = manifest.model_copy(update={"plan": plan, "revisions": manifest.revisions | experiment.models.revisions})
    if stored.imported:  # it played nothing, so only its world can have changed
        stored = stored.model_copy(update={"plan": now.plan, "prompts": now.prompts, "revisions": now.revisions})
    changes = changed_run(stored, now)
    if changes:
        changes += [f"the agent was played from {stored.agent_folder}; give the command there"] * stored.is_elsewhere
        raise BadInput(listed("this needs the world and the agent as they were in the run:", changes))
    return models
