"""Seeing an agent wait in an HTTP client of its own, which is how it waits for a model that Forkyard does not run."""

import inspect
import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import wraps
from types import FrameType
from typing import Any

HTTP_CLIENTS = {"http", "httpx", "httpx2", "httpcore", "httpcore2", "urllib3", "aiohttp", "grpc", "openai", "anthropic"}
_SENDERS = [
    *((module, kind, "send") for module in ("httpx", "httpx2") for kind in ("Client", "AsyncClient")),
    ("http.client", "HTTPConnection", "getresponse"),
    ("aiohttp", "ClientSession", "_request"),
]
_wrapped: set[tuple[str, str, str]] = set()


def in_a_client(stack: Iterable[FrameType]) -> bool:
    return any(frame.f_globals.get("__name__", "").partition(".")[0] in HTTP_CLIENTS for frame in stack)


def around_requests(context: Callable[[], AbstractContextManager[None]]) -> None:
    """For the clients that are loaded by now. A stack does not show a request that is made in another task."""
    for module, name, method in set(_SENDERS) - _wrapped:
        kind = vars(sys.modules.get(module, sys)).get(name)
        if kind:
            _wrapped.add((module, name, method))
            setattr(kind, method, _within(context, getattr(kind, method)))


def _within(context: Callable[[], AbstractContextManager[None]], send: Any) -> Any:
    def blocking(*arguments: Any, **options: Any) -> Any:
        with context():
            return send(*arguments, **options)

    async def awaiting(*arguments: Any, **options: Any) -> Any:
        with context():
            return await send(*arguments, **options)

    return wraps(send)(awaiting if inspect.iscoroutinefunction(send) else blocking)
