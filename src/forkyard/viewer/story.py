"""An episode as it reads: each reply with its calls, their results, and what happened below."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from forkyard.analysis.blame import Blamed
from forkyard.core.episodes import Episode, Reply, Step
from forkyard.core.explanations import Edit, Explained
from forkyard.core.messages import Message, ToolCall
from forkyard.rollout.export import agents_own, branches_of
from forkyard.rollout.store import Store
from forkyard.scores.statistics import wilson
from forkyard.viewer.charts import Chart, Point, chart
from forkyard.viewer.row_tables import Keys, keys_in


class Call(NamedTuple):
    call: ToolCall
    result: Message | None
    step: Step | None

    @property
    def text(self) -> str | None:
        """Of its result."""
        return self.result.content if self.result else self.step.observation.text if self.step else None


class Beat(NamedTuple):
    """A reply, and all that follows until the next. What opens a conversation has no reply."""

    reply: Message | None
    calls: list[Call]
    after: list[Message]
    said: Step | None = None  # that of a reply without calls
    own: bool = True  # not an example or a set-up call, nor a reply that a harness repeats from elsewhere

    @property
    def turn(self) -> int | None:
        return next((step.turn for step in (self.said, *(call.step for call in self.calls)) if step), None)

    @property
    def writes(self) -> bool:
        return any(one.changes for _, _, step in self.calls if step for one in step.below)

    @property
    def results(self) -> list[str | None]:
        return [call.text for call in self.calls]

    def twin(self, made: Call) -> Call | None:
        """Its call that is most like one from another attempt."""
        same_tool = [own for own in self.calls if own.call.name == made.call.name]
        return max(same_tool, key=lambda own: own.call.arguments == made.call.arguments, default=None)


class Story(NamedTuple):
    episode: Episode
    beats: list[Beat]
    apart: list[Step]  # calls that the conversation does not show, as a harness may make
    branches: list[list[Beat]]  # a harness's other conversations
    blamed: Blamed | None
    values: Chart | None
    explained: Explained | None
    keys: Keys

    @property
    def edits(self) -> tuple[Edit, ...]:
        return self.explained.edits if self.explained else ()

    @property
    def turns(self) -> set[int]:
        """The steps that have a place in the conversation."""
        return {turn for beat in self.beats if (turn := beat.turn) is not None}


def story(store: Store, episode: Episode, keys: Keys) -> Story:
    steps = list(episode.steps)
    own = [True] * len(episode.messages) if episode.turns else agents_own(episode)
    beats = list(_beats(episode.messages, own, steps))
    branches = [list(_beats(branch.messages, branch.own, steps)) for branch in branches_of(episode)[1:]]
    stored = store.blamed(episode.task, episode.attempt)
    blamed = Blamed.model_validate(json.loads(stored)) if stored else None
    apart = [step for step in steps if isinstance(step.action, ToolCall)]
    explained = next(store.explained(episode.task, episode.attempt), None)
    values = _values(store, episode, blamed)
    return Story(episode, beats, apart, branches, blamed, values, explained, keys_in(episode) | keys)


def _beats(messages: Sequence[Message], own: Sequence[bool], steps: list[Step]) -> Iterator[Beat]:
    """It takes from `steps` those that it shows."""
    starts = [number for number, message in enumerate(messages) if message.role == "assistant"]
    yield Beat(None, [], list(messages[: starts[0] if starts else None]))
    for start, end in zip(starts, [*starts[1:], len(messages)], strict=False):
        reply = messages[start]
        after = list(messages[start + 1 : end])
        calls = []
        for call in reply.tool_calls:
            answers = (
                n for n, message in enumerate(after) if message.role == "tool" and message.tool_call_id == call.id
            )
            found = next(answers, None)
            result = None if found is None else after.pop(found)
            calls.append(Call(call, result, _take(steps, call) if own[start] else None))
        said = _take(steps, Reply(text=reply.content)) if own[start] and not calls else None
        yield Beat(reply, calls, after, said, own[start])


def _take(steps: list[Step], action: ToolCall | Reply) -> Step | None:
    """A harness gives a call an id of its own, and a tool a longer name."""
    for number, step in enumerate(steps):
        taken = step.action
        if isinstance(taken, ToolCall) and isinstance(action, ToolCall):
            if action.name.endswith(taken.name) and (action.id == taken.id or action.arguments == taken.arguments):
                return steps.pop(number)
        elif taken == action:
            return steps.pop(number)
    return None


def _values(store: Store, episode: Episode, blamed: Blamed | None) -> Chart | None:
    turns = list(dict.fromkeys(step.turn for step in episode.steps))
    turns += [turn + 1 for turn in turns[-1:]]
    line = []
    for replies, (passed, failed) in sorted(store.values(episode.task, episode.attempt).items()):
        rate = passed / (passed + failed)
        note = f"Before step {turns[replies]}: {passed} of {passed + failed} pass"
        line.append(Point(turns[replies], rate, note, wilson(rate, passed + failed)))
    if line and line[-1].x < turns[-1] and episode.outcome == "fail":
        line.append(Point(turns[-1], 0, "At the end: failed"))
    band = None if blamed is None or blamed.step is None else (blamed.step, turns[turns.index(blamed.step) + 1])
    return chart("Chance of passing, with 95% intervals", "before step", {"": line}, band=band)
