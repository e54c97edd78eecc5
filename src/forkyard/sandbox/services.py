"""The services that run in a sandbox: what they listen on, and letting another sandbox reach them."""

import asyncio
import errno
from collections.abc import AsyncIterator, Container, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import NamedTuple

from forkyard.core.errors import ConnectionLost, SandboxError
from forkyard.sandbox.channel import SandboxChannel
from forkyard.sandbox.inside.frames import DATA, ERRORS, MESSAGE, Message
from forkyard.sandbox.sandbox import Sandbox

MOST = 64  # sockets that are relayed
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Activity(NamedTuple):
    network: str
    ports: list[tuple[str, int]]
    paths: list[str]
    processes: list[tuple[int, int]]  # each with the time that it has used
    running: bool
    sleeping: bool


async def activity(box: Sandbox) -> Activity:
    async with await box.machine.connect() as channel:
        await channel.tell(do="activity", workdir="/")
        answer = await channel.hear()
    return Activity(*(answer[name] for name in Activity._fields))


def sockets_to_relay(source: Activity, target: Activity, loopback: bool) -> list[Message]:
    """Those of the source that the target cannot reach. With `loopback`, none is opened to other machines."""

    def ports() -> Iterator[tuple[str, int]]:
        for host, port in source.ports:
            yield host, port
            if host == "::" and not any(number == port and ":" not in other for other, number in source.ports):
                yield "0.0.0.0", port  # such a socket takes both kinds of address

    if source.network == target.network:
        return [{"path": path} for path in source.paths if not path.startswith("\0")][:MOST]
    addresses = {(_LOOPBACK.get(host, host) if loopback else host, port) for host, port in ports()}
    found: list[Message] = [{"host": host, "port": port} for host, port in sorted(addresses)]
    return [*found, *({"path": path} for path in source.paths)][:MOST]


@asynccontextmanager
async def relaying(source: Sandbox, target: Sandbox, sockets: list[Message]) -> AsyncIterator[None]:
    """A connection to one of these addresses in `target` becomes one to the same address in `source`."""
    async with AsyncExitStack() as stack:
        for address in sockets:
            near = await stack.enter_async_context(await target.machine.connect())
            await near.tell(do="listen", workdir="/", **address)
            try:
                await near.hear()
            except OSError as error:
                if error.errno == errno.EADDRINUSE and "port" in address:
                    raise SandboxError(f"a program of this machine has the port {address['port']}") from None
                continue
            far = await stack.enter_async_context(await source.machine.connect())
            await far.tell(do="dial", workdir="/", **address)
            for passing in (_pass_on(near, far, (DATA, ERRORS, MESSAGE)), _pass_on(far, near, (DATA, ERRORS))):
                stack.callback(asyncio.create_task(passing).cancel)
        yield


async def _pass_on(source: SandboxChannel, target: SandboxChannel, kinds: Container[bytes]) -> None:
    with suppress(ConnectionLost, SandboxError):
        while (frame := await source.receive())[0] in kinds:
            await target.send(*frame)
    await target.close()
