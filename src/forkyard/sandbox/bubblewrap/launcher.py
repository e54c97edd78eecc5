"""Starting the launcher, which is `inside/launcher.py`, and sending it requests."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from typing import Any

from forkyard.core.errors import SandboxError
from forkyard.sandbox.programs import HERE, PYTHON


class Launcher:
    """It ends, and every sandbox with it, when `stack` closes."""

    def __init__(self, stack: ExitStack) -> None:
        env = {"PYTHONHOME": f"{sys.base_prefix}:{sys.base_exec_prefix}", "PYTHONUTF8": "1"}
        if "LD_LIBRARY_PATH" in os.environ:
            env["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            process = subprocess.Popen(
                ["forkyard", "-SBm", "inside.launcher"],  # so that `pkill -f python` in a sandbox spares it
                executable=PYTHON,
                cwd=HERE,
                env=env,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        stack.callback(process.wait)
        stack.enter_context(self._control).setblocking(False)
        stack.callback(self._control.shutdown, socket.SHUT_RDWR)  # a forked child of ours may hold it open

    async def start(self, request: dict[str, Any], *descriptors: int) -> socket.socket:
        """Start a sandbox, or a supervisor in one, and give our end of a socket to it."""
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        with theirs:
            while True:
                try:
                    socket.send_fds(self._control, [json.dumps(request).encode()], [theirs.fileno(), *descriptors])
                    return ours
                except BlockingIOError:
                    await asyncio.sleep(0.005)
                except OSError as error:
                    ours.close()
                    raise SandboxError(f"the sandbox launcher cannot be reached: {error}") from None
