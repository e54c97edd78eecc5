"""What a runtime provides. All else that a sandbox does is a request to the supervisor, and so the same everywhere."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal, Protocol, runtime_checkable

from forkyard.core.errors import ForkyardError, SandboxError
from forkyard.sandbox.channel import SandboxChannel
from forkyard.sandbox.spec import ImageSettings, SandboxInfo

Status = tuple[Literal["pending", "unschedulable", "ready", "failed"], str]  # with a remark


class Machine(Protocol):
    info: SandboxInfo

    async def ready(self) -> None:
        """Wait for it to have started. Raises BadInput for an image that cannot be had, or else SandboxError."""

    async def status(self) -> Status: ...

    async def connect(self) -> SandboxChannel:
        """To a free supervisor, whose greeting has been read."""

    async def fork(self, info: SandboxInfo) -> "Machine":
        """With this one's files as they are now. `info` has the same image, and may differ in all else."""

    async def renew(self) -> None:
        """Start the lease again."""

    async def disk_used(self) -> int | None:
        """The bytes that it has written, or None where the runtime enforces that limit itself."""

    async def destroy(self) -> None:
        """Doing it twice is harmless."""


@runtime_checkable
class MountsPaths(Protocol):
    """A machine that can show this computer's paths without copying them."""

    def mounted(self) -> Sequence[str]: ...


@runtime_checkable
class DescribesImage(Protocol):
    def image_settings(self) -> ImageSettings: ...


@runtime_checkable
class CachesSteps(Protocol):
    """A machine that keeps what the steps of a build do to its files, between runs."""

    async def version(self) -> str:
        """The same for two machines only if the same kept steps made their files from the same image."""

    def cached_step(self, key: str) -> AbstractAsyncContextManager[bool]:
        """True if that step was kept, and the files are now as it left them. Otherwise the block is the step."""


class Runtime(Protocol):
    name: str

    async def create(self, info: SandboxInfo) -> Machine:
        """It returns at once, and the machine starts meanwhile."""

    async def find(self, owner: str, id: str) -> Machine | None: ...

    async def machines(self, owner: str) -> Sequence[Machine]: ...

    async def reap(self) -> None:
        """Destroy those whose lease has run out."""


class LocalMachine(ABC):
    """One that lives no longer than this process."""

    def __init__(self, runtime: "LocalRuntime", info: SandboxInfo) -> None:
        self.runtime, self.info = runtime, info
        self.renewed = time.monotonic()
        self.destroyed = False
        self._starting: asyncio.Task[None] | None = None
        self._ending: asyncio.Task[None] | None = None
        self.runtime.open_machines[info.owner, info.id] = self

    @abstractmethod
    async def start(self) -> None: ...

    @abstractmethod
    async def release(self) -> None:
        """Free all that it holds, however far `start` came."""

    @abstractmethod
    async def connect(self) -> SandboxChannel: ...

    @abstractmethod
    async def fork(self, info: SandboxInfo) -> Machine: ...

    @abstractmethod
    async def disk_used(self) -> int | None: ...

    def begin(self) -> asyncio.Task[None]:
        if self._starting is None:
            self._starting = asyncio.create_task(self.start())
            self._starting.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._starting

    async def ready(self) -> None:
        if not self.destroyed and not self.begin().done():
            await asyncio.wait([self.begin()])
        if self.destroyed:
            raise SandboxError(f"the sandbox {self.info.id} is closed")
        self.begin().result()

    async def status(self) -> Status:
        starting = self.begin()
        if not starting.done():
            return "pending", ""
        try:
            await self.ready()
        except (ForkyardError, OSError):
            return "failed", "closed" if starting.cancelled() else str(starting.exception() or "closed")
        return "ready", ""

    async def renew(self) -> None:
        self.renewed = time.monotonic()

    async def destroy(self) -> None:
        self.destroyed = True
        if self._ending is None:
            self._ending = asyncio.create_task(self._end())
        key = (self.info.owner, self.info.id)
        if self.runtime.open_machines.get(key) is self:
            del self.runtime.open_machines[key]
        await asyncio.shield(self._ending)

    async def _end(self) -> None:
        if self._starting:
            self._starting.cancel()
            await asyncio.wait([self._starting])
        await self.release()


class LocalRuntime:
    def __init__(self) -> None:
        self.open_machines: dict[tuple[str, str], LocalMachine] = {}

    async def find(self, owner: str, id: str) -> Machine | None:
        return self.open_machines.get((owner, id))

    async def machines(self, owner: str) -> Sequence[Machine]:
        return [machine for machine in self.open_machines.values() if machine.info.owner == owner]

    async def reap(self) -> None:
        now = time.monotonic()
        expired = [
            m for m in self.open_machines.values() if m.info.lease is not None and m.renewed + m.info.lease < now
        ]
        await asyncio.gather(*(machine.destroy() for machine in expired))

    async def destroy_all(self) -> None:
        await asyncio.gather(*(machine.destroy() for machine in list(self.open_machines.values())))
