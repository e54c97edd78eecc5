"""What a model's provider charges, by the table that comes with genai-prices. The table is never fetched."""

import re
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from forkyard.core.messages import Usage
from forkyard.models.prices import Price
from forkyard.models.settings import ModelSettings

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

# The table's name for each provider. The first three speak formats that other hosts speak too.
_SHARED_FORMATS = {"openai": "openai", "responses": "openai", "anthropic": "anthropic"}
_SELLERS = _SHARED_FORMATS | {"gemini": "google", "azure": "azure", "bedrock": "aws", "openrouter": "openrouter"}
# Names of models that only their maker serves. At any other address, they are behind a gateway.
_MAKERS = {
    "openai": r"(openai/)?(?P<model>(gpt-(?!oss)|chatgpt-|o\d).*)",
    "anthropic": r"(anthropic/)?(?P<model>claude-.*)",
    "google": r"(google/|gemini/|models/)?(?P<model>gemini-.*)",
    "x-ai": r"(x-?ai/)?(?P<model>grok-.*)",
    "deepseek": r"(deepseek/)?(?P<model>deepseek-(chat|reasoner))",
    "mistral": r"(mistral/)?(?P<model>\w+stral-.*latest)",
}


def listed_cost(settings: ModelSettings, usage: Usage) -> float | None:
    """Dollars for one request. None if the table has no price for the model, or no tokens were counted."""
    model = _find(settings.name, settings.address)
    if model is None or not (usage.input or usage.output):
        return None
    rates = model.get_prices(datetime.now(UTC))
    fee = _rate(rates.requests_kcount, usage.input) or 0
    return _price(rates, usage.input).of(usage) + fee / 1000


def listed_price(name: str, address: str | None, when: datetime | None = None) -> Price | None:
    """The rates for a prompt of ordinary length, by default today's."""
    model = _find(name, address)
    return _price(model.get_prices(when or datetime.now(UTC)), prompt=0) if model else None


def _price(rates: Any, prompt: int) -> Price:
    plain = _rate(rates.input_mtok, prompt) or 0
    written = _rate(rates.cache_write_mtok, prompt)
    return Price(
        input=plain,
        output=_rate(rates.output_mtok, prompt) or 0,
        cached=_rate(rates.cache_read_mtok, prompt),
        cache_written=plain if written is None else written,
    )


def _rate(rate: Any, prompt: int) -> float | None:
    """Where a rate has tiers, the length of the prompt chooses one for all of the request's tokens."""
    if rate is None:
        return None
    if not hasattr(rate, "tiers"):
        return float(rate)
    reached = [tier.price for tier in rate.tiers if prompt > tier.start]
    return float(reached[-1] if reached else rate.base)


@cache
def _find(name: str, address: str | None) -> "ModelInfo | None":
    provider, _, model = name.lower().partition("/")
    if provider not in _SELLERS:
        return None
    if address is None or provider not in _SHARED_FORMATS:
        return _sold_by(_SELLERS[provider], model)
    host = _host_at(address)
    if host:
        return _sold_by(host, model)
    for maker, pattern in _MAKERS.items():
        match = re.fullmatch(pattern, model)
        if match:
            return _sold_by(maker, match["model"])
    return None


def _host_at(address: str) -> str | None:
    parts = urlsplit(address)
    if parts.scheme != "https":
        return None
    from genai_prices.data import providers

    url = f"https://{parts.hostname}{parts.path}"
    # Modal's addresses are mostly people's own servers, paid for by the hour.
    return next((one.id for one in providers if one.id != "modal" and re.match(one.api_pattern, url)), None)


def _sold_by(seller: str, model: str) -> "ModelInfo | None":
    from genai_prices.data import providers

    # Google's long form of a name, and OpenRouter's choice of a route, are the same model.
    model = re.sub(r"^models/|:(nitro|floor|exacto)$", "", model)
    return next(one for one in providers if one.id == seller).find_model(model, all_providers=providers)
