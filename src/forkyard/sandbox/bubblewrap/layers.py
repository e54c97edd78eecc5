"""Overlay layers, each a folder that is removed once no sandbox stands on it."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from forkyard.core.errors import SandboxError
from forkyard.sandbox.programs import HERE, PYTHON, run_program

MAX_DEPTH = 16  # look-ups slow down with each layer, and a mount fails near 200


class Layers:
    def __init__(self, folder: Path, as_owner: Sequence[str]) -> None:
        self.folder, self.as_owner = folder, as_owner
        self.users = Counter[Path]()
        self.numbers = count()
        self.unused: list[Path] = []
        self.sweeping: asyncio.Task[None] | None = None

    def new_name(self) -> str:
        return str(next(self.numbers))

    def new(self) -> Path:
        layer = self.folder / self.new_name()
        layer.mkdir()
        for part in ("files", "work"):
            (layer / part).mkdir(mode=0o755)
        return layer

    def hold(self, layers: Sequence[Path]) -> list[Path]:
        self.users.update(layers)
        return list(layers)

    def drop(self, layers: Sequence[Path]) -> None:
        self.users.subtract(layers)
        for layer in (layer for layer in layers if not self.users[layer]):
            del self.users[layer]
            self.unused.append(layer)
        if self.unused and (self.sweeping is None or self.sweeping.done()):
            self.sweeping = asyncio.create_task(self._sweep())

    async def copy(self, source: Path, target: Path) -> None:
        try:
            await run_program(
                *self.as_owner, "env", "LC_ALL=C", "cp", "-aT", "--reflink=auto", source / "files", target / "files"
            )
        except SandboxError as error:  # a running process may remove a file on the way
            if not all(line.endswith("No such file or directory") for line in str(error).splitlines()):
                raise

    async def shallow(self, held: list[Path]) -> list[Path]:
        """The same files in few enough layers. The caller's hold passes to the result."""
        if len(held) <= MAX_DEPTH:
            return held
        flat = self.hold([self.new()])
        try:
            parts = [layer / "files" for layer in (*flat, *held)]
            await run_program(*self.as_owner, PYTHON, "-SEm", "inside.layers", "flatten", *parts, cwd=HERE)
        except BaseException:
            self.drop(flat)
            raise
        self.drop(held)
        return flat

    async def size(self, layers: Sequence[Path]) -> int:
        if not layers:
            return 0
        script = 'du -skc -- "$@" 2>/dev/null | tail -n 1'
        total = await run_program(*self.as_owner, "sh", "-c", script, "du", *(layer / "files" for layer in layers))
        return int(total.split()[0]) << 10

    async def _sweep(self) -> None:
        while self.unused:
            await asyncio.sleep(0.2)  # so that one program removes many
            some = self.unused[:1000]
            self.unused = self.unused[1000:]
            with suppress(SandboxError):
                await run_program(*self.as_owner, "rm", "-rf", "--", *some)
