"""Which model to call, where, how to sample from it and what it costs."""

import os
import re
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from forkyard.core.records import Record
from forkyard.models.prices import Price

CallFormat = Literal[
    "hermes", "qwen-xml", "glm", "harmony", "llama", "mistral", "gemma", "granite", "deepseek", "olmo", "compact"
]
Thinking = Literal["off", "on", "low", "medium", "high"]
HOSTED = ("openai", "responses", "anthropic", "gemini", "azure", "bedrock", "openrouter", "ollama")
BY_TOKENS = ("hf", "vllm", "sglang", "llamacpp")
_KEY_VARIABLES = {
    "gemini": ["GEMINI_API_KEY", "GOOGLE_API_KEY"],
    "azure": ["AZURE_OPENAI_API_KEY"],
    "bedrock": ["AWS_BEARER_TOKEN_BEDROCK"],
}


class ModelSettings(Record):
    """Sampling settings that are left out are the endpoint's own. `key_env` names the variable that holds the key."""

    name: str
    base_url: str | None = None
    key_env: str | None = None
    temperature: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    top_p: float | None = Field(default=None, gt=0, le=1)
    top_k: int | None = Field(default=None, ge=1)
    max_tokens: int | None = Field(default=None, ge=1)
    thinking: Thinking | None = None
    call_format: CallFormat | None = None
    vision: dict[str, Any] | None = None  # of a local model: it sees images, and these are for its processor
    extra_body: dict[str, Any] = {}
    price: Price | None = None

    @field_validator("name")
    @classmethod
    def _has_provider(cls, name: str) -> str:
        provider, _, model = name.partition("/")
        if provider not in (*HOSTED, *BY_TOKENS) or not model:
            raise ValueError(
                f"{name!r} is not openai/NAME, anthropic/NAME or hf/REPO_OR_FOLDER "
                f"(the providers are {', '.join(HOSTED + BY_TOKENS)})"
            )
        return name

    @field_validator("base_url")
    @classmethod
    def _is_address(cls, url: str | None) -> str | None:
        if url is not None and not re.fullmatch(r"https?://[^\s/]+\S*", url):
            raise ValueError("the address must start with http:// or https://")
        if url is not None:
            _ = urlsplit(url).port  # raises ValueError for a bad one
        return url

    @field_validator("key_env")
    @classmethod
    def _is_a_name(cls, name: str | None) -> str | None:
        if name is not None and not os.environ.get(name) and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            raise ValueError("give the name of the variable that holds the key, not the key")
        return name

    @property
    def provider(self) -> str:
        return self.name.partition("/")[0]

    @property
    def model(self) -> str:
        return self.name.partition("/")[2]

    @property
    def by_tokens(self) -> bool:
        """Whether the model is spoken to in token ids, through the codec."""
        return self.provider in BY_TOKENS

    @property
    def address(self) -> str | None:
        return self.base_url or os.environ.get(self.address_variable) or None

    @property
    def address_variable(self) -> str:
        return "AZURE_OPENAI_ENDPOINT" if self.provider == "azure" else f"{self.vendor.upper()}_BASE_URL"

    @property
    def vendor(self) -> str:
        """Whose variables hold the key and the address."""
        return "openai" if self.provider == "responses" else self.provider

    @property
    def key_variables(self) -> list[str]:
        if self.key_env:
            return [self.key_env]
        return _KEY_VARIABLES.get(self.provider, [f"{self.vendor.upper()}_API_KEY"])

    @property
    def behaviour(self) -> dict[str, Any]:
        """All that shapes the replies. Two runs are of the same model when this is equal."""
        left_out = {"base_url", "key_env", "price"}
        if self.thinking is None:  # stored answers and runs are found by a hash that has no such key
            left_out.add("thinking")
        return self.model_dump(exclude=left_out) | {"extra_body": _public(self.extra_body)}

    def beside(self, agent: "ModelSettings | None") -> Self:
        """A user's or judge's model, with the agent's address, key and price where it has none of its own."""
        if agent is None or agent.vendor != self.vendor:
            return self
        price = self.price or (agent.price if agent.name == self.name else None)
        shared = {"base_url": self.base_url or agent.base_url, "key_env": self.key_env or agent.key_env, "price": price}
        return self.model_copy(update=shared)

    def stored(self) -> Self:
        """For a manifest: with the address in use, and without the parts that may hold a secret."""
        parts = urlsplit(self.address or "")
        bare = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="")
        return self.model_copy(update={"base_url": bare.geturl() or None, "extra_body": _public(self.extra_body)})


def _public(body: dict[str, Any]) -> dict[str, Any]:
    secret = re.compile(r"(api.?key|(access|auth).?(key|token)|authorization|password|secret)$", re.IGNORECASE)
    return {k: _public(v) if isinstance(v, dict) else v for k, v in body.items() if not secret.search(k)}
