"""Connections whose supervisors have offered to take another request, which saves forking one."""

import asyncio
from contextlib import suppress

from forkyard.core.errors import ConnectionLost, SandboxError
from forkyard.sandbox.channel import SandboxChannel, StreamChannel
from forkyard.sandbox.inside.frames import MESSAGE, Frame

MOST = 64  # each holds a descriptor, so only the pods that were used last have one
_OFFER = b'"again": true}'  # how an answer then ends


class Spares:
    def __init__(self) -> None:
        self.idle: dict[str, StreamChannel] = {}
        self.closed = False

    async def take(self, name: str) -> StreamChannel | None:
        """It must greet again, since a command may have killed or stopped it."""
        channel = self.idle.pop(name, None)
        if channel:
            with suppress(SandboxError, OSError):
                await channel.tell()
                async with asyncio.timeout(1):
                    return await channel.greeted()
        return None

    async def keep(self, name: str, channel: StreamChannel) -> None:
        if self.closed or self.idle.setdefault(name, channel) is not channel:
            await channel.close()
        elif len(self.idle) > MOST:
            await self.idle.pop(next(iter(self.idle))).close()

    async def close(self) -> None:
        self.closed = True
        while self.idle:
            await self.idle.popitem()[1].close()


class BorrowedChannel(SandboxChannel):
    """For one request."""

    def __init__(self, spares: Spares, name: str, channel: StreamChannel) -> None:
        self.spares, self.name, self.channel = spares, name, channel
        self.offered = self.closed = False

    async def send(self, kind: bytes, payload: bytes) -> None:
        if not self.offered:
            await self.channel.send(kind, payload)

    async def receive(self) -> Frame:
        if self.offered:
            raise ConnectionLost("the request has ended")
        kind, payload = await self.channel.receive()
        self.offered = not self.closed and kind == MESSAGE and payload.endswith(_OFFER)
        return kind, payload

    async def close(self) -> None:
        if not self.closed:
            self.closed = True
            await (self.spares.keep(self.name, self.channel) if self.offered else self.channel.close())
