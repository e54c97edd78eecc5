"""One bubblewrap sandbox: a stack of frozen layers, a writable one, and a process that holds its namespaces."""

import asyncio
import os
import re
import secrets
import signal
import socket
import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from forkyard.core.errors import ConnectionLost, NoShell, SandboxError
from forkyard.sandbox.bubblewrap import arguments
from forkyard.sandbox.bubblewrap.built import BuiltLayers, move_layer
from forkyard.sandbox.bubblewrap.images import UnpackedImage
from forkyard.sandbox.bubblewrap.monitor import ResourceMonitor
from forkyard.sandbox.bubblewrap.owners import id_maps
from forkyard.sandbox.bubblewrap.shared import SharedResources
from forkyard.sandbox.channel import SandboxChannel, StreamChannel
from forkyard.sandbox.inside import descriptors, linux
from forkyard.sandbox.machine import LocalMachine, LocalRuntime
from forkyard.sandbox.spec import ImageSettings, SandboxInfo


class Holder(NamedTuple):
    """A sandbox's first process, which keeps its namespaces alive."""

    pid: int
    pidfd: int
    line: socket.socket  # its input: it ends when this closes


class OverlayMachine(LocalMachine):
    def __init__(
        self,
        runtime: LocalRuntime,
        shared: SharedResources,
        info: SandboxInfo,
        frozen: Sequence[Path] = (),
        built: BuiltLayers | None = None,
    ) -> None:
        super().__init__(runtime, info)
        self.shared = shared
        self.layers = shared.layers
        self.name = self.layers.new_name()
        self.frozen = self.layers.hold(frozen)
        self.built = built.copy() if built else BuiltLayers()  # these lie below the frozen ones
        self.users = id_maps() if info.spec.users else None
        self.top: Path | None = None
        self.holder: Holder | None = None
        self.confinement: dict[str, Any] = {}
        self.lock = asyncio.Lock()
        self.monitor = ResourceMonitor(self, self.layers.folder, info.spec.limits.disk_mb << 20)

    async def start(self) -> None:
        self.image: UnpackedImage = await self.shared.image(self.info.spec, self.built.locks)
        if self.info.kind == "sandbox":
            async with self.lock:
                await self._start_holder()

    async def connect(self) -> SandboxChannel:
        await self.ready()
        async with self.lock:
            if self.monitor.full:
                await self.monitor.measure()
            try:
                return await self._enter(self.holder or await self._start_holder())
            except ConnectionLost:  # its processes were ended, or they ended the supervisor; the files are still there
                await self._stop()
                return await self._enter(await self._start_holder())

    async def fork(self, info: SandboxInfo) -> "OverlayMachine":
        """The writable layer is frozen for both. While processes may write to it, it is copied instead."""
        await self.ready()
        with ExitStack() as old_mount:
            async with self.lock:
                self._refuse_closed()
                child = await self._copy(info, self.top) if self.top and self.busy() else None
                if not child:
                    if self.top:
                        self._pin(old_mount)
                        await self._stop()
                        self.frozen = [*self.frozen, self.top]
                        self.top = None
                    self.frozen = await self.layers.shallow(self.frozen)
                    child = OverlayMachine(self.runtime, self.shared, info, self.frozen, self.built)
            child.monitor.used = self.monitor.used
            later = old_mount.pop_all()
        child.begin().add_done_callback(lambda _: threading.Thread(target=later.close).start())
        return child

    def _pin(self, stack: ExitStack) -> None:
        """Unmounting an overlay flushes the whole disk, which holds up other mounts. An open root puts that off."""
        with suppress(OSError):
            stack.callback(os.close, os.open(Path(self.proc).parent, os.O_PATH))

    async def _copy(self, info: SandboxInfo, top: Path) -> "OverlayMachine | None":
        extra = self.layers.hold([self.layers.new()])
        try:
            await self.layers.copy(top, extra[0])
            return OverlayMachine(self.runtime, self.shared, info, [*self.frozen, *extra], self.built)
        except SandboxError:  # the files matter more than the processes
            return None
        finally:
            self.layers.drop(extra)

    def mounted(self) -> Sequence[str]:
        return self.info.spec.mounts

    def image_settings(self) -> ImageSettings:
        return self.image.settings

    async def version(self) -> str:
        if self.frozen:  # so a step was not kept
            return secrets.token_hex()
        return self.built.version or await self.shared.version(self.info.spec.image, self.image)

    @asynccontextmanager
    async def cached_step(self, key: str) -> AsyncIterator[bool]:
        """Whatever was written since the last step becomes part of this one, or is lost if this one is kept already."""
        if self.frozen or self.built.full:
            yield False
            await self._freeze(None)
            return
        async with self.built.adding([await self.version(), key]) as target:
            yield target is None
            await self._freeze(target, discard=target is None)

    async def _freeze(self, target: Path | None, discard: bool = False) -> None:
        """End its processes. The writable layer is discarded, or moved to `target`, or else stays where it is."""
        async with self.lock:
            await self._stop()
            top, self.top = [self.top] if self.top else [], None
            try:
                if discard or (target and top and await move_layer(top[0] / "files", target)):
                    self.layers.drop(top)
                    top = []
            finally:
                self.frozen = [*self.frozen, *top]

    async def disk_used(self) -> int:
        return await self.layers.size(self._all_layers())

    async def release(self) -> None:
        self.kill()
        async with self.lock:
            await self._stop()
            self.monitor.stop()
            self.layers.drop(self._all_layers())
            self.built.locks.close()
            self.shared.cgroups.remove(self.name)

    def _all_layers(self) -> list[Path]:
        return [*self.frozen, self.top] if self.top else self.frozen

    def _refuse_closed(self) -> None:
        if self.destroyed:
            raise SandboxError(f"the sandbox {self.info.id} is closed")

    async def _start_holder(self) -> Holder:
        self._refuse_closed()
        self.frozen = await self.layers.shallow(self.frozen)
        self.top = self.top or self.layers.hold([self.layers.new()])[0]
        lowers = [
            self.shared.base,
            self.image.root,
            *(layer / "files" for layer in (*self.built.entries, *self.frozen)),
        ]
        argv = arguments.sandbox(self.shared.bwrap, self.info.spec, lowers, self.top / "files", self.top / "work")
        async with self.shared.starts:
            line = await self.shared.launcher.start({"argv": argv, "users": self.users})
            try:
                pid = await _holder_pid(line, self.info.spec.image)
                self.holder = Holder(pid, descriptors.pidfd_open(pid), line)
            except BaseException:
                line.close()
                raise
        return self.holder

    async def _enter(self, holder: Holder) -> SandboxChannel:
        spec = self.info.spec
        self.confinement = self.confinement or self.shared.cgroups.confine(self.name, spec.limits)
        room = 1 if self.monitor.full else spec.limits.disk_mb << 20  # when it is full, files can only be removed
        setting = {"env": self.image.env, "workdir": self.image.workdir, "file_size": room}
        line = await self.shared.launcher.start(
            self.confinement | setting | {"own_network": not spec.network, "users": self.users}, holder.pidfd
        )
        channel = StreamChannel(*await asyncio.open_unix_connection(sock=line, limit=1 << 20))
        greeting = asyncio.create_task(channel.greeted())
        try:
            while not (await asyncio.wait([greeting], timeout=3))[0]:
                if self.monitor.has_stopped(""):  # a supervisor may be stopped before it has taken its name
                    self.kill()
        finally:
            greeting.cancel()
        self.monitor.start()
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
                descriptors.pidfd_send_signal(self.holder.pidfd, signal.SIGKILL)

    async def _stop(self) -> None:
        holder = self.holder
        if holder:
            self.kill()
            loop = asyncio.get_running_loop()
            ended = asyncio.Event()
            loop.add_reader(holder.pidfd, ended.set)
            try:
                await ended.wait()
            finally:
                loop.remove_reader(holder.pidfd)
            self.holder = None
            holder.line.close()
            os.close(holder.pidfd)


async def _holder_pid(line: socket.socket, image: str) -> int:
    """Read what bubblewrap and the holder print, until the holder is ready or they have failed."""
    printed = b""
    async with asyncio.timeout(120):
        while b"ready\n" not in printed and len(printed) < 1 << 16:
            more = await asyncio.get_running_loop().sock_recv(line, 4096)
            if not more:
                break
            printed += more
    found = re.search(rb'"child-pid": (\d+)', printed)
    if found and b"ready\n" in printed:
        return int(found[1])
    cause = printed.decode(errors="replace").rpartition("}")[2].strip()
    if "bwrap:" in cause and "execvp" not in cause:
        raise SandboxError(f"the sandbox did not start: {cause}")
    raise NoShell(f"{image} has no working /bin/sh: {cause}")
