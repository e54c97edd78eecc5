"""Calling the tools of an MCP server, through the official SDK."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

import anyio
import mcp_types
from mcp.client.client import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.shared.message import SessionMessage

from forkyard.core.errors import AttemptError, LimitReached
from forkyard.core.messages import ToolSpec
from forkyard.core.text import encodable, redact, shorten
from forkyard.sandbox.guard import process_group
from forkyard.wire.mcp_results import McpResult, read_error, read_result

Value = TypeVar("Value")
MAX_MESSAGE = 64 << 20  # bytes
_LOG_TAIL = 2000


@dataclass
class StdioServer:
    """How to start a server. `mode` becomes the kind of MCP that it turned out to speak, which saves asking again."""

    command: Sequence[str]
    folder: Path
    environment: Mapping[str, str]
    start_timeout: float = 60
    mode: Literal["auto", "legacy"] = field(default="auto", init=False)

    @asynccontextmanager
    async def start(self, command: Sequence[str] = (), /, **variables: str) -> AsyncIterator["McpConnection"]:
        """A new process, which ends with the block, along with all that it started. `command` stands in for its own."""
        async with AsyncExitStack() as stack:
            while True:
                connection = McpConnection(self, command or self.command, {**self.environment, **variables})
                stack.push_async_callback(connection.close)
                try:
                    await connection.open()
                    break
                except AttemptError:
                    if self.mode == "legacy" or not connection.died_of_the_probe:
                        raise
                    self.mode = "legacy"  # some older servers crash on any request before the handshake
            yield connection


class McpConnection:
    """Any failure of the process is an AttemptError that ends with the last of what it logged."""

    def __init__(self, server: StdioServer, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._server, self._command, self._environment = server, command, environment
        self._log, self._fault = b"", ""
        self._ready: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._broken = asyncio.Event()
        self.died_of_the_probe = False
        # The SDK must be entered and left by one task, and calls come from many.
        self._owner = asyncio.create_task(self._own())

    async def open(self) -> None:
        self._client = await self._watch(lambda: asyncio.shield(self._ready), self._server.start_timeout, "starting")
        if self._client.session.discover_result is None:
            self._server.mode = "legacy"

    async def close(self) -> None:
        self._owner.cancel()
        await asyncio.wait([self._owner])

    @property
    def instructions(self) -> str:
        """What the server wants a model to know about its tools."""
        return encodable(self._client.instructions or "").strip()

    async def tools(self) -> list[ToolSpec]:
        async def every_page() -> list[ToolSpec]:
            tools, cursor = [], None
            while True:
                page = await self._client.list_tools(cursor=cursor)
                tools += [
                    ToolSpec(name=tool.name, description=tool.description or "", parameters=tool.input_schema)
                    for tool in page.tools
                ]
                cursor = page.next_cursor
                if not cursor:
                    return tools

        return await self._watch(every_page, self._server.start_timeout, "listing its tools")

    async def call(self, name: str, arguments: dict[str, Any], timeout: float) -> McpResult:
        async def send() -> McpResult:
            try:
                result = await self._client.call_tool(name, arguments)
            except ConnectionClosedError:
                raise
            except MCPError as error:
                return read_error(error.code, error.message)
            return read_result(result.model_dump(by_alias=True))

        answer = await self._watch(send, timeout, f"running {name}")
        if answer.crash is None:
            return answer
        logged = f"{self._log.decode(errors='replace').strip()}\n{answer.crash}".strip()
        return answer._replace(crash=redact(logged, {**os.environ, **self._environment}))

    async def _watch(self, work: Callable[[], Awaitable[Value]], timeout: float, doing: str) -> Value:
        job = asyncio.ensure_future(work())
        broken = asyncio.create_task(self._broken.wait())
        try:
            await asyncio.wait([job, broken], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
            if not job.done():
                self._fail(f"gave no answer in {timeout:g} seconds")
            elif job.exception() is None and not self._fault.startswith("printed"):
                return job.result()
            else:
                await asyncio.wait([broken], timeout=1)  # if it died, that says more than the closed connection does
                self._fail(f"failed with {job.exception()!r}")
        finally:
            job.cancel()
            broken.cancel()
        await self.close()
        log = self._log.decode(errors="replace").strip() or "(nothing)"
        cause = f"the server {self._fault} while {doing}. The end of its log:\n{log}"
        at_limit = doing.startswith("running") and self._fault.startswith(("gave no answer", "died"))
        raise (LimitReached if at_limit else AttemptError)(redact(cause, {**os.environ, **self._environment}))

    def _fail(self, fault: str) -> None:
        self._fault = self._fault or fault
        self._broken.set()

    async def _own(self) -> None:
        try:
            async with Client(self._transport(), mode=self._server.mode, validate_tool_results=False) as client:
                self._ready.set_result(client)
                await asyncio.Future()
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            self._fail(f"failed with {type(error).__name__}: {error}")

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        """The SDK's own passes over stray output, buffers without limit and cannot outlive a kill of this process."""
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *self._command,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            cwd=self._server.folder,
            env=self._environment,
            limit=MAX_MESSAGE,
            start_new_session=True,
        )
        received, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, unsent = anyio.create_memory_object_stream[SessionMessage]()
        logging = asyncio.create_task(self._keep_log(process))
        jobs = self._read(process, received), _write(process, unsent), self._notice_death(process)
        pumps = [asyncio.create_task(job) for job in jobs]
        try:
            with received, incoming, outgoing, unsent, process_group(process.pid):
                yield incoming, outgoing
        finally:
            for pump in pumps:
                pump.cancel()
            with anyio.CancelScope(shield=True):
                await asyncio.wait([logging, asyncio.create_task(process.wait())], timeout=1)
            logging.cancel()
            process._transport.close()  # type: ignore[attr-defined]  # the only way to close pipes with unread data

    async def _keep_log(self, process: asyncio.subprocess.Process) -> None:
        assert process.stderr
        while chunk := await process.stderr.read(1 << 16):
            self._log = (self._log + chunk)[-_LOG_TAIL:]

    async def _read(self, process: asyncio.subprocess.Process, received: Any) -> None:
        assert process.stdout
        line = b""
        try:
            while line := await process.stdout.readline():
                if line.strip():
                    message = mcp_types.jsonrpc_message_adapter.validate_json(line, by_name=False)
                    await received.send(SessionMessage(message))
                    line = b""
        except ValueError:
            stray = repr(shorten(line.decode(errors="replace").strip())) if line else f"over {MAX_MESSAGE >> 20} MiB"
            self._fail(f"printed {stray} to its standard output, which is for MCP alone (log to standard error),")
        except (anyio.BrokenResourceError, anyio.ClosedResourceError):
            pass

    async def _notice_death(self, process: asyncio.subprocess.Process) -> None:
        while process.returncode is None:  # `wait` would also wait for pipes that its children hold open
            await asyncio.sleep(0.1)
        self.died_of_the_probe = not self._ready.done()
        await asyncio.sleep(0.05)  # for its last output to arrive
        self._fail(f"died (exit status {process.returncode})")


async def _write(process: asyncio.subprocess.Process, unsent: Any) -> None:
    assert process.stdin
    with suppress(ConnectionError, anyio.ClosedResourceError):
        async for item in unsent:
            process.stdin.write(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
            await process.stdin.drain()
