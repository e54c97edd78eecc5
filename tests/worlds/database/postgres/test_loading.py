"""A plain dump as schema.sql, with rows in data/ and numbers that sequences and triggers make."""

import asyncio
from contextlib import AsyncExitStack

import psycopg
import pytest
from support import grade, rows, solution, write_world

from forkyard import open_world
from forkyard.worlds.database.postgres import programs
from forkyard.worlds.database.postgres.script import PortableScript, rewritten
from forkyard.worlds.database.tasks import DatabaseTask

pytestmark = pytest.mark.slow

SOURCE = r"""
create role "Shop Owner";
create role shop_clerk;
create extension pgcrypto;
create schema shop authorization "Shop Owner";
create sequence shared;
create sequence codes;
create sequence late start 1000;
create sequence down increment -1;
create sequence old_style;
create table first (id int primary key default nextval('shared'), n int default nextval('late'));
create table second (id int primary key default nextval('shared'), n int default nextval('down'));
create table coded (code text primary key default 'C2026' || lpad(nextval('codes')::text, 3, '0'), n int);
create table bills (id serial primary key, total int check (total > 0), label text,
                    code text generated always as ('B-' || id) stored unique,
                    tax int generated always as (total / 10) stored);
create table payments (id serial primary key, bill int references bills, code text references bills (code),
                       memo text generated always as ('for ' || bill::text) stored);
create function label() returns trigger language plpgsql as $$
begin
    new.label := 'L' || lpad(new.id::text, 5, '0');
    if new.id is null then select nextval('old_style') into new.id; end if;
    return new;
end $$;
create table legacy (id int primary key, label text);
create trigger label before insert on bills for each row execute function label();
create trigger label before insert on legacy for each row execute function label();
create table shop.notes (id serial primary key, body text);
insert into shop.notes values (1, E'it''s now();\nGRANT x;\n\\.'), (2, 'ALTER TABLE t OWNER TO x;');
create view shop.dated as select current_date as day;
alter table shop.notes owner to "Shop Owner", enable row level security;
alter function label owner to shop_clerk;
create policy own on shop.notes to shop_clerk using (true);
comment on policy own on shop.notes is 'Theirs; all';
grant select on shop.notes to shop_clerk;
revoke all on schema public from public;
alter default privileges for role "Shop Owner" grant select on tables to shop_clerk;
do $$ begin execute format('alter database %I set search_path = shop, public', current_database());
            execute format('grant connect on database %I to shop_clerk', current_database()); end $$;
"""
DATA = {
    "first.csv": "id,n\n1,1\n7,2\n",
    "second.csv": "id,n\n2,-4\n",
    "coded.csv": "code\nC2026001\nC2026012\n",
    "legacy.csv": "id\n3\n",
}


@pytest.fixture(scope="module")
def live(tmp_path_factory, postgres):
    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute("create database dumped")
    with psycopg.connect(source := f"{postgres.rpartition('/')[0]}/dumped") as connection:
        connection.execute(SOURCE)
    folder = write_world(tmp_path_factory.mktemp("world"), world="engine: postgresql", data=DATA)
    programs.run("pg_dump", source, "--create", "--clean", "--file", folder / "schema.sql")
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        yield runner.run, runner.run(stack.enter_async_context(open_world(folder)))
        runner.run(stack.aclose())


def results(live, *queries):
    run, world = live

    async def play():
        async with world.open(world.tasks[0], 0) as instance:
            return [await rows(instance, query) for query in queries]

    return run(play())


def test_a_plain_dump_loads_with_its_rows_and_settings(live):
    assert results(live, "select body from notes order by id", "table dated") == [
        [("it's now();\nGRANT x;\n\\.",), ("ALTER TABLE t OWNER TO x;",)],
        [("2026-01-01",)],
    ]


def test_every_sequence_moves_past_the_rows_that_came(live):
    tables = ("second", "first", "coded", "legacy", "notes")
    added = results(live, *(f"insert into {table} default values returning *" for table in tables))
    assert [row for (row,) in added] == [(8, -5), (9, 1000), ("C2026013", None), (4, None), (3, None)]


def bill(total):
    return f"""with new as (insert into bills (total) values ({total}) returning *)
               insert into payments (bill, code) select id, code from new"""


@pytest.mark.parametrize(("total", "passes"), [(10, True), (11, False)])
def test_what_is_made_from_a_serial_key_may_come_after_a_gap(live, total, passes):
    run, world = live
    task = DatabaseTask(id="t", query="q", solution=solution(bill(10)))
    assert run(grade(world, bill(-1), bill(total), task=task)).passed is passes


def test_what_another_version_dumps_is_left_out_and_lines_keep_their_numbers():
    script = (
        "\\restrict k\nSET transaction_timeout = 0;\nalter table t\n owner to x;\nselect 'a\ncopy t from stdin;\n';\n"
    )
    lines = "".join(rewritten(script.splitlines(keepends=True), PortableScript())).splitlines()
    assert lines == ["", ";", "", ";", "select 'a", "copy t from stdin;", "';"]
