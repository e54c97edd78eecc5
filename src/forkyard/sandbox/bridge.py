"""The outer end of a bridge: each connection made inside becomes one to a single address out here."""

import asyncio
from contextlib import suppress

from forkyard.core.errors import ConnectionLost
from forkyard.sandbox.channel import SandboxChannel
from forkyard.sandbox.inside.frames import CHUNK, DATA, ERRORS


async def relay(channel: SandboxChannel, host: str, port: int) -> None:
    writers: dict[bytes, asyncio.StreamWriter] = {}
    answering: dict[bytes, asyncio.Task[None]] = {}

    async def answer(number: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError):
                while data := await reader.read(CHUNK):
                    await channel.send(DATA, number + data)
            await channel.send(ERRORS, number)
        finally:
            writer.close()
            del writers[number], answering[number]

    try:
        while True:
            kind, payload = await channel.receive()
            number, data = payload[:4], payload[4:]
            try:
                if kind == DATA and not data:
                    reader, writers[number] = await asyncio.open_connection(host, port)
                    answering[number] = asyncio.create_task(answer(number, reader, writers[number]))
                elif (writer := writers.get(number)) and data:
                    writer.write(data)
                    await writer.drain()
                elif writer:
                    writer.write_eof()
            except OSError:
                await channel.send(ERRORS, number)
    except ConnectionLost:
        pass
    finally:
        for task in list(answering.values()):
            task.cancel()
