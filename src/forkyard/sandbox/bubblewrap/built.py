"""The layers that the steps of a build left, each an entry of the cache."""

import logging
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from forkyard.core.errors import SandboxError
from forkyard.core.records import digest
from forkyard.sandbox.bubblewrap import cache
from forkyard.sandbox.bubblewrap.owners import as_owner
from forkyard.sandbox.guard import cache_folder
from forkyard.sandbox.programs import run_program

log = logging.getLogger("forkyard")
_MOST = 100  # a mount fails near 200


@dataclass
class BuiltLayers:
    """A step that is made again may turn out otherwise. So each entry has a random version, which names the next."""

    entries: tuple[Path, ...] = ()
    version: str = ""  # of the last
    locks: cache.EntryLocks = field(default_factory=cache.EntryLocks)

    @property
    def full(self) -> bool:
        return len(self.entries) >= _MOST

    def copy(self) -> "BuiltLayers":
        return replace(self, locks=self.locks.copy())

    @asynccontextmanager
    async def adding(self, key: object) -> AsyncIterator[Path | None]:
        """The folder to move the layer into, or None if the cache has it."""
        entry = cache_folder() / cache.BUILDS / digest(key)
        await self.locks.use(entry)
        async with cache.making(entry) as folder:
            yield folder
        if entry.exists():
            self.entries, self.version = (*self.entries, entry), (entry / "version").read_text()
        for one in reversed(self.entries):  # so that a step goes before those that it stands on
            await self.locks.use(one)


async def move_layer(files: Path, folder: Path) -> bool:
    """It stays where it is if the cache's file system is full, or cannot hold a layer."""
    # Between file systems, mv would say nothing if it lost the attributes that mark a replaced folder.
    program = ["mv"] if files.stat().st_dev == folder.stat().st_dev else ["cp", "-a", "--preserve=xattr"]
    try:
        await run_program(*as_owner(), *program, "-T", "--", files, folder / "files")
    except SandboxError as error:
        log.warning("a step of the build is not kept in %s: %s", folder.parent, str(error).splitlines()[0])
        await cache.remove(folder / "files")
        return False
    (folder / "version").write_text(secrets.token_hex())
    return True
