import asyncio
import json
import sqlite3

import pytest
from support import call, grade, rows, solution, write_world

from forkyard import AttemptError, BadInput, ToolCall, open_world

SCHEMA = """
create table t (id integer primary key, v check (v != 'bad'), at text default current_timestamp);
create table child (id integer primary key, t references t on delete cascade);
create table late (t references t deferrable initially deferred);
insert into t (id, v) values (1, 'one'); insert into child values (1, 1);
"""
FOREVER = "with recursive c(n) as (select 1 union all select n from c) select count(*) from c"
TOOLS = '''
import datetime, os, time
from typing import Annotated, Literal
from pydantic import BaseModel, Field

class Line(BaseModel):
    title: str

@tool
def typed(db: Database, n: Annotated[int, Field(description="How many.")], json: Literal["a", "b"] = "a",
          day: datetime.date | None = None, lines: list[Line] = []):
    """Typed.

    More words."""
    return {"n": n, "day": db.execute("select :day d", {"day": day})[0]["d"], "lines": lines}

@tool
def write_then(db: Database, code: str):
    db.execute("update t set v = 'written'")
    return eval(code)

def fail(error):
    raise error

@tool
async def clock(db: Database):
    return [db.now, db.random.random(), *db.execute("select current_timestamp, date('now', '+1 day')")[0].values()]
'''


@pytest.fixture
async def instance(make_world, monkeypatch):
    monkeypatch.setenv("PRODUCTION_KEY", "production-secret")
    monkeypatch.setenv("TAX_TOKEN", "passed-on-secret")
    settings = "{now: 2026-01-15T10:00:00+01:00, env: [TAX_TOKEN], query_timeout: 0.2, tool_timeout: 3}"
    world = await make_world(SCHEMA, TOOLS, world=settings)
    async with world.open(world.tasks[0], 0) as opened:
        yield opened


async def test_the_signature_and_docstring_make_the_schema(instance):
    spec = next(tool for tool in instance.briefing.tools if tool.name == "typed")
    assert spec.description == "Typed.\n\nMore words."
    assert spec.parameters["required"] == ["n"]
    assert spec.parameters["properties"]["n"] == {"type": "integer", "description": "How many."}
    assert list(spec.parameters["properties"]) == ["n", "json", "day", "lines"]
    assert spec.parameters["$defs"]["Line"]["properties"] == {"title": {"type": "string"}}
    result = await instance.step(call("typed", n="7", day="2026-01-02", lines=[{"title": "é"}]))
    assert result.text == '{"n": 7, "day": "2026-01-02", "lines": [{"title": "é"}]}'


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (call("write_then", code="fail(ToolError('No.'))"), "Error: No."),
        (call("write_then", code="db.execute('update t set v = \"bad\"'.replace('\"', chr(39)))"), "CHECK constraint"),
        (call("write_then", code="db.execute('insert into child values (2, 9)')"), "FOREIGN KEY"),
        (call("write_then", code="db.execute('insert into late values (9)')"), "FOREIGN KEY"),
        (call("write_then", code=f"db.execute({FOREVER!r})"), "time limit of 0.2 seconds"),
        (call("write_then", code="'x' * 1_000_001"), "too large"),
        (call("write_then", code="db.execute('commit')"), "Not allowed"),
        (call("sql", query="drop table child"), "Not allowed"),
        (call("sql", query="attach ':memory:' as other"), "Not allowed"),
        (call("sql", query="pragma ignore_check_constraints = on"), "Not allowed"),
        (call("typed"), "n is missing"),
        (call("typed", n=1.5), "valid integer"),
        (call("typed", n=True), "should be a number"),
        (call("typed", n=10**30), "too large"),
        (call("typed", n=1, db=1), "unknown key 'db'"),
        (call("typo"), "Unknown tool 'typo' (did you mean 'typed'?)"),
        (ToolCall.from_json("typed", '{"n": 1'), "not a valid JSON object"),
        (ToolCall.from_json("typed", "[1]"), "not an object"),
        (ToolCall.from_json("typed", '{"n":' + "[" * 5000), "not a valid JSON object"),
    ],
)
async def test_a_rejected_call_is_rolled_back_and_is_no_crash(instance, action, cause):
    observation = await instance.step(action)
    assert observation.rejected and cause in observation.text
    assert (instance.history[-1].changes, instance.history[-1].crash) == ((), None)
    assert await rows(instance, "select v from t") == [("one",)]


@pytest.mark.parametrize("code", ["1 / 0", "fail(SystemExit(1))", "db.execute('select nothing')"])
async def test_a_crash_is_a_rejected_step_with_its_traceback(instance, code):
    assert (await instance.step(call("write_then", code=code))).rejected
    assert "in write_then" in instance.history[-1].crash
    assert (await instance.grade([])).passed


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("time.sleep(60)", "no answer in 3 seconds"),
        ("os._exit(7)", "exit status 7"),
        ("fail(MemoryError())", "MemoryError"),
        ("fail(ConnectionResetError())", "ConnectionResetError"),
        ("fail(OSError(28, 'No space'))", "No space"),
    ],
)
async def test_what_the_agent_did_not_cause_is_an_error_and_loses_no_state(instance, code, cause):
    await instance.step(call("sql", query="update t set v = 'kept'"))
    with pytest.raises(AttemptError, match=cause):
        await instance.step(call("write_then", code=code))
    assert await rows(instance, "select v from t") == [("kept",)]


async def test_a_parameter_that_json_spells_as_text_binds_without_quotes(make_world):
    tools = """
    import datetime, decimal, enum, ipaddress, uuid

    @tool
    def bound(db: Database, at: datetime.time):
        size, amount, address = enum.Enum("Size", "S").S, decimal.Decimal("1.50"), ipaddress.ip_address("10.0.0.1")
        values = [at, datetime.timedelta(hours=1), address, amount, uuid.UUID(int=0), size, {"at": [at]}]
        return [db.execute("select ? v", [value])[0]["v"] for value in values]
    """
    world = await make_world(tools=tools)
    async with world.open(world.tasks[0], 0) as instance:
        bound = json.loads((await instance.step(call("bound", at="09:30"))).text)
    zeros = "00000000-0000-0000-0000-000000000000"
    assert bound == ["09:30:00", "PT1H", "10.0.0.1", "1.50", zeros, 1, '{"at":["09:30:00"]}']


async def test_others_go_on_while_tools_hang(make_world):
    world = await make_world(SCHEMA, TOOLS, world="tool_timeout: 600")
    hangs = [asyncio.create_task(grade(world, call("write_then", code="time.sleep(600)"))) for _ in range(3)]
    await asyncio.sleep(0.1)
    assert (await asyncio.wait_for(grade(world, "select 1"), 60)).passed
    for hang in hangs:
        assert hang.cancel()
    await asyncio.wait(hangs)


@pytest.mark.cold
async def test_the_world_owns_the_clock_and_the_random_source(instance):
    async with instance.fork() as twin:
        now, chance, stamp, tomorrow = json.loads((await instance.step(call("clock"))).text)
        assert json.loads((await twin.step(call("clock"))).text)[1] == chance
    assert json.loads((await instance.step(call("clock"))).text)[1] != chance
    assert (now, stamp, tomorrow) == ("2026-01-15T10:00:00+01:00", "2026-01-15 09:00:00", "2026-01-16")
    assert await rows(instance, "select at from t") == [("2026-01-15 09:00:00",)]


@pytest.mark.cold
async def test_tools_get_only_the_named_variables_and_cannot_leak_them(instance):
    seen = json.loads((await instance.step(call("write_then", code="dict(os.environ)"))).text)
    assert "PRODUCTION_KEY" not in seen and seen["TAX_TOKEN"] == "[secret]"
    await instance.step(call("write_then", code="fail(ValueError(os.environ['TAX_TOKEN']))"))
    assert "passed-on-secret" not in instance.history[-1].model_dump_json()


async def test_a_step_lists_its_rows_with_cascades(instance):
    await instance.step(call("sql", query="delete from t"))
    changes = {change.table: (change.before["id"], change.after) for change in instance.history[-1].changes}
    assert changes == {"t": (1, None), "child": (1, None)}


async def test_many_live_attempts_write_the_same_row_without_cross_talk(make_world):
    world = await make_world(SCHEMA)

    async def attempt(number):
        async with world.open(world.tasks[0], 0) as instance:
            await instance.step(call("sql", query=f"update t set v = {number}"))
            return await rows(instance, "select v from t")

    assert await asyncio.gather(*map(attempt, range(256))) == [[(number,)] for number in range(256)]


async def test_setup_comes_before_the_solution_and_is_not_graded(make_world):
    task = {"id": "a", "query": "q", "setup": "update t set v = 1", "solution": solution("update t set v = v + 1")}
    world = await make_world(SCHEMA, tasks=[task])
    assert (await grade(world, "update t set v = 2")).passed
    assert not (await grade(world)).passed


@pytest.mark.parametrize("pragma", ["journal_mode = wal", "page_size = 512", "page_size = 65536", "auto_vacuum = full"])
async def test_a_database_file_is_read_and_never_touched(tmp_path, pragma):
    tasks = [{"id": "a", "query": "q", "solution": solution("delete from t")}]
    folder = write_world(tmp_path, None, tasks=tasks, world="database: my shop?.db")
    source = sqlite3.connect(folder / "my shop?.db")
    source.executescript(f"pragma {pragma}; {SCHEMA}; insert into t (v) values (zeroblob(200000))")
    source.close()
    before = {path: path.read_bytes() for path in folder.iterdir()}
    async with open_world(folder) as world:
        assert (await grade(world, "delete from t where id = 2", "delete from t")).passed
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


async def test_rows_still_in_a_live_databases_log_are_seen(tmp_path):
    source = sqlite3.connect(write_world(tmp_path, None, world="database: shop.db") / "shop.db")
    source.executescript(f"pragma journal_mode = wal; {SCHEMA}")
    async with open_world(tmp_path) as world, world.open(world.tasks[0], 0) as instance:
        assert await rows(instance, "select v from t") == [("one",)]
    source.close()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"schema": "create table t (a);\n\ncreate tabel u (b);"}, r"schema.sql, line 3: .*syntax error"),
        ({"schema": "create table t (a unique);\ninsert into t values (1), (1);\nselect 1;"}, "line 2: UNIQUE"),
        ({"schema": f"create table t (a); {FOREVER}", "world": "query_timeout: 0.02"}, "time limit"),
        ({"schema": None}, "there is no schema.sql"),
        ({"schema": None, "world": "database: tools.py"}, "not a SQLite database"),
        ({"schema": None, "world": "database: gone.db"}, "gone.db: No such file"),
        ({"tools": "def broken(:"}, r"tools.py, line 8: SyntaxError"),
        ({"tools": "import nowhere"}, r"tools.py, line 8: ModuleNotFoundError"),
        ({"tools": "import os; os._exit(3)"}, "exit status 3"),
        ({"tools": "@tool\ndef many(*args): pass"}, "the tool many has no usable schema"),
        ({"world": "ignor: [t.v]"}, r"world.yaml: unknown key 'ignor' \(did you mean 'ignore'\?\)"),
        ({"world": "now: yesterday"}, "now: write the time like"),
        (
            {"tasks": "- id: a\n  query: q\n- id: b\n  qeury: q"},
            r"line 3 \(task b\): query is missing; unknown key 'qeury'",
        ),
        ({"tasks": "id: a"}, "expected a list of tasks"),
        ({"tasks": ""}, "there are no tasks"),
    ],
)
async def test_a_broken_world_names_the_file_and_the_cause(make_world, files, message):
    with pytest.raises(BadInput, match=message):
        await make_world(**files)
