"""Reading a provider's reply: what the model did, and whether the provider let it finish."""

import json
import re
from collections.abc import Sequence
from typing import Any

from pydantic_ai.messages import ModelResponse, TextPart, ThinkingPart, ToolCallPart
from pydantic_core import to_jsonable_python

from forkyard.core.messages import (
    Completion,
    Malformed,
    Message,
    ProviderPart,
    ProviderReply,
    ToolCall,
    ToolSpec,
    Usage,
)
from forkyard.core.reasoning import split_reasoning
from forkyard.core.text import encodable, shorten
from forkyard.models.formats import FORMATS
from forkyard.models.formats.base import Format
from forkyard.models.hosted.tools import OfferedTools

# Reasons to stop, in the providers' own words, that the library takes for errors or does not know.
_BAD_CALL = {"malformed_function_call", "unexpected_tool_call", "too_many_tool_calls", "malformed_tool_use"}
_FINISHED = {"eos", "eos_token", "end", "end_turn", "stop_sequence", "tool_call", "tool_use", "complete", "completed"}
_OUT_OF_ROOM = {"max_tokens", "model_length"}
_UNREAD = ("timestamp", "finish_reason", "service_tier", "logprobs")


class Unfinished(Exception):
    """The provider broke off a reply, which says nothing of the model."""


def usage_of(response: ModelResponse) -> Usage:
    usage = response.usage
    return Usage(
        input=usage.input_tokens,
        output=usage.output_tokens,
        cached=usage.cache_read_tokens,
        cache_written=usage.cache_write_tokens,
    )


def read_reply(response: ModelResponse, tools: Sequence[ToolSpec], offered: OfferedTools, position: int) -> Completion:
    """`position` is the reply's place in the conversation, for calls that come with no id."""
    details = response.provider_details or {}
    reason = str(details.get("finish_reason") or "").lower()
    message = _message(response, tools, offered, position)
    if response.finish_reason == "content_filter":
        said = message.content or encodable(str(details.get("refusal") or ""))
        return Completion(message=Message(role="assistant", content=said), refusal=reason or "refusal")
    if reason in _BAD_CALL:
        return Completion(message=bad_call(str(details.get("finish_message") or message.content), reason, position))
    truncated = response.finish_reason == "length" or reason in _OUT_OF_ROOM
    finished = response.finish_reason in ("stop", "tool_call") or reason in _FINISHED
    if not (truncated or finished):
        cause = reason or response.finish_reason or "it has no reason to stop"
        raise Unfinished(f"the provider did not finish the reply: {cause}")
    if not (message.content or message.tool_calls or message.reasoning or response.usage.output_tokens):
        raise Unfinished("the reply is empty, and no tokens were counted for it")
    return Completion(message=message, truncated=truncated)


def bad_call(text: str, cause: str, position: int) -> Message:
    """The model's call that the provider could not read."""
    name = re.search(r'(?:"name"\s*:\s*"|<function=)([\w.-]+)', text)
    malformed = Malformed(text=encodable(text), cause=f"it could not be read as a call ({shorten(encodable(cause))})")
    call = ToolCall(name=name[1] if name else "", id=f"call_{position}_0", malformed=malformed)
    return Message(role="assistant", tool_calls=(call,))


def _message(response: ModelResponse, tools: Sequence[ToolSpec], offered: OfferedTools, position: int) -> Message:
    text = encodable("".join(part.content for part in response.parts if isinstance(part, TextPart)))
    thoughts = [encodable(part.content) for part in response.parts if isinstance(part, ThinkingPart)]
    inline, content = split_reasoning(text)
    calls: list[ToolCall] = []
    for part in response.parts:
        if isinstance(part, ToolCallPart):
            arguments = part.args if isinstance(part.args, str) else json.dumps(part.args or {})
            calls.append(ToolCall.from_json(part.tool_name, arguments, encodable(part.tool_call_id)))
    unparsed = _format_in(content) if tools and not calls else None
    if unparsed:  # a server whose parser fails hands the model's calls back as text
        content, calls = unparsed.read(content, tools)
    ids = [call.id for call in calls]
    for number, call in enumerate(calls):
        if not call.id or ids.count(call.id) > 1 or call.id.startswith("pyd_ai_"):
            calls[number] = call.model_copy(update={"id": f"call_{position}_{number}"})
    message = Message(
        role="assistant",
        content=content,
        tool_calls=tuple(map(offered.inward, calls)),
        reasoning="\n".join(filter(None, [*thoughts, inline])).strip(),
    )
    kept = ProviderReply(
        provider=response.provider_name or "",
        model=response.model_name,
        id=response.provider_response_id,
        details=_plain({k: v for k, v in (response.provider_details or {}).items() if k not in _UNREAD}),
        parts=_parts(response, message, own_ids=ids == [call.id for call in calls]),
        read_as="" if unparsed else message.fingerprint,
    )
    return message.model_copy(update={"provider_reply": kept})


def _format_in(text: str) -> Format | None:
    """The format of the calls that a text holds. A mark in backticks is only spoken of."""
    unquoted = re.sub(r"`[^`\n]*`", "", text)
    return next((one for one in FORMATS.values() if one.sign and one.sign in unquoted), None)


def _parts(response: ModelResponse, message: Message, own_ids: bool) -> tuple[ProviderPart, ...]:
    parts = []
    for part in response.parts:
        if not isinstance(part, TextPart | ThinkingPart | ToolCallPart):
            continue
        kept: dict[str, Any] = {"id": part.id, "details": _plain(part.provider_details)}
        if isinstance(part, ToolCallPart):
            parts.append(ProviderPart(kind="call", call_id=encodable(part.tool_call_id) if own_ids else None, **kept))
        elif isinstance(part, ThinkingPart):
            parts.append(ProviderPart(kind="thinking", text=encodable(part.content), signature=part.signature, **kept))
        else:
            text = encodable(part.content)
            parts.append(ProviderPart(kind="text", text=None if text == message.content else text, **kept))
    return tuple(parts)


def _plain(details: dict[str, Any] | None) -> dict[str, Any] | None:
    return to_jsonable_python(details, bytes_mode="base64") if details else None
