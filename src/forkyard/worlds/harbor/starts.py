"""Preparing each task once, and keeping only a few of those that no attempt is using."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from forkyard.core.errors import PermanentError
from forkyard.worlds.harbor.prepare import PreparedTask

KEPT = 8


@dataclass
class _Start:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    stack: AsyncExitStack = field(default_factory=AsyncExitStack)
    prepared: PreparedTask | None = None
    users: int = 0


class Starts:
    def __init__(self) -> None:
        self._starts: dict[str, _Start] = {}  # the most recently used is last
        self._broken: dict[str, str] = {}

    @asynccontextmanager
    async def use(
        self, id: str, make: Callable[[], AbstractAsyncContextManager[PreparedTask]]
    ) -> AsyncIterator[PreparedTask]:
        start = self._starts.setdefault(id, _Start())
        start.users += 1
        try:
            async with start.lock:
                if id in self._broken:
                    raise PermanentError(self._broken[id])
                try:
                    start.prepared = start.prepared or await start.stack.enter_async_context(make())
                except PermanentError as error:
                    self._broken[id] = str(error)
                    raise
            yield start.prepared
        finally:
            start.users -= 1
            self._starts[id] = self._starts.pop(id, start)
            await self.release(KEPT)

    async def release(self, keep: int = 0) -> None:
        while len(idle := [id for id, start in self._starts.items() if not start.users]) > keep:
            await self._starts.pop(idle[0]).stack.aclose()
