"""Running a web server on a loopback port of its own."""

import asyncio
import os
import re
import socket
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path

from forkyard.core.errors import AttemptError
from forkyard.processes.confinement import Starter, start_afresh, start_program

_LONGEST_SETTLING = 1  # seconds


@contextmanager
def claimed_port() -> Iterator[int]:
    """A free TCP port. Holding its UDP twin keeps other attempts from choosing it before the server has bound it."""
    with socket.socket(type=socket.SOCK_DGRAM) as claim:
        while True:
            with socket.create_server(("127.0.0.1", 0)) as free:
                port = free.getsockname()[1]
            with suppress(OSError):
                claim.bind(("127.0.0.1", port))
                break
        yield port


class WebServer(AsyncExitStack):
    """It ends when it is closed, along with all that it has started."""

    def __init__(self, port: int, starter: Starter = start_afresh) -> None:
        super().__init__()
        self._starter = starter
        self.port = port
        self.address = f"http://127.0.0.1:{port}"

    async def start(self, command: Sequence[str], folder: Path, variables: Mapping[str, str], timeout: float) -> None:
        """Returns once it listens."""
        try:
            self._program = await self.enter_async_context(
                start_program(command, folder, variables, None, self._starter)
            )
        except OSError as error:
            raise AttemptError(f"the server does not start: {command[0]}: {error.strerror}") from None
        self.process = self._program.process
        if await self._program.listens(self.port, timeout):
            return
        fault = f"ended with status {self.process.returncode}"
        if self.process.returncode is None:
            fault = f"did not listen on $PORT (127.0.0.1:{self.port}) in {timeout:g} seconds"
        raise AttemptError(
            f"the server {fault} while starting. The end of its log:\n{self.last_output() or '(nothing)'}"
        )

    def last_output(self) -> str:
        """In whole lines, as half of a secret could not be found and hidden."""
        output = re.sub(r" {9,}", " ", self._program.last_output(1 << 16))  # some loggers pad every line
        return output if len(output) <= 3000 else output[-3000:].partition("\n")[2]

    async def settle(self) -> None:
        """Frameworks answer first, and then commit, log a traceback or run background tasks."""
        members = list(_group(self.process.pid))
        deadline, quiet = time.monotonic() + _LONGEST_SETTLING, 0
        while quiet < 4 and time.monotonic() < deadline:
            await asyncio.sleep(0.003)
            quiet = 0 if any(map(_is_busy, members)) else quiet + 1


def _group(leader: int) -> Iterator[Path]:
    """The processes of a group, where Linux describes them."""
    for name in filter(str.isdecimal, os.listdir("/proc") if sys.platform == "linux" else ()):  # noqa: PTH208
        with suppress(OSError):
            if os.getpgid(int(name)) == leader:
                yield Path("/proc", name)


def _is_busy(process: Path) -> bool:
    """Whether one of its threads runs, or waits for a core or a disk."""
    try:
        states = [(thread / "stat").read_bytes().rpartition(b") ")[2][:1] for thread in (process / "task").iterdir()]
    except OSError:
        return process.exists()  # a thread has just ended
    return b"R" in states or b"D" in states
