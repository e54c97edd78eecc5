"""`link:FILE`: two tasks in one episode, with the tools of both. It passes when both do."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from pydantic import Field, PrivateAttr, ValidationError

from forkyard import prompts
from forkyard.core.abilities import ListsActions, TriesCheats, WarmsUp, ability
from forkyard.core.episodes import Action, Briefing, Exchange, Observation, Reply, Step, Verdict
from forkyard.core.errors import BadInput
from forkyard.core.messages import ToolCall, ToolSpec
from forkyard.core.protocols import Instance, Judge, World
from forkyard.core.records import Record, explain
from forkyard.core.tasks import Problem, SolutionCall, Task, Traits, choose
from forkyard.files.typed_yaml import read_yaml, resolve
from forkyard.worlds import conduct
from forkyard.worlds.registry import open_world

NEXT = ToolSpec(
    name="next_task",
    description="Finish the first task for good, and get the second. Its words go to the user first.",
    parameters={"type": "object", "properties": {"words": {"type": "string"}}},
)


class _File(Record):
    format: Literal[1] = 1
    first: str
    second: str
    pairs: tuple[tuple[str, str], ...] = Field(min_length=1)


class LinkedTask(Task):
    parts: tuple[str, str]  # their digests
    _legs: tuple[Task, Task] = PrivateAttr()

    @property
    def needs_judge(self) -> bool:
        return any(leg.needs_judge for leg in self._legs)

    async def reference(self) -> Sequence[SolutionCall] | None:
        first, second = [await leg.reference() for leg in self._legs]
        between = SolutionCall(tool=NEXT.name, arguments={"words": "\n".join(self._legs[0].says) or "Done."})
        return None if first is None or second is None else [*first, between, *second]

    def _givens(self) -> list[str | None]:
        return [leg.situation for leg in self._legs]


@asynccontextmanager
async def open_links(path: Path, options: Mapping[str, str]) -> AsyncIterator["Links"]:
    if options:
        raise BadInput(f"{path}: a linked world takes no --option")
    fields = read_yaml(path)
    if not isinstance(fields, dict):
        raise BadInput(f"{path}: expected a mapping with first, second and pairs")
    try:
        schema = _File.model_json_schema()
        file = _File.model_validate(resolve(fields, schema, schema))
    except ValidationError as error:
        raise BadInput(f"{path}: {explain(error, _File.model_fields)}") from None
    async with AsyncExitStack() as stack:
        worlds: dict[str, World] = {}
        for name in dict.fromkeys([file.first, file.second]):
            if name.startswith("link:"):
                raise BadInput(f"{path}: a linked world cannot be linked again")
            kind, colon, place = name.rpartition(":")
            beside = f"{kind}{colon}{path.parent / place}" if place and (path.parent / place).exists() else name
            worlds[name] = await stack.enter_async_context(open_world(beside))
        yield Links((worlds[file.first], worlds[file.second]), file.pairs)


class Links:
    """It has two worlds within it, so it passes on their abilities itself."""

    def __init__(self, worlds: tuple[World, World], pairs: Sequence[tuple[str, str]]) -> None:
        self.worlds = worlds
        self.tasks = [_link(worlds, pair) for pair in dict.fromkeys(pairs)]
        self.hashes = {f"{n}: {key}": value for n, w in enumerate(worlds, 1) for key, value in w.hashes.items()}
        self.traits = Traits(
            quick_idle=all(world.traits.quick_idle for world in worlds),
            free_form=any(world.traits.free_form for world in worlds),
            keys=worlds[1].traits.keys | worlds[0].traits.keys,
        )
        self.problems = [
            Problem(task=task.id, message=problem.message)
            for task in self.tasks
            for world, leg in zip(worlds, task._legs, strict=True)
            for problem in world.problems
            if problem.task in (None, leg.id)
        ]

    @asynccontextmanager
    async def open(self, task: Task, seed: int) -> AsyncIterator["Linked"]:
        assert isinstance(task, LinkedTask)
        async with self.worlds[0].open(task._legs[0], seed) as one, self.worlds[1].open(task._legs[1], seed) as two:
            yield Linked(task, (one, two))

    def warm(self, task: Task) -> None:
        assert isinstance(task, LinkedTask)
        for world, leg in zip(self.worlds, task._legs, strict=True):
            warming = ability(world, WarmsUp)
            if warming:
                warming.warm(leg)

    async def cheats(self, task: Task) -> Sequence[str]:
        assert isinstance(task, LinkedTask)
        found: list[str] = []
        for world, leg in zip(self.worlds, task._legs, strict=True):
            cheating = ability(world, TriesCheats)
            if cheating:
                found += await cheating.cheats(leg)
        return list(dict.fromkeys(found))


def _link(worlds: tuple[World, World], pair: tuple[str, str]) -> LinkedTask:
    one, two = (choose(world.tasks, None, [id])[0] for world, id in zip(worlds, pair, strict=True))
    situations = {"first": one.user or one.query, "second": f"{two.query} {two.user or ''}".strip()}
    task = LinkedTask(
        id="+".join(pair),
        query=one.query,
        user=prompts.render("link_user", **situations) if one.user or two.user else None,
        says=two.says,
        split="test" if "test" in (one.split.casefold(), two.split.casefold()) else one.split,
        tags=tuple(dict.fromkeys([*one.tags, *two.tags])),
        evaluation_only=one.evaluation_only or two.evaluation_only,
        parts=(one.digest, two.digest),
    )
    task._legs = one, two
    return task


@dataclass
class Linked:
    """Each task has its own copy of its world. A tool that both have acts on the task in hand.

    It offers a harness no workplace: one that worked in a task's own sandbox could not reach the other task.
    """

    task: LinkedTask
    legs: tuple[Instance, Instance]
    history: list[Exchange] = field(default_factory=list)
    handed_at: int | None = None  # the length of the history once the second task began

    @property
    def briefing(self) -> Briefing:
        one, two = (leg.briefing for leg in self.legs)
        tools = {tool.name: tool for tool in (*one.tools, *two.tools, NEXT)} | {tool.name: tool for tool in one.tools}
        texts = filter(None, dict.fromkeys([one.instructions, two.instructions, prompts.source("link")]))
        update = {"task": self.task.id, "instructions": "\n\n".join(texts), "tools": tuple(tools.values())}
        return one.model_copy(update=update)

    async def step(self, action: Action) -> Observation:
        turn = self._in_hand
        below = action
        if isinstance(action, ToolCall) and action.name == NEXT.name:
            if turn:  # the first task has ended by itself, as a game does
                self.history.append(Exchange(action=action, observation=Observation(text=self._second_query)))
                return self.history[-1].observation
            below = Reply(text=str(action.arguments.get("words", "")))
        turn = self._leg(turn, action)
        observation = await self.legs[turn].step(below)
        answerable = observation.answerable and bool(self.task._legs[turn].user) and below is action
        observation = observation.model_copy(update={"answerable": answerable})
        if self.handed_at is None and not turn and (below is not action or (observation.over and not answerable)):
            self.handed_at = len(self.history) + 1
            observation = Observation(text=f"{observation.text}\n\n{self._second_query}".strip())
        self.history.append(
            self.legs[turn].history[-1].model_copy(update={"action": action, "observation": observation})
        )
        return observation

    async def admissible(self) -> Sequence[Action]:
        listing = ability(self.legs[self._in_hand], ListsActions)
        return await listing.admissible() if listing else ()

    @property
    def _in_hand(self) -> int:
        return 0 if self.handed_at is None else 1

    @property
    def _second_query(self) -> str:
        one, two = (leg.briefing for leg in self.legs)
        changed = [tool for tool in two.tools if tool not in one.tools and tool.name in {t.name for t in one.tools}]
        notes = [f"From now on, this tool is: {tool.model_dump_json()}" for tool in changed]
        return "\n".join([two.query, *notes])

    def _leg(self, turn: int, action: Action) -> int:
        """The task in hand, unless only the other has the tool."""
        if isinstance(action, Reply):
            return turn
        offers = [any(tool.name == action.name for tool in leg.briefing.tools) for leg in self.legs]
        return 1 - turn if offers[1 - turn] and not offers[turn] else turn

    @asynccontextmanager
    async def fork(self) -> AsyncIterator["Linked"]:
        async with self.legs[0].fork() as one, self.legs[1].fork() as two:
            yield replace(self, legs=(one, two), history=list(self.history))

    async def grade(self, steps: Sequence[Step], judge: Judge | None = None) -> Verdict:
        parts: tuple[list[Step], list[Step]] = [], []
        done = len(self.history) - sum(len(step.below) for step in steps)
        for step in steps:
            parts[self._leg(int(self.handed_at is not None and done >= self.handed_at), step.action)].append(step)
            done += len(step.below)
        one, two = [
            conduct.with_attempts(await leg.grade(part, judge), task, leg.history, part)
            for leg, task, part in zip(self.legs, self.task._legs, parts, strict=True)
        ]
        return Verdict(
            differences=one.differences + two.differences,
            checks=one.checks + two.checks,
            cheats=tuple(dict.fromkeys(one.cheats + two.cheats)),
        )
