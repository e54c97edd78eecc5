"""Tools that know nothing of Forkyard but `@tool`: their connections, their clock and their memory."""

import ast
import asyncio
import json
import sqlite3
import subprocess
import textwrap
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from support import call, grade, solution, write_world

from forkyard import AttemptError, BadInput, open_world
from forkyard.processes.shield import shielded
from forkyard.worlds.database.postgres import pins
from forkyard.worlds.database.settings import WorldSettings
from forkyard.worlds.database.source import SourceDatabases
from forkyard.worlds.database.tasks import DatabaseTask

SCHEMA = """
create table orders (id integer primary key, status text);
create table events (id text primary key, order_id integer, at text, sql_at text, code text);
insert into orders values (1, 'open'), (2, 'open')"""
HEAD = "import os, uuid\nfrom datetime import datetime\nfrom forkyard import tool\n"
SQLALCHEMY = """
from sqlalchemy import create_engine, text
engine = create_engine(os.environ["DATABASE_URL"])

@tool
def cancel(id: int):
    with engine.begin() as connection:
        connection.execute(text("update orders set status = 'cancelled' where id = :id"), {"id": id})
        values = {"key": str(uuid.uuid4()), "id": id, "at": str(datetime.now())}
        statement = "insert into events values (:key, :id, :at, current_timestamp, random()) returning sql_at, code"
        return [values, *connection.execute(text(statement), values).one()]
"""
DJANGO = """
import django, random
from urllib.parse import urlsplit
from django.conf import settings
url = urlsplit(os.environ["DATABASE_URL"])
database = {"ENGINE": f"django.db.backends.{url.scheme.replace('sqlite', 'sqlite3')}", "NAME": url.path[1:]}
database |= {"HOST": url.hostname, "PORT": url.port, "USER": url.username, "PASSWORD": url.password}
settings.configure(DATABASES={"default": database}, TIME_ZONE="UTC")
django.setup()
from django.db import models
from django.db.models.functions import Now
from django.utils import timezone

class Order(models.Model):
    status = models.TextField()
    class Meta:
        app_label, db_table = "shop", "orders"

class Event(models.Model):
    id = models.TextField(primary_key=True, default=lambda: str(uuid.uuid4()))
    order_id = models.IntegerField()
    at, sql_at, code = models.TextField(), models.TextField(), models.TextField()
    class Meta:
        app_label, db_table = "shop", "events"

@tool
def cancel(id: int):
    Order.objects.filter(id=id).update(status="cancelled")
    event = Event.objects.create(order_id=id, at=str(timezone.now()), sql_at=Now(), code=random.random())
    event.refresh_from_db()
    return [{"key": event.id, "at": event.at}, event.sql_at, event.code]
"""
BOTH = [{"id": "a", "query": "q", "solution": solution(call("cancel", id=1), call("cancel", id=2))}]
ONE = [{"id": "a", "query": "q", "solution": solution(call("cancel", id=1))}]


def own_world(folder, code, tasks=ONE, **files):
    write_world(folder, SCHEMA, tasks=tasks, **files)
    (folder / "tools.py").write_text(HEAD + textwrap.dedent(code))
    return folder


async def said(world, *calls):
    async with world.open(world.tasks[0], 0) as instance:
        return [(await instance.step(one)).text for one in calls]


async def outcomes(world, *attempts):
    graded = await asyncio.gather(*(grade(world, *(call("cancel", id=id) for id in ids)) for ids in attempts))
    return [verdict.passed for verdict in graded]


@pytest.mark.parametrize("engine", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
@pytest.mark.parametrize("code", [SQLALCHEMY, DJANGO], ids=["sqlalchemy", "django"])
@pytest.mark.cold
async def test_an_orm_acts_on_the_copy_with_the_worlds_clock_and_repeatable_chance(tmp_path, engine, code):
    async with open_world(
        own_world(tmp_path, code, BOTH, world=f"engine: {engine}\nnow: 2031-05-06T07:08:09Z")
    ) as world:
        assert await outcomes(world, [2, 1], [1], [1, 1]) == [True, False, False]
        async with world.open(world.tasks[0], 0) as instance:
            values, sql_time, _ = json.loads((await instance.step(call("cancel", id=1))).text)
            assert values["at"][:19] == sql_time[:19] == "2031-05-06 07:08:09"
            async with instance.fork() as fork:
                assert await fork.step(call("cancel", id=2)) == await instance.step(call("cancel", id=2))


@pytest.mark.parametrize("engine", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
@pytest.mark.cold
async def test_a_table_that_the_code_creates_as_it_starts_is_graded(tmp_path, engine):
    code = """
        import psycopg, sqlite3
        url = os.environ["DATABASE_URL"]
        connection = sqlite3.connect(url[10:]) if url.startswith("sqlite") else psycopg.connect(url)
        connection.execute("create table if not exists cancelled (id integer)")
        connection.commit()

        @tool
        def cancel(id: int):
            connection.execute(f"insert into cancelled values ({id})")
            connection.commit()
    """
    async with open_world(own_world(tmp_path, code, world=f"engine: {engine}")) as world:
        assert await outcomes(world, [1], [2]) == [True, False]


async def test_a_solution_that_fills_a_column_which_only_a_call_adds_is_refused(tmp_path):
    code = """
        import sqlite3

        @tool
        def cancel(id: int):
            connection = sqlite3.connect(os.environ["DATABASE_URL"][10:])
            connection.executescript(f"alter table orders add late; update orders set late = {id}")
    """
    async with open_world(own_world(tmp_path, code)) as world:
        with pytest.raises(AttemptError, match="creates or alters the table orders"):
            await outcomes(world, [2])


def source(path, schema=SCHEMA):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(schema)
    return path


CANCEL = """
@tool
def cancel(id: int):
    connection.execute(f"update orders set status = 'cancelled' where id = {id}")
    connection.commit()
"""


@pytest.mark.parametrize(
    ("address", "settings"),
    [
        ("'../real.db'", "database: ../real.db"),
        ("'file:../real.db?mode=rw', uri=True", "database: ../real.db"),
        ("'../real.db'", None),  # which has only some of the world's tables
        ("'new.db'", None),
        ("os.environ.update(DATABASE_URL='sqlite:///../other.db') or os.environ['DATABASE_URL'][10:]", None),
    ],
)
@pytest.mark.cold
async def test_whatever_address_a_tool_takes_it_gets_the_copy(tmp_path, address, settings):
    before = source(tmp_path / "real.db", SCHEMA if settings else "create table orders (id, status)").read_bytes()
    code = f"import sqlite3\nconnection = sqlite3.connect({address})\nconnection.execute('pragma journal_mode=wal')"
    async with open_world(own_world(tmp_path / "w", code + CANCEL, world=settings)) as world:
        assert await outcomes(world, [1], [2], []) == [True, False, False]
    assert (tmp_path / "real.db").read_bytes() == before
    assert [path.name for path in tmp_path.rglob("*.db*")] == ["real.db"]


@pytest.mark.slow
async def test_a_tool_with_the_address_of_the_postgresql_source_gets_the_copy(tmp_path, make_database):
    url = make_database(SCHEMA)
    code = f"""
        import psycopg, socket
        connection = psycopg.connect({url!r})

        @tool
        def dial():
            socket.create_connection(("127.0.0.1", {psycopg.conninfo.conninfo_to_dict(url)["port"]}))
    """
    async with open_world(own_world(tmp_path, textwrap.dedent(code) + CANCEL, world=f"database: {url}")) as world:
        assert await outcomes(world, [1], [2]) == [True, False]
        assert "Permission denied" in (await said(world, call("dial")))[0]
    with psycopg.connect(url) as connection:
        assert connection.execute("select distinct status from orders").fetchall() == [("open",)]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("world.yaml", "database: ../real.db"),
        (".env", "DATABASE_URL=sqlite:///../real.db"),
        ("../.env", "export DB_PATH='real.db'  # the shop"),
    ],
)
async def test_another_program_cannot_open_the_source(tmp_path, file, text):
    before = source(tmp_path / "real.db").read_bytes()
    code = """
        import subprocess

        @tool
        def cancel(id: int):
            raise OSError(subprocess.getoutput("echo > ../real.db || rm ../real.db || echo unable to open"))
    """
    folder = own_world(tmp_path / "w", code)
    (folder / file).write_text(text)
    async with open_world(folder) as world:
        with pytest.raises(AttemptError, match="out of the code's reach"):
            await said(world)
    assert (tmp_path / "real.db").read_bytes() == before


@pytest.mark.parametrize("text", ["DB_HOST=db\nDB_PORT=5544", "PGPORT=5544", 'DSN="host=db port=5544 dbname=shop"'])
def test_a_server_that_a_dotenv_names_in_parts_is_closed_too(tmp_path, text):
    (tmp_path / ".env").write_text(f"PORT=8000\n{text}")
    assert json.loads(SourceDatabases(tmp_path, WorldSettings(), {}).shield(["node"])[4])[1] == [5544]


def test_a_server_that_cannot_be_kept_from_the_source_is_refused(tmp_path):
    sources = SourceDatabases(
        tmp_path, WorldSettings(database="postgresql://a/shop", scratch="postgresql://b/spare"), {}
    )
    with pytest.raises(BadInput, match="that port cannot be closed"):
        sources.shield(["node", "server.js"])


@pytest.mark.parametrize(("refusal", "ran"), [("", True), ("No.", False)])
def test_where_a_file_cannot_be_covered_a_command_with_a_refusal_does_not_run(tmp_path, refusal, ran):
    command = shielded(["touch", str(tmp_path / "ran")], [str(tmp_path)], [], refusal)  # a folder takes no such cover
    done = subprocess.run(command, capture_output=True, text=True)
    assert ((tmp_path / "ran").exists(), done.stderr.startswith("No.")) == (ran, not ran)


async def test_a_file_of_the_tools_own_is_left_alone(make_world, tmp_path):
    source(tmp_path / "archive.db")
    code = """
        import os, sqlite3
        main, cache = sqlite3.connect(os.environ["DATABASE_URL"][10:]), sqlite3.connect("cache.db")

        @tool
        def look():
            cache.executescript("create table if not exists seen (n); insert into seen values (1)")
            return sqlite3.connect("file:../archive.db?mode=ro", uri=True).execute("select * from orders").fetchall()
    """
    world = await make_world("create table orders (id, status)", code)
    assert await said(world, call("look")) == ['[[1, "open"], [2, "open"]]']
    assert (await grade(world, call("look"))).passed


async def test_a_tool_that_takes_db_and_opens_the_source_too_is_refused(make_world, tmp_path):
    before = source(tmp_path / "real.db").read_bytes()
    code = "import sqlite3\n@tool\ndef wipe(db): sqlite3.connect('../real.db').executescript('delete from orders')"
    world = await make_world(tools=code, world="database: ../real.db")
    with pytest.raises(AttemptError, match="take its address from DATABASE_URL"):
        await said(world, call("wipe"))
    assert (tmp_path / "real.db").read_bytes() == before


@pytest.mark.cold
async def test_db_and_a_connection_of_its_own_share_one_copy(make_world):
    code = "import os, sqlite3\nconnection = sqlite3.connect(os.environ['DATABASE_URL'][10:])\n"
    code += "connection.execute('pragma journal_mode = wal')" + CANCEL
    tasks = [{"id": "a", "query": "q", "solution": solution("update orders set status = 'cancelled'")}]
    world = await make_world(SCHEMA, code, tasks)
    second = "update orders set status = 'cancelled' where id = 2"
    assert (await grade(world, call("cancel", id=1), second, call("cancel", id=1))).passed
    assert not (await grade(world, second)).passed


COUNTERS = {
    "global": "n = 0\ndef number():\n    global n\n    n += 1\n    return n",
    "count": "import itertools\nc = itertools.count(1)\nnumber = lambda: next(c)",
    "cycle": "import itertools\nc = itertools.cycle([1, 2, 3])\nnumber = lambda: next(c)",
    "nested": "seen = {'all': []}\nnumber = lambda: seen['all'].append(0) or len(seen['all'])",
    "slots": "class C:\n    __slots__ = ['n']\nc = C()\nc.n = 0\ndef number():\n    c.n += 1\n    return c.n",
    "queue": "import queue\nq = queue.Queue()\nnumber = lambda: q.put(0) or q.qsize()",
    "class": "class C:\n    n = 0\ndef number():\n    C.n += 1\n    return C.n",
    "default": "def number(seen=[]):\n    seen.append(0)\n    return len(seen)",
}


@pytest.mark.parametrize("kind", COUNTERS)
async def test_a_counter_in_a_module_belongs_to_one_attempt(make_world, kind):
    code = "\n@tool\ndef add(db): return db.execute('insert into t (v) values (?) returning v', [number()])[0]['v']"
    tasks = [{"id": "a", "query": "q", "solution": solution(call("add"), call("add"))}]
    world = await make_world(tools=COUNTERS[kind] + code, tasks=tasks)
    assert await asyncio.gather(*(said(world, call("add"), call("add")) for _ in range(4))) == [["1", "2"]] * 4
    async with world.open(world.tasks[0], 0) as instance:
        await instance.step(call("add"))
        async with instance.fork() as fork:
            assert [(await one.step(call("add"))).text for one in (fork, instance)] == ["2", "2"]
            assert (await fork.grade([])).passed


async def test_tools_that_keep_nothing_share_a_process(make_world):
    code = (
        "import os, random\nA = {'a': [1]}\nown = random.Random()\n@tool\ndef pid(): return own.random(), os.getpid()"
    )
    world = await make_world(tools=code)
    assert await said(world, call("pid")) == await said(world, call("pid"))


SERVER = """
import json, os, random, sqlite3, sys, uuid
from datetime import datetime, timedelta
os.environ["DATABASE_URL"] = "sqlite:///../real.db"
assert sys.argv[1] == os.environ["DATABASE_URL"] or sys.flags.isolated
connection = sqlite3.connect(sys.argv[1][10:], isolation_level=None)
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "initialize":
        result = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}}
    elif request["method"] == "tools/list":
        result = {"tools": [{"name": "cancel", "inputSchema": {"type": "object"}}]}
    elif request["method"] == "tools/call":
        id = request["params"]["arguments"]["id"]
        given = request["params"]["arguments"]
        at = given.get("at") or (datetime.now() + timedelta(minutes=given.get("minutes", 0))).isoformat()
        values = [str(uuid.uuid4()), id, at, f"order {id} ref {hash((random.random(), given.get('secret', '')))}x"]
        connection.execute("insert into events values (?, ?, ?, current_timestamp, ?)", values)
        result = {"content": [{"type": "text", "text": json.dumps(values)}]}
    elif "id" in request:
        error = {"code": -32601, "message": "no"}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": error}), flush=True)
        continue
    else:
        continue
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


async def test_a_python_server_gets_its_address_the_clock_and_repeatable_chance(make_world):
    world = await make_world(SCHEMA, tasks=BOTH, server=SERVER, world='server: [python, server.py, "${DATABASE_URL}"]')
    assert await outcomes(world, [1, 2], [2, 1], [1, 1]) == [True, True, False]
    [first], [second] = await said(world, call("cancel", id=1)), await said(world, call("cancel", id=1))
    assert first == second and "2026-01-01T12:00:00" in first


async def test_a_server_whose_clock_and_chance_cannot_be_pinned_is_graded_around_them(make_world):
    settings = 'server: [python, -I, server.py, "${DATABASE_URL}"]'  # which keeps out all that Forkyard adds to Python
    world = await make_world(SCHEMA, tasks=BOTH, server=SERVER, world=settings)
    assert await outcomes(world, [1, 2], [2, 1], [1, 3]) == [True, True, False]
    task = DatabaseTask(id="b", query="r", solution=solution(call("cancel", id=1, minutes=2, secret="a")))
    assert not (await grade(world, call("cancel", id=1, minutes=4, secret="a"), task=task)).passed
    with pytest.raises(AttemptError, match=r"events\.code, which may hold them"):
        await grade(world, call("cancel", id=1, minutes=2, secret="b"), task=task)


async def test_stamps_leave_a_real_clock_open_but_not_a_time_that_a_call_gave(make_world):
    settings = 'server: [python, -I, server.py, "${DATABASE_URL}"]\nstamps: [events.at, events.sql_at, events.code]'
    tasks = [*ONE, {"id": "b", "query": "r", "solution": solution(call("cancel", id=1, at="2026-02-01"))}]
    world = await make_world(SCHEMA, tasks=tasks, server=SERVER, world=settings)
    assert (await grade(world, call("cancel", id=1))).passed
    verdict = await grade(world, call("cancel", id=1, at="2026-03-01"), task=world.tasks[1])
    assert [difference.columns for difference in verdict.differences] == [("at",)]


def test_what_a_server_loads_is_valid_in_python_3_9():
    folder = Path(pins.__file__).parents[1]
    for file in [Path(pins.__file__), *(folder / "inside").rglob("*.py")]:
        ast.parse(file.read_text(), str(file), feature_version=(3, 9))
