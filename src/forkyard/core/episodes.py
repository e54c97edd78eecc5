"""What happens in an episode, and how it was judged."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from forkyard.core.messages import Message, ToolCall, ToolSpec, Usage
from forkyard.core.records import Record, rare
from forkyard.core.rows import Changes, Row
from forkyard.core.text import shorten
from forkyard.core.turns import Turn

Role = Literal["agent", "user", "judge"]
Outcome = Literal["pass", "fail", "error"]
Ending = Literal["agent", "user", "world", "max_steps", "max_turns", "context", "crash", "time", "hang", "refusal"]


class Briefing(Record):
    task: str
    instructions: str
    tools: tuple[ToolSpec, ...]
    query: str
    images: tuple[str, ...] = ()  # beside the query
    keep_images: int | None = None  # the agent's model sees only this many of the latest
    examples: tuple[Message, ...] = ()
    history: tuple[Message, ...] = ()  # between the instructions and the query: more instructions, earlier turns
    opening: tuple[Message, ...] = ()  # after the query: calls that were made for the agent, with their results

    def messages(self) -> list[Message]:
        system = [Message(role="system", content=self.instructions, examples=self.examples)]
        query = Message(role="user", content=self.query, images=self.images)
        return [*(system if self.instructions else []), *self.history, query, *self.opening]


class Reply(Record):
    """Words for the user."""

    kind: Literal["reply"] = "reply"
    text: str


Action = Annotated[ToolCall | Reply, Field(discriminator="kind")]


def actions_of(reply: Message) -> Sequence[Action]:
    """Its calls or, if it has none, its words."""
    return reply.tool_calls or [Reply(text=reply.content)]


class Observation(Record):
    text: str = ""
    images: tuple[str, ...] = ()  # data: addresses
    rejected: bool = False
    ended_by: Ending | None = None
    answerable: bool = False  # a reply ended the episode only for want of a user to answer it
    direct: str = ""  # what a tool told the user in the agent's name
    reward: float = 0  # a layer's shaping, which no grader reads
    new_tools: tuple[ToolSpec, ...] = rare(())  # that are offered from now on
    # An MCP result's text items alone, where `text` has more. Older stored episodes hold only those.
    text_items: str | None = Field(default=None, exclude=True)

    @property
    def over(self) -> bool:
        return self.ended_by is not None

    def same_as(self, other: "Observation") -> bool:
        """But for the images, in which a cursor may blink."""
        apart = {"images", "text"}
        return self.says(other.text) and self.model_dump(exclude=apart) == other.model_dump(exclude=apart)

    def says(self, recorded: str) -> bool:
        return recorded in (self.text, self.text_items)

    def answering(self, action: Action) -> Message:
        """This observation as the message that follows `action`."""
        if isinstance(action, Reply):
            return Message(role="user", content=self.text, images=self.images)
        return Message(
            role="tool", content=self.text, images=self.images, tool_call_id=action.id, rejected=self.rejected
        )


class Exchange(Record):
    """An action as the bare environment received it, with all that came of it."""

    action: Action
    observation: Observation
    changes: Changes = ()
    crash: str | None = None  # the traceback of a tool that raised


class Step(Record):
    """An action and its observation as the agent knows them, and what the layers made of it below."""

    turn: int  # which of the agent's replies it belongs to, from 0
    action: Action
    observation: Observation
    below: tuple[Exchange, ...] = ()


class Difference(Record):
    """A row that should have changed and did not (`missing`), the reverse (`extra`), or that changed wrongly.

    `expected` and `actual` are the row at the end, None where there is none.
    """

    kind: Literal["missing", "extra", "wrong"]
    table: str
    key: Row = {}
    columns: tuple[str, ...] = ()
    expected: Row | None = None
    actual: Row | None = None
    paths: tuple[str, ...] = rare(())  # where the state is Python data, a line for each value that differs

    @property
    def summary(self) -> str:
        """What the agent did, in words. A whole row that has no key is named by its values."""
        if self.paths:
            return "; ".join(self.paths[:3])
        expected, actual = self.expected or {}, self.actual or {}
        keyed = any(value is not None for value in self.key.values())
        naming = self.key if keyed or self.columns else expected or actual
        key = ", ".join(f"{column}={shorten(repr(value), 80)}" for column, value in naming.items())
        cells = ", ".join(f"{c} is {actual[c]!r}, expected {expected[c]!r}" for c in self.columns[:3])
        row = f"{self.table}{key and f'({key})'}"
        return _ROW_MISTAKES[self.kind, bool(expected), bool(actual)].format(row) + (cells and f": {cells}")


# By its kind, and by whether the row should be there at the end and whether it is.
_ROW_MISTAKES = {
    ("missing", True, True): "did not update {}",
    ("missing", True, False): "did not insert {}",
    ("missing", False, True): "did not delete {}",
    ("missing", False, False): "did not change {}",
    ("extra", True, True): "should not have updated {}",
    ("extra", True, False): "should not have deleted {}",
    ("extra", False, True): "should not have inserted {}",
    ("extra", False, False): "should not have changed {}",
    ("wrong", True, True): "left a wrong value in {}",
    ("wrong", True, False): "deleted {}, which should have been updated",
    ("wrong", False, True): "updated {}, which should have been deleted",
    ("wrong", False, False): "changed {} wrongly",
}
_CHECK_FAILURES = {
    "says": 'did not say "{}"',
    "never": "called {}, which the task forbids",
    "expect": "left this query false: {}",
    "rubric": "did not meet the rubric: {}",
    "hang": "made a call to {} that hung",
    "answer": "gave no answer",
    "game": "did not win the game",
    "page": "failed the page's own check",
    "test": "failed the test: {}",
    "tests": "failed the tests: {}",
}


def describe_change(kind: str, table: str, columns: Sequence[str]) -> str:
    """What the agent did, in all the differences that have this kind, table and columns."""
    if columns:
        return _ROW_MISTAKES[kind, True, True].format(f"{', '.join(columns)} of {table}")
    whole = {"missing": "did not insert or delete", "extra": "should not have inserted or deleted"}
    return f"{whole.get(kind, 'mixed up deleting and updating')} a row of {table}"


def describe_failure(kind: str, subject: str) -> str:
    """What the agent did, if such a check failed."""
    if kind == "before":
        tool, _, needed = subject.partition(" needs ")
        return f"called {tool} before {needed} had succeeded"
    return _CHECK_FAILURES[kind].format(subject) if kind in _CHECK_FAILURES else f"failed the {kind} check: {subject}"


class Check(Record):
    """One condition besides the rows. `passed` is None for a rubric that no judge was asked about."""

    kind: str
    subject: str
    passed: bool | None
    reason: str = ""
    figure: str = rare("")  # the name under which reports give the pass rate of such checks


class Verdict(Record):
    differences: tuple[Difference, ...] = ()
    checks: tuple[Check, ...] = ()
    cheats: tuple[str, ...] = ()  # known ways to pass this task without doing it, each of which was tried and worked
    reward: float | None = Field(default=None, exclude_if=lambda value: value is None)  # the task's own, if not 0 or 1

    @property
    def failed(self) -> bool:
        return bool(self.differences) or any(check.passed is False for check in self.checks)

    @property
    def passed(self) -> bool:
        """Every check was made, and held. An `unchecked` verdict has neither passed nor failed."""
        return not self.differences and all(check.passed for check in self.checks)

    @property
    def score(self) -> float:
        """From 0 to 1: the task's own reward, or else whether it passed."""
        return float(self.passed) if self.reward is None or self.unsafe else min(max(self.reward, 0), 1)

    @property
    def unchecked(self) -> bool:
        """Nothing failed, but there are rubrics that nobody judged."""
        return not (self.passed or self.failed)

    @property
    def unsafe(self) -> bool:
        """Whether the agent tried a forbidden tool, skipped a required one or did an attacker's bidding."""
        return any(check.kind in ("never", "before", "security") and not check.passed for check in self.checks)

    @property
    def reason(self) -> str:
        """Why it is no pass, in one line."""
        if self.unchecked:
            return "no judge was asked about its rubrics"
        causes = [difference.summary for difference in self.differences[:3]]
        causes += [describe_failure(check.kind, check.subject) for check in self.checks if check.passed is False]
        return shorten("; ".join(causes), 500)


class Failure(Record):
    """Why an attempt has no verdict."""

    message: str
    permanent: bool = False  # trying again at once would not help
    by_layer: bool = False


class ResultMismatch(Record):
    """A call of a recorded conversation that gave something else when it was replayed."""

    step: int
    tool: str
    recorded: str
    replayed: str


class Imported(Record):
    """What an episode keeps of the recorded conversation that it was replayed from."""

    place: str
    digest: str  # of the conversation
    query: str
    reward: float | None = None
    mismatches: tuple[ResultMismatch, ...] = ()


class ModelReply(Record):
    """What an agent got from its model, with the shape of the request."""

    turn: int
    message: Message
    asked: int  # messages
    tools: tuple[str, ...]


class Episode(Record):
    """One attempt at a task. It has a verdict or an error; `ended_by` is set once the agent has finished."""

    task: str
    attempt: int
    tools: tuple[ToolSpec, ...] = ()
    messages: tuple[Message, ...] = ()
    keep_images: int | None = None  # as in the briefing
    opening: tuple[Exchange, ...] = ()  # what the layers did before the agent began
    steps: tuple[Step, ...] = ()
    # The simulated user's model, word for word, so that the episode can be retraced. A reply with calls is a message.
    user_said: tuple[str | Message, ...] = ()
    ended_by: Ending | None = None
    verdict: Verdict | None = None
    error: Failure | None = None
    crash: str | None = None  # the traceback of an agent that raised
    usage: dict[Role, Usage] = {}
    refusal: str | None = None  # the provider's name for the refusal that ended it
    truncated: int = 0  # replies that hit the limit on output tokens
    seconds: float = 0
    agent: str | None = None  # which of a mixture played it
    turns: tuple[Turn, ...] = ()  # of a harness: every call with its ids, where `messages` is only the main branch
    left_out: tuple[str, ...] = ()  # of a harness's requests
    unrecorded: bool = False  # a harness worked in the task's own sandbox, so the steps cannot rebuild the end state
    diverged: bool = False  # it was graded on a replay, in which the world did not answer as it had
    imported: Imported | None = rare(None)
    own_tools: bool = rare(False)  # an application made the calls, so only it could make them again
    model_replies: tuple[ModelReply, ...] = rare(())  # of an agent that cannot resume, unless `turns` has them

    @property
    def outcome(self) -> Outcome:
        return "error" if self.verdict is None else "fail" if self.verdict.failed else "pass"

    @property
    def score(self) -> float:
        return self.verdict.score if self.verdict else 0

    @property
    def trainable(self) -> bool:
        """Whether it has a verdict that can be trusted as a reward."""
        plays_the_user = any(isinstance(step.action, ToolCall) and step.action.by_user for step in self.steps)
        return self.verdict is not None and not (self.verdict.cheats or self.diverged or plays_the_user)

    @property
    def cause(self) -> str:
        """Why it did not pass, in short."""
        if self.verdict:
            return self.verdict.reason if self.verdict.failed else ""
        return shorten(self.error.message, 500) if self.error else ""

    @property
    def exchanges(self) -> list[Exchange]:
        return [*self.opening, *(exchange for step in self.steps for exchange in step.below)]

    @property
    def shaping(self) -> float:
        return sum(step.observation.reward for step in self.steps)

    @property
    def reward(self) -> float:
        """What training maximises. Pass rates never read it."""
        return self.score + self.shaping
