"""A command on a pseudo-terminal."""

from typing import Literal

from forkyard.core.errors import BadInput
from forkyard.sandbox.channel import SandboxChannel, read_message
from forkyard.sandbox.inside.frames import CHUNK, DATA, MESSAGE

Signal = Literal["TERM", "KILL", "INT", "HUP", "QUIT"]


def size_of(rows: int, columns: int) -> list[int]:
    if not (0 < rows < 1 << 16 and 0 < columns < 1 << 16):
        raise BadInput(f"a terminal cannot have {rows} rows and {columns} columns")
    return [rows, columns]


class Terminal:
    def __init__(self, channel: SandboxChannel, pid: int) -> None:
        self._channel, self.pid = channel, pid
        self.exit_code: int | None = None  # minus N after signal N

    async def read(self) -> bytes:
        """The next output, or nothing once the command has ended and `exit_code` is set."""
        if self.exit_code is None:
            frame = await self._channel.receive()
            if frame[0] != MESSAGE:
                return frame[1]
            self.exit_code = read_message(*frame)["exit_code"]
        return b""

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), CHUNK):
            await self._channel.send(DATA, data[start : start + CHUNK])

    async def resize(self, rows: int, columns: int) -> None:
        await self._channel.tell(size=size_of(rows, columns))

    async def signal(self, name: Signal) -> None:
        """To the command's process group, and the one in the foreground."""
        await self._channel.tell(signal=name)
