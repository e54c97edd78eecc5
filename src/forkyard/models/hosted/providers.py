"""Pydantic AI's model for each provider. A provider's SDK is imported only when it is used."""

import logging
import os
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any, cast
from urllib.parse import urlsplit

from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model as LibraryModel

from forkyard.core.errors import BadInput
from forkyard.models.endpoint import REQUEST_TIMEOUT, Endpoint
from forkyard.models.settings import ModelSettings

log = logging.getLogger("forkyard")
CLAUDE_MAX_TOKENS = 32_000  # the API has no default, and thinking counts towards it
# The library drops sampling settings that it expects a model to refuse, and the run would then misstate them.
# They are sent as given, so that the provider decides.
_AS_GIVEN: Any = {
    "anthropic_disallows_sampling_settings": False,
    "anthropic_disallows_temperature_with_top_p": False,
    "anthropic_restricts_sampling_with_thinking": False,
    "bedrock_disallows_sampling_settings": False,
}


@dataclass
class ProviderConnection:
    model: LibraryModel
    options: dict[str, Any]  # the library's settings for each request
    rich_results: bool = False  # a tool's result may hold images and be marked as an error
    caches_on_request: bool = False


def connect(endpoint: Endpoint, stack: AsyncExitStack) -> ProviderConnection:
    """`stack` closes the client."""
    settings = endpoint.settings
    try:
        connection = _CONNECTORS[_api_of(settings)](endpoint, stack)
    except UserError as error:
        raise BadInput(f"{settings.name}: {error}") from None
    deprecation = connection.model.profile.get("deprecation")
    if deprecation:
        log.warning("the provider has deprecated %s; see %s", settings.name, deprecation.source_url)
    if settings.max_tokens:
        connection.options["max_tokens"] = settings.max_tokens
    if settings.thinking:
        profile = connection.model.profile
        if settings.thinking == "off" and profile.get("thinking_always_enabled"):
            raise BadInput(f"{settings.name} cannot stop thinking; give --thinking low, or leave it out")
        if not (profile.get("supports_thinking") or profile.get("thinking_always_enabled")):
            raise BadInput(f"{settings.name} has no known switch for thinking; set the provider's own in --extra-body")
        connection.options["thinking"] = {"off": False, "on": True}.get(settings.thinking, settings.thinking)
    return connection


def _api_of(settings: ModelSettings) -> str:
    if settings.provider != "openai":
        return settings.provider
    host = urlsplit(settings.address or "https://api.openai.com").hostname or ""
    if host == "api.openai.com" or host.endswith(".api.openai.com"):
        return "responses"
    return "openrouter" if host == "openrouter.ai" else "compatible"


def _sampling(settings: ModelSettings) -> dict[str, Any]:
    return settings.model_dump(include={"temperature", "top_p", "top_k"}, exclude_none=True)


def _in_the_body(settings: ModelSettings) -> dict[str, Any]:
    """The library passes these on without a look at them."""
    body = _sampling(settings) | settings.extra_body
    return {"extra_body": body} if body else {}


def _openai_client(endpoint: Endpoint, stack: AsyncExitStack, **changes: Any) -> Any:
    from openai import AsyncOpenAI

    client = AsyncOpenAI(**endpoint.client_options() | changes)
    stack.push_async_callback(client.close)
    return client


def _compatible(endpoint: Endpoint, stack: AsyncExitStack, **changes: Any) -> ProviderConnection:
    from forkyard.models.hosted.compatible import CompatibleModel

    model = CompatibleModel(endpoint.settings.model, _openai_client(endpoint, stack, **changes))
    stack.push_async_callback(model.route.close)
    return ProviderConnection(model, _in_the_body(endpoint.settings))


def _ollama(endpoint: Endpoint, stack: AsyncExitStack) -> ProviderConnection:
    root = (endpoint.url or "http://localhost:11434").rstrip("/").removesuffix("/v1")
    return _compatible(endpoint, stack, base_url=f"{root}/v1")


def _openrouter(endpoint: Endpoint, stack: AsyncExitStack) -> ProviderConnection:
    from pydantic_ai.models.openrouter import OpenRouterModel
    from pydantic_ai.providers.openrouter import OpenRouterProvider

    client = _openai_client(endpoint, stack, base_url=endpoint.url or "https://openrouter.ai/api/v1")
    model = OpenRouterModel(endpoint.settings.model, provider=OpenRouterProvider(openai_client=client))
    return ProviderConnection(model, _in_the_body(endpoint.settings), caches_on_request=True)


def _responses(endpoint: Endpoint, stack: AsyncExitStack) -> ProviderConnection:
    from pydantic_ai.providers.openai import OpenAIProvider

    return _on_responses(endpoint, OpenAIProvider(openai_client=_openai_client(endpoint, stack)))


def _azure(endpoint: Endpoint, stack: AsyncExitStack) -> ProviderConnection:
    from pydantic_ai.providers.azure import AzureProvider

    if not endpoint.url:
        raise BadInput(f"{endpoint.settings.name} needs its resource's address, in --base-url or AZURE_OPENAI_ENDPOINT")
    root = endpoint.url.rstrip("/").removesuffix("/v1").partition("/openai/")[0].removesuffix("/openai")
    client = _openai_client(endpoint, stack, base_url=f"{root}/openai/v1", default_headers={"api-key": endpoint.key})
    return _on_responses(endpoint, AzureProvider(openai_client=client))


def _on_responses(endpoint: Endpoint, provider: Any) -> ProviderConnection:
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.profiles.openai import OpenAIModelProfile

    # The library knows OpenAI's own names. A deployment or an open model is taken to reason, or it would lose that.
    name = endpoint.settings.model
    reasons = OpenAIModelProfile(supports_thinking=True, openai_supports_encrypted_reasoning_content=True)
    model = OpenAIResponsesModel(name, provider=provider, profile=None if name.startswith("gpt-4") else reasons)
    # The run holds the reasoning, so the provider need keep nothing, and a fork works long after.
    options: dict[str, Any] = _in_the_body(endpoint.settings) | {"openai_store": False}
    if "reasoning_effort" in options.get("extra_body", {}):  # the same `openai/NAME` takes it so at other addresses
        options["openai_reasoning_effort"] = options["extra_body"].pop("reasoning_effort")
    return ProviderConnection(model, options)


def _anthropic(endpoint: Endpoint, stack: AsyncExitStack) -> ProviderConnection:
    from anthropic import AsyncAnthropic
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    # The SDK adds /v1 itself, but people are used to giving it.
    root = endpoint.url and endpoint.url.rstrip("/").removesuffix("/v1")
    client_options: dict[str, Any] = endpoint.client_options() | {"base_url": root}
    client = AsyncAnthropic(**client_options)
    stack.push_async_callback(client.close)
    model = AnthropicModel(
        endpoint.settings.model, provider=AnthropicProvider(anthropic_client=client), profile=_AS_GIVEN
    )
    options: dict[str, Any] = _in_the_body(endpoint.settings) | {
        "max_tokens": CLAUDE_MAX_TOKENS,
        "timeout": REQUEST_TIMEOUT,
    }
    if options.get("extra_body", {}).keys() & {"temperature", "top_p", "top_k"}:
        options["extra_headers"] = {"anthropic-version": "2023-06-01"}  # later versions take none of these
    if model.profile.get("anthropic_rejects_max_tokens_beyond_context_window"):
        options["max_tokens"] = 8192  # such a model's limit comes out of its context
    return ProviderConnection(model, options, rich_results=True, caches_on_request=True)


def _gemini(endpoint: Endpoint, stack: AsyncExitStack) -> ProviderConnection:
    from httpx2 import AsyncClient
    from pydantic_ai.models.google import GoogleModel, GoogleModelSettings
    from pydantic_ai.providers.google import GoogleProvider

    settings = endpoint.settings
    known = sorted(name for name in GoogleModelSettings.__annotations__ if name.startswith("google_"))
    options = {f"google_{name}": value for name, value in settings.extra_body.items()}
    unread = [name.removeprefix("google_") for name in options if name not in known]
    if unread:
        takes = ", ".join(name.removeprefix("google_") for name in known)
        raise BadInput(f"{settings.name} does not read {unread[0]!r} in --extra-body; it takes {takes}")
    client = AsyncClient(timeout=REQUEST_TIMEOUT, params=endpoint.query)
    stack.push_async_callback(client.aclose)
    root = endpoint.url and endpoint.url.rstrip("/").removesuffix("/v1beta")
    provider = GoogleProvider(api_key=endpoint.key or "none", base_url=root, http_client=client)
    model = GoogleModel(settings.model, provider=provider)
    if _sampling(settings) and model.profile.get("google_ignores_sampling_params"):
        raise BadInput(f"{settings.name} does not read --temperature, --top-p or --top-k; leave them out")
    return ProviderConnection(model, options | _sampling(settings) | {"max_retries": 0}, rich_results=True)


def _bedrock(endpoint: Endpoint, stack: AsyncExitStack) -> ProviderConnection:
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError
    from pydantic_ai.models.bedrock import BedrockConverseModel
    from pydantic_ai.providers.bedrock import BedrockProvider

    settings = endpoint.settings
    config = Config(retries={"total_max_attempts": 1}, read_timeout=REQUEST_TIMEOUT, max_pool_connections=64)
    try:
        session = boto3.Session(region_name=os.environ.get("AWS_REGION"))
        client = session.client("bedrock-runtime", endpoint_url=endpoint.url, config=config)
    except BotoCoreError as error:
        raise BadInput(f"{settings.name}: {error} AWS_REGION and AWS_PROFILE set the region and the account") from None
    stack.callback(client.close)
    model = BedrockConverseModel(settings.model, provider=BedrockProvider(bedrock_client=client), profile=_AS_GIVEN)
    if settings.top_k and not cast(dict[str, Any], model.profile).get("bedrock_top_k_variant"):
        raise BadInput(f"{settings.name} has no known field for --top-k; give the model's own in --extra-body")
    options = _sampling(settings)
    if model.profile.get("anthropic_max_output_tokens"):
        options["max_tokens"] = 16_384  # Bedrock reserves the whole limit out of the minute's quota
    if settings.extra_body:
        options["bedrock_additional_model_requests_fields"] = settings.extra_body
    return ProviderConnection(model, options, rich_results=True, caches_on_request=True)


_CONNECTORS: dict[str, Callable[[Endpoint, AsyncExitStack], ProviderConnection]] = {
    "compatible": _compatible,
    "ollama": _ollama,
    "openrouter": _openrouter,
    "responses": _responses,
    "azure": _azure,
    "anthropic": _anthropic,
    "gemini": _gemini,
    "bedrock": _bedrock,
}
