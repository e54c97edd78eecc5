"""Calling the tools of an MCP server, through the official SDK."""

import asyncio
import os
from abc import abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import anyio
import mcp_types
from mcp.client.client import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.shared.message import SessionMessage

from forkyard.core.errors import AttemptError
from forkyard.core.messages import ToolSpec
from forkyard.core.text import encodable, shorten
from forkyard.sandbox.spawning import Launch, Process, Spawn, spawn
from forkyard.wire.connection import MAX_MESSAGE, ServerConnection
from forkyard.wire.mcp_results import McpResult, read_error, read_result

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
    async def start(
        self, command: Sequence[str] = (), starter: Spawn = spawn, /, **variables: str
    ) -> AsyncIterator["McpConnection"]:
        """A new process, which ends with the block, along with all that it started. `command` stands in for its own."""
        async with AsyncExitStack() as stack:
            while True:
                connection = _StdioConnection(self, command or self.command, {**self.environment, **variables}, starter)
                stack.push_async_callback(connection.close)
                try:
                    await connection.open()
                    break
                except AttemptError:
                    if self.mode == "legacy" or not connection.died_of_the_probe:
                        raise
                    self.mode = "legacy"  # some older servers crash on any request before the handshake
            yield connection


class McpConnection(ServerConnection[Client]):
    _mode: Literal["auto", "legacy"] = "auto"

    @abstractmethod
    def _transport(self) -> AbstractAsyncContextManager[Any]: ...

    def _connect(self) -> Client:
        return Client(self._transport(), mode=self._mode, validate_tool_results=False)

    @property
    def instructions(self) -> str:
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

        return await self._watch(every_page, self._start_timeout, "listing its tools")

    async def _send(self, name: str, arguments: dict[str, Any]) -> McpResult:
        try:
            result = await self._client.call_tool(name, arguments)
        except ConnectionClosedError:
            raise
        except MCPError as error:
            return read_error(error.code, error.message)
        return read_result(result.model_dump(by_alias=True))


class _StdioConnection(McpConnection):
    def __init__(
        self, server: StdioServer, command: Sequence[str], environment: Mapping[str, str], starter: Spawn
    ) -> None:
        super().__init__(server.start_timeout, environment)
        self._server, self._command, self._mode = server, command, server.mode
        self._starter = starter
        self._log = b""
        self.died_of_the_probe = False

    async def open(self) -> None:
        await super().open()
        if self._client.session.discover_result is None:
            self._server.mode = "legacy"

    def _last_output(self) -> str:
        return self._log.decode(errors="replace").strip()

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        """The SDK's own passes over stray output, buffers without limit and cannot outlive a kill of this process."""
        async with AsyncExitStack() as stack:
            with ExitStack() as theirs:
                stdin, requests = await _pipe_to(stack, theirs)
                stdout, answers = await _pipe_from(stack, theirs)
                stderr, log = await _pipe_from(stack, theirs)
                logging = asyncio.create_task(self._keep_log(log))
                stack.callback(logging.cancel)
                stack.push_async_callback(asyncio.wait, [logging], timeout=1)
                launch = Launch(self._command, self._server.folder, self._environment, [stdin, stdout, stderr])
                running = AsyncExitStack()
                stack.push_async_callback(_close_whole, running)
                process = await running.enter_async_context(self._starter(launch))
            received, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
            outgoing, unsent = anyio.create_memory_object_stream[SessionMessage]()
            for job in self._read(answers, received), _write(requests, unsent), self._notice_death(process):
                stack.callback(asyncio.create_task(job).cancel)
            with received, incoming, outgoing, unsent:
                yield incoming, outgoing

    async def _keep_log(self, log: asyncio.StreamReader) -> None:
        while chunk := await log.read(1 << 16):
            self._log = (self._log + chunk)[-_LOG_TAIL:]

    async def _read(self, answers: asyncio.StreamReader, received: Any) -> None:
        line = b""
        try:
            while line := await answers.readline():
                if line.strip():
                    message = mcp_types.jsonrpc_message_adapter.validate_json(line, by_name=False)
                    await received.send(SessionMessage(message))
                    line = b""
        except ValueError:
            stray = repr(shorten(line.decode(errors="replace").strip())) if line else f"over {MAX_MESSAGE >> 20} MiB"
            self._fail(f"printed {stray} to its standard output, which is for MCP alone (log to standard error),")
        except (anyio.BrokenResourceError, anyio.ClosedResourceError):
            pass

    async def _notice_death(self, process: Process) -> None:
        await process.wait()
        self.died_of_the_probe = not self._ready.done()
        await asyncio.sleep(0.05)  # for its last output to arrive
        self._fail(f"died (exit status {process.returncode})")


async def _close_whole(stack: AsyncExitStack) -> None:
    with anyio.CancelScope(shield=True):
        await stack.aclose()


async def _pipe_from(ours: AsyncExitStack, theirs: ExitStack) -> tuple[int, asyncio.StreamReader]:
    """The server's end and ours, each of which is closed by its stack."""
    reading, writing = os.pipe()
    theirs.callback(os.close, writing)
    reader, file = asyncio.StreamReader(MAX_MESSAGE), ours.enter_context(os.fdopen(reading, "rb", 0))
    pipe, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), file)
    ours.callback(pipe.close)
    return writing, reader


async def _pipe_to(ours: AsyncExitStack, theirs: ExitStack) -> tuple[int, asyncio.WriteTransport]:
    reading, writing = os.pipe()
    theirs.callback(os.close, reading)
    file = ours.enter_context(os.fdopen(writing, "wb", 0))
    pipe, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, file)
    ours.callback(lambda: None if pipe.is_closing() else pipe.abort())
    return reading, pipe


async def _write(requests: asyncio.WriteTransport, unsent: Any) -> None:
    with suppress(anyio.ClosedResourceError):
        async for item in unsent:
            requests.write(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
