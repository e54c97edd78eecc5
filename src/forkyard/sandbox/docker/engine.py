"""The `docker` or `podman` program, and the label on all that one runtime makes with it."""

import asyncio
import os
import secrets
import shutil
import socket
from contextlib import AbstractContextManager, suppress

from forkyard.core.errors import BadInput, ConnectionLost, SandboxError
from forkyard.sandbox.channel import SandboxChannel, StreamChannel
from forkyard.sandbox.guard import guard
from forkyard.sandbox.programs import run_program

LABEL = "forkyard.runtime"
_INSTALL = {
    "docker": "install Docker (Docker Desktop or Colima on macOS, `apt install docker.io` on Debian) and start it",
    "podman": "install Podman (`apt install podman`; on macOS `brew install podman`, then `podman machine start`)",
}
# How the program finds its daemon or its storage.
_PASSED_ON = ["PATH", "HOME", "SSH_AUTH_SOCK", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME"]
_PASSED_ON += ["DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "DOCKER_CERT_PATH", "DOCKER_TLS_VERIFY"]
_PASSED_ON += ["CONTAINER_HOST", "CONTAINER_CONNECTION", "CONTAINER_SSHKEY"]
_PASSED_ON += ["CONTAINERS_CONF", "CONTAINERS_STORAGE_CONF"]
# If we were killed, the guard's read has failed, and what we had asked for may still be on its way.
_CLEAN_UP = """if [ $? = 0 ]; then pauses=0; else pauses="0 2 10 60"; fi; ours=--filter=label=$1; shift
for pause in $pauses; do
  sleep $pause
  for id in $("$@" ps --all --quiet "$ours"); do "$@" rm --force --volumes $id; done
  for id in $("$@" images --quiet "$ours"); do "$@" rmi --force $id; done
  for id in $("$@" volume ls --quiet "$ours"); do "$@" volume rm --force $id; done
done"""


class DockerEngine:
    def __init__(self, name: str) -> None:
        program = shutil.which(name)
        if not program:
            raise BadInput(_INSTALL[name])
        self.name, self.program = name, program
        self.label = f"{LABEL}={secrets.token_hex(6)}"
        self.kit_volume = self.new_name()
        self.starts = asyncio.Semaphore(2 * (os.cpu_count() or 1))
        self.clients: set[asyncio.Task[bytes]] = set()

    async def __call__(self, *arguments: object) -> str:
        return (await run_program(self.program, *arguments)).strip()

    async def check(self) -> None:
        try:
            async with asyncio.timeout(60):
                await self("ps", "--quiet", f"--filter=label={self.label}")
        except (SandboxError, TimeoutError) as error:
            raise BadInput(f"{str(error).rstrip('.') or 'it does not answer'}; {_INSTALL[self.name]}") from None

    def guarded(self) -> AbstractContextManager[None]:
        variables = [f"{name}={os.environ[name]}" for name in _PASSED_ON if name in os.environ]
        return guard(_CLEAN_UP, self.label, "env", *variables, self.program)

    def new_name(self) -> str:
        return f"forkyard-{secrets.token_hex(8)}"

    async def attach(self, container: str, command: list[str]) -> SandboxChannel:
        """To a supervisor that `command` starts on its standard streams."""
        ours, theirs = socket.socketpair()
        channel = StreamChannel(*await asyncio.open_unix_connection(sock=ours, limit=1 << 20))
        try:
            with theirs:
                argv = [self.program, "exec", "--interactive", container, *command]
                client = await asyncio.create_subprocess_exec(
                    *argv,
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=asyncio.subprocess.PIPE,
                    start_new_session=True,
                )
        except BaseException:
            await channel.close()
            raise
        ending = asyncio.create_task(_end_client(client, channel))
        self.clients.add(ending)
        ending.add_done_callback(self.clients.discard)
        try:
            return await channel.greeted()
        except SandboxError:
            cause = (await asyncio.shield(ending)).decode(errors="replace").strip()[-2000:]
            raise ConnectionLost(f"the sandbox does not answer: {cause or 'its supervisor did not start'}") from None


async def _end_client(client: asyncio.subprocess.Process, channel: StreamChannel) -> bytes:
    """Gives its standard error. It gets a moment to pass on the end of input; no background child is waited for."""
    said = asyncio.create_task(client.communicate())
    try:
        with suppress(OSError):
            await channel.writer.wait_closed()
        await asyncio.wait([said], timeout=2)
    finally:
        with suppress(ProcessLookupError):
            client.kill()
        await said
    return said.result()[1]
