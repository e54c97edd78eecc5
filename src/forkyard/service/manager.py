"""The sandboxes of each key: how many there may be, and how long they live."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Annotated
from weakref import WeakKeyDictionary

from fastapi import Depends, HTTPException
from starlette.requests import HTTPConnection

from forkyard.core.errors import BadInput, ForkyardError
from forkyard.sandbox.machine import Machine, Runtime
from forkyard.sandbox.spec import SandboxInfo, is_folder
from forkyard.service.settings import ServiceSettings


class SandboxManager:
    def __init__(self, runtime: Runtime, settings: ServiceSettings) -> None:
        self.runtime, self.settings = runtime, settings
        self.making: dict[tuple[str, str], asyncio.Task[Machine]] = {}
        self.renewed = WeakKeyDictionary[Machine, float]()

    def image(self, name: str) -> str:
        if name not in self.settings.images and is_folder(name):
            raise BadInput("a caller cannot name a folder of the service's machine; offer it with --image NAME=FOLDER")
        return self.settings.images.get(name) or name

    async def add(self, info: SandboxInfo, make: Callable[[SandboxInfo], Awaitable[Machine]]) -> Machine:
        """An id that exists gives that sandbox, so a request that is sent again makes no second one."""
        key = (info.owner, info.id)
        if key not in self.making:
            self.making[key] = asyncio.create_task(self._add(info, make))
            self.making[key].add_done_callback(lambda _: self.making.pop(key))
        machine = await asyncio.shield(self.making[key])
        if _must_match(machine.info) != _must_match(info):
            raise HTTPException(
                409, f"{info.id} is the id of a {machine.info.kind} with another image, network or source"
            )
        return machine

    async def _add(self, info: SandboxInfo, make: Callable[[SandboxInfo], Awaitable[Machine]]) -> Machine:
        known = {machine.info.id: machine for machine in await self.runtime.machines(info.owner)}
        if info.id in known and (await known[info.id].status())[0] != "failed":
            return known[info.id]
        failed = known.pop(info.id, None)
        if failed:
            await failed.destroy()
        queue = [id for owner, id in self.making if owner == info.owner]
        most = self.settings.max_sandboxes
        if len(known.keys() | queue[: queue.index(info.id)]) >= most:
            raise HTTPException(429, f"this key has its {most} sandboxes and snapshots; delete some")
        return await make(
            info.model_copy(update={"lease": min(info.lease or self.settings.lease, self.settings.lease)})
        )

    async def find(self, owner: str, id: str, kind: str = "sandbox") -> Machine:
        machine = await self.runtime.find(owner, id)
        if machine is None or machine.info.kind != kind:
            raise HTTPException(404, f"there is no {kind} {id}")
        await self.renew(machine)
        return machine

    async def renew(self, machine: Machine) -> None:
        now = time.monotonic()
        if now - self.renewed.get(machine, -1e9) > (machine.info.lease or 0) / 5:
            self.renewed[machine] = now
            with suppress(ForkyardError):
                await machine.renew()

    @asynccontextmanager
    async def holding(self, machine: Machine) -> AsyncIterator[None]:
        """A lease does not run out while a request is under way."""

        async def keep() -> None:
            while machine.info.lease:
                await asyncio.sleep(machine.info.lease / 4)
                await self.renew(machine)

        keeping = asyncio.create_task(keep())
        try:
            yield
        finally:
            keeping.cancel()


def _must_match(info: SandboxInfo) -> object:
    return info.kind, info.spec.image, info.spec.network, info.notes.get("source")


async def _owner(connection: HTTPConnection) -> str:
    return str(connection.scope["owner"])


async def _manager(connection: HTTPConnection) -> SandboxManager:
    manager = connection.app.state.manager
    if isinstance(manager, SandboxManager):
        return manager
    raise HTTPException(501, manager)  # why no runtime works


Owner = Annotated[str, Depends(_owner)]
Manager = Annotated[SandboxManager, Depends(_manager)]


def kind_of(connection: HTTPConnection) -> str:
    """What the route is about."""
    return "snapshot" if connection.scope["path"].startswith("/snapshots") else "sandbox"


async def _machine(connection: HTTPConnection, id: str) -> Machine:
    return await (await _manager(connection)).find(await _owner(connection), id, kind_of(connection))


async def _ready(connection: HTTPConnection, id: str) -> AsyncIterator[Machine]:
    manager = await _manager(connection)
    machine = await _machine(connection, id)
    async with manager.holding(machine):
        try:
            await asyncio.wait_for(machine.ready(), 15)
        except TimeoutError:
            raise HTTPException(400, f"the sandbox {id} is not ready") from None
        except ForkyardError as error:
            raise HTTPException(400 if "/files" in connection.scope["path"] else 404, str(error)) from None
        yield machine


Found = Annotated[Machine, Depends(_machine)]
Ready = Annotated[Machine, Depends(_ready)]
