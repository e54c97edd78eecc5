"""Watching a sandbox from outside, for as long as anything runs in it."""

import asyncio
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from forkyard.core.errors import SandboxError
from forkyard.sandbox.inside import linux


class MonitoredSandbox(Protocol):
    @property
    def proc(self) -> str:
        """The path of its /proc."""

    def busy(self) -> bool: ...

    def kill(self) -> None: ...

    async def disk_used(self) -> int: ...


class ResourceMonitor:
    """It kills every process if they stop a supervisor, which would hang its caller, or go on filling the disk."""

    def __init__(self, machine: MonitoredSandbox, folder: Path, limit: int) -> None:
        """`folder` is on the disk that the sandbox writes to, and `limit` is in bytes."""
        self.machine, self.folder, self.limit = machine, folder, limit
        self.used = 0
        self.free = self._free()
        self.measured = time.monotonic()
        self.watching: asyncio.Task[None] | None = None

    @property
    def full(self) -> bool:
        return self.used > self.limit

    def start(self) -> None:
        if self.watching is None or self.watching.done():
            self.watching = asyncio.create_task(self._watch())

    def stop(self) -> None:
        if self.watching:
            self.watching.cancel()

    async def measure(self) -> None:
        self.free = self._free()
        self.measured = time.monotonic()
        with suppress(SandboxError):
            self.used = await self.machine.disk_used()

    async def _watch(self) -> None:
        busy = True
        while busy:
            await asyncio.sleep(1)
            busy = self.machine.busy()
            before = self.used
            # Adding up files is slow, so it waits until the disk has lost enough room to matter.
            most_used = self.used + self.free - self._free()
            if most_used > self.limit / 2 or (busy and time.monotonic() - self.measured > 60):
                await self.measure()
            if busy and (self.used > before > self.limit or self.has_stopped("forkyard")):
                self.machine.kill()

    def _free(self) -> int:
        return shutil.disk_usage(self.folder).free

    def has_stopped(self, prefix: str) -> bool:
        """Whether a process whose name starts so is stopped."""
        with suppress(OSError):
            proc = self.machine.proc
            for pid, (_, name) in linux.processes(proc).items():
                if name.startswith(prefix) and f"({name}) T ".encode() in Path(proc, str(pid), "stat").read_bytes():
                    return True
        return False
