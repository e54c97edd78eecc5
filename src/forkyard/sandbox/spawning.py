"""Starting a program in a session of its own, on descriptors that the caller has made."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

from forkyard.sandbox.guard import process_group


class Launch(NamedTuple):
    command: Sequence[str]
    folder: Path
    variables: Mapping[str, str]
    streams: Sequence[int]  # its standard input, output and error
    passed: Sequence[int] = ()  # other descriptors that it inherits


class Process(Protocol):
    @property
    def pid(self) -> int: ...

    @property
    def returncode(self) -> int | None: ...

    async def wait(self) -> int: ...


Spawn = Callable[[Launch], AbstractAsyncContextManager[Process]]


@asynccontextmanager
async def spawn(launch: Launch) -> AsyncIterator[Process]:
    """It ends with the block or with this process, along with all that it has started."""
    stdin, stdout, stderr = launch.streams
    process = await asyncio.create_subprocess_exec(
        *launch.command,
        cwd=launch.folder,
        env=launch.variables,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        pass_fds=launch.passed,
        start_new_session=True,
    )
    try:
        with process_group(process.pid):
            yield process
    finally:
        await process.wait()
