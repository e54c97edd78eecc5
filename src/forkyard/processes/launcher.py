"""Starting an attempt's server or application: by forking a warm one if that is as good as new, or else afresh.

It notes which libraries a Python program's fresh starts import, loads those once in a template, and forks that for each
attempt. The `forkyard` logger says at debug level why a module was not loaded ahead.
"""

import asyncio
import logging
import re
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from pydantic import TypeAdapter, ValidationError

from forkyard.core.abilities import Loan
from forkyard.processes.confinement import start_afresh
from forkyard.processes.inside.preloading import PLACEHOLDER
from forkyard.processes.templates import ROLE, Template, Unfit
from forkyard.sandbox.spawning import Launch, Process

log = logging.getLogger("forkyard")
_RECORDINGS = 2  # a server's first start only lists its tools
_MOST_TRIES = 6
_READ_AT_START = ("PYTHON", "PATH", "HOME", "LANG", "LC_", "LD_", "TZ", "FORKYARD_SURROUNDINGS")
_PYTHON = r"python[\d.]*"


class _Pattern(NamedTuple):
    """What the launches of one program have in common. A placeholder stands for each value that is an attempt's own."""

    command: tuple[str, ...]
    folder: Path
    variables: tuple[tuple[str, str], ...]
    confined: bool


class _Program:
    """What fresh starts were seen to import, and the template that is made from that."""

    def __init__(self, pattern: _Pattern) -> None:
        self.pattern = pattern
        self.can_fork = _can_fork(pattern)
        self.recordings = 0
        self.modules: dict[str, str] = {}  # with their fingerprints, in the order of import
        self.changed: set[str] = set()  # variables that it sets, before a library goes through them all
        self.loading: asyncio.Task[Template | None] | None = None

    def learn(self, recording: IO[bytes]) -> None:
        if self.loading:
            return
        recording.seek(0)
        with suppress(ValidationError):
            whole = b",".join(recording.read().split(b"\n")[:-1])
            lines = TypeAdapter(list[tuple[int, str, str, list[str]]]).validate_json(b"[%s]" % whole)
            self.recordings += bool(lines)  # none, if it ignores PYTHONPATH
            for _, name, fingerprint, changed in sorted(lines):
                self.modules[name] = fingerprint if self.modules.get(name, fingerprint) == fingerprint else "varies"
                self.changed.update(changed)


class ProgramLauncher:
    def __init__(self, shield: Callable[[Sequence[str]], list[str]]) -> None:
        """`shield` wraps each command that is not confined."""
        self._shield = shield
        self._programs: dict[_Pattern, _Program] = {}
        self._templates = ExitStack()

    @asynccontextmanager
    async def start(self, launch: Launch, control: int | None, own: Sequence[str]) -> AsyncIterator[Process]:
        """`own` are the texts in its command and variables that differ between attempts."""
        pattern = _pattern(launch, own, confined=control is not None)
        program = self._programs.get(pattern) or self._programs.setdefault(pattern, _Program(pattern))
        if program.recordings >= _RECORDINGS:
            program.loading = program.loading or asyncio.create_task(self._warm(program))
        template = await asyncio.shield(program.loading) if program.loading else None
        async with AsyncExitStack() as stack:
            process = None
            if template:
                names = {
                    "PYTHONPYCACHEPREFIX",
                    *program.changed,
                    *(n for n, v in pattern.variables if v == PLACEHOLDER),
                }
                changed = {name: value for name, value in launch.variables.items() if name in names}
                with suppress(OSError):
                    process = await stack.enter_async_context(template.fork(launch, changed, control))
            elif program.can_fork and not program.loading:
                recording = stack.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
                stack.callback(program.learn, recording)
                variables = {**launch.variables, ROLE: str(recording.fileno())}
                launch = launch._replace(variables=variables, passed=[recording.fileno()])
            if not process:
                launch = launch if pattern.confined else launch._replace(command=self._shield(launch.command))
                process = await stack.enter_async_context(start_afresh(launch, control))
            yield process

    async def _warm(self, program: _Program) -> Template | None:
        """A module that is unfit is left to each fork, with those that import it. The second time, its package is."""
        pattern, modules = program.pattern, program.modules
        command = pattern.command if pattern.confined else self._shield(pattern.command)
        variables = dict(pattern.variables)
        if "PYTHONPYCACHEPREFIX" in variables:
            variables["PYTHONPYCACHEPREFIX"] = ""  # confined attempts write there
        suspects: set[str] = set()
        for _ in range(_MOST_TRIES):
            with Template() as template:
                try:
                    job = modules, sorted(program.changed), pattern.confined
                    await template.load(command, pattern.folder, variables, job)
                    if PLACEHOLDER in pattern.command[: len(pattern.command) - template.arguments]:
                        raise Unfit("gives the interpreter itself a value that is an attempt's own")
                except (Unfit, OSError) as error:
                    log.debug("%s is not loaded ahead: %s", pattern.command[0], error)
                    blamed = error.modules if isinstance(error, Unfit) else ()
                else:
                    self._templates.enter_context(template.pop_all())
                    return template
            if not blamed:
                break
            packages = {name: name.partition(".")[0] for name in blamed}
            dropped = tuple(f"{package if package in suspects else name}." for name, package in packages.items())
            suspects.update(packages.values())
            modules = {name: value for name, value in modules.items() if not f"{name}.".startswith(dropped)}
        return None

    async def close(self) -> None:
        loading = [program.loading for program in self._programs.values() if program.loading]
        with self._templates:
            for job in loading:
                job.cancel()
            await asyncio.gather(*loading, return_exceptions=True)


@dataclass(frozen=True)
class AttemptStarter:
    """Starts the programs of one attempt."""

    launcher: ProgramLauncher
    own: Sequence[str]

    def also(self, *own: str) -> "AttemptStarter":
        return AttemptStarter(self.launcher, [*self.own, *own])

    def __call__(self, launch: Launch, control: int | None = None) -> AbstractAsyncContextManager[Process]:
        return self.launcher.start(launch, control, self.own)


@dataclass(frozen=True)
class WarmLoan(Loan):
    """With the way to start the application, whose template lasts as long as the world."""

    starter: AttemptStarter


def _pattern(launch: Launch, own: Sequence[str], confined: bool) -> _Pattern:
    def common(text: str) -> str:
        return PLACEHOLDER if any(value in text for value in own) else text

    variables = tuple((name, common(value)) for name, value in launch.variables.items())
    return _Pattern(tuple(map(common, launch.command)), launch.folder, variables, confined)


def _can_fork(pattern: _Pattern) -> bool:
    """Only if the command is Python itself or a Python script. A wrapper might do anything before it starts one."""
    variables, first = dict(pattern.variables), pattern.command[0]
    if sys.platform != "linux" or not variables.get("PYTHONHASHSEED", "").isdecimal():
        return False
    if any(name.startswith(_READ_AT_START) and value == PLACEHOLDER for name, value in pattern.variables):
        return False
    found = shutil.which(pattern.folder / first if "/" in first else first, path=variables.get("PATH"))
    with suppress(OSError), Path(found or "").open("rb") as file:
        line = file.readline(1000).decode(errors="replace")
        if line.startswith("#!"):
            return bool(re.fullmatch(rf"#! ?\S*/(env )?{_PYTHON}( -\w+)?\s*", line))
        return bool(re.fullmatch(_PYTHON, Path(first).name))
    return False
