"""Preparing each task once, and keeping only a few of those that no attempt is using."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from forkyard.core.errors import PermanentError
from forkyard.worlds.harbor.prepare import PreparedTask

KEPT = 8


@dataclass
class _Preparation:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    stack: AsyncExitStack = field(default_factory=AsyncExitStack)
    prepared: PreparedTask | None = None
    users: int = 0


class PreparedTasks:
    def __init__(self) -> None:
        self._entries: dict[str, _Preparation] = {}  # the most recently used is last
        self._broken: dict[str, str] = {}

    @asynccontextmanager
    async def use(
        self, id: str, make: Callable[[], AbstractAsyncContextManager[PreparedTask]]
    ) -> AsyncIterator[PreparedTask]:
        entry = self._entries.setdefault(id, _Preparation())
        entry.users += 1
        try:
            async with entry.lock:
                if id in self._broken:
                    raise PermanentError(self._broken[id])
                try:
                    entry.prepared = entry.prepared or await entry.stack.enter_async_context(make())
                except PermanentError as error:
                    self._broken[id] = str(error)
                    raise
            yield entry.prepared
        finally:
            entry.users -= 1
            self._entries[id] = self._entries.pop(id, entry)
            await self.release(KEPT)

    async def release(self, keep: int = 0) -> None:
        while len(idle := [id for id, entry in self._entries.items() if not entry.users]) > keep:
            await self._entries.pop(idle[0]).stack.aclose()
