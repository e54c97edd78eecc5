"""A kind of layer: its settings and what it does. One object serves every episode, so state lives in its context."""

import random
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Annotated, Any, ClassVar

from pydantic import Field

from forkyard.core.episodes import Action, Briefing, Observation, Reply
from forkyard.core.errors import LayerError
from forkyard.core.messages import ToolCall
from forkyard.core.protocols import Env
from forkyard.core.records import Record, suggest
from forkyard.worlds.link import NEXT

Chance = Annotated[float, Field(ge=0, le=1)]


class LayerContext:
    """What a layer holds in one episode: the environment below, and plain data that a fork copies."""

    def __init__(self, env: Env, state: dict[str, Any]) -> None:
        self.env = env
        self.state = state
        self.step = env.step

    @property
    def calls(self) -> int:
        """How many calls have reached this layer, the present one included."""
        return int(self.state.get("calls", 0))

    def random(self) -> random.Random:
        """A generator that is fixed by the run's seed, the task, the attempt and the step."""
        return random.Random(f"{self.state['seed']} {self.calls}")


class Layer(Record):
    """Changes what an agent sees and may do. A subclass's fields are its settings, and it overrides the hooks it needs.

    Replies always pass, so no layer can speak for the agent.
    """

    tasks: tuple[str, ...] = ()  # it applies only to these, if there are any

    shorthand: ClassVar[str | None] = None  # the setting that a value other than a mapping stands for
    only_text: ClassVar[bool] = (
        False  # it passes every call on as it is, so it can act between an application and its model
    )

    async def open(self, stack: AsyncExitStack, hidden: Sequence[str]) -> None:
        """Start what all episodes share. `hidden` are the folders that hold solutions."""

    async def start(self, context: LayerContext) -> None:
        """Once in an episode, before the agent is briefed."""

    def brief(self, briefing: Briefing, context: LayerContext) -> Briefing:
        """The briefing as the agent gets it. It is asked for many times, so it must change no state."""
        return briefing

    async def call(self, call: ToolCall, context: LayerContext) -> Observation:
        """Pass a call on, or change or refuse it, and give what the agent sees of it."""
        return await context.step(call)

    async def hear(self, reply: Reply, answer: Observation, context: LayerContext) -> None:
        """After a reply has passed, with what the user said to it. It can change neither."""

    def __call__(self, env: Env, state: dict[str, Any]) -> "Layered":
        return Layered(self, LayerContext(env, state))


class Identity(Layer):
    only_text: ClassVar[bool] = True


class OnTools(Layer):
    """A layer that acts on the calls of some tools, by default all."""

    tools: tuple[str, ...] = ()

    async def start(self, context: LayerContext) -> None:
        require_tools(self.tools, context)

    async def call(self, call: ToolCall, context: LayerContext) -> Observation:
        if self.tools and call.name not in self.tools:
            return await context.step(call)
        return await self.act(call, context)

    @abstractmethod
    async def act(self, call: ToolCall, context: LayerContext) -> Observation: ...


class Layered:
    """The Env that a layer makes of the one below it, for one episode."""

    def __init__(self, kind: Layer, context: LayerContext) -> None:
        self.kind, self.context = kind, context

    async def start(self) -> None:
        await self.kind.start(self.context)

    @property
    def briefing(self) -> Briefing:
        return self.kind.brief(self.context.env.briefing, self.context)

    async def step(self, action: Action) -> Observation:
        if isinstance(action, Reply):
            answer = await self.context.step(action)
            await self.kind.hear(action, answer, self.context)
            return answer
        self.context.state["calls"] = self.context.calls + 1
        return await self.kind.call(action, self.context)


def require_tools(names: Sequence[str], context: LayerContext) -> None:
    if not names:
        return
    known = [tool.name for tool in context.env.briefing.tools]
    unknown = [name for name in names if name not in known]
    if unknown:
        raise LayerError(f"a layer names the unknown tool {unknown[0]!r}{suggest(unknown[0], known)}")


def refuse_to_speak(tool: str) -> None:
    """For a call that a layer makes up or rewrites."""
    if tool == NEXT.name:
        raise LayerError(f"a layer may not make or change a call of {tool}, whose words are the agent's")


def refusal(text: str) -> Observation:
    return Observation(text=f"Error: {text}", rejected=True)


def reworded(observation: Observation, text: str) -> Observation:
    return observation.model_copy(update={"text": text})


def instructed(briefing: Briefing, text: str) -> Briefing:
    return briefing.model_copy(update={"instructions": f"{briefing.instructions}\n\n{text}".strip()})
