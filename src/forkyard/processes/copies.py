"""A worker that can be copied with all its state between any two calls. Its other half is copying.py."""

import asyncio
import os
import signal
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

from forkyard.core.errors import AttemptError, BadInput, PermanentError
from forkyard.processes.channel import LENGTH
from forkyard.processes.forks import ProcessLink


@dataclass
class CopyableWorker:
    """A process that holds one object, whose methods it calls."""

    link: ProcessLink
    timeout: float
    hold: Callable[[], AbstractAsyncContextManager[None]] = nullcontext  # keeps alive the fork that it descends from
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
    async def fork(self) -> AsyncIterator["CopyableWorker"]:
        """A copy, which may outlive this one. It ends when its socket closes, and is killed if it is busy then."""
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        copy = CopyableWorker(ProcessLink(self.link.name, ours, self.link.log), self.timeout, self.hold)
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
