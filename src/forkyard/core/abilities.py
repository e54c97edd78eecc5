"""What a world, an instance or an agent may offer beyond its base contract, and how to ask for it."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar, runtime_checkable

from forkyard.core.episodes import Action, Check, Exchange, Observation
from forkyard.core.messages import ToolCall, ToolSpec
from forkyard.core.protocols import World
from forkyard.core.rows import RowChange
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
class ReadsLazily(Protocol):
    """A world that has to read a task to know its problems."""

    def problems_of(self, ids: Set[str | None]) -> Sequence[Problem]: ...


def problems_of(world: World, tasks: Sequence[Task]) -> Sequence[Problem]:
    """With those of the world as a whole."""
    ids = {None, *(task.id for task in tasks)}
    return world.problems_of(ids) if isinstance(world, ReadsLazily) else [p for p in world.problems if p.task in ids]


@runtime_checkable
class WarmsUp(Protocol):
    """A world whose processes can start while the models load."""

    def warm(self, task: Task) -> None: ...


@runtime_checkable
class KnowsIdle(Protocol):
    """A world that can often tell that doing nothing fails a task, without playing that."""

    async def idle_surely_fails(self, task: Task) -> bool: ...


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


@dataclass(frozen=True)
class Loan:
    """An attempt's database, for a program that opens it by itself."""

    variables: Mapping[str, str]  # DATABASE_URL among them
    writable: Sequence[Path]  # folders
    hidden: Sequence[Path]  # the source database, and the tasks


@runtime_checkable
class HostsApplications(Protocol):
    """An instance on which an application can act with tools of its own."""

    async def lend(self) -> Loan: ...

    async def begin(self) -> None:
        """What the application wrote as it started is not the agent's doing."""

    def offers(self, instructions: str, tools: Sequence[ToolSpec]) -> None:
        """Make the briefing the application's."""

    async def reseed(self) -> None:
        """Before each reply that has calls."""

    async def witness(self, calls: Sequence[tuple[ToolCall, Observation]]) -> None:
        """These have run since it was last told. The next steps are to be these calls, and give these results."""

    def amend(self, call: ToolCall, observation: Observation) -> None:
        """The result of a call that was stepped while it was still running."""

    async def last_changes(self) -> Sequence[RowChange]:
        """Those that no step has yet, once the application has ended. They join the last exchange."""

    def restore(self, exchanges: Sequence[Exchange]) -> None:
        """Take a stored episode's as its own, to grade them again."""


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


def resumes(agent: object) -> bool:
    return isinstance(agent, Resumes) and agent.resumable
