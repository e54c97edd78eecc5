"""What an episode is compared with: its task's solution, the attempts that passed, and calls from the whole run."""

import asyncio
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import islice

from forkyard.core.episodes import Episode, Exchange
from forkyard.core.messages import ToolCall
from forkyard.core.records import digest
from forkyard.core.tasks import Task, solution_actions
from forkyard.rollout.config import RolloutConfig
from forkyard.rollout.edited import Move
from forkyard.rollout.runner import Runner
from forkyard.rollout.store import Store

_PASSES_READ, _PASSES_USED, _EXAMPLES_READ, _TASKS_KEPT = 8, 3, 200, 1024


class References:
    def __init__(self, runner: Runner, store: Store, config: RolloutConfig) -> None:
        self._runner, self._store, self._config = runner, store, config
        self._tasks = {task.id: task for task in runner.world.tasks}
        self._solving = lru_cache(_TASKS_KEPT)(lambda id: asyncio.ensure_future(self._solve(self._tasks[id])))
        self._jobs: set[asyncio.Future[list[Exchange] | None]] = set()
        self.passes = lru_cache(_TASKS_KEPT)(self._passes)

    async def solution(self, task: Task) -> list[Exchange] | None:
        """Played once. It keeps a reply only where that ends a turn of a scripted conversation."""
        job = self._solving(task.id)
        self._jobs.add(job)
        job.add_done_callback(self._jobs.discard)
        return await asyncio.shield(job)

    async def _solve(self, task: Task) -> list[Exchange] | None:
        calls = await task.reference()
        if calls is None:
            return None
        moves = [Move(action, 0) for action in solution_actions(calls, ())[:-1]]
        played = await self._runner.replay_edited(task, Episode(task=task.id, attempt=0), moves, self._config)
        return played.exchanges if played.verdict else None

    def _passes(self, task: str) -> list[list[Exchange]]:
        """The calls of those that wrote in different ways, the shortest first."""
        passed = (attempt for attempt, outcome in self._store.outcomes(task).items() if outcome == "pass")
        episodes = (self._store.get(task, attempt) for attempt in islice(passed, _PASSES_READ))
        distinct: dict[str, list[Exchange]] = {}
        for calls in sorted(map(_accepted_calls, episodes), key=len):
            distinct.setdefault(writes_of(calls), calls)
        return list(distinct.values())[:_PASSES_USED]

    @cached_property
    def examples(self) -> list[Exchange]:
        """A call for each way in which a tool was seen to write."""
        found = {}
        for episode in islice(self._store.episodes(), _EXAMPLES_READ):
            for exchange in _accepted_calls(episode):
                assert isinstance(exchange.action, ToolCall)
                shape = {(change.table, bool(change.before), bool(change.after)) for change in exchange.changes}
                found[exchange.action.name, *sorted(shape)] = exchange
        return [exchange for exchange in found.values() if exchange.changes]

    async def aclose(self) -> None:
        for job in self._jobs:
            job.cancel()
        await asyncio.gather(*self._jobs, return_exceptions=True)


def _accepted_calls(episode: Episode) -> list[Exchange]:
    below = (exchange for step in episode.steps for exchange in step.below)
    return [one for one in below if isinstance(one.action, ToolCall) and not one.observation.rejected]


def writes_of(exchanges: Sequence[Exchange]) -> str:
    writes = [one for one in exchanges if one.changes] or exchanges
    return digest([(one.action.name, one.action.arguments) for one in writes if isinstance(one.action, ToolCall)])
