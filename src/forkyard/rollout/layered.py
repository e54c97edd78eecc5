"""A world with its user, its judge and its layers, for callers that step it themselves: by hand, or a trainer."""

import copy
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, NamedTuple

from forkyard.core.abilities import ForSomeTasks
from forkyard.core.episodes import Action, Briefing, Exchange, Observation, Reply, Step, Verdict
from forkyard.core.protocols import Env, Instance, Judge, Model, Starting, World, Wrapper
from forkyard.core.records import digest
from forkyard.core.rows import joined
from forkyard.core.tasks import Task
from forkyard.layers.base import Layer
from forkyard.layers.own_user import OwnUser
from forkyard.layers.user import Manner, SimulatedUser
from forkyard.models.judge import ModelJudge
from forkyard.rollout.handles import EnvHandle
from forkyard.rollout.hangs import Hang, HangWatcher, caused_by_call
from forkyard.rollout.log import MeteredModel
from forkyard.worlds import conduct

_JUDGE_RETRIES = 2  # after an answer that cannot be read


def layers_around(task: Task, layers: Sequence[Wrapper], user: Model | None, query: str = "") -> list[Wrapper]:
    """Those that apply to the task, innermost first. `query` is a recorded conversation's."""
    layers = [layer for layer in layers if _applies(layer, task)]
    manners = [layer.manner for layer in layers if isinstance(layer, Manner)]
    if user and task.simulator:
        return [partial(OwnUser, model=user, simulator=task.simulator, manners=manners), *layers]
    if user and (task.user or manners or query):
        return [partial(SimulatedUser, model=user, task=task, manners=manners, query=query), *layers]
    return [lambda env, state: env, *layers] if layers else []  # a layer's seed is the same with or without a user


def _applies(layer: Wrapper, task: Task) -> bool:
    named = layer.tasks if isinstance(layer, ForSomeTasks) else ()
    return not named or task.id in named


class LayeredWorld:
    def __init__(
        self, world: World, layers: Sequence[Layer], user: Model | None = None, judge: Model | None = None
    ) -> None:
        self.wrapped, self.layers, self.user, self.judge = world, layers, user, judge
        self.tasks, self.problems, self.traits = world.tasks, world.problems, world.traits
        self.hashes = {**world.hashes, "layers": digest([(type(one).__name__, one.model_dump()) for one in layers])}

    @asynccontextmanager
    async def open(self, task: Task, seed: int) -> AsyncIterator["LayeredInstance"]:
        layers = layers_around(task, self.layers, self.user and MeteredModel(self.user, "user", {}, seed))
        judge = ModelJudge(MeteredModel(self.judge, "judge", {}, seed), _JUDGE_RETRIES) if self.judge else None
        async with self.wrapped.open(task, seed) as bare:
            setting = _AttemptSetting(self.wrapped, task, seed, layers, judge)
            instance = LayeredInstance(bare, setting, [{"seed": f"{seed} {n}"} for n in range(len(layers))])
            for env in instance.envs:
                if isinstance(env, Starting):
                    await env.start()
            yield instance


class _AttemptSetting(NamedTuple):
    """What an attempt shares with its forks."""

    world: World
    task: Task
    seed: int
    layers: Sequence[Wrapper]
    judge: Judge | None


class LayeredInstance:
    """Its history is what the caller saw. The verdict is the bare world's, on what really happened."""

    def __init__(self, bare: Instance, setting: _AttemptSetting, states: list[dict[str, Any]]) -> None:
        self._bare, self._setting, self._states = bare, setting, states
        self._hang: Hang | None = None  # that the caller caused, which ends the attempt
        self._steps: list[Step] = []
        self._top: Env = HangWatcher(bare)
        self._watcher = self._top  # a handle does not keep it alive
        self.history: list[Exchange] = list(bare.history)
        self.envs: list[Env] = []
        for layer, state in zip(setting.layers, states, strict=True):
            self.envs.append(layer(EnvHandle(self._top), state))
            self._top = self.envs[-1]

    @property
    def briefing(self) -> Briefing:
        return self._top.briefing

    @property
    def shaping(self) -> float:
        return sum(step.observation.reward for step in self._steps)

    async def step(self, action: Action) -> Observation:
        seen = len(self._bare.history)
        if self._hang:
            return self._hang.observation
        try:
            observation = await self._top.step(action)
        except Hang as hang:
            if not await caused_by_call(hang, self._setting.world, self._setting.task, self._setting.seed):
                raise
            self._hang, observation = hang, hang.observation
        below = tuple(self._bare.history[seen:])
        self._steps.append(Step(turn=len(self._steps), action=action, observation=observation, below=below))
        changes = joined(exchange.changes for exchange in below)
        self.history.append(Exchange(action=action, observation=observation, changes=changes))
        return observation

    @asynccontextmanager
    async def fork(self) -> AsyncIterator["LayeredInstance"]:
        async with self._bare.fork() as bare:
            child = LayeredInstance(bare, self._setting, copy.deepcopy(self._states))
            child._steps, child.history = list(self._steps), list(self.history)
            child._hang = self._hang
            yield child

    async def grade(self, steps: Sequence[Step] = (), judge: Judge | None = None) -> Verdict:
        """`steps` and `judge` are for a caller who plays the user or the judge."""
        replies = (step for step in steps if isinstance(step.action, Reply))
        own = [next(replies, step) if isinstance(step.action, Reply) else step for step in self._steps]
        if self._hang:
            return self._hang.verdict(self._setting.task, own)
        return await conduct.grade(self._bare, self._setting.task, own, judge or self._setting.judge)
