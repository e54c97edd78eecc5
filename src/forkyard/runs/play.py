"""One episode: the only place where an agent, the layers and a bare environment meet."""

import asyncio
import copy
import os
import time
import traceback
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any, Self

from forkyard.agents.mixture import Mixture
from forkyard.core.episodes import Action, Ending, Episode, Exchange, Observation, Reply, Role, Step, Verdict
from forkyard.core.errors import AttemptError, ContextOverflow, EpisodeOver, HarnessQuit, OutOfTime, PermanentError
from forkyard.core.messages import Completion, Message, ToolCall, ToolSpec, Usage, latest_images
from forkyard.core.protocols import Agent, Env, Instance, Judge, Layer, Model, World
from forkyard.core.records import digest
from forkyard.core.tasks import Task
from forkyard.core.text import encodable, redact
from forkyard.core.turns import conversation, main_branch
from forkyard.layers.user import Manner, SimulatedUser
from forkyard.models.codec import standing_after
from forkyard.models.judge import ModelJudge
from forkyard.models.token_model import TokenModel
from forkyard.runs.causes import failure, outside_cause
from forkyard.sandbox.sandbox import Workplace
from forkyard.wire.proxy.transcript import Transcript
from forkyard.worlds import conduct


@dataclass(frozen=True)
class Cast:
    """Who plays, and under which limits."""

    agent: Agent
    models: Mapping[Role, Model] = field(default_factory=dict)
    layers: Sequence[Layer] = ()  # innermost first, around the simulated user
    max_steps: int = 50
    retries: int = 0
    seed: int = 0
    group: int = 1  # this many attempts in a row have the same agent of a mixture


@dataclass
class Log:
    """All that an episode is besides its instance, as plain data."""

    tools: tuple[ToolSpec, ...] = ()
    messages: list[Message] = field(default_factory=list)
    keep_images: int | None = None
    started: bool = False
    opening: tuple[Exchange, ...] = ()
    steps: list[Step] = field(default_factory=list)
    user_said: tuple[str, ...] = ()
    layers: dict[int, dict[str, Any]] = field(default_factory=dict)
    usage: dict[Role, Usage] = field(default_factory=dict)
    replies: int = 0
    truncated: int = 0
    ended_by: Ending | None = None
    crash: str | None = None
    transcript: Transcript | None = None  # a harness's, which stands in for `messages`
    unrecorded: bool = False


class Metered:
    """A model whose tokens go on an episode's account, and whose samples follow from the episode's seed."""

    def __init__(self, model: Model, role: Role, usage: dict[Role, Usage], seed: int) -> None:
        self.model, self.role, self.usage, self.seed = model, role, usage, seed

    async def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), seed: int | None = None
    ) -> Completion:
        self.seed = derive(self.seed, self.role)
        completion = await self.model.complete(messages, tools, self.seed if seed is None else seed)
        self.usage[self.role] = self.usage.get(self.role, Usage()) + completion.usage
        return completion


@dataclass
class _Heard:
    """The simulated user's model, with its words on record."""

    model: Model
    log: Log

    async def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), seed: int | None = None
    ) -> Completion:
        completion = await self.model.complete(messages, tools, seed)
        self.log.user_said += (completion.message.content,)
        return completion


def derive(*parts: object) -> int:
    return int(digest(parts), 16) >> 1


class Play:
    """Records an episode and holds it to its limits. The agent sees it as its Env and its Model."""

    def __init__(self, instance: Instance, task: Task, cast: Cast, seed: int, log: Log) -> None:
        self._instance, self._task, self._cast, self.seed, self.log = instance, task, cast, seed, log
        self._models = {role: Metered(model, role, log.usage, seed) for role, model in cast.models.items()}
        self._envs: list[Env] = [instance]
        for number, layer in enumerate(self._layers()):
            state = log.layers.setdefault(number, {"seed": f"{seed} {number}"})
            self._envs.append(layer(self._envs[-1], state))
        self._env = self._envs[-1]
        self._brief()
        self._reply: Message | None = None  # the model's latest, until the agent first acts on it
        self._open_calls: list[ToolCall] = []
        self._direct: list[Message] = []
        self._failure: Exception | None = None
        self._lock = asyncio.Lock()

    def _layers(self) -> list[Layer]:
        ids = {self._task.id}
        layers = [layer for layer in self._cast.layers if ids.intersection(getattr(layer, "tasks", ()) or ids)]
        manners = [layer.manner for layer in layers if isinstance(layer, Manner)]
        if (self._task.user or manners) and "user" in self._models:
            user = _Heard(self._models["user"], self.log)
            return [partial(SimulatedUser, model=user, task=self._task, manners=manners), *layers]
        return [lambda env, state: env, *layers] if layers else []  # a layer's seed is the same with or without a user

    def _brief(self) -> None:
        self.briefing = self._env.briefing
        self.log.tools, self.log.keep_images = self.briefing.tools, self.briefing.keep_images
        if not self.log.replies:
            self.log.messages = self.briefing.messages()

    async def start(self) -> None:
        """Let the layers prepare, innermost first. A fork has been through it already."""
        if not self.log.started and len(self._envs) > 1:
            seen = len(self._instance.history)
            for below, env in pairwise(self._envs):
                if env is not below and (start := getattr(env, "start", None)):
                    await start()
            self.log.opening = tuple(self._instance.history[seen:])
            self._brief()
        self.log.started = True

    @property
    def sees_images(self) -> bool:
        return not isinstance(model := self._cast.models.get("agent"), TokenModel) or bool(model.codec.vision)

    def adopt(self, transcript: Transcript) -> None:
        """Take the conversation from a harness's proxy. Its actions are then not matched with replies."""
        self.log.transcript = transcript

    async def workplace(self, mounts: Sequence[str]) -> Workplace | None:
        """The task's own sandbox, if it has one, with these paths of this machine in it."""
        if not (offer := getattr(self._instance, "workplace", None)):
            return None
        self.log.unrecorded = True
        place: Workplace = await offer(mounts)
        return place

    async def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), seed: int | None = None
    ) -> Completion:
        self._begin_reply()
        self._stand_by(completion := await self._ask(messages, tools, seed), messages)
        return completion

    async def draft(self, messages: Sequence[Message], tools: Sequence[ToolSpec] = ()) -> Completion:
        """Paid for, but neither recorded nor counted as a reply."""
        self._refuse_more()
        return await self._ask(messages, tools, None)

    def settle(self, draft: Completion, asked: Sequence[Message]) -> None:
        """Make a draft the reply."""
        self._begin_reply()
        self._stand_by(draft, asked)

    async def _ask(self, messages: Sequence[Message], tools: Sequence[ToolSpec], seed: int | None) -> Completion:
        try:
            if "agent" not in self._models:
                raise PermanentError("the agent called its model, but the run has no --model")
            return await self._models["agent"].complete(latest_images(messages, self.log.keep_images), tools, seed)
        except AttemptError as error:
            self._failure = error
            raise

    def _stand_by(self, completion: Completion, asked: Sequence[Message]) -> None:
        self._reply = None if self.log.transcript else standing_after(completion.message, asked, self.log.messages)
        self.log.truncated += completion.truncated

    async def step(self, action: Action) -> Observation:
        async with self._lock:
            if self.log.ended_by or self._failure:
                raise EpisodeOver
            action = action if self.log.transcript else self._transcribe(action)
            seen = len(self._instance.history)
            try:
                observation = await self._env.step(action)
            except Exception as error:
                self._failure = error  # kept, because a framework may swallow it and carry on
                raise
            below = tuple(self._instance.history[seen:])
            self.log.steps.append(Step(turn=self.log.replies - 1, action=action, observation=observation, below=below))
            if isinstance(action, ToolCall) or not observation.over:
                self.log.messages.append(observation.answering(action))
            self._direct += [Message(role="assistant", content=observation.direct)] if observation.direct else []
            if not self._open_calls:  # nothing may come between a reply's calls and their results
                self.log.messages += self._direct
                self._direct = []
            self.log.ended_by = observation.ended_by
            return observation

    async def repeat(self, turn: int, reply: Message) -> None:
        """Act on a stored reply, as if the model had just given it."""
        self.log.replies, self._reply = turn + 1, reply
        actions: Sequence[Action] = reply.tool_calls or [Reply(text=reply.content)]
        for action in actions:
            if not self.log.ended_by:
                await self.step(action)

    def _begin_reply(self) -> None:
        self._refuse_more()
        self.log.replies += 1

    def _refuse_more(self) -> None:
        if not self.log.ended_by and not self._failure and self.log.replies >= self._cast.max_steps:
            self.log.ended_by = "max_steps"
        if self.log.ended_by or self._failure:
            raise EpisodeOver

    def _transcribe(self, action: Action) -> Action:
        """Add the reply that the action came from or, if the agent has its own model, one that stands for it."""
        if isinstance(action, Reply):
            action = Reply(text=encodable(action.text))
        reply, self._reply = self._reply, None
        if reply and action in (reply.tool_calls or [Reply(text=reply.content)]):
            self.log.messages.append(reply)
            self._open_calls = list(reply.tool_calls)
        elif action not in self._open_calls:
            if reply is None:
                self._begin_reply()
            if isinstance(action, Reply):
                self.log.messages.append(Message(role="assistant", content=action.text))
            else:
                action = action.model_copy(update={"id": action.id or f"call_{len(self.log.messages)}"})
                self.log.messages.append(Message(role="assistant", tool_calls=(action,)))
        if isinstance(action, ToolCall) and action in self._open_calls:
            self._open_calls.remove(action)
            reply = next(message for message in reversed(self.log.messages) if action in message.tool_calls)
            position = len(reply.tool_calls) - len(self._open_calls) - 1
            among = tuple(call.name for call in reply.tool_calls) if len(reply.tool_calls) > 1 else ()
            aside = "" if position else reply.content
            return action.model_copy(update={"aside": aside, "among": among, "position": position})
        return action

    async def run(self) -> None:
        """Let the agent play to the end. Raises only for what the agent did not cause."""
        ending: Ending = "agent"
        await self.start()
        try:
            await self._cast.agent.run(self, self, tuple(self.log.messages))
        except EpisodeOver:
            pass
        except OutOfTime:
            ending = "time"
        except HarnessQuit as error:
            ending, self.log.crash = "crash", redact(str(error), os.environ)
        except (Exception, BaseExceptionGroup, SystemExit, asyncio.CancelledError) as error:
            if (current := asyncio.current_task()) and current.cancelling():
                raise
            cause = outside_cause(error, acted=bool(self.log.steps))
            if isinstance(cause, ContextOverflow):
                ending = "context"
            elif not self.log.ended_by and (cause or self._failure):
                self._failure = self._failure or cause
            elif not self.log.ended_by:
                ending, self.log.crash = "crash", redact("".join(traceback.format_exception(error))[-8000:], os.environ)
        if self._failure:
            raise self._failure
        self.log.ended_by = self.log.ended_by or ending

    async def grade(self) -> Verdict:
        judge: Judge | None = None
        if "judge" in self._models:
            judge = ModelJudge(self._models["judge"], self._cast.retries)
        return await conduct.grade(self._instance, self._task, self.log.steps, judge)

    @asynccontextmanager
    async def fork(self, seed: int, cast: Cast | None = None) -> AsyncIterator[Self]:
        """The same episode so far: the world, the layers and the conversation. Neither can affect the other."""
        log = copy.copy(self.log)
        log.messages, log.steps, log.usage = list(log.messages), list(log.steps), {}
        log.layers = copy.deepcopy(log.layers)
        async with self._instance.fork() as instance:
            yield type(self)(instance, self._task, cast or self._cast, seed, log)


async def play(world: World, task: Task, attempt: int, cast: Cast) -> Episode:
    """Play one attempt. Whatever goes wrong, the result is an episode."""
    log, started, seed = Log(), time.monotonic(), derive(cast.seed, task.id, attempt)
    result: dict[str, Any]
    name = None
    if isinstance(cast.agent, Mixture):
        name, agent = cast.agent.pick(task.id, attempt // cast.group)
        cast = replace(cast, agent=agent)
    try:
        async with world.open(task, seed) as instance:
            game = Play(instance, task, cast, seed, log)
            await game.run()
            result = {"verdict": await game.grade()}
    except Exception as error:
        result = {"error": failure(error)}
    if log.transcript:
        turns = log.transcript.turns
        log.tools, said = conversation(turns, main_branch(turns))
        log.messages = [message.model_copy(update={"tokens": None}) for message in said]
        result |= {"turns": tuple(turns), "left_out": tuple(sorted(log.transcript.left_out))}
    return Episode(
        agent=name,
        unrecorded=log.unrecorded,
        task=task.id,
        attempt=attempt,
        tools=log.tools,
        messages=tuple(log.messages),
        keep_images=log.keep_images,
        opening=log.opening,
        steps=tuple(log.steps),
        user_said=log.user_said,
        ended_by=log.ended_by,
        crash=log.crash,
        usage=log.usage,
        truncated=log.truncated,
        seconds=round(time.monotonic() - started, 4),
        **result,
    )
