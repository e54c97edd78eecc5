"""Calling a service, with the same errors that the work would raise here."""

import asyncio
import json
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import httpx2
from pydantic import BaseModel

from forkyard.core import errors
from forkyard.core.errors import AttemptError, BadInput, PermanentError
from forkyard.core.text import shorten
from forkyard.wire.addresses import check_address, is_loopback
from forkyard.wire.schemas import KEY_VARIABLE, keys

LEASE = 60.0  # what this client opens is gone that long after its process is
_PATIENCE = 15  # seconds for which a service that does not answer is tried again
_ROOM = 600  # and for which a key that is at its cap waits
_KINDS = {
    kind.__name__: kind
    for kind in (BadInput, PermanentError, errors.LimitReached, errors.Unreachable, errors.SandboxError, errors.NoShell)
}


class Gone(AttemptError):
    """The service does not know it, or no longer."""


class ServiceClient:
    def __init__(self, address: str) -> None:
        self.address = check_address(address)
        self.reached = False
        key = next(iter(keys()), "")
        if not (key.isascii() and key.isprintable()):
            raise BadInput(f"{KEY_VARIABLE} must be printable ASCII")
        self.headers = {"X-API-Key": key} if key else {}
        self.direct = is_loopback(urlsplit(address).hostname or "")
        self.pending: dict[asyncio.Timeout, str] = {}
        self.http = httpx2.AsyncClient(
            headers=self.headers,
            timeout=httpx2.Timeout(None, connect=5),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=64),
            trust_env=not self.direct,
            verify=_certificates(),
        )

    async def call(self, method: str, path: str, body: BaseModel | None = None, patience: float = _PATIENCE) -> Any:
        """Every route that it is used for may be called twice."""
        # Pydantic's own JSON would refuse a lone surrogate, which a model can write.
        content = json.dumps(body.model_dump(), default=str) if body else None
        deadline = time.monotonic() + (patience if self.reached else 0)  # one that never answered gets one try
        pause = 0.05
        while True:
            try:
                headers = {"Content-Type": "application/json"}
                reply = await self._watched(
                    path, self.http.request(method, self.address + path, content=content, headers=headers)
                )
                if reply.status_code == 429 and time.monotonic() < deadline + _ROOM:
                    pause = min(pause * 2, 2)
                    await asyncio.sleep(pause)
                    continue
                if reply.status_code not in (502, 503, 504) or time.monotonic() > deadline:
                    self.reached = True
                    return self._read(reply)
            except httpx2.TransportError as error:
                if time.monotonic() > deadline:
                    kind = AttemptError if self.reached else BadInput
                    raise kind(f"the service at {self.address} does not answer: {error!r}") from None
            pause = min(pause * 2, 2)
            await asyncio.sleep(pause)

    async def _watched(self, path: str, request: Awaitable[httpx2.Response]) -> httpx2.Response:
        """A request may take any time, until a heartbeat for its subject gets no answer either."""
        try:
            async with asyncio.timeout(LEASE if path.endswith("/heartbeat") else None) as limit:
                self.pending[limit] = path
                try:
                    return await request
                finally:
                    del self.pending[limit]
        except TimeoutError:
            for other, its_path in self.pending.items():
                if its_path.startswith(path.removesuffix("heartbeat")) and not other.expired():
                    other.reschedule(0)
            raise AttemptError(f"the service at {self.address} has stopped answering") from None

    def _read(self, reply: httpx2.Response) -> Any:
        try:
            fields = dict(reply.json())
        except (ValueError, TypeError):
            kind = AttemptError if reply.status_code >= 500 else BadInput
            raise kind(f"{self.address} does not answer as a Forkyard service (HTTP {reply.status_code})") from None
        if reply.status_code == 200:
            return fields
        if reply.status_code in (401, 403):
            raise BadInput(f"{self.address}: {fields.get('detail')}; set {KEY_VARIABLE}")
        usual = {404: Gone, 413: BadInput, 422: BadInput}.get(reply.status_code, AttemptError)
        raise error_of(fields.get("error_kind"), usual)(shorten(str(fields.get("detail")), 4000))

    @asynccontextmanager
    async def renewing(self, paths: Callable[[], Iterable[str]]) -> AsyncIterator[None]:
        """Send heartbeats for what is open, and close the connections at the end."""

        async def beat() -> None:
            room = asyncio.Semaphore(32)
            while True:
                await asyncio.sleep(LEASE / 4)
                await asyncio.gather(*(one(path, room) for path in list(paths())))

        async def one(path: str, room: asyncio.Semaphore) -> None:
            with suppress(errors.ForkyardError):
                async with room:
                    await self.call("POST", f"{path}/heartbeat", patience=0)

        beating = asyncio.create_task(beat())
        try:
            yield
        finally:
            beating.cancel()
            await self.http.aclose()

    async def make(self, path: str, body: BaseModel, undo: Callable[[Any], Awaitable[None]]) -> Any:
        """If the caller is cancelled meanwhile, what was made is undone."""
        making = asyncio.create_task(self.call("POST", path, body))
        try:
            return await asyncio.shield(making)
        except asyncio.CancelledError:
            with suppress(errors.ForkyardError, TimeoutError):
                await undo(await asyncio.wait_for(making, 5))
            raise

    async def delete(self, path: str) -> None:
        """If that fails, the lease ends it."""
        with suppress(AttemptError, TimeoutError):
            await asyncio.wait_for(self.call("DELETE", path, patience=1), LEASE)


def error_of(kind: str | None, usual: type[Exception]) -> type[Exception]:
    return _KINDS.get(kind or "", usual)


@cache
def _certificates() -> ssl.SSLContext:
    return httpx2.create_ssl_context()
