"""Watching a sandbox from outside, for as long as anything runs in it."""

import asyncio
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from forkyard.core.errors import SandboxError
from forkyard.sandbox.inside import linux

if TYPE_CHECKING:
    from forkyard.sandbox.bubblewrap.machine import OverlayMachine


class ResourceMonitor:
    """It kills every process if they stop a supervisor, which would hang its caller, or go on filling the disk."""

    def __init__(self, machine: "OverlayMachine") -> None:
        self.machine, self.limit = machine, machine.card.spec.limits.disk_mb << 20
        self.used, self.free, self.measured = 0, self._free(), time.monotonic()
        self.watching: asyncio.Task[None] | None = None

    @property
    def full(self) -> bool:
        return self.used > self.limit

    def wake(self) -> None:
        if self.watching is None or self.watching.done():
            self.watching = asyncio.create_task(self._watch())

    def rest(self) -> None:
        if self.watching:
            self.watching.cancel()

    async def measure(self) -> None:
        self.free, self.measured = self._free(), time.monotonic()
        with suppress(SandboxError):
            self.used = await self.machine.disk_used()

    async def _watch(self) -> None:
        busy = True
        while busy:
            await asyncio.sleep(1)
            busy, before = self.machine.busy(), self.used
            # Adding up files is slow, so it waits until the disk has lost enough room to matter.
            if self.used + self.free - self._free() > self.limit / 2 or (
                busy and time.monotonic() - self.measured > 60
            ):
                await self.measure()
            if busy and (self.used > before > self.limit or self.has_stopped("forkyard")):
                self.machine.kill()

    def _free(self) -> int:
        return shutil.disk_usage(self.machine.layers.folder).free

    def has_stopped(self, prefix: str) -> bool:
        """Whether a process whose name starts so is stopped."""
        with suppress(OSError):
            proc = self.machine.proc
            for pid, (_, name) in linux.processes(proc).items():
                if name.startswith(prefix) and f"({name}) T ".encode() in Path(proc, str(pid), "stat").read_bytes():
                    return True
        return False
