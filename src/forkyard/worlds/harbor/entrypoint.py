"""Starting an image's ENTRYPOINT, and waiting for its services to be up."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from forkyard.core.errors import AttemptError
from forkyard.sandbox.sandbox import Sandbox
from forkyard.sandbox.services import activity
from forkyard.worlds.harbor.prepare import PreparedTask
from forkyard.worlds.harbor.shell import tail

_REACHED = "forkyard: started"
_COMMAND = ("sh", "-c", f"echo {_REACHED}; sleep 2147483647")  # as in Harbor, it only keeps the container alive
_LONGEST = 120  # seconds to wait in all
_FOR_SLEEP, _FOR_SLEEP_AFTER_COMMAND = 30, 3  # and for a script that sleeps, which may do so for ever
_PAUSE = 0.1


@asynccontextmanager
async def entrypoint_running(box: Sandbox, prepared: PreparedTask, checked: bool = True) -> AsyncIterator[None]:
    """Its services are taken to be up when every process waits for input. If `checked`, its failure is an error."""
    if not prepared.entrypoint:
        yield
        return
    reached, shell = asyncio.Event(), prepared.entrypoint_shell

    def hear(stream: str, data: bytes) -> None:
        if _REACHED.encode() in data:
            reached.set()

    idle = len((await activity(box)).processes)
    running = asyncio.create_task(
        box.exec(
            [*prepared.entrypoint, *_COMMAND],
            cwd=shell.workdir,
            env=shell.env,
            user=shell.user,
            timeout=None,
            max_output=4096,
            on_output=hear,
        )
    )
    try:
        started, before = time.monotonic(), None
        while (waited := time.monotonic() - started) < _LONGEST:
            await asyncio.sleep(_PAUSE)
            now = await activity(box)
            has_begun = running.done() or reached.is_set()
            sleeps = now.sleeping and waited < (_FOR_SLEEP_AFTER_COMMAND if has_begun else _FOR_SLEEP)
            if not now.running and now.processes == before and (has_begun or len(now.processes) > idle) and not sleeps:
                break
            before = now.processes
        if checked and running.done() and (result := running.result()).exit_code:
            raise AttemptError(
                f"the task's ENTRYPOINT ended with exit status {result.exit_code}\n{tail(result)}".strip()
            )
        yield
    finally:
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)
