"""Following a Dockerfile in sandboxes, so that a build needs no other program and works on every runtime."""

import asyncio
import posixpath
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from forkyard.core.records import digest
from forkyard.sandbox import changes
from forkyard.sandbox.machine import CachesSteps, DescribesImage
from forkyard.sandbox.sandbox import Sandbox
from forkyard.sandbox.spec import ImageSettings
from forkyard.worlds.harbor.context import without_ignored
from forkyard.worlds.harbor.copying import ContextFiles, CopySource, CopyStep, StageFiles, make_owned_folder
from forkyard.worlds.harbor.dockerfile import Dockerfile, Instruction
from forkyard.worlds.harbor.shell import as_user, tail

_SCRIPT = "/.forkyard-script"


@dataclass(frozen=True)
class BuildState:
    """What the instructions so far have set."""

    workdir: str
    env: Mapping[str, str]
    user: str
    entrypoint: tuple[str, ...]
    arguments: Mapping[str, str]
    shell: tuple[str, ...] = ("/bin/sh", "-c")

    @property
    def variables(self) -> dict[str, str]:
        return {**self.arguments, **self.env}

    def after(self, step: Instruction, outer: Mapping[str, str]) -> "BuildState":
        """`outer` has the arguments before FROM."""
        match step.name:
            case "ENV":
                return replace(self, env={**self.env, **step.assignments(self.variables)})
            case "ARG":
                named = {name: outer[name] for name in step.text.split() if name in outer}
                return replace(self, arguments={**self.arguments, **named, **step.assignments(named | self.variables)})
            case "SHELL":
                return replace(self, shell=tuple(step.listed or self.shell))
            case "USER":
                return replace(self, user=step.expand(step.text, self.variables))
            case "ENTRYPOINT":
                return replace(self, entrypoint=(*self.shell, step.text) if step.listed is None else tuple(step.listed))
            case "WORKDIR":
                path = posixpath.join(self.workdir, step.expand(step.text, self.variables))
                return replace(self, workdir=posixpath.normpath(path))
        return self


async def _state_of_image(box: Sandbox) -> BuildState:
    pairs = [pair.partition("=") for pair in (await box.exec(["cat", "/proc/self/environ"])).stdout.split("\0")]
    settings = box.machine.image_settings() if isinstance(box.machine, DescribesImage) else ImageSettings()
    env = {name: value for name, _, value in pairs if name}
    return BuildState((await box.exec("pwd")).stdout.strip(), env, *settings, arguments={})


@dataclass
class Builder:
    """Each RUN, with the instructions since the last, is one step of the runtime's cache if it has one."""

    create: Callable[[str], Awaitable[Sandbox]]  # from an image
    seconds_left: float  # waiting for another task's build of the same step is free

    async def build(self, box: Sandbox, dockerfile: Dockerfile) -> BuildState:
        state = await _state_of_image(box)
        pending: list[tuple[Instruction, BuildState]] = []
        async with AsyncExitStack() as stack:
            sources = _Sources(self, stack)
            for step in dockerfile.steps:
                state = state.after(step, dockerfile.arguments)
                if step.name in ("RUN", "COPY", "ADD", "WORKDIR"):
                    pending.append((step, state))
                if pending and (step.name == "RUN" or step is dockerfile.steps[-1]):
                    await self._make_layer(box, pending, sources)
                    pending = []
        return state

    async def _make_layer(
        self, box: Sandbox, steps: Sequence[tuple[Instruction, BuildState]], sources: "_Sources"
    ) -> None:
        copies = {
            step: CopyStep(step, await sources.of(step), state.workdir, state.variables)
            for step, state in steps
            if step.name in ("COPY", "ADD")
        }
        machine = box.machine if isinstance(box.machine, CachesSteps) else None
        told = [[step.name, step.flags, step.text, step.heredocs, vars(state)] for step, state in steps]
        key = digest([told, [await copy.version() for copy in copies.values()]]) if machine else ""
        async with machine.cached_step(key) if machine else nullcontext(False) as is_kept:
            started = time.monotonic()
            async with asyncio.timeout(self.seconds_left):
                for step, state in () if is_kept else steps:
                    try:
                        await (copies[step].make(box) if step in copies else _follow(box, step, state))
                    except OSError as error:
                        raise step.error(f"{error.filename}: {error.strerror}") from None
            self.seconds_left -= time.monotonic() - started


class _Sources:
    """A stage is built only if something is copied from it, and only once."""

    def __init__(self, builder: Builder, stack: AsyncExitStack) -> None:
        self.builder, self.stack = builder, stack
        self.known: dict[Path | Dockerfile, CopySource] = {}

    async def of(self, step: Instruction) -> CopySource:
        place = step.stage or step.context
        if place not in self.known:
            if isinstance(place, Path):
                self.known[place] = ContextFiles(self.stack.enter_context(without_ignored(place)))
            else:
                box = await self.stack.enter_async_context(await self.builder.create(place.image))
                await self.builder.build(box, place)
                self.known[place] = StageFiles(box)
        return self.known[place]


async def _follow(box: Sandbox, step: Instruction, state: BuildState) -> None:
    if step.name == "WORKDIR":
        await make_owned_folder(box, state.workdir, as_user(state.user))
        return
    for target in re.findall(r"--mount=\S*?\b(?:target|dst|destination)=([^,\s]+)", " ".join(step.flags)):
        await changes.share(box, posixpath.join(state.workdir, step.expand(target, state.variables)))  # a cache
    command = step.listed or await _command(box, step, state.shell)
    result = await box.exec(command, cwd=state.workdir, env=state.variables, user=as_user(state.user), timeout=None)
    if result.exit_code:
        raise step.error(f"exit status {result.exit_code}\n{tail(result)}".strip())
    if command == [_SCRIPT]:
        await box.remove(_SCRIPT)


async def _command(box: Sandbox, step: Instruction, shell: Sequence[str]) -> list[str]:
    if len(step.heredocs) != 1 or not step.text.startswith("<<") or len(step.text.split()) > 1:
        return [*shell, "\n".join([step.text, *(heredoc.text + heredoc.name for heredoc in step.heredocs)])]
    script = step.heredocs[0].text
    if not script.startswith("#!"):
        return [*shell, script]
    await box.write(_SCRIPT, script, 0o755)
    return [_SCRIPT]
