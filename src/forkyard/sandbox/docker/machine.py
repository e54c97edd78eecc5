"""One container. A snapshot is only an image."""

import asyncio
from contextlib import suppress

from forkyard.core.errors import ConnectionLost, SandboxError
from forkyard.sandbox import kit
from forkyard.sandbox.channel import SandboxChannel
from forkyard.sandbox.docker.images import DockerImage, Images
from forkyard.sandbox.machine import LocalMachine, LocalRuntime
from forkyard.sandbox.spec import ImageSettings, SandboxInfo

_PERIOD = 100_000  # microseconds. Docker refuses `--cpus` above what the machine has, but not a quota.
_FEWEST_PROCESSES = 16  # the engine needs threads of its own to enter a container


class Container(LocalMachine):
    def __init__(
        self, runtime: LocalRuntime, images: Images, info: SandboxInfo, image: DockerImage | None = None
    ) -> None:
        super().__init__(runtime, info)
        self.images, self.image = images, image
        self.engine = images.engine
        self.name = self.engine.new_name()
        self.running: asyncio.Task[str] | None = None
        self.lock = asyncio.Lock()
        if image:
            images.hold(image)

    async def start(self) -> None:
        self.image = self.image or await self.images.find(self.info.spec.image)
        if self.info.kind == "sandbox":
            async with self.engine.starts:
                argv = ["run", *self._options(self.image), *self._command("hold", self.image)]
                self.running = asyncio.create_task(self.engine(*argv))
                await asyncio.shield(self.running)  # the engine would go on without us

    async def connect(self) -> SandboxChannel:
        await self.ready()
        with suppress(ConnectionLost):
            return await self._attach()
        async with self.lock:
            await self.ready()
            with suppress(ConnectionLost):  # it may have been paused for a fork
                return await self._attach()
            await self.engine("restart", self.name)  # it has stopped, or has no room for a process; the files stay
            return await self._attach()

    async def fork(self, info: SandboxInfo) -> "Container":
        async with self.lock:
            await self.ready()
            assert self.image
            image = self.image
            if self.running:
                written = await self.disk_used()
                image = await self.images.commit(self.name, image)
                image.written = written
            child = Container(self.runtime, self.images, info, image)
            child.begin()
        return child

    def image_settings(self) -> ImageSettings:
        assert self.image
        return self.image.settings

    async def disk_used(self) -> int:
        assert self.image
        size = await self.engine("container", "inspect", "--size", "--format={{.SizeRw}}", self.name)
        return self.image.written + (int(size) if size.isdigit() else 0)

    async def release(self) -> None:
        async with self.lock:
            if self.running:
                with suppress(SandboxError):
                    await self.running
                with suppress(SandboxError):  # the guard has another try
                    await self.engine("rm", "--force", "--volumes", self.name)
            if self.image:
                await self.images.drop(self.image)

    async def _attach(self) -> SandboxChannel:
        return await self.engine.attach(self.name, kit.daemon_command("stdio", file_size=self._file_size()))

    def _file_size(self) -> int:
        return self.info.spec.limits.disk_mb << 20

    def _command(self, mode: str, image: DockerImage) -> list[str]:
        program, *arguments = kit.daemon_command(mode, file_size=self._file_size())
        return [f"--entrypoint={program}", image.name, *arguments]

    def _options(self, image: DockerImage) -> list[str]:
        limits = self.info.spec.limits
        memory = limits.memory_mb + kit.MEMORY_MB
        options = [
            *("--detach", "--pull=never", f"--name={self.name}", f"--label={self.engine.label}", "--hostname=sandbox"),
            *("--init=false", "--no-healthcheck", "--log-driver=none", "--stop-signal=SIGKILL"),
            *("--user=0:0", "--security-opt=no-new-privileges", "--cap-drop=ALL"),
            *(f"--cap-add={name}" for name in kit.CAPABILITIES),
            *(f"--cpu-period={_PERIOD}", f"--cpu-quota={round(limits.cpus * _PERIOD)}"),
            *(f"--memory={memory}m", f"--memory-swap={memory}m", f"--shm-size={min(limits.memory_mb, 1024)}m"),
            f"--pids-limit={max(limits.processes, _FEWEST_PROCESSES)}",
            f"--volume={self.engine.kit_volume}:{kit.MOUNT}:ro",
            f"--workdir={image.workdir}",
            *(f"--env={pair}" for pair in image.env if "=" in pair),  # a bare name would take our own value
        ]
        if not self.info.spec.network:
            options.append("--network=none")
        if self.engine.name == "podman":
            options.append("--http-proxy=false")  # or our proxy's password would go in
        return options
