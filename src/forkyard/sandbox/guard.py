"""Clean-up that happens even if this process is killed, and the folders that are ours to fill."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def guard(script: str, *arguments: object) -> Iterator[None]:
    """Run a shell script when the block ends or this process does: a watcher waits for a pipe that only we hold."""
    watcher = _watch(script, arguments)
    try:
        yield
    finally:
        watcher.communicate(b"\n")
        if watcher.returncode < 0:  # it was killed itself
            _watch(script, arguments).communicate(b"\n")


def _watch(script: str, arguments: tuple[object, ...]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["/bin/sh", "-c", f"read _; {script}", "forkyard-guard", *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"PATH": "/usr/bin:/bin"},
        start_new_session=True,
    )


@contextmanager
def process_group(leader: int) -> Iterator[None]:
    """End a process that was started in a session of its own, with all that it has started."""
    with guard('kill -s KILL -- "-$1"', leader):
        yield


@contextmanager
def scratch_folder() -> Iterator[Path]:
    folder = tempfile.mkdtemp(prefix="forkyard-")
    with guard('rm -rf -- "$1"', folder):
        yield Path(folder)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "forkyard"
