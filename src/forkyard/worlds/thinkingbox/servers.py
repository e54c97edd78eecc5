"""One attempt's servers: forked from a loaded one where that is possible, and otherwise started anew."""

import asyncio
import json
import os
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from itertools import dropwhile
from typing import TYPE_CHECKING, Any

from forkyard.core.errors import AttemptError, PermanentError
from forkyard.core.messages import ToolSpec
from forkyard.core.text import encodable, redact, shorten
from forkyard.processes.forks import ForkServer
from forkyard.worlds.thinkingbox.environment import ServerEnvironment, inside
from forkyard.worlds.thinkingbox.formats import Server
from forkyard.worlds.thinkingbox.options import ThinkingBoxOptions

if TYPE_CHECKING:
    from forkyard.wire.mcp_client import StdioServer

RESERVED = "__reserved__"
_INIT, _EFFECTS, _TEARDOWN = (RESERVED + name for name in ("init", "geteffects", "teardown"))


@dataclass
class Running:
    tools: Mapping[str, ToolSpec]
    call: Callable[[str, dict[str, Any]], Awaitable[tuple[str, bool]]]  # the first text, and whether it is an error


def python_arguments(server: Server, command: Sequence[str]) -> list[str]:
    """`-m MODULE ...` or `FILE ...` if that is what the server runs. Any other keeps its own clock and search."""
    arguments = list(dropwhile(("-u", "-B").__contains__, command[1:]))
    plain = arguments and (arguments[0] == "-m" or arguments[0][:1] != "-")
    return arguments if plain and server.command[0] in ("{python}", "python", "python3") else []


class ServerLauncher:
    def __init__(
        self,
        name: str,
        server: Server,
        environment: ServerEnvironment,
        options: ThinkingBoxOptions,
        embedded: bool,
        now: float | None,
    ) -> None:
        self.name, self.options = name, options
        self.folder = environment.root / (server.cwd or "")
        self.variables = environment.variables | server.env
        try:
            self.command = [part.format(python=environment.python, env=os.environ) for part in server.command]
        except (KeyError, IndexError, ValueError, AttributeError) as error:
            raise PermanentError(f"the command of the server {name} cannot be filled in: {error!r}") from None
        self.template: ForkServer | None = None
        self._stdio: StdioServer | None = None
        self._tools: dict[str, ToolSpec] = {}
        arguments = python_arguments(server, self.command)
        if arguments:
            job = {"arguments": arguments, "embedded": embedded, "now": now}
            self.command = inside(environment.python, kind="server", **job)
            if options.fork:
                command = inside(environment.python, kind="template", **job)
                self.template = ForkServer(
                    f"the server {name}", command, self.folder, self.variables, options.start_timeout
                )

    @asynccontextmanager
    async def start(self, seed: int) -> AsyncIterator[Running]:
        timeout = self.options.timeout
        listing = await self.template.loaded() if self.template else None
        if self.template and listing is not None:
            self._tools = self._tools or {tool["name"]: ToolSpec(**tool) for tool in listing}
            async with self.template.fork() as link:

                async def forked(tool: str, arguments: dict[str, Any]) -> tuple[str, bool]:
                    # Names that the reserved tools make up, such as a search collection's, must stay unique.
                    request = tool, arguments, None if tool.startswith(RESERVED) else seed
                    text, failed = await link.ask(request, timeout, f"running {tool}")
                    return encodable(text), failed

                yield Running(self._tools, forked)
            return
        from forkyard.wire.mcp_client import StdioServer

        self._stdio = self._stdio or StdioServer(self.command, self.folder, self.variables, self.options.start_timeout)
        async with self._stdio.start() as connection:

            async def piped(tool: str, arguments: dict[str, Any]) -> tuple[str, bool]:
                answer = await connection.call(tool, arguments, timeout)
                return next(iter(answer.parts), ""), answer.is_error

            yield Running({tool.name: tool for tool in await connection.tools()}, piped)


class ServerSession:
    """The servers of one attempt, and the reserved tools that set them up and read their state."""

    def __init__(self) -> None:
        self.id = str(uuid.uuid4())
        self.servers: dict[str, Running] = {}
        self.init_results: dict[str, Any] = {}

    async def effects(self) -> dict[str, str]:
        """As JSON text, which only the test's process needs to parse."""
        return {name: await self._reserved(name, _EFFECTS) for name in self.servers}

    async def _reserved(self, server: str, name: str, **arguments: Any) -> str:
        tool = self.servers[server].tools.get(name)
        if tool is None:
            return "{}"
        if "session_id" in tool.parameters.get("properties", {}):
            arguments["session_id"] = self.id
        return (await self.servers[server].call(name, arguments))[0]

    async def _initialise(self, server: str, config: Any) -> None:
        text = await self._reserved(server, _INIT, config=config or {})
        result = json_object(text)
        if result is None or (result and result.pop("status", None) != "ok"):
            raise AttemptError(f"the server {server} refused its init: {redact(shorten(text, 1500), os.environ)}")
        self.init_results[server] = result

    async def _tear_down(self, server: str) -> None:
        with suppress(AttemptError, TimeoutError):
            async with asyncio.timeout(5):
                await self._reserved(server, _TEARDOWN)


@asynccontextmanager
async def open_session(
    launchers: Mapping[str, ServerLauncher], configs: Mapping[str, Any], seed: int
) -> AsyncIterator[ServerSession]:
    session = ServerSession()
    async with AsyncExitStack() as stack:
        for name, launcher in launchers.items():
            session.servers[name] = await stack.enter_async_context(launcher.start(seed))
            stack.push_async_callback(session._tear_down, name)
            await session._initialise(name, configs[name])
        yield session


def json_object(text: str) -> dict[str, Any] | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
