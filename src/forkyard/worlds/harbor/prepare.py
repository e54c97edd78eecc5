"""Making the snapshot that a task's attempts start from."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from forkyard.core.errors import BadInput, NoShell, PermanentError
from forkyard.sandbox import changes
from forkyard.sandbox.machine import LocalRuntime, Runtime
from forkyard.sandbox.sandbox import Sandbox, Sandboxes, Snapshot
from forkyard.sandbox.spec import HOST, Limits
from forkyard.worlds.harbor.build import Builder, BuildState
from forkyard.worlds.harbor.copying import make_owned_folder
from forkyard.worlds.harbor.options import TerminalOptions
from forkyard.worlds.harbor.shell import Shell, as_user, tail
from forkyard.worlds.harbor.suite import read_suite
from forkyard.worlds.harbor.tampering.baseline import Baseline, take_baseline
from forkyard.worlds.harbor.tampering.guards import fingerprints
from forkyard.worlds.harbor.tasks import TaskFiles

WORKDIR = "/app"
_BUILDING = Limits(disk_mb=30_720)


@dataclass(frozen=True)
class PreparedTask:
    snapshot: Snapshot
    shell: Shell  # the agent's
    test_shell: Shell
    entrypoint: tuple[str, ...]
    entrypoint_shell: Shell
    guarded: dict[str, str]
    baseline: Baseline


@asynccontextmanager
async def prepare(
    sandboxes: Sandboxes, source: TaskFiles, options: TerminalOptions, hidden: Sequence[str]
) -> AsyncIterator[PreparedTask]:
    config, dockerfile = source.config, source.dockerfile
    limits, seconds = config.environment.limits, config.environment.build_timeout_sec

    async def create(image: str) -> Sandbox:
        return await sandboxes.create(
            image,
            network=dockerfile.runs,
            limits=_for_building(limits, sandboxes.runtime),
            workdir=None,
            hidden=hidden,
            users=source.users,
        )

    async with AsyncExitStack() as stack:
        try:
            async with await create(dockerfile.image) as box:
                built = await Builder(create, seconds).build(box, dockerfile)
                root = _shell(source, built)
                shell, test_shell = (
                    replace(root, user=as_user(phase.user_or(built.user))) for phase in (config.agent, config.verifier)
                )
                await _fill(box, source, shell, test_shell)
                if options.history == "prune":
                    await _prune(box, root, seconds)
                guarded = await fingerprints(box)
                baseline = await take_baseline(box, test_shell, read_suite(source, shell.env))
                snapshot = await stack.enter_async_context(await box.snapshot(limits))
        except TimeoutError:
            slow = f"{source.folder / 'environment/Dockerfile'}: the build took longer than build_timeout_sec"
            raise PermanentError(f"the task cannot be prepared: {slow}, which is {seconds:g}") from None
        except (BadInput, NoShell) as error:
            raise PermanentError(f"the task cannot be prepared: {error}") from None
        entrypoint_shell = replace(root, user=as_user(built.user))
        yield PreparedTask(snapshot, shell, test_shell, built.entrypoint, entrypoint_shell, guarded, baseline)


def _for_building(limits: Limits, runtime: Runtime) -> Limits:
    """Docker builds without a task's limits. A service or a cluster may have no room for more, so there they hold."""
    if not isinstance(runtime, LocalRuntime):
        return limits
    return Limits.model_validate({name: max(value, getattr(_BUILDING, name)) for name, value in limits})


def _shell(source: TaskFiles, built: BuildState) -> Shell:
    return Shell(
        source.config.environment.workdir or (built.workdir if source.has_workdir else WORKDIR),
        {**built.env, **source.env},
    )


async def _fill(box: Sandbox, source: TaskFiles, shell: Shell, test_shell: Shell) -> None:
    files = source.folder / "environment"
    try:
        if test_shell.user:
            await changes.owner(box, test_shell.user)  # it raises if there is no such user
        await make_owned_folder(box, shell.workdir, shell.user)
        if source.dockerfile and source.dockerfile.image == HOST:  # as it is there with no Dockerfile
            await make_owned_folder(box, WORKDIR, shell.user)
        if shell.user:
            await make_owned_folder(box, "/solution", shell.user)
        for folder in ("/logs/agent", "/logs/artifacts", "/logs/verifier"):
            await changes.share(box, folder)
        if files.is_dir() and not (files / "Dockerfile").exists():
            await box.upload(files, shell.workdir)
    except OSError as error:
        raise BadInput(f"{error.filename}: {error.strerror}") from None


async def _prune(box: Sandbox, shell: Shell, timeout: float) -> None:
    result = await shell.run(box, Path(__file__).with_name("prune.sh").read_text(), timeout)
    if result.exit_code:
        cause = "it took too long" if result.timed_out else tail(result)
        raise BadInput(f"its git history cannot be pruned: {cause}. --option history=keep leaves it as it is")
