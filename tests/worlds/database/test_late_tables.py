"""Code that makes its own tables and columns when it is first used."""

import pytest
from support import call, grade, solution, write_world

from forkyard import open_world
from forkyard.worlds.database.tasks import DatabaseTask

TOOLS = """
import os, psycopg, sqlite3
from forkyard import tool

URL = os.environ["DATABASE_URL"]
connection = sqlite3.connect(URL[10:]) if URL.startswith("sqlite") else psycopg.connect(URL)
KEY = "integer" if URL.startswith("sqlite") else "serial"
connection.execute("drop table cache")
connection.execute("create table cache (n integer check (n > 0))")
connection.commit()

@tool
def sql(query: str):
    connection.execute(f"create table if not exists refunds (id {KEY} primary key, amount integer)")
    if len(connection.execute("select * from orders").description) == 1:
        connection.execute("alter table orders add note text")
    connection.execute(query)
    connection.commit()
"""
SCHEMA = (
    "create table orders (id integer primary key); insert into orders values (1), (2); create table cache (n integer)"
)
FIVE, SIX = (f"insert into refunds (amount) values ({amount})" for amount in (5, 6))
CASES = [
    ([FIVE, SIX], [SIX, FIVE], set()),
    (
        [FIVE],
        [SIX, "update orders set note = 'late'", "insert into cache values (1)"],
        {"refunds", "(schema)", "cache"},
    ),
    ([], ["select 1"], set()),
    ([], ["create table junk (n integer)"], {"(schema)"}),
]


@pytest.mark.parametrize("engine", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
async def test_their_rows_are_graded_and_their_making_is_not(tmp_path, engine):
    (write_world(tmp_path, SCHEMA, world=f"engine: {engine}") / "tools.py").write_text(TOOLS)
    async with open_world(tmp_path) as world:
        for expected, actual, tables in CASES:
            verdict = await grade(world, *actual, task=DatabaseTask(id="t", query="q", solution=solution(*expected)))
            assert {difference.table for difference in verdict.differences} == tables
        async with world.open(world.tasks[0], 0) as instance:
            refused = await instance.step(call("sql", query="insert into cache values (0)"))
            assert refused.rejected and instance.history[-1].crash is None
