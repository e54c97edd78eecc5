"""The states in which calls were rejected, and bringing them back to life."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path

from forkyard.core.episodes import Action, Exchange, Observation
from forkyard.core.messages import ToolCall
from forkyard.core.protocols import Instance, World
from forkyard.core.records import derive, digest
from forkyard.core.tasks import SolutionCall as Call
from forkyard.core.tasks import Task
from forkyard.layers.interface.forms import named
from forkyard.layers.interface.rules import REMEMBERED, RESULT, Rejection, RuleTest
from forkyard.rollout.export import query_of
from forkyard.rollout.schedule import each
from forkyard.rollout.store import episodes_of
from forkyard.worlds.replay import replay


@dataclass(eq=False)
class Trace:
    """An episode as the bare world knew it."""

    task: Task
    seed: int
    query: str
    exchanges: Sequence[Exchange]
    passed: bool = False

    def calls(self) -> Iterator[tuple[Call, Observation]]:
        """Its well-formed tool calls, with their results."""
        for exchange in self.exchanges:
            call = plain(exchange.action)
            if call:
                yield call, exchange.observation

    def accepted_calls(self) -> list[Call]:
        return [call for call, result in self.calls() if not result.rejected]

    def states(self) -> Iterator["State"]:
        accepted: list[tuple[Call, str]] = []
        for index, exchange in enumerate(self.exchanges):
            call = plain(exchange.action)
            if call and exchange.observation.rejected:
                yield State(self, index, Rejection(self.query, accepted[-REMEMBERED:], call, exchange.observation.text))
            elif call:
                accepted.append((call, exchange.observation.text[:RESULT]))


@dataclass(eq=False)
class State:
    trace: Trace
    index: int  # of the rejected call
    rejection: Rejection
    control: frozenset[str] | None = field(default=None, repr=False)  # what is wrong if the solution goes on from here

    @property
    def task(self) -> Task:
        return self.trace.task

    @property
    def experiment(self) -> RuleTest:
        after = tuple(call for call, _ in self.rejection.accepted)
        return RuleTest(task=self.task.id, seed=self.trace.seed, after=after, call=self.rejection.call)


def traces_of(run: Path, world: World, seed: int) -> list[Trace]:
    tasks = {task.id: task for task in world.tasks}
    return [
        Trace(tasks[one.task], derive(seed, one.task, one.attempt), query_of(one), one.exchanges, one.outcome == "pass")
        for one in episodes_of(run)
        if one.verdict and not (one.unrecorded or one.own_tools)  # their calls cannot be made on a fork
    ]


def plain(action: Action) -> Call | None:
    if isinstance(action, ToolCall) and not action.malformed:
        return Call(tool=action.name, arguments=action.arguments)
    return None


def by_kind(states: Iterable[State], most: int) -> list[list[State]]:
    """The commonest kind first, each with up to `most` distinct states, from as many tasks as there are."""
    counts, kinds = defaultdict[str, int](int), defaultdict[str, dict[str, dict[str, State]]](lambda: defaultdict(dict))
    for state in states:
        kind = named(state.rejection.form)
        counts[kind] += 1
        key = digest([state.rejection.call.model_dump(), sorted(state.rejection.facts)])
        kinds[kind][state.task.id].setdefault(key, state)
    turns = {kind: zip_longest(*([own[key] for key in sorted(own)] for own in kinds[kind].values())) for kind in kinds}
    return [[s for turn in turns[k] for s in turn if s][:most] for k in sorted(counts, key=lambda k: -counts[k])]


async def visit(world: World, states: Iterable[State], work: Callable[[State, Instance], Awaitable[None]]) -> None:
    """Replay each episode once, and pause at its states. `work` must act only on forks."""
    stops = defaultdict[Trace, list[State]](list)
    for state in states:
        stops[state.trace].append(state)

    async def walk(trace: Trace) -> None:
        async with world.open(trace.task, trace.seed) as instance:
            done = 0
            for state in sorted(stops[trace], key=lambda state: state.index):
                await replay(instance, trace.exchanges[done : state.index], done)
                await work(state, instance)
                done = state.index
            await replay(instance, trace.exchanges[done : done + 1], done)

    await each(sorted(stops, key=lambda trace: trace.task.id), walk, 4)
