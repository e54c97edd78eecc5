import asyncio
import sqlite3
from contextlib import AsyncExitStack, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import call, grade, rows, solution, write_world

from forkyard import open_world
from forkyard.core.errors import PermanentError
from forkyard.worlds.database.tasks import DatabaseTask

SCHEMA = """
create table accounts (id integer primary key, balance real);
create table invoices (id integer primary key, account integer references accounts, memo text);
create table items (id text primary key default (hex(randomblob(8))), invoice integer references invoices, n);
create table log (event text);
create table tags (name text primary key, v);
insert into accounts values (1, 0.5), (2, 10), (3, 0), (4, 0), (5, 0);
insert into invoices values (1, 1, 'old'), (2, 2, 'old');
insert into log values ('a'), ('a');
insert into tags values (null, 0), ('x', 0);
"""
TABLES = ("accounts", "invoices", "log", "tags")
small, word = st.integers(1, 3), st.sampled_from("ab")
INVOICE = """insert into invoices (account, memo) values ({}, '{}');
             insert into items (invoice, n) select max(id), {} from invoices"""
independent = st.one_of(
    st.builds(
        "update accounts set balance = balance + {} where id = {}".format, st.sampled_from([0.1, 0.2, 3.3]), small
    ),
    st.builds(INVOICE.format, small, word, small),
    st.builds("insert into log values ('{}')".format, word),
    st.builds("update tags set v = v + {} where name is null".format, small),
    st.builds("delete from invoices where id = {} and memo = 'old'".format, st.integers(1, 2)),
)
stray = st.one_of(
    independent.filter(lambda query: not query.startswith("delete")),
    st.sampled_from(
        [
            "delete from accounts where id = 5",
            "update accounts set id = 9 where id = 4",
            "delete from log where rowid = 1",
            "insert into tags values (null, null)",
            "update tags set v = null where name = 'x'",
        ]
    ),
)
plans = st.lists(independent, max_size=7).flatmap(lambda steps: st.tuples(st.just(steps), st.permutations(steps)))


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        world = runner.run(stack.enter_async_context(open_world(write_world(tmp_path_factory.mktemp("world"), SCHEMA))))
        yield runner.run, world
        runner.run(stack.aclose())


def task(steps):
    return DatabaseTask(id="t", query="q", solution=solution(*steps))


@given(plans)
@settings(max_examples=200)
def test_reordering_independent_writes_keeps_a_pass(live, plan):
    run, world = live
    assert run(grade(world, *plan[1], task=task(plan[0]))).passed


@given(st.lists(independent, max_size=4), plans)
def test_reordering_independent_writes_keeps_any_verdict(live, expected, plan):
    run, world = live
    first, second = (run(grade(world, *steps, task=task(expected))).passed for steps in plan)
    assert first == second


@given(plans, stray, st.integers(0, 7))
@settings(max_examples=200)
def test_any_stray_write_fails(live, plan, extra, position):
    run, world = live
    steps = [*plan[1][:position], extra, *plan[1][position:]]
    assert run(grade(world, *steps, task=task(plan[0]))).differences


bulk = st.just("insert into log select printf('%.900c', 'x') from accounts a, accounts b")  # grows the file


@given(st.lists(st.tuples(st.integers(0, 20), st.none() | independent | stray | bulk), max_size=14))
def test_forks_never_affect_one_another(live, moves):
    """Each member of a family of forks must equal a plain SQLite database that got only its own line's writes."""
    run, world = live

    async def family():
        async with AsyncExitStack() as stack:
            members = [(await stack.enter_async_context(world.open(world.tasks[0], 0)), [])]
            for number, query in moves:
                instance, writes = members[number % len(members)]
                if query is None:
                    members.append((await stack.enter_async_context(instance.fork()), list(writes)))
                elif not (await instance.step(call("sql", query=query))).rejected:
                    writes.append(query)
            for instance, writes in members:
                plain = sqlite3.connect(":memory:")
                plain.executescript(";".join([SCHEMA, *writes]))
                for table in TABLES:
                    assert (
                        await rows(instance, f"select * from {table}")
                        == plain.execute(f"select * from {table}").fetchall()
                    )
                plain.close()

    run(family())


UNDONE = [
    "delete from log where rowid = 1; insert into log values ('a')",
    "update accounts set balance = balance + 1e-13",
]


@given(st.lists(stray | independent | st.sampled_from(UNDONE), max_size=3, unique=True))
@settings(max_examples=60)
def test_idling_is_said_to_fail_without_playing_only_where_it_does(live, steps):
    run, world = live
    with suppress(PermanentError):  # these steps are no solution
        own = task(steps)
        if run(world.idle_surely_fails(own)):
            assert not run(grade(world, task=own)).passed
        else:
            assert not any(step.startswith("update tags set v = null") for step in steps)
