"""An attempt's cost against the size of the database, for a server on SQLite: 1,000 and 2,000,000 rows.

Each of 20 attempts in turn has a call that reads and a call that writes. The larger file is 104 MB. Copying, restoring
and a call that only reads take about 1 ms each at either size. Nothing says which pages another program has written, so
a write outside a log costs one reading of the file: 15 ms, of which a bare `memcmp` takes 6. The first attempt on each
new file pays 0.2 s more.

tests/worlds/database/sqlite/test_reused_files.py compares reused files with fresh copies.
"""

import asyncio
import json
import sqlite3
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from statistics import median

from common import SHOP_SCHEMA

from forkyard import Plan, evaluate, report
from forkyard.worlds.database.settings import read_settings
from forkyard.worlds.database.sqlite.backend import open_sqlite

WRITE = """begin; update orders set status = 'cancelled' where id = 500;
           insert into refunds (order_id, amount) select id, total from orders where id = 500; commit"""
FUNCTIONS = f'''
import json, os, sqlite3, sys
db = sqlite3.connect(os.environ["DATABASE_URL"].removeprefix("sqlite:///"), check_same_thread=False)
db.execute("pragma journal_mode = MODE")

def find() -> str:
    return str(db.execute("select * from orders where id = 500").fetchall())

def cancel() -> str:
    db.executescript("""{WRITE}""")
    return "Cancelled."
'''
# It imports nothing, so that no slow start hides what the rows cost.
BARE = """
for line in sys.stdin:
    request = json.loads(line)
    reply = {"error": {"code": -32601, "message": "no such method"}}
    if request["method"] == "initialize":
        info = {"name": "shop", "version": "1"}
        reply = {"result": {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}, "serverInfo": info}}
    elif request["method"] == "tools/list":
        reply = {"result": {"tools": [{"name": n, "inputSchema": {"type": "object"}} for n in ("find", "cancel")]}}
    elif request["method"] == "tools/call":
        reply = {"result": {"content": [{"type": "text", "text": globals()[request["params"]["name"]]()}]}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""
SDK = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("shop")
server.tool()(find)
server.tool()(cancel)
server.run()
"""
SERVERS = {
    "a bare server": FUNCTIONS.replace("MODE", "delete") + BARE,
    "a bare server with a write-ahead log": FUNCTIONS.replace("MODE", "wal") + BARE,
    "a server on the MCP SDK": FUNCTIONS.replace("MODE", "delete") + SDK,
}
TASK = {"id": "t", "query": "Cancel it.", "solution": [{"tool": t, "arguments": {}} for t in ("find", "cancel")]}
SMALL, LARGE = 1_000, 2_000_000
ATTEMPTS = 21


def write_world(folder: Path, rows: int, server: str) -> None:
    (folder / "schema.sql").write_text(SHOP_SCHEMA.format(rows=rows))
    (folder / "server.py").write_text(server)
    (folder / "world.yaml").write_text(json.dumps({"server": [sys.executable, "server.py"]}))
    (folder / "tasks.yaml").write_text(json.dumps([TASK]))


def run(rows: int, server: str) -> tuple[float, float]:
    """Seconds to the end of the first attempt, and for each later one: a copy, a start, a read, a write and grading."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_world(folder, rows, server)
        times, plan = [time.perf_counter()], Plan(world=scratch, agent="solution", k=ATTEMPTS, concurrency=1)
        asyncio.run(evaluate(plan, folder / "run", lambda *_: times.append(time.perf_counter())))
        assert report(folder / "run").passed == ATTEMPTS
    return times[-ATTEMPTS] - times[0], (times[-1] - times[-ATTEMPTS]) / (ATTEMPTS - 1)


async def profile(folder: Path) -> dict[str, list[float]]:
    """The seconds of each part of an attempt that has no server."""
    laps, last = defaultdict(list), time.perf_counter()

    def lap(name: str) -> None:
        nonlocal last
        laps[name].append(time.perf_counter() - last)
        last = time.perf_counter()

    async with open_sqlite(folder, read_settings(folder), as_files=True) as backend:
        driver = backend.driver()
        lap("load")
        for _ in range(21):
            async with backend.clone(backend.base) as path:
                lap("copy")
                driver.changes(path, {})
                lap("a call that wrote nothing")
                with closing(sqlite3.connect(path)) as connection:
                    connection.executescript(WRITE)
                lap("the program's commit")
                assert len(driver.changes(path, {})) == 2
                lap("a call that wrote")
            lap("restore")
    return laps


for rows in (SMALL, LARGE):
    with tempfile.TemporaryDirectory() as scratch:
        write_world(Path(scratch), rows, "")
        parts = asyncio.run(profile(Path(scratch)))
    load = parts.pop("load")[0]
    print(f"{rows:,} rows:", ", ".join(f"{name} {median(laps) * 1000:.1f} ms" for name, laps in parts.items()))
    first = sum(laps[0] for laps in parts.values())
    print(f"  paid once: {load:.2f} s to load, and {first:.2f} s for the first attempt on each new file")
for name, server in SERVERS.items():
    (_, small), (first, large) = run(SMALL, server), run(LARGE, server)
    print(
        f"{name}: {small * 1000:.0f} ms an attempt at {SMALL:,} rows and {large * 1000:.0f} ms at {LARGE:,},"
        f" after {first:.1f} s to the first: {large / small:.2f} times",
        flush=True,
    )
