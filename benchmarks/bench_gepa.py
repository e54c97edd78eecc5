"""`improve --method instructions` beside gepa's own loop: the gain of each, and the agent's tokens that it took.

It needs `pip install gepa==0.1.4`, and a designer in FORKYARD_DESIGNER, with FORKYARD_DESIGNER_URL for a compatible
server. FORKYARD_GEPA_DESIGNER gives gepa's side another name for it. Its arguments are a world, and a folder
that keeps the work.

Both loops get 20 tasks to learn from and 20 set aside, and gepa gets 300 metric calls. Tokens are the agent's, without
the test split or gepa's repeated episodes.
"""

import asyncio
import json
import os
import sys
import tempfile
from pathlib import Path

from forkyard import Change, ModelSettings, Plan
from forkyard.core.messages import Message
from forkyard.experiment.opening import open_experiment
from forkyard.improve.loop import improve
from forkyard.improve.screening import stored_probes
from forkyard.improve.trajectories import trajectory
from forkyard.rollout.store import episodes_of
from forkyard.scores.comparison import pairing_of

MODEL = ModelSettings(name="hf/ibm-granite/granite-4.0-350m", temperature=0, max_tokens=48)
PLAN = Plan(world=sys.argv[1] if sys.argv[1:] else "orders", split="train", model=MODEL, k=1, max_steps=5)
TRAINING_TASKS = 40
METRIC_CALLS = 300  # the middle of the 100 to 500 that gepa's README says it needs


def tokens(played):
    """Of episodes or probes: the agent's input, cached or not, and its output."""
    return sum(one.usage["agent"].input + one.usage["agent"].output for one in played if "agent" in one.usage)


class Adapter:
    """gepa's one component is the instructions: it edits one at a time, so 13 descriptions would use up its budget.

    Sampling is greedy, so an episode that it asks for twice is played and counted once.
    """

    propose_new_texts = None

    def __init__(self, experiment, instructions):
        self.experiment, self.instructions, self.loop = experiment, instructions, asyncio.get_running_loop()
        self.played, self.repeated, self.curve = {}, 0, []

    def wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    def change(self, candidate):
        if candidate["instructions"] == self.instructions:
            return self.experiment.baseline
        return Change(
            layers=({"rewrite": {"replace": [{"old": self.instructions, "new": candidate["instructions"]}]}},)
        )

    async def play(self, change, batch):
        ids = [task.id for task in self.experiment.tasks]
        async with self.experiment.open_run(f"candidates/{change.folder}", change, ids) as run:
            await run.play(job for job in run.missing() if job[0] in batch)
            return [run.store.get(task.id, 0) for task in batch]

    def evaluate(self, batch, candidate, capture_traces=False):
        from gepa import EvaluationBatch

        change = self.change(candidate)
        episodes = self.wait(self.play(change, batch))
        for episode in episodes:
            assert not episode.error and episode.messages[0].content == candidate["instructions"], episode
            self.repeated += tokens([episode]) if (change.folder, episode.task) in self.played else 0
            self.played[change.folder, episode.task] = episode
        scores = [float(episode.outcome == "pass") for episode in episodes]
        return EvaluationBatch([e.outcome for e in episodes], scores, list(zip(batch, episodes, strict=True)))

    def make_reflective_dataset(self, candidate, eval_batch, components_to_update):
        """With the solution too, since `improve` makes its repairs from that."""
        records = [
            {
                "Inputs": {
                    "Assistant's model": MODEL.name,
                    "Tools": "\n".join(json.dumps(tool.model_dump()) for tool in episode.tools),
                    "Request": task.query,
                },
                "Generated Outputs": trajectory(episode, reason=False),
                "Feedback": "It passed."
                if episode.outcome == "pass"
                else f"It failed: {episode.verdict.reason}\nThese calls pass: "
                + ", ".join(f"{call.tool} {json.dumps(call.arguments)}" for call in task.solution)
                + "".join(f"\nThe reply must say: {fact}" for fact in task.says),
            }
            for task, episode in eval_batch.trajectories
        ]
        return {"instructions": records}

    def reflect(self, prompt):
        return self.wait(self.experiment.designer.reply([Message(role="user", content=prompt)]))

    def on_valset_evaluated(self, event):
        self.curve.append((event["average_score"], tokens(self.played.values()), len(self.played)))


async def theirs(plan, folder, designer):
    import gepa

    async with open_experiment(plan, folder) as experiment:
        await experiment.add_designer(designer)
        train, validation, test = experiment.splits
        async with experiment.world.open(train[0], 0) as instance:
            adapter = Adapter(experiment, instance.briefing.instructions)
        result = await asyncio.to_thread(
            gepa.optimize,
            {"instructions": adapter.instructions},
            train,
            validation,
            adapter,
            reflection_lm=adapter.reflect,
            max_metric_calls=METRIC_CALLS,
            callbacks=[adapter],
        )
        tested = await experiment.run_split("test", adapter.change(result.best_candidate), test)
    for number, (score, spent, episodes) in enumerate(adapter.curve):
        best = " (its best)" * (number == result.best_idx)
        print(f"gepa, candidate {number}{best}: {score:.0%} set aside, after {spent:,} tokens in {episodes} episodes")
    total = tokens(adapter.played.values())
    print(f"gepa in all: {total:,} tokens in {len(adapter.played)} episodes; repeats would add {adapter.repeated:,}")
    return tested, adapter.curve[result.best_idx][1], total


async def ours(plan, folder, designer):
    result = await improve(plan, folder, ["instructions"], designer)
    parts = {"probes": stored_probes(folder)}
    for split in ("learning", "set-aside"):
        parts |= {f"{split}/{run.name}": list(episodes_of(run)) for run in sorted(folder.glob(f"{split}/*"))}
    for name, played in parts.items():
        print(f"improve, {name}: {tokens(played):,} tokens in {len(played)}")
    print("improve:", result.steps[0])
    before = folder / "test/bare"
    after = next((run for run in before.parent.iterdir() if run != before), before)
    return before, after, sum(map(tokens, parts.values()))


def compared(name, before, after):
    gain = pairing_of(before, after).shift
    low, high = gain.interval
    each = tokens(episodes_of(after)) / gain.tasks
    print(
        f"{name}: {gain.before:.1%} to {gain.after:.1%} ({low:+.1%} to {high:+.1%}), at {each:,.0f} tokens an episode"
    )


async def main(folder, name):
    def designer(name):
        return ModelSettings(name=name, base_url=os.environ.get("FORKYARD_DESIGNER_URL"))

    async with open_experiment(PLAN, folder / "gepa") as experiment:
        ids = tuple(task.id for task in experiment.tasks[:TRAINING_TASKS])
    plan = PLAN.model_copy(update={"split": None, "tasks": ids})
    by_gepa, at_best, total = await theirs(
        plan, folder / "gepa", designer(os.environ.get("FORKYARD_GEPA_DESIGNER", name))
    )
    before, by_improve, spent = await ours(plan, folder / "improve", designer(name))
    compared("Test split, gepa", before, by_gepa)
    compared("Test split, improve", before, by_improve)
    compared("From gepa to improve", by_gepa, by_improve)
    print(
        f"improve took {spent:,} tokens: {spent / total:.2f} of gepa's, and {spent / at_best:.2f} of those to its best"
    )


if __name__ == "__main__":
    if "FORKYARD_DESIGNER" not in os.environ:
        print("skipped: it needs gepa, and a designer model in FORKYARD_DESIGNER")
        sys.exit()
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(sys.argv[2] if sys.argv[2:] else scratch).resolve(), os.environ["FORKYARD_DESIGNER"]))
