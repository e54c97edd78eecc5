"""Guards from GPT-4o's airline episodes at tau-bench's even tasks, counted by replay on the odd ones.

FORKYARD_TAU names the checkout. With no argument it counts the guards in airline_guards.py. With a model's name and
its address, that model first writes new ones, through the improver's own prompts and checks.

The right writes that the guards stop are in tasks 19 and 23.
"""

import argparse
import asyncio
import os
import sys
import tempfile
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from forkyard import ModelSettings, Plan
from forkyard.experiment.experiment import Experiment
from forkyard.experiment.importing import import_run
from forkyard.experiment.opening import open_experiment
from forkyard.experiment.splits import TaskSplits
from forkyard.improve.evidence import Evidence, gather_evidence
from forkyard.improve.guards import GuardsImprover
from forkyard.improve.labelled_calls import attempt_calls, solution_calls
from forkyard.layers.code.guards import Guards

HALVES = {"even": range(0, 50, 2), "odd": range(1, 50, 2)}


@asynccontextmanager
async def imported(checkout: str, numbers: range, folder: Path) -> AsyncIterator[tuple[Experiment, Evidence]]:
    """It knows of no other task, so not even the check for leaks can tell the designer of one."""
    plan = Plan(world=f"tau:{checkout}", options={"domain": "airline"}, tasks=tuple(map(str, numbers)))
    await import_run([Path(checkout, "historical_trajectories/gpt-4o-airline.json")], plan, folder / "run", print)
    async with open_experiment(plan.model_copy(update={"agent": "idle"}), folder / "experiment") as experiment:
        experiment.splits = TaskSplits(list(experiment.tasks), [], [])
        yield experiment, await gather_evidence(experiment, folder / "run")


async def write(experiment: Experiment, evidence: Evidence, designer: ModelSettings) -> str:
    await experiment.add_designer(designer)
    async for change in GuardsImprover().propose(experiment, evidence):
        return str(change.layers[0]["guards"]["code"])
    sys.exit("no guard holds")


async def count(code: str, experiment: Experiment, evidence: Evidence) -> None:
    made, stopped, errors = Counter[str](), Counter[str](), 0
    tasks, tasks_stopped = set[str](), set[str]()
    async with Guards(code=code).running(()) as process:
        for one in [*attempt_calls(evidence), *await solution_calls(experiment)]:
            answers = (await process.check(one.call, one.history)).values()
            stops = any(answer.text for answer in answers)
            errors += any(answer.error for answer in answers)
            kinds = [f"right writes in a {one.source}", "right writes"] if one.writes else ["other right calls"]
            if one.edit:
                kinds = [f"wrong writes to {one.edit.kind}", "wrong writes"]
                tasks.add(one.task)
                tasks_stopped.update([one.task] * stops)
            made.update(kinds)
            stopped.update(kinds * stops)
    for kind in sorted(made, reverse=True):
        print(f"  {kind}: {stopped[kind]} of {made[kind]} stopped ({stopped[kind] / made[kind]:.0%})")
    print(f"  tasks with a wrong write: {len(tasks)}; with one that is stopped: {len(tasks_stopped)}")
    print(f"  calls at which a guard raises: {errors}")
    unrepaired = sum(not found.edits for found in evidence.explained.values())
    print(f"  failing attempts: {len(evidence.explained)}; left out for want of a repair: {unrepaired}")


async def main(checkout: str, options: argparse.Namespace, folder: Path) -> None:
    for half, numbers in HALVES.items():
        async with imported(checkout, numbers, folder / half) as (experiment, evidence):
            if half == "even" and options.designer_model:
                designer = ModelSettings(name=options.designer_model, base_url=options.designer_base_url)
                options.guards.write_text(await write(experiment, evidence, designer), encoding="utf-8")
            print(f"{half} tasks:")
            await count(options.guards.read_text(encoding="utf-8"), experiment, evidence)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--guards", type=Path, default=Path(__file__).with_name("airline_guards.py"))
    parser.add_argument("--designer-model")
    parser.add_argument("--designer-base-url")
    if not os.environ.get("FORKYARD_TAU"):
        print("skipped: FORKYARD_TAU names no checkout of tau-bench")
        sys.exit()
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(os.environ["FORKYARD_TAU"], parser.parse_args(), Path(scratch)))
