"""A training task as a worked example: one of the agent's own passes, or else its solution, played in the world."""

import json
from collections.abc import Iterator, Sequence

from forkyard.core.episodes import Episode, Reply
from forkyard.core.messages import ToolCall
from forkyard.core.protocols import World
from forkyard.core.tasks import Task
from forkyard.experiment.fairness import find_answer
from forkyard.rollout.config import RolloutConfig
from forkyard.rollout.export import query_of
from forkyard.rollout.keys import leaves
from forkyard.rollout.runner import Runner
from forkyard.worlds.examples import Example, ExampleCall, ExampleTurn

_HEAD, _AROUND = 500, 60  # characters of a long result that are kept: its start, and around each value that is used


async def worked_example(world: World, task: Task, passes: Sequence[Episode], solving: RolloutConfig) -> Example | None:
    """A pass that strays from a sound solution may have been luck, so the solution is shown in its place."""
    own = [_example(episode) for episode in passes if _is_clean(episode)]
    solved = await _solved(world, task, solving)
    alike = [example for example in own if solved is None or example.tools == solved.tools]
    return min(alike, key=lambda example: len(example.tools), default=solved)


async def _solved(world: World, task: Task, solving: RolloutConfig) -> Example | None:
    """None if the solution uses facts that it never shows: those that it does not look up, or that a user tells."""
    if task.user or task.simulator or world.traits.lacks_tools:
        return None
    solution = await task.reference()
    if solution is None:
        return None
    if not world.traits.free_form:  # where a whole command is one value, which nothing spells out
        answer = await find_answer(world, task)
        if answer is None or answer.blind:
            return None
    episode = await Runner(world).rollout(task, 0, solving)
    if not (episode.outcome == "pass" and episode.trainable and _is_clean(episode)):
        return None
    example = _example(episode)
    return example.model_copy(update={"then": example.then[: max((call.turn for call in solution), default=0)]})


def _is_clean(episode: Episode) -> bool:
    stumbled = episode.truncated or any(step.observation.rejected for step in episode.steps)
    return bool(episode.steps) and episode.ended_by in ("agent", "user", "world") and not stumbled


def _example(episode: Episode) -> Example:
    first, *later = _turns(episode)
    return Example(query=first.query, calls=first.calls, reply=first.reply, then=tuple(later), task=episode.task)


def _turns(episode: Episode) -> Iterator[ExampleTurn]:
    query, calls = query_of(episode), list[ExampleCall]()
    for number, step in enumerate(episode.steps):
        action, text = step.action, step.observation.text
        if isinstance(action, Reply):
            yield ExampleTurn(query=query, calls=tuple(calls), reply=action.text or "Done.")
            query, calls = text, []
        else:
            later = [one.action for one in episode.steps[number + 1 :] if isinstance(one.action, ToolCall)]
            calls.append(ExampleCall(tool=action.name, arguments=action.arguments, result=_cut(text, later)))
    if calls:  # the world ended it
        yield ExampleTurn(query=query, calls=tuple(calls), reply="Done.")


def _cut(result: str, later: Sequence[ToolCall]) -> str:
    """It keeps the values that later calls use, or the example would teach the agent to make them up."""
    values = (value for _, _, value in leaves([call.arguments for call in later]))
    used = {value if isinstance(value, str) else json.dumps(value) for value in values}
    kept, end = result[:_HEAD], _HEAD
    for start, value in sorted((result.find(value), value) for value in used if value in result):
        if start + len(value) > end:
            begin, stop = max(end, start - _AROUND), start + len(value) + _AROUND
            kept, end = f"{kept}{' ... ' if begin > end else ''}{result[begin:stop]}", stop
    return kept if end >= len(result) else f"{kept}..."
