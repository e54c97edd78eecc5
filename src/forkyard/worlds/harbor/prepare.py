"""Making the snapshot that a task's attempts start from."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from forkyard.core.errors import BadInput, NoShell, PermanentError
from forkyard.sandbox.sandbox import Sandbox, Sandboxes, Snapshot
from forkyard.worlds.harbor.build import build
from forkyard.worlds.harbor.options import TerminalOptions
from forkyard.worlds.harbor.shell import Shell, make_folder, tail
from forkyard.worlds.harbor.suite import read_suite
from forkyard.worlds.harbor.tampering.baseline import Baseline, take_baseline
from forkyard.worlds.harbor.tampering.guards import fingerprints
from forkyard.worlds.harbor.tasks import TaskFiles

WORKDIR = "/app"


@dataclass(frozen=True)
class PreparedTask:
    snapshot: Snapshot
    shell: Shell
    guarded: dict[str, str]
    baseline: Baseline


@asynccontextmanager
async def prepare(
    sandboxes: Sandboxes, source: TaskFiles, options: TerminalOptions, hidden: Sequence[str]
) -> AsyncIterator[PreparedTask]:
    environment = source.config.environment
    online = any(step.name == "RUN" for step in source.dockerfile.steps) if source.dockerfile else False
    async with AsyncExitStack() as stack:
        try:
            async with await sandboxes.create(
                source.image, network=online, limits=environment.limits, workdir=None, hidden=hidden
            ) as box:
                shell = await _fill(box, source)
                if options.history == "prune":
                    await _prune(box, shell, environment.build_timeout_sec)
                guarded = await fingerprints(box)
                baseline = await take_baseline(box, shell, read_suite(source, shell.env))
                snapshot = await stack.enter_async_context(await box.snapshot())
        except (BadInput, NoShell) as error:
            raise PermanentError(f"the task cannot be prepared: {error}") from None
        yield PreparedTask(snapshot, shell, guarded, baseline)


async def _fill(box: Sandbox, source: TaskFiles) -> Shell:
    environment = source.config.environment
    files = source.folder / "environment"
    workdir = (await box.exec("pwd")).stdout.strip()
    built = Shell(workdir if source.image_is_own else WORKDIR, {})
    try:
        if source.dockerfile:
            async with asyncio.timeout(environment.build_timeout_sec):
                built = await build(box, source.dockerfile, files, workdir)
        shell = Shell(environment.workdir or built.workdir, {**built.env, **source.env})
        for folder in (shell.workdir, "/logs/agent", "/logs/artifacts", "/logs/verifier"):
            await make_folder(box, folder)
        if files.is_dir() and not (files / "Dockerfile").exists():
            await box.upload(files, shell.workdir)
    except TimeoutError:
        limit = f"build_timeout_sec, which is {environment.build_timeout_sec:g}"
        raise BadInput(f"{files / 'Dockerfile'}: the build took longer than {limit}") from None
    except OSError as error:
        raise BadInput(f"{error.filename}: {error.strerror}") from None
    return shell


async def _prune(box: Sandbox, shell: Shell, timeout: float) -> None:
    result = await shell.run(box, Path(__file__).with_name("prune.sh").read_text(), timeout)
    if result.exit_code:
        cause = "it took too long" if result.timed_out else tail(result)
        raise BadInput(f"its git history cannot be pruned: {cause}. --option history=keep leaves it as it is")
