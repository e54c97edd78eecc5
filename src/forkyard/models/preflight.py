"""A conversation of two turns, with no task, that shows before a run what would fail every attempt."""

import re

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


async def preflight(model: Model, role: str) -> str | None:
    """A warning, if there is cause for one. Raises PermanentError if no attempt could succeed."""
    try:
        return await (_try_tools(model) if role == "agent" else _try_words(model))
    except (PermanentError, ContextOverflow) as error:
        raise PermanentError(f"preflight: the {role}'s model cannot be used, so nothing was played: {error}") from None
    except AttemptError as error:
        return f"a trial call to the {role}'s model failed: {error}"


async def _try_words(model: Model) -> None:
    greeting = [Message(role="system", content="Be brief."), Message(role="user", content="Hello.")]
    reply = (await model.complete(greeting, (), 0)).message
    await model.complete([*greeting, reply, _THANKS], (), 0)


async def _try_tools(model: Model) -> str | None:
    request = Message(role="user", content=prompts.source("preflight"))
    reply = (await model.complete([request], [_PING], 0)).message
    results = [Message(role="tool", content="pong", tool_call_id=call.id) for call in reply.tool_calls]
    await model.complete([request, reply, *(results or [_THANKS])], [_PING], 0)
    if reply.tool_calls:
        return None
    said = repr(shorten(reply.content, 120))
    if re.search(r'"name"\s*:\s*"ping"|<function=', reply.content):
        raise PermanentError(
            f"parser mismatch: the model wrote a tool call as text, so no tool would run: {said}. "
            "Set the server's tool-call parser"
        )
    return f"asked for a trial tool call, the model answered {said}; it may be unable to call tools"
