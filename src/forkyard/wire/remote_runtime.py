"""A service as a runtime. Requests reach the supervisor through a WebSocket, so a remote sandbox is like any other."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, WebSocketException

from forkyard.core.errors import ConnectionLost, SandboxError
from forkyard.sandbox.channel import SandboxChannel
from forkyard.sandbox.inside.frames import MAX_FRAME, Frame
from forkyard.sandbox.machine import Status
from forkyard.sandbox.spec import SandboxInfo, Spec
from forkyard.wire.client import LEASE, Gone, ServiceClient, error_of
from forkyard.wire.schemas import NewCopy, NewSandbox, SandboxRecord


@asynccontextmanager
async def open_remote(address: str) -> AsyncIterator["RemoteRuntime"]:
    client = ServiceClient(address)
    runtime = RemoteRuntime(client)
    async with client.renewing(lambda: (machine.path for machine in runtime.own)):
        runtime.name = (await client.call("GET", "/resources"))["runtime"]
        try:
            yield runtime
        finally:
            await asyncio.gather(*(machine.destroy() for machine in list(runtime.own)))


class RemoteRuntime:
    def __init__(self, client: ServiceClient) -> None:
        self.client = client
        self.name = ""
        self.own = set[RemoteMachine]()

    async def create(self, info: SandboxInfo) -> "RemoteMachine":
        spec = info.spec.model_dump(exclude={"network", "env", "mounts"})  # each request carries the variables
        body = NewSandbox(sandbox_id=info.id, block_network=not info.spec.network, lease_seconds=LEASE, **spec)
        return await self.make(info, "/sandboxes", body)

    async def make(self, info: SandboxInfo, path: str, body: NewCopy) -> "RemoteMachine":
        machine = RemoteMachine(self, info)
        await self.client.make(path, body, lambda _: machine.destroy())
        self.own.add(machine)
        return machine

    async def find(self, owner: str, id: str) -> "RemoteMachine | None":
        return next((machine for machine in await self.machines(owner) if machine.info.id == id), None)

    async def machines(self, owner: str) -> Sequence["RemoteMachine"]:
        """Those of our key."""
        found = []
        for record in map(SandboxRecord.model_validate, (await self.client.call("GET", "/sandboxes"))["sandboxes"]):
            spec = Spec(network=not record.block_network, **record.model_dump(include={"image", "limits", "workdir"}))
            found.append(
                RemoteMachine(self, SandboxInfo(id=record.sandbox_id, spec=spec, created_at=record.created_at))
            )
        return found

    async def reap(self) -> None:
        """The service does."""


class RemoteMachine:
    def __init__(self, runtime: RemoteRuntime, info: SandboxInfo) -> None:
        self.runtime = runtime
        self.client = runtime.client
        self.info = info
        self.path = f"/{'sandboxes' if info.kind == 'sandbox' else 'snapshots'}/{info.id}"

    async def ready(self) -> None:
        record = await self._call("GET", "/wait")
        if not record["ready"]:
            raise error_of(record["error_kind"], SandboxError)(record["status_message"])

    async def status(self) -> Status:
        record = await self._call("GET", "")
        return record["status"], record["status_message"] or ""

    async def connect(self) -> SandboxChannel:
        address = f"ws{self.client.address[4:]}{self.path}/supervisor"
        headers = self.client.headers
        options: dict[str, Any] = {"max_size": MAX_FRAME, "compression": None, "ping_timeout": 2 * LEASE}
        options |= {"open_timeout": 120, "close_timeout": 1, "proxy": None if self.client.direct else True}
        try:
            return _Tunnel(await connect(address, additional_headers=headers, **options))
        except (OSError, WebSocketException) as error:
            await self.ready()  # for the cause
            raise SandboxError(f"the sandbox {self.info.id} cannot be reached: {error}") from None

    async def fork(self, info: SandboxInfo) -> "RemoteMachine":
        body = NewCopy(sandbox_id=info.id, block_network=not info.spec.network, lease_seconds=LEASE)
        try:
            return await self.runtime.make(
                info, f"{self.path}/{'fork' if info.kind == 'sandbox' else 'snapshots'}", body
            )
        except Gone as error:
            raise SandboxError(str(error)) from None

    async def renew(self) -> None:
        await self._call("POST", "/heartbeat")

    async def disk_used(self) -> None:
        """The service watches it."""

    async def destroy(self) -> None:
        self.runtime.own.discard(self)
        await self.client.delete(self.path)

    async def _call(self, method: str, route: str) -> Any:
        try:
            return await self.client.call(method, self.path + route)
        except Gone as error:
            raise SandboxError(str(error)) from None


class _Tunnel(SandboxChannel):
    """A binary message is a frame's kind and then its payload."""

    def __init__(self, socket: ClientConnection) -> None:
        self.socket = socket

    async def send(self, kind: bytes, payload: bytes) -> None:
        with suppress(ConnectionClosed):
            await self.socket.send(kind + payload)

    async def receive(self) -> Frame:
        try:
            data = await self.socket.recv(decode=False)
        except ConnectionClosed as closed:
            if closed.rcvd and closed.rcvd.code == 1000:
                raise ConnectionLost("the connection to the sandbox was lost") from None
            raise SandboxError("the connection to the service was lost") from None
        return data[:1], data[1:]

    async def close(self) -> None:
        self.socket.transport.abort()
