"""Python hooks on the action, the transition and the observation."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import AfterValidator, Field, PrivateAttr, TypeAdapter, ValidationError

from forkyard.core.episodes import Briefing, Observation
from forkyard.core.errors import BadInput, LayerError
from forkyard.core.messages import ToolCall
from forkyard.core.records import Record, explain
from forkyard.core.tasks import SolutionCall
from forkyard.layers.base import Layer, LayerContext, refuse_to_speak, reworded
from forkyard.layers.code.script import RuleProcess, check_syntax, open_script

HOOKS = ("action", "transition", "observation")
Value = TypeVar("Value")


class _Result(Record):
    text: str
    rejected: bool
    reward: float = Field(allow_inf_nan=False)
    over: bool


_CALL, _RESULT, _TEXT = TypeAdapter(SolutionCall), TypeAdapter(_Result), TypeAdapter(str)


class Rules(Layer):
    code: Annotated[str, Field(max_length=100_000), AfterValidator(check_syntax)]
    seconds: float = Field(default=5, gt=0, le=600)  # for each call of a hook

    shorthand: ClassVar[str] = "code"
    _script: RuleProcess = PrivateAttr()

    async def open(self, stack: AsyncExitStack, hidden: Sequence[str]) -> None:
        self._script = await stack.enter_async_context(open_script(self.code, self.seconds, hidden))
        if not any(hook in self._script.functions for hook in HOOKS):
            raise BadInput(f"a layer's code must define at least one of the functions {', '.join(HOOKS)}")

    async def start(self, inner: LayerContext) -> None:
        inner.state["query"] = await self._seen(inner.env.briefing.query, inner)

    def brief(self, briefing: Briefing, inner: LayerContext) -> Briefing:
        return briefing.model_copy(update={"query": inner.state.get("query", briefing.query)})

    async def call(self, call: ToolCall, inner: LayerContext) -> Observation:
        plain = {"tool": call.name, "arguments": call.arguments}
        answer = await self._hook("action", inner, plain)
        if isinstance(answer, str):
            observation = Observation(text=answer, rejected=True)
        else:
            if answer not in (None, plain):
                plain = _checked("action", _CALL, answer).model_dump()
                call = call.model_copy(update={"name": plain["tool"], "arguments": plain["arguments"]})
                refuse_to_speak(call.name)
            observation = await self._after(plain, await inner.step(call), inner)
        return reworded(observation, await self._seen(observation.text, inner))

    async def _after(self, call: dict[str, Any], observation: Observation, inner: LayerContext) -> Observation:
        before = observation.model_dump(include={"text", "rejected", "reward"}) | {"over": observation.over}
        answer = await self._hook("transition", inner, call, before)
        if answer is None:
            return observation
        result = _checked("transition", _RESULT, before | answer if isinstance(answer, dict) else answer)
        ended_by = observation.ended_by or ("world" if result.over else None)
        return observation.model_copy(update=result.model_dump(exclude={"over"}) | {"ended_by": ended_by})

    async def _seen(self, text: str, inner: LayerContext) -> str:
        answer = await self._hook("observation", inner, text)
        return text if answer is None else _checked("observation", _TEXT, answer)

    async def _hook(self, name: str, inner: LayerContext, *arguments: object) -> Any:
        if name not in self._script.functions:
            return None
        seed = inner.random().getrandbits(48) + HOOKS.index(name)
        value, inner.state["memory"] = await self._script.call(name, arguments, inner.state.get("memory", {}), seed)
        return value


def _checked(hook: str, shape: TypeAdapter[Value], answer: object) -> Value:
    try:
        return shape.validate_python(answer)
    except ValidationError as error:
        raise LayerError(f"the layer's function `{hook}` returns what cannot be used: {explain(error)}") from None
