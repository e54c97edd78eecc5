"""The points in stored episodes at which one reply decides the outcome."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

from forkyard.core.episodes import Episode, Step
from forkyard.core.explanations import Explained
from forkyard.core.messages import ToolCall
from forkyard.core.tasks import Task
from forkyard.rollout.store import Store

MOST_FAILURES, MOST_PASSES = 12, 4


class Probe(NamedTuple):
    task: Task
    episode: Episode
    turn: int  # the reply that is asked for again
    rest: Sequence[ToolCall]  # the calls that pass from there

    @property
    def key(self) -> str:
        return f"{self.task.id}/{self.episode.attempt}/{self.turn}"


async def choose_probes(
    store: Store, tasks: Sequence[Task], explained: Mapping[tuple[str, int], Explained]
) -> list[Probe]:
    """Failures of each cause in turn, the commonest first, and one pass at each of some tasks."""
    by_cause, passes = defaultdict[str, list[tuple[Task, Explained]]](list), list[Probe]()
    for task in tasks:
        outcomes = store.outcomes(task.id)
        for found in (explained[task.id, n] for n in outcomes if (task.id, n) in explained):
            by_cause[_cause(found)].append((task, found))
        passed = next((attempt for attempt, outcome in outcomes.items() if outcome == "pass"), None)
        if passed is not None and len(passes) < MOST_PASSES:
            passes.append(_at_first_write(task, store.get(task.id, passed)))
    groups = [sorted(group, key=lambda pair: pair[1].attempt) for group in by_cause.values()]
    failures = []
    for task, found in filter(None, chain(*zip_longest(*sorted(groups, key=len, reverse=True)))):
        probe = await _at_mistake(task, store.get(task.id, found.attempt), found)
        if probe:
            is_second = [pair[1] for pair in by_cause[_cause(found)]].index(found) % 2
            failures.append(_after_rejection(probe) if is_second else probe)
        if len(failures) == MOST_FAILURES:
            break
    return [*failures, *passes] if failures else []


def _cause(found: Explained) -> str:
    return found.mistakes[0].cause if found.mistakes else ""


def _after_rejection(probe: Probe) -> Probe:
    """A rejected call has done no harm yet, and a change may help by teaching the agent to recover from it."""
    steps = [step for step in probe.episode.steps if step.turn == probe.turn]
    is_harmless = steps and all(step.observation.rejected and not step.observation.over for step in steps)
    return probe._replace(turn=probe.turn + 1) if is_harmless else probe


def _calls(steps: Sequence[Step]) -> list[ToolCall]:
    return [one.action for step in steps for one in step.below if isinstance(one.action, ToolCall)]


def _at_first_write(task: Task, episode: Episode) -> Probe:
    turn = next((step.turn for step in episode.steps if any(one.changes for one in step.below)), 0)
    return Probe(task, episode, turn, _calls([step for step in episode.steps if step.turn >= turn]))


async def _at_mistake(task: Task, episode: Episode, found: Explained) -> Probe | None:
    if not found.edits or found.step is None:
        return await _where_it_left_the_solution(task, episode, found)
    turn = found.step
    done = len(episode.opening) + len(_calls([step for step in episode.steps if step.turn < turn]))
    rest = [ToolCall(name=call.tool, arguments=call.arguments) for call in found.calls[done:]]
    # What is added at the end was lost where the agent began to flounder, and its later context is mostly noise.
    for step in reversed([step for step in episode.steps if step.turn < turn] if found.edits[0].kind == "add" else []):
        if not step.observation.rejected:
            break
        turn = step.turn
    return Probe(task, episode, turn, rest)


async def _where_it_left_the_solution(task: Task, episode: Episode, found: Explained) -> Probe | None:
    """With no solution either, only a wrong write can be probed, by whether it is made again."""
    solution = await task.reference()
    if solution is None:
        return None if found.step is None else Probe(task, episode, found.step, ())
    rest = [call.to_call() for call in solution]
    for step in episode.steps:
        made = step.action
        if not (
            rest and isinstance(made, ToolCall) and (made.name, made.arguments) == (rest[0].name, rest[0].arguments)
        ):
            return Probe(task, episode, step.turn, rest)
        rest = rest[1:]
    return None
