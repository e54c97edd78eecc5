"""A whole `forkyard eval` against a script that only makes the same SDK calls, on an instant endpoint.

Each of 1,000 attempts makes 3 model calls, 16 at a time, and the figure is the median of 3 runs. About 3.5 s of
Forkyard's time is starting, much of that to import the libraries.
"""

import asyncio
import json
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

from common import FORKYARD, instant_endpoint, measure, tool_call

ATTEMPTS, CONCURRENCY = 1000, 16


def respond(request: dict[str, Any]) -> dict[str, Any]:
    last = request["messages"][-1]
    if last["role"] == "user":
        return tool_call("find", {"name": "Ada"})
    if last["content"].startswith("order"):
        return tool_call("cancel", {"id": int(last["content"].split()[1])})
    return {"role": "assistant", "content": "Done."}


async def bare(url: str, recording: Path) -> None:
    from openai import AsyncOpenAI

    tools, messages = json.loads(recording.read_text())
    prefixes = [messages[:n] for n, message in enumerate(messages) if message["role"] == "assistant"]
    attempts = iter(range(ATTEMPTS))

    async def worker(client: AsyncOpenAI) -> None:
        for _ in attempts:
            for prefix in prefixes:
                await client.chat.completions.create(model="m", messages=prefix, tools=tools)

    async with AsyncOpenAI(base_url=url, api_key="none") as client:
        await asyncio.gather(*(worker(client) for _ in range(CONCURRENCY)))


async def record(run: Path, recording: Path) -> None:
    from forkyard import open_world
    from forkyard.rollout.store import read_run

    async with open_world("orders") as world, world.open(world.tasks[0], 0) as instance:
        tools = [tool.to_chat() for tool in instance.briefing.tools]
    with read_run(run) as store:
        recording.write_text(json.dumps([tools, [m.to_chat() for m in store.get("cancel-ada", 0).messages]]))


if len(sys.argv) > 1:
    sys.exit(asyncio.run(bare(sys.argv[1], Path(sys.argv[2]))))
ours, theirs = [], []
with instant_endpoint(respond) as url, tempfile.TemporaryDirectory() as scratch:
    for number in range(3):
        run, recording = Path(scratch, str(number)), Path(scratch, "calls.json")
        options = ["--task", "cancel-ada", "-k", ATTEMPTS, "--concurrency", CONCURRENCY, "--min-pass", 1, "--out", run]
        ours.append(measure(FORKYARD, "eval", "orders", "--model", "openai/m", "--base-url", url, *options).seconds)
        asyncio.run(record(run, recording))
        theirs.append(measure(sys.executable, __file__, url, recording).seconds)
print(f"{ATTEMPTS} attempts of 3 calls: {median(ours):.2f} s; the bare calls: {median(theirs):.2f} s")
print(f"a run costs {median(ours) / median(theirs):.2f} times the bare SDK calls")
