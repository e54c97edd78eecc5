"""Chat Completions at a server that is known only by its address.

Servers disagree on what a history may hold. Each is sent the plain form, until it refuses that and says why.
"""

import json
import re
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

from openai import AsyncOpenAI, Omit
from openai.types.chat import ChatCompletion
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider
from pydantic_ai.usage import RequestUsage

from forkyard.core.text import shorten

Chat = list[dict[str, Any]]
_ECHOED = ("reasoning_details", "extra_content")  # of a reply, beside those that the library sends back


def _answer_results(chat: Chat) -> None:
    """Mistral takes no user's message straight after a tool's result."""
    for position, (first, second) in reversed(list(enumerate(pairwise(chat), 1))):
        if (first["role"], second["role"]) == ("tool", "user"):
            chat.insert(position, {"role": "assistant", "content": "OK."})


def _pad_reasoning(chat: Chat) -> None:
    """DeepSeek wants the field on every reply, those that it did not write too."""
    for message in chat:
        if message["role"] == "assistant":
            message.setdefault("reasoning_content", "")


def _drop_reasoning(chat: Chat) -> None:
    for message in chat:
        message.pop("reasoning_content", None)
        message.pop("reasoning", None)


def _sign_calls(chat: Chat) -> None:
    """Gemini wants a signature on each reply's first call, and has a stand-in for calls that it did not write."""
    for message in chat:
        for call in message.get("tool_calls", ())[:1]:
            call.setdefault("extra_content", {"google": {"thought_signature": "skip_thought_signature_validator"}})


_REPAIRS: dict[str, Callable[[Chat], None]] = {
    r"role \W*user\W* after role \W*tool": _answer_results,
    r"reasoning_content.{0,60}(must be passed back|is missing|required)|Missing \W*reasoning_content": _pad_reasoning,
    r"reasoning(_content)?\W+ is unsupported|(extra_forbidden|Unknown name).{0,120}reasoning": _drop_reasoning,
    r"missing a \W?thought_signature": _sign_calls,
}


class CompatibleModel(OpenAIChatModel):
    def __init__(self, name: str, client: AsyncOpenAI) -> None:
        # OpenAI's newer models refuse `max_tokens`, and some other servers know nothing else.
        own = client.base_url.host.endswith(("openai.com", "azure.com"))
        profile = OpenAIModelProfile(supports_thinking=True, openai_chat_supports_max_completion_tokens=own)
        provider = OpenAICompatibleProvider("compatible", openai_client=client, profile=lambda name: profile)
        super().__init__(name, provider=provider)
        client.chat.completions.create = partial(_post, client)  # type: ignore[method-assign,assignment]
        self.repairs: list[Callable[[Chat], None]] = []

    async def request(self, *arguments: Any, **options: Any) -> ModelResponse:
        while True:
            applied = list(self.repairs)
            try:
                return await super().request(*arguments, **options)
            except ModelHTTPError as error:
                asked = [repair for sign, repair in _REPAIRS.items() if re.search(sign, str(error.body))]
                if set(asked) <= set(applied):
                    raise
                self.repairs += [repair for repair in asked if repair not in self.repairs]

    async def _map_messages(self, *arguments: Any, **options: Any) -> Any:
        chat: Any = await super()._map_messages(*arguments, **options)
        for repair in self.repairs:
            repair(chat)
        return chat

    def _map_model_response(self, message: ModelResponse) -> Any:
        mapped, details = super()._map_model_response(message), message.provider_details or {}
        return mapped and {**mapped, **{name: details[name] for name in _ECHOED if name in details}}

    def validate_completion(self, response: Any) -> Any:
        """The library would refuse a reply that lacks a field which nothing reads, as small servers' replies do."""
        if not response.choices or getattr(response, "error", None) or getattr(response.choices[0], "error", None):
            raise ValueError(
                f"the reply is not a finished chat completion: {shorten(response.to_json(warnings=False))}"
            )
        message = response.choices[0].message
        if isinstance(message.content, list):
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
        prompt, details = usage.get("prompt_tokens") or 0, usage.get("prompt_tokens_details") or {}
        return RequestUsage(
            input_tokens=prompt,
            # Gemini and xAI count thinking only in the total.
            output_tokens=max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - prompt),
            cache_read_tokens=details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0,
            cache_write_tokens=details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens") or 0,
        )


async def _post(client: AsyncOpenAI, timeout: Any, extra_headers: Any, extra_body: Any, **fields: Any) -> Any:
    """The SDK's `create` checks the whole history against its types on every turn, which costs more than the rest."""
    body = {name: value for name, value in fields.items() if not isinstance(value, Omit)} | (extra_body or {})
    return await client.post("/chat/completions", body=body, cast_to=ChatCompletion, options={"headers": extra_headers})


def _is_speech(part: dict[str, Any]) -> bool:
    return part.get("type", "text") in ("text", "output_text") and not part.get("thought")


def _complete_call(call: Any) -> None:
    arguments = call.function.arguments or ""
    call.function.arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
    call.function.name = call.function.name or ""
