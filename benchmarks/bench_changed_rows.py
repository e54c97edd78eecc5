"""A whole `eval` of one attempt that changes many rows, against one that changes a single row.

The first argument is the number of rows, 100,000 by default. Memory is that of the command and its processes together.

Where the attempt is wrong, the solution changes one row, and the time includes explaining the failure. An inserted row
costs twice an updated one, for the evidence on its key, and that solution is played twice more to learn whether its
keys vary. The tools take `db`, on SQLite; other backends hold each changed row as an object before it is packed.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from common import FORKYARD, Cost

ROWS = int(sys.argv[1]) if sys.argv[1:] else 100_000
SCHEMA = f"""
create table orders (id integer primary key, customer text, total real, status text);
create table archive (id integer primary key, customer text, total real, status text);
with recursive n(i) as (select 1 union all select i + 1 from n where i < {ROWS})
insert into orders select i, 'customer ' || (i % 997), i % 500, 'pending' from n;
"""
TOOLS = """
from forkyard import Database, tool

@tool
def update(db: Database, last: int):
    db.execute("update orders set status = 'cancelled' where id <= ?", [last])

@tool
def delete(db: Database, last: int):
    db.execute("delete from orders where id <= ?", [last])

@tool
def insert(db: Database, last: int):
    db.execute("insert into archive select null, customer, total, status from orders where id <= ?", [last])
"""
AGENT = """
def play(session):
    session.call(session.query, {"last": ROWS})
"""


def measure_all(*command: object) -> Cost:
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            peak = max(peak, sum(one.memory_info().rss for one in [process, *process.children(recursive=True)]))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.05)
    return Cost(time.perf_counter() - started, peak / 2**20)


def play(world: Path, tool: str, wanted: int, changed: int) -> Cost:
    """The solution changes `wanted` rows, and the agent `changed`."""
    task = {"id": "task", "query": tool, "solution": [{"tool": tool, "arguments": {"last": wanted}}]}
    (world / "tasks.yaml").write_text(json.dumps([task]))
    (world / "agent.py").write_text(AGENT.replace("ROWS", str(changed)))
    run = world / f"{tool}-{wanted}-{changed}"
    cost = measure_all(FORKYARD, "eval", world, "--agent", f"python:{world}/agent.py:play", "-k", 1, "--out", run)
    report = json.loads(subprocess.run([FORKYARD, "report", run, "--json"], capture_output=True, check=True).stdout)
    assert report["pass_at_1"] == (wanted == changed), report
    return cost


with tempfile.TemporaryDirectory() as folder:
    world = Path(folder)
    (world / "schema.sql").write_text(SCHEMA)
    (world / "tools.py").write_text(TOOLS)
    (world / "world.yaml").write_text("query_timeout: 60\ntool_timeout: 300\n")
    one = min(play(world, "update", 1, 1), play(world, "delete", 1, 1))
    print(f"one row: {one.seconds:.1f} s, {one.peak_mib:.0f} MiB")
    for tool in sys.argv[2:] or ("update", "delete", "insert"):
        for name, wanted in (("rightly", ROWS), ("by mistake", 1)):
            many = play(world, tool, wanted, ROWS)
            ratio = many.seconds / one.seconds
            print(f"{tool} {name}: {many.seconds:.1f} s, {ratio:.1f} times, {many.peak_mib:.0f} MiB")
