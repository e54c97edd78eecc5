"""Whether a kind of world, or a layer, keeps the promises that the runner relies on. No model is called."""

import copy
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from forkyard.core.abilities import ListsActions, ability
from forkyard.core.episodes import Action, Briefing, Exchange, Observation, Step, Verdict
from forkyard.core.errors import BadInput
from forkyard.core.messages import ToolCall
from forkyard.core.protocols import Instance, Judge, World
from forkyard.core.tasks import Problem, Task, solution_actions
from forkyard.core.text import shorten
from forkyard.layers.base import Layer
from forkyard.layers.files import build

SAMPLE = 3  # tasks that are played when none are given
_SEED = 1


class _Broken(Exception):
    """A promise was not kept."""


@dataclass(frozen=True)
class _Subject:
    """What is checked: a way to open attempts that should all be alike, and the actions to make in them."""

    open: Callable[[], AbstractAsyncContextManager[Instance]]
    actions: Sequence[Action]

    @property
    def halves(self) -> tuple[Sequence[Action], Sequence[Action]]:
        """The second half has a call in it, if there is any."""
        middle = (len(self.actions) - 1) // 2
        return self.actions[:middle], self.actions[middle:]


Promise = Callable[[_Subject], Awaitable[None]]


async def check_world(world: World, tasks: Sequence[Task] | None = None) -> list[Problem]:
    """Each promise that the world breaks, on these tasks or on its first few."""
    problems = []
    for task in world.tasks[:SAMPLE] if tasks is None else tasks:
        problems += await _check(_WORLD_PROMISES, world, task, partial(world.open, task, _SEED))
    return problems


async def check_layer(
    layer: Layer | Mapping[str, Any], world: World, tasks: Sequence[Task] | None = None, hidden: Sequence[str] = ()
) -> list[Problem]:
    """Each promise that a layer breaks, on a world that keeps its own. `hidden` is as in `Layer.open`."""
    built = layer if isinstance(layer, Layer) else build(dict(layer))[1]
    covered = [task for task in (world.tasks if tasks is None else tasks) if task.id in built.tasks or not built.tasks]
    if not covered:
        raise BadInput(f"the layer applies to none of the tasks to check, but only to {', '.join(built.tasks)}")
    problems = []
    async with AsyncExitStack() as stack:
        await built.open(stack, hidden)
        for task in covered[:SAMPLE] if tasks is None else covered:
            problems += await _check(_LAYER_PROMISES, world, task, partial(_open_layered, built, world, task))
    return problems


async def _check(
    promises: Mapping[str, Promise],
    world: World,
    task: Task,
    open: Callable[[], AbstractAsyncContextManager[Instance]],
) -> list[Problem]:
    try:
        subject = _Subject(open, await _actions_for(world, task))
        await _play_alone(subject)
    except Exception as error:
        return [Problem(task=task.id, message=f"an episode can be played: {_describe(error)}")]
    problems = []
    for name, promise in promises.items():
        try:
            await promise(subject)
        except Exception as error:
            problems.append(Problem(task=task.id, message=f"{name}: {_describe(error)}"))
            if promise is _repeats:
                break  # the rest compare episodes too, so they would only say it again
    return problems


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, _Broken) else f"it raised {type(error).__name__}: {shorten(str(error), 500)}"


async def _actions_for(world: World, task: Task) -> list[Action]:
    """The solution or, failing that, whatever is on offer at the start; and then a reply."""
    *calls, reply = solution_actions(await task.reference() or (), task.says)
    if not calls:
        async with world.open(task, _SEED) as instance:
            listing = ability(instance, ListsActions)
            offered = await listing.admissible() if listing else ()
            calls = list(offered or [ToolCall(name=tool.name) for tool in instance.briefing.tools])[:2]
    return [*calls, reply]


async def _play(instance: Instance, actions: Sequence[Action]) -> list[Observation]:
    observations = []
    for action in actions:
        observations.append(await instance.step(action))
        if observations[-1].over:
            break
    return observations


async def _grade(instance: Instance) -> Verdict:
    steps = [
        Step(turn=turn, action=exchange.action, observation=exchange.observation, below=(exchange,))
        for turn, exchange in enumerate(instance.history)
    ]
    return await instance.grade(steps)


async def _condition(instance: Instance) -> dict[str, object]:
    """All that can be seen of an instance without acting. Images are left out, since a cursor may blink."""
    verdict = await _grade(instance)
    return {
        "the briefing": instance.briefing.model_dump(exclude={"images"}),
        "the number of exchanges": len(instance.history),
        "the verdict": (verdict.passed, verdict.reason),
    }


async def _outcome(instance: Instance, actions: Sequence[Action]) -> dict[str, object]:
    """What the actions give, and how the instance stands after them."""
    outcome: dict[str, object] = {}
    for number, observation in enumerate(await _play(instance, actions), 1):
        outcome[f"observation {number}"] = observation.model_dump(exclude={"images"}, exclude_defaults=True)
    return outcome | await _condition(instance)


async def _play_alone(subject: _Subject, first: Sequence[Action] = ()) -> dict[str, object]:
    """The outcome of an undisturbed attempt, but for the observations of its `first` actions."""
    async with subject.open() as instance:
        await _play(instance, first)
        return await _outcome(instance, subject.actions[len(first) :])


def _require_same(expected: Mapping[str, object], actual: Mapping[str, object], when: str) -> None:
    for part, wanted in expected.items():
        got = actual.get(part)
        if got != wanted:
            if isinstance(got, dict) and isinstance(wanted, dict):
                differing = [key for key in wanted | got if got.get(key) != wanted.get(key)]
                got, wanted = ({key: side.get(key) for key in differing} for side in (got, wanted))
            raise _Broken(f"{when}, {part} is {shorten(repr(got))} and not {shorten(repr(wanted))}")


async def _repeats(subject: _Subject) -> None:
    _require_same(await _play_alone(subject), await _play_alone(subject), "the second time")


async def _attempts_are_apart(subject: _Subject) -> None:
    expected = await _play_alone(subject)
    async with subject.open() as one, subject.open() as other:
        await _require_apart(one, other, subject.actions, expected, ("one attempt", "another"))


async def _forks_are_apart(subject: _Subject) -> None:
    first, rest = subject.halves
    expected = await _play_alone(subject, first)
    for fork_acts_first in (True, False):
        async with subject.open() as original:
            await _play(original, first)
            async with original.fork() as fork:
                _require_same(await _condition(original), await _condition(fork), "in a new fork")
                if fork_acts_first:
                    await _require_apart(fork, original, rest, expected, ("a fork", "the original"))
                else:
                    await _require_apart(original, fork, rest, expected, ("the original", "its fork"))


async def _require_apart(
    one: Instance, other: Instance, actions: Sequence[Action], expected: Mapping[str, object], names: tuple[str, str]
) -> None:
    """Both give what is expected, and the second does not change while the first acts."""
    untouched = await _condition(other)
    _require_same(expected, await _outcome(one, actions), f"in {names[0]}")
    after = f"in {names[1]} after {names[0]} has acted"
    _require_same(untouched, await _condition(other), after)
    _require_same(expected, await _outcome(other, actions), after)


async def _history_is_right(subject: _Subject) -> None:
    async with subject.open() as instance:
        expected = [(exchange.action, exchange.observation) for exchange in instance.history]
        for number, action in enumerate([ToolCall(name="no_such_tool"), *subject.actions], 1):
            observation = await instance.step(action)
            expected.append((action, observation))
            if [(exchange.action, exchange.observation) for exchange in instance.history] != expected:
                raise _Broken(f"step {number} did not add just one exchange, with its action and its observation")
            if observation.over:
                break


def _bad_calls(briefing: Briefing) -> dict[str, ToolCall]:
    calls = {"a call of an unknown tool": ToolCall(name="no_such_tool")}
    for tool in briefing.tools[:1]:
        calls[f"a call of {tool.name} that is not JSON"] = ToolCall.from_json(tool.name, "{")
    for tool in briefing.tools:
        if tool.parameters.get("required"):
            calls[f"a call of {tool.name} without its arguments"] = ToolCall(name=tool.name)
    return calls


async def _survives_bad_calls(subject: _Subject, must_reject: bool) -> None:
    async with subject.open() as instance:
        for what, call in _bad_calls(instance.briefing).items():
            try:
                observation = await instance.step(call)
            except Exception as error:
                raise _Broken(f"on {what}, {_describe(error)}") from error
            if must_reject and not observation.rejected:
                raise _Broken(f"{what} was accepted, with {shorten(observation.text)!r}")
            if observation.over:
                break


async def _grading_changes_nothing(subject: _Subject) -> None:
    first, rest = subject.halves
    expected = await _play_alone(subject, first)
    async with subject.open() as instance:
        await _play(instance, first)
        await _grade(instance)
        _require_same(expected, await _outcome(instance, rest), "after grading part-way")
        _require_same(await _condition(instance), expected, "on grading once only")


class _LayeredInstance:
    """A layer around an instance, which forks as the runner forks it: from a copy of the layer's state."""

    def __init__(self, layer: Layer, bare: Instance, state: dict[str, Any]) -> None:
        self.layer = layer
        self.bare = bare
        self.state = state
        self.env = layer(bare, state)

    @property
    def briefing(self) -> Briefing:
        return self.env.briefing

    @property
    def history(self) -> Sequence[Exchange]:
        return self.bare.history

    async def step(self, action: Action) -> Observation:
        return await self.env.step(action)

    @asynccontextmanager
    async def fork(self) -> AsyncIterator["_LayeredInstance"]:
        async with self.bare.fork() as bare:
            yield _LayeredInstance(self.layer, bare, copy.deepcopy(self.state))

    async def grade(self, steps: Sequence[Step], judge: Judge | None = None) -> Verdict:
        return await self.bare.grade(steps, judge)


@asynccontextmanager
async def _open_layered(layer: Layer, world: World, task: Task) -> AsyncIterator[_LayeredInstance]:
    async with world.open(task, _SEED) as bare:
        instance = _LayeredInstance(layer, bare, {"seed": str(_SEED)})
        await instance.env.start()
        yield instance


async def _state_is_plain(subject: _Subject) -> None:
    async with subject.open() as instance:
        assert isinstance(instance, _LayeredInstance)
        for action in subject.actions:
            observation = await instance.step(action)
            try:
                json.dumps(instance.state)
            except (TypeError, ValueError) as error:
                raise _Broken(str(error)) from error
            if observation.over:
                break


_SHARED_PROMISES: dict[str, Promise] = {
    "the same seed gives the same episode": _repeats,
    "attempts never see each other": _attempts_are_apart,
    "a fork is an independent copy": _forks_are_apart,
}
_WORLD_PROMISES: dict[str, Promise] = {
    "the history is right": _history_is_right,
    "a bad call is rejected": partial(_survives_bad_calls, must_reject=True),
    **_SHARED_PROMISES,
    "grading changes nothing": _grading_changes_nothing,
}
_LAYER_PROMISES: dict[str, Promise] = {
    "the state is plain data": _state_is_plain,
    "a bad call raises nothing": partial(_survives_bad_calls, must_reject=False),
    **_SHARED_PROMISES,
}
