"""An agent's own time in one attempt. A thread counts it, since an agent may hold up the event loop itself."""

import asyncio
import ctypes
import signal
import sys
import threading
import time
import types
from collections.abc import Callable, Coroutine, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from traceback import walk_stack
from types import FrameType
from typing import Any

from forkyard.agents.requests import around_requests, in_a_client
from forkyard.core.errors import EpisodeOver

PATIENCE = 10  # waiting for its own requests may take this many times the limit

current: ContextVar["AgentClock"] = ContextVar("clock")
_running: set["AgentClock"] = set()
expired = threading.Event()  # some agent ran out of time, and its threads may keep the process from ending
_watchdog: threading.Thread | None = None
_hurry = threading.Event()


class AgentClock:
    """It samples what the agent is doing, twenty times within the limit and at least once a second."""

    def __init__(self, limit: float) -> None:
        self.limit, self.tick = limit, min(1, limit / 20)
        self.own = self.unanswered = 0.0  # seconds; the second were spent in an HTTP client of its own
        self.starting = False  # while a harness starts up
        self.grace = 1.0  # seconds for cleaning up, once it is cancelled
        self.thread: threading.Thread | None = None  # of an agent that has one
        self._waits = self._cancels = 0
        self._requests: list[None] = []  # one for each that is under way, on any thread
        self._work: Any = None

    @property
    def expired(self) -> bool:
        return self.own >= self.limit or self.unanswered >= self.limit * PATIENCE

    @contextmanager
    def running(self, expire: Callable[[], None]) -> Iterator[None]:
        """Past the limit, `expire` is called on the event loop and the block is cancelled."""
        self._expire = expire
        task = asyncio.current_task()
        assert task
        self._task, self._loop_thread, self._counted = task, threading.current_thread(), time.monotonic()
        token = current.set(self)
        _running.add(self)
        _watch(self.tick)
        try:
            yield
        except asyncio.CancelledError:
            if not self._cancels or task.cancelling() > self._cancels:
                raise
        finally:
            _running.discard(self)
            del self._expire
            self._work = None
            if self.expired:
                expired.set()
            current.reset(token)
            for _ in range(self._cancels):
                task.uncancel()

    @types.coroutine
    def drive(self, work: Coroutine[Any, Any, None]) -> Generator[Any, Any, None]:
        """As `await work`, but one that swallows its cancellation is never woken again."""
        self._work = work
        wake: Callable[[], Any] = partial(work.send, None)
        while True:
            try:
                awaited = wake()
            except StopIteration:
                return
            try:
                wake = partial(work.send, (yield awaited))
            except BaseException as error:
                if self._cancels > 1:
                    ctypes.pythonapi.Py_IncRef(ctypes.py_object(work))  # collecting it would wake it too
                    raise
                wake = partial(work.throw, error)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """For the world, the user or the model."""
        self._waits += 1
        try:
            yield
        finally:
            self._waits -= 1

    def _count(self, now: float, frames: dict[int, FrameType], busy: set[asyncio.Task[Any]]) -> None:
        """On the watchdog's thread. `busy` are the agents' tasks that have their event loop at this moment."""
        seconds, self._counted = min(now - self._counted, 2 * self.tick), now
        on_thread = self.thread is not None and self.thread.is_alive()
        has_loop = self._task in busy
        held_up = not (on_thread or has_loop) and any(task.get_loop() is self._task.get_loop() for task in busy)
        if self._waits or self.starting or held_up:
            return
        thread = self.thread if on_thread else self._loop_thread if has_loop else None
        top = thread and frames.get(thread.ident or 0)
        stack = (frame for frame, _ in walk_stack(top)) if top else _awaited(self._work)
        if self._requests or in_a_client(stack):
            self.unanswered += seconds
        else:
            self.own += seconds
        if self.expired:
            with suppress(RuntimeError):  # its loop has closed
                self._task.get_loop().call_soon_threadsafe(self._stop)
            if has_loop and signal.getsignal(signal.SIGURG) is _interrupt:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)

    def _stop(self) -> None:
        if self in _running and not self._waits and not (self._cancels and self._cleaning_up()):
            self._expire()
            self._cancels, self._cancelled_at = self._cancels + 1, time.monotonic()
            self._task.cancel()
            self._task.get_loop().set_default_executor(ThreadPoolExecutor())  # the loop would wait for the old one

    def _cleaning_up(self) -> bool:
        """One that is still running after this long has swallowed its cancellation."""
        return time.monotonic() - self._cancelled_at < self.grace


def watch_requests() -> None:
    """For agents with clients of their own."""
    around_requests(_requesting)


@contextmanager
def _requesting() -> Iterator[None]:
    clock = current.get(None)
    requests = clock._requests if clock else []
    requests.append(None)
    try:
        yield
    finally:
        requests.pop()


def _awaited(work: Any) -> Iterator[FrameType]:
    while frame := getattr(work, "cr_frame", None):
        yield frame
        work = work.cr_await


def _interrupt(number: int, frame: FrameType | None) -> None:
    """Stops an async agent that never gives the event loop back."""
    clock = current.get(None)
    if clock in _running and clock and clock.expired and not clock._waits and asyncio.current_task() is clock._task:
        clock._expire()
        raise EpisodeOver


def _watch(tick: float) -> None:
    global _watchdog
    if _watchdog is None or not _watchdog.is_alive():
        _watchdog = threading.Thread(target=_keep_time, name="forkyard-clock", daemon=True)
        _watchdog.start()
    if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGURG) is signal.SIG_DFL:
        signal.signal(signal.SIGURG, _interrupt)
    if tick < 1:
        _hurry.set()


def _keep_time() -> None:
    while True:
        _hurry.wait(min((clock.tick for clock in _running.copy()), default=1))
        _hurry.clear()
        clocks, now, frames = _running.copy(), time.monotonic(), sys._current_frames()
        busy = {clock._task for clock in clocks if asyncio.current_task(clock._task.get_loop()) is clock._task}
        if any(clock.thread for clock in clocks):
            watch_requests()
        for clock in clocks:
            clock._count(now, frames, busy)
        del clocks, frames, busy
