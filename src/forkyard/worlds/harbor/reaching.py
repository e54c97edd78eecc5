"""Letting the tests, in their copy of the sandbox, reach the services that run in the agent's."""

import asyncio
import fcntl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from forkyard.sandbox.guard import cache_folder
from forkyard.sandbox.running import undisturbed
from forkyard.sandbox.sandbox import Sandbox
from forkyard.sandbox.services import activity, relaying, sockets_to_relay


async def has_services(box: Sandbox) -> bool:
    seen = await undisturbed(box.machine, lambda: activity(box))
    return bool(seen.ports or seen.paths)


@asynccontextmanager
async def reaching(copy: Sandbox, live: Sandbox) -> AsyncIterator[None]:
    """Only bytes pass between the two, so the services can touch neither the tests nor the reward."""
    sockets = []
    theirs = await undisturbed(live.machine, lambda: activity(live))
    if theirs.ports or theirs.paths:
        sockets = sockets_to_relay(theirs, await activity(copy), loopback=copy.spec.network)
    async with AsyncExitStack() as stack:
        if copy.spec.network:
            await stack.enter_async_context(_loopback(alone=any("port" in one for one in sockets)))
        await stack.enter_async_context(relaying(live, copy, sockets))
        yield


@asynccontextmanager
async def _loopback(alone: bool) -> AsyncIterator[None]:
    """Tests that have the network may share this machine's, where they would find another attempt's services."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    with (cache_folder() / "loopback.lock").open("a") as file:
        while True:
            try:
                fcntl.flock(file, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                await asyncio.sleep(0.05)
        yield
