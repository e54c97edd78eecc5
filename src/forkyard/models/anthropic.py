"""Anthropic's Messages API."""

import json
from collections.abc import Sequence
from typing import Any

from anthropic import AsyncAnthropic
from anthropic.types import Message as Reply

from forkyard.core.messages import Completion, Message, ToolCall, ToolSpec, Usage
from forkyard.core.reasoning import split_reasoning
from forkyard.core.text import encodable
from forkyard.models.endpoint import Endpoint, wire_name

DEFAULT_MAX_TOKENS = 8192  # the API has no default


class AnthropicModel:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        options = endpoint.client_options()
        # The SDK adds /v1 itself, but people are used to giving it.
        options["base_url"] = endpoint.url and endpoint.url.rstrip("/").removesuffix("/v1")
        self.client = AsyncAnthropic(**options)

    async def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), seed: int | None = None
    ) -> Completion:
        settings = self.endpoint.settings
        request: dict[str, Any] = {
            "model": settings.model,
            "max_tokens": settings.max_tokens or DEFAULT_MAX_TOKENS,
            "messages": _turns(messages),
            "extra_body": settings.model_dump(include={"temperature", "top_p", "top_k"}, exclude_none=True)
            | settings.extra_body,
        }
        if system := "\n\n".join(message.content for message in messages if message.role == "system"):
            request["system"] = system
        if tools:
            request["tools"] = [
                {"name": t.name, "description": t.description, "input_schema": t.parameters} for t in tools
            ]

        async def send() -> Completion:
            return _incoming(await self.client.messages.create(**request))

        return await self.endpoint.call(send)

    async def close(self) -> None:
        await self.client.close()


def _turns(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """Tool results are blocks of a user turn, and the API refuses a turn or a text block that is empty."""
    turns: list[dict[str, Any]] = []
    for message in messages:
        blocks: list[dict[str, Any]] = list(message.signed)
        if message.role == "system":
            continue
        shown = [*([{"type": "text", "text": message.content}] * bool(message.content)), *map(_image, message.images)]
        if message.role == "tool":
            content = shown if message.images else message.content
            result = {"tool_use_id": message.tool_call_id, "content": content, "is_error": message.rejected}
            blocks.append({"type": "tool_result", **result})
        elif message.images:
            blocks += shown
        elif message.content.strip() or not message.tool_calls:
            blocks.append({"type": "text", "text": message.content if message.content.strip() else "(no text)"})
        for call in message.tool_calls:
            blocks.append({"type": "tool_use", "id": call.id, "name": wire_name(call.name), "input": call.arguments})
        role = "assistant" if message.role == "assistant" else "user"
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        else:
            turns.append({"role": role, "content": blocks})
    return turns


def _image(url: str) -> dict[str, Any]:
    kind, inline, data = url.removeprefix("data:").partition(";base64,")
    source = {"type": "base64", "media_type": kind, "data": data} if inline else {"type": "url", "url": url}
    return {"type": "image", "source": source}


def _incoming(reply: Reply) -> Completion:
    blocks, usage = reply.content, reply.usage
    cached = usage.cache_read_input_tokens or 0
    reasoning, content = split_reasoning("".join(block.text for block in blocks if block.type == "text"))
    return Completion(
        message=Message(
            role="assistant",
            content=encodable(content),
            tool_calls=tuple(
                ToolCall.from_json(b.name, json.dumps(b.input), b.id) for b in blocks if b.type == "tool_use"
            ),
            reasoning=encodable("".join(block.thinking for block in blocks if block.type == "thinking") or reasoning),
            signed=tuple(block.to_dict() for block in blocks if block.type in ("thinking", "redacted_thinking")),
        ),
        usage=Usage(
            input=usage.input_tokens + cached + (usage.cache_creation_input_tokens or 0),
            output=usage.output_tokens,
            cached=cached,
        ),
        truncated=reply.stop_reason in ("max_tokens", "model_context_window_exceeded"),
    )
