"""The images that containers start from: the kit's, pulled ones, root folders and forks."""

import asyncio
import json
import os
import tarfile
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from forkyard.core.errors import BadInput, SandboxError
from forkyard.core.records import digest
from forkyard.sandbox import kit
from forkyard.sandbox.bubblewrap.registry import parse
from forkyard.sandbox.docker.engine import LABEL, DockerEngine
from forkyard.sandbox.guard import scratch_folder
from forkyard.sandbox.image_cache import ImageCache
from forkyard.sandbox.programs import HERE
from forkyard.sandbox.spec import HOST, ImageSettings, is_folder

MOST_LAYERS = 100  # Docker stops at 125


@dataclass
class DockerImage:
    """Its variables and folder are kept here, since flattening loses them."""

    name: str
    layers: int = 1
    env: tuple[str, ...] = ()
    workdir: str = "/"
    written: int = 0  # bytes, by the sandboxes that it descends from
    settings: ImageSettings = field(default_factory=ImageSettings)
    users: int | None = None  # counted for a fork's image, which goes with the last


class Images:
    def __init__(self, engine: DockerEngine) -> None:
        self.engine = engine
        self.cache = ImageCache(lambda name: self._from_folder(name) if is_folder(name) else self._pull(name))

    async def find(self, name: str) -> DockerImage:
        if name == HOST:
            raise BadInput(f"the `host` image needs bubblewrap; on {self.engine.name}, name an image or a root folder")
        return await self.cache.get(name)

    async def kit(self) -> DockerImage:
        """Unless one is named, it is built once for each version of its source."""
        named = os.environ.get(kit.VARIABLE)
        if named:
            return await self._pull(named)
        sources = [HERE / "kit.Dockerfile", HERE / "kit.py", *sorted(HERE.glob("inside/*.py"))]
        name = f"localhost/forkyard-kit:{digest([path.read_text() for path in sources])}"
        with suppress(SandboxError):
            return await self._inspect(name)
        try:
            await self.engine("build", "--quiet", "--force-rm", "--network=none", "-t", name, "-f", sources[0], HERE)
        except SandboxError as error:
            raise BadInput(f"the kit could not be built; {kit.VARIABLE} can name a ready one: {error}") from None
        return await self._inspect(name)

    async def commit(self, container: str, base: DockerImage) -> DockerImage:
        if base.layers < MOST_LAYERS:
            name = self._new_name()
            await self.engine("commit", "--change", f"LABEL {self.engine.label}", container, name)
            return replace(base, name=name, layers=base.layers + 1, users=0)
        with scratch_folder() as scratch:
            await self.engine("export", "--output", scratch / "root.tar", container)
            return replace(base, name=await self._import(scratch / "root.tar"), layers=1, users=0)

    def hold(self, image: DockerImage) -> None:
        if image.users is not None:
            image.users += 1

    async def drop(self, image: DockerImage) -> None:
        if image.users is not None:
            image.users -= 1
            if not image.users:
                with suppress(SandboxError):  # the guard has another try
                    await self.engine("rmi", image.name)

    async def _pull(self, name: str) -> DockerImage:
        host, path, version = parse(name)
        with suppress(SandboxError):
            return await self._inspect(name)
        try:  # in full, or Podman could take it for a file or ask which registry is meant
            full = f"{host}/{path}{'@' if ':' in version else ':'}{version}"
            await self.engine("pull", "--quiet", full)
        except SandboxError as error:
            raise BadInput(f"{name}: {error}") from None
        return await self._inspect(full)

    async def _inspect(self, name: str) -> DockerImage:
        found = json.loads(await self.engine("image", "inspect", name))[0]
        config = found.get("Config") or {}
        layers = found["RootFS"].get("Layers") or ()
        if LABEL in (config.get("Labels") or {}):  # a few digits of its id would do to name it
            raise BadInput(f"{name} holds another sandbox's files")
        env, workdir = tuple(config.get("Env") or ()), config.get("WorkingDir") or "/"
        return DockerImage(found["Id"], len(layers), env, workdir, settings=ImageSettings.of(config))

    async def _from_folder(self, name: str) -> DockerImage:
        root = Path(name).expanduser().resolve()
        if not root.is_dir():
            raise BadInput(f"{name}: no such folder")
        if root == Path("/"):
            raise BadInput("/ would show every file of this machine")
        with scratch_folder() as scratch:
            await asyncio.to_thread(_pack, root, scratch / "root.tar")
            return DockerImage(await self._import(scratch / "root.tar"))

    async def _import(self, archive: Path) -> str:
        name = self._new_name()
        await self.engine("import", "--change", f"LABEL {self.engine.label}", archive, name)
        return name

    def _new_name(self) -> str:
        return f"localhost/{self.engine.new_name()}:latest"


def _pack(root: Path, target: Path) -> None:
    try:
        with tarfile.open(target, "w") as archive:
            archive.add(root, ".", filter=_as_root)
    except OSError as error:
        raise BadInput(f"{root}: {error}") from None


def _as_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = 0
    entry.gid = 0
    entry.uname = ""
    entry.gname = ""
    return entry
