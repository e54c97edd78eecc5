"""The world's clock and chance in PostgreSQL, as any connection to a copy sees them."""

import asyncio
import subprocess
import sys
import uuid
from contextlib import AsyncExitStack, contextmanager
from datetime import UTC, datetime

import psycopg
import pytest
from support import write_world

from forkyard.worlds.database.postgres import clock, pins
from forkyard.worlds.database.postgres.backend import open_postgres
from forkyard.worlds.database.settings import read_settings

SCHEMA = """
create extension "uuid-ossp";
create extension pgcrypto;
create domain moment as timestamptz default now();
create table people (id serial primary key, born date default '2000-01-15', joined date default ('now'::text)::date,
                     seen timestamp default localtimestamp(0), made moment, frozen date default 'today',
                     touched timestamptz, mood text default 'now', token uuid default uuid_generate_v4(),
                     luck float8 default random(), due date check (due >= current_date));
create table age (years int);
insert into people (born, due) values (current_date - 1, '1999-01-01');
copy people (id, mood) from stdin;
50	it's now()
\\.
create function touch() returns trigger language plpgsql as $$
begin new.touched := 'now'; return new; end $$;
create trigger touch before insert on people for each row execute function touch();
create function quoted() returns text language sql as 'select ''today''::date::text';
create function dynamic() returns date language plpgsql as $body$
declare day date;
begin execute 'select current_date' into day; return day; end $body$;
create function age(person people) returns int language sql as $$select extract(year from age(person.born))::int$$;
create view ages as select id, age(born)::text as exact, age(people) as years from people;
create materialized view kept as select clock_timestamp() as at;
create table codes (code int primary key);
create function new_code() returns void language plpgsql as $$
begin loop
    begin insert into codes values (floor(random() * 8)); return; exception when unique_violation then null; end;
end loop; end $$;
"""
NOW, DAY = "2020-01-15 09:00:00", "2020-01-15"


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    settings = "{engine: postgresql, now: 2020-01-15T09:00:00Z}"
    data = {"people.csv": "id,due\n60,1999-01-01\n"}
    folder = write_world(tmp_path_factory.mktemp("world"), SCHEMA, world=settings, data=data)
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        backend = runner.run(stack.enter_async_context(open_postgres(folder, read_settings(folder))))

        @contextmanager
        def connect(state=backend.base, in_use=False):
            url = runner.run(stack.enter_async_context(backend.clone(state, in_use)))
            with psycopg.connect(url, autocommit=True) as connection:
                yield url, connection

        yield connect
        runner.run(stack.aclose())


def texts(connection, query):
    return [str(cell).removesuffix("+00:00") for cell in connection.execute(query).fetchone()]


@pytest.mark.slow
def test_what_the_schema_defines_or_inserts_reads_the_worlds_clock(copy):
    with copy() as (url, connection):
        added = texts(
            connection, "insert into people default values returning joined, seen, made, frozen, touched, mood"
        )
        assert added == [DAY, NOW, NOW, DAY, NOW, "now"]
        stored = "select quoted(), dynamic(), at, exact, years from kept, ages where id = 50"
        assert texts(connection, stored) == [DAY, DAY, NOW, "20 years", "20"]
        loaded = (
            "select a.born, b.mood, c.made from people a, people b, people c where (a.id, b.id, c.id) = (1, 50, 60)"
        )
        assert texts(connection, loaded) == ["2020-01-14", "it's now()", NOW]
        with copy(url, in_use=True) as (_, fork):
            fork.execute("insert into people (due) values ('2020-01-15')")
            with pytest.raises(psycopg.errors.CheckViolation):
                fork.execute("insert into people (due) values ('2020-01-14')")
        clock.set_clock(connection, datetime(2031, 2, 3, tzinfo=UTC))
        assert texts(connection, "select quoted()") == ["2031-02-03"]
        clock.set_clock(connection, None)
        assert texts(connection, "select dynamic() = current_date") == ["True"]


@pytest.mark.slow
def test_a_rewritten_statement_reads_the_worlds_clock(copy):
    expressions = {
        NOW: ["NOW ( )", "pg_catalog.statement_timestamp()", "CURRENT_TIMESTAMP(3)", "timestamp with time zone 'now'"],
        DAY: ["current_date", "cast('today' as date)", "date('now')", "'Yesterday'::date + 1", "timeofday()::date"],
        "2020-01-16 10:30:00": ["'tomorrow 10:30'::timestamp"],
        "1 year": [
            "age(date '2019-01-15')::text",
            "age('2019-01-15'::timestamp)::text",
            "age('2001-01-01', '2000-01-01'::date)::text",
        ],
        "True": ["date '2020-01-16' > 'today'", "date '2020-01-16' between 'today' and 'tomorrow'"],
    }
    with copy() as (_, connection):
        for value, spellings in expressions.items():
            once = pins.pinned(f"select {', '.join(spellings)}")
            assert texts(connection, once) == [value] * len(spellings)
            assert pins.pinned(once) == once


@pytest.mark.slow
def test_a_seed_decides_every_draw(copy):
    def play(seed):
        with copy() as (url, first), psycopg.connect(url, autocommit=True) as second:
            clock.set_seed(first, seed)
            draws = []
            for connection in (first, second, first):
                draws += texts(connection, "insert into people default values returning token, luck")
                draws += texts(connection, pins.pinned("select gen_random_uuid(), gen_random_bytes(40), random()"))
            first.execute("select new_code() from generate_series(1, 8)")  # each collision must draw again
            assert texts(first, "select lastval()") == ["63"]
            first.execute(pins.pinned("begin read only; select * from people order by random(); commit"))
        return draws

    draws, again, others = play("a"), play("a"), play("b")
    assert draws == again and len({*draws, *others}) == 30
    assert uuid.UUID(draws[0]).version == 4


@pytest.mark.parametrize(
    "sql",
    [
        "select 'now()', \"current_date\", $$now()$$, E'\\' now()' -- now()",
        "select /* a /* nested */ now() */ t.current_date, my.now(), snow(), random(1, 2), %(now)s",
        "update jobs set start = 'now' where day = 'today' and doc ->> 'now' <> 'now'",
        "select 'today' as date, 1 as current_date, 'today'::text",
        "insert into age(years) values (1)",
    ],
)
def test_text_and_other_names_are_left_alone(sql):
    assert pins.pinned(sql) == sql


def test_the_rewriter_needs_only_the_standard_library():
    subprocess.run([sys.executable, "-I", "-S", pins.__file__], check=True)
