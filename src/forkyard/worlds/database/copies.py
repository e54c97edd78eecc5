"""One attempt's private database, with the tools or the server that act on it."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from forkyard.core.episodes import Check, Observation, RowChange
from forkyard.core.errors import AttemptError, BadInput
from forkyard.core.messages import ToolCall, ToolSpec
from forkyard.core.records import digest
from forkyard.core.text import hide, hide_addresses, secret_values
from forkyard.files.reading import MAX_TEXT_BYTES, read_text
from forkyard.worlds.database.backend import MAX_OUTPUT, Backend, Result, State
from forkyard.worlds.database.engine import Engine
from forkyard.worlds.database.settings import Settings, find_file
from forkyard.worlds.database.sqlite.backend import open_sqlite
from forkyard.worlds.options import need
from forkyard.worlds.workers import Recipe, Workers, minimal_environment

if TYPE_CHECKING:
    from forkyard.wire.mcp_client import Connection, StdioServer


class Host:
    """What all copies of a world share."""

    def __init__(self, folder: Path, settings: Settings, backend: Backend) -> None:
        self.folder, self.settings, self.backend = folder.absolute(), settings, backend
        self.code = None if settings.server else find_file(self.folder, "tools.py")
        environment = minimal_environment(settings.env)
        self.secrets = secret_values(environment)
        build = partial(Engine, self.code, backend.driver, settings.now)
        self.workers = Workers(Recipe(build, folder, environment, backend.descriptors))
        self.server: StdioServer | None = None
        self.starting = asyncio.Semaphore(os.cpu_count() or 1)  # or a crowd of servers would all start too slowly
        if settings.server:
            from forkyard.wire import mcp_client

            # `python` is the user's own if they have one, and otherwise the one that runs Forkyard.
            environment["PATH"] = f"{environment.get('PATH', os.defpath)}{os.pathsep}{Path(sys.executable).parent}"
            self.server = mcp_client.StdioServer(settings.server, folder, environment, settings.start_timeout)

    async def work(self, what: str, method: str, *arguments: object) -> Any:
        return await self.workers.call(method, *arguments, timeout=self.settings.tool_timeout, what=what)

    async def describe(self) -> tuple[list[ToolSpec], dict[str, str]]:
        """The tools, and a hash of each file that they are known to come from."""
        try:
            if self.server is None:
                tools, files = await self.work("listing the tools", "describe", self.folder)
                return tools, {str(file.relative_to(self.folder)): digest(read_text(file)) for file in files}
            async with Copy(self, self.backend.base) as copy:
                tools = await (await copy.serving()).tools()
        except AttemptError as error:
            raise BadInput(f"{self.code or f'{self.folder}: server'}: {error}") from None
        if not tools:
            raise BadInput(f"{self.folder}: the server offers no tools")
        return tools, self.server_hashes(tools)

    def server_hashes(self, tools: Sequence[ToolSpec]) -> dict[str, str]:
        named = {part: self.folder / part for part in self.settings.server if len(part) < 200 and part[:1] != "/"}
        scripts = {part: p for part, p in named.items() if p.is_file() and p.stat().st_size < MAX_TEXT_BYTES}
        hashes = {part: digest(path.read_bytes()) for part, path in scripts.items()}
        return hashes | {"server": digest([self.settings.server, [tool.model_dump() for tool in tools]])}


class Copy(AsyncExitStack):
    """Nothing is cloned or started until it is needed, so an attempt that calls no tool costs nothing."""

    rows_suffice = True  # for a fork, where a replay comes out differently

    def __init__(self, host: Host, origin: State, setup: str | None = None) -> None:
        super().__init__()
        self.host, self.origin, self.setup = host, origin, setup
        self._state: State = None
        self._connection: Connection | None = None

    async def state(self, in_use: bool = False) -> State:
        if self._state is None:
            backend = self.host.backend
            state = await self.enter_async_context(backend.clone(self.origin, in_use))
            written = await self.host.work("the task's setup", "setup", state, self.setup) if self.setup else None
            self._state = backend.after(state, written)
        return self._state

    async def serving(self) -> "Connection":
        if self._connection is None:
            assert self.host.server
            url, now = self.host.backend.url(await self.state()), self.host.settings.now.isoformat()
            async with self.host.starting:
                connection = await self.enter_async_context(self.host.server.start(DATABASE_URL=url, FORKYARD_NOW=now))
            await self._changes({})  # what a server writes as it starts is not the agent's doing
            self._connection = connection
        return self._connection

    async def call(self, call: ToolCall, seed: str) -> Result:
        host = self.host
        if host.server is None:
            result: Result = await host.work(f"the tool {call.name}", "call", await self.state(), call, seed)
            self._state = host.backend.after(self._state, result.written)
            return result
        answer = await (await self.serving()).call(call.name, call.arguments, host.settings.tool_timeout)
        text = "\n".join(answer.parts)
        if len(text) > MAX_OUTPUT:  # its writes cannot be taken back, so it is cut and not rejected
            text = f"{text[:MAX_OUTPUT]}\n[{len(text) - MAX_OUTPUT:,} more characters were left out]"
        observation = Observation(text=hide_addresses(hide(text, host.secrets)), rejected=answer.is_error)
        return Result(observation, await self._changes(call.arguments))

    async def late_changes(self) -> tuple[RowChange, ...]:
        """What a server wrote after it answered its last call."""
        return await self._changes({}) if self._connection else ()

    async def _changes(self, arguments: dict[str, Any]) -> tuple[RowChange, ...]:
        return tuple(await self.host.work("reading the changed rows", "changes", self._state, arguments))

    async def expect(self, queries: Sequence[str]) -> list[Check]:
        checks: list[Check] = await self.host.work("`expect`", "expect", await self.state(), queries)
        return checks

    @asynccontextmanager
    async def fork(self) -> AsyncIterator[Self]:
        """A copy of the database as it is now. A server starts afresh on it."""
        started = self._state is not None
        async with type(self)(self.host, *((self._state,) if started else (self.origin, self.setup))) as child:
            if started:
                await child.state(in_use=self._connection is not None)
            yield child


def open_backend(folder: Path, settings: Settings) -> AbstractAsyncContextManager[Backend]:
    if not settings.is_postgres:
        return open_sqlite(folder, settings)
    need("postgres", "psycopg")
    from forkyard.worlds.database.postgres.backend import open_postgres

    return open_postgres(folder, settings)


@asynccontextmanager
async def open_host(folder: Path, settings: Settings) -> AsyncIterator[Host]:
    if not settings.server and find_file(folder, "tools.py") is None:
        raise BadInput(f"{folder}: there is no tools.py and no `server`; `forkyard init DIR` writes a world to edit")
    async with open_backend(folder, settings) as backend:
        host = Host(folder, settings, backend)
        with closing(host.workers):
            yield host
