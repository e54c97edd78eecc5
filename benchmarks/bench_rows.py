"""An episode's cost against the size of the database: the `solution` agent at 1,000 and 2,000,000 rows.

Each of 2,000 episodes is a read and a write of two rows, graded and stored. The figure is the median of 3 runs, and
leaves out building the tables, which is done once (0.4 and 1.9 s).
"""

import asyncio
import json
import tempfile
import time
from pathlib import Path
from statistics import median

from common import SHOP_SCHEMA

from forkyard import Plan, evaluate, report

TOOLS = """
from forkyard import Database, tool

@tool
def find(db: Database, id: int):
    return db.execute("select * from orders where id = ?", [id])

@tool
def cancel(db: Database, id: int):
    db.execute("update orders set status = 'cancelled' where id = ?", [id])
    db.execute("insert into refunds (order_id, amount) select id, total from orders where id = ?", [id])
"""
TASKS, ATTEMPTS = 100, 20


def run(folder: Path, rows: int) -> tuple[float, float]:
    """Seconds to load the world, and seconds an episode from then on: fork, calls, grading and storing."""
    (folder / "schema.sql").write_text(SHOP_SCHEMA.format(rows=rows))
    (folder / "tools.py").write_text(TOOLS)
    calls = [
        [{"tool": t, "arguments": {"id": n * rows // TASKS + 1}} for t in ("find", "cancel")] for n in range(TASKS)
    ]
    tasks = [{"id": f"t{n}", "query": "Cancel it.", "solution": solution} for n, solution in enumerate(calls)]
    (folder / "tasks.yaml").write_text(json.dumps(tasks))
    times, plan = [time.perf_counter()], Plan(world=str(folder), agent="solution", k=ATTEMPTS)
    asyncio.run(evaluate(plan, folder / "run", lambda *_: times.append(time.perf_counter())))
    assert report(folder / "run").passed == TASKS * ATTEMPTS
    return times[1] - times[0], (times[-1] - times[1]) / (TASKS * ATTEMPTS)


results: dict[int, list[tuple[float, float]]] = {1_000: [], 2_000_000: []}
for rows in [*results] * 3:
    with tempfile.TemporaryDirectory() as scratch:
        results[rows].append(run(Path(scratch), rows))
episodes = {rows: median(episode for _, episode in runs) for rows, runs in results.items()}
for rows, runs in results.items():
    print(
        f"{rows:,} rows: {1 / episodes[rows]:.0f} episodes a second, after {median(r[0] for r in runs):.2f} s to load"
    )
print(f"an episode at 2,000,000 rows costs {episodes[2_000_000] / episodes[1_000]:.2f} times one at 1,000")
