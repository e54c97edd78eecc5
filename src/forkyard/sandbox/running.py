"""Seeing a command to its end from outside, where the sandbox's processes cannot interfere."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Literal, TypeVar

from pydantic import Field

from forkyard.core.errors import ConnectionLost
from forkyard.core.records import Record
from forkyard.sandbox.channel import SandboxChannel, read_message
from forkyard.sandbox.inside.frames import DATA, MESSAGE, Message
from forkyard.sandbox.machine import Machine
from forkyard.sandbox.spec import CommandResult, Spec, Text, Variables

Seen = TypeVar("Seen")
OnOutput = Callable[[Literal["stdout", "stderr"], bytes], object]
MAX_OUTPUT = 1 << 20
_PATIENCE = 10  # seconds past a time limit, after which the supervisor is taken to be stopped


class CommandSpec(Record):
    command: str | tuple[str, ...] = Field(min_length=1)
    cwd: Text | None = None
    env: Variables = {}
    timeout: float | None = Field(default=None, gt=0, le=7 * 86_400)
    login: bool = False
    user: Text | None = None
    max_output: int = Field(default=MAX_OUTPUT, ge=0, le=8 << 20)

    def request(self, spec: Spec, services: Mapping[str, str] = {}, stdin: bytes = b"") -> Message:
        env = {**spec.env, **services, **self.env}
        return self.model_dump() | {"env": env, "workdir": spec.workdir, "stdin": stdin.decode("latin-1")}


def to_result(fields: Message) -> CommandResult:
    code = fields["exit_code"]
    known = {key: value for key, value in fields.items() if key in CommandResult.model_fields}
    return CommandResult.model_validate(known | {"exit_code": 128 - code if code < 0 else code})


async def run(machine: Machine, request: Message, on_output: OnOutput | None) -> CommandResult:
    started = time.monotonic()
    timeout = request["timeout"]
    async with await machine.connect() as channel, within_disk(machine) as overflow:
        await channel.tell(do="run", stream=on_output is not None, **request)
        try:
            async with asyncio.timeout(timeout and timeout + _PATIENCE) as deadline:
                while (frame := await channel.receive())[0] != MESSAGE:
                    assert on_output is not None
                    on_output("stdout" if frame[0] == DATA else "stderr", frame[1])
            return to_result(read_message(*frame))
        except TimeoutError:
            if not deadline.expired():
                raise
            await kill_all(machine)
            return CommandResult(exit_code=124, timed_out=True, seconds=time.monotonic() - started)
        except ConnectionLost:
            await kill_all(machine)  # it raises if the sandbox itself is gone
            cause = "the command was killed, with everything else in the sandbox"
            if overflow or (await machine.disk_used() or 0) > machine.info.spec.limits.disk_mb << 20:
                cause = _past_the_limit(machine)  # the runtime may have noticed first
            return CommandResult(exit_code=137, stderr=cause, seconds=time.monotonic() - started)
        except asyncio.CancelledError:
            await _cancel(channel)
            raise


def _past_the_limit(machine: Machine) -> str:
    return f"killed: the sandbox's files are past its disk limit of {machine.info.spec.limits.disk_mb} MB"


async def _cancel(channel: SandboxChannel) -> None:
    """Closing would do, but this way the tree has ended when the caller goes on."""
    with suppress(TimeoutError, ConnectionLost):
        async with asyncio.timeout(2):
            await channel.tell(cancel=True)
            while (await channel.receive())[0] != MESSAGE:
                pass


async def kill_all(machine: Machine) -> None:
    async with await machine.connect() as channel:
        await channel.tell(do="kill_all")
        with suppress(ConnectionLost):  # two of these may end each other
            await channel.hear()


async def undisturbed(machine: Machine, look: Callable[[], Awaitable[Seen]]) -> Seen:
    """Call `look`. If a process that the agent left ends the request, end all processes and try again.

    Otherwise an agent could turn its failure into an error.
    """
    for _try in range(20):
        with suppress(ConnectionLost):
            return await look()
        with suppress(ConnectionLost):
            await kill_all(machine)
    return await look()


@asynccontextmanager
async def within_disk(machine: Machine) -> AsyncIterator[Sequence[str]]:
    """Kill the sandbox's processes if its files are past the limit and growing. The list then says so."""
    overflow: list[str] = []

    async def watch() -> None:
        limit = machine.info.spec.limits.disk_mb
        last = None
        pause = 0.25
        while True:
            await asyncio.sleep(pause)
            started = time.monotonic()
            used = await machine.disk_used()
            if used is None:
                return None
            if last is not None and used > max(last, limit << 20):
                overflow.append(_past_the_limit(machine))
                return await kill_all(machine)
            last = used
            half_full = used > (limit << 20) / 2
            pause = 0.25 if half_full else min(pause * 2, 4)
            pause = max(pause, 20 * (time.monotonic() - started))  # measuring takes at most a twentieth of the time

    watching = asyncio.create_task(watch())
    try:
        yield overflow
    finally:
        watching.cancel()
        watching.add_done_callback(lambda task: task.cancelled() or task.exception())
