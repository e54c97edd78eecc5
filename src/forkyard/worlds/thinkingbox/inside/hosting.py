"""Holding a FastMCP server at the moment when it would start on stdio, and serving it in forks.

The server runs its own MCP session, over streams in memory. The handshake is made once, before any fork.
"""

import asyncio
import os
import random
import selectors
import sys
import tempfile
import threading
import uuid
from contextlib import nullcontext
from importlib import import_module
from itertools import count
from typing import Any, NoReturn

from forkyard.processes.channel import Channel, serve_forks

from .warming import prepare_tools


class Output:
    """Standard output, kept apart: on stdio, whatever a server printed there would corrupt its messages."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        os.dup2(self.file.fileno(), 1)

    def fault(self) -> str | None:
        sys.stdout.flush()
        stray = os.pread(self.file.fileno(), 200, 0).decode(errors="replace").strip()
        if not stray:
            return None
        return f"printed {stray!r} to its standard output, which is for MCP alone (log to standard error),"


def intercept(channel: Channel) -> None:
    """`run` of both FastMCPs, the package's and the SDK's, ends in `anyio.run`."""
    anyio: Any = import_module("anyio")
    run = anyio.run
    output = Output()

    def hold(*arguments: Any, **options: Any) -> Any:
        server = sys._getframe(1).f_locals.get("self")
        if not hasattr(server, "_mcp_server"):
            return run(*arguments, **options)
        anyio.run = run
        _serve(ServerHost(server), channel, output)

    anyio.run = hold


def _serve(host: "ServerHost", channel: Channel, output: Output) -> NoReturn:
    tools = None if _has_lifespan(host.server) else host.loop.run_until_complete(host.open())
    if tools is None or threading.active_count() > 1:  # a fork would lose the other threads
        channel.send(None)
        os._exit(0)
    channel.send(tools, output.fault())
    serve_forks(channel, host.serve)


def _has_lifespan(server: Any) -> bool:
    """What a lifespan makes, such as a temporary file, belongs to one session, and forks would share it."""
    own = server._lifespan if hasattr(server, "_lifespan") else server.settings.lifespan
    return own is not None and getattr(own, "__name__", "") != "default_lifespan"


class ServerHost:
    def __init__(self, server: Any) -> None:
        self.server = server
        self.numbers = count()
        self.types = import_module("mcp.types")
        self.envelope = import_module("mcp.shared.message").SessionMessage
        # Unlike epoll and kqueue, poll keeps nothing in the kernel that the forks would share.
        self.loop: Any = asyncio.SelectorEventLoop(selectors.PollSelector())
        asyncio.set_event_loop(self.loop)

    async def open(self) -> list[dict[str, Any]]:
        streams = import_module("anyio").create_memory_object_stream
        (self.requests, incoming) = streams(16)
        (outgoing, self.replies) = streams(16)
        self.session = asyncio.create_task(self._run(incoming, outgoing))
        client = {"name": "forkyard", "version": "1"}
        version = self.types.LATEST_PROTOCOL_VERSION
        await self._request("initialize", {"protocolVersion": version, "capabilities": {}, "clientInfo": client})
        await self._send(self.types.JSONRPCNotification, method="notifications/initialized")
        tools = []
        page = {"nextCursor": None}
        while True:
            cursor = page["nextCursor"]
            page = (await self._request("tools/list", {"cursor": cursor} if cursor else {})).result
            listed: Any = page["tools"]
            tools += [
                {"name": tool["name"], "description": tool.get("description") or "", "parameters": tool["inputSchema"]}
                for tool in listed
            ]
            if not page.get("nextCursor"):
                await prepare_tools(self.server)
                return tools

    async def _run(self, incoming: Any, outgoing: Any) -> None:
        core = self.server._mcp_server
        with outgoing:
            async with getattr(self.server, "_lifespan_manager", nullcontext)():
                await core.run(incoming, outgoing, core.create_initialization_options())

    async def _send(self, kind: Any, **fields: Any) -> None:
        await self.requests.send(self.envelope(self.types.JSONRPCMessage(kind(jsonrpc="2.0", **fields))))

    async def _request(self, method: str, params: dict[str, Any]) -> Any:
        await self._send(self.types.JSONRPCRequest, id=next(self.numbers), method=method, params=params)
        async for item in self.replies:
            message = item.message.root
            if isinstance(message, self.types.JSONRPCResponse | self.types.JSONRPCError):
                return message
            if isinstance(message, self.types.JSONRPCRequest):
                refusal = {"code": self.types.METHOD_NOT_FOUND, "message": f"{message.method} is not supported"}
                await self._send(self.types.JSONRPCError, id=message.id, error=refusal)
        await self.session
        raise EOFError("the server closed its session")

    def serve(self, channel: Channel) -> None:
        """In a fork: answer one attempt's calls."""
        self.loop._close_self_pipe()  # threads wake the loop through it, so each fork needs its own
        self.loop._make_self_pipe()
        output = Output()
        seeded = False
        while True:
            name, arguments, seed = channel.receive()
            if seed is not None and not seeded:
                seeded = True
                _seed(seed)
            reply = self.loop.run_until_complete(self._request("tools/call", {"name": name, "arguments": arguments}))
            if isinstance(reply, self.types.JSONRPCError):
                answer = reply.error.message, True
            else:
                first: dict[str, Any] = next(iter(reply.result.get("content", ())), {})
                answer = first.get("text", ""), bool(reply.result.get("isError"))
            channel.send(answer, output.fault())


def _seed(seed: int) -> None:
    """Replaying an attempt, to fork or regrade it, must make up the same ids again."""
    random.seed(seed)
    source = random.Random(f"uuid {seed}")

    def uuid4() -> uuid.UUID:
        return uuid.UUID(int=source.getrandbits(128), version=4)

    uuid.uuid4 = uuid4
