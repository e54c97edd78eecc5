"""Opening the Docker or Podman runtime."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from forkyard.core.errors import BadInput, SandboxError
from forkyard.sandbox import kit
from forkyard.sandbox.docker.engine import DockerEngine
from forkyard.sandbox.docker.images import Images
from forkyard.sandbox.docker.machine import Container
from forkyard.sandbox.machine import LocalRuntime, Machine
from forkyard.sandbox.spec import SandboxInfo


@asynccontextmanager
async def open_docker(name: str) -> AsyncIterator["Docker"]:
    engine = DockerEngine(name)
    await engine.check()
    with engine.guarded():
        runtime = Docker(engine)
        try:
            await runtime.install_kit()
            yield runtime
        finally:
            await runtime.destroy_all()
            pending = [*runtime.images.found.values(), *engine.clients]
            for task in pending:
                task.cancel()
            await asyncio.gather(*pending, return_exceptions=True)


class Docker(LocalRuntime):
    def __init__(self, engine: DockerEngine) -> None:
        super().__init__()
        self.name, self.engine, self.images, self.kit_volume = engine.name, engine, Images(engine), engine.new_name()
        self.starts = asyncio.Semaphore(2 * (os.cpu_count() or 1))

    async def install_kit(self) -> None:
        """Into a volume, which works alike where the engine is in a virtual machine."""
        image, label = await self.images.kit(), f"--label={self.engine.label}"
        program, *arguments = kit.copy_command("/kit")
        options = ["--rm", "--network=none", "--user=0:0", f"--volume={self.kit_volume}:/kit"]
        try:
            await self.engine("volume", "create", label, self.kit_volume)
            await self.engine("run", label, *options, f"--entrypoint={program}", image.name, *arguments)
        except SandboxError as error:
            raise BadInput(f"the kit could not be copied from {kit.MOUNT} in its image: {error}") from None

    async def create(self, card: SandboxInfo) -> Machine:
        machine = Container(self, card)
        machine.begin()
        return machine
