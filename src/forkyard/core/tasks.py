"""A task, as its author writes it."""

from collections.abc import Sequence
from typing import Any, ClassVar

from pydantic import Field, field_validator

from forkyard.core.episodes import Action, Reply
from forkyard.core.errors import BadInput
from forkyard.core.messages import ToolCall, ToolSpec
from forkyard.core.records import Record, digest, rare, suggest


class SolutionCall(Record):
    tool: str
    arguments: dict[str, Any] = {}
    turn: int = rare(0)  # where the user's messages are scripted, how many replies come before it
    by_user: bool = rare(False)
    same_reply: bool = rare(False)  # as the call before it, where a benchmark limits the replies

    @field_validator("arguments", mode="before")
    @classmethod
    def _blank_is_empty(cls, value: object) -> object:
        return {} if value is None else value

    def to_call(self) -> ToolCall:
        return ToolCall(name=self.tool, arguments=self.arguments, by_user=self.by_user, position=int(self.same_reply))


def solution_actions(calls: Sequence[SolutionCall], says: Sequence[str]) -> list[Action]:
    """The calls, with a reply to end each turn. The last reply has all that must be said."""
    actions: list[Action] = []
    turn = 0
    for call in calls:
        while turn < call.turn:
            actions.append(Reply(text="Done."))
            turn += 1
        actions.append(call.to_call())
    return [*actions, Reply(text="\n".join(says) or "Done.")]


class UserSimulator(Record):
    """A benchmark's own simulated user, in place of Forkyard's. It speaks first, so the task's query goes unused."""

    prompt: str
    greeting: str  # which its first message answers
    stop_words: tuple[str, ...]  # a message with any of them ends the episode
    tools: tuple[ToolSpec, ...] = ()


class Task(Record):
    id: str = Field(min_length=1)
    query: str = Field(min_length=1)
    user: str | None = None
    solution: tuple[SolutionCall, ...] | None = None
    says: tuple[str, ...] = ()
    never: tuple[str, ...] = ()
    before: dict[str, str] = {}
    rubrics: tuple[str, ...] = ()
    split: str = "train"
    tags: tuple[str, ...] = ()
    evaluation_only: bool = False  # never to be trained on
    simulator: UserSimulator | None = rare(None)

    derived: ClassVar[bool] = False  # made easier from another task, so never to be evaluated on
    user_can_end: ClassVar[bool] = True  # whether the simulated user may end the conversation
    user_hears_asides: ClassVar[bool] = False  # whether text beside a tool call reaches them

    @property
    def needs_judge(self) -> bool:
        return bool(self.rubrics)

    @property
    def stands_alone(self) -> bool:
        """Whether a query and a solution are all that it takes to write a task like it."""
        return self.solution is not None and not self.user

    @property
    def end_values(self) -> Sequence[str]:
        """The ids, amounts and dates that its checks name, where they stand in for a solution."""
        return ()

    async def reference(self) -> Sequence[SolutionCall] | None:
        """The solution, which some worlds have to work out first."""
        return self.solution

    @property
    def digest(self) -> str:
        """A hash of all that can affect a verdict."""
        return digest(self.model_dump(mode="json", exclude_defaults=True, exclude={"tags", "split", "evaluation_only"}))

    @property
    def situation(self) -> str:
        """A hash of what the agent faces, whatever the task's id, split or checks."""
        return digest([" ".join((text or "").casefold().split()) for text in self._givens()])

    def _givens(self) -> list[str | None]:
        return [self.query, self.user]


class Problem(Record):
    """Something wrong with a task, or with the whole world when `task` is None."""

    task: str | None
    message: str

    def __str__(self) -> str:
        return self.message if self.task is None else f"task {self.task}: {self.message}"


class Traits(Record):
    """What sets a kind of world apart, for the runner and the report."""

    default_split: str | None = None  # played when neither a split nor a task is named
    notes: dict[str, str] = {}  # conditions that a reader of the report must know, such as the search in use
    quick_idle: bool = True  # an idle attempt costs so little that every run measures that baseline
    max_steps: int | None = None  # a run's default, where the world has a limit of its own that must come first
    lacks_tools: bool = rare(False)  # so only an application can act in it
    free_form: bool = rare(False)  # its calls are commands or clicks, which cannot be paired with a solution's
    keys: dict[str, tuple[str, ...]] = rare({})  # the columns that name a row of each table
    spreads: bool = Field(default=False, exclude=True)  # more processes may cheaply open it, and play some of a run


def choose(tasks: Sequence[Task], split: str | None, ids: Sequence[str], default: str | None = None) -> list[Task]:
    """The tasks in a split, narrowed to `ids` if there are any."""
    split = split or (None if ids else default)
    splits = sorted({task.split for task in tasks})
    if split is not None and split not in splits:
        hint = " (-o divide=SEED makes one from half of the tasks)" if split == "train" else ""
        raise BadInput(f"no task is in the split {split!r}{hint}; the splits are {', '.join(splits)}")
    tasks = [task for task in tasks if split in (None, task.split)]
    known, wanted = {task.id for task in tasks}, set(ids)
    unknown = [id for id in ids if id not in known]
    if unknown:
        where = f" in the split {split!r}" if split else ""
        raise BadInput(f"no task{where} has the id {unknown[0]!r}{suggest(unknown[0], known)}")
    return [task for task in tasks if not wanted or task.id in wanted]
