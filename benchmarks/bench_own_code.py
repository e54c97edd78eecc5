"""An attempt with SQLAlchemy tools, forked from a warm process, against starting Python and importing them.

It takes the median of 100 attempts in turn, each forked, played, graded and stored.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

from forkyard import Plan, evaluate, report

TOOLS = """
import os
from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column
from forkyard import tool

engine = create_engine(os.environ["DATABASE_URL"])

class Base(DeclarativeBase):
    pass

class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    status: Mapped[str]

@tool
def cancel(id: int):
    with Session(engine) as session, session.begin():
        session.get_one(Order, id).status = "cancelled"
"""
ATTEMPTS = 100

with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    (folder / "schema.sql").write_text(
        "create table orders (id integer primary key, status); insert into orders values (1, '')"
    )
    (folder / "tools.py").write_text(TOOLS)
    solution = [{"tool": "cancel", "arguments": {"id": 1}}]
    (folder / "tasks.yaml").write_text(json.dumps([{"id": "a", "query": "Cancel it.", "solution": solution}]))
    times: list[float] = []
    plan = Plan(world=scratch, agent="solution", k=ATTEMPTS, concurrency=1)
    asyncio.run(evaluate(plan, folder / "run", lambda *_: times.append(time.perf_counter())))
    assert report(folder / "run").passed == ATTEMPTS
    forked = median(after - before for before, after in pairwise(times))
    starts = []
    for _ in range(11):
        began = time.perf_counter()
        subprocess.run(
            [sys.executable, "tools.py"], cwd=folder, env=os.environ | {"DATABASE_URL": "sqlite://"}, check=True
        )
        starts.append(time.perf_counter() - began)
print(f"a whole attempt takes {forked * 1000:.0f} ms, and a cold import of its tools {median(starts) * 1000:.0f} ms")
print(f"an attempt costs {forked / median(starts):.2f} of that")
