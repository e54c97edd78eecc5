"""What all copies of a world share: its backend, and the processes from which its code is forked or started."""

import asyncio
import importlib.util
import os
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forkyard.core.errors import BadInput
from forkyard.core.messages import ToolSpec
from forkyard.core.records import digest
from forkyard.core.text import secret_values
from forkyard.files.reading import MAX_TEXT_BYTES, read_text
from forkyard.processes.environment import minimal_environment
from forkyard.processes.forks import ForkServer
from forkyard.processes.launcher import ProgramLauncher
from forkyard.processes.serving import COMMAND
from forkyard.processes.workers import Workers
from forkyard.sandbox.guard import scratch_folder
from forkyard.worlds.database.backend import Backend
from forkyard.worlds.database.engine import DatabaseEngine
from forkyard.worlds.database.inside.surroundings import Surroundings
from forkyard.worlds.database.preload import warm_up
from forkyard.worlds.database.settings import WorldSettings, find_file
from forkyard.worlds.database.source import SourceDatabases
from forkyard.worlds.database.sqlite.backend import open_sqlite
from forkyard.worlds.database.tables import date_columns
from forkyard.worlds.database.tool_code import ToolCode, read_tool_code
from forkyard.worlds.options import need
from forkyard.worlds.sources import SCRIPTS, project_files

if TYPE_CHECKING:
    from forkyard.wire.mcp_client import StdioServer
    from forkyard.worlds.database.http_backend import HttpBackend

_START_TIMEOUT = 60
NO_TOOLS = "there is no tools.py and no `server`; `forkyard init DIR` writes a world to edit"


class ToolHost(AsyncExitStack):
    """Tools that take `db` run in workers that all attempts share. Other code has a process for each attempt."""

    def __init__(self, folder: Path, settings: WorldSettings, backend: Backend, code: ToolCode | None) -> None:
        """`code` is None for a world whose tools are a server's, or an application's."""
        super().__init__()
        self.folder = folder
        self.settings = settings
        self.backend = backend
        self.code = code.path if code else None
        self.own_connection = code.own_connection if code else bool(settings.server)
        self.environment = minimal_environment(settings.env)
        self.environment.pop("DATABASE_URL", None)
        self.secrets = secret_values(self.environment)
        self.sources = SourceDatabases(folder, settings, self.environment)
        clock = importlib.util.find_spec("time_machine")
        connects_itself = code if self.own_connection else None
        self.surroundings = Surroundings(
            now=settings.now.timestamp(),
            packages=str(Path(clock.origin).parents[1]) if clock and clock.origin else "",
            tables=list(backend.tables),
            dates=sorted(date_columns(backend.tables)),
            source_files=self.sources.files,
            other_databases=self.sources.others,
            ignores_address=bool(connects_itself and not connects_itself.mentions_address and not settings.is_postgres),
            beside_apsw=bool(connects_itself and connects_itself.uses_db),
        )
        self.template = self._template([DatabaseEngine.__module__])
        self.workers = Workers(self.template, self.engine(None if self.own_connection else self.code))
        self.push_async_callback(self.workers.close)
        self.starting = asyncio.Semaphore(os.cpu_count() or 1)  # or a crowd of processes would all start too slowly
        self.launcher = ProgramLauncher(self.sources.shield)
        self.push_async_callback(self.launcher.close)
        self.server: StdioServer | None = None
        self.http: HttpBackend | None = None
        if settings.server:
            self.sources.shield(settings.command)  # it may refuse
        if settings.http:
            from forkyard.worlds.database import http_backend

            self.http = http_backend.HttpBackend(folder, settings.http, settings.start_timeout)
            self.secrets += self.http.secrets
        elif settings.server:
            from forkyard.wire import mcp_client

            self.server = mcp_client.StdioServer(settings.command, folder, self.environment, settings.start_timeout)

    @cached_property
    def seeds(self) -> Path:
        """Holds a folder for each server."""
        return self.enter_context(scratch_folder())

    def engine(self, code: Path | None, address: str = "") -> Callable[[], DatabaseEngine]:
        return partial(DatabaseEngine, code, self.backend.driver, self.settings.now, address)

    def _template(self, modules: Sequence[str]) -> ForkServer:
        command = self.sources.shield(COMMAND) if self.code else COMMAND
        template = ForkServer("the worker process", command, self.folder, self.environment, _START_TIMEOUT)
        template.descriptors = self.backend.descriptors
        template.logged = False
        template.first_message = partial(warm_up, self.surroundings, modules)
        self.push_async_callback(template.close)
        return template

    def preload(self, modules: Sequence[str]) -> None:
        """From here on, fork each attempt's process from one that has already imported these modules."""
        self.template = self._template([DatabaseEngine.__module__, *modules])
        self.template.start()

    async def work(self, doing: str, method: str, *arguments: object) -> Any:
        async with self.workers.borrow() as worker:
            return await worker.call(method, *arguments, timeout=self.settings.tool_timeout, doing=doing)

    def use_real_clock(self) -> None:
        """For a server whose own clock is the real one. Its database must agree with it."""
        self.surroundings = self.surroundings._replace(now=None)
        self.backend.use_real_clock()

    def code_hashes(self, loaded: Sequence[Path]) -> dict[str, str]:
        assert self.code
        files = [*loaded, *project_files(self.code, self._search(self.code))]
        return {os.path.relpath(file.resolve(), self.folder.resolve()): digest(read_text(file)) for file in files}

    def server_hashes(self, tools: Sequence[ToolSpec]) -> dict[str, str]:
        words = self.settings.command
        named = {word: self.folder / word for word in words if len(word) < 200 and word[:1] != "/"}
        if "-m" in words[:-1]:
            module = words[words.index("-m") + 1].replace(".", "/")
            named |= {name: self.folder / name for name in (f"{module}.py", f"{module}/__main__.py")}
        if self.http:  # as in `uvicorn shop.main:app` and `fastmcp run server.py:mcp`
            modules = [word.partition(":")[0].removesuffix(".py") for word in named if ":" in word]
            files = [f"{name.replace('.', '/')}{end}" for name in modules if name for end in (".py", "/__init__.py")]
            named |= {name: self.folder / name for name in files}
        scripts = {word: p for word, p in named.items() if p.is_file() and p.stat().st_size < MAX_TEXT_BYTES}
        for script in [script for script in scripts.values() if script.suffix in (".py", *SCRIPTS)]:
            scripts |= {os.path.relpath(p, self.folder): p for p in project_files(script, self._search(script))[1:]}
        hashes = {word: digest(path.read_bytes()) for word, path in scripts.items()}
        if self.http:
            hashes["server's requests"] = self.http.digest
        return hashes | {"server": digest([words, [tool.model_dump() for tool in tools]])}

    def _search(self, script: Path) -> list[str]:
        paths = self.environment.get("PYTHONPATH", "").split(os.pathsep)
        return [str(script.parent), str(self.folder), *filter(None, paths)]

    @property
    def server_path(self) -> str:
        """`python` is the user's own if they have one, and otherwise the one that runs Forkyard."""
        return f"{self.environment.get('PATH', os.defpath)}{os.pathsep}{Path(sys.executable).parent}"


def open_backend(folder: Path, settings: WorldSettings, as_files: bool) -> AbstractAsyncContextManager[Backend]:
    if not settings.is_postgres:
        return open_sqlite(folder, settings, as_files)
    need("postgres", "psycopg")
    from forkyard.worlds.database.postgres.backend import open_postgres

    return open_postgres(folder, settings)


@asynccontextmanager
async def open_host(folder: Path, settings: WorldSettings) -> AsyncIterator[ToolHost]:
    path = None if settings.server else find_file(folder.absolute(), "tools.py")
    if not (path or settings.server or find_file(folder, "tasks.yaml", "tasks.yml", "tasks.jsonl")):
        raise BadInput(f"{folder}: {NO_TOOLS}")
    code = read_tool_code(path) if path else None
    async with (
        open_backend(folder, settings, as_files=code.own_connection if code else bool(settings.server)) as backend,
        ToolHost(folder.absolute(), settings, backend, code) as host,
    ):
        yield host
