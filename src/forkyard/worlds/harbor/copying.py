"""COPY and ADD, from the task's folder or from another stage."""

import asyncio
import hashlib
import json
import posixpath
import re
import stat
import tarfile
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from glob import has_magic
from pathlib import Path
from typing import Protocol

from forkyard.sandbox import changes, transfer
from forkyard.sandbox.inside import trees
from forkyard.sandbox.inside.frames import MESSAGE, Frame, message
from forkyard.sandbox.machine import CachesSteps
from forkyard.sandbox.sandbox import Sandbox
from forkyard.worlds.harbor.context import sources
from forkyard.worlds.harbor.dockerfile import Instruction
from forkyard.worlds.harbor.shell import make_folder, tail

_ARCHIVE = "/.forkyard-archive"


class CopySource(Protocol):
    async def find(self, step: Instruction, pattern: str) -> dict[str, bool]:
        """The paths that match, and whether each is a folder."""

    def frames(self, path: str) -> AsyncGenerator[Frame, None]: ...

    async def version(self, paths: list[str]) -> str: ...


@dataclass
class ContextFiles:
    folder: Path

    async def find(self, step: Instruction, pattern: str) -> dict[str, bool]:
        return {str(path): path.is_dir() for path in sources(step, pattern, self.folder)}

    async def frames(self, path: str) -> AsyncGenerator[Frame, None]:
        for frame in trees.walk(path):
            yield frame
            await asyncio.sleep(0)

    async def version(self, paths: list[str]) -> str:
        """By names, modes and content, and not by times, which a new checkout changes."""
        content = hashlib.sha256()
        for path in paths:
            content.update(ascii(Path(path).relative_to(self.folder).as_posix()).encode())
            async for kind, data in self.frames(path):
                content.update(json.dumps(json.loads(data) | {"time": 0}).encode() if kind == MESSAGE else data)
        return content.hexdigest()


@dataclass
class StageFiles:
    box: Sandbox

    async def find(self, step: Instruction, pattern: str) -> dict[str, bool]:
        found = {"/": True}
        for part in filter(None, posixpath.normpath(f"/{pattern}").split("/")):
            folders, found = [path for path, is_folder in found.items() if is_folder], {}
            for folder in folders:
                entries = [one for one in await self.box.list(folder) if fnmatchcase(one.name, part)]
                found |= {posixpath.join(folder, one.name): one.type == "directory" for one in entries}
        if not found and not has_magic(pattern):
            raise step.error(f"{pattern} is not in {step.flag('from')}")
        return found

    def frames(self, path: str) -> AsyncGenerator[Frame, None]:
        return transfer.pull(self.box.machine, do="send_tree", path=path, owners=True)

    async def version(self, paths: list[str]) -> str:
        assert isinstance(self.box.machine, CachesSteps)
        return await self.box.machine.version()


@dataclass
class CopyStep:
    step: Instruction
    source: CopySource
    workdir: str
    variables: Mapping[str, str]
    _owner: tuple[int, int] | None = None
    _written: list[str] = field(default_factory=list)  # but for links, which chmod would follow

    async def version(self) -> str:
        return await self.source.version(list(await self._paths()))

    async def make(self, box: Sandbox) -> None:
        step, paths = self.step, await self._paths()
        given = step.words(self.variables)[-1]
        target = posixpath.normpath(posixpath.join(self.workdir, given))
        into = given.endswith("/") or posixpath.basename(given) in (".", "..") or await _is_folder(box, target)
        if len(paths) + len(step.heredocs) > 1 and not into and not all(paths.values()):
            raise step.error(f"{given} must end in / to take several files")
        if user := step.expand(step.flag("chown"), self.variables):
            uid, gid = await changes.owner(box, user)
            self._owner = uid, gid if ":" in user else uid
        if into or any(paths.values()):
            await _make_folder(box, target, self._owner)
        for heredoc in step.heredocs:
            text = heredoc.text if heredoc.literal else step.expand(heredoc.text, self.variables, quotes=False)
            place = posixpath.join(target, heredoc.name) if into else target
            await box.write(place, text)
            await self._put(box, StageFiles(box).frames(place), place)  # which gives it its owner
        for path, is_folder in paths.items():
            if step.name == "ADD" and not is_folder and Path(path).stat().st_size and tarfile.is_tarfile(path):
                await box.upload(path, _ARCHIVE)
                await make_folder(box, target)
                await self._run(box, "tar", "-xof", _ARCHIVE, "-C", target)
                await box.remove(_ARCHIVE)
            else:
                place = posixpath.join(target, posixpath.basename(path)) if into and not is_folder else target
                await self._put(box, self.source.frames(path), place)
        if (mode := step.expand(step.flag("chmod"), self.variables)) and self._written:
            for start in range(0, len(self._written), 500):
                await self._run(box, "chmod", mode, *self._written[start : start + 500])

    async def _paths(self) -> dict[str, bool]:
        found: dict[str, bool] = {}
        for pattern in self.step.words(self.variables)[:-1]:
            found |= {} if re.match(r"\d*<<", pattern) else await self.source.find(self.step, pattern)
        return found

    async def _put(self, box: Sandbox, frames: AsyncGenerator[Frame, None], place: str) -> None:
        async def owned() -> AsyncIterator[Frame]:
            async for kind, data in frames:
                if kind != MESSAGE:
                    yield kind, data
                    continue
                entry = json.loads(data) | ({"owner": self._owner} if self._owner else {})
                if stat.S_ISDIR(entry["mode"]) and not entry["path"]:  # only what is in a folder is copied
                    entry.pop("owner", None)
                elif not stat.S_ISLNK(entry["mode"]):
                    self._written.append(posixpath.normpath(posixpath.join(place, entry["path"])))
                yield message(**entry)

        async with aclosing(frames):
            await transfer.push(box.machine, owned(), do="take_tree", path=place, through_links=True)

    async def _run(self, box: Sandbox, *command: str) -> None:
        result = await box.exec(command, timeout=None)
        if result.exit_code:
            raise self.step.error(f"exit status {result.exit_code}\n{tail(result)}".strip())


async def make_owned_folder(box: Sandbox, path: str, user: str | None) -> None:
    """One that is there keeps its owner."""
    await _make_folder(box, path, await changes.owner(box, user) if user else None)


async def _make_folder(box: Sandbox, path: str, owner: tuple[int, int] | None) -> None:
    if not await _is_folder(box, path):
        entry = message(path="", mode=stat.S_IFDIR, **({"owner": owner} if owner else {}))
        await transfer.push(box.machine, [entry], do="take_tree", path=path)


async def _is_folder(box: Sandbox, path: str) -> bool:
    with suppress(OSError):
        await box.list(path)
        return True
    return False
