"""What all sandboxes of one bubblewrap runtime use: a scratch folder, images, control groups and the launcher."""

import asyncio
import os
import shlex
import tempfile
from contextlib import ExitStack
from pathlib import Path

from forkyard.core.errors import BadInput
from forkyard.sandbox.bubblewrap import arguments
from forkyard.sandbox.bubblewrap.cache import EntryLocks
from forkyard.sandbox.bubblewrap.cgroups import Cgroups
from forkyard.sandbox.bubblewrap.images import VARIABLES, UnpackedImage, find_image, version_of
from forkyard.sandbox.bubblewrap.launcher import Launcher
from forkyard.sandbox.bubblewrap.layers import Layers
from forkyard.sandbox.bubblewrap.owners import as_owner
from forkyard.sandbox.guard import guard
from forkyard.sandbox.spec import HOST, Spec

SCRATCH = "FORKYARD_SCRATCH"
# The groups can go only once their processes have, which takes a moment after the launcher ends.
_CLEAN_UP = """folder=$1; as_owner=$2; shift 2
for group; do
  for try in 1 2 3 4 5 6 7 8 9; do rmdir "$group"/*/ "$group"; [ -d "$group" ] || break; sleep 0.$try; done
done
for try in 1 2 3; do rm -rf -- "$folder" || eval "$as_owner" 'rm -rf -- "$folder"' && break; sleep 0.1; done"""


class SharedResources:
    """All of it is removed when `stack` closes."""

    def __init__(self, bwrap: str, stack: ExitStack) -> None:
        try:
            folder = Path(tempfile.mkdtemp(prefix="forkyard-", dir=os.environ.get(SCRATCH) or None)).resolve()
        except OSError as error:
            raise BadInput(f"{SCRATCH}: {error}") from None
        self.bwrap = bwrap
        self.cgroups = Cgroups(folder.name)
        stack.enter_context(guard(_CLEAN_UP, folder, shlex.join(as_owner()), *set(self.cgroups.homes.values())))
        self.base = folder / "base"
        arguments.make_base(self.base)
        arguments.make_host(folder / "host")
        self._host = UnpackedImage(folder / "host", VARIABLES | {"PATH": f"{VARIABLES['PATH']}:/.forkyard/bin"})
        self._versions: dict[Path, str] = {}
        self.layers = Layers(folder, as_owner())
        self.starts = asyncio.Semaphore(4 * (os.cpu_count() or 1))
        self.launcher = Launcher(stack)

    async def image(self, spec: Spec, locks: EntryLocks) -> UnpackedImage:
        return self._host if spec.image == HOST else await find_image(spec.image, spec.users, locks)

    async def version(self, name: str, image: UnpackedImage) -> str:
        if image.root not in self._versions:
            self._versions[image.root] = await asyncio.to_thread(version_of, name, image.root)
        return self._versions[image.root]
