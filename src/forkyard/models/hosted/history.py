"""A conversation as Pydantic AI's messages, with what the provider sent for its own use back in its place.

Signatures, encrypted reasoning and the order of a reply's parts are stored with the episode, so they go back after a
fork or a resume too. Claude refuses its thinking from before an edit to the history, so that is left out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic_ai.messages import (
    BinaryContent,
    ImageUrl,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ModelResponsePart,
    SystemPromptPart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from forkyard.core.messages import Message, ProviderPart, ProviderReply
from forkyard.core.records import digest
from forkyard.models.hosted.providers import ProviderConnection
from forkyard.models.hosted.tools import OfferedTools
from forkyard.models.hosted.turns import NO_TEXT, in_turns


@dataclass
class ProviderHistory:
    connection: ProviderConnection
    tools: OfferedTools
    with_thinking: bool = True
    sent: list[ModelMessage] = field(default_factory=list)
    unanswered: list[ToolCallPart] = field(default_factory=list)

    def of(self, messages: Sequence[Message]) -> list[ModelMessage]:
        between: list[Message] = []
        for message in in_turns(messages):
            if message.role == "assistant":
                self.sent.append(self._request(between))
                self.sent.append(self._response(message))
                between = []
            else:
                between.append(message)
        return [*self.sent, self._request(between)]

    def _request(self, messages: list[Message]) -> ModelRequest:
        parts: list[ModelRequestPart] = []
        held: list[str] = []  # the images of results that cannot hold any
        for message in messages:
            if message.role == "system":
                parts.append(SystemPromptPart(message.content))
            elif message.role == "tool":
                parts.append(self._result(message, self.unanswered.pop(0)))
                if not self.connection.rich_results:
                    held += message.images
            else:
                content = _content(message.content, (*held, *message.images))
                parts.append(UserPromptPart(content if isinstance(content, list) or content.strip() else NO_TEXT))
                held = []
        if held:
            parts.append(UserPromptPart(_content("", held)))
        return ModelRequest(parts)

    def _result(self, message: Message, call: ToolCallPart) -> ToolReturnPart:
        if not self.connection.rich_results:
            return ToolReturnPart(call.tool_name, message.content, call.tool_call_id)
        content = _content(message.content, message.images)
        shown = content if isinstance(content, list) or content.strip() else NO_TEXT
        return ToolReturnPart(
            call.tool_name, shown, call.tool_call_id, outcome="failed" if message.rejected else "success"
        )

    def _response(self, message: Message) -> ModelResponse:
        reply = self._as_it_came(message) or self._rebuilt(message)
        calls = iter(message.tool_calls)
        parts: list[ModelResponsePart] = []
        for part in reply.parts:
            kept: dict[str, Any] = {"id": part.id, "provider_details": part.details, "provider_name": reply.provider}
            if part.kind == "call":
                name, arguments = self.tools.outward(next(calls))
                # Nine letters and digits is the one form of id that all take.
                id = part.call_id or digest([len(self.sent), len(parts)])[:9]
                parts.append(ToolCallPart(name, arguments, id, **kept))
            elif part.kind == "thinking" and self.with_thinking:
                parts.append(ThinkingPart(part.text or "", signature=part.signature, **kept))
            elif part.kind == "text":
                text = message.content if part.text is None else part.text
                if text.strip() or part.details:
                    parts.append(TextPart(text, **kept))
        self.unanswered = [part for part in parts if isinstance(part, ToolCallPart)]
        if not self.unanswered and not any(isinstance(part, TextPart) and part.content.strip() for part in parts):
            parts.append(TextPart(NO_TEXT))
        return ModelResponse(
            parts,
            model_name=reply.model,
            provider_name=reply.provider,
            provider_response_id=reply.id,
            provider_details=reply.details if self.with_thinking else None,
        )

    def _as_it_came(self, message: Message) -> ProviderReply | None:
        """Unless another provider wrote it, or the agent has changed it since."""
        reply = message.provider_reply
        if reply and reply.provider == self.connection.model.system and reply.read_as == message.fingerprint:
            return reply
        return None

    def _rebuilt(self, message: Message) -> ProviderReply:
        provider = self.connection.model.system
        thoughts = []
        if message.provider_reply and message.provider_reply.provider == provider:
            thoughts = [part for part in message.provider_reply.parts if part.kind == "thinking"]
        elif provider == "anthropic":
            thoughts = [_signed_block(block) for block in message.signed]
        elif provider == "compatible" and message.reasoning and message.tool_calls and not message.provider_reply:
            thoughts = [ProviderPart(kind="thinking", id="reasoning_content", text=message.reasoning)]
        calls = [ProviderPart(kind="call") for _ in message.tool_calls]
        return ProviderReply(provider=provider, parts=(*thoughts, ProviderPart(kind="text"), *calls))


def _signed_block(block: dict[str, Any]) -> ProviderPart:
    if block["type"] == "redacted_thinking":
        return ProviderPart(kind="thinking", id="redacted_thinking", signature=block["data"])
    return ProviderPart(kind="thinking", text=block["thinking"], signature=block["signature"])


def _content(text: str, images: Sequence[str]) -> str | list[Any]:
    if not images:
        return text
    shown = [BinaryContent.from_data_uri(url) if url.startswith("data:") else ImageUrl(url) for url in images]
    return [text, *shown] if text.strip() else shown
