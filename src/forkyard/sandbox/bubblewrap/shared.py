"""What all sandboxes of one bubblewrap runtime use: a scratch folder, images, control groups and the launcher."""

import asyncio
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from forkyard.core.errors import BadInput
from forkyard.sandbox.bubblewrap import arguments
from forkyard.sandbox.bubblewrap.cgroups import Cgroups
from forkyard.sandbox.bubblewrap.images import VARIABLES, UnpackedImage, find_image
from forkyard.sandbox.bubblewrap.launcher import Launcher
from forkyard.sandbox.bubblewrap.layers import Layers
from forkyard.sandbox.guard import guard
from forkyard.sandbox.image_cache import ImageCache
from forkyard.sandbox.spec import HOST

SCRATCH = "FORKYARD_SCRATCH"
# The groups can go only once their processes have, which takes a moment after the launcher ends.
_CLEAN_UP = """folder=$1; shift
for group; do
  for try in 1 2 3 4 5 6 7 8 9; do rmdir "$group"/*/ "$group"; [ -d "$group" ] || break; sleep 0.$try; done
done
for try in 1 2 3; do rm -rf -- "$folder" && break; chmod -R u+rwx -- "$folder"; sleep 0.1; done"""


class SharedResources:
    """All of it is removed when `stack` closes."""

    def __init__(self, bwrap: str, stack: ExitStack) -> None:
        try:
            folder = Path(tempfile.mkdtemp(prefix="forkyard-", dir=os.environ.get(SCRATCH) or None)).resolve()
        except OSError as error:
            raise BadInput(f"{SCRATCH}: {error}") from None
        self.bwrap = bwrap
        self.cgroups = Cgroups(folder.name)
        stack.enter_context(guard(_CLEAN_UP, folder, *set(self.cgroups.homes.values())))
        self.base = folder / "base"
        arguments.make_base(self.base)
        arguments.make_host(folder / "host")
        self._host = UnpackedImage(folder / "host", VARIABLES | {"PATH": f"{VARIABLES['PATH']}:/.forkyard/bin"})
        self._images = ImageCache(lambda name: find_image(name, arguments.as_owner(bwrap)))
        self.layers = Layers(folder, arguments.as_owner(bwrap))
        self.starts = asyncio.Semaphore(4 * (os.cpu_count() or 1))
        self.launcher = Launcher(stack)

    async def image(self, name: str) -> UnpackedImage:
        return self._host if name == HOST else await self._images.get(name)
