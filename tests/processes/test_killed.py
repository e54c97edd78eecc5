"""What is left when one of our own processes is killed, as by a machine that is short of memory."""

import sys

import psutil
import pytest

from forkyard.core.errors import AttemptError, PermanentError
from forkyard.processes.forks import ForkServer
from forkyard.sandbox.guard import scratch_folder

KILLED_ONCE = """
import os, pathlib
if not pathlib.Path("tried").exists():
    pathlib.Path("tried").touch()
    os.kill(os.getpid(), 9)
from forkyard.processes.channel import Channel
channel = Channel.from_stdin()
channel.receive()
channel.send("ready")
channel.receive()
"""


async def test_a_template_that_is_killed_as_it_loads_is_loaded_again(tmp_path):
    template = ForkServer("it", [sys.executable, "-c", KILLED_ONCE], tmp_path, {}, 60)
    with pytest.raises(AttemptError, match="died while starting") as first:
        await template.loaded()
    assert not isinstance(first.value, PermanentError)
    assert await template.loaded() == "ready"
    await template.close()


def test_a_folder_is_removed_even_if_its_guard_was_killed():
    earlier = set(psutil.Process().children())
    with scratch_folder() as folder:
        (watcher,) = set(psutil.Process().children()) - earlier
        watcher.kill()
    assert not folder.exists()
