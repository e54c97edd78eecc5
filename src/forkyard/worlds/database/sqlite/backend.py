"""Copies of a SQLite database."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, closing, nullcontext
from functools import cached_property, partial
from pathlib import Path

import apsw

from forkyard.core.errors import AttemptError
from forkyard.sandbox.guard import scratch_folder
from forkyard.worlds.database.backend import Backend, Driver
from forkyard.worlds.database.settings import WorldSettings
from forkyard.worlds.database.sqlite.comparing import note_reused_numbers
from forkyard.worlds.database.sqlite.driver import SqliteDriver
from forkyard.worlds.database.sqlite.mirror import private_folder
from forkyard.worlds.database.sqlite.pages import ChangedPages, Pages
from forkyard.worlds.database.sqlite.recycling import FileRecycler
from forkyard.worlds.database.sqlite.snapshot import BaseFile, snapshot


@asynccontextmanager
async def open_sqlite(folder: Path, settings: WorldSettings, as_files: bool) -> AsyncIterator[Backend]:
    with snapshot(folder, settings) as base, closing(SqliteBackend(base, settings, as_files)) as backend:
        yield backend


class SqliteBackend:
    """Copies are overlays, or real files for code with its own connection."""

    def __init__(self, base: BaseFile, settings: WorldSettings, as_files: bool) -> None:
        self.snapshot = base
        self.tables = base.tables
        self.digest = base.digest
        self.base = ChangedPages(base.size, {})
        self.now = settings.now
        self.immutable = not as_files
        self.threads = ThreadPoolExecutor()
        self.cleanup = ExitStack()
        self.closed = False
        self.descriptors: Sequence[int] = [base.descriptor]
        self.driver: Callable[[], Driver] = partial(
            SqliteDriver, base.descriptor, base.tables, settings.now, settings.query_timeout
        )

    def clone(
        self, state: ChangedPages | Path, in_use: bool = False
    ) -> AbstractAsyncContextManager[ChangedPages | Path]:
        return nullcontext(state) if self.immutable else self._as_file(state)

    def for_others(self, state: ChangedPages | Path) -> AbstractAsyncContextManager[Path]:
        return nullcontext(state) if isinstance(state, Path) else self._as_file(state)

    @cached_property
    def files(self) -> FileRecycler:
        files = FileRecycler(self.snapshot.descriptor, self.cleanup.enter_context(scratch_folder()))
        self.cleanup.callback(files.scanner.base.release)  # its mapping would keep the base file on disk
        return files

    def close(self) -> None:
        """Wait for the threads, or one might still be making files as their folder is removed."""
        self.closed = True
        self.threads.shutdown(cancel_futures=True)
        self.cleanup.close()

    @asynccontextmanager
    async def _as_file(self, state: ChangedPages | Path) -> AsyncIterator[Path]:
        run = partial(asyncio.get_running_loop().run_in_executor, self.threads)
        with ExitStack() as unfinished:
            try:
                path = self.files.new_path()
                unfinished.callback(shutil.rmtree, private_folder(path), ignore_errors=True)
                await run(self._create, path, state)
            except (OSError, apsw.Error) as error:
                raise AttemptError(f"the database could not be copied: {error}") from None
            unfinished.pop_all()
        try:
            yield path
        finally:
            if not self.closed:  # or it has gone with the rest
                await asyncio.shield(run(self.files.drop, path))

    def _create(self, path: Path, state: ChangedPages | Path) -> None:
        if isinstance(state, ChangedPages):
            state = self._noting_base if state == self.base else self._noting(state)
        self.files.create(path, state)

    @cached_property
    def _noting_base(self) -> ChangedPages:
        return self._noting(self.base)

    def _noting(self, state: ChangedPages) -> ChangedPages:
        """With the triggers that a file needs."""
        pages = Pages(self.snapshot.descriptor, self.now)
        try:
            connection, file = pages.connect(state)
            with closing(connection), connection:
                note_reused_numbers(connection)
        finally:
            pages.unregister()
        return self.after(state, ChangedPages(file.size, file.written))

    def use_real_clock(self) -> None:
        """A server's SQLite has its own."""

    def after(self, state: ChangedPages, written: ChangedPages | None) -> ChangedPages:
        return ChangedPages(written.size, state.pages | written.pages) if written else state

    def url(self, state: Path) -> str:
        return f"sqlite:///{state}"
