"""Why an episode failed: the edits after which its replay passes, and the causes that they come to."""

from typing import Any, Literal

from forkyard.core.records import Record

EditKind = Literal["drop", "change", "add", "move", "say"]
Place = Literal["user", "result", "instructions", "later", "unasked", "lookup", "computed", "unseen", "nowhere"]
NOT_TRIED = "its replays take too long for `eval`; `forkyard explain` tries them"


class RepairedCall(Record):
    tool: str
    arguments: dict[str, Any]


class ValueSource(Record):
    """Where a value was to be had."""

    place: Place
    step: int | None = None  # None for the user's first message
    call: RepairedCall | None = None  # that gave it, or would have


class TracedValue(Record):
    """An argument, or a part of one, that an edit puts right."""

    name: str  # such as flights[0].date
    wrong: Any = None
    right: Any = None
    wrong_from: ValueSource | None = None  # None for one that may have been worked out, or a choice such as true
    right_from: ValueSource | None = None


class Edit(Record):
    kind: EditKind
    step: int  # the agent's reply, from 0. For a move, the earlier of where the call was and where it goes
    tool: str | None = None
    arguments: tuple[str, ...] = ()  # those that are changed
    fact: str | None = None  # that is said. Without one, a `say` only ends the conversation
    values: tuple[TracedValue, ...] = ()
    text: str = ""  # all that, in words


class Mistake(Record):
    """One episode's share in a cause."""

    cause: str  # the same in every task and run
    title: str  # true of every episode with this cause
    exact: str = ""  # a closer one, which the cause gets if all its episodes agree
    tool: str | None = None  # if the title does not name it
    right_was: Place | None = None
    edit: int | None = None  # the index of the one that mends it


class Explained(Record):
    task: str
    attempt: int
    step: int | None = None  # the first that needed an edit or, with no repair, that wrote a wrong row
    edits: tuple[Edit, ...] = ()
    calls: tuple[RepairedCall, ...] = ()  # of the repaired episode, as they ran
    call_steps: tuple[int, ...] = ()  # of each of those; an added call has the step before which it goes
    mistakes: tuple[Mistake, ...] = ()
    reason: str | None = None  # why there is no repair
    unchecked: bool = False  # no judge has seen the repaired episode's rubrics
    replays: int = 0


class ModelWording(Record):
    """What a designer model made of a cause. No experiment backs it."""

    model: str
    title: str
    policy_line: str | None = None  # word for word from the agent's instructions
