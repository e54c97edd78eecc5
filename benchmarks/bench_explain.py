"""Whether `explain` finds one planted mistake in `travel` and in ThinkingBox-Bench. The agent is scripted.

An explanation is right if it has one edit, of the planted kind and tool, at a right step:

- drop: the extra write's step or, for a call made twice, that of either one whose removal passes.
- change: the changed call's step. It must name the planted argument alone, and alter no other value nested in it.
- add: any step before which the missing call, put back, passes. The episode holds nothing to tell these apart.
- move: for any move of one of the two misordered calls that passes, the earlier of where it is and where it goes.
- say: the last reply's step. ThinkingBox has no facts that can be checked without a judge.

FORKYARD_THINKINGBOX_DATA names a checkout of thinkingbox-data. The one argument is the seed.

The search was developed on seeds 0 and 1, so the manual quotes seed 2.
"""

import asyncio
import os
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from planting import Key, Plant, leaves, plants, play

import forkyard
from forkyard import Env, Message, Model, Plan, evaluate, open_world
from forkyard.agents.builtin import ScriptedAgent

SEED = 0
TRAVEL = {"drop": 50, "change": 50, "add": 50, "move": 50, "say": 50}
THINKINGBOX = {"drop": 63, "change": 63, "add": 62, "move": 62}


class Result(NamedTuple):
    plant: Plant
    explained: Any
    seconds: float

    @property
    def right(self) -> bool:
        plant, edits = self.plant, self.explained.edits
        if [edit.kind for edit in edits] != [plant.kind] or edits[0].step != self.explained.step:
            return False
        if edits[0].step not in plant.steps or (plant.tools and edits[0].tool not in plant.tools):
            return False
        return plant.kind != "change" or (edits[0].arguments == plant.place[:1] and self.altered == {plant.place})

    @property
    def altered(self) -> set[tuple[str, ...]]:
        """The values of the planted argument that the repair altered. Keys that follow another call do not count."""
        step, name = self.explained.step, self.plant.place[0]
        was, now = (leaves({name: c[step].arguments.get(name)}) for c in (self.plant.calls, self.explained.calls))
        return {p for p in was | now if was.get(p) != now.get(p) and not isinstance(was.get(p), Key)}


class Scripted(ScriptedAgent):
    resumable = False

    def __init__(self, scripts: Mapping[str, Plant]) -> None:
        self.scripts = scripts

    async def run(self, env: Env, model: Model, prefix: Sequence[Message]) -> None:
        plant = self.scripts[env.briefing.task]
        await play(env, plant.calls, plant.facts)


async def examine(plan: Plan, planted: Sequence[Plant], folder: Path) -> list[Result]:
    """A run has one plant for a task, so it takes as many runs as any task has plants."""
    runs: list[dict[str, Plant]] = [{} for _ in planted]
    for plant in planted:
        next(run for run in runs if plant.task.id not in run)[plant.task.id] = plant
    results = []
    for number, run in enumerate(filter(None, runs)):
        out = folder / str(number)
        await evaluate(Plan(world=plan.world, options=plan.options, agent=Scripted(run), tasks=tuple(run)), out)
        started = time.perf_counter()
        explained = {one.task: one for one in (await forkyard.explain(out)).episodes}
        seconds = (time.perf_counter() - started) / len(run)
        results += [Result(plant, explained[task], seconds) for task, plant in run.items()]
    return results


async def measure(plan: Plan, counts: Mapping[str, int], seed: int, folder: Path) -> list[Result]:
    async with open_world(plan.world, plan.options) as world:
        groups = defaultdict(list)
        for task in world.tasks:
            if plan.split in (None, task.split):
                groups[task.tags[0] if plan.split else ""].append(task)  # ThinkingBox's first tag is the scenario
        planted = [await plants(world, list(groups.values()), kind, count, seed) for kind, count in counts.items()]
    return await examine(plan, [plant for some in planted for plant in some], folder)


def show(name: str, results: Sequence[Result]) -> None:
    print(f"{name}: right in {sum(one.right for one in results)} of {len(results)}", end=", ")
    print(f"{fmean(one.seconds for one in results):.2f} s an episode, with starting the world")
    for kind in dict.fromkeys(one.plant.kind for one in results):
        own = [one for one in results if one.plant.kind == kind]
        print(
            f"  {kind}: {sum(one.right for one in own)} of {len(own)}, "
            f"{fmean(one.explained.replays for one in own):.1f} replays each; "
            f"{fmean(len(one.plant.steps) for one in own):.1f} of "
            f"{fmean(len(one.plant.calls) + 1 for one in own):.1f} steps are right"
        )
    for plant, explained, _ in (one for one in results if not one.right):
        found = [(edit.kind, edit.step, edit.tool, edit.arguments) for edit in explained.edits] or explained.reason
        print(f"  missed {plant.task.id}: {plant.kind} at {plant.steps} {'.'.join(plant.place)}, not {found}")


async def main(seed: int, folder: Path) -> None:
    show("travel", await measure(Plan(world="travel"), TRAVEL, seed, folder / "travel"))
    if data := os.environ.get("FORKYARD_THINKINGBOX_DATA"):
        plan = Plan(world=f"thinkingbox:{data}", options={"search": "embedded", "clock": "story"}, split="bench")
        show("ThinkingBox-Bench", await measure(plan, THINKINGBOX, seed, folder / "thinkingbox"))
    else:
        print("skipped ThinkingBox-Bench: FORKYARD_THINKINGBOX_DATA must name a checkout of thinkingbox-data")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else SEED, Path(scratch)))
