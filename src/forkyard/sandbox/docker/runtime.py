"""Opening the Docker or Podman runtime."""

import asyncio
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
            pending = [*runtime.images.cache.tasks.values(), *engine.clients]
            for task in pending:
                task.cancel()
            await asyncio.gather(*pending, return_exceptions=True)


class Docker(LocalRuntime):
    def __init__(self, engine: DockerEngine) -> None:
        super().__init__()
        self.name = engine.name
        self.engine = engine
        self.images = Images(engine)

    async def install_kit(self) -> None:
        """Into a volume, which works alike where the engine is in a virtual machine."""
        image = await self.images.kit()
        label = f"--label={self.engine.label}"
        program, *arguments = kit.copy_command("/kit")
        options = ["--rm", "--network=none", "--user=0:0", f"--volume={self.engine.kit_volume}:/kit"]
        try:
            await self.engine("volume", "create", label, self.engine.kit_volume)
            await self.engine("run", label, *options, f"--entrypoint={program}", image.name, *arguments)
        except SandboxError as error:
            raise BadInput(f"the kit could not be copied from {kit.MOUNT} in its image: {error}") from None

    async def create(self, info: SandboxInfo) -> Machine:
        machine = Container(self, self.images, info)
        machine.begin()
        return machine
