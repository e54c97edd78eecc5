"""One suite of grading cases, on SQLite and PostgreSQL, with tools.py and with a server."""

import asyncio
from contextlib import AsyncExitStack

import pytest
import servers
from support import call, grade, rows, solution, write_world

from forkyard import open_world
from forkyard.worlds.database.tasks import DatabaseTask

SCHEMA = """
create table orders (id integer primary key, status text check (status <> 'bad'), total numeric, tags text, note text,
                     closed_at text);
create table refunds (id {serial}, order_id integer references orders on delete cascade, amount real);
create table lines (id {serial}, refund_id integer references refunds on delete cascade, item text);
create table tickets (id text primary key default ({uuid}), subject text);
create table notes (ticket text references tickets, body text);
create table log (event text, n integer);
create table pairs (a text, b integer, v text, primary key (a, b));
insert into log values ('x', 1), ('x', 1);
insert into pairs values ('p', 1, 'v');
"""
DATA = {
    "orders.csv": "ID;Status;Total;Tags;Closed At\n7;open;10,5;[1,2];\n8;open;20;[];2020\n",
    "refunds.jsonl": '{"id": 1, "order_id": 8, "amount": 1}',
}
SETTINGS = "ignore: [orders.note]\nunordered: [orders.tags]\nstamps: [orders.closed_at]\n"
DIALECTS = {
    "sqlite": {"serial": "integer primary key autoincrement", "uuid": "hex(randomblob(16))"},
    "postgresql": {"serial": "serial primary key", "uuid": "gen_random_uuid()"},
}


def update(assignment, id=7):
    return f"update orders set {assignment} where id = {id}"


def refund(order, item="pen"):
    return f"""insert into refunds (order_id, amount) values ({order}, 5);
               insert into lines (refund_id, item) select max(id), '{item}' from refunds"""


def ticket(subject, body):
    return f"""insert into tickets (subject) values ('{subject}');
               insert into notes select id, '{body}' from tickets where subject = '{subject}'"""


CANCEL = update("status = 'cancelled'")
CASES = {
    "the same calls": ([CANCEL], [CANCEL], []),
    "another path": ([CANCEL], [update("status = 'x'"), "select 1", CANCEL], []),
    "a write that is undone": ([], [CANCEL, update("status = 'open'")], []),
    "a rejected call": ([refund(7)], [f"{refund(8)}; " + update("status = 'bad'"), refund(7)], []),
    "1 and 1.0": ([update("total = 1")], [update("total = 1.00")], []),
    "numbered keys in another order": ([refund(7), refund(8, "ink")], [refund(8, "ink"), refund(7)], []),
    "random keys in another order": ([ticket("a", "x"), ticket("b", "y")], [ticket("b", "y"), ticket("a", "x")], []),
    "a list written again": (
        ["delete from refunds; insert into refunds (order_id, amount) values (7, 3), (7, 4)"],
        ["delete from refunds; insert into refunds (order_id, amount) values (7, 4), (7, 3)"],
        [],
    ),
    "ignored": ([update("status = 'c', note = 'a'")], [update("status = 'c', note = 'b'")], []),
    "unordered": ([update("tags = '[1,2,3]'")], [update("tags = '[3, 1, 2]'")], []),
    "a stamp from the clock": (
        [update("closed_at = current_timestamp")],
        ["select 1", update("closed_at = current_timestamp")],
        [],
    ),
    "a stamp that the agent chose": ([update("closed_at = '2026'")], [update("closed_at = '2027'")], ["wrong orders"]),
    "nothing done": ([CANCEL], [], ["missing orders"]),
    "the wrong row": ([CANCEL], [update("status = 'cancelled'", 8)], ["extra orders", "missing orders"]),
    "the wrong value": ([CANCEL], [update("status = 'Cancelled'")], ["wrong orders"]),
    "a cent": ([update("total = 10.51")], [update("total = 10.52")], ["wrong orders"]),
    "done twice": ([refund(7)], [refund(7), refund(7)], ["extra lines", "extra refunds"]),
    "children swapped": ([refund(7), refund(8, "ink")], [refund(8), refund(7, "ink")], ["wrong lines"] * 2),
    "a cascade": ([], ["delete from orders where id = 8"], ["extra orders", "extra refunds"]),
    "a table with no key": ([], ["insert into log values ('x', 1)"], ["extra log"]),
    "one of two equal rows": (
        ["delete from log"],
        ["delete from log; insert into log values ('x', 1)"],
        ["missing log"],
    ),
    "a composite key": ([], ["update pairs set v = null"], ["extra pairs"]),
    "a stamp touched": ([], [update("closed_at = '2026'", 8)], ["extra orders"]),
}
KINDS = [
    pytest.param((engine, served), id=f"{engine}-{'server' if served else 'tools'}", marks=marks)
    for engine, marks in (("sqlite", []), ("postgresql", [pytest.mark.slow]))
    for served in (False, True)
]


@pytest.fixture(scope="module", params=KINDS)
def live(request, tmp_path_factory):
    engine, served = request.param
    settings = f"{SETTINGS}engine: {engine}\n{servers.SETTING * served}"
    schema = SCHEMA.format(**DIALECTS[engine])
    folder = write_world(tmp_path_factory.mktemp("world"), schema, world=settings, data=DATA, server=servers.by_hand())
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        yield runner.run, runner.run(stack.enter_async_context(open_world(folder)))
        runner.run(stack.aclose())


def task(steps=(), **more):
    return DatabaseTask(id="t", query="q", solution=solution(*steps), **more)


@pytest.mark.parametrize("case", CASES)
def test_grading(live, case):
    (run, world), (expected, actual, differences) = live, CASES[case]
    verdict = run(grade(world, *actual, task=task(expected)))
    assert sorted(f"{d.kind} {d.table}" for d in verdict.differences) == differences


def test_setup_is_not_graded_and_expect_reads_the_end_state(live):
    run, world = live
    checked = task(
        [refund(7)],
        setup="delete from refunds",
        expect=["select count(*) = 1 from refunds"],
        may_change=["refunds", "lines"],
    )
    assert [run(grade(world, *steps, task=checked)).passed for steps in ([refund(8)], [], [refund(8), CANCEL])] == [
        True,
        False,
        False,
    ]


def test_a_step_lists_the_rows_that_it_changed(live):
    run, world = live

    async def play():
        async with world.open(task(), 0) as instance:
            for query in (CANCEL, "select 1"):
                await instance.step(call("sql", query=query))
            return [[(c.table, c.before["status"], c.after["total"]) for c in e.changes] for e in instance.history]

    assert run(play()) == [[("orders", "open", 10.5)], []]


@pytest.mark.parametrize("first", [refund(7), ticket("a", "x") + "; select id from tickets"], ids=["plain", "random"])
def test_forks_carry_the_rows_and_then_go_their_own_ways(live, first):
    run, world = live

    async def play():
        async with world.open(task([first, CANCEL]), 0) as parent:
            await parent.step(call("sql", query=first))
            async with parent.fork() as left, parent.fork() as right:
                await left.step(call("sql", query=CANCEL))
                await right.step(call("sql", query="delete from log"))
                assert await rows(left, "select * from tickets") == await rows(parent, "select * from tickets")
                return [[d.table for d in (await one.grade([])).differences] for one in (left, right, parent)]

    assert run(play()) == [[], ["orders", "log", "log"], ["orders"]]


def test_concurrent_attempts_have_no_cross_talk(live):
    run, world = live

    async def attempt(number):
        async with world.open(world.tasks[0], 0) as instance:
            await instance.step(call("sql", query=f"update log set n = n + {number}"))
            return await rows(instance, "select max(n) as n from log")

    async def crowd():
        return await asyncio.gather(*map(attempt, range(6)))

    assert run(crowd()) == [[(1 + number,)] for number in range(6)]


def test_dropping_a_table_is_refused_or_fails_the_attempt(live):
    run, world = live
    verdict = run(grade(world, "drop table log", task=task(expect=["select count(*) = 2 from log"])))
    assert [d.table for d in verdict.differences] == (["(schema)"] if world.host.server else [])
