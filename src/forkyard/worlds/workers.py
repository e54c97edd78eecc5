"""Reusable, killable processes for a world's own code, so that it never runs on the runner's event loop."""

import asyncio
import math
import os
import pickle
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from forkyard.core.errors import AttemptError, ForkyardError
from forkyard.core.text import redact

_LENGTH = struct.Struct("!Q")
_BASICS = ("PATH", "HOME", "LANG", "LC_ALL", "LC_CTYPE", "TMPDIR", "PYTHONPATH", "LD_LIBRARY_PATH")
START_TIMEOUT = 60
MAX_WORKERS = 32
_PATIENCE = 0.25  # seconds without any finished call, after which the busy workers are taken to be stuck or asleep


def minimal_environment(names: Sequence[str]) -> dict[str, str]:
    """All that a world's code gets, so that no production key reaches it by accident."""
    passed = {name: os.environ[name] for name in (*_BASICS, *names) if name in os.environ}
    if "PYTHONPATH" in passed:  # the worker starts in another folder
        passed["PYTHONPATH"] = os.pathsep.join(str(Path(p).absolute()) for p in passed["PYTHONPATH"].split(os.pathsep))
    return {"TZ": "UTC", "PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "PYTHONUNBUFFERED": "1", **passed}


async def round_trip(channel: socket.socket, message: object, timeout: float) -> Any:
    """Send a pickle after its length, and read the answer. Raises TimeoutError, or EOFError or OSError for a death."""
    data = pickle.dumps(message, 5)  # the other side may be another version of Python
    async with asyncio.timeout(timeout):
        await asyncio.get_running_loop().sock_sendall(channel, _LENGTH.pack(len(data)) + data)
        return pickle.loads(await _read(channel, *_LENGTH.unpack(await _read(channel, _LENGTH.size))))


async def _read(channel: socket.socket, size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        if not (part := await asyncio.get_running_loop().sock_recv(channel, min(size - len(data), 1 << 20))):
            raise EOFError
        data += part
    return data


class Recipe(NamedTuple):
    """How to start a worker. `build` is pickled, and makes the object whose methods are called."""

    build: Callable[[], object]
    folder: Path
    environment: Mapping[str, str]
    descriptors: Sequence[int] = ()


class _Worker:
    def __init__(self, recipe: Recipe) -> None:
        self.socket, theirs = socket.socketpair()
        self.socket.setblocking(False)
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                pass_fds=[theirs.fileno(), *recipe.descriptors],
                cwd=recipe.folder,
                env=recipe.environment,
                stdin=subprocess.DEVNULL,
                stdout=2,  # what a tool prints must not end up in --json output
                start_new_session=True,
            )

    async def ask(self, request: object, timeout: float, what: str) -> Any:
        """The answer, or the ForkyardError that stands for it. If this raises, the worker is no longer usable."""
        try:
            return await round_trip(self.socket, (timeout, request), timeout)
        except TimeoutError:
            raise AttemptError(f"{what} ran past its time limit of {timeout:g} seconds and was killed") from None
        except (EOFError, OSError):
            raise AttemptError(f"the worker process died in {what} (exit status {self.kill()})") from None

    def kill(self) -> int:
        if self.process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.socket.close()
        return self.process.wait()


class Workers:
    """Starts with one process, and adds more only while calls wait for busy ones."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.all: set[_Worker] = set()
        self.idle: asyncio.Queue[_Worker] = asyncio.Queue()
        self.last_progress = 0.0

    async def call(self, method: str, *arguments: object, timeout: float, what: str) -> Any:
        worker = await self._acquire()
        answer = await self._ask(worker, (method, arguments), timeout, what)
        self.last_progress = asyncio.get_running_loop().time()
        self.idle.put_nowait(worker)
        if isinstance(answer, ForkyardError):
            raise answer
        return answer

    async def _acquire(self) -> _Worker:
        loop = asyncio.get_running_loop()
        since = loop.time()
        while self.all:
            with suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE / 4):
                    return await self.idle.get()
            stuck = loop.time() - max(since, self.last_progress) > _PATIENCE
            if len(self.all) < (MAX_WORKERS if stuck else min(MAX_WORKERS, os.cpu_count() or 1)):
                break
        self.last_progress = loop.time()
        try:
            worker = _Worker(self.recipe)
        except OSError as error:
            raise AttemptError(f"a worker process could not be started: {error}") from None
        self.all.add(worker)
        if failure := await self._ask(worker, self.recipe.build, START_TIMEOUT, "loading the world's code"):
            self._drop(worker)
            raise failure
        return worker

    async def _ask(self, worker: _Worker, request: object, timeout: float, what: str) -> Any:
        try:
            return await worker.ask(request, timeout, what)
        except BaseException:
            self._drop(worker)
            raise

    def _drop(self, worker: _Worker) -> None:
        self.all.discard(worker)
        worker.kill()

    def close(self) -> None:
        for worker in list(self.all):
            self._drop(worker)


def _serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    stream = socket.socket(fileno=descriptor).makefile("rwb")
    target = None
    while header := stream.read(_LENGTH.size):
        timeout, request = pickle.loads(stream.read(*_LENGTH.unpack(header)))
        signal.alarm(math.ceil(timeout) + 2)  # ends a stuck worker even if the runner was killed meanwhile
        answer: object = None
        try:
            if target is None:
                target = request()
            else:
                answer = getattr(target, request[0])(*request[1])
        except ForkyardError as error:
            answer = type(error)(redact(str(error), os.environ))
        except Exception as error:
            answer = AttemptError(redact(f"{type(error).__name__}: {error}", os.environ))
        signal.alarm(0)
        data = pickle.dumps(answer)
        stream.write(_LENGTH.pack(len(data)) + data)
        stream.flush()


if __name__ == "__main__":
    with suppress(ConnectionError):
        _serve(int(sys.argv[1]))
