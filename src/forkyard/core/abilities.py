"""What a world, an instance or an agent may offer beyond its base contract, and how to ask for it."""

from collections.abc import Mapping, Sequence
from typing import Protocol, TypeVar, runtime_checkable

from forkyard.core.episodes import Action, Check
from forkyard.core.tasks import Problem, Task

Ability = TypeVar("Ability")


@runtime_checkable
class Wraps(Protocol):
    """A world or an instance around another, whose abilities it keeps."""

    @property
    def wrapped(self) -> object: ...


def ability(holder: object, kind: type[Ability]) -> Ability | None:
    """`holder` or the outermost thing within it that has this ability, if any does."""
    while not isinstance(holder, kind):
        if not isinstance(holder, Wraps):
            return None
        holder = holder.wrapped
    return holder


@runtime_checkable
class WarmsUp(Protocol):
    """A world whose processes can start while the models load."""

    def warm(self, task: Task) -> None: ...


@runtime_checkable
class AdoptsTasks(Protocol):
    """A world that can play tasks beside its own."""

    async def adopt(self, tasks: Sequence[Task]) -> tuple[Sequence[Task], Sequence[Problem]]:
        """The tasks as the world plays them, and what is wrong with them on paper."""


@runtime_checkable
class TriesCheats(Protocol):
    """A world whose tasks' tests run the agent's code."""

    async def cheats(self, task: Task) -> Sequence[str]:
        """Known ways to pass the task without doing it, each of which was tried and worked."""


@runtime_checkable
class FindsWeaknesses(Protocol):
    """A world that plays other people's tasks as they are, faults included."""

    async def weaknesses(self, task: Task) -> Sequence[str]:
        """What `check` should say of the task, though it can be played."""


@runtime_checkable
class RemembersAnswers(Protocol):
    """A judge that has answered before."""

    @property
    def answers(self) -> Mapping[str, Check]:
        """By the question."""


@runtime_checkable
class ListsActions(Protocol):
    """An instance that knows which actions it would accept now."""

    async def admissible(self) -> Sequence[Action]: ...


@runtime_checkable
class UsesModel(Protocol):
    """An agent that says whether it calls the run's model."""

    @property
    def needs_model(self) -> bool: ...


@runtime_checkable
class Resumes(Protocol):
    """An agent that says whether it can go on from the middle of an episode."""

    @property
    def resumable(self) -> bool: ...


@runtime_checkable
class RunsProgram(Protocol):
    """An agent that is another program."""

    def check_program(self) -> None:
        """Raises BadInput, with the way to install it, if the program is missing."""


@runtime_checkable
class ForSomeTasks(Protocol):
    """A layer that applies only to the tasks that it names, if it names any."""

    @property
    def tasks(self) -> Sequence[str]: ...


def needs_model(agent: object) -> bool:
    return isinstance(agent, UsesModel) and agent.needs_model
