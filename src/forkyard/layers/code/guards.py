"""Python functions that refuse a call which the policy forbids, and say why."""

import ast
import logging
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field, PrivateAttr

from forkyard.core.episodes import Action, Observation, Reply
from forkyard.core.messages import Message, ToolCall
from forkyard.core.reasoning import speech
from forkyard.core.schemas import parse_json
from forkyard.core.text import shorten
from forkyard.layers.base import Layer, LayerContext, refusal
from forkyard.layers.code.script import RuleProcess, TextOrError, check_syntax, open_script

log = logging.getLogger("forkyard")
Event = dict[str, Any]  # an item of a guard's `history`: plain data, since users' own code makes it too


def guards_in(code: str) -> list[ast.FunctionDef]:
    functions = (node for node in ast.parse(code).body if isinstance(node, ast.FunctionDef))
    return [function for function in functions if function.name.startswith("guard_")]


def _check_guards(code: str) -> str:
    """What would otherwise leave calls unchecked without a word."""
    guards = guards_in(check_syntax(code))
    if not guards:
        raise ValueError("the code defines no guard, which is a function such as `def guard_refund(call, history)`")
    for node in ast.parse(code).body:
        if isinstance(node, ast.AsyncFunctionDef) and node.name.startswith("guard_"):
            raise ValueError(f"`{node.name}` must not be async")
    names = [guard.name for guard in guards]
    for guard in guards:
        if names.count(guard.name) > 1:
            raise ValueError(f"`{guard.name}` is defined twice")
        if len(guard.args.posonlyargs + guard.args.args) != 2:
            raise ValueError(f"`{guard.name}` must take two arguments, `call` and `history`")
    return code


@dataclass
class GuardProcess:
    script: RuleProcess
    names: Sequence[str]

    async def check(self, call: ToolCall, history: Sequence[Event]) -> dict[str, TextOrError]:
        """What each guard says of the call."""
        answers = await self.script.call_each(self.names, [plain_call(call), history])
        return dict(zip(self.names, answers, strict=True))


class Guards(Layer):
    """A guard that raises allows the call. An error would take the agent's own odd calls out of its score."""

    code: Annotated[str, Field(max_length=100_000), AfterValidator(_check_guards)]
    seconds: float = Field(default=5, gt=0, le=600)  # for all the guards, at each call

    shorthand: ClassVar[str] = "code"
    _process: GuardProcess = PrivateAttr()
    _warned: set[str] = PrivateAttr(default_factory=set)

    @asynccontextmanager
    async def running(self, hidden: Sequence[str]) -> AsyncIterator[GuardProcess]:
        async with open_script(self.code, self.seconds, hidden) as script:
            yield GuardProcess(script, [guard.name for guard in guards_in(self.code)])

    async def open(self, stack: AsyncExitStack, hidden: Sequence[str]) -> None:
        self._process = await stack.enter_async_context(self.running(hidden))

    async def start(self, context: LayerContext) -> None:
        context.state["history"] = list(opening_events(context.env.briefing.messages()))

    async def hear(self, reply: Reply, answer: Observation, context: LayerContext) -> None:
        context.state["history"] += step_events(reply, answer)

    async def call(self, call: ToolCall, context: LayerContext) -> Observation:
        answers = {} if call.malformed else await self._process.check(call, context.state["history"])
        for name, answer in answers.items():
            if answer.error and name not in self._warned:
                self._warned.add(name)
                log.warning("`%s` %s, so it did not check a call of %s", name, shorten(answer.error), call.name)
        reasons = dict.fromkeys(answer.text for answer in answers.values() if answer.text)
        observation = refusal("\n".join(reasons)) if reasons else await context.step(call)
        context.state["history"] += step_events(call, observation)
        return observation


def plain_call(call: ToolCall) -> dict[str, Any]:
    return {"tool": call.name, "arguments": call.arguments}


def step_events(action: Action, observation: Observation) -> list[Event]:
    if isinstance(action, Reply):
        return [*_words("assistant", speech(action.text)), *_words("user", observation.text)]
    return [_call_event(action, observation.text, observation.rejected)]


def opening_events(messages: Iterable[Message]) -> Iterator[Event]:
    """Of what comes before the agent's first reply, without the instructions."""
    calls: dict[str, ToolCall] = {}
    for message in messages:
        calls |= {call.id: call for call in message.tool_calls}
        if message.role == "tool" and message.tool_call_id in calls:
            yield _call_event(calls[message.tool_call_id], message.content, message.rejected)
        elif message.role in ("user", "assistant"):
            yield from _words(message.role, message.content)


def _words(role: str, text: str) -> list[Event]:
    return [{"role": role, "text": text}] if text else []


def _call_event(call: ToolCall, text: str, rejected: bool) -> Event:
    result: object = text
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            result = parse_json(text)
    return {"role": "tool", **plain_call(call), "result": result, "rejected": rejected}
