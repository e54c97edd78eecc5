"""One bubblewrap sandbox: a stack of frozen layers, a writable one, and a process that holds its namespaces."""

import asyncio
import os
import re
import signal
import socket
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from forkyard.core.errors import ConnectionLost, NoShell, SandboxError
from forkyard.sandbox.bubblewrap import arguments
from forkyard.sandbox.bubblewrap.images import UnpackedImage
from forkyard.sandbox.bubblewrap.monitor import ResourceMonitor
from forkyard.sandbox.channel import SandboxChannel, StreamChannel
from forkyard.sandbox.inside import linux
from forkyard.sandbox.machine import LocalMachine
from forkyard.sandbox.spec import SandboxInfo

if TYPE_CHECKING:
    from forkyard.sandbox.bubblewrap.runtime import Bubblewrap


class Holder(NamedTuple):
    pid: int
    pidfd: int
    line: socket.socket  # its input: it ends when this closes


class OverlayMachine(LocalMachine):
    mounts_paths = True

    def __init__(self, runtime: "Bubblewrap", card: SandboxInfo, frozen: Sequence[Path] = ()) -> None:
        super().__init__(runtime, card)
        self.runtime, self.layers, self.name = runtime, runtime.layers, runtime.layers.new_name()
        self.frozen = self.layers.hold(frozen)
        self.top: Path | None = None
        self.holder: Holder | None = None
        self.confinement: dict[str, Any] = {}
        self.lock, self.warden = asyncio.Lock(), ResourceMonitor(self)

    async def start(self) -> None:
        self.image: UnpackedImage = await self.runtime.image(self.card.spec.image)
        if self.card.kind == "sandbox":
            async with self.lock:
                await self._hold()

    async def connect(self) -> SandboxChannel:
        await self.ready()
        async with self.lock:
            if self.warden.full:
                await self.warden.measure()
            try:
                return await self._enter(self.holder or await self._hold())
            except ConnectionLost:  # its processes were ended, or they ended the supervisor; the files are still there
                await self._stop()
                return await self._enter(await self._hold())

    async def fork(self, card: SandboxInfo) -> "OverlayMachine":
        """The writable layer is frozen for both. While processes may write to it, it is copied instead."""
        await self.ready()
        with ExitStack() as old_mount:
            async with self.lock:
                self._refuse_closed()
                child = await self._copy(card, self.top) if self.top and self.busy() else None
                if not child:
                    if self.top:
                        self._pin(old_mount)
                        await self._stop()
                        self.frozen, self.top = [*self.frozen, self.top], None
                    self.frozen = await self.layers.shallow(self.frozen)
                    child = OverlayMachine(self.runtime, card, self.frozen)
            child.warden.used, later = self.warden.used, old_mount.pop_all()
        child.begin().add_done_callback(lambda _: threading.Thread(target=later.close).start())
        return child

    def _pin(self, stack: ExitStack) -> None:
        """Unmounting an overlay flushes the whole disk, which holds up other mounts. An open root puts that off."""
        with suppress(OSError):
            stack.callback(os.close, os.open(Path(self.proc).parent, os.O_PATH))

    async def _copy(self, card: SandboxInfo, top: Path) -> "OverlayMachine | None":
        extra = self.layers.hold([self.layers.new()])
        try:
            await self.layers.copy(top, extra[0])
            return OverlayMachine(self.runtime, card, [*self.frozen, *extra])
        except SandboxError:  # the files matter more than the processes
            return None
        finally:
            self.layers.drop(extra)

    async def disk_used(self) -> int:
        return await self.layers.size([*self.frozen, *filter(None, [self.top])])

    async def release(self) -> None:
        self.kill()
        async with self.lock:
            await self._stop()
            self.warden.rest()
            self.layers.drop([*self.frozen, *filter(None, [self.top])])
            self.runtime.cgroups.remove(self.name)

    def _refuse_closed(self) -> None:
        if self.destroyed:
            raise SandboxError(f"the sandbox {self.card.id} is closed")

    async def _hold(self) -> Holder:
        self._refuse_closed()
        self.frozen = await self.layers.shallow(self.frozen)
        self.top = self.top or self.layers.hold([self.layers.new()])[0]
        lowers = [self.runtime.base, self.image.root, *(layer / "files" for layer in self.frozen)]
        argv = arguments.sandbox(self.runtime.bwrap, self.card.spec, lowers, self.top / "files", self.top / "work")
        async with self.runtime.starts:
            line, said = await self.runtime.order({"argv": argv}), b""
            try:
                async with asyncio.timeout(120):
                    while b"ready\n" not in said and len(said) < 1 << 16 and (more := await _receive(line)):
                        said += more
                if b"ready\n" not in said or not (found := re.search(rb'"child-pid": (\d+)', said)):
                    cause = said.decode(errors="replace").rpartition("}")[2].strip()
                    if "bwrap:" in cause and "execvp" not in cause:
                        raise SandboxError(f"the sandbox did not start: {cause}")
                    raise NoShell(f"{self.card.spec.image} has no working /bin/sh: {cause}")
                self.holder = Holder(int(found[1]), os.pidfd_open(int(found[1])), line)
            except BaseException:
                line.close()
                raise
        return self.holder

    async def _enter(self, holder: Holder) -> SandboxChannel:
        spec = self.card.spec
        self.confinement = self.confinement or self.runtime.cgroups.confine(self.name, spec.limits)
        room = 1 if self.warden.full else spec.limits.disk_mb << 20  # when it is full, files can only be removed
        setting = {"env": self.image.env, "workdir": self.image.workdir, "file_size": room}
        line = await self.runtime.order(self.confinement | setting | {"own_network": not spec.network}, holder.pidfd)
        channel = StreamChannel(*await asyncio.open_unix_connection(sock=line, limit=1 << 20))
        greeting = asyncio.create_task(channel.greeted())
        try:
            while not (await asyncio.wait([greeting], timeout=3))[0]:
                if self.warden.has_stopped(""):  # a supervisor may be stopped before it has taken its name
                    self.kill()
        finally:
            greeting.cancel()
        self.warden.wake()
        return greeting.result()

    @property
    def proc(self) -> str:
        return f"/proc/{self.holder.pid if self.holder else 'none'}/root/proc"

    def busy(self) -> bool:
        """Whether anything runs but the holder, its one child and supervisors that have finished."""
        with suppress(OSError):
            return sum(name != linux.DONE for _, name in linux.processes(self.proc).values()) > 2
        return False

    def kill(self) -> None:
        """Every process. The next request starts it again on the same files."""
        if self.holder:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self.holder.pidfd, signal.SIGKILL)

    async def _stop(self) -> None:
        holder = self.holder
        if holder:
            self.kill()
            loop, ended = asyncio.get_running_loop(), asyncio.Event()
            loop.add_reader(holder.pidfd, ended.set)
            try:
                await ended.wait()
            finally:
                loop.remove_reader(holder.pidfd)
            self.holder = None
            holder.line.close()
            os.close(holder.pidfd)


async def _receive(line: socket.socket) -> bytes:
    return await asyncio.get_running_loop().sock_recv(line, 4096)
