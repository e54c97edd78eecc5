"""A Python program that has imported its libraries and waits to be forked. Its other half is inside/template.py.

The program first starts afresh twice, to show which installed libraries it imports. One is loaded ahead only if its
files, the variables that it reads and the values that it defines are those of the fresh starts. A module that touches
the attempt's surroundings as it loads, or keeps a thread or an open file, is left to each fork, with its importers.
"""

import asyncio
import json
import os
import signal
import socket
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from forkyard.sandbox.inside.descriptors import memfd_create
from forkyard.sandbox.spawning import Launch, Process

ROLE = "FORKYARD_WARMING"  # `template`, or the descriptor on which a fresh start is to record its imports
_LONGEST_LOADING = 120  # seconds


class Unfit(Exception):
    """Its forks would not be as good as new."""

    def __init__(self, cause: str, modules: Sequence[str] = ()) -> None:
        super().__init__(f"{' > '.join(modules) or 'the program'} {cause}")
        self.modules = modules  # to blame


class Template(ExitStack):
    """It ends, with its forks, when it is closed or this process ends."""

    arguments = 0  # how many of its command's last words a fork may change

    async def load(self, command: Sequence[str], folder: Path, variables: Mapping[str, str], job: object) -> None:
        loop, (ours, theirs) = asyncio.get_running_loop(), socket.socketpair()
        with theirs:
            try:
                process = subprocess.Popen(
                    command,
                    stdin=theirs.fileno(),
                    stdout=subprocess.PIPE,  # or its forks would take their own pipes for files
                    stderr=subprocess.STDOUT,
                    cwd=folder,
                    env={**variables, ROLE: "template"},
                    start_new_session=True,
                )
                self.enter_context(process)
            finally:
                self._control = self.enter_context(ours)
        self.callback(ours.shutdown, socket.SHUT_WR)  # a fork of this process may hold it too
        ours.setblocking(False)
        answer = b""
        try:
            async with asyncio.timeout(_LONGEST_LOADING):
                await loop.sock_sendall(ours, f"{json.dumps(job)}\n".encode())
                while not answer.endswith(b"\n"):
                    answer += await loop.sock_recv(ours, 1 << 16) or b'["has died", [], 0]\n'
        except BaseException:
            process.kill()
            raise
        cause, modules, self.arguments = json.loads(answer)
        if cause:
            raise Unfit(cause, modules)
        ours.settimeout(_LONGEST_LOADING)

    @asynccontextmanager
    async def fork(self, launch: Launch, changed: Mapping[str, str], control: int | None) -> AsyncIterator[Process]:
        """With the launch's arguments and streams, and these variables. Raises OSError if the template has died."""
        ours, theirs = socket.socketpair()
        with theirs:
            reader, writer = await asyncio.open_unix_connection(sock=ours)
            try:
                with os.fdopen(memfd_create("request"), "wb") as request:
                    os.pwrite(request.fileno(), json.dumps([launch.command, changed]).encode(), 0)
                    sent = [theirs.fileno(), request.fileno(), *launch.streams, *filter(None, [control])]
                    socket.send_fds(self._control, [b"f"], sent)
                theirs.close()
                pid = await reader.readline()
                if not pid:
                    raise ConnectionResetError("the template has died")
                fork = _Fork(int(pid), reader)
                try:
                    yield fork
                finally:
                    with suppress(OSError):
                        writer.write_eof()
                    await fork.wait()
                    await reader.read()  # until its whole session is killed, as it may hold locks
            finally:
                writer.close()


class _Fork:
    def __init__(self, pid: int, link: asyncio.StreamReader) -> None:
        self.pid = pid
        self.returncode: int | None = None
        self._ending = asyncio.create_task(self._status(link))

    async def _status(self, link: asyncio.StreamReader) -> int:
        line = await link.readline()
        if not line:  # the template has died
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
        self.returncode = int(line or -signal.SIGKILL)
        return self.returncode

    async def wait(self) -> int:
        return await asyncio.shield(self._ending)
