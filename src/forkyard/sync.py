"""Sandboxes and worlds, local or served, for code that is not async. Their event loop runs on a thread."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from functools import partial, wraps
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from anyio.from_thread import BlockingPortal, start_blocking_portal

from forkyard.core import protocols
from forkyard.core.episodes import Briefing, Exchange
from forkyard.core.tasks import Task
from forkyard.rollout import by_hand
from forkyard.sandbox import sandbox, terminal
from forkyard.wire import sandboxes

__all__ = ["Instance", "Sandbox", "Sandboxes", "Snapshot", "Terminal", "World", "open_sandboxes", "open_world"]
P = ParamSpec("P")
R = TypeVar("R")
Inner = TypeVar("Inner")


class _Blocking(Generic[Inner]):
    def __init__(self, portal: BlockingPortal, inner: Inner) -> None:
        self._portal, self._inner = portal, inner


async def _cancellable(work: Callable[[], Coroutine[Any, Any, R]]) -> R:
    """In a task of its own, which is cancelled once. anyio would go on cancelling it while it cleans up."""
    task = asyncio.create_task(work())
    try:
        return await asyncio.shield(task)
    finally:
        task.cancel()


def _same(portal: BlockingPortal, value: R) -> R:
    return value


def _call(method: Callable[Concatenate[Any, P], Awaitable[R]]) -> Callable[Concatenate[Any, P], R]:
    return _making(method, _same)


def _making(
    method: Callable[Concatenate[Any, P], Awaitable[Inner]], wrap: Callable[[BlockingPortal, Inner], R]
) -> Callable[Concatenate[Any, P], R]:
    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        work = self._portal.start_task_soon(
            _cancellable, partial(getattr(self._inner, method.__name__), *args, **kwargs)
        )
        try:
            return wrap(self._portal, work.result())
        finally:
            work.cancel()  # after Ctrl-C

    return call


def _block(
    method: Callable[Concatenate[Any, P], AbstractAsyncContextManager[Inner]],
    wrap: Callable[[BlockingPortal, Inner], R],
) -> Callable[Concatenate[Any, P], AbstractContextManager[R]]:
    @contextmanager
    @wraps(method)
    def block(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[R]:
        with self._portal.wrap_async_context_manager(getattr(self._inner, method.__name__)(*args, **kwargs)) as value:
            yield wrap(self._portal, value)

    return block


class Terminal(_Blocking[terminal.Terminal]):
    read = _call(terminal.Terminal.read)
    write = _call(terminal.Terminal.write)
    resize = _call(terminal.Terminal.resize)
    signal = _call(terminal.Terminal.signal)

    @property
    def exit_code(self) -> int | None:
        return self._inner.exit_code


def _sandbox(portal: BlockingPortal, inner: sandbox.Sandbox) -> "Sandbox":
    """Snapshot needs it before that class exists."""
    return Sandbox(portal, inner)


class Snapshot(_Blocking[sandbox.Snapshot]):
    close = _call(sandbox.Snapshot.close)
    fork = _making(sandbox.Snapshot.fork, _sandbox)

    @property
    def id(self) -> str:
        return self._inner.id

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Sandbox(Snapshot):
    exec = _call(sandbox.Sandbox.exec)
    apply_patch = _call(sandbox.Sandbox.apply_patch)
    read = _call(sandbox.Sandbox.read)
    write = _call(sandbox.Sandbox.write)
    list = _call(sandbox.Sandbox.list)
    remove = _call(sandbox.Sandbox.remove)
    upload = _call(sandbox.Sandbox.upload)
    download = _call(sandbox.Sandbox.download)
    snapshot = _making(sandbox.Sandbox.snapshot, Snapshot)
    terminal = _block(sandbox.Sandbox.terminal, Terminal)
    bridge = _block(sandbox.Sandbox.bridge, _same)


class Sandboxes(_Blocking[sandbox.Sandboxes]):
    create = _making(sandbox.Sandboxes.create, Sandbox)


class Instance(_Blocking[protocols.Instance]):
    step = _call(protocols.Instance.step)
    grade = _call(protocols.Instance.grade)

    @property
    def briefing(self) -> Briefing:
        return self._inner.briefing

    @property
    def history(self) -> Sequence[Exchange]:
        return self._inner.history

    @contextmanager
    def fork(self) -> Iterator["Instance"]:
        with self._portal.wrap_async_context_manager(self._portal.call(self._inner.fork)) as instance:
            yield Instance(self._portal, instance)


class World(_Blocking[protocols.World]):
    open = _block(protocols.World.open, Instance)

    @property
    def tasks(self) -> Sequence[Task]:
        return self._inner.tasks


@contextmanager
def open_sandboxes(where: str | None = None) -> Iterator[Sandboxes]:
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(sandboxes.open_sandboxes(where)) as opened,
    ):
        yield Sandboxes(portal, opened)


@contextmanager
def open_world(name: str | Path, options: Mapping[str, str] | None = None, **players: Any) -> Iterator[World]:
    """`players` are the `user_model`, `judge_model` and `layers` of `forkyard.open_world`."""
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(by_hand.open_world(name, options, **players)) as world,
    ):
        yield World(portal, world)
