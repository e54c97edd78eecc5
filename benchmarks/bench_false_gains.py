"""How often `improve` claims a gain for an agent that ignores every change. The agent and the designer are scripted.

python benchmarks/bench_false_gains.py [RUNS]

Each task has its own chance of passing. The agent's dice follow from all that it is sent, so a change gives it new luck
and nothing else. The designer proposes two new notes in each round.
"""

import asyncio
import json
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from common import instant_endpoint, tool_call

from forkyard import ModelSettings, Plan
from forkyard.improve.loop import improve

TRAINING, TEST = 24, 12
SCHEMA = "create table door (state text); insert into door values ('shut');"
TOOLS = """
from forkyard import Database, tool

@tool
def turn(db: Database, way: str):
    db.execute("update door set state = :way", {"way": way})
"""
asked = Counter[str]()


def respond(request: dict[str, Any]) -> dict[str, Any]:
    messages, sent = request["messages"], json.dumps([request["model"], request["messages"]])
    if request["model"] == "designer":
        notes = [{"append": f"Advice {'x' * len(messages)}{letter}."} for letter in "ab"]
        return {"role": "assistant", "content": json.dumps({"candidates": notes})}
    if "ping" in json.dumps(request.get("tools")) and len(messages) == 1:
        return tool_call("ping", {"word": "hello"})
    if messages[-1]["role"] == "tool":
        return {"role": "assistant", "content": "Done."}
    asked[sent] += 1
    chance = random.Random(request["model"] + messages[-1]["content"]).uniform(0.2, 0.8)
    return tool_call("turn", {"way": "left" if random.Random(f"{sent}{asked[sent]}").random() < chance else "right"})


async def main(folder: Path, url: str, runs: int) -> None:
    solution = [{"tool": "turn", "arguments": {"way": "left"}}]
    tasks = [
        {"id": str(n), "query": f"Open door {n}.", "solution": solution, "split": "train" if n < TRAINING else "test"}
        for n in range(TRAINING + TEST)
    ]
    for name, text in {"schema.sql": SCHEMA, "tools.py": TOOLS, "tasks.yaml": json.dumps(tasks)}.items():
        (folder / name).write_text(text)
    seen = Counter[str]()
    for seed in range(runs):
        plan = Plan(world=str(folder), model=ModelSettings(name=f"openai/m{seed}", base_url=url), k=2, seed=seed)
        methods, designer = ["examples", "instructions"], ModelSettings(name="openai/designer")
        result = await improve(plan, folder / f"runs/{seed}", methods, designer)
        assert result.complete, result
        seen["candidates"] += sum(step.candidates for step in result.steps)
        seen["methods that reached the gate"] += sum(step.gain is not None for step in result.steps)
        seen["runs that kept a change"] += any(step.kept for step in result.steps)
        seen["runs that claim a gain"] += result.improved
    print(f"{runs} runs: {', '.join(f'{number} {what}' for what, number in seen.items())}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, instant_endpoint(respond) as address:
        asyncio.run(main(Path(scratch), address, int(sys.argv[1]) if sys.argv[1:] else 100))
