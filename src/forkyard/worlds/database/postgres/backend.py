"""Clones of a PostgreSQL template."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, nullcontext
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from forkyard.core.errors import AttemptError, BadInput
from forkyard.sandbox.guard import scratch_folder
from forkyard.worlds.database.backend import Backend, Driver
from forkyard.worlds.database.postgres import catalog, clock, journal, programs
from forkyard.worlds.database.postgres.driver import PostgresDriver
from forkyard.worlds.database.postgres.recycling import Recycler, can_recycle
from forkyard.worlds.database.postgres.template import TemplateDatabase, create_empty, load
from forkyard.worlds.database.settings import WorldSettings


@asynccontextmanager
async def open_postgres(folder: Path, settings: WorldSettings) -> AsyncIterator[Backend]:
    with (
        load(folder, settings, pin=True, now=settings.now) as template,
        closing(PostgresBackend(template, settings)) as backend,
    ):
        yield backend


class PostgresBackend:
    """A state is a database's address."""

    immutable = False
    descriptors: Sequence[int] = ()

    def __init__(self, template: TemplateDatabase, settings: WorldSettings) -> None:
        self.template = template
        self.scratch = template.scratch
        self.digest = template.digest
        self.base = template.url
        self.recycles = can_recycle(self.scratch)
        self.recycler: Recycler | None = None
        self.lock = threading.Lock()
        self.threads = ThreadPoolExecutor()
        self.closed = False
        with psycopg.connect(template.url, autocommit=True) as connection:
            self.tables = catalog.read_tables(connection)
            if not self.tables:
                raise BadInput("the database has no tables")
            journal.install(connection, self.tables)
            connection.execute("analyze")
        self.driver: Callable[[], Driver] = partial(PostgresDriver, self.tables, settings.query_timeout)

    @asynccontextmanager
    async def clone(self, state: str, in_use: bool = False) -> AsyncIterator[str]:
        loop = asyncio.get_running_loop()
        try:
            name, drop = await loop.run_in_executor(self.threads, self._clone, state, in_use)
        except (psycopg.Error, OSError, BadInput) as error:
            raise AttemptError(f"the database could not be cloned: {error}") from None
        try:
            yield self.scratch.url(name)
        finally:
            if not self.closed:  # or it has gone with the rest
                await loop.run_in_executor(self.threads, drop)

    def close(self) -> None:
        """Wait for the threads, or one might still be making files as the server's folder is removed."""
        self.closed = True
        self.threads.shutdown(cancel_futures=True)

    def for_others(self, state: str) -> AbstractAsyncContextManager[str]:
        return nullcontext(state)

    def _clone(self, state: str, in_use: bool) -> tuple[str, Callable[[], object]]:
        """Its name, and what drops it."""
        drop: Callable[[], object]
        if state == self.base and self.recycles:
            recycler = self._recycler()
            clone = recycler.create()
            name, drop = clone.name, partial(recycler.drop, clone)
        else:
            name = self._restored_dump(state) if in_use else self.scratch.create(urlsplit(state).path[1:])
            drop = partial(self.scratch.drop, name)
        with self.scratch.connection() as admin, admin.transaction():
            for setting, value in self.template.source.settings.items():  # they are not part of a template
                admin.execute("select set_config(%s, %s, true)", (setting, value))
                admin.execute(f"alter database {name} set {setting} from current")
        return name, drop

    def _recycler(self) -> Recycler:
        with self.lock:
            self.recycler = self.recycler or Recycler(self.scratch, self.template.name)
            return self.recycler

    def _restored_dump(self, state: str) -> str:
        """`create database` refuses a template that is in use."""
        name = create_empty(self.scratch, self.template.source)
        with scratch_folder() as work:
            programs.dump(state, work / "dump.sql", keep_owners=True)
            programs.restore(self.scratch.url(name, as_admin=True), work / "dump.sql")
        return name

    def use_real_clock(self) -> None:
        with self.lock, psycopg.connect(self.template.url, autocommit=True) as connection:
            clock.set_clock(connection, None)
            if self.recycler:  # its files have the other clock
                self.recycler.discard()
                self.recycler = None

    def after(self, state: str, written: None) -> str:
        return state

    def url(self, state: str) -> str:
        return state
