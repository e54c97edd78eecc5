"""Killable processes for a world's own code, so that it never runs on the runner's event loop."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from forkyard.core.errors import AttemptError, ForkyardError, LimitReached
from forkyard.processes.forks import ForkServer, ProcessLink

MAX_WORKERS = 32
_PATIENCE = 0.25  # seconds without any finished call, after which the busy workers are taken to be stuck or asleep


class Worker(AsyncExitStack):
    """A fork of a template that runs serving.py. It ends when it is closed."""

    link: ProcessLink
    _pid = 0

    async def start(self, template: ForkServer, build: Callable[[], object]) -> None:
        """`build` is pickled, and makes the object whose methods are called."""
        self.link = await self.enter_async_context(template.fork())
        try:
            self._pid = await self._ask(None, template.timeout, "starting")
            await self._ask(build, template.timeout, "loading the world's code")
        except LimitReached as error:  # no call caused it
            raise AttemptError(str(error)) from None

    async def call(self, method: str, *arguments: object, timeout: float, doing: str) -> Any:
        return await self._ask((method, arguments), timeout, doing)

    async def _ask(self, request: object, timeout: float, doing: str) -> Any:
        try:
            answer = await self.link.ask(request, timeout, doing)
        except LimitReached as error:
            raise LimitReached(f"{error}{self._exit_status()}") from None
        if isinstance(answer, ForkyardError):
            raise answer
        return answer

    def _exit_status(self) -> str:
        """Its template reaps it only once it is closed. Until then, Linux shows how it ended."""
        with suppress(OSError, ValueError):
            status = int(Path(f"/proc/{self._pid}/stat").read_text().split()[-1])
            if status:
                return f" (exit status {os.waitstatus_to_exitcode(status)})"
        return ""


class Workers:
    """Starts with one worker, and adds more only while calls wait for busy ones."""

    def __init__(self, template: ForkServer, build: Callable[[], object]) -> None:
        self.template, self.build = template, build
        self.all: set[Worker] = set()
        self.idle: asyncio.Queue[Worker] = asyncio.Queue()
        self.last_progress = 0.0

    @asynccontextmanager
    async def borrow(self) -> AsyncIterator[Worker]:
        worker = await self._acquire()
        try:
            yield worker
        except BaseException:
            await self._drop(worker)
            raise
        self.last_progress = asyncio.get_running_loop().time()
        if worker in self.all:
            self.idle.put_nowait(worker)

    def give_away(self, worker: Worker) -> Worker:
        """A borrowed one, which the caller must then close."""
        self.all.discard(worker)
        return worker

    async def _acquire(self) -> Worker:
        if not self.idle.empty():
            return self.idle.get_nowait()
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
        worker = Worker()
        self.all.add(worker)
        try:
            await worker.start(self.template, self.build)
        except BaseException:
            await self._drop(worker)
            raise
        return worker

    async def _drop(self, worker: Worker) -> None:
        self.all.discard(worker)
        await worker.aclose()

    async def close(self) -> None:
        for worker in list(self.all):
            await self._drop(worker)
