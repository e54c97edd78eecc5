"""What every long command runs inside: a folder of runs that share a world, models, a budget, a split and a gate."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from forkyard.agents.registry import missing_programs
from forkyard.core.abilities import WarmsUp, ability, needs_model
from forkyard.core.episodes import Episode, Role
from forkyard.core.errors import AttemptError, BadInput, OverBudget
from forkyard.core.protocols import Model, Progress, World, no_progress
from forkyard.core.records import digest
from forkyard.core.tasks import Task
from forkyard.experiment.budget import Budget
from forkyard.experiment.change import NO_CHANGE, Change
from forkyard.experiment.designer import Designer, Reading
from forkyard.experiment.gate import Decision, Secrets, decide, layer_fault
from forkyard.experiment.preparation import Prepared, prepare
from forkyard.experiment.resume import refuse_another_run
from forkyard.experiment.run import Run
from forkyard.experiment.splits import TaskSplits, split_tasks
from forkyard.models.registry import Models
from forkyard.models.settings import ModelSettings
from forkyard.rollout.config import open_config
from forkyard.rollout.manifest import Plan
from forkyard.rollout.store import FILE, episodes_of
from forkyard.scores.comparison import PairedDifference, pairing_of
from forkyard.scores.keeping import write_and_summarise
from forkyard.scores.reliability import Report, report
from forkyard.worlds import starts

log = logging.getLogger("forkyard")


@dataclass
class Experiment:
    """Get one from `experiment/opening.py`. A run's name is its subfolder, and "" is the folder itself."""

    prepared: Prepared
    world: World
    models: Models
    folder: Path
    budget: Budget
    progress: Progress = no_progress
    designer: Designer | None = None
    baseline: Change = NO_CHANGE  # what a change is compared with
    reports: dict[Path, Report] = field(default_factory=dict)  # of the runs that `run` has played
    complete: bool = True  # every attempt so far has a verdict, and the budget stopped nothing
    stopped: str | None = None  # why the budget stopped it
    kept: Change = field(default_factory=Change)  # within `building_on`
    _asked: dict[Path, tuple[Change, list[str] | None]] = field(default_factory=dict)
    _secrets: Secrets | None = None
    _held_out_secrets: Secrets | None = None

    @property
    def plan(self) -> Plan:
        return self.prepared.plan

    @property
    def tasks(self) -> Sequence[Task]:
        return self.prepared.tasks

    @property
    def cost(self) -> float | None:
        """So far. None where a price is missing."""
        return self.budget.cost(self.plan)

    @cached_property
    def splits(self) -> TaskSplits:
        return split_tasks(self.world, self.tasks)

    async def run(self, name: str, change: Change = NO_CHANGE, tasks: Sequence[Task] | None = None) -> Path:
        """Play what the run lacks, by default on the plan's tasks, and give its folder."""
        folder = self.folder / name
        ids = None if tasks is None else [task.id for task in tasks]
        if self._asked.get(folder) == (change, ids) and self.reports[folder].complete:
            return folder
        async with self.open_run(name, change, ids) as run:
            await run.play()
        self._asked[folder] = change, ids
        self.reports[folder] = report(folder)
        if not (self.reports[folder].complete or layer_fault(folder)):
            self.complete = False
        return folder

    async def run_split(self, split: str, change: Change, tasks: Sequence[Task]) -> Path:
        """As `run`, in the split's folder. Raises AttemptError if the result would rest on nothing."""
        folder = await self.run(*self._in_split(split, change, tasks), tasks)
        played = self.reports[folder]
        if played.pass_at_1 is None and not layer_fault(folder):
            raise AttemptError(f"{folder}: no attempt has a verdict: {played.error_causes[0].what}")
        return folder

    def _in_split(self, split: str, change: Change, tasks: Sequence[Task]) -> tuple[str, Change]:
        """The run's name and its whole change. The run that got a change kept is the next one's baseline."""
        ids = [task.id for task in tasks]
        name = change.name or digest([change.folder, ids])
        if self.kept != Change():
            name, change = f"{self.kept.folder}-{name}", self.kept.then(change)
        for folder, (asked, asked_ids) in self._asked.items():
            if (folder.parent, asked_ids, Change().then(asked)) == (self.folder / split, ids, Change().then(change)):
                return f"{split}/{folder.name}", asked
        return f"{split}/{name}", change

    async def validation_runs(self, change: Change, tasks: Sequence[Task] | None = None) -> tuple[Path, Path]:
        before = await self.run_split("set-aside", self.baseline, self.splits.validation)
        return before, await self.run_split("set-aside", change, tasks or self.splits.validation)

    async def trial(self, change: Change, some: Sequence[Task]) -> tuple[int, int]:
        """The passes at some validation tasks, without the change and with it. `validate` goes on from these."""
        passes, ids = [], {task.id for task in some}
        for one in (self.baseline, change):
            name, whole = self._in_split("set-aside", one, self.splits.validation)
            async with self.open_run(name, whole, [task.id for task in self.splits.validation]) as run:
                await run.play(job for job in run.missing() if job[0].id in ids)
                passes.append(sum(list(run.store.outcomes(id).values()).count("pass") for id in ids))
        return passes[0], passes[1]

    async def leak_in(self, change: Change) -> str | None:
        """Why the change must be refused, if its text holds an answer to a validation or test task."""
        if self._held_out_secrets is None:
            self._held_out_secrets = await Secrets.of(self.world, [*self.splits.validation, *self.splits.test])
        return self._held_out_secrets.in_data([change.layers, change.inner_layers])

    async def validate(self, change: Change, tasks: Sequence[Task] | None = None) -> Decision:
        """Play the validation tasks, or some of them, with the change and without, and put it to the gate."""
        return await self.accept(*await self.validation_runs(change, tasks))

    async def accept(self, before: Path, after: Path) -> Decision:
        return decide(before, after, await self.secrets())

    async def test(self, change: Change) -> PairedDifference:
        """The change's gain on the test tasks. It is for the report, and must decide nothing."""
        before = await self.run_split("test", self.baseline, self.splits.test)
        after = await self.run_split("test", change, self.splits.test)
        self.complete &= self.reports[after].complete  # here even a layer's error leaves the figure unfinished
        return pairing_of(before, after).shift

    def episodes(self, run: Path) -> Iterator[Episode]:
        return episodes_of(run)

    async def secrets(self) -> Secrets:
        if self._secrets is None:
            self._secrets = await Secrets.of(self.world, [*self.splits.train, *self.splits.validation])
        return self._secrets

    async def add_designer(self, settings: ModelSettings) -> Designer:
        """One that cannot answer is found out here, before any rollout is paid for."""
        settings = settings.beside(self.plan.model)
        self.designer = Designer(settings, self.models, self.folder / "designer", self.budget)
        if not self.designer.folder.exists():
            await self.models.preflight(settings, self.designer.model, "designer")
        return self.designer

    async def ask(self, prompt: str, answer_type: type[Reading]) -> Reading:
        """The designer's answer: stored, priced, parsed, and asked for again if it cannot be read."""
        if self.designer is None:
            raise BadInput("this needs a model to propose changes: give --designer-model")
        return await self.designer.ask(prompt, answer_type)

    @contextmanager
    def building_on(self, kept: Change) -> Iterator[None]:
        """Within the block, each run on a split has this change too, so that gains are measured on top of it."""
        self.kept = kept
        try:
            yield
        finally:
            self.kept = Change()

    @contextmanager
    def within_budget(self) -> Iterator[None]:
        """The block ends early when the budget does. All that was played is stored."""
        try:
            yield
        except OverBudget as reason:
            if not self.stopped:
                log.warning("stopped, as %s; the same command goes on from here", reason)
            self.stopped, self.complete = str(reason), False

    @asynccontextmanager
    async def open_run(
        self, name: str = "", change: Change = NO_CHANGE, ids: Sequence[str] | None = None, policy: Model | None = None
    ) -> AsyncIterator[Run]:
        """A new or resumed run, for the caller to choose the attempts of.

        `ids` may be `TASK@N`. `policy` stands in for the agent's model.
        """
        folder = self.folder / name
        world, prepared = await self._prepare(change, ids)
        plan, tasks, agent, manifest = prepared
        refuse_another_run(folder, manifest, models_are_open=False)  # before a model takes its time to load
        models = await self._open_models(world, prepared, policy)
        manifest = manifest.model_copy(update={"revisions": manifest.revisions | self.models.revisions})
        async with AsyncExitStack() as stack:
            config = await stack.enter_async_context(open_config(plan, agent, models))
            if not (folder / FILE).exists():  # a setting that is refused must not be stored as the run's
                await self._preflight(prepared, models)
            store = stack.enter_context(write_and_summarise(folder))
            refuse_another_run(folder, manifest, models_are_open=True)
            store.set_manifest(manifest)
            run = Run(world, plan, config, store, tasks, self.budget, partial(self.progress, _label(name)))
            if next(run.missing(), None):
                await self._preflight(prepared, models)
            yield run

    async def _prepare(self, change: Change, ids: Sequence[str] | None) -> tuple[World, Prepared]:
        plan = change.applied_to(self.plan)
        if ids is not None:
            plan = plan.model_copy(update={"tasks": tuple(ids), "split": None})
        if plan == self.plan:
            return self.world, self.prepared
        world = await change.world_of(self.world)
        known = {task.id for task in world.tasks}
        started = [id for id in plan.tasks if id not in known]
        world = await starts.with_starts(world, started)
        plan = plan.model_copy(update={"options": starts.options_with(plan.options, started)})
        return world, prepare(plan, world)

    async def _open_models(self, world: World, prepared: Prepared, policy: Model | None) -> dict[Role, Model]:
        missing = missing_programs(prepared.agent)
        if missing:
            raise BadInput("; ".join(missing))
        warming = ability(world, WarmsUp)
        if warming and prepared.plan.executor == "local":
            warming.warm(prepared.tasks[0])
            await asyncio.sleep(0)  # so that its processes load while the models do
        return {
            role: policy if policy and role == "agent" else self.models.open(settings)
            for role, settings in prepared.plan.models.items()
        }

    async def _preflight(self, prepared: Prepared, models: Mapping[Role, Model]) -> None:
        for role, settings in prepared.plan.models.items():
            if role != "agent" or needs_model(prepared.agent):
                await self.models.preflight(settings, models[role], role)


def _label(name: str) -> str:
    """The runs in one subfolder share a progress bar."""
    return name.partition("/")[0]
