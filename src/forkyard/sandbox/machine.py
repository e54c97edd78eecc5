"""What a runtime provides. All else that a sandbox does is a request to the supervisor, and so the same everywhere."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, Protocol

from forkyard.core.errors import ForkyardError, SandboxError
from forkyard.sandbox.channel import SandboxChannel
from forkyard.sandbox.spec import SandboxInfo

Status = tuple[Literal["pending", "unschedulable", "ready", "failed"], str]  # with a remark


class Machine(Protocol):
    card: SandboxInfo

    async def ready(self) -> None:
        """Wait for it to have started. Raises BadInput for an image that cannot be had, or else SandboxError."""

    async def status(self) -> Status: ...

    async def connect(self) -> SandboxChannel:
        """To a free supervisor, whose greeting has been read."""

    async def fork(self, card: SandboxInfo) -> "Machine":
        """With this one's files as they are now. `card` has the same image, and may differ in all else."""

    async def renew(self) -> None:
        """Start the lease again."""

    async def disk_used(self) -> int | None:
        """The bytes that it has written, or None where the runtime enforces that limit itself."""

    async def destroy(self) -> None:
        """Doing it twice is harmless."""


class Runtime(Protocol):
    name: str

    async def create(self, card: SandboxInfo) -> Machine:
        """It returns at once, and the machine starts meanwhile."""

    async def find(self, owner: str, id: str) -> Machine | None: ...

    async def machines(self, owner: str) -> Sequence[Machine]: ...

    async def reap(self) -> None:
        """Destroy those whose lease has run out."""


class LocalMachine(ABC):
    """One that lives no longer than this process."""

    def __init__(self, runtime: "LocalRuntime", card: SandboxInfo) -> None:
        self.card, self._fleet, self.renewed, self.destroyed = card, runtime.fleet, time.monotonic(), False
        self._starting: asyncio.Task[None] | None = None
        self._ending: asyncio.Task[None] | None = None
        self._fleet[card.owner, card.id] = self

    @abstractmethod
    async def start(self) -> None: ...

    @abstractmethod
    async def release(self) -> None:
        """Free all that it holds, however far `start` came."""

    @abstractmethod
    async def connect(self) -> SandboxChannel: ...

    @abstractmethod
    async def fork(self, card: SandboxInfo) -> Machine: ...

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
            raise SandboxError(f"the sandbox {self.card.id} is closed")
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
        self.destroyed, self._ending = True, self._ending or asyncio.create_task(self._end())
        key = (self.card.owner, self.card.id)
        if self._fleet.get(key) is self:
            del self._fleet[key]
        await asyncio.shield(self._ending)

    async def _end(self) -> None:
        if self._starting:
            self._starting.cancel()
            await asyncio.wait([self._starting])
        await self.release()


class LocalRuntime:
    def __init__(self) -> None:
        self.fleet: dict[tuple[str, str], LocalMachine] = {}

    async def find(self, owner: str, id: str) -> Machine | None:
        return self.fleet.get((owner, id))

    async def machines(self, owner: str) -> Sequence[Machine]:
        return [machine for machine in self.fleet.values() if machine.card.owner == owner]

    async def reap(self) -> None:
        now = time.monotonic()
        expired = [m for m in self.fleet.values() if m.card.lease is not None and m.renewed + m.card.lease < now]
        await asyncio.gather(*(machine.destroy() for machine in expired))

    async def destroy_all(self) -> None:
        await asyncio.gather(*(machine.destroy() for machine in list(self.fleet.values())))
