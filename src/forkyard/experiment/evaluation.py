"""Playing every task k times into a run folder, or going on with one."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from forkyard import __version__, prompts
from forkyard.agents.builtin import IdleAgent
from forkyard.agents.mixture import Mixture
from forkyard.agents.registry import load_agent, missing_programs
from forkyard.agents.session import FunctionAgent
from forkyard.core.episodes import Episode, Outcome, Role
from forkyard.core.errors import BadInput
from forkyard.core.protocols import Agent, Model, World
from forkyard.core.tasks import Task, choose
from forkyard.core.text import listed
from forkyard.experiment.budget import Budget, refuse_unpriced
from forkyard.experiment.estimate import Estimate, estimate
from forkyard.layers.files import Spec, checked
from forkyard.models.registry import Models, lacking, refuse_unread_by_hosted
from forkyard.models.settings import ModelSettings
from forkyard.rollout.config import RolloutConfig, open_config
from forkyard.rollout.manifest import Manifest, Plan, TaskEntry
from forkyard.rollout.runner import Runner
from forkyard.rollout.schedule import each
from forkyard.rollout.store import FILE, Store, read_run, write_run
from forkyard.worlds import added
from forkyard.worlds.registry import locate, open_world

log = logging.getLogger("forkyard")
Progress = Callable[[Counter[Outcome], int], None]  # the outcomes so far, and how many attempts are planned


async def evaluate(plan: Plan, out: str | Path, progress: Progress = lambda outcomes, planned: None) -> None:
    """Play the attempts that `out` lacks or has in error. One that passed or failed is never played again."""
    if plan.executor == "ray" and (extra := lacking("ray")):
        raise BadInput(f"--executor ray needs {extra}")
    async with (
        open_world(plan.world, plan.options) as world,
        Models(plan.retries) as models,
        open_run(plan, Path(out), world, models, progress) as run,
        AsyncExitStack() as stack,
    ):
        if plan.executor == "ray":
            from forkyard.experiment.ray_runner import open_ray_runner

            run.runner = await stack.enter_async_context(open_ray_runner(world, run.plan, run.store.manifest))
        await each(run.jobs(), lambda job: run.attempt(*job), plan.concurrency)
        if run.resumed:
            log.warning(
                "resumed %s: %d attempts were stored already, and %d were played now", out, run.resumed, run.played
            )


@asynccontextmanager
async def open_run(
    plan: Plan,
    out: Path,
    world: World,
    models: Models,
    progress: Progress,
    policy: Model | None = None,
    budget: Budget | None = None,
) -> AsyncIterator["Run"]:
    """A new or resumed run, for the caller to choose the attempts of. `policy` stands in for the agent's model."""
    plan, tasks, agent, manifest = prepare(plan, world)
    missing = missing_programs(agent)
    if missing:
        raise BadInput("; ".join(missing))
    _refuse_changes(manifest, out, weights_known=False)  # before a model takes its time to load
    warm = getattr(world, "warm", None)
    if warm and plan.executor == "local":
        warm(tasks[0])
        await asyncio.sleep(0)  # so that its processes load while the models do
    opened = {role: policy if policy and role == "agent" else models.open(s) for role, s in plan.models.items()}
    manifest = manifest.model_copy(update={"revisions": manifest.revisions | models.revisions})
    async with AsyncExitStack() as stack:
        config = await stack.enter_async_context(open_config(plan, agent, opened))
        if not (out / FILE).exists():  # a setting that is refused must not be stored as the run's
            await _preflight(plan, agent, models, opened)
        store = stack.enter_context(write_run(out))
        _refuse_changes(manifest, out, weights_known=True)
        store.set_manifest(manifest)
        run = Run(world, plan, config, store, tasks, progress, budget or Budget(plan.max_cost))
        if not budget and plan.max_cost is not None:
            run.budget.count(plan, store)
        if next(run.jobs(), None):
            await _preflight(plan, agent, models, opened)
        yield run
        if run.over_budget:
            log.warning("stopped at the cost limit of $%g; the same --out goes on from here", plan.max_cost)


async def _preflight(plan: Plan, agent: Agent, models: Models, opened: Mapping[Role, Model]) -> None:
    for role, settings in plan.models.items():
        if role != "agent" or getattr(agent, "needs_model", False):
            await models.preflight(settings, opened[role], role)


async def dry_run(plan: Plan, out: Path) -> tuple[Manifest, Estimate]:
    """Check all that can be checked without calling a model or writing anything, and estimate the cost."""
    async with open_world(plan.world, plan.options) as world:
        plan, tasks, agent, manifest = prepare(plan, world)
        _refuse_changes(manifest, out, weights_known=False)
        return manifest, await estimate(plan, world, tasks, agent, out)


def playable(world: World, split: str | None, ids: Sequence[str]) -> list[Task]:
    tasks = choose(world.tasks, split, ids, world.traits.default_split)
    chosen = {None, *(task.id for task in tasks)}
    problems = [str(problem) for problem in world.problems if problem.task in chosen]
    if problems:
        raise BadInput(listed("the world has problems (`forkyard check` lists them all):", problems))
    return tasks


def refuse_unknown_tasks(layers: Sequence[Spec], world: World) -> None:
    named = {id for layer in layers for settings in layer.values() for id in settings.get("tasks", ())}
    if named and (
        unknown := sorted({id.partition("@")[0] for id in named} - {t.id.partition("@")[0] for t in world.tasks})
    ):
        raise BadInput(f"a layer names the task {unknown[0]!r}, which the world does not have")


def prepare(plan: Plan, world: World) -> tuple[Plan, list[Task], Agent, Manifest]:
    tasks = playable(world, plan.split, plan.tasks)
    agent, revision = load_agent(plan.agent, tasks)
    if plan.model is None and getattr(agent, "needs_model", False):
        raise BadInput(f"the {plan.agent} agent needs --model; --agent solution tries a world without one")
    _refuse_unmetered(plan, agent)
    plan = plan.model_copy(update={"layers": tuple(map(checked, plan.layers))})
    refuse_unknown_tasks(plan.layers, world)
    plan = plan.with_models(_models(plan, tasks))
    refuse_unpriced(plan)
    for settings in plan.models.values():
        refuse_unread_by_hosted(settings)
    stored = plan.with_models({role: settings.stored() for role, settings in plan.models.items()})
    used = [
        *(role for role in plan.models if role != "agent"),
        *{"compact" for s in plan.models.values() if s.by_tokens},
    ]
    manifest = Manifest(
        package=__version__,
        plan=stored.model_copy(update={"world": locate(plan.world), "options": added.located(plan.options)}),
        tasks=tuple(map(TaskEntry.of, tasks)),
        world=dict(world.hashes),
        notes=world.traits.notes,
        prompts={name: prompts.fingerprint(name) for name in used},
        revisions={plan.agent: revision} if revision else {},
    )
    return plan, tasks, agent, manifest


def _refuse_unmetered(plan: Plan, agent: Agent) -> None:
    """A function's calls to a model of its own are not seen, and most often they are the bulk of the cost."""
    agents = agent.agents.values() if isinstance(agent, Mixture) else [agent]
    unseen = any(isinstance(one, FunctionAgent) for one in agents) or (not plan.model and "python:" in plan.agent)
    if unseen and (plan.max_cost is not None or (plan.model and plan.model.price)):
        option = "--price" if plan.max_cost is None else "--max-cost"
        raise BadInput(
            f"{option} cannot be applied to {plan.agent}, whose model calls Forkyard does not see. "
            "Leave it out, or give the agent `run(env, model, prefix)` and a --model"
        )


def _models(plan: Plan, tasks: Sequence[Task]) -> dict[Role, ModelSettings]:
    """The models that these tasks need. A user's or judge's that was left out is the agent's."""
    models: dict[Role, ModelSettings] = {"agent": plan.model} if plan.model else {}
    needed: dict[Role, bool] = {
        "user": any(task.user for task in tasks) or any("user" in layer for layer in plan.layers),
        "judge": any(task.needs_judge for task in tasks),
    }
    for role in [role for role, need in needed.items() if need]:
        own = plan.models.get(role)
        if own:
            models[role] = own.beside(plan.model)
        elif plan.model:
            log.warning("no --%s-model, so %s plays the %s too; fix one to compare models", role, plan.model.name, role)
            models[role] = ModelSettings(name=plan.model.name).beside(plan.model)
        elif plan.agent not in ("solution", "erratic", "idle"):
            raise BadInput(f"some tasks need a {role}: give --{role}-model")
    return models


def _refuse_changes(manifest: Manifest, out: Path, weights_known: bool) -> None:
    if not (out / FILE).exists():
        return
    with read_run(out, unstarted=True) as store:
        if not store.started:
            return
        stored = store.manifest
    if not weights_known:
        manifest = manifest.model_copy(update={"revisions": stored.revisions})
    changes = list(manifest.changes_from(stored))
    if changes:
        raise BadInput(listed(f"{out} holds a different run, so it cannot be resumed; choose another --out:", changes))


async def idle_passes(world: World, task: Task) -> bool | None:
    """Whether doing nothing passes, as far as can be told without a judge. None if that attempt errs."""
    verdict = (await Runner(world).rollout(task, 0, RolloutConfig(IdleAgent()))).verdict
    return None if verdict is None else verdict.passed and not verdict.unchecked


@dataclass
class Run:
    world: World
    plan: Plan
    config: RolloutConfig
    store: Store
    tasks: Sequence[Task]
    progress: Progress
    budget: Budget

    def __post_init__(self) -> None:
        self.outcomes: Counter[Outcome] = Counter(
            outcome for task in self.tasks for outcome in self.store.outcomes(task.id).values() if outcome != "error"
        )
        self.runner, self.resumed, self.played = Runner(self.world), self.outcomes.total(), 0
        self.baselines = set(self.store.baselines())
        self.errors, self.over_budget, self.warned = 0, False, False
        self.planned = len(self.tasks) * self.plan.k
        self.progress(self.outcomes, self.planned)

    def affordable(self) -> bool:
        self.over_budget = self.budget.empty
        return not self.over_budget

    def jobs(self) -> Iterator[tuple[Task, int]]:
        """A task's attempts are neighbours, so that they share its prompt in a model's cache."""
        for task in self.tasks:
            stored = self.store.outcomes(task.id)
            for attempt in range(self.plan.k):
                if stored.get(attempt, "error") != "error":
                    continue
                if not self.affordable():
                    return
                yield task, attempt

    async def attempt(self, task: Task, attempt: int, afresh: bool = False) -> Episode:
        """Play and store an attempt, trying again after an error. `afresh` disregards what is stored under it."""
        stored = None if afresh else self.store.find(task.id, attempt)
        episode = await self.runner.rollout(task, attempt, self.config, stored=stored, on_try=self._keep)
        self.played += 1
        self.outcomes[episode.outcome] += 1
        self.progress(self.outcomes, self.planned)
        if episode.error and not self.warned:
            self.warned = True
            log.warning("an attempt at task %s is in error (the report lists all): %s", task.id, episode.error.message)
        if self.world.traits.quick_idle and not episode.error and task.id not in self.baselines:
            self.baselines.add(task.id)
            passes = await idle_passes(self.world, task)
            if passes is not None:
                self.store.set_baseline(task.id, passes)
        return episode

    def _keep(self, episode: Episode, earlier: Episode | None) -> None:
        self.store.put(episode, "graded again" if earlier else "played again")
        self.budget.pay(self.plan, episode.usage, earlier)
        self.errors += episode.error is not None
