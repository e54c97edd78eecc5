"""What a run's tokens cost. Settings are taken as a manifest stores them, with the address that was in use."""

import ipaddress
from collections.abc import Mapping
from datetime import datetime
from urllib.parse import urlsplit

from forkyard.core.episodes import Role
from forkyard.core.messages import Usage
from forkyard.models.price_list import listed_price
from forkyard.models.prices import Price
from forkyard.models.settings import ModelSettings


def price_of(settings: ModelSettings) -> Price | None:
    """The one that the user gave, or else the listed one."""
    return settings.price or listed_price(settings.name, settings.base_url)


def cost_of(settings: ModelSettings, usage: Usage, when: datetime | None = None) -> float | None:
    """Dollars for any number of requests. None if the model has no price, or did not report its tokens."""
    if usage == Usage():
        return None
    if settings.price:
        return settings.price.of(usage)
    if usage.dollars is not None:
        return usage.dollars
    price = listed_price(settings.name, settings.base_url, when)
    return price.of(usage) if price else None


def total_cost(models: Mapping[Role, ModelSettings], costs: Mapping[Role, float | None]) -> float | None:
    """The sum of the roles' costs. None if no cost is known, or if one that matters is not."""
    known = [cost for cost in costs.values() if cost is not None]
    for role in [role for role, cost in costs.items() if cost is None]:
        if role not in models or not may_be_left_out(models[role], is_agent=role == "agent"):
            return None
    return sum(known) if known else None


def may_be_left_out(settings: ModelSettings, is_agent: bool = False) -> bool:
    """Whether a total means something without this model, as it runs on the user's own machines."""
    return not settings.price and (has_no_bill(settings) or (not is_agent and _at_own_address(settings)))


def can_be_limited(settings: ModelSettings) -> bool:
    """A server at the user's own address is not enough for a limit, since it may be a gateway to one that charges."""
    return has_no_bill(settings) or price_of(settings) is not None


def has_no_bill(settings: ModelSettings) -> bool:
    """Whether the model surely runs on the user's own hardware. Ollama marks those that it runs in its cloud."""
    if settings.provider == "ollama":
        return not settings.model.endswith("cloud") and urlsplit(settings.base_url or "").hostname != "ollama.com"
    return settings.by_tokens


def _at_own_address(settings: ModelSettings) -> bool:
    host = urlsplit(settings.base_url or "").hostname
    if host is None or settings.provider == "ollama":
        return False
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".localhost", ".local", ".internal"))
