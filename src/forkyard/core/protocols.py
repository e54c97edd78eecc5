"""The contracts between worlds, layers, agents and models."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, Self, runtime_checkable

from forkyard.core.episodes import Action, Briefing, Check, Exchange, Observation, Step, Verdict
from forkyard.core.messages import Completion, Message, ToolSpec
from forkyard.core.tasks import Problem, Task, Traits

Progress = Callable[[str, int, int, str], None]  # what is under way, how much is done, of how much, and a remark


def no_progress(label: str, done: int, total: int, remark: str) -> None:
    """The Progress that shows nothing."""


def labelled(progress: Progress, label: str) -> Progress:
    """The same display, for work whose own label would mean nothing there."""
    return lambda _own, done, total, remark: progress(label, done, total, remark)


class Model(Protocol):
    async def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), seed: int | None = None
    ) -> Completion: ...


class Judge(Protocol):
    async def ask(self, question: str, text: str) -> Check:
        """Answer a yes/no question about a text."""

    async def complete(self, messages: Sequence[Message]) -> str | None:
        """The judge's model on a prompt of the task's own. None if there is no model to ask."""


class Env(Protocol):
    """All that an agent or a layer holds."""

    @property
    def briefing(self) -> Briefing: ...

    async def step(self, action: Action) -> Observation: ...


# Builds an Env around another. It keeps all its state in the dict, as plain data, which a fork copies.
# The dict starts with a `seed`.
Wrapper = Callable[[Env, dict[str, Any]], Env]


@runtime_checkable
class Starting(Protocol):
    """A layer's Env that has something to do before the agent is briefed."""

    async def start(self) -> None: ...


class Instance(Env, Protocol):
    """The bare environment, which only the runner holds."""

    @property
    def history(self) -> Sequence[Exchange]: ...

    def fork(self) -> AbstractAsyncContextManager[Self]: ...

    async def grade(self, steps: Sequence[Step], judge: Judge | None = None) -> Verdict: ...


class World(Protocol):
    """A set of tasks and the means to play them."""

    @property
    def tasks(self) -> Sequence[Task]: ...

    @property
    def hashes(self) -> Mapping[str, str]:
        """A content hash for each part besides the tasks, by the name that a user knows it by."""

    @property
    def problems(self) -> Sequence[Problem]:
        """What is wrong on the face of it, found without playing anything."""

    @property
    def traits(self) -> Traits: ...

    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager[Instance]: ...


class Agent(Protocol):
    """Owns its loop. `prefix` is the conversation so far: the briefing alone, unless the episode is a fork."""

    resumable: bool

    async def run(self, env: Env, model: Model, prefix: Sequence[Message]) -> None: ...
