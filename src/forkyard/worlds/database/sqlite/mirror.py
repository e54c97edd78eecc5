"""Finding the rows that other connections changed in a file, from a mirror of how it was.

Usually only the rows on changed pages are compared. A whole table is, if it was altered, or was written and is virtual
or `without rowid`. Every table is after a `vacuum`, or a write in place to the overflow pages of a long value.
"""

import pickle
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from forkyard.core.rows import RowChange
from forkyard.worlds.database.sqlite.btrees import ChangedTrees
from forkyard.worlds.database.sqlite.catalog import graded_tables
from forkyard.worlds.database.sqlite.changes import BeforeAndAfter
from forkyard.worlds.database.sqlite.committed import committed_pages
from forkyard.worlds.database.sqlite.comparing import common_roots, row_changes
from forkyard.worlds.database.sqlite.pages import ChangedPages, File, Pages
from forkyard.worlds.database.sqlite.scanning import Scan, Scanner
from forkyard.worlds.database.tables import TableSchema


class Mirror(NamedTuple):
    """It is kept on disk, since any worker may take the next call."""

    scan: Scan
    state: ChangedPages | None = None

    @staticmethod
    def of(path: Path) -> "Mirror":
        mirror: Mirror = pickle.loads((private_folder(path) / "mirror").read_bytes())
        return mirror

    def save(self, path: Path) -> None:
        draft = private_folder(path) / "draft"
        draft.write_bytes(pickle.dumps(self))
        draft.replace(draft.with_name("mirror"))


def private_folder(path: Path) -> Path:
    """Of a copy's file. The folder that the file is in is the program's to write."""
    return path.parents[1]


def changes_since_mirrored(path: Path, pages: Pages, scanner: Scanner, arguments: Mapping[str, Any]) -> list[RowChange]:
    """The first call only mirrors the file. Both sides are overlays, so a late write is found by the next call."""
    mirror = Mirror.of(path)
    state, scan = committed_pages(path, scanner, mirror.scan, private_folder(path))
    changes = []
    if mirror.state and mirror.state != state:
        with closing(pages.connect(mirror.state)[0]) as earlier, closing(pages.connect(state)[0]) as later:
            pages.opening = File(pages.descriptor, mirror.state)
            later.execute("attach 'mirror' as mirror")
            trees = ChangedTrees(scanner.base, mirror.state, state, common_roots(later))
            changes = list(row_changes(BeforeAndAfter(earlier, later, arguments), trees))
    if mirror != (scan, state):
        Mirror(scan, state).save(path)
    return changes


def mirrored_tables(path: Path, pages: Pages) -> dict[str, TableSchema]:
    state = Mirror.of(path).state
    assert state
    with closing(pages.connect(state)[0]) as mirror:
        return graded_tables(mirror)
