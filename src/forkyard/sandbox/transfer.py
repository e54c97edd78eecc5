"""Moving content through a channel, in either direction."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable
from typing import Any

from forkyard.sandbox.channel import read_message
from forkyard.sandbox.inside.frames import DATA, MESSAGE, Frame
from forkyard.sandbox.machine import Machine


async def pull(machine: Machine, **request: Any) -> AsyncGenerator[Frame, None]:
    """The frames that answer a request. Use it under `aclosing`."""
    async with await machine.connect() as channel:
        await channel.tell(workdir=machine.info.spec.workdir, **request)
        while (frame := await channel.receive())[0] != MESSAGE or "done" not in read_message(*frame):
            yield frame


async def push(machine: Machine, frames: Iterable[Frame] | AsyncIterable[Frame], **request: Any) -> None:
    async with await machine.connect() as channel:
        await channel.tell(workdir=machine.info.spec.workdir, **request)
        answer = asyncio.create_task(channel.hear())  # a refusal comes before the content is through
        try:
            async for frame in frames if isinstance(frames, AsyncIterable) else _paced(frames):
                if answer.done():
                    break
                await channel.send(*frame)
            await channel.send(DATA, b"")
            await answer
        finally:
            answer.cancel()


async def _paced(frames: Iterable[Frame]) -> AsyncIterator[Frame]:
    for frame in frames:
        yield frame
        await asyncio.sleep(0)
