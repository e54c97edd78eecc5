"""Opening the bubblewrap runtime, and talking to its launcher."""

import asyncio
import json
import os
import resource
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from forkyard.core.errors import BadInput, SandboxError
from forkyard.sandbox.bubblewrap import arguments
from forkyard.sandbox.bubblewrap.cgroups import Cgroups
from forkyard.sandbox.bubblewrap.images import VARIABLES, UnpackedImage, find_image
from forkyard.sandbox.bubblewrap.layers import Layers
from forkyard.sandbox.bubblewrap.machine import OverlayMachine
from forkyard.sandbox.guard import guard
from forkyard.sandbox.machine import LocalRuntime, Machine
from forkyard.sandbox.programs import HERE, PYTHON, run_program
from forkyard.sandbox.spec import HOST, SandboxInfo

SCRATCH = "FORKYARD_SCRATCH"
_INSTALL = "install bubblewrap 0.11 or newer (`apt install bubblewrap`, or conda-forge's)"
# The groups can go only once their processes have, which takes a moment after the launcher ends.
_CLEAN_UP = """folder=$1; shift
for group; do
  for try in 1 2 3 4 5 6 7 8 9; do rmdir "$group"/*/ "$group"; [ -d "$group" ] || break; sleep 0.$try; done
done
for try in 1 2 3; do rm -rf -- "$folder" && break; chmod -R u+rwx -- "$folder"; sleep 0.1; done"""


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
        runtime = Bubblewrap(bwrap, stack)
        try:
            await _try_out(runtime)
            yield runtime
        finally:
            await runtime.destroy_all()
            if runtime.layers.sweeping:
                runtime.layers.sweeping.cancel()
                await asyncio.wait([runtime.layers.sweeping])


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

    def __init__(self, bwrap: str, stack: ExitStack) -> None:
        super().__init__()
        try:
            folder = Path(tempfile.mkdtemp(prefix="forkyard-", dir=os.environ.get(SCRATCH) or None)).resolve()
        except OSError as error:
            raise BadInput(f"{SCRATCH}: {error}") from None
        self.bwrap, self.base, self.cgroups = bwrap, folder / "base", Cgroups(folder.name)
        stack.enter_context(guard(_CLEAN_UP, folder, *set(self.cgroups.homes.values())))
        arguments.make_base(self.base)
        arguments.make_host(folder / "host")
        self.host = UnpackedImage(folder / "host", VARIABLES | {"PATH": f"{VARIABLES['PATH']}:/.forkyard/bin"})
        self.layers = Layers(folder, arguments.as_owner(bwrap))
        self.images: dict[str, asyncio.Task[UnpackedImage]] = {}
        self.starts = asyncio.Semaphore(4 * (os.cpu_count() or 1))
        self.orders, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            launcher = subprocess.Popen(
                ["forkyard", "-SBm", "inside.launcher"],  # so that `pkill -f python` in a sandbox spares it
                executable=PYTHON,
                cwd=HERE,
                env={"PYTHONHOME": f"{sys.base_prefix}:{sys.base_exec_prefix}", "PYTHONUTF8": "1"}
                | {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        stack.callback(launcher.wait)
        stack.enter_context(self.orders).setblocking(False)
        stack.callback(self.orders.shutdown, socket.SHUT_RDWR)  # a forked child of ours may hold it open

    async def create(self, card: SandboxInfo) -> Machine:
        machine = OverlayMachine(self, card)
        machine.begin()
        return machine

    async def image(self, name: str) -> UnpackedImage:
        if name == HOST:
            return self.host
        if name not in self.images:
            self.images[name] = asyncio.create_task(find_image(name, arguments.as_owner(self.bwrap)))
        try:
            return await asyncio.shield(self.images[name])
        except Exception:
            self.images.pop(name, None)
            raise

    async def order(self, order: dict[str, Any], *descriptors: int) -> socket.socket:
        """Have the launcher start something, and give our end of a socket to it."""
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        with theirs:
            while True:
                try:
                    socket.send_fds(self.orders, [json.dumps(order).encode()], [theirs.fileno(), *descriptors])
                    return ours
                except BlockingIOError:
                    await asyncio.sleep(0.005)
                except OSError as error:
                    ours.close()
                    raise SandboxError(f"the sandbox launcher cannot be reached: {error}") from None
