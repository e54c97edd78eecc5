"""Calling a remote endpoint: its key, and when to wait, try again or give up."""

import asyncio
import logging
import os
import random
import time
from base64 import b64encode
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

from forkyard.core.errors import AttemptError, BadInput, ContextOverflow, PermanentError
from forkyard.core.text import hide, redact, shorten
from forkyard.models.failures import describe, is_overflow, is_permanent, retry_after
from forkyard.models.settings import ModelSettings

log = logging.getLogger("forkyard")
Answer = TypeVar("Answer")
REQUEST_TIMEOUT = 600
MAX_WAIT = 600  # seconds that one request may spend obeying Retry-After
MAX_OUTAGE = 180  # seconds for which a request waits for an endpoint that is busy or down
_BUSY = (429, 503, 529)


class RateLimiter:
    """Shared by all that call one endpoint: when it tells one to wait, all wait."""

    def __init__(
        self,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], Awaitable[object]] = asyncio.sleep,
    ) -> None:
        self.clock, self.sleep = clock, sleep
        self.opens = 0.0
        self.answers = 0
        self.given_up = False  # on an outage, so that each later request does not wait as long again
        self.warned = False

    def hold(self, seconds: float) -> None:
        self.opens = max(self.opens, self.clock() + seconds)

    async def enter(self) -> None:
        while (wait := self.opens - self.clock()) > 0:
            await self.sleep(wait + random.uniform(0, min(wait / 4, 2)))  # jitter, so that they do not all rush in


class Endpoint:
    """One model's address and key, and the loop that sends a request again."""

    def __init__(self, settings: ModelSettings, limiter: RateLimiter, retries: int) -> None:
        self.settings, self.limiter, self.retries = settings, limiter, retries
        self.key = _key_of(settings)
        address = urlsplit(settings.address or "")
        self.query = dict(parse_qsl(address.query))
        self.url = address._replace(query="").geturl() or None
        password = unquote(address.password or "")
        basic = b64encode(f"{unquote(address.username or '')}:{password}".encode()).decode()
        secrets = [self.key, password, basic, *self.query.values()]
        self.secrets = [secret for secret in secrets if len(secret) >= 6]

    def client_options(self) -> dict[str, Any]:
        """What OpenAI's and Anthropic's clients take. Their own retries are off, since they would not share a wait."""
        return {
            "api_key": self.key or "none",
            "base_url": self.url,
            "default_query": self.query or None,
            "max_retries": 0,
            "timeout": REQUEST_TIMEOUT,
        }

    async def call(self, send: Callable[[], Awaitable[Answer]]) -> Answer:
        """Waiting for the endpoint is no failure of this request, so it does not use up a retry."""
        limiter = self.limiter
        tries = _Tries(self.limiter, self.retries)
        while True:
            await limiter.enter()
            try:
                answer = await send()
            except (ContextOverflow, PermanentError) as error:
                raise type(error)(self._cause(str(error))) from None
            except Exception as error:  # a malformed body raises anything, from anywhere in the SDK
                failure = error
            else:
                limiter.answers += 1
                limiter.given_up = False
                return answer
            text = describe(failure)
            await tries.wait_after(failure, text, self._cause(text))

    def _cause(self, text: str) -> str:
        where = self.settings.stored().base_url
        cause = f"{self.settings.name}{f' at {where}' if where else ''}: {text}"
        return shorten(redact(hide(cause, self.secrets), os.environ), 600)


class _Tries:
    """One request's failures so far."""

    def __init__(self, limiter: RateLimiter, retries: int) -> None:
        self.limiter, self.retries = limiter, retries
        self.count = self.own = 0  # all, and those that an outage does not explain
        self.began: float | None = None
        self.answers = limiter.answers

    async def wait_after(self, error: Exception, text: str, cause: str) -> None:
        """Returns when the request may be sent again, or raises."""
        limiter = self.limiter
        status = getattr(error, "status_code", None)
        if status and is_overflow(status, text):
            raise ContextOverflow(cause)
        if status and is_permanent(status, text):
            raise PermanentError(cause)
        self.began = limiter.clock() if self.began is None else self.began
        self.count += 1
        waited = limiter.clock() - self.began
        asked = retry_after(error)
        if asked and waited + asked > MAX_WAIT:
            raise PermanentError(f"{cause} (Retry-After asks for more than {MAX_WAIT} seconds in all)")
        if not self._in_an_outage(error, status):
            self.own += 1
            if self.own > self.retries:
                unknown_address = _is_unreachable(error) and not limiter.answers
                raise PermanentError(cause) if unknown_address or status == 413 else AttemptError(cause)
        elif waited > MAX_OUTAGE and not (asked and status == 429):
            limiter.given_up = True
            raise PermanentError(f"{cause} (still so after {waited:.0f} seconds)")
        elif waited > 10 and not limiter.warned:
            limiter.warned = True
            log.warning("waiting for %s", cause)
        self.answers, backoff = limiter.answers, min(0.25 * 2**self.count, 15)
        if asked or status == 429:
            limiter.hold(asked or 2 * backoff)
        else:
            await limiter.sleep(random.uniform(backoff / 2, backoff))

    def _in_an_outage(self, error: Exception, status: int | None) -> bool:
        if not self.retries or self.limiter.given_up:
            return False
        if status in _BUSY:
            return True
        # An address that never answered is more likely wrong, and an error that others do not get is this request's.
        if not self.limiter.answers:
            return False
        if status == 500 or _is_unreachable(error):
            return self.limiter.answers == self.answers
        return (status or 0) >= 502


def _is_unreachable(error: Exception) -> bool:
    """By name, since each client has its own class. A timeout has had its wait already."""
    names = " ".join(kind.__name__ for kind in type(error).__mro__)
    return "ConnectionError" in names and "Timeout" not in names


def _key_of(settings: ModelSettings) -> str:
    variables = settings.key_variables
    variable = next((name for name in variables if os.environ.get(name, "").strip()), variables[0])
    key = os.environ.get(variable, "").strip()
    keyless = settings.provider in ("ollama", "bedrock") or (settings.address and settings.provider != "azure")
    if not key and (settings.key_env or not keyless):
        raise BadInput(f"{settings.name} needs a key in {variable}, or --base-url for a server that takes none")
    if not (key.isascii() and key.isprintable()):
        raise BadInput(f"the key in {variable} has characters that a header cannot carry")
    return key
