"""Tasks that start part-way along a solution. `TASK@2` begins after its first two calls, and is only for training."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, ClassVar

from pydantic import PrivateAttr

from forkyard.core import schemas
from forkyard.core.abilities import TriesCheats, WarmsUp, ability
from forkyard.core.episodes import Action, Briefing, Exchange, Observation, Step, Verdict
from forkyard.core.errors import BadInput, LayerError
from forkyard.core.messages import Message, ToolCall
from forkyard.core.protocols import Env, Instance, Judge, World
from forkyard.core.tasks import Problem, SolutionCall, Task, choose
from forkyard.core.text import shorten

OPTION = "starts"


def options_with(options: Mapping[str, str], ids: Sequence[str]) -> dict[str, str]:
    """The options that open a world with these tasks too."""
    commas = [id for id in ids if "," in id]
    if commas:
        raise BadInput(f"{commas[0]}: a task with a comma in its id cannot be started part-way")
    return {**options, OPTION: ",".join(filter(None, [options.get(OPTION), *ids]))} if ids else dict(options)


async def open_with(env: Env, calls: Sequence[SolutionCall]) -> list[Message]:
    """Make the calls, and give them with their results as turns of a conversation."""
    briefing = env.briefing
    tools = {tool.name: tool.parameters for tool in briefing.tools}
    messages: list[Message] = []
    for number, given in enumerate(calls, 1):
        arguments = _numbers_as_text(given.arguments, tools.get(given.tool, {}))
        call = ToolCall(name=given.tool, arguments=arguments, id=f"start_{len(briefing.opening) + len(messages)}")
        observation = await env.step(call)
        if observation.rejected or observation.over:
            fault = "is rejected" if observation.rejected else "ends the episode"
            raise LayerError(f"call {number} of the start, {call.name}, {fault}: {shorten(observation.text)}")
        messages += [Message(role="assistant", tool_calls=(call,)), observation.answering(call)]
    return messages


def _numbers_as_text(arguments: Mapping[str, Any], schema: schemas.Schema) -> dict[str, Any]:
    """Where the tool takes only text. A layer file is read before the tools are known, so `12` is a number in it."""
    typed = dict(arguments)
    for name, value in arguments.items():
        if isinstance(value, int | float) and schemas.types(schemas.member(schema, name, schema), schema) == {"string"}:
            typed[name] = str(value)
    return typed


class StartedTask(Task):
    of: str  # the digest of the task that it comes from
    made: tuple[SolutionCall, ...]

    derived: ClassVar[bool] = True
    _whole: Task = PrivateAttr()

    @property
    def situation(self) -> str:
        return self._whole.situation

    @property
    def needs_judge(self) -> bool:
        return self._whole.needs_judge

    @property
    def user_can_end(self) -> bool:  # type: ignore[override]
        return self._whole.user_can_end

    @property
    def user_hears_asides(self) -> bool:  # type: ignore[override]
        return self._whole.user_hears_asides


async def with_starts(world: World, ids: Sequence[str]) -> World:
    """The world with these tasks beside its own."""
    tasks = []
    for id in dict.fromkeys(ids):
        name, _, count = id.rpartition("@")
        if not name or not count.isdecimal():
            raise BadInput(f"{OPTION}: {id!r} is not TASK@N, where N counts the solution's calls")
        [whole] = choose(world.tasks, None, [name])
        if whole.evaluation_only or whole.split.casefold() == "test":
            raise BadInput(f"{id}: a start is only for training, and {name} is an evaluation task")
        calls = tuple(await whole.reference() or ())
        if not 0 < int(count) <= len(calls):
            raise BadInput(f"{id}: the solution of {name} has {len(calls)} calls")
        if any(call.turn or call.by_user for call in calls[: int(count)]):
            raise BadInput(f"{id}: a start cannot go past the user's next message or call")
        fields = {key: value for key, value in whole if key in Task.model_fields}
        own: dict[str, Any] = {"id": id, "solution": calls[int(count) :], "tags": (*whole.tags, "derived")}
        task = StartedTask(**fields | own, of=whole.digest, made=calls[: int(count)])
        tasks.append(task)
        task._whole = whole
    return _Starts(world, tasks) if tasks else world


def _original(task: Task) -> Task:
    return task._whole if isinstance(task, StartedTask) else task


class _Starts:
    """The wrapped world does not know the started tasks, so every ability that takes a task is given the original."""

    def __init__(self, world: World, tasks: Sequence[StartedTask]) -> None:
        self.wrapped = world
        self.tasks = [*world.tasks, *tasks]
        self.hashes = world.hashes
        self.traits = world.traits
        own = (Problem(task=t.id, message=p.message) for t in tasks for p in world.problems if p.task == t._whole.id)
        self.problems = [*world.problems, *own]

    @asynccontextmanager
    async def open(self, task: Task, seed: int) -> AsyncIterator[Instance]:
        async with self.wrapped.open(_original(task), seed) as instance:
            if isinstance(task, StartedTask):
                instance = _Started(instance, task.id, tuple(await open_with(instance, task.made)))
            yield instance

    def warm(self, task: Task) -> None:
        warming = ability(self.wrapped, WarmsUp)
        if warming:
            warming.warm(_original(task))

    async def cheats(self, task: Task) -> Sequence[str]:
        cheating = ability(self.wrapped, TriesCheats)
        return await cheating.cheats(_original(task)) if cheating else ()


class _Started:
    """An instance whose briefing shows the calls that were made for the agent."""

    def __init__(self, instance: Instance, task: str, opening: tuple[Message, ...]) -> None:
        self.wrapped = instance
        self.task = task
        self.opening = opening

    @property
    def briefing(self) -> Briefing:
        return self.wrapped.briefing.model_copy(update={"task": self.task, "opening": self.opening})

    @property
    def history(self) -> Sequence[Exchange]:
        return self.wrapped.history

    async def step(self, action: Action) -> Observation:
        return await self.wrapped.step(action)

    @asynccontextmanager
    async def fork(self) -> AsyncIterator["_Started"]:
        async with self.wrapped.fork() as child:
            yield _Started(child, self.task, self.opening)

    async def grade(self, steps: Sequence[Step], judge: Judge | None = None) -> Verdict:
        return await self.wrapped.grade(steps, judge)
