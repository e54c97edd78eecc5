"""`import --out`: recorded conversations, replayed and graded into a run."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

from forkyard.core.episodes import Outcome, Role
from forkyard.core.errors import BadInput, OverBudget
from forkyard.core.protocols import Model, Progress, World, no_progress
from forkyard.core.recorded import RecordedConversation
from forkyard.core.tasks import Task, choose
from forkyard.experiment.budget import Budget
from forkyard.experiment.matching import TaskMatcher
from forkyard.experiment.opening import open_world_and_models
from forkyard.experiment.preparation import Prepared, prepare
from forkyard.experiment.regrade import OnDemand
from forkyard.experiment.resume import changed_run, refuse_changes
from forkyard.rollout.config import RolloutConfig, open_config
from forkyard.rollout.manifest import MAX_ATTEMPTS, UNNAMED_AGENT, Manifest, Plan
from forkyard.rollout.runner import Runner
from forkyard.rollout.schedule import each
from forkyard.rollout.store import FILE, Store, read_run
from forkyard.scores.keeping import write_and_summarise
from forkyard.transcripts.reading import conversations_in, require_files
from forkyard.transcripts.streaming import Skipped

log = logging.getLogger("forkyard")
_BATCH = 128  # conversations in memory at once
_Matched = tuple[int, Task, RecordedConversation]  # with the number of its file


@dataclass
class ImportCounts:
    added: int = 0
    known: int = 0  # the run had them already
    skipped: int = 0
    not_chosen: int = 0  # of tasks that --split or --task leaves out
    renumbered: int = 0  # another conversation had their trial's number
    stopped: bool = False  # by the limit on cost


async def import_run(
    files: Sequence[Path], plan: Plan, out: Path, on_skip: Callable[[Skipped], None], progress: Progress = no_progress
) -> ImportCounts:
    """The plan's agent and models are those that had the conversations. Only its judge may be asked."""
    require_files(files)
    stored, counts = _stored_manifest(out), ImportCounts()
    async with open_world_and_models(plan) as (world, models), AsyncExitStack() as stack:
        prepared = _prepare(_with_players(plan, stored), world)
        if stored:
            _refuse_another(out, stored, prepared.manifest)
        judge = prepared.plan.judge_model
        judges: dict[Role, Model] = {"judge": OnDemand(models, judge)} if judge else {}
        config = await stack.enter_async_context(open_config(prepared.plan, prepared.agent, judges))
        found = stack.enter_context(closing(conversations_in(files)))
        matched = _matched(found, plan, world, counts, on_skip)
        batch = list(islice(matched, _BATCH))
        if not (batch or stored):
            raise BadInput("there is no conversation to import, so no run was written")
        store = stack.enter_context(write_and_summarise(out))
        if store.started:  # again, now that no other process can write it
            _refuse_another(out, store.manifest, prepared.manifest)
        importer = _Importer(world, prepared, config, store, counts, progress)
        try:
            await importer.add(batch)
            while batch := list(islice(matched, _BATCH)):
                await importer.add(batch)
        except OverBudget as reason:
            log.warning("stopped, as %s; the same command goes on from here", reason)
            counts.stopped = True
    return counts


def _stored_manifest(out: Path) -> Manifest | None:
    if not (out / FILE).exists():
        return None
    with read_run(out, unstarted=True) as store:
        return store.manifest if store.started else None


def _with_players(plan: Plan, stored: Manifest | None) -> Plan:
    """Those that were named when the run was begun need not be named again."""
    is_named = plan.model or plan.agent != Plan.model_fields["agent"].default
    agent = plan.agent if is_named else stored.plan.agent if stored else UNNAMED_AGENT
    return plan.with_models((stored.plan.models if stored else {}) | plan.models).model_copy(update={"agent": agent})


def _prepare(plan: Plan, world: World) -> Prepared:
    """For every sound task, since it is not known yet which ones the files have."""
    broken = {problem.task for problem in world.problems}
    ids = [task.id for task in world.tasks if task.id not in broken] or [task.id for task in world.tasks]
    agent = "idle" if plan.agent == UNNAMED_AGENT else plan.agent
    prepared = prepare(plan.model_copy(update={"agent": agent, "split": None, "tasks": tuple(ids)}), world)
    named = prepared.manifest.plan.model_copy(update={"agent": plan.agent})
    return prepared._replace(manifest=prepared.manifest.model_copy(update={"plan": named, "imported": True}))


def _refuse_another(out: Path, stored: Manifest, now: Manifest) -> None:
    """The tasks may grow, and an agent or a model that was not named before may be now."""
    if not stored.imported:
        raise BadInput(f"{out} holds a run that was played, not imported; choose another --out")
    ids = {task.id for task in stored.tasks}
    agent = now.plan.agent if stored.plan.agent == UNNAMED_AGENT else stored.plan.agent
    plan = stored.plan.with_models(now.plan.models | stored.plan.models).model_copy(update={"agent": agent, "k": 1})
    before = stored.model_copy(update={"plan": plan, "prompts": now.prompts, "revisions": now.revisions})
    after = now.model_copy(update={"tasks": tuple(task for task in now.tasks if task.id in ids)})
    refuse_changes(out, "run", changed_run(before, after))


def _matched(
    found: Iterator[tuple[int, RecordedConversation | Skipped]],
    plan: Plan,
    world: World,
    counts: ImportCounts,
    on_skip: Callable[[Skipped], None],
) -> Iterator[_Matched]:
    chosen = choose(world.tasks, plan.split, plan.tasks)
    ids, problems = {task.id for task in chosen}, {problem.task: problem for problem in world.problems}
    matcher = TaskMatcher(world.tasks, chosen[0] if len(plan.tasks) == 1 else None)
    for file, one in found:
        if isinstance(one, RecordedConversation):
            try:
                task = matcher.task_of(one)
            except LookupError as error:
                one = Skipped(one.place, str(error))
            else:
                if task.id not in ids:
                    counts.not_chosen += 1
                    continue
                if task.id not in problems:
                    yield file, task, one
                    continue
                one = Skipped(one.place, f"the world has a problem: {problems[task.id]}")
        counts.skipped += 1
        on_skip(one)


class _Importer:
    """Gives each conversation that the run lacks an attempt's number, and stores its replay there."""

    def __init__(
        self,
        world: World,
        prepared: Prepared,
        config: RolloutConfig,
        store: Store,
        counts: ImportCounts,
        progress: Progress,
    ) -> None:
        self.runner, self.prepared, self.config = Runner(world), prepared, config
        self.store, self.counts, self.progress = store, counts, progress
        self.budget = Budget(prepared.plan.max_cost)
        self.taken = defaultdict[str, set[int]](set)
        self.numbers = defaultdict[str, Iterator[int]](count)
        self.stored = defaultdict[tuple[str, str], list[tuple[int, Outcome]]](list)  # by task and digest
        self.met = Counter[tuple[int, str]]()  # by file and digest
        self.baselines = set(store.baselines()) if store.started else set()
        for episode in store.episodes() if store.started else ():
            self.taken[episode.task].add(episode.attempt)
            self.budget.spent += prepared.plan.cost(episode.usage) or 0
            if episode.imported:
                self.stored[episode.task, episode.imported.digest].append((episode.attempt, episode.outcome))

    async def add(self, batch: Sequence[_Matched]) -> None:
        jobs = [(task, n, one) for file, task, one in batch if (n := self._number(file, task, one)) is not None]
        tasks = tuple(task for task in self.prepared.manifest.tasks if task.id in self.taken)
        k = min(max(map(len, self.taken.values()), default=1), MAX_ATTEMPTS)
        plan = self.prepared.manifest.plan.model_copy(update={"k": k, "tasks": tuple(task.id for task in tasks)})
        self.store.set_manifest(self.prepared.manifest.model_copy(update={"plan": plan, "tasks": tasks}))
        await each(jobs, lambda job: self._retrace(*job), self.prepared.plan.concurrency)

    def _number(self, file: int, task: Task, conversation: RecordedConversation) -> int | None:
        """None if the run has it. With no trial or id to tell them apart, those alike in one file all count."""
        digest = conversation.digest
        alike, place = self.stored[task.id, digest], self.met[file, digest]
        if conversation.attempt is None and not conversation.id:
            self.met[file, digest] += 1
        if place < len(alike):
            attempt, outcome = alike[place]
            alike[place] = attempt, "pass"  # any outcome but an error, so that it is tried once
            self.counts.known += outcome != "error"
            return attempt if outcome == "error" else None
        taken, trial = self.taken[task.id], conversation.attempt
        attempt = trial if trial is not None and trial not in taken else self._free(task)
        self.counts.renumbered += trial not in (None, attempt)
        taken.add(attempt)
        alike.append((attempt, "pass"))
        return attempt

    def _free(self, task: Task) -> int:
        return next(number for number in self.numbers[task.id] if number not in self.taken[task.id])

    async def _retrace(self, task: Task, attempt: int, conversation: RecordedConversation) -> None:
        self.budget.check()
        episode = await self.runner.retrace(task, attempt, conversation, self.config)
        self.store.put(episode)
        self.budget.pay(self.prepared.plan, episode.usage)
        self.counts.added += 1
        self.progress("conversations", self.counts.added, self.counts.added, "")
        if self.runner.world.traits.quick_idle and not episode.error and task.id not in self.baselines:
            self.baselines.add(task.id)
            passes = await self.runner.idle_passes(task)
            if passes is not None:
                self.store.set_baseline(task.id, passes)
