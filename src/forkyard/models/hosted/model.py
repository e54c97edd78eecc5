"""A hosted model: the library speaks to the provider, and this decides what came of it and what it cost."""

import logging
import re
import warnings
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any

from pydantic_ai.direct import model_request
from pydantic_ai.exceptions import (
    DeprecatedModelWarning,
    ModelAPIError,
    ModelAuthenticationError,
    ModelContextWindowExceededError,
    ModelQuotaExceededError,
    UserError,
)
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import ModelRequestParameters

from forkyard.core.errors import ContextOverflow, ForkyardError, PermanentError
from forkyard.core.messages import Completion, Message, ToolSpec, Usage, latest_images
from forkyard.models.endpoint import Endpoint
from forkyard.models.failures import describe, is_rate_limit
from forkyard.models.hosted import cuts
from forkyard.models.hosted.history import ProviderHistory
from forkyard.models.hosted.providers import connect
from forkyard.models.hosted.recent import Recent
from forkyard.models.hosted.replies import bad_call, read_reply, usage_of
from forkyard.models.hosted.tools import OfferedTools
from forkyard.models.price_list import listed_cost

log = logging.getLogger("forkyard")
_NOT_BILLED = Usage(dollars=0)  # which is not the same as a reply that reports no tokens
# Groq, Ollama and llama.cpp answer with an error when the model writes a call that they cannot parse.
_BAD_CALL = re.compile(r"tool_use_failed|error parsing tool call|Failed to parse tool call")
_TEXT_ONLY = re.compile(
    r"(?i)not a multimodal model|unknown variant \W*image_url|image_url is only supported|content must be a string"
    r"|(not|n't|no endpoints found that) support (the )?(image (input|content)|images|vision)"
    r"|image input is not supported"
)
_STALE_THINKING = "bound to a different conversation"
# The library has then mended the request, and its advice is for those who can stop editing the history.
warnings.filterwarnings("ignore", message=".* rejected a replayed thinking block")
warnings.filterwarnings("ignore", category=DeprecatedModelWarning)  # `connect` says it in one line


class HostedModel:
    def __init__(self, endpoint: Endpoint, stack: AsyncExitStack) -> None:
        self.endpoint = endpoint
        self.connection = connect(endpoint, stack)
        self.offer = Recent(OfferedTools)  # attempts with different tools take turns
        self.sees_images = True
        self.warned_of_cuts = False

    async def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), seed: int | None = None
    ) -> Completion:
        """The usage includes the tries that the provider broke off, which are paid for too."""
        offered, paid = self.offer(tuple(tools)), list[Usage]()

        async def send() -> Completion:
            try:
                response = await self._request(messages, offered)
            except (ModelAPIError, UserError) as error:
                return _explained(error, len(messages))
            usage = usage_of(response)
            paid.append(usage.model_copy(update={"dollars": listed_cost(self.endpoint.settings, usage)}))
            completion = read_reply(response, tools, offered, len(messages))
            if self.connection.model.system == "compatible":
                return self._unless_cut(completion, response, messages, tools)
            return completion

        try:
            completion = await self.endpoint.call(send)
        except ForkyardError as error:
            error.paid = sum(paid, Usage()) if any(usage.input for usage in paid) else None
            raise
        return completion.model_copy(update={"usage": sum(paid, Usage()) if paid else _NOT_BILLED})

    async def _request(
        self, messages: Sequence[Message], offered: OfferedTools, with_thinking: bool = True
    ) -> ModelResponse:
        options: Any = dict(self.connection.options)
        messages = messages if self.sees_images else latest_images(messages, 0)
        # Writing to a cache costs extra, and of a lone question, such as the judge's, only the instructions recur.
        if self.connection.caches_on_request:
            goes_on = bool(offered.definitions) or any(message.role == "assistant" for message in messages)
            options["cache"] = {"messages": goes_on}
        try:
            return await model_request(
                self.connection.model,
                ProviderHistory(self.connection, offered, with_thinking).of(messages),
                model_settings=options,
                model_request_parameters=ModelRequestParameters(function_tools=offered.definitions),
                instrument=False,
            )
        except ModelAPIError as error:
            if with_thinking and _STALE_THINKING in describe(error):  # the agent has edited what came before
                return await self._request(messages, offered, with_thinking=False)
            body = options.get("extra_body", {})
            if "Encrypted content is not supported" in describe(error) and "include" not in body:
                self.connection.options["extra_body"] = body | {"include": []}  # a deployment that does not reason
                return await self._request(messages, offered, with_thinking)
            if any(message.images for message in messages) and _TEXT_ONLY.search(describe(error)):
                if self.sees_images:
                    log.warning("%s sees no images, so they are left out", self.endpoint.settings.name)
                self.sees_images = False
                return await self._request(messages, offered, with_thinking)
            raise

    def _unless_cut(
        self, completion: Completion, response: ModelResponse, messages: Sequence[Message], tools: Sequence[ToolSpec]
    ) -> Completion:
        settings = self.endpoint.settings
        reply = completion.message.provider_reply
        size = cuts.size_of(messages, tools, response.usage.input_tokens)
        is_ollama = settings.provider == "ollama" or "ollama" in (response.provider_details or {})
        if cuts.was_cut(size, messages, is_ollama):
            cause = f"the server cut the prompt to {size.tokens} tokens; raise its context (OLLAMA_CONTEXT_LENGTH)"
            if not self.warned_of_cuts:
                self.warned_of_cuts = True
                log.warning("%s: %s", settings.name, cause)
            raise ContextOverflow(cause)
        sized = reply and reply.model_copy(update={"prompt": size})
        return completion.model_copy(
            update={"message": completion.message.model_copy(update={"provider_reply": sized})}
        )


def _explained(error: Exception, position: int) -> Completion:
    """The reply that an error stands for, if the model caused it. Otherwise raises."""
    text = describe(error)
    body = getattr(error, "body", None)
    fields = body.get("error", body) if isinstance(body, dict) else None
    fields = fields if isinstance(fields, dict) else {}
    if _BAD_CALL.search(text):
        written = str(fields.get("failed_generation") or "")
        return Completion(message=bad_call(written, str(fields.get("message") or "it is not valid"), position))
    if fields.get("code") in ("content_filter", "content_policy_violation", "invalid_prompt"):
        return Completion(message=Message(role="assistant"), refusal=fields["code"])
    if isinstance(error, ModelContextWindowExceededError) and not is_rate_limit(text):
        raise ContextOverflow(text)
    if isinstance(error, ModelQuotaExceededError | ModelAuthenticationError | UserError):
        raise PermanentError(text)
    raise error
