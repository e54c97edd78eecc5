"""A process that loads something once, and forks a copy of itself for each attempt. Its other half is inside/."""

import asyncio
import json
import os
import socket
import subprocess
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO, Any

from forkyard.core.errors import AttemptError, PermanentError
from forkyard.core.text import redact
from forkyard.sandbox.guard import process_group
from forkyard.worlds.thinkingbox.inside.channel import ORDER
from forkyard.worlds.workers import round_trip

_LOG_TAIL = 2000


def inside(python: Path, **job: object) -> list[str]:
    """The command that does a job with inside/launch.py."""
    return [str(python), "-P", str(Path(__file__).parent / "inside" / "__main__.py"), json.dumps(job)]


class Link:
    """Messages to and from one process. Any failure is an AttemptError that ends with the last of its log."""

    def __init__(self, name: str, channel: socket.socket, log: IO[bytes]) -> None:
        self.name, self.channel, self.log = name, channel, log
        self.broken = False

    async def ask(self, message: object, timeout: float, doing: str) -> Any:
        if self.broken:
            raise AttemptError(f"{self.name} had already failed before {doing}")
        self.broken = True  # it stays so if this is cancelled part-way
        try:
            fault, answer = await round_trip(self.channel, message, timeout)
        except TimeoutError:
            fault = f"gave no answer in {timeout:.3g} seconds"
        except (EOFError, OSError):
            fault = "died"
        if fault:
            size = os.fstat(self.log.fileno()).st_size
            tail = os.pread(self.log.fileno(), _LOG_TAIL, max(0, size - _LOG_TAIL)).decode(errors="replace").strip()
            cause = f"{self.name} {fault} while {doing}. The end of its log:\n{tail or '(nothing)'}"
            raise AttemptError(redact(cause, os.environ))
        self.broken = False
        return answer


class Template:
    """Starts on first use. Its copies share its process group, so ending that leaves nothing behind."""

    def __init__(
        self, name: str, command: Sequence[str], folder: Path, variables: Mapping[str, str], timeout: float
    ) -> None:
        self.name, self.command, self.folder, self.variables, self.timeout = name, command, folder, variables, timeout
        self._stack, self._numbers = ExitStack(), count()
        self._loading: asyncio.Task[Any] | None = None

    def start(self) -> asyncio.Task[Any]:
        self._loading = self._loading or asyncio.create_task(self._load())
        return self._loading

    async def loaded(self) -> Any:
        """What the process said once it was ready."""
        return await asyncio.shield(self.start())

    async def _load(self) -> Any:
        try:
            link, theirs = self._link(self._stack)
            with theirs:
                process = subprocess.Popen(
                    self.command,
                    stdin=theirs.fileno(),
                    stdout=link.log,
                    stderr=link.log,
                    cwd=self.folder,
                    env=self.variables,
                    start_new_session=True,
                )
            self._stack.callback(process.wait)
            self._stack.enter_context(process_group(process.pid))
            greeting = await link.ask(None, self.timeout, "starting")
        except (OSError, AttemptError) as error:
            self._stack.close()
            cause = str(error) if isinstance(error, AttemptError) else f"{self.name} could not be started: {error}"
            raise PermanentError(cause) from None
        self._orders = link.channel
        self._orders.settimeout(self.timeout)
        return greeting

    def _link(self, stack: ExitStack | AsyncExitStack) -> tuple[Link, socket.socket]:
        log = stack.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        return Link(self.name, stack.enter_context(ours), log), theirs

    @asynccontextmanager
    async def fork(self) -> AsyncIterator[Link]:
        """A copy, which is killed when the block ends."""
        loading = self.start()
        await asyncio.shield(loading)
        async with AsyncExitStack() as stack:
            link, theirs = self._link(stack)
            orders, order = self._orders, ORDER.pack(next(self._numbers))
            try:
                with theirs:
                    socket.send_fds(orders, [order], [theirs.fileno(), link.log.fileno()])
            except OSError as error:
                if self._loading is loading:  # the next attempt loads it again
                    self._loading = None
                    self._stack.close()
                raise AttemptError(f"{self.name} could not be forked: {error}") from None
            try:
                yield link
            finally:
                with suppress(OSError):
                    orders.sendall(order)

    async def close(self) -> None:
        try:
            if self._loading:
                self._loading.cancel()
                await asyncio.gather(self._loading, return_exceptions=True)
        finally:
            self._stack.close()
