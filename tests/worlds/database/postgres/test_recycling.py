"""A clone on recycled files is as good as one from `create database`. FORKYARD_CASES sets the number of attempts."""

import asyncio
import os
import random
from contextlib import AsyncExitStack, contextmanager

import psycopg
import pytest
from support import call, grade, rows, solution, write_world

from forkyard import open_world
from forkyard.core.episodes import Reply
from forkyard.core.errors import AttemptError
from forkyard.worlds.database.postgres import recycling
from forkyard.worlds.database.postgres.pristine import PristineFiles
from forkyard.worlds.database.postgres.scratch import Scratch

pytestmark = pytest.mark.slow

CASES = int(os.environ.get("FORKYARD_CASES", 4))
SCHEMA = """
create table orders (id serial primary key, status text check (status <> 'bad'), note text);
create index on orders using hash (status);
create index on orders using gin (to_tsvector('simple', status));
create table lines (id uuid primary key default gen_random_uuid(), order_id int references orders on delete cascade);
create unlogged table audit (n serial, status text);
create function audit() returns trigger language plpgsql
    as 'begin insert into audit (status) values (new.status); return new; end';
create trigger audit after update on orders for each row execute function audit();
insert into orders (status) select 'open ' || n % 7 from generate_series(1, 600) n;
insert into lines (order_id) select n from generate_series(1, 600, 3) n;
update orders set status = 'old' where id % 2 = 0;
create materialized view totals as select count(*) from orders;
create table wide (id int primary key, text char(1000));
insert into wide select n, 'w' from generate_series(1, 4000) n;
"""
DIE = """
import os, threading

@tool
def die(db: Database, query: str):
    db.execute(query)
    threading.Timer(0.01, os._exit, [9]).start()
    db.execute("select pg_sleep(600)")
"""
OWN_CONNECTION = """
import os, threading, psycopg
from psycopg.rows import dict_row
from forkyard import tool

connection = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True, row_factory=dict_row)

@tool
def sql(query: str):
    found = connection.execute(query)
    return found.fetchall() if found.description else []

@tool
def die(query: str):
    connection.execute(f"begin; {query}")
    threading.Timer(0.01, os._exit, [9]).start()
    connection.execute("select pg_sleep(600)")
"""
SOLUTION = "update orders set status = 'done' where id = 1"
WRITES = [
    SOLUTION,
    "update orders set status = 'new {n}' where id between {n} and {n} + 30",
    "update orders set id = id + 1000, status = 'bad' where id = {n}",
    "update orders set note = (select string_agg(md5(n::text), '') from generate_series(1, 200) n) where id = {n}",
    "delete from orders where id between {n} and {n} + 30",
    "delete from orders where id > 450",
    "insert into orders (status) select random() from generate_series(1, 80)",
    "insert into lines (order_id) values ({n})",
    "insert into lines (order_id) values (-1)",
    "update wide set text = 'x' where id = {n}",
    "select id from orders where id = {n} for update",
    "select setval('orders_id_seq', 5000 + {n})",
    "truncate lines",
    "analyze orders",
    "reindex table orders",
    "cluster orders using orders_pkey",
    "refresh materialized view totals",
    "select lo_from_bytea({n}, 'large')",
    "select pg_advisory_lock({n})",
    "create temporary table mine as select {n} as n",
    "set work_mem = '{n}MB'",
    "listen news",
    "do $$ begin execute format('alter database %I set work_mem = 777', current_database()); end $$",
    "do $$ begin alter table orders add column extra int default {n}; end $$",
    "do $$ begin alter table orders disable trigger user; delete from orders where id = {n}; end $$",
    "do $$ begin create table more as select 1 as n; drop materialized view totals; end $$",
]
OUTSIDE_A_TRANSACTION = ["vacuum orders", "vacuum full orders", "vacuum freeze pg_class"]
SEEN = [
    *(f"select md5(string_agg(ctid || t::text, '')) from {name} t" for name in ("orders", "lines", "audit")),
    "select count(*) from generate_series(1, 600) n where (select true from orders where id = n)",  # marks dead entries
    "select count(*) from orders where to_tsvector('simple', status) @@ 'open'",
    "select string_agg(concat(sequencename, last_value), ' ') from pg_sequences where schemaname = 'public'",
    """select string_agg(concat_ws(' ', relname, relnatts, relpages, reltuples, pg_relation_size(oid)), ', ')
       from pg_class where relnamespace = 'public'::regnamespace or relname = 'mine'""",
    "select md5(string_agg(s::text, '')) from pg_stats s where tablename = 'orders'",
    "select count(*) from pg_largeobject_metadata",
    "select count(*) from pg_locks where locktype = 'advisory'",
    "select count(*) from pg_listening_channels()",
    "select count(*) from pg_stat_activity where wait_event = 'PgSleep'",
    "select concat(current_setting('work_mem'), current_setting('search_path'), current_setting('timezone'))",
    """select concat(datdba::regrole, datcollate, datacl, (select count(*) from pg_shdepend where dbid = d.oid))
       from pg_database d where datname = current_database()""",
]
LOOK = f"select {', '.join(f'({query}) as seen{n}' for n, query in enumerate(SEEN))}"


@contextmanager
def opened(folder, tools):
    tasks = [{"id": "a", "query": "q", "solution": solution(SOLUTION)}]
    write_world(folder, SCHEMA, DIE, tasks, world="engine: postgresql")
    if tools:
        (folder / "tools.py").write_text(tools)
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        try:
            yield runner.run, runner.run(stack.enter_async_context(open_world(folder)))
        finally:
            runner.run(stack.aclose())


@pytest.fixture(scope="module")
def with_db(tmp_path_factory):
    with opened(tmp_path_factory.mktemp("world"), None) as live:
        yield live


@pytest.fixture(scope="module")
def with_own_connection(tmp_path_factory):
    with opened(tmp_path_factory.mktemp("world"), OWN_CONNECTION) as live:
        yield live


def unrestored(backend):
    """The files of spares that are not the template's, byte for byte."""
    pristine, spares = backend.recycler.pristine.folder, backend.recycler.spares
    assert spares
    return [
        name
        for spare in spares
        for name in {file.name for folder in (spare, pristine) for file in folder.iterdir()}
        if (spare / name).read_bytes() != (pristine / name).read_bytes()
    ]


async def attempt(world, number):
    """All that a random attempt sees, and its verdict unless it is killed."""
    chance = random.Random(f"{number} {world.host.own_connection}")
    writes = [write.format(n=chance.randint(1, 600)) for write in WRITES]
    choices = writes + OUTSIDE_A_TRANSACTION * world.host.own_connection
    async with world.open(world.tasks[0], 0) as instance:
        await rows(instance, LOOK)
        for query in [SOLUTION] if number % 4 == 3 else chance.choices(choices, k=chance.randint(3, 8)):
            for step in (query, LOOK)[: chance.randint(1, 2)]:
                await instance.step(call("sql", query=step))
            if chance.random() < 0.7:  # as other attempts cause; without one, few pages ever reach the files
                world.host.backend.scratch.admin.execute("checkpoint")
        await instance.step(call("sql", query=LOOK))
        verdict = None
        if number % 4 == 1:
            with pytest.raises(AttemptError):
                await instance.step(call("die", query="update wide set text = 'dying' where id < 20"))
        else:
            await instance.step(Reply(text="Done."))
            verdict = await instance.grade([])
        # On any clone, rows journalled in the same microsecond may be listed in either order.
        return [(made.observation, sorted(made.changes, key=repr)) for made in instance.history], verdict


@pytest.mark.parametrize("kind", ["with_db", "with_own_connection"])
def test_attempts_on_recycled_files_see_and_score_what_fresh_ones_do(request, kind, monkeypatch):
    run, world = request.getfixturevalue(kind)
    backend = world.host.backend
    monkeypatch.setattr(recycling, "_SMALL", 0)  # the log is then trusted for every file, the catalog's too
    monkeypatch.setattr(recycling, "_LOG_COST", 0)
    outcomes = set()
    for number in range(CASES):
        recycled = run(attempt(world, number))
        assert not unrestored(backend), number
        with monkeypatch.context() as patch:
            patch.setattr(backend, "recycles", False)
            assert recycled == run(attempt(world, number)), number
        outcomes.add(recycled[1] and recycled[1].passed)
    assert outcomes == {True, False, None}
    assert len(backend.recycler.spares) <= 2  # the grader may play the solution beside an attempt


def test_attempts_side_by_side_leave_their_files_as_new(with_db, monkeypatch):
    run, world = with_db
    monkeypatch.setattr(recycling, "_SMALL", 0)
    monkeypatch.setattr(recycling, "_LOG_COST", 0)

    async def crowd():
        await asyncio.gather(attempt(world, 0), attempt(world, 2))

    run(crowd())
    assert not unrestored(world.host.backend)


def test_a_change_of_clock_reaches_the_next_clone(with_db):
    run, world = with_db
    backend = world.host.backend

    async def reads_real_clock():
        async with backend.clone(backend.base) as url:
            with psycopg.connect(url) as connection:
                return connection.execute("select _forkyard.now() = now()").fetchone()[0]

    assert not run(reads_real_clock())
    backend.use_real_clock()
    assert run(reads_real_clock())


def test_a_page_that_only_a_read_changed_is_restored(with_db, monkeypatch):
    """A scan marks a deleted row's index entry as dead, which would hide that row from the next attempt."""
    run, world = with_db
    monkeypatch.setattr(recycling, "_SMALL", 0)
    monkeypatch.setattr(recycling, "_LOG_COST", 0)
    backend = world.host.backend

    async def found_after(statement):
        async with backend.clone(backend.base) as url:
            with psycopg.connect(url, autocommit=True) as connection:
                connection.execute(statement)
                backend.scratch.admin.execute("checkpoint")  # only a flushed commit makes the row dead
                found = connection.execute("select id from wide where id = 7").fetchall()
            backend.scratch.admin.execute("checkpoint")
        return found

    assert run(found_after("delete from wide where id = 7; insert into wide values (9000, 'on another page')")) == []
    assert run(found_after("select")) == [(7,)]


def test_a_table_made_in_a_block_fails_the_attempt(with_db):
    run, world = with_db
    verdict = run(grade(world, SOLUTION, "do $$ begin create table made as select 1 as n; end $$"))
    assert "(schema)" in {difference.table for difference in verdict.differences}


@pytest.mark.parametrize("log_is_readable", [True, False])
def test_a_large_file_is_patched_or_else_copied(with_db, monkeypatch, log_is_readable):
    run, world = with_db
    backend = world.host.backend
    if not log_is_readable:
        monkeypatch.setattr("forkyard.worlds.database.postgres.wal._RECORDS", "select missing(%s, %s)")

    async def play():
        async with backend.clone(backend.base) as url:
            with psycopg.connect(url, autocommit=True) as connection:
                connection.execute("update wide set text = 'x' where id = 2000")
                [(path,)] = connection.execute("select pg_relation_filepath('wide')")
            backend.scratch.admin.execute("checkpoint")
            return (backend.recycler.databases.parent / path).open("rb")

    with run(play()) as file:
        assert os.fstat(file.fileno()).st_nlink == log_is_readable
    assert not unrestored(backend)


@pytest.mark.parametrize(("owner", "step"), [(Scratch, "drop"), (PristineFiles, "restore")])
def test_files_are_not_used_again_after_a_failure(with_db, monkeypatch, owner, step):
    run, world = with_db
    backend = world.host.backend

    def fail(*_):
        if step == "restore":
            raise OSError("No space left on device")
        return False

    async def play():
        async with world.open(world.tasks[0], 0) as instance:
            await rows(instance, "delete from orders where id = 1")
            backend.scratch.admin.execute("checkpoint")
            monkeypatch.setattr(owner, step, fail)
        monkeypatch.undo()
        return await grade(world, SOLUTION)

    assert run(play()).passed
    assert not unrestored(backend)
