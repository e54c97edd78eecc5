"""PostgreSQL's own types and features, on a real server."""

import asyncio
import json
from contextlib import AsyncExitStack

import pytest
from support import call, grade, rows, solution, write_world

from forkyard import AttemptError, open_world
from forkyard.worlds.database.tasks import DatabaseTask

pytestmark = pytest.mark.slow

SCHEMA = """
create schema billing;
create type mood as enum ('calm', 'cross');
create domain cents as numeric(30, 12);
create table things (id int primary key, doc jsonb, raw json, list int[], bag text[], exact cents, seen timestamptz,
                     mood mood, blob bytea, ok boolean, "Odd %Name" text, ratio float8);
insert into things (id) values (1);
create table billing.invoices (id uuid primary key default gen_random_uuid(), number bigserial, memo text,
                               made timestamptz default now(), day date default current_date);
create table billing.things (id int generated always as identity primary key,
                             invoice uuid references billing.invoices, n int);
create table events (id serial, day date, what text, primary key (id, day)) partition by range (day);
create table events_all partition of events default;
insert into events (day, what) values ('2020-01-01', 'old');
create table tickets (id serial primary key, code text unique default 'T' || nextval('events_id_seq'), place serial,
                      what text, due date check (due >= current_date), rates numeric[]);
insert into tickets (what) values ('old');
create table notes (ticket text references tickets (code), what text);
create view upcoming as select * from tickets where due > current_date with check option;
create view today as select current_date as day;
create table counters (id int primary key, n int, doubled int, at timestamptz);
insert into counters values (1, 0, 0);
create function double() returns trigger language plpgsql as $$
begin
    if new.n < 0 then raise exception 'Not below zero.'; end if;
    if new.n > 10000 then raise exception 'Over the limit.' using errcode = new.n::text; end if;
    assert new.n <> 13, 'Unlucky.';
    update counters set doubled = 2 * n, at = now() where doubled <> 2 * n;
    return null;
end $$;
create trigger "A first" after update on counters for each row execute function double();
"""
TOOLS = """
@tool
def run(db: Database, code: str):
    return eval(code)

@tool
def enqueue(db: Database, place: int):
    db.execute("insert into tickets (place) values (?)", [place])

def forgiving(db):
    db.execute("update things set ok = true")
    try:
        db.execute("insert into things (id) values (1)")
    except Exception:
        return db.execute("select ok from things")
"""


def put(assignment):
    return f"update things set {assignment}"


def invoice(memo, n):
    return f"""with new as (insert into billing.invoices (memo) values ('{memo}') returning id)
               insert into billing.things (invoice, n) select id, {n} from new"""


def event(what):
    return f"insert into events (day, what) values ('2026-01-01', '{what}')"


def ticket(what):
    return f"insert into tickets (what) values ('{what}')"


def note(what):
    return f"insert into notes select code, 'seen' from tickets where what = '{what}'"


def placed(place):
    return call("enqueue", place=place)


CASES = [
    (["update tickets set place = 5"], ["update tickets set place = 99"], False),
    ([placed(70)], [placed(71)], False),
    ([placed(70)], [placed(70)], True),
    ([ticket("a"), ticket("b"), note("a")], [ticket("b"), ticket("a"), note("a")], True),
    ([ticket("a"), ticket("b"), note("a")], [ticket("b"), ticket("a"), note("b")], False),
    (["update tickets set rates = '{1.000000000001}'"], ["update tickets set rates = '{1.000000000002}'"], False),
    (["update tickets set rates = '{1.50, 10}'"], ["update tickets set rates = '{1.5, 10.0}'"], True),
    ([put("""doc = '{"a": 1, "b": [2]}'""")], [put("""doc = '{"b":[2.0],"a":1}'""")], True),
    ([put("""raw = '{"a": 1, "b": 2}'""")], [put("""raw = '{"b":2,"a":1}'""")], True),
    ([put("doc = '[1, 2]'")], [put("doc = '[2, 1]'")], False),
    ([put("doc = '1'")], [put("""doc = '"1"'""")], False),
    ([], [put("doc = 'null'")], False),
    ([put("list = '{1,2}'")], [put("list = '{2,1}'")], False),
    ([put("bag = '{a,b}'")], [put("bag = '{b,a}'")], True),
    ([], [put("bag = '{}'")], False),
    ([put("exact = 1.5")], [put("exact = 1.500")], True),
    ([put("exact = 12345678901234567.01")], [put("exact = 12345678901234567.02")], False),
    ([put("exact = 0.000000000001")], [put("exact = 0.000000000002")], False),
    ([put("ratio = 'NaN'")], [put("ratio = 'NaN'")], True),
    ([put("seen = '2026-03-01 12:00Z'")], ["set timezone = 'Asia/Tokyo'; " + put("seen = '2026-03-01 21:00'")], True),
    ([put("seen = '2026-03-01 12:00Z'")], [put("seen = '2026-03-01 12:00+01'")], False),
    ([put("mood = 'calm'")], [put("mood = 'cross'")], False),
    ([put("blob = repeat('a', 99)::bytea")], [put("blob = repeat('b', 99)::bytea")], False),
    ([], [put("""\"Odd %Name" = ''""")], False),
    ([invoice("a", 1), invoice("b", 2)], [invoice("b", 2), invoice("a", 1)], True),
    ([invoice("a", 1), invoice("b", 2)], [invoice("b", 1), invoice("a", 2)], False),
    ([invoice("a", 1)], [invoice("a", 1) + "; select 1 / 0", invoice("a", 1)], True),
    ([event("a"), event("b")], [event("b"), event("a")], True),
    (["delete from events"], ["truncate events"], True),
    ([], ["truncate events_all"], False),
    (["update counters set n = 2"], ["update counters set n = 1", "update counters set n = 2"], True),
]


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    settings = "{engine: postgresql, now: 2026-01-15T09:00:00Z, unordered: [public.things.bag], query_timeout: 1}"
    folder = write_world(tmp_path_factory.mktemp("world"), SCHEMA, TOOLS, world=settings)
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        yield runner.run, runner.run(stack.enter_async_context(open_world(folder)))
        runner.run(stack.aclose())


@pytest.mark.parametrize(("expected", "actual", "passes"), CASES)
def test_grading(live, expected, actual, passes):
    run, world = live
    verdict = run(grade(world, *actual, task=DatabaseTask(id="t", query="q", solution=solution(*expected))))
    assert verdict.passed is passes, verdict


def exchange(live, action):
    run, world = live

    async def play():
        async with world.open(world.tasks[0], 0) as instance:
            await instance.step(action)
            return instance.history[-1]

    return run(play())


def test_pinning_the_clock_keeps_checks_options_and_names(live):
    def observed(query):
        return exchange(live, call("sql", query=query)).observation

    assert not observed("insert into tickets (due) values ('2026-01-16')").rejected
    assert observed("insert into tickets (due) values ('2026-01-14')").rejected
    assert observed("insert into upcoming (due) values ('2026-01-15')").rejected
    assert list(json.loads(observed("select now(), current_date").text)[0]) == ["now", "current_date"]


def test_sql_reads_the_worlds_clock(live):
    run, world = live

    async def play():
        async with world.open(world.tasks[0], 0) as instance:
            await instance.step(call("sql", query=invoice("now()", 1) + "; update counters set n = 1"))
            return await rows(
                instance,
                "select memo, made, i.day, t.day as d, at, current_timestamp as c "
                "from billing.invoices i, today t, counters",
            )

    now = "2026-01-15T09:00:00Z"
    assert run(play()) == [("now()", now, "2026-01-15", "2026-01-15", now, now)]


@pytest.mark.parametrize(
    ("code", "result"),
    [
        (
            """db.execute("select :a::int + 1 as a, ':b 5%' as b, '{}'::jsonb ? 'k' as c", {"a": "1"})""",
            {"a": 2, "b": ":b 5%", "c": False},
        ),
        ("""db.execute("select ? as a, '?' as b", ["it's"])""", {"a": "it's", "b": "?"}),
        (
            """db.execute("update things set doc = :d, list = :l returning doc, list", {"d": {"k": 1}, "l": [1]})""",
            {"doc": {"k": 1}, "list": [1]},
        ),
        ("forgiving(db)", {"ok": True}),
    ],
)
def test_parameters_and_caught_errors_work_as_in_sqlite(live, code, result):
    assert json.loads(exchange(live, call("run", code=code)).observation.text) == [result]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("insert into things (id) values (1)", "duplicate key"),
        ("update counters set n = -1", "Not below zero."),
        *((f"update counters set n = {code}", "Over the limit.") for code in (22023, 45000, 53100, 57014)),
        ("update counters set n = 13", "Unlucky."),
        ("delete from _forkyard.journal", "Not allowed"),
        ("select pg_sleep(60)", "time limit"),
        ("update things set ok = true; COMMIT", "Not allowed"),
        ("/* */ alter table things disable trigger all", "Not allowed"),
    ],
)
def test_a_refusal_is_a_rejected_step_and_no_crash(live, query, cause):
    done = exchange(live, call("sql", query=query))
    assert cause in done.observation.text and (done.observation.rejected, done.crash, done.changes) == (True, None, ())


def test_an_error_that_no_function_raised_is_a_crash(live):
    assert "DivisionByZero" in exchange(live, call("sql", query="select 1 / 0")).crash


def test_tools_are_no_superuser(live):
    assert (
        "permission denied" in exchange(live, call("sql", query="select pg_read_file('PG_VERSION')")).observation.text
    )


def test_a_lost_connection_is_an_error(live):
    with pytest.raises(AttemptError):
        exchange(live, call("sql", query="select pg_terminate_backend(pg_backend_pid())"))
