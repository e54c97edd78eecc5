"""Running a program that can reach only the listed addresses, and whose writes to files are thrown away."""

import asyncio
import ipaddress
import json
import os
import socket
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from forkyard.core.errors import PermanentError
from forkyard.sandbox.spawning import Launch, Process, spawn

MOST_ADDRESSES = 200  # one message between processes holds no more sockets


class Address(NamedTuple):
    host: str  # a name or an IPv4 address
    port: int


class CannotConfine(PermanentError):
    """This system does not let an ordinary process make the namespaces."""


@dataclass(frozen=True)
class Confinement:
    reachable: Sequence[Address]
    watched: Mapping[Address, Callable[[], None]] = field(default_factory=dict)  # closed, but a try is reported
    writable: Sequence[Path] = ()  # folders that it really writes to
    hidden: Sequence[Path] = ()  # files
    replaced: Mapping[Path, str] = field(default_factory=dict)  # files, with the text that it finds there


@dataclass
class RunningProgram:
    process: Process
    log: IO[bytes]
    control: socket.socket | None = None

    def new_socket(self, *address_info: object) -> socket.socket:
        """One in the program's own network."""
        if self.control is None:
            return socket.socket()
        self.control.sendall(b"s")
        _, descriptors, _, _ = socket.recv_fds(self.control, 1, 1)
        if not descriptors:
            raise ConnectionResetError("the program has ended")
        os.set_inheritable(descriptors[0], False)
        return socket.socket(fileno=descriptors[0])

    async def listens(self, port: int, timeout: float) -> bool:
        """False once it has ended, or is past its time."""
        began = time.monotonic()
        while self.process.returncode is None and (waited := time.monotonic() - began) < timeout:
            with suppress(OSError), self.new_socket() as probe:
                probe.connect(("127.0.0.1", port))
                return True
            await asyncio.sleep(min(waited / 20, 0.03))  # a fork listens in milliseconds
        return False

    def failed_connections(self) -> int:
        """A count that rises when a confined program tries an address, or looks up a name, that it may not reach."""
        with suppress(OSError):
            lines = Path(f"/proc/{self.process.pid}/net/snmp").read_text().splitlines() if self.control else []
            counts = dict(zip(" ".join(lines[::2]).split(), " ".join(lines[1::2]).split(), strict=True))
            return sum(int(counts.get(name, 0)) for name in ("OutNoRoutes", "AttemptFails", "NoPorts"))
        return 0

    def last_output(self, size: int = 2000) -> str:
        end = os.fstat(self.log.fileno()).st_size
        return os.pread(self.log.fileno(), size, max(0, end - size)).decode(errors="replace").strip()


# Gets the socket over which the program is confined, if it is to be.
Starter = Callable[[Launch, int | None], AbstractAsyncContextManager[Process]]


def start_afresh(launch: Launch, control: int | None) -> AbstractAsyncContextManager[Process]:
    if control is None:
        return spawn(launch)
    script = [sys.executable, "-I", "-S", str(Path(__file__).with_name("confined.py")), str(control)]
    return spawn(launch._replace(command=[*script, *launch.command], passed=[*launch.passed, control]))


@asynccontextmanager
async def start_program(
    command: Sequence[str], folder: Path, variables: Mapping[str, str], confinement: Confinement | None, start: Starter
) -> AsyncIterator[RunningProgram]:
    """It ends with the block or with this process, along with all that it has started."""
    async with AsyncExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        ours, theirs = map(stack.enter_context, socket.socketpair())
        with theirs, Path(os.devnull).open("rb") as nothing:
            launch = Launch(command, folder, variables, [nothing.fileno(), log.fileno(), log.fileno()])
            process = await stack.enter_async_context(start(launch, theirs.fileno() if confinement else None))
        if confinement:
            await _confine(ours, folder, confinement, stack)
        yield RunningProgram(process, log, ours if confinement else None)


async def _confine(control: socket.socket, folder: Path, confinement: Confinement, stack: AsyncExitStack) -> None:
    """Inside, each name stands for a loopback address of its own, at which we listen."""
    addresses = list(dict.fromkeys([*confinement.reachable, *confinement.watched]))
    names = dict.fromkeys(host for host, _ in addresses if not _is_number(host) and host != "localhost")
    inside = {"localhost": "127.0.0.1"} | {name: f"127.0.1.{number}" for number, name in enumerate(names, 1)}
    listening = {(inside.get(address.host, address.host), address.port): address for address in addresses}
    hosts = "".join(f"{number} {name}\n" for name, number in inside.items())
    scratch = {
        str(path.resolve())
        for path in (folder, Path.home(), Path("/tmp"), Path("/var/tmp"), Path(tempfile.gettempdir()))
    }
    job = {
        "listen": list(listening),
        "scratch": [path for path in scratch if path != "/" and Path(path).is_dir()],
        "writable": list(map(str, confinement.writable)),
        "hidden": [*map(str, confinement.hidden), *_local_sockets()],
        "replaced": {"/etc/hosts": hosts} | {str(path): text for path, text in confinement.replaced.items()},
    }
    control.settimeout(60)
    control.sendall(f"{json.dumps(job)}\n".encode())
    answer, descriptors, _, _ = await asyncio.to_thread(socket.recv_fds, control, 1000, len(listening))
    listeners = [stack.enter_context(socket.socket(fileno=descriptor)) for descriptor in descriptors]
    if answer != b"\0":
        raise CannotConfine(answer.decode(errors="replace") or "the process that sets it up ended")
    relays: set[asyncio.Task[None]] = set()
    stack.callback(lambda: [relay.cancel() for relay in relays])

    def accept(address: Address, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if address not in confinement.reachable:
            writer.close()
            return confinement.watched[address]()
        relay = asyncio.create_task(_relay(address, reader, writer))
        relays.add(relay)
        relay.add_done_callback(relays.discard)
        return None

    for address, listener in zip(listening.values(), listeners, strict=True):
        listener.set_inheritable(False)
        stack.callback((await asyncio.start_server(partial(accept, address), sock=listener)).close)


def _local_sockets() -> set[str]:
    """A socket that is a file belongs to no network, so a new one does not hide it."""
    with suppress(OSError):
        entries = (line.split(maxsplit=7) for line in os.fsdecode(Path("/proc/net/unix").read_bytes()).splitlines())
        return {fields[7] for fields in entries if len(fields) == 8 and fields[7].startswith("/")}
    return set()


def _is_number(host: str) -> bool:
    with suppress(ValueError):
        return bool(ipaddress.IPv4Address(host))
    return False


async def _relay(address: Address, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    async def pump(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await source.read(1 << 16):
                sink.write(data)
                await sink.drain()
        with suppress(OSError):
            sink.write_eof()

    writers = [writer]
    try:
        with suppress(OSError):
            outer_reader, outer_writer = await asyncio.open_connection(*address)
            writers.append(outer_writer)
            for one in writers:
                one.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.gather(pump(reader, outer_writer), pump(outer_reader, writer))
    finally:
        for one in writers:
            one.close()
