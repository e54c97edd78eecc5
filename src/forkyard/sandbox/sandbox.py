"""A sandbox, on whichever runtime or service it lives."""

import asyncio
import errno
import math
import os
import re
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import ValidationError

from forkyard.core.errors import BadInput
from forkyard.core.records import explain
from forkyard.core.text import encodable
from forkyard.sandbox import running, transfer
from forkyard.sandbox.bridge import relay
from forkyard.sandbox.inside import trees
from forkyard.sandbox.inside.frames import CHUNK, DATA, Message
from forkyard.sandbox.machine import Machine, MountsPaths, Runtime
from forkyard.sandbox.running import MAX_OUTPUT, CommandSpec, OnOutput
from forkyard.sandbox.spec import HOST, CommandResult, FileEntry, Limits, SandboxInfo, Spec
from forkyard.sandbox.terminal import Terminal, size_of

MAX_READ, MAX_STDIN = 256 << 20, 8 << 20
APPLY_PATCH = "if command -v git >/dev/null; then git apply --whitespace=nowarn -; else patch -p1; fi"


class Snapshot:
    """A sandbox's files, kept to start others from."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    @property
    def id(self) -> str:
        return self.machine.info.id

    @property
    def spec(self) -> Spec:
        return self.machine.info.spec

    async def fork(self, network: bool | None = None, mounts: Sequence[str] = ()) -> "Sandbox":
        """A sandbox with these files and no process. Neither can affect the other."""
        spec = self.spec if network is None else self.spec.model_copy(update={"network": network})
        spec = spec.model_copy(update={"mounts": (*spec.mounts, *mounts)})
        return await _with_mounts(await self._copy(SandboxInfo(spec=spec, owner=self.machine.info.owner)), mounts)

    async def close(self) -> None:
        await self.machine.destroy()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _copy(self, info: SandboxInfo) -> Machine:
        return await _started(await self.machine.fork(info))


class Sandbox(Snapshot):
    """A relative path starts at the working folder. A file that is missing or of the wrong kind raises OSError."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self._services: dict[str, str] = {}

    async def snapshot(self, limits: Limits | None = None) -> Snapshot:
        """`limits` are those of its forks, by default this one's."""
        spec = self.spec.model_copy(update={"limits": limits or self.spec.limits})
        return Snapshot(await self._copy(SandboxInfo(spec=spec, owner=self.machine.info.owner, kind="snapshot")))

    async def exec(
        self,
        command: str | Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] = {},
        stdin: bytes | str = b"",
        timeout: float | None = 300,
        login: bool = False,
        user: str | None = None,
        max_output: int = MAX_OUTPUT,
        on_output: OnOutput | None = None,
    ) -> CommandResult:
        """Run a shell line, or a program with its arguments. Cancelling the call ends the command's whole tree."""
        settings = {"cwd": cwd, "env": env, "timeout": timeout, "login": login, "max_output": max_output}
        settings["user"] = user
        data = stdin.encode() if isinstance(stdin, str) else stdin
        if len(data) > MAX_STDIN:
            raise BadInput(f"stdin takes up to {MAX_STDIN >> 20} MiB; write more to a file")
        return await running.run(self.machine, self._request(command, data, settings), on_output)

    async def apply_patch(self, patch: str, cwd: str | None = None) -> CommandResult:
        """A unified diff, with `git apply` or else `patch`."""
        return await self.exec(APPLY_PATCH, cwd=cwd, stdin=patch.removesuffix("\n").encode(errors="replace") + b"\n")

    async def read(self, path: str, limit: int = MAX_READ) -> bytes:
        content = bytearray()
        with _about(path):
            async with aclosing(transfer.pull(self.machine, do="read", path=path, limit=limit)) as frames:
                async for _, data in frames:
                    content += data
                    if len(content) > limit:
                        raise OSError(errno.EFBIG, f"the file is larger than {limit} bytes")
        return bytes(content)

    async def write(self, path: str, content: bytes | str, mode: int | None = None) -> None:
        """Missing folders are made."""
        data = content.encode() if isinstance(content, str) else content
        frames = ((DATA, data[start : start + CHUNK]) for start in range(0, len(data), CHUNK))
        with _about(path):
            await transfer.push(self.machine, frames, do="write", path=path, mode=mode)

    async def list(self, path: str = ".") -> Sequence[FileEntry]:
        return [FileEntry.model_validate(entry) for entry in (await self._ask("list", path))["entries"]]

    async def remove(self, path: str) -> None:
        """A file or a whole folder, if it is there."""
        await self._ask("remove", path)

    async def upload(self, source: str | Path, path: str) -> None:
        """A file or a folder of this machine, with its modes. Links are copied as links."""
        with _about(path):
            await transfer.push(self.machine, trees.walk(os.fspath(source)), do="take_tree", path=path)

    async def download(self, path: str, target: str | Path) -> Sequence[str]:
        """A file or a folder. Links that would point outside `target` are left out, and returned."""
        writer = trees.TreeWriter(os.fspath(target), trusted=False)
        try:
            with _about(path):
                async with aclosing(transfer.pull(self.machine, do="send_tree", path=path)) as frames:
                    async for frame in frames:
                        writer.take(*frame)
        finally:
            left_out = writer.finish()
        return left_out

    @asynccontextmanager
    async def terminal(
        self,
        command: str | Sequence[str] = ("sh",),
        *,
        cwd: str | None = None,
        env: Mapping[str, str] = {},
        rows: int = 24,
        columns: int = 80,
        login: bool = False,
    ) -> AsyncIterator[Terminal]:
        """Leaving the block ends the command, if it still runs."""
        request = self._request(command, b"", {"cwd": cwd, "env": {"TERM": "xterm-256color", **env}, "login": login})
        async with await self.machine.connect() as channel, running.within_disk(self.machine):
            await channel.tell(**request | {"do": "run", "stream": True, "max_output": 0}, size=size_of(rows, columns))
            yield Terminal(channel, (await channel.hear())["pid"])

    @asynccontextmanager
    async def bridge(self, name: str, host: str, port: int, inner_port: int = 0) -> AsyncIterator[str]:
        """Let the sandbox reach one service. It gives the address inside, which commands find in NAME_ADDRESS."""
        if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
            raise BadInput(f"{name!r} cannot name a service: use letters, digits and _")
        async with await self.machine.connect() as channel:
            await channel.tell(do="listen", port=inner_port)
            address = f"127.0.0.1:{(await channel.hear())['port']}"
            variable = f"{name.upper()}_ADDRESS"
            self._services[variable] = address
            relaying = asyncio.create_task(relay(channel, host, port))
            try:
                yield address
            finally:
                self._services.pop(variable, None)
                relaying.cancel()

    def _request(self, command: str | Sequence[str], stdin: bytes, settings: Mapping[str, Any]) -> Message:
        with _validating():
            return CommandSpec.model_validate({"command": command or ":", **settings}).request(
                self.spec, self._services, stdin
            )

    async def _ask(self, do: str, path: str) -> Message:
        with _about(path):
            async with await self.machine.connect() as channel:
                await channel.tell(do=do, path=path, workdir=self.spec.workdir)
                return await channel.hear()


class Sandboxes:
    """Makes sandboxes. Those still open when it closes are closed with it."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime

    async def create(
        self,
        image: str | Path = HOST,
        *,
        network: bool = False,
        limits: Limits | None = None,
        workdir: str | None = "/workspace",
        env: Mapping[str, str] = {},
        hidden: Sequence[str] = (),
        mounts: Sequence[str] = (),
        users: bool = False,
    ) -> Sandbox:
        name = str(image.absolute()) if isinstance(image, Path) else image
        fields = {"network": network, "limits": limits or Limits(), "workdir": workdir, "env": env, "hidden": hidden}
        with _validating():
            info = SandboxInfo(spec=Spec.model_validate({"image": name, "mounts": mounts, "users": users, **fields}))
        return await _with_mounts(await _started(await self.runtime.create(info)), mounts)


class Workplace(NamedTuple):
    """Where a task's work is done."""

    box: Sandbox
    workdir: str = "/workspace"
    env: Mapping[str, str] = {}
    seconds: float = math.inf
    user: str | None = None


async def _with_mounts(machine: Machine, mounts: Sequence[str]) -> Sandbox:
    """A runtime that cannot mount this machine's paths gets copies."""
    box = Sandbox(machine)
    mounted = machine.mounted() if isinstance(machine, MountsPaths) else ()
    try:
        for path in mounts:
            if path not in mounted:
                await box.upload(path, path)
    except BaseException:
        await box.close()
        raise
    return box


async def _started(machine: Machine) -> Machine:
    try:
        await machine.ready()
    except BaseException:
        await machine.destroy()
        raise
    return machine


@contextmanager
def _validating() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise BadInput(explain(error)) from None


@contextmanager
def _about(path: str) -> Iterator[None]:
    if not isinstance(path, str) or not path or "\0" in path or encodable(path) != path:
        raise BadInput(f"{path!a} is not a path in a sandbox, which is given as text")
    try:
        yield
    except OSError as error:
        error.filename = error.filename or path
        raise
