"""Following a Dockerfile in a sandbox, so that a build needs nothing of the runtime."""

import posixpath
import shlex
import tarfile
from pathlib import Path

from forkyard.sandbox.sandbox import Sandbox
from forkyard.worlds.harbor.context import sources, without_ignored
from forkyard.worlds.harbor.dockerfile import Dockerfile, Instruction
from forkyard.worlds.harbor.shell import Shell, make_folder, tail

_SCRATCH = "/.forkyard-build"


async def build(box: Sandbox, dockerfile: Dockerfile, folder: Path, workdir: str) -> Shell:
    """Gives the working folder and the variables that the Dockerfile ends with."""
    pairs = [pair.partition("=") for pair in (await box.exec(["cat", "/proc/self/environ"])).stdout.split("\0")]
    with without_ignored(folder) as context:
        state = _Build(box, context, workdir, {name: value for name, _, value in pairs if name}, dockerfile.arguments)
        for step in dockerfile.steps:
            try:
                await state.follow(step)
            except OSError as error:
                raise step.error(f"{error.filename}: {error.strerror}") from None
    await box.remove(_SCRATCH)
    return Shell(state.workdir, state.env)


class _Build:
    def __init__(self, box: Sandbox, context: Path, workdir: str, image: dict[str, str], outer: dict[str, str]) -> None:
        self.box = box
        self.context = context
        self.workdir = workdir
        self.env = image
        self.outer = outer  # the arguments before FROM
        self.arguments: dict[str, str] = {}
        self.shell = ["/bin/sh", "-c"]

    @property
    def variables(self) -> dict[str, str]:
        return self.arguments | self.env

    async def follow(self, step: Instruction) -> None:
        match step.name:
            case "ENV":
                self.env |= step.assignments(self.variables)
            case "ARG":
                self.arguments |= {name: self.outer[name] for name in step.text.split() if name in self.outer}
                self.arguments |= step.assignments(self.variables)
            case "SHELL":
                self.shell = step.listed or self.shell
            case "WORKDIR":
                self.workdir = self._path(step.expand(step.text, self.variables))
                await make_folder(self.box, self.workdir)
            case "RUN":
                await self._exec(step, step.listed or await self._command(step))
            case _:
                await self._copy(step)

    def _path(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.workdir, path))

    async def _command(self, step: Instruction) -> list[str]:
        if len(step.heredocs) != 1 or not step.text.startswith("<<") or len(step.text.split()) > 1:
            return [*self.shell, "\n".join([step.text, *(heredoc.text + heredoc.name for heredoc in step.heredocs)])]
        script = step.heredocs[0].text
        if not script.startswith("#!"):
            return [*self.shell, script]
        await self.box.write(f"{_SCRATCH}/script", script, 0o755)
        return [f"{_SCRATCH}/script"]

    async def _exec(self, step: Instruction, command: str | list[str]) -> None:
        result = await self.box.exec(command, cwd=self.workdir, env=self.variables, timeout=None)
        if result.exit_code:
            raise step.error(f"exit status {result.exit_code}\n{tail(result)}".strip())

    async def _copy(self, step: Instruction) -> None:
        *patterns, given = step.words(self.variables)
        target = self._path(given)
        into = given.endswith("/") or posixpath.basename(given) in (".", "..") or await self._is_folder(target)
        paths = [path for p in patterns if not p.startswith("<<") for path in sources(step, p, self.context)]
        if len(paths) + len(step.heredocs) > 1 and not into and not all(path.is_dir() for path in paths):
            raise step.error(f"{given} must end in / to take several files")
        written = []
        for heredoc in step.heredocs:
            text = heredoc.text if heredoc.literal else step.expand(heredoc.text, self.variables, quotes=False)
            written.append(posixpath.join(target, heredoc.name) if into else target)
            await self.box.write(written[-1], text)
        for path in paths:
            if path.is_dir():
                await self.box.upload(path, target)
                plain = (inner for inner in path.rglob("*") if not inner.is_symlink())  # chmod would follow a link
                written += [posixpath.join(target, inner.relative_to(path)) for inner in plain]
            elif step.name == "ADD" and path.stat().st_size and tarfile.is_tarfile(path):
                archive = f"{_SCRATCH}/{path.name}"
                await self.box.upload(path, archive)
                await make_folder(self.box, target)
                await self._exec(step, ["tar", "-xof", archive, "-C", target])
            else:
                written.append(posixpath.join(target, path.name) if into else target)
                await self.box.upload(path, written[-1])
        for mode in (flag.partition("=")[2] for flag in step.flags if flag.startswith("--chmod=") and written):
            await self._exec(step, shlex.join(["chmod", step.expand(mode, self.variables), *written]))

    async def _is_folder(self, path: str) -> bool:
        try:
            await self.box.list(path)
        except OSError:
            return False
        return True
