"""The outer end of a connection to a supervisor."""

import asyncio
import json
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, Self

from forkyard.core.errors import ConnectionLost, SandboxError
from forkyard.sandbox.inside.frames import HEAD, MAX_FRAME, MESSAGE, Frame, Message, message, pack


class SandboxChannel(ABC):
    """Closing it cancels the request."""

    @abstractmethod
    async def send(self, kind: bytes, payload: bytes) -> None:
        """A connection that has closed shows in `receive`, after whatever the supervisor said last."""

    @abstractmethod
    async def receive(self) -> Frame:
        """Raises ConnectionLost at the end."""

    @abstractmethod
    async def close(self) -> None: ...

    async def tell(self, **fields: Any) -> None:
        await self.send(*message(**fields))

    async def hear(self) -> Message:
        return read_message(*await self.receive())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class StreamChannel(SandboxChannel):
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer

    async def greeted(self) -> Self:
        try:
            await self.hear()
        except BaseException:
            await self.close()
            raise
        return self

    async def send(self, kind: bytes, payload: bytes) -> None:
        if not self.writer.is_closing():
            self.writer.write(pack(kind, payload))
            with suppress(OSError):
                await self.writer.drain()

    async def receive(self) -> Frame:
        try:
            kind, size = HEAD.unpack(await self.reader.readexactly(HEAD.size))
            if size > MAX_FRAME:
                raise SandboxError(f"the sandbox sent a frame of {size} bytes")
            return kind, await self.reader.readexactly(size)
        except (asyncio.IncompleteReadError, OSError):
            raise ConnectionLost("the connection to the sandbox was lost") from None

    async def close(self) -> None:
        self.writer.transport.abort()


def read_message(kind: bytes, payload: bytes) -> Message:
    """A failure inside is raised as the same OSError here."""
    try:
        fields = json.loads(payload) if kind == MESSAGE else None
    except ValueError:
        fields = None
    if not isinstance(fields, dict):
        raise SandboxError("the sandbox sent something other than a message")
    if "errno" not in fields:
        return fields
    if fields["errno"] is None:
        raise SandboxError(f"the supervisor failed: {fields['cause']}")
    raise OSError(fields["errno"], fields["cause"], fields["path"])
