"""One attempt's private database, with the tools or the server that act on it."""

import asyncio
import json
import os
import re
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from forkyard.core.abilities import Loan
from forkyard.core.episodes import Check, Observation
from forkyard.core.errors import AttemptError, BadInput
from forkyard.core.messages import ToolCall, ToolSpec
from forkyard.core.records import digest
from forkyard.core.rows import Changes, RowChange, compact, tables_of
from forkyard.core.text import hide, hide_addresses
from forkyard.processes.launcher import AttemptStarter, WarmLoan
from forkyard.processes.web import WebServer, claimed_port
from forkyard.processes.workers import Worker
from forkyard.worlds.database.backend import MAX_OUTPUT, CallResult, State
from forkyard.worlds.database.grader import net_changes
from forkyard.worlds.database.host import ToolHost
from forkyard.worlds.database.inside import surroundings
from forkyard.worlds.database.late_tables import fitted
from forkyard.worlds.database.settings import plain_address
from forkyard.worlds.database.tables import SCHEMA

if TYPE_CHECKING:
    from forkyard.wire.connection import ServerConnection

_PAUSE = 0.05  # seconds without a call, which mean that a model is thinking
_SITE = Path(surroundings.__file__).with_name("site")


class Copy(AsyncExitStack):
    """Nothing is cloned or started until it is needed or the agent pauses, so an idle attempt costs nothing."""

    rows_suffice = True  # for a fork, where a replay comes out differently

    def __init__(self, host: ToolHost, origin: State, setup: str | None = None) -> None:
        super().__init__()
        self.host, self.origin, self.setup = host, origin, setup
        self._state: State = None
        self._connection: ServerConnection[Any] | None = None
        self._worker: Worker | None = None  # its own
        self._shared: Path | None = None  # a folder through which a server gets each call's seed
        self._numbers = count(1)
        self._pause: asyncio.TimerHandle | None = None
        self._spare: asyncio.Task[Copy] | None = None

    async def __aenter__(self) -> Self:
        if self.host.settings.server:
            self._pause = asyncio.get_running_loop().call_later(_PAUSE, self._start_spare)
            self.push_async_callback(self._drop_spare)
        return self

    def _start_spare(self) -> None:
        """A copy with its server running. This one takes both over, if it is first used for a call."""

        async def start() -> Copy:
            async with AsyncExitStack() as stack:
                spare = stack.push_async_exit(Copy(self.host, self.origin, self.setup))
                await spare._serving()
                stack.pop_all()
            return spare

        self._spare = asyncio.create_task(start())

    async def _drop_spare(self) -> None:
        if self._pause:
            self._pause.cancel()
        starting, self._spare = self._spare, None
        if starting:
            starting.cancel()
            await asyncio.wait([starting])
            if not starting.cancelled() and not starting.exception():
                await starting.result().aclose()

    @property
    def has_memory(self) -> bool:
        """Whether a process of its own may hold state beside the rows."""
        return self._worker is not None or self._shared is not None

    @property
    def instructions(self) -> str:
        """Its server's instructions for the agent, once that has started."""
        return self._shown(self._connection.instructions) if self._connection else ""

    async def state(self, in_use: bool = False) -> State:
        """The database, which is cloned and given the task's setup on first use."""
        if self._state is None:
            await self._drop_spare()
            backend = self.host.backend
            state = await self.enter_async_context(backend.clone(self.origin, in_use))
            if self.setup:
                written = await self.host.work("running the task's setup", "setup", state, self.setup)
                state = backend.after(state, written)
            self._state = state
        return self._state

    async def describe(self) -> tuple[list[ToolSpec], dict[str, str]]:
        """The tools, and a hash of each file that they are known to come from."""
        host = self.host
        if not (host.settings.server or host.code):
            return [], {}
        try:
            if host.settings.server:
                with self._hiding_secrets():
                    tools = await (await self._serving()).tools()
                tools = host.http.chosen(tools) if host.http else tools
            elif host.own_connection:
                tools, files, libraries = await self._ask(await self._own_worker(), "listing the tools", "describe")
                host.preload(libraries)
            else:
                tools, files, _ = await host.work("listing the tools", "describe")
        except AttemptError as error:
            raise BadInput(f"{host.code or f'{host.folder}: server'}: {error}{host.sources.hint(str(error))}") from None
        if not tools:
            raise BadInput(f"{host.folder}: the server offers no tools")
        if host.own_connection:
            await self.adopt_tables()
        if self._shared and not (self._shared / "pinned").exists():
            host.use_real_clock()
        return tools, host.server_hashes(tools) if host.settings.server else host.code_hashes(files)

    async def adopt_tables(self) -> None:
        """Tables and columns that the code adds as it starts become part of the world, so that they are graded."""
        await self.changes({})
        self.host.backend.tables |= await self.host.work("reading the new tables", "read_tables", self._state)

    async def call(self, call: ToolCall, seed: str) -> CallResult:
        host = self.host
        if host.settings.server:
            with self._hiding_secrets():
                return await self._call_server(call, seed)
        state = await self.state()

        async def on(worker: Worker) -> CallResult:
            result: CallResult = await self._ask(worker, f"running the tool {call.name}", "call", state, call, seed)
            return result

        if host.own_connection:
            worker = await self._own_worker()
            await self.reseed(seed)
            result = await on(worker)
            return result._replace(changes=net_changes([result.changes, await self.changes(call.arguments)]))
        if self._worker:
            result = await on(self._worker)
        else:
            async with host.workers.borrow() as worker:
                result = await on(worker)
                if result.left_state:  # no other attempt may meet it
                    self._worker = await self.enter_async_context(host.workers.give_away(worker))
        self._state = host.backend.after(state, result.written)
        await self._learn_tables(result.changes)  # on PostgreSQL, a function or a `do` block can make one
        return result

    async def _ask(self, worker: Worker, doing: str, method: str, *arguments: object) -> Any:
        return await worker.call(method, *arguments, timeout=self.host.settings.tool_timeout, doing=doing)

    async def _own_worker(self) -> Worker:
        if self._worker is None:
            host = self.host
            worker = Worker()
            build = host.engine(host.code, host.backend.url(await self.state()))
            async with host.starting:
                await (await self.enter_async_context(worker)).start(host.template, build)
            await self.changes({})  # what the code writes as it loads is not the agent's doing
            self._worker = worker
        return self._worker

    async def launch(self, **more: str) -> tuple[list[str], dict[str, str]]:
        """The command and the environment of a server on this copy."""
        host = self.host
        variables = await self._variables(host.surroundings) | more
        path = {} if host.settings.is_postgres else {"DATABASE_PATH": plain_address(variables["DATABASE_URL"])}
        known = path | variables

        def value(found: re.Match[str]) -> str:
            name = found[1] or found[2]
            if name not in known and name.isupper() and found[1]:
                raise BadInput(f"{host.folder}: `server` uses ${{{name}}}, which is not set or not listed under `env`")
            return known.get(name, found[0])

        command = [re.sub(r"\$\{(\w+)\}|\$(PORT|DATABASE_URL)\b", value, word) for word in host.settings.command]
        return command, variables

    async def _variables(self, told: surroundings.Surroundings) -> dict[str, str]:
        """Those of a program on this copy."""
        host = self.host
        address = host.backend.url(await self.state())
        self._shared = Path(self.enter_context(tempfile.TemporaryDirectory(dir=host.seeds)))
        (self._shared / "seed").write_text("0 start", encoding="utf-8")
        return host.environment | {
            "DATABASE_URL": address,
            "FORKYARD_NOW": host.settings.now.isoformat(),
            "PATH": host.server_path,
            "PYTHONPATH": os.pathsep.join(filter(None, [str(_SITE), host.environment.get("PYTHONPATH")])),
            surroundings.VARIABLE: json.dumps(told),
            surroundings.COPY_VARIABLE: json.dumps([address, str(self._shared)]),
        }

    def _starter(self, variables: Mapping[str, str]) -> AttemptStarter:
        address = variables["DATABASE_URL"]
        own = [address, plain_address(address), variables[surroundings.COPY_VARIABLE]]
        return AttemptStarter(self.host.launcher, own)

    async def lend(self) -> Loan:
        """From here on, an application acts on it in place of the world's tools."""
        host = self.host
        self._state = await self.enter_async_context(host.backend.for_others(await self.state()))
        variables = await self._variables(host.surroundings._replace(ignores_address=False, beside_apsw=False))
        host.sources.shield(["application"])  # it may refuse
        assert self._shared
        files = [*map(Path, host.sources.with_logs), *host.folder.glob("[Tt]asks.*")]
        writable = [self._shared, *([self._state.parent] if isinstance(self._state, Path) else [])]
        return WarmLoan(variables, writable, files, self._starter(variables))

    async def run_result(self, sql: str) -> Changes:
        """The rows that a task's `result` changes."""
        state = await self.state()
        if self.host.own_connection:
            await self.changes({})
        result: CallResult = await self.host.work("running the task's result", "result", state, sql)
        return net_changes([result.changes, await self.changes({}) if self.host.own_connection else ()])

    async def start_web_server(self) -> WebServer:
        """The world's server on this copy, once it listens. It ends with the copy."""
        host = self.host
        port = self.enter_context(claimed_port())
        command, variables = await self.launch(PORT=str(port))
        server = await self.enter_async_context(WebServer(port, self._starter(variables).also(str(port))))
        async with host.starting:
            with self._hiding_secrets():
                await server.start(command, host.folder, variables, host.settings.start_timeout)
        return server

    async def _serving(self) -> "ServerConnection[Any]":
        if self._spare:
            await asyncio.wait([self._spare])
            started, self._spare = self._spare, None
            spare = self.push_async_exit(started.result())
            self._state, self._connection, self._shared = spare._state, spare._connection, spare._shared
        if self._connection is None:
            host = self.host
            if host.http:
                connection = await self.enter_async_context(host.http.connect(await self.start_web_server()))
            else:
                assert host.server
                command, variables = await self.launch()
                starting = host.server.start(command, self._starter(variables), **variables)
                async with host.starting:
                    connection = await self.enter_async_context(starting)
            await self.changes({})  # what a server writes as it starts is not the agent's doing
            self._connection = connection
        return self._connection

    async def _call_server(self, call: ToolCall, seed: str) -> CallResult:
        server = await self._serving()
        await self.reseed(seed)
        answer = await server.call(call.name, call.arguments, self.host.settings.tool_timeout)
        text = self._shown(answer.text)
        items = self._shown("\n".join(answer.parts))
        observation = Observation(
            text=text, text_items=None if items == text else items, images=answer.images, rejected=answer.is_error
        )
        return CallResult(observation, await self.changes(call.arguments), answer.crash and self._shown(answer.crash))

    @contextmanager
    def _hiding_secrets(self) -> Iterator[None]:
        """An error may quote the server's log."""
        try:
            yield
        except AttemptError as error:
            raise type(error)(self._shown(str(error))) from None

    def _shown(self, text: str) -> str:
        if len(text) > MAX_OUTPUT:  # its writes cannot be taken back, so it is cut and not rejected
            text = f"{text[:MAX_OUTPUT]}\n[{len(text) - MAX_OUTPUT:,} more characters were left out]"
        return hide_addresses(hide(text, self.host.secrets))

    async def reseed(self, seed: str) -> None:
        if self._shared:
            with (self._shared / "seed").open("r+", encoding="utf-8") as file:  # in place: the server holds it open
                file.write(f"{next(self._numbers):012} {digest(seed)}")
        if self.host.settings.is_postgres:
            await self.host.work("seeding the database", "seed", self._state, seed)

    async def late_changes(self) -> Changes:
        """What the code wrote after it answered its last call."""
        return await self.changes({}) if self.host.own_connection and (self._connection or self._worker) else ()

    async def changes(self, arguments: dict[str, Any]) -> Changes:
        changes = await self.host.work("reading the changed rows", "changes", self._state, arguments)
        await self._learn_tables(changes)
        found_rows = fitted(changes, self.host.backend.tables, arguments)
        return compact(map(self.host.http.without_secrets, found_rows) if self.host.http else found_rows)

    async def _learn_tables(self, changes: Sequence[RowChange]) -> None:
        known = self.host.backend.tables
        if set(tables_of(changes)) - {*known, SCHEMA.name}:
            found = await self.host.work("reading the new tables", "read_tables", self._state)
            known.update({name: table for name, table in found.items() if name not in known})

    async def expect(self, queries: Sequence[str]) -> list[Check]:
        checks: list[Check] = await self.host.work("running `expect`", "expect", await self.state(), queries)
        return checks

    @asynccontextmanager
    async def fork(self) -> AsyncIterator[Self]:
        """A copy of the database as it is now. Its process, if it has one, starts afresh."""
        started = self._state is not None
        child = type(self)(self.host, self._state) if started else type(self)(self.host, self.origin, self.setup)
        async with child:
            if started:
                await child.state(in_use=self.has_memory and self.host.own_connection)
            yield child
