"""The processes that hold games, and two ways to get one at the start of a game."""

import asyncio
import os
import signal
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from forkyard.core.errors import AttemptError, BadInput, PermanentError
from forkyard.processes.channel import LENGTH
from forkyard.processes.forks import ForkServer, ProcessLink
from forkyard.worlds.games.engines.engine import GameState


@dataclass
class GameProcess:
    """An engine in a worker."""

    link: ProcessLink
    timeout: float
    hold: Callable[[], AbstractAsyncContextManager[None]] = nullcontext  # keeps the loaded game that it comes from
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def call(self, method: str, *arguments: object, doing: str) -> Any:
        async with self.lock:
            answer = await self.link.ask((method, arguments), self.timeout, doing)
        if isinstance(answer, BadInput):
            raise PermanentError(str(answer))
        return answer

    @property
    def alive(self) -> bool:
        try:
            return bool(self.link.channel.recv(1, socket.MSG_PEEK))
        except OSError as error:
            return isinstance(error, BlockingIOError)

    @asynccontextmanager
    async def fork(self) -> AsyncIterator["GameProcess"]:
        """A copy, which may outlive this one. It ends when its socket closes, and is killed if it is busy then."""
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        copy = GameProcess(ProcessLink(self.link.name, ours, self.link.log), self.timeout, self.hold)
        with ours, theirs:
            async with self.hold():
                async with self.lock:
                    if self.link.broken:
                        raise AttemptError(f"{self.link.name} had already failed before it was forked")
                    with theirs, suppress(OSError):  # the copy's silence reports it, with the log
                        socket.send_fds(self.link.channel, [LENGTH.pack(0)], [theirs.fileno()])
                    pid = await copy.call("pid", doing="forking")
                try:
                    yield copy
                finally:
                    if copy.link.broken and copy.alive:  # so the id is still its own
                        with suppress(ProcessLookupError):
                            os.kill(pid, signal.SIGKILL)


@dataclass
class _Held:
    stack: AsyncExitStack = field(default_factory=AsyncExitStack)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    started: tuple[GameProcess, GameState] | None = None
    users: int = 0


class Loaded:
    """Loads a game once and forks it for each attempt. Of those that nothing is using, the latest `keep` stay."""

    forks = True

    def __init__(self, template: ForkServer, keep: int) -> None:
        self._template, self._keep = template, keep
        self._games: dict[str, _Held] = {}
        self._idle: list[_Held] = []

    @asynccontextmanager
    async def start(self, game: str) -> AsyncIterator[tuple[GameProcess, GameState]]:
        held = self._games.get(game)
        if held is None or (held.started and not held.started[0].alive):
            held = self._games[game] = _Held()
        async with self._hold(held):
            async with held.lock:
                held.started = held.started or await self._load(game, held)
            process, first = held.started
            async with process.fork() as copy:
                yield copy, first

    async def _load(self, game: str, held: _Held) -> tuple[GameProcess, GameState]:
        async with AsyncExitStack() as stack:
            link = await stack.enter_async_context(self._template.fork())
            process = GameProcess(link, self._template.timeout, partial(self._hold, held))
            first = await process.call("start", game, doing="loading the game")
            held.stack = stack.pop_all()
        return process, first

    @asynccontextmanager
    async def _hold(self, held: _Held) -> AsyncIterator[None]:
        held.users += 1
        self._idle = [other for other in self._idle if other is not held]
        try:
            yield
        finally:
            held.users -= 1
            self._idle += [] if held.users else [held]
            await self.release(self._keep)

    async def release(self, keep: int = 0) -> None:
        while len(self._idle) > keep:
            held = self._idle.pop(0)
            held.started = None
            await held.stack.aclose()


class Reused:
    """Gives each attempt a process of its own, and starts the game in it. Up to `keep` wait for another attempt."""

    forks = False

    def __init__(self, template: ForkServer, keep: int) -> None:
        self._template, self._keep = template, keep
        self._idle: list[tuple[GameProcess, AsyncExitStack]] = []

    @asynccontextmanager
    async def start(self, game: str) -> AsyncIterator[tuple[GameProcess, GameState]]:
        async with self.process() as process:
            yield process, await process.call("start", game, doing="loading the game")

    @asynccontextmanager
    async def process(self) -> AsyncIterator[GameProcess]:
        if self._idle:
            process, stack = self._idle.pop()
        else:
            stack = AsyncExitStack()
            process = GameProcess(await stack.enter_async_context(self._template.fork()), self._template.timeout)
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
