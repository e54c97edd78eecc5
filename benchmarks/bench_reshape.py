"""`reshape` with no designer on six too-hard and six too-easy `orders` tasks, checked on fresh rollouts.

It plays a real model thousands of times, so it runs only when FORKYARD_RESHAPE_OUT names a folder, where it resumes.

The model is SmolLM2-135M-Instruct at temperature 0.7 with 6 steps, and the twelve are chosen from 60 training tasks.
Each is then played 32 times under a new seed, which gives a standard error of up to 0.09.
"""

import asyncio
import os
from collections import defaultdict
from itertools import zip_longest
from pathlib import Path

from forkyard import ModelSettings, Plan, evaluate, open_world, report, reshape

MODEL = ModelSettings(name="hf/HuggingFaceTB/SmolLM2-135M-Instruct", max_tokens=24, temperature=0.7)
BASE = {"world": "orders", "model": MODEL, "max_steps": 6, "concurrency": 96}


async def rates(folder: Path, **plan: object) -> dict[str, float]:
    await evaluate(Plan(**BASE, **plan), folder)
    return {task.id: task.passed / (task.passed + task.failed) for task in report(folder).tasks}


async def main(out: Path) -> None:
    async with open_world("orders") as world:
        kinds = {task.id: task.tags[0] for task in [task for task in world.tasks if task.split == "train"][:60]}
    survey, failing = await rates(out / "survey", tasks=list(kinds), k=8), defaultdict(list)
    for id in (id for id, rate in survey.items() if not rate):
        failing[kinds[id]].append(id)
    hard = [id for turn in zip_longest(*failing.values()) for id in turn if id][:6]  # each kind of task in turn
    easy = sorted(survey, key=survey.get, reverse=True)[:6]
    result = await reshape(Plan(**BASE, tasks=hard + easy), out / "reshaped")
    played = {task.id: task.played_as for task in result.in_band}
    starts = {"starts": ",".join(id for id in played.values() if "@" in id)}
    control = await rates(out / "control", tasks=hard + easy, k=32, seed=1)
    options = starts if starts["starts"] else {}
    fresh = await rates(out / "fresh", tasks=list(played.values()), layers=result.layers, options=options, k=32, seed=1)
    for name, ids in {"too hard": hard, "too easy": easy}.items():
        for task in (task for task in result.tasks if task.id in ids):
            how = task.kept and task.kept.candidate.model_dump(exclude_defaults=True)
            print(f"  {task.id}: control {control[task.id]:.2f}, fresh {fresh.get(task.played_as)}, with {how}")
        moved = [id for id in ids if 0.3 <= fresh.get(played.get(id), 0) <= 0.7 and not 0.3 <= control[id] <= 0.7]
        print(f"{name}: {len(moved)} of {len(ids)} moved into the band")
    print(sum(t.passed + t.failed for task in result.tasks for t in (task.bare, *task.trials)), "rollouts to reshape")


if folder := os.environ.get("FORKYARD_RESHAPE_OUT"):
    asyncio.run(main(Path(folder)))
else:
    print("skipped: set FORKYARD_RESHAPE_OUT to a folder")
