"""Clones that cost the same at any size: each is a new database on the restored files of a dropped one.

Undoing rows in SQL would leave them in another order, and miss all that no trigger sees. Here the database is really
dropped, with its connections, locks, settings, counters and cached pages, and only bytes equal to the template's go on.
"""

import shutil
import tempfile
from collections import deque
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import psycopg

from forkyard.worlds.database.postgres.pristine import PristineFiles
from forkyard.worlds.database.postgres.scratch import Scratch
from forkyard.worlds.database.postgres.wal import WriteAheadLog

_SMALL = 1024 * 1024  # a file that is copied sooner than the log is asked
_LOG_COST = 32  # of reading a byte of the log, in bytes copied
_BY_FILES = "strategy file_copy"


class RecycledClone(NamedTuple):
    name: str
    oid: int
    files: Path
    since: int  # the log's position before its first write


def can_recycle(scratch: Scratch) -> bool:
    """Only on Forkyard's own server are the files within reach, and only without tablespaces are they in one folder."""
    if not scratch.own or scratch.admin.info.server_version < 150000:
        return False
    return not scratch.admin.execute("select from pg_tablespace where spcname !~ '^pg_'").rowcount


class Recycler:
    """Clones of a template as it is now. Several threads may use it."""

    def __init__(self, scratch: Scratch, template: str) -> None:
        self.scratch = scratch
        with scratch.connection() as admin:
            self.log = WriteAheadLog(admin)
            data = Path(admin.execute("show data_directory").fetchall()[0][0])
        self.databases = data / "base"
        self.folder = Path(tempfile.mkdtemp(dir=data.parent))  # it goes with the server
        self.folder.chmod(0o711)
        psycopg.connect(scratch.url(template)).close()  # the first connection writes a cache that spares all later ones
        # Without its files, a clone is a template that gives all else: the locale, and what depends on which role.
        self.hollow = scratch.create(template, f"{_BY_FILES} allow_connections false")
        files = self.databases / str(self._oid(self.hollow))
        self.pristine = PristineFiles(files.rename(self.folder / "pristine"))
        self.pristine.make_folder(files)
        self.spares: deque[Path] = deque()
        self.numbers = count()

    def create(self) -> RecycledClone:
        files = self._spare()
        with self.scratch.connection() as admin:
            since = self.log.position(admin)
        name = self.scratch.create(self.hollow, _BY_FILES)
        oid = self._oid(name)
        link = self.databases / str(oid)
        with suppress(FileNotFoundError):
            link.rmdir()
        link.symlink_to(files)  # which `drop database` does not follow
        return RecycledClone(name, oid, files, since)

    def drop(self, clone: RecycledClone) -> None:
        if not self.scratch.drop(clone.name):
            return  # something may still write its files
        try:
            (self.databases / str(clone.oid)).unlink()
            names = self.pristine.differing(clone.files)
            self.pristine.restore(clone.files, names, self._pages(clone, names), self.log.page_size)
        except (OSError, psycopg.Error):
            shutil.rmtree(clone.files, ignore_errors=True)
        else:
            self.spares.append(clone.files)

    def discard(self) -> None:
        """Free the disk, once no more clones will be made. Those in use go on."""
        for files in (self.pristine.folder, *self.spares):
            shutil.rmtree(files, ignore_errors=True)
        self.spares.clear()

    def _spare(self) -> Path:
        with suppress(IndexError):
            return self.spares.pop()
        files = self.folder / str(next(self.numbers))
        try:
            self.pristine.make_folder(files)
            self.pristine.restore(files, self.pristine.sizes, {}, self.log.page_size)
        except OSError:
            shutil.rmtree(files, ignore_errors=True)
            raise
        return files

    def _pages(self, clone: RecycledClone, names: set[str]) -> dict[str, set[int]]:
        """Those written in the large files among `names`, where the log is quicker to read than they are to copy."""
        sizes = self.pristine.sizes
        logged = {name for name in names if f"{name.partition('.')[0]}_init" not in sizes}  # not an unlogged table's
        large = {name: sizes[name] for name in logged if sizes.get(name, 0) > _SMALL}
        if not large:
            return {}
        with self.scratch.connection() as admin:
            if (self.log.position(admin) - clone.since) * _LOG_COST > sum(large.values()):
                return {}
            written = self.log.written(admin, clone.oid, clone.since)
        return {name: written[name] for name in large if name in written}

    def _oid(self, name: str) -> int:
        with self.scratch.connection() as admin:
            return int(admin.execute("select oid from pg_database where datname = %s", (name,)).fetchall()[0][0])
