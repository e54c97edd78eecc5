"""The user's own server is only read, and nothing is left on any."""

import json
import signal
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest
from support import FORKYARD, call, eventually, forkyard, grade, rows, running, solution, write_world

from forkyard import BadInput
from forkyard.rollout.store import read_run
from forkyard.worlds.database.postgres.scratch import open_scratch

pytestmark = pytest.mark.slow

SHOP = """
create extension citext;
create extension postgres_fdw;
create server elsewhere foreign data wrapper postgres_fdw;
create foreign table remote (n int) server elsewhere;
create schema app;
create table app.t (id serial primary key, v citext);
insert into app.t (v) values ('one');
alter table app.t enable row level security;
do $$ begin
    execute format('create role %I', current_database());
    execute format('create policy mine on app.t to %I using (true)', current_database());
    execute format('alter database %I set search_path = app, public', current_database());
    execute format('alter database %I set timezone = ''Asia/Tokyo''', current_database());
end $$;
"""
TASKS = [{"id": "a", "query": "q", "solution": solution("insert into t (v) values ('two')")}]
HANG = "import os, time\n@tool\ndef hang(db):\n    open('hanging', 'w').close()\n    time.sleep(600)"
HANGING = [{"id": "a", "query": "q", "solution": solution(call("hang"))}]


def ask(url, query):
    with psycopg.connect(url) as connection:
        return connection.execute(query).fetchall()


def clones(url):
    return ask(url, "select datname from pg_database where datname like 'forkyard%'")


def test_the_source_is_only_read_and_its_password_is_not_kept(make_database, tmp_path):
    url = make_database(SHOP)
    write_world(tmp_path, None, tasks=TASKS, world="database: ${SHOP}")
    # Any write, or any new database or role, takes a transaction number.
    before = ask(url, "select pg_snapshot_xmax(pg_current_snapshot())")
    for k in (1, 3):
        done = forkyard(
            "eval", ".", "--agent", "solution", "-k", k, "--out", "run", "--json", cwd=tmp_path, env={"SHOP": url}
        )
    assert json.loads(done.stdout)["passed"] == 3
    assert ask(url, "select pg_snapshot_xmax(pg_current_snapshot())") == before
    with read_run(tmp_path / "run") as store:
        assert urlsplit(url).password not in store.manifest.model_dump_json()


async def test_a_clone_behaves_like_the_source_but_reaches_nothing_else(make_database, make_world):
    world = await make_world(None, tasks=TASKS, world=f"database: {make_database(SHOP)}")
    async with world.open(world.tasks[0], 0) as instance:
        query = "select v = 'ONE' as a, current_setting('timezone') as b, to_regclass('remote') as c from t"
        assert await rows(instance, query) == [(True, "Asia/Tokyo", None)]
    assert [(d.kind, d.table) for d in (await grade(world)).differences] == [("missing", "app.t")]


async def test_the_sources_server_is_refused_as_scratch(make_database, make_world, postgres):
    with pytest.raises(BadInput, match="where nothing may be created"):
        await make_world(None, world=f"database: {make_database(SHOP)}\nscratch: {postgres}")
    assert not clones(postgres)


async def test_bad_input_names_its_cause_and_no_password(make_world, postgres):
    wrong = postgres.replace(urlsplit(postgres).password, "hush-hush")
    for files, message in [
        ({"world": f"database: {wrong}"}, "`database` cannot be reached.*password authentication failed"),
        ({"world": "database: postgresql://a:hush-hush%zz@127.0.0.1/x"}, "not a valid postgresql:// address"),
        ({"world": "database: ${NOT_SET}"}, "the variable NOT_SET is not set"),
        (
            {"world": "engine: postgresql", "schema": "create table t (a int);\ncreate tabel u;"},
            "schema.sql, line 2: .*syntax",
        ),
        (
            {"world": "engine: postgresql", "schema": "create table t (a uuid)", "data": {"t.csv": "a\nx"}},
            "t.csv, line 2: invalid",
        ),
    ]:
        with pytest.raises(BadInput, match=message) as caught:
            await make_world(**files)
        assert "hush" not in str(caught.value)


def test_clones_of_a_killed_run_are_removed_by_the_next_but_a_live_runs_are_not(tmp_path):
    with open_scratch(None) as named:
        url, schema = named.admin_url, "create table t (v text)"
        settings = f"engine: postgresql\nscratch: {url}\ntool_timeout: 20"
        write_world(tmp_path / "stuck", schema, HANG, HANGING, world=settings)
        write_world(tmp_path / "next", schema, tasks=TASKS, world=settings)
        with subprocess.Popen([*FORKYARD, "check", "stuck"], cwd=tmp_path) as process:
            assert eventually((tmp_path / "stuck/hanging").exists)
            live = clones(url)
            forkyard("check", tmp_path / "next")
            assert clones(url) == live != []
            process.kill()
        forkyard("check", tmp_path / "next")
        assert clones(url) == []


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_its_own_server_goes_with_a_stopped_run(tmp_path, stop):
    write_world(tmp_path, "create table t (v text)", HANG, HANGING, world="engine: postgresql\ntool_timeout: 10")
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        Path(scratch).chmod(0o755)
        with subprocess.Popen([*FORKYARD, "check", "."], cwd=tmp_path, env={"TMPDIR": scratch}) as process:
            assert eventually((tmp_path / "hanging").exists)
            server = next(Path(scratch).glob("*/data/postmaster.pid")).read_text().split()[0]
            process.send_signal(stop)
        assert eventually(lambda: not running(server) and not list(Path(scratch).iterdir()))
