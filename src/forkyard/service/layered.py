"""A served world under layers, for callers that bring an agent and cannot apply any themselves."""

import copy
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from forkyard.core.episodes import Action, Briefing, Exchange, Observation, Reply, Step, Verdict
from forkyard.core.protocols import Env, Instance, Judge, World
from forkyard.core.records import digest
from forkyard.core.tasks import Task
from forkyard.layers.base import Layer, Layered
from forkyard.rollout.handles import EnvHandle
from forkyard.worlds import conduct


class LayeredWorld:
    def __init__(self, world: World, layers: Sequence[Layer]) -> None:
        self.wrapped, self._layers = world, layers
        self.tasks, self.problems, self.traits = world.tasks, world.problems, world.traits
        self.hashes = {**world.hashes, "layers": digest([(type(one).__name__, one.model_dump()) for one in layers])}

    @asynccontextmanager
    async def open(self, task: Task, seed: int) -> AsyncIterator["LayeredInstance"]:
        layers = [layer for layer in self._layers if not layer.tasks or task.id in layer.tasks]
        async with self.wrapped.open(task, seed) as bare:
            instance = LayeredInstance(bare, task, layers, [{"seed": f"{seed} {n}"} for n in range(1, len(layers) + 1)])
            for env in instance.envs:
                await env.start()
            yield instance


class LayeredInstance:
    """Its history is what the caller saw. The verdict is the bare world's, on what really happened."""

    def __init__(self, bare: Instance, task: Task, layers: Sequence[Layer], states: list[dict[str, Any]]) -> None:
        self._bare, self._task, self._layers, self._states = bare, task, layers, states
        self._steps: list[Step] = []
        self._top: Env = bare
        self.history: list[Exchange] = list(bare.history)
        self.envs: list[Layered] = []
        for layer, state in zip(layers, states, strict=True):
            self.envs.append(layer(EnvHandle(self._top), state))
            self._top = self.envs[-1]

    @property
    def briefing(self) -> Briefing:
        return self._top.briefing

    async def step(self, action: Action) -> Observation:
        seen = len(self._bare.history)
        observation = await self._top.step(action)
        below = tuple(self._bare.history[seen:])
        self._steps.append(Step(turn=len(self._steps), action=action, observation=observation, below=below))
        changes = tuple(change for exchange in below for change in exchange.changes)
        self.history.append(Exchange(action=action, observation=observation, changes=changes))
        return observation

    @asynccontextmanager
    async def fork(self) -> AsyncIterator["LayeredInstance"]:
        async with self._bare.fork() as bare:
            child = LayeredInstance(bare, self._task, self._layers, copy.deepcopy(self._states))
            child._steps, child.history = list(self._steps), list(self.history)
            yield child

    async def grade(self, steps: Sequence[Step], judge: Judge | None = None) -> Verdict:
        """Only the caller knows what the user answered."""
        replies = (step for step in steps if isinstance(step.action, Reply))
        own = [next(replies, step) if isinstance(step.action, Reply) else step for step in self._steps]
        return await conduct.grade(self._bare, self._task, own, judge)
