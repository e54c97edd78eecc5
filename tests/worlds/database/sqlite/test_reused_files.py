"""A reused file is as good as a new copy, and its changed pages give the rows that comparing everything does.

FORKYARD_CASES sets the number of attempts.
"""

import asyncio
import mmap
import os
import random
from contextlib import AsyncExitStack, closing, contextmanager, suppress

import apsw
import pytest
from support import call, solution, write_world

from forkyard import open_world
from forkyard.core.episodes import Reply
from forkyard.core.errors import AttemptError
from forkyard.worlds.database.settings import read_settings
from forkyard.worlds.database.sqlite import committed, recycling, scanning
from forkyard.worlds.database.sqlite.backend import open_sqlite
from forkyard.worlds.database.sqlite.catalog import graded_tables
from forkyard.worlds.database.sqlite.changes import BeforeAndAfter
from forkyard.worlds.database.sqlite.comparing import row_changes
from forkyard.worlds.database.sqlite.pages import File

pytestmark = pytest.mark.skipif(not hasattr(os, "listxattr"), reason="files are reused only on Linux")

CASES = int(os.environ.get("FORKYARD_CASES", 8))
SCHEMA = """
pragma page_size = 512;
create table orders (id integer primary key, status text, note text);
create index by_status on orders (status);
create table documents (id integer primary key autoincrement, body blob);
create table codes (code text primary key, n int unique);
create table stock (sku text primary key, n int, label text) without rowid;
create table log (event text);
create virtual table boxes using rtree(id, west, east, +label);
create virtual table words using fts5(body, content='');
create temp table n as with recursive n(i) as (select 1 union all select i + 1 from n where i < 3000) select i from n;
insert into orders select i, 'open ' || (i % 7), printf('%.70c', 'n') from n;
insert into documents select i, cast(printf('%.*c', i * 37, 'd') as blob) from n where i <= 60;
insert into codes select 'c' || i, i from n where i <= 300;
insert into stock select 's' || i, i, printf('%.*c', i % 20 * 60, 's') from n where i <= 60;
insert into log select 'e' || (i % 5) from n where i <= 200;
insert into boxes select i, i, i + 1, 'b' from n where i <= 60;
insert into words (rowid, body) values (1, 'red fox');
"""
WRITES = [
    "update orders set status = 'paid' where id = {n}",
    "update orders set note = printf('%.{n}c', 'x') where id between {n} and {n} + {k} / 10",
    "update orders set note = upper(note) where id % 500 = {k}",
    "update orders set id = -id where id = {n}",
    "delete from orders where id between {n} and {n} + {k} * 3",
    "delete from orders where id >= (select max(id) from orders) - 1; insert into orders (status) values ('new')",
    "replace into orders values ({n}, 'again', ''), (-9223372036854775808, '{k}', ''), (1 << 62, '{k}', '')",
    "update documents set body = cast(substr(body, 1, length(body) - 2) || '{k:02}' as blob) where id = {k}",
    "update documents set body = zeroblob({n}) where id = {k}",
    "delete from documents where id = {k}; insert into documents (body) values (zeroblob({n}))",
    "replace into codes values ('c{k}', {k} + 1)",
    "update stock set n = n + 1 where sku = 's{k}'",
    "update stock set label = substr(label, 1, length(label) - 1) || 'z' where sku >= 's{k}'",
    "delete from log where rowid % 60 = {k}; insert into log values ('e1')",
    "delete from log",
    "update boxes set east = east + 1 where id = {k}",
    "update boxes set label = 'moved' where id = {k}",
    "insert into words (rowid, body) values ({n} + 1, 'hen {k}')",
    "begin; update orders set note = printf('%.900c', 'r') where id < {k} * 5; rollback",
    "select count(*) from orders",
]
UPKEEP = [
    *(f"pragma journal_mode = {mode}" for mode in ("wal", "wal", "wal", "delete", "truncate", "persist", "memory")),
    *(f"pragma wal_checkpoint({mode})" for mode in ("passive", "restart", "truncate")),
    *("pragma wal_autocheckpoint = 3", "pragma secure_delete = on", "pragma secure_delete = off", "analyze", "vacuum"),
    *("pragma page_size = 4096; vacuum", "pragma page_size = 65536; vacuum", "pragma auto_vacuum = full; vacuum"),
    "alter table codes add column extra default {k}",
    "alter table log rename to old; create table log (event text); insert into log select * from old; drop table old",
    "drop table stock",
    "create table made as select * from codes where n < {k}",
    "create index by_note on orders (note)",
]
TOOLS = """
import hashlib, os, sqlite3
from forkyard import tool

path = os.environ["DATABASE_URL"].removeprefix("sqlite:///")
with open(path, "rb") as file:
    found = [hashlib.sha256(file.read()).hexdigest(), os.listdir(os.path.dirname(path)), os.stat(path).st_mode]
db = sqlite3.connect(path, isolation_level=None)
db.executescript("pragma synchronous = off; pragma cache_size = 5")

@tool
def sql(query: str):
    db.executescript(query)

@tool
def look():
    return [found, db.total_changes, hashlib.sha256(db.serialize()).hexdigest()]

@tool
def die(query: str):
    db.executescript(query)
    os._exit(9)
"""
SOLUTION = "update orders set status = 'done' where id = 1"
SPILL = "begin; update orders set note = printf('%.300c', 'k') where id % 9 = 0"


def statements(chance, count):
    chosen = [chance.choice(UPKEEP if chance.random() < 0.25 else WRITES) for _ in range(count)]
    return [statement.format(n=chance.randint(1, 3000), k=chance.randint(1, 60)) for statement in chosen]


class NothingRuledOut:
    def untouched(self, name):
        return False

    def ranges(self, name):
        return None


def reader(path):
    return apsw.Connection(f"{path.as_uri()}?immutable=1", flags=apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_URI)


def compare_everything(path, arguments):
    """Every row of two backups that SQLite made."""
    earlier, later = (path.parents[1] / name for name in ("earlier.db", "later.db"))
    with suppress(FileNotFoundError):
        later.replace(earlier)
    committed.copy_committed(path, later)
    if not earlier.exists():
        return []
    with closing(reader(earlier)) as was, closing(reader(later)) as now:
        now.execute("attach ? as mirror", (f"{earlier.as_uri()}?immutable=1",))
        return list(row_changes(BeforeAndAfter(was, now, arguments), NothingRuledOut()))


@contextmanager
def opened(manager):
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        try:
            yield runner.run, runner.run(stack.enter_async_context(manager))
        finally:
            runner.run(stack.aclose())


@pytest.fixture
def copy(tmp_path):
    """Gives a context with a file, the backend and a driver."""
    folder = write_world(tmp_path, SCHEMA)
    with opened(open_sqlite(folder, read_settings(folder), as_files=True)) as (run, backend):

        @contextmanager
        def copy():
            stack = AsyncExitStack()
            try:
                yield run(stack.enter_async_context(backend.clone(backend.base)))
            finally:
                run(stack.aclose())

        copy.backend, copy.driver = backend, backend.driver()
        yield copy
        copy.driver.pages.unregister()
        copy.driver.clock.unregister()


def connect(path):
    connection = apsw.Connection(str(path))
    connection.execute("pragma synchronous = off; pragma cache_size = 5")
    return closing(connection)


def unrestored(backend):
    base = os.pread(backend.snapshot.descriptor, backend.snapshot.size, 0)
    return [spare for spare in backend.files.spares if spare.path.read_bytes() != base]


async def attempt(world, number):
    """All that a random attempt sees, and its verdict unless it is killed."""
    chance = random.Random(number)
    async with world.open(world.tasks[0], 0) as instance:
        for query in [SOLUTION] if number % 4 == 3 else statements(chance, chance.randint(2, 6)):
            await instance.step(call("sql", query=query))
        await instance.step(call("look"))
        verdict = None
        if number % 4 == 1:
            with pytest.raises(AttemptError):
                await instance.step(call("die", query=f"{chance.choice(['', SOLUTION])}; {SPILL}"))
        else:
            await instance.step(Reply(text="Done."))
            verdict = await instance.grade([])
        return [(made.observation, made.changes) for made in instance.history], verdict


def test_attempts_on_reused_files_see_and_score_what_fresh_ones_do(tmp_path, monkeypatch):
    folder = write_world(tmp_path, SCHEMA, tasks=[{"id": "a", "query": "q", "solution": solution(SOLUTION)}])
    (folder / "tools.py").write_text(TOOLS)
    monkeypatch.setattr(recycling, "_COPY_RATE", 1e5)  # so a killed process is awaited on a busy machine too
    with opened(open_world(folder)) as (run, world):
        files, work = world.host.backend.files, world.host.work

        async def the_long_way(doing, method, path, *arguments):
            if method == "read_tables":
                with closing(reader(path.parents[1] / "later.db")) as later:
                    return graded_tables(later)
            if method == "changes":
                return compare_everything(path, *arguments)
            return await work(doing, method, path, *arguments)

        outcomes = set()
        for number in range(CASES):
            spare = files.spares[-1].path.stat().st_ino
            reused = run(attempt(world, number))
            assert spare in {kept.path.stat().st_ino for kept in files.spares}
            assert not unrestored(world.host.backend), number
            with monkeypatch.context() as patch:
                patch.setattr(files, "spares", [])
                patch.setattr(files, "_take_spare", lambda path: False)
                patch.setattr(world.host, "work", the_long_way)
                assert reused == run(attempt(world, number)), number
                for fresh in files.spares:
                    fresh.path.unlink()
            outcomes.add(reused[1] and reused[1].passed)
        assert outcomes == {True, False, None}
        assert len(files.spares) <= 2  # the grader may play the solution beside an attempt


def test_changed_pages_give_the_rows_that_comparing_everything_does(copy):
    for number in range(CASES):
        chance = random.Random(f"pages {number}")
        with copy() as path, connect(path) as program:
            program.pragma("journal_mode", chance.choice(["delete", "wal"]))
            for query in ["", *statements(chance, 12)]:
                with suppress(apsw.SQLError, apsw.ConstraintError):
                    program.execute(query).fetchall()
                if not query or chance.random() < 0.7:
                    assert copy.driver.changes(path, {}) == compare_everything(path, {}), (number, query)
        assert copy.backend.files.spares
        assert not unrestored(copy.backend), number


def test_a_write_to_a_blob_is_found_though_its_leaf_is_the_same(copy):
    with copy() as path, connect(path) as program:
        copy.driver.changes(path, {})
        with program.blob_open("main", "documents", "body", 50, True) as blob:
            blob.seek(1500)
            blob.write(b"!")
        assert [change.after["id"] for change in copy.driver.changes(path, {})] == [50]


@pytest.mark.parametrize("before", ["", "pragma journal_mode = wal", "pragma auto_vacuum = full; vacuum"])
def test_a_small_write_has_few_pages_read(copy, monkeypatch, before):
    read, original = set(), File.xRead
    monkeypatch.setattr(File, "xRead", lambda file, amount, at: read.add(at) or original(file, amount, at))
    with copy() as path, connect(path) as program:
        program.execute(f"delete from orders where id between 100 and 200; {before}").fetchall()
        copy.driver.changes(path, {})
        read.clear()
        program.execute(f"{SOLUTION}; delete from orders where id between 900 and 919")
        program.execute("update documents set body = zeroblob(length(body)) where id = 50")
        assert len(copy.driver.changes(path, {})) == 22
        assert len(read) < 60 < program.pragma("page_count") / 10


def test_a_file_is_read_through_only_once_it_is_written(copy, monkeypatch):
    scans, original = [], os.preadv
    monkeypatch.setattr(scanning, "_SCAN_RATE", 1e5)  # so a coarse clock's next tick is awaited
    monkeypatch.setattr(os, "preadv", lambda file, into, at: scans.append(at) or original(file, into, at))
    with copy() as path, connect(path) as program:
        for query in ("", "select * from orders", SOLUTION, "select * from orders"):
            program.execute(query).fetchall()
            copy.driver.changes(path, {})
    assert scans.count(0) == 1


def test_a_write_within_one_tick_of_the_clock_is_found(copy, monkeypatch):
    for module in (scanning, recycling):
        monkeypatch.setattr(module, "stamp_of", lambda file: (1 << 63,))
    with copy() as path, connect(path) as program:
        copy.driver.changes(path, {})
        program.execute("update orders set note = upper(note) where id = 2000")
        assert len(copy.driver.changes(path, {})) == 1
        program.execute("update orders set note = upper(note) where id = 1000")
    assert copy.backend.files.spares
    assert not unrestored(copy.backend)


def mapped(path):
    with path.open("r+b") as file:
        return mmap.mmap(file.fileno(), 0)


def moved_and_linked(path):
    path.symlink_to(path.rename(path.with_name("moved.db")))


LEFT_BEHIND = {
    "open": lambda path: path.open("rb"),
    "mapped": mapped,
    "linked": lambda path: os.link(path, path.parents[2] / "link"),
    "read-only": lambda path: path.chmod(0o444),
    "deleted": lambda path: path.unlink(),
    "a link": moved_and_linked,
}


@pytest.mark.parametrize("case", LEFT_BEHIND)
def test_a_file_that_is_not_as_good_as_new_is_not_kept(copy, case):
    with copy() as path:
        held = LEFT_BEHIND[case](path)
    assert not copy.backend.files.spares
    assert not path.parents[1].exists()
    if held:
        held.close()


@pytest.mark.parametrize("content", [b"", b"no database" * 100_000], ids=["emptied", "overwritten"])
def test_any_bytes_are_restored_and_what_lay_beside_them_goes(copy, content):
    with copy() as path:
        new, number = path.read_bytes(), path.stat().st_ino
        path.write_bytes(content)
        path.with_name("world.db-journal").write_bytes(content)
    with copy() as path:
        assert (path.read_bytes(), path.stat().st_ino, list(path.parent.iterdir())) == (new, number, [path])


def test_a_spare_that_was_written_is_not_used(copy):
    with copy() as path:
        new = path.read_bytes()
    spare = copy.backend.files.spares[0].path
    spare.write_bytes(new[:-1000])
    with copy() as path:
        assert path.read_bytes() == new
    assert not spare.exists()
