"""An attempt's cost on PostgreSQL as the rows grow, and against `create database`. It needs PostgreSQL installed.

Each of 200 attempts back to back is a clone on recycled files (3 ms at 1,000 rows), a connection (8), a call that
writes six rows (4), reading the changes (4), and a drop with the restoring of the files (5).

The floor is a new database and a new connection, whose caches are cold: the first, second and last parts alone are 0.54
of `create database`. To go lower, both would have to outlive the attempt. Undoing its writes in SQL would then leave
rows in another order, and the connection would keep state that `discard all` does not clear.

tests/worlds/database/postgres/test_recycling.py compares recycled files with `create database`.
"""

import asyncio
import json
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from forkyard import Plan, evaluate, report
from forkyard.worlds.database.postgres.backend import PostgresBackend, open_postgres
from forkyard.worlds.database.settings import read_settings

SCHEMA = """
create table orders (id integer primary key, customer text, total numeric, status text);
insert into orders select i, 'customer ' || i, i % 500, 'pending' from generate_series(1, {rows}) i;
"""
# The insert extends the table's file, so that one has to be restored after each attempt.
WRITE = """update orders set status = 'cancelled' where id = 1;
           insert into orders select -n, repeat('new ', 400), 0, 'pending' from generate_series(1, 5) n"""
TOOLS = f'''
from forkyard import Database, tool

@tool
def cancel(db: Database):
    db.execute("""{WRITE}""")
'''
TASK = {"id": "t", "query": "Cancel it.", "solution": [{"tool": "cancel", "arguments": {}}]}
ATTEMPTS = 202
ROWS = (1_000, 100_000, 1_000_000, 5_000_000)


@contextmanager
def world(rows: int) -> Iterator[Path]:
    files = {"schema.sql": SCHEMA.format(rows=rows), "tools.py": TOOLS, "tasks.yaml": json.dumps([TASK])}
    with tempfile.TemporaryDirectory() as folder:
        for name, text in (files | {"world.yaml": "engine: postgresql"}).items():
            Path(folder, name).write_text(text)
        yield Path(folder)


def seconds_an_attempt(folder: Path) -> float:
    """Clone, one call, grading and drop, back to back, after the first attempts have loaded the world."""
    times, plan = [], Plan(world=str(folder), agent="solution", k=ATTEMPTS, concurrency=1)
    asyncio.run(evaluate(plan, folder / "run", lambda *_: times.append(time.perf_counter())))
    assert report(folder / "run").passed == ATTEMPTS
    return (times[-1] - times[-ATTEMPTS + 1]) / (ATTEMPTS - 2)


async def profile(folder: Path) -> dict[str, float]:
    """The median seconds of each part of an attempt, and of the statement that copies the template."""
    laps, last = defaultdict(list), time.perf_counter()

    def lap(name: str) -> None:
        nonlocal last
        laps[name].append(time.perf_counter() - last)
        last = time.perf_counter()

    async with open_postgres(folder, read_settings(folder)) as backend:
        assert isinstance(backend, PostgresBackend)
        driver = backend.driver()
        for _ in range(41):
            async with backend.clone(backend.base) as url:
                lap("clone")
                with driver.begin(url, seed="seed") as transaction:
                    lap("connect")
                    transaction.execute(WRITE)
                    transaction.commit()
                    lap("write")
                    transaction.changes({})
                    lap("read the changes")
            lap("drop and restore")
        for _ in range(41):
            name = backend.scratch.create(backend.template.name)
            lap("create database")
            backend.scratch.drop(name)
            lap("drop database")
    return {name: statistics.median(seconds) for name, seconds in laps.items()}


costs = {}
for rows in ROWS:
    with world(rows) as folder:
        costs[rows] = seconds_an_attempt(folder)
    print(f"{rows:,} rows: {costs[rows] * 1000:.1f} ms an attempt, {costs[rows] / costs[ROWS[0]]:.2f} times the first")
with world(ROWS[0]) as folder:
    parts = asyncio.run(profile(folder))
print(f"At {ROWS[0]:,} rows:", ", ".join(f"{name} {seconds * 1000:.1f} ms" for name, seconds in parts.items()))
print(f"An attempt is {costs[ROWS[0]] / parts['create database']:.2f} of `create database ... template`")
