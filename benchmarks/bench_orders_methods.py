"""Reranking, on-policy distillation and balanced rollouts, with SmolLM2's real rollouts on `orders`.

It runs the `forkyard` command, and takes about half an hour on two cores. A folder as its argument keeps the work.

The value model is the same 135M with LoRA, and learns from 480 episodes on the 120 training tasks.

Distillation takes twelve steps of 32 rollouts with the teacher as the only signal, and is measured on 60 tasks with 4
attempts each. Each sampler draws from the same 16 stored attempts at each training task. Balancing costs more than
refilling for a group with any contrast, since it spends its whole budget on the 40 tasks that have none, and less for
an even group if it may stop early.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from common import FORKYARD

from forkyard.rollout.store import read_run
from forkyard.train.recipes.methods import Grpo
from forkyard.train.rl.balance import play_group

STUDENT, TEACHER = (f"hf/HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M"))
RECIPE = {"world": "orders", "model": {"name": STUDENT, "max_tokens": 24}, "max_steps": 4, "max_sequence": 512}
RECIPE |= {"concurrency": 128, "lora": {"rank": 16}}


def forkyard(*arguments):
    command = [FORKYARD, *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def train(out, stage, k):
    (recipe := out.with_suffix(".yaml")).write_text(json.dumps(RECIPE | {"stages": [stage], "evaluate": {"k": k}}))
    return forkyard("train", recipe, "--out", out)["stages"][0]


async def costs(run):
    """Each sampler draws from the same stored attempts, in their order."""
    with read_run(run) as store:
        pools = [[store.get(task.id, n) for n in range(16)] for task in store.manifest.tasks]
    samplers = {"refill": Grpo()} | {f"balanced, stride {n}": Grpo(balance={"stride": n}) for n in (16, 8, 4)}
    for name, stage in samplers.items():
        played, passes = 0, []
        for pool in pools:

            async def draw(numbers, pool=pool):
                return [pool[n] for n in numbers]

            group, drawn = await play_group(draw, stage)
            played += len(drawn)
            passes.append(sum(episode.outcome == "pass" for episode in group))
        mixed, even = sum(0 < n < 8 for n in passes), sum(3 <= n <= 5 for n in passes)
        print(
            f"{name}: {played} rollouts on {len(pools)} tasks; {mixed} groups with contrast, at {played / mixed:.1f} "
            f"each; {even} with 3 to 5 passes, at {played / even:.1f} each"
        )


def main(folder):
    limits = ["--max-steps", 4, "--max-tokens", 24, "--concurrency", 128]
    forkyard("eval", "orders", "--model", STUDENT, "--split", "train", "-k", 16, *limits, "--out", folder / "played")
    asyncio.run(costs(folder / "played"))
    value = {"data": str(folder / "played"), "limit": 480, "batch": 8, "learning_rate": 5e-4}
    found = train(folder / "value", {"value": value}, k=8)["reranking"]
    print("Reranking:", {key: found[key] for key in ("n", "picked", "random", "best", "interval")}, len(found["tasks"]))
    teacher = {"model": TEACHER, "alone": True}
    grpo = {"steps": 12, "groups": 8, "group_size": 4, "learning_rate": 2e-4, "teacher": teacher}
    found = train(folder / "distilled", {"grpo": grpo}, k=4)
    print("Divergence:", found["divergence"])
    print("pass@1:", {key: found["gain"][key] for key in ("before", "after", "interval")})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch).resolve())
