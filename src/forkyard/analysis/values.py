"""The chance of passing from the middle of a stored episode, measured by rolling the agent forward from forks."""

import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from forkyard.agents.mixture import Mixture
from forkyard.analysis.collapse import Count
from forkyard.core.episodes import Episode
from forkyard.core.errors import AttemptError, BadInput, PermanentError
from forkyard.core.protocols import World
from forkyard.core.tasks import Task
from forkyard.core.text import listed
from forkyard.experiment.budget import Budget
from forkyard.experiment.evaluation import prepare
from forkyard.models.registry import Models
from forkyard.rollout.config import RolloutConfig, open_config
from forkyard.rollout.manifest import Manifest, Plan
from forkyard.rollout.replay import Diverged, replies
from forkyard.rollout.runner import Runner
from forkyard.rollout.schedule import each
from forkyard.rollout.store import Store, read_run, write_run
from forkyard.worlds.registry import open_world

log = logging.getLogger("forkyard")


class AtLimit(Exception):
    pass


@dataclass
class Rollouts:
    """What they find is kept in the run, so none is played twice."""

    plan: Plan
    world: World
    config: RolloutConfig
    store: Store
    budget: Budget
    most: int | None = None
    played: int = 0
    ended: Callable[[], None] = lambda: None

    def counts(self, episode: Episode) -> dict[int, Count]:
        return {point: Count(*pair) for point, pair in self.store.values(episode.task, episode.attempt).items()}

    async def measure(self, task: Task, episode: Episode, point: int, total: int) -> None:
        """Until `total` have been played from after `point` replies."""

        async def one(number: int) -> None:
            self._afford()
            self.played += 1
            played = await runner.rollout(task, number, self.config, start, on_try=self._pay)
            if played.error:
                raise (PermanentError if played.error.permanent else AttemptError)(played.error.message)
            self.store.add_value(task.id, episode.attempt, point, played.outcome == "pass")
            self.ended()

        missing = range(self.counts(episode).get(point, Count()).total, total)
        if missing:
            self._afford()
            runner = Runner(self.world)
            async with runner.resume(task, episode, self.config, point) as start:
                await each(missing, one, self.plan.concurrency)

    def _pay(self, played: Episode, earlier: Episode | None) -> None:
        self.budget.pay(self.plan, played.usage, earlier)

    def _afford(self) -> None:
        if self.budget.empty or (self.most is not None and self.played >= self.most):
            raise AtLimit


def refuse_unresumable(agent: object, name: str) -> None:
    if isinstance(agent, Mixture) or not getattr(agent, "resumable", False):
        raise BadInput(f"the {name} agent cannot go on from the middle of an episode, which forks need")


@asynccontextmanager
async def open_rollouts(folder: Path, plan: Plan, stored: Manifest) -> AsyncIterator[Rollouts]:
    async with open_world(plan.world, plan.options) as world, Models(plan.retries) as models:
        plan, _, agent, manifest = prepare(plan, world)
        refuse_unresumable(agent, plan.agent)
        opened = {role: models.open(settings) for role, settings in plan.models.items()}
        revisions = manifest.revisions | models.revisions
        changes = list(manifest.model_copy(update={"revisions": revisions}).changes_from(stored))
        if changes:
            raise BadInput(listed("forks need the world and the agent as they were in the run:", changes))
        async with open_config(plan, agent, opened) as config:
            with write_run(folder) as store:
                yield Rollouts(plan, world, config, store, Budget(plan.max_cost))


async def curves(
    run: Path, failed: Sequence[tuple[str, int]], rollouts: int, progress: Callable[[int], None]
) -> dict[tuple[str, int], list[float]]:
    """For failed episodes: the chance before each reply, and then 0. One that does not replay is left out."""
    with read_run(run) as store:
        folder, manifest, found = store.folder, store.manifest, {}
    async with open_rollouts(folder, manifest.plan.model_copy(update={"max_cost": None}), manifest) as forks:
        tasks = {task.id: task for task in forks.world.tasks}

        async def one(key: tuple[str, int]) -> None:
            episode = forks.store.get(*key)
            points = range(len(replies(episode)))
            try:
                for point in points:
                    await forks.measure(tasks[episode.task], episode, point, rollouts)
            except Diverged as error:
                log.warning("task %s, attempt %d, has no values: %s", *key, error)
                return
            counts = forks.counts(episode)
            found[key] = [*(counts[point].rate for point in points), 0.0]
            progress(len(found))

        await each(failed, one, max(1, forks.plan.concurrency // rollouts))
    return found
