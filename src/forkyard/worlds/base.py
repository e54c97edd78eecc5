"""The short way to write a kind of world, for one whose state is ordinary Python data."""

import copy
import inspect
import os
import traceback
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Self, get_type_hints

from pydantic import ValidationError, create_model

from forkyard.core.episodes import Action, Briefing, Check, Exchange, Observation, Reply, Step, Verdict
from forkyard.core.errors import AttemptError, BadInput, ToolError
from forkyard.core.messages import ToolCall, ToolSpec
from forkyard.core.protocols import Instance, Judge
from forkyard.core.records import Record, digest, explain, suggest
from forkyard.core.tasks import Problem, Task, Traits
from forkyard.core.text import encodable, redact, shorten
from forkyard.files.typed_yaml import read_yaml, resolve
from forkyard.worlds import conduct

Method = Callable[..., str | Observation]


class BaseInstance(ABC):
    """One attempt. A subclass keeps its state in attributes, and lists the methods that are its tools.

    This class checks the arguments, records the history, undoes a rejected call, forks by copying the attributes,
    and grades the task's `says`, `never`, `before` and rubrics.
    """

    instructions: ClassVar[str] = ""
    tools: ClassVar[Sequence[Method]] = ()

    def __init__(self, task: Task) -> None:
        self.task = task
        self.history: list[Exchange] = []

    @abstractmethod
    def checks(self) -> Iterable[Check]:
        """The conditions on the present state, all of which must hold for a pass."""

    @property
    def briefing(self) -> Briefing:
        tools = tuple(_spec(method) for method in self.tools)
        return Briefing(task=self.task.id, instructions=self.instructions, tools=tools, query=self.task.query)

    async def step(self, action: Action) -> Observation:
        if isinstance(action, Reply):
            exchange = Exchange(action=action, observation=Observation(ended_by="agent", answerable=True))
        else:
            exchange = self._try(action)
        self.history.append(exchange)
        return exchange.observation

    @asynccontextmanager
    async def fork(self) -> AsyncIterator[Self]:
        yield self._copy()

    async def grade(self, steps: Sequence[Step], judge: Judge | None = None) -> Verdict:
        verdict = Verdict(checks=(*self.checks(), *conduct.checks(self.task, self.history)))
        return await conduct.with_rubrics(verdict, self.task, steps, judge)

    def _copy(self) -> Self:
        """The task and the exchanges are frozen, so copies share them."""
        return copy.deepcopy(self, {id(record): record for record in (self.task, *self.history)})

    def _try(self, call: ToolCall) -> Exchange:
        before = self._copy()
        crash = None
        try:
            return Exchange(action=call, observation=self._run(call))
        except AttemptError:
            raise
        except ToolError as error:
            cause = str(error)
        except Exception as error:
            cause = redact(f"{type(error).__name__}: {error}", os.environ)
            crash = redact(traceback.format_exc(), os.environ)
        self.__dict__ = before.__dict__
        observation = Observation(text=encodable(f"Error: {cause}"), rejected=True)
        return Exchange(action=call, observation=observation, crash=crash)

    def _run(self, call: ToolCall) -> Observation:
        methods = {method.__name__: method for method in self.tools}
        if call.malformed:
            raise ToolError(call.malformed.cause)
        if call.name not in methods:
            raise ToolError(f"there is no tool {shorten(call.name, 80)!r}{suggest(call.name, methods)}")
        model = _arguments(methods[call.name])
        try:
            arguments = model.model_validate(call.arguments)
        except ValidationError as error:
            raise ToolError(explain(error, model.model_fields)) from None
        result = methods[call.name](self, **dict(arguments))
        return result if isinstance(result, Observation) else Observation(text=encodable(result))


@cache
def _arguments(method: Method) -> type[Record]:
    """A record with a field for each of the method's parameters after `self`."""
    if inspect.iscoroutinefunction(method):
        raise BadInput(f"{method.__qualname__}: a tool of a BaseInstance is a plain method, not a coroutine")
    hints = get_type_hints(method, include_extras=True)
    fields: dict[str, Any] = {}
    for parameter in list(inspect.signature(method).parameters.values())[1:]:
        default = ... if parameter.default is parameter.empty else parameter.default
        fields[parameter.name] = (hints.get(parameter.name, Any), default)
    return create_model(method.__name__, __base__=Record, **fields)


@cache
def _spec(method: Method) -> ToolSpec:
    parameters = _arguments(method).model_json_schema()
    return ToolSpec(name=method.__name__, description=inspect.getdoc(method) or "", parameters=parameters)


class BaseWorld(ABC):
    """A YAML file of tasks. A subclass starts each attempt, and is itself what `forkyard.worlds` registers."""

    task_type: ClassVar[type[Task]] = Task
    problems: Sequence[Problem] = ()
    traits = Traits()

    def __init__(self, path: Path, options: Mapping[str, str]) -> None:
        if options:
            raise BadInput(f"{path}: this kind of world takes no --option")
        self.tasks = self.read_tasks(path)

    @abstractmethod
    def start(self, task: Any, seed: int) -> Instance:
        """A new attempt at a task of `task_type`. All its chance must follow from the seed."""

    def read_tasks(self, path: Path) -> Sequence[Task]:
        records = read_yaml(path)
        if not isinstance(records, list) or not records:
            raise BadInput(f"{path}: expected a list of tasks, each starting with `- id:`")
        schema = self.task_type.model_json_schema()
        tasks: dict[str, Task] = {}
        for number, record in enumerate(records, 1):
            try:
                task = self.task_type.model_validate(resolve(record, schema, schema))
            except ValidationError as error:
                raise BadInput(f"{path}, task {number}: {explain(error, self.task_type.model_fields)}") from None
            if task.id in tasks:
                raise BadInput(f"{path}, task {number}: another task has the id {task.id!r}")
            tasks[task.id] = task
        return list(tasks.values())

    @property
    def hashes(self) -> Mapping[str, str]:
        """The file that defines the subclass, so that no run resumes under other rules."""
        return {"rules": digest(Path(inspect.getfile(type(self))).read_text(encoding="utf-8"))}

    @asynccontextmanager
    async def open(self, task: Task, seed: int) -> AsyncIterator[Instance]:
        yield self.start(task, seed)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:  # noqa: B027
        """Override it to end what all attempts share."""
