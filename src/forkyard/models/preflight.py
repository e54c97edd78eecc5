"""A conversation of two turns, with no task, that shows before a run what would fail every attempt."""

import re
from collections.abc import Sequence

from forkyard import prompts
from forkyard.core.errors import AttemptError, ContextOverflow, PermanentError
from forkyard.core.messages import Message, ToolSpec
from forkyard.core.protocols import Model
from forkyard.core.text import shorten

_PING = ToolSpec(
    name="ping",
    description="Check the connection.",
    parameters={"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]},
)
_THANKS = Message(role="user", content="Thank you. Answer with one word.")


async def preflight(model: Model, role: str, was_retried: bool) -> str | None:
    """A warning, if there is cause for one. Raises PermanentError if no attempt could succeed."""
    try:
        return await (_try_tools(model) if role == "agent" else _try_words(model))
    except (AttemptError, ContextOverflow) as error:
        if not (was_retried or isinstance(error, PermanentError | ContextOverflow)):
            return f"a trial call to the {role}'s model failed: {error}"
        raise PermanentError(f"preflight: the {role}'s model cannot be used, so nothing was played: {error}") from None


async def _ask(model: Model, messages: list[Message], tools: Sequence[ToolSpec] = ()) -> Message:
    completion = await model.complete(messages, tools, 0)
    reply = completion.message
    if completion.refusal:
        raise PermanentError(f"it refuses a harmless request ({completion.refusal})")
    if completion.truncated and not (reply.content or reply.tool_calls):
        raise PermanentError("it reached the limit on tokens before it said anything; raise --max-tokens")
    return reply


async def _try_words(model: Model) -> None:
    greeting = [Message(role="system", content="Be brief."), Message(role="user", content="Hello.")]
    await _ask(model, [*greeting, await _ask(model, greeting), _THANKS])


async def _try_tools(model: Model) -> str | None:
    request = Message(role="user", content=prompts.source("preflight"))
    reply = await _ask(model, [request], [_PING])
    results = [Message(role="tool", content="pong", tool_call_id=call.id) for call in reply.tool_calls]
    await _ask(model, [request, reply, *(results or [_THANKS])], [_PING])
    for call in reply.tool_calls:
        if call.malformed:
            return f"the trial tool call could not be read ({call.malformed.cause}); check the server's parser"
    if reply.tool_calls:
        return None
    said = repr(shorten(reply.content, 120))
    if re.search(r'"name"\s*:\s*"ping"', reply.content):
        raise PermanentError(
            f"parser mismatch: the model wrote a tool call as text, so no tool would run: {said}. "
            "Set the server's tool-call parser"
        )
    return f"asked for a trial tool call, the model answered {said}; it may be unable to call tools"
