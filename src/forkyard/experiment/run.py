"""One open run: it plays the attempts that its store lacks, and pays for them."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from forkyard.core.episodes import Episode, Outcome
from forkyard.core.protocols import World
from forkyard.core.tasks import Task
from forkyard.experiment.budget import Budget
from forkyard.rollout.config import RolloutConfig
from forkyard.rollout.manifest import Plan
from forkyard.rollout.runner import Runner
from forkyard.rollout.schedule import each
from forkyard.rollout.store import Store
from forkyard.scores.task_totals import TaskTotals

log = logging.getLogger("forkyard")
_SUMMARISED_EARLY = range(4, 1001)  # attempts: fewer are not worth a commit, and more would stall those in play
Attempts = Iterable[tuple[Task, int]]


@dataclass
class Run:
    world: World
    plan: Plan
    config: RolloutConfig
    store: Store
    tasks: Sequence[Task]
    budget: Budget
    progress: Callable[[int, int, str], None]  # as the experiment's, with this run's label filled in

    def __post_init__(self) -> None:
        stored = (outcome for task in self.tasks for outcome in self.store.outcomes(task.id).values())
        self.outcomes: Counter[Outcome] = Counter(outcome for outcome in stored if outcome != "error")
        self.resumed = self.outcomes.total()
        self.planned = len(self.tasks) * self.plan.k
        self.played = 0
        self.errors = 0  # of tries, those that were then mended too
        self.runner = Runner(self.world)
        self._room = asyncio.Semaphore(self.plan.concurrency)
        self._baselines = set(self.store.baselines())
        self._warned = False
        self.show_progress()

    def missing(self) -> Iterator[tuple[Task, int]]:
        """Those without a verdict. A task's attempts are neighbours, so that they share a model's cache."""
        for task in self.tasks:
            stored = self.store.outcomes(task.id)
            for attempt in range(self.plan.k):
                if stored.get(attempt, "error") == "error":
                    yield task, attempt

    async def play(self, attempts: Attempts | None = None) -> None:
        """By default all that are missing. At the budget's end, those under way finish and OverBudget is raised."""
        wanted = self.missing() if attempts is None else attempts
        played = Counter[str]()

        async def play_one(job: tuple[Task, int]) -> None:
            """A task is summarised as it ends, so that other processes are not idle while all are at the end."""
            task = (await self.attempt(*job)).task
            played[task] += 1
            if played[task] == self.plan.k and self.plan.k in _SUMMARISED_EARLY:
                TaskTotals.keep(self.store, [task])

        await each(wanted, play_one, self.plan.concurrency)

    async def attempt(self, task: Task, attempt: int, afresh: bool = False) -> Episode:
        """Play and store an attempt, trying again after an error. `afresh` disregards what is stored under it."""
        async with self._room:
            self.budget.start_rollout()
            stored = None if afresh else self.store.find(task.id, attempt)
            episode = await self.runner.rollout(task, attempt, self.config, stored=stored, on_try=self._keep)
        self.played += 1
        self.outcomes[episode.outcome] += 1
        self.show_progress()
        if not episode.error:
            await self._measure_idle(task)
        elif not self._warned:
            self._warned = True
            log.warning("an attempt at task %s is in error (the report lists all): %s", task.id, episode.error.message)
        return episode

    def show_progress(self) -> None:
        done = self.outcomes
        self.progress(
            done.total(), self.planned, f"{done['pass']} passed, {done['fail']} failed, {done['error']} in error"
        )

    def _keep(self, episode: Episode, earlier: Episode | None) -> None:
        self.store.put(episode, "graded again" if earlier else "played again")
        self.budget.pay(self.plan, episode.usage, earlier)
        if episode.error:
            self.errors += 1

    async def _measure_idle(self, task: Task) -> None:
        if self.world.traits.quick_idle and task.id not in self._baselines:
            self._baselines.add(task.id)
            passes = await self.runner.idle_passes(task)
            if passes is not None:
                self.store.set_baseline(task.id, passes)
