"""Chat Completions, on OpenAI's endpoint or any compatible one."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from openai import AsyncOpenAI

from forkyard.core.messages import Completion, Message, ToolCall, ToolSpec, Usage
from forkyard.core.reasoning import split_reasoning
from forkyard.core.text import encodable, shorten
from forkyard.models.endpoint import Endpoint, wire_name


class OpenAIModel:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.client = AsyncOpenAI(**endpoint.client_options())
        settings = endpoint.settings
        # OpenAI's newer models refuse `max_tokens`, and some other servers know nothing else.
        own = self.client.base_url.host.endswith(("openai.com", "azure.com"))
        limit = "max_completion_tokens" if own else "max_tokens"
        options = {"temperature": settings.temperature, "top_p": settings.top_p, "top_k": settings.top_k}
        options[limit] = settings.max_tokens
        self.options = {key: value for key, value in options.items() if value is not None} | settings.extra_body

    async def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), seed: int | None = None
    ) -> Completion:
        body = {
            "model": self.endpoint.settings.model,
            "messages": [_outgoing(m) for m in _users_images(messages)],
            **self.options,
        }
        if tools:
            body["tools"] = [tool.to_chat() for tool in tools]

        async def send() -> Completion:
            # `create` would check the whole history against its types on every turn, which costs more than the rest.
            return _incoming(await self.client.post("/chat/completions", body=body, cast_to=object), len(messages))

        return await self.endpoint.call(send)

    async def close(self) -> None:
        await self.client.close()


def _users_images(messages: Sequence[Message]) -> Iterator[Message]:
    """Only a user's message may hold images, so those of tools follow the results in one."""
    held: tuple[str, ...] = ()
    for message in messages:
        if held and message.role != "tool":
            yield Message(role="user", images=held)
        held = (*held, *message.images) if message.role == "tool" else ()
        yield message.model_copy(update={"images": ()}) if message.role == "tool" and message.images else message
    if held:
        yield Message(role="user", images=held)


def _outgoing(message: Message) -> dict[str, Any]:
    """Servers parse the history's calls again and answer 400 to a broken one, which would hide the agent's mistake."""
    chat = message.to_chat()
    for call, sent in zip(message.tool_calls, chat.get("tool_calls", ()), strict=True):
        sent["function"] = {"name": wire_name(call.name), "arguments": json.dumps(call.arguments, ensure_ascii=False)}
    if not message.tool_calls:
        chat.pop("reasoning_content", None)
    return chat


def _is_speech(part: dict[str, Any]) -> bool:
    return part.get("type", "text") in ("text", "output_text") and not part.get("thought")


def _incoming(body: Any, position: int) -> Completion:
    if not (isinstance(body, dict) and body.get("choices")):
        raise ValueError(f"the reply is not a chat completion: {shorten(str(body))}")
    choice, usage = body["choices"][0], body.get("usage") or {}
    if choice.get("error") or choice.get("finish_reason") in ("error", "abort"):  # gateways send these with a 200
        raise ValueError(f"the reply was cut off by an error: {shorten(str(choice.get('error') or choice))}")
    message = choice["message"]
    content = message.get("content") or message.get("refusal") or ""
    if isinstance(content, list):
        content = "".join(part.get("text", "") for part in content if _is_speech(part))
    reasoning, content = split_reasoning(content)
    calls: list[ToolCall] = []
    for number, call in enumerate(message.get("tool_calls") or ()):
        arguments, id = call["function"].get("arguments") or "", encodable(call.get("id") or "")
        if not id or any(id == other.id for other in calls):
            id = f"call_{position}_{number}"
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        calls.append(ToolCall.from_json(call["function"].get("name") or "", text, id))
    return Completion(
        message=Message(
            role="assistant",
            content=encodable(content),
            tool_calls=tuple(calls),
            reasoning=encodable(message.get("reasoning_content") or message.get("reasoning") or reasoning),
        ),
        usage=Usage(
            input=usage.get("prompt_tokens") or 0,
            output=usage.get("completion_tokens") or 0,
            cached=(usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
        ),
        truncated=choice.get("finish_reason") == "length",
    )
