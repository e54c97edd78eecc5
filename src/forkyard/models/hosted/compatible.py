"""Chat Completions at a server that is known only by its address."""

import json
from typing import Any

import httpx2
from openai import AsyncOpenAI, Omit
from openai.types.chat import ChatCompletion
from pydantic import ValidationError
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider
from pydantic_ai.usage import RequestUsage

from forkyard.core.text import shorten
from forkyard.models.hosted.chat_route import ChatRoute
from forkyard.models.hosted.repairs import Repair, repairs_for

_ECHOED = ("reasoning_details", "extra_content", "content_parts")  # beside what the library sends back


class CompatibleModel(OpenAIChatModel):
    def __init__(self, name: str, client: AsyncOpenAI) -> None:
        profile = OpenAIModelProfile(supports_thinking=True, openai_chat_supports_max_completion_tokens=False)
        provider = OpenAICompatibleProvider("compatible", openai_client=client, profile=lambda name: profile)
        super().__init__(name, provider=provider)
        client.chat.completions.create = self._post  # type: ignore[method-assign,assignment]
        self.route = ChatRoute(client)
        self.repairs: list[Repair] = []

    async def _post(self, timeout: Any, extra_headers: Any, extra_body: Any, **fields: Any) -> ChatCompletion:
        """In place of the SDK's `create`, which checks the whole history and builds the headers anew on every turn."""
        body = {name: value for name, value in fields.items() if not isinstance(value, Omit)} | (extra_body or {})
        applied: list[Repair] = []
        while True:
            for repair in self.repairs[len(applied) :]:
                repair(body)
                applied.append(repair)
            try:
                return _completion(await self.route.post(body))
            except httpx2.HTTPStatusError as error:
                asked = repairs_for(error.response.text)
                if set(asked) <= set(applied):
                    raise
                self.repairs += [repair for repair in asked if repair not in self.repairs]

    def _map_model_response(self, message: ModelResponse) -> Any:
        mapped = super()._map_model_response(message)
        details = message.provider_details or {}
        if mapped is None:
            return None
        sent = {**mapped, **{name: details[name] for name in _ECHOED if name in details}}
        if "content_parts" in sent:
            sent["content"] = sent.pop("content_parts")
            sent.pop("reasoning", None)
        return sent

    def validate_completion(self, response: Any) -> Any:
        """The library would refuse a reply that lacks a field which nothing reads, as small servers' replies do."""
        if not response.choices or getattr(response, "error", None) or getattr(response.choices[0], "error", None):
            raise ValueError(
                f"the reply is not a finished chat completion: {shorten(response.to_json(warnings=False))}"
            )
        message = response.choices[0].message
        if isinstance(message.content, list):
            if any(part.get("type") == "thinking" for part in message.content):  # Mistral's way
                message.content_parts = message.content
                message.reasoning = "".join(_thought(part) for part in message.content)
            message.content = "".join(part.get("text", "") for part in message.content if _is_speech(part))
        for call in message.tool_calls or ():
            _complete_call(call)
        return response

    def _process_provider_details(self, response: Any) -> dict[str, Any]:
        extra = response.choices[0].message.model_extra or {}
        details = {name: extra[name] for name in _ECHOED if extra.get(name)}
        if response.system_fingerprint == "fp_ollama":
            details["ollama"] = True
        return (super()._process_provider_details(response) or {}) | details

    def _map_usage(self, response: Any) -> RequestUsage:
        """The library reads usage by the server's address, which says nothing here."""
        usage = response.usage.to_dict(warnings=False) if response.usage else {}
        prompt = usage.get("prompt_tokens") or 0
        details = usage.get("prompt_tokens_details") or {}
        return RequestUsage(
            input_tokens=prompt,
            # Gemini and xAI count thinking only in the total.
            output_tokens=max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - prompt),
            cache_read_tokens=details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0,
            cache_write_tokens=details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens") or 0,
        )


def _completion(content: bytes) -> ChatCompletion:
    """Validation is much the faster, but many servers leave out a field that it asks for."""
    if not content.lstrip().startswith(b"{"):
        raise ValueError(f"the reply is not a chat completion: {shorten(content.decode(errors='replace'))}")
    fields = {"id": "", "object": "chat.completion", "created": 0, "model": ""} | json.loads(content)
    try:
        return ChatCompletion.model_validate(fields)
    except ValidationError:
        return ChatCompletion.construct(**fields)


def _is_speech(part: dict[str, Any]) -> bool:
    return part.get("type", "text") in ("text", "output_text") and not part.get("thought")


def _thought(part: dict[str, Any]) -> str:
    thinking = part.get("thinking", "")
    return thinking if isinstance(thinking, str) else "".join(piece.get("text", "") for piece in thinking)


def _complete_call(call: Any) -> None:
    arguments = call.function.arguments or ""
    call.function.arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
    call.function.name = call.function.name or ""
