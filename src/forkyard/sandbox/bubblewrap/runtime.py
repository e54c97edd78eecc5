"""Opening the bubblewrap runtime."""

import asyncio
import resource
import shutil
import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from forkyard.core.errors import BadInput, SandboxError
from forkyard.sandbox.bubblewrap.machine import OverlayMachine
from forkyard.sandbox.bubblewrap.shared import SCRATCH, SharedResources
from forkyard.sandbox.machine import LocalRuntime, Machine
from forkyard.sandbox.programs import run_program
from forkyard.sandbox.spec import SandboxInfo

_INSTALL = "install bubblewrap 0.11 or newer (`apt install bubblewrap`, or conda-forge's)"


@asynccontextmanager
async def open_bubblewrap() -> AsyncIterator["Bubblewrap"]:
    if sys.platform != "linux":
        raise BadInput("it needs Linux")
    bwrap = shutil.which("bwrap")
    if not bwrap:
        raise BadInput(_INSTALL)
    if "--overlay-src" not in await run_program(bwrap, "--help"):
        raise BadInput(f"{bwrap} has no overlays; {_INSTALL}")
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # each sandbox holds two
    with ExitStack() as stack:
        shared = SharedResources(bwrap, stack)
        runtime = Bubblewrap(shared)
        try:
            await _try_out(runtime)
            yield runtime
        finally:
            await runtime.destroy_all()
            if shared.layers.sweeping:
                shared.layers.sweeping.cancel()
                await asyncio.wait([shared.layers.sweeping])


async def _try_out(runtime: "Bubblewrap") -> None:
    machine = await runtime.create(SandboxInfo())
    try:
        await (await machine.connect()).close()
    except SandboxError as error:
        raise BadInput(
            f"{error}. It needs Linux 5.11 or newer with user namespaces allowed, and {SCRATCH} or the temporary "
            "folder on a local file system that is not itself an overlay"
        ) from None
    await machine.destroy()


class Bubblewrap(LocalRuntime):
    name = "bubblewrap"

    def __init__(self, shared: SharedResources) -> None:
        super().__init__()
        self.shared = shared

    async def create(self, info: SandboxInfo) -> Machine:
        machine = OverlayMachine(self, self.shared, info)
        machine.begin()
        return machine
