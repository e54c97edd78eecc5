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


_CALL = TypeAdapter(SolutionCall)
_RESULT = TypeAdapter(_Result)
_TEXT = TypeAdapter(str)


class Rules(Layer):
    code: Annotated[str, Field(max_length=100_000), AfterValidator(check_syntax)]
    seconds: float = Field(default=5, gt=0, le=600)  # for each call of a hook

    shorthand: ClassVar[str] = "code"
    _script: RuleProcess = PrivateAttr()

    async def open(self, stack: AsyncExitStack, hidden: Sequence[str]) -> None:
        self._script = await stack.enter_async_context(open_script(self.code, self.seconds, hidden))
        if not any(hook in self._script.functions for hook in HOOKS):
            raise BadInput(f"a layer's code must define at least one of the functions {', '.join(HOOKS)}")

    async def start(self, context: LayerContext) -> None:
        context.state["query"] = await self._seen(context.env.briefing.query, context)

    def brief(self, briefing: Briefing, context: LayerContext) -> Briefing:
        return briefing.model_copy(update={"query": context.state.get("query", briefing.query)})

    async def call(self, call: ToolCall, context: LayerContext) -> Observation:
        plain = {"tool": call.name, "arguments": call.arguments}
        answer = await self._hook("action", context, plain)
        if isinstance(answer, str):
            observation = Observation(text=answer, rejected=True)
        else:
            if answer not in (None, plain):
                plain = _checked("action", _CALL, answer).model_dump()
                call = call.model_copy(update={"name": plain["tool"], "arguments": plain["arguments"]})
                refuse_to_speak(call.name)
            observation = await self._after(plain, await context.step(call), context)
        return reworded(observation, await self._seen(observation.text, context))

    async def _after(self, call: dict[str, Any], observation: Observation, context: LayerContext) -> Observation:
        before = observation.model_dump(include={"text", "rejected", "reward"}) | {"over": observation.over}
        answer = await self._hook("transition", context, call, before)
        if answer is None:
            return observation
        result = _checked("transition", _RESULT, before | answer if isinstance(answer, dict) else answer)
        ended_by = observation.ended_by or ("world" if result.over else None)
        return observation.model_copy(update=result.model_dump(exclude={"over"}) | {"ended_by": ended_by})

    async def _seen(self, text: str, context: LayerContext) -> str:
        answer = await self._hook("observation", context, text)
        return text if answer is None else _checked("observation", _TEXT, answer)

    async def _hook(self, name: str, context: LayerContext, *arguments: object) -> Any:
        if name not in self._script.functions:
            return None
        seed = context.random().getrandbits(48) + HOOKS.index(name)
        value, context.state["memory"] = await self._script.call(name, arguments, context.state.get("memory", {}), seed)
        return value


def _checked(hook: str, shape: TypeAdapter[Value], answer: object) -> Value:
    try:
        return shape.validate_python(answer)
    except ValidationError as error:
        raise LayerError(f"the layer's function `{hook}` returns what cannot be used: {explain(error)}") from None
