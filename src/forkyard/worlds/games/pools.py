"""Two ways to get a worker that is at the start of a game."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

from forkyard.processes.copies import CopyableWorker
from forkyard.processes.forks import ForkServer
from forkyard.worlds.games.engines.engine import GameState


@dataclass
class _LoadedGame:
    stack: AsyncExitStack = field(default_factory=AsyncExitStack)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    started: tuple[CopyableWorker, GameState] | None = None
    users: int = 0


class ForkingPool:
    """Loads a game once and forks it for each attempt. Of those that nothing is using, the latest `keep` stay."""

    forks = True

    def __init__(self, template: ForkServer, keep: int) -> None:
        self._template, self._keep = template, keep
        self._games: dict[str, _LoadedGame] = {}
        self._idle: list[_LoadedGame] = []

    @asynccontextmanager
    async def start(self, game: str) -> AsyncIterator[tuple[CopyableWorker, GameState]]:
        held = self._games.get(game)
        if held is None or (held.started and not held.started[0].alive):
            held = self._games[game] = _LoadedGame()
        async with self._hold(held):
            async with held.lock:
                held.started = held.started or await self._load(game, held)
            process, first = held.started
            async with process.fork() as copy:
                yield copy, first

    async def _load(self, game: str, held: _LoadedGame) -> tuple[CopyableWorker, GameState]:
        async with AsyncExitStack() as stack:
            link = await stack.enter_async_context(self._template.fork())
            process = CopyableWorker(link, self._template.timeout, partial(self._hold, held))
            first = await process.call("start", game, doing="loading the game")
            held.stack = stack.pop_all()
        return process, first

    @asynccontextmanager
    async def _hold(self, held: _LoadedGame) -> AsyncIterator[None]:
        held.users += 1
        self._idle = [other for other in self._idle if other is not held]
        try:
            yield
        finally:
            held.users -= 1
            if not held.users:
                self._idle.append(held)
            await self.release(self._keep)

    async def release(self, keep: int = 0) -> None:
        while len(self._idle) > keep:
            held = self._idle.pop(0)
            held.started = None
            await held.stack.aclose()


class ReusingPool:
    """Gives each attempt a process of its own, and starts the game in it. Up to `keep` wait for another attempt."""

    forks = False

    def __init__(self, template: ForkServer, keep: int) -> None:
        self._template, self._keep = template, keep
        self._idle: list[tuple[CopyableWorker, AsyncExitStack]] = []

    @asynccontextmanager
    async def start(self, game: str) -> AsyncIterator[tuple[CopyableWorker, GameState]]:
        async with self.process() as process:
            yield process, await process.call("start", game, doing="loading the game")

    @asynccontextmanager
    async def process(self) -> AsyncIterator[CopyableWorker]:
        if self._idle:
            process, stack = self._idle.pop()
        else:
            stack = AsyncExitStack()
            process = CopyableWorker(await stack.enter_async_context(self._template.fork()), self._template.timeout)
        try:
            yield process
        finally:
            if process.link.broken or len(self._idle) >= self._keep:
                await stack.aclose()
            else:
                self._idle.append((process, stack))

    async def release(self) -> None:
        while self._idle:
            await self._idle.pop()[1].aclose()
