"""Plain GRPO beside GRPO with forked starts, and with repairs too, at equal numbers of sampled tokens.

    python benchmarks/compare_forks.py OUT SEED

The tasks are the two kinds of `orders` that SmolLM2-135M-Instruct rarely passes. The same command resumes.

They are `ship` and `refuse`, and each test task is played 4 times. The manual's figures are at 20,000 to 26,000 sampled
tokens, and with repairs at 10,000 to 13,000. All of the last arm's gain comes from the repairs, of one attempt at each
task, since no group was forked after them. Without repairs the model never refuses.
"""

import asyncio
import sys
from pathlib import Path

from forkyard import Plan, compare, evaluate, open_world, report, run_recipe
from forkyard.rollout.store import episodes_of
from forkyard.train.recipes.recipe import Recipe

START = "hf/HuggingFaceTB/SmolLM2-135M-Instruct"
KINDS = {"ship", "refuse"}
MARKS = (10_000, 20_000)  # sampled tokens, at which each arm is measured
RATE = 2e-4
GRPO = {"steps": 1000, "groups": 4, "group_size": 8, "learning_rate": RATE, "max_refills": 116}


class Comparison:
    def __init__(self, out: Path, seed: int, train: list[str], test: list[str]) -> None:
        self.out, self.seed, self.train, self.test = out, seed, train, test

    async def play(self, model: str, name: str, tasks: list[str], k: int) -> Path:
        settings = {"name": model, "max_tokens": 24}
        plan = Plan(world="orders", model=settings, tasks=tasks, k=k, max_steps=4, seed=self.seed, concurrency=128)
        await evaluate(plan, self.out / name)
        return self.out / name

    async def learn(self, model: str, name: str, stage: dict[str, object]) -> tuple[str, int]:
        """The new model, and the tokens that were sampled for it."""
        shared = {"world": "orders", "max_steps": 4, "max_sequence": 512, "concurrency": 128, "lora": {}}
        settings = {"name": model, "max_tokens": 24}
        recipe = Recipe(**shared, model=settings, tasks=self.train, seed=self.seed, stages=[stage], evaluate=None)
        result = await run_recipe(recipe, self.out / name)
        return result.model, result.stages[0].counts.get("sampled_tokens", 0)

    async def arm(self, name: str, model: str, spent: int, forks: bool) -> None:
        for mark in MARKS:
            stage = GRPO | {"forks": forks, "until_tokens": max(mark - spent, 1)}
            model, more = await self.learn(model, f"{name}-{mark}", {"grpo": stage})
            spent += more
            run = await self.play(model, f"{name}-{mark}-test", self.test, k=4)
            print(f"{name}: {spent:,} tokens, pass@1 {report(run).pass_at_1:.1%}", flush=True)

    async def run(self) -> None:
        print(f"start: pass@1 {report(await self.play(START, 'start-test', self.test, k=4)).pass_at_1:.1%}", flush=True)
        first = await self.play(START, "first", self.train, k=1)
        stage = {"data": str(first), "repairs": True, "clean": True, "batch": 4, "learning_rate": RATE}
        mended, _ = await self.learn(START, "repairs", {"sft": stage})
        await self.arm("repairs", mended, sum(one.usage["agent"].output for one in episodes_of(first)), forks=True)
        await self.arm("plain", START, 0, forks=False)
        await self.arm("forks", START, 0, forks=True)
        for name in (f"{arm}-{mark}" for arm in ("repairs", "forks") for mark in MARKS):
            [pairing] = compare(self.out / f"plain-{MARKS[-1]}-test", self.out / f"{name}-test").comparisons
            print(f"{name} less plain-{MARKS[-1]}: {pairing.change:+.1%} {pairing.interval}")


async def main(out: Path, seed: int) -> None:
    async with open_world("orders") as world:
        hard = [task for task in world.tasks if KINDS & set(task.tags)]
    train, test = ([task.id for task in hard if task.split == split] for split in ("train", "test"))
    await Comparison(out, seed, train, test).run()


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), int(sys.argv[2])))
