"""A whole `eval` of one attempt that changes 100,000 rows, against one that changes a single row."""

import json
import tempfile
from pathlib import Path

from common import FORKYARD, measure

ROWS = 100_000
SCHEMA = f"""
create table orders (id integer primary key, customer text, total real, status text);
with recursive n(i) as (select 1 union all select i + 1 from n where i < {ROWS})
insert into orders select i, 'customer ' || i, i % 500, 'pending' from n;
"""
TOOLS = """
from forkyard import Database, tool

@tool
def cancel(db: Database, last: int):
    db.execute("update orders set status = 'cancelled' where id <= ?", [last])
"""
TASKS = [
    {"id": str(rows), "query": "Cancel them.", "solution": [{"tool": "cancel", "arguments": {"last": rows}}]}
    for rows in (1, ROWS)
]
with tempfile.TemporaryDirectory() as folder:
    for name, text in {"schema.sql": SCHEMA, "tools.py": TOOLS, "tasks.yaml": json.dumps(TASKS)}.items():
        Path(folder, name).write_text(text)
    command = FORKYARD, "eval", folder, "--agent", "solution", "-k", 1, "--min-pass", 1
    one, many = (measure(*command, "--task", task["id"], "--out", Path(folder, task["id"])) for task in TASKS)
print(f"{many.seconds:.1f} s against {one.seconds:.1f} s: {many.seconds / one.seconds:.1f} times")
print(f"{many.peak_mib:.0f} MiB against {one.peak_mib:.0f} MiB")
