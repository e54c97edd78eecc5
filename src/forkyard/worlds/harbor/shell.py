"""Running a task's commands: in its working folder, with its variables."""

import errno
from collections.abc import Mapping
from dataclasses import dataclass

from forkyard.core.errors import SandboxError
from forkyard.sandbox.sandbox import Sandbox
from forkyard.sandbox.spec import CommandResult

MAX_OUTPUT = 16_000  # bytes
_TAIL = 2_000
_ABOUT_FILES = {errno.ENOENT, errno.EEXIST, errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EISDIR}
_ABOUT_FILES |= {errno.ELOOP, errno.EINVAL, errno.EFBIG, errno.ENXIO, errno.ENAMETOOLONG}


@dataclass(frozen=True)
class Shell:
    workdir: str
    env: Mapping[str, str]
    user: str | None = None  # None is root

    async def run(
        self, box: Sandbox, command: str, timeout: float, env: Mapping[str, str] = {}, max_output: int = MAX_OUTPUT
    ) -> CommandResult:
        """Both streams come as one, in order. A working folder that was deleted is made again."""

        async def once() -> CommandResult:
            line = f"exec 2>&1; {command}"
            variables = {**self.env, **env}
            return await box.exec(
                line, cwd=self.workdir, env=variables, user=self.user, timeout=timeout, max_output=max_output
            )

        result = await once()
        if result.exit_code == 126 and result.stderr.startswith(f"{self.workdir}: No such file"):
            await make_folder(box, self.workdir)
            return await once()
        return result


def as_user(name: str | int) -> str | None:
    """None for root."""
    return None if str(name) in ("", "root", "0", "root:root", "0:0") else str(name)


async def make_folder(box: Sandbox, path: str) -> None:
    """Make a folder without running any of the image's programs, which the agent may have changed."""
    await box.write(f"{path}/.forkyard-new", b"")
    await box.remove(f"{path}/.forkyard-new")


def file_fault(error: OSError) -> str:
    """What is wrong with a file of the sandbox. An error that no agent could cause, such as a full disk, is raised."""
    if error.errno not in _ABOUT_FILES:
        raise SandboxError(f"the sandbox's files cannot be reached: {error!r}") from error
    return str(error.strerror)


def tail(result: CommandResult) -> str:
    text = (result.stdout + result.stderr).strip()
    return text if len(text) <= _TAIL else f"...{text[-_TAIL:]}"
