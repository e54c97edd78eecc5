"""A process that loads something once, and forks a copy of itself for each attempt. Its other half is channel.py."""

import asyncio
import os
import pickle
import signal
import socket
import subprocess
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO, Any

from forkyard.core.errors import AttemptError, LimitReached, PermanentError
from forkyard.core.text import redact
from forkyard.processes.channel import COPY_NUMBER, LENGTH
from forkyard.sandbox.guard import process_group

_LOG_TAIL = 2000


async def _read(channel: socket.socket, size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        part = await asyncio.get_running_loop().sock_recv(channel, min(size - len(data), 1 << 20))
        if not part:
            raise EOFError
        data += part
    return data


class ProcessLink:
    """Messages to and from one process. Any failure is an AttemptError that ends with the last of its log."""

    def __init__(self, name: str, channel: socket.socket, log: IO[bytes] | None) -> None:
        self.name, self.channel, self.log = name, channel, log
        self.broken = False

    async def ask(self, message: object, timeout: float, doing: str) -> Any:
        if self.broken:
            raise AttemptError(f"{self.name} had already failed before {doing}")
        self.broken = True  # it stays so if this is cancelled part-way
        kind: type[AttemptError] = AttemptError
        data = pickle.dumps(message, 5)  # the other side may be another version of Python
        try:
            async with asyncio.timeout(timeout):
                await asyncio.get_running_loop().sock_sendall(self.channel, LENGTH.pack(len(data)) + data)
                (size,) = LENGTH.unpack(await _read(self.channel, LENGTH.size))
                fault, answer = pickle.loads(await _read(self.channel, size))
        except TimeoutError:
            fault = f"gave no answer in {timeout:.3g} seconds"
            kind = LimitReached
        except (EOFError, OSError):
            fault, kind = "died", LimitReached
        if fault:
            raise kind(redact(f"{self.name} {fault} while {doing}{self._last_words()}", os.environ))
        self.broken = False
        return answer

    def _last_words(self) -> str:
        if self.log is None:
            return ""
        size = os.fstat(self.log.fileno()).st_size
        tail = os.pread(self.log.fileno(), _LOG_TAIL, max(0, size - _LOG_TAIL)).decode(errors="replace").strip()
        return f". The end of its log:\n{tail or '(nothing)'}"


class ForkServer:
    """Starts on first use. Its copies share its process group, so ending that leaves nothing behind."""

    first_message: object = None  # sent to it as it starts
    descriptors: Sequence[int] = ()  # that it inherits
    logged = True  # otherwise its output goes to our standard error

    def __init__(
        self, name: str, command: Sequence[str], folder: Path, variables: Mapping[str, str], timeout: float
    ) -> None:
        self.name, self.command, self.folder, self.variables, self.timeout = name, command, folder, variables, timeout
        self._stack = ExitStack()
        self._numbers = count()
        self._loading: asyncio.Task[Any] | None = None

    def start(self) -> asyncio.Task[Any]:
        self._loading = self._loading or asyncio.create_task(self._load())
        return self._loading

    async def loaded(self) -> Any:
        """What the process said once it was ready."""
        return await asyncio.shield(self.start())

    async def _load(self) -> Any:
        """A failure is permanent, unless the process was killed: then the next use loads it again."""
        process = None
        try:
            link, theirs = self._link(self._stack)
            with theirs:
                process = subprocess.Popen(
                    self.command,
                    stdin=theirs.fileno(),
                    stdout=link.log or 2,
                    stderr=link.log or 2,
                    pass_fds=self.descriptors,
                    cwd=self.folder,
                    env=self.variables,
                    start_new_session=True,
                )
            self._stack.callback(process.wait)
            self._stack.enter_context(process_group(process.pid))
            greeting = await link.ask(self.first_message, self.timeout, "starting")
        except (OSError, AttemptError) as error:
            with suppress(subprocess.TimeoutExpired):
                if process and await asyncio.to_thread(process.wait, 1) in (-signal.SIGKILL, -signal.SIGTERM):
                    self._loading = None
            self._stack.close()
            cause = str(error) if isinstance(error, AttemptError) else f"{self.name} could not be started: {error}"
            raise (PermanentError if self._loading else AttemptError)(cause) from None
        self._control = link.channel
        self._control.settimeout(self.timeout)
        return greeting

    def _link(self, stack: ExitStack | AsyncExitStack) -> tuple[ProcessLink, socket.socket]:
        log = stack.enter_context(tempfile.TemporaryFile("a+b")) if self.logged else None  # noqa: SIM115
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        return ProcessLink(self.name, stack.enter_context(ours), log), theirs

    @asynccontextmanager
    async def fork(self) -> AsyncIterator[ProcessLink]:
        """A copy, which is killed when the block ends."""
        loading = self.start()
        await asyncio.shield(loading)
        async with AsyncExitStack() as stack:
            try:
                link, theirs = self._link(stack)
            except OSError as error:
                raise AttemptError(f"{self.name} could not be forked: {error}") from None
            control = self._control
            number = COPY_NUMBER.pack(next(self._numbers))
            try:
                with theirs:
                    socket.send_fds(control, [number], [theirs.fileno(), link.log.fileno() if link.log else 2])
            except OSError as error:
                if self._loading is loading:  # the next attempt loads it again
                    self._loading = None
                    self._stack.close()
                raise AttemptError(f"{self.name} could not be forked: {error}") from None
            try:
                yield link
            finally:
                with suppress(OSError):
                    control.sendall(number)

    async def close(self) -> None:
        try:
            if self._loading:
                self._loading.cancel()
                await asyncio.gather(self._loading, return_exceptions=True)
        finally:
            self._stack.close()
