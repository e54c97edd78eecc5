"""A whole run of a local model, against the same command of another checkout, and the run's ratio check.

FORKYARD_BASELINE names the other checkout's `forkyard` program. Arguments replace the run's options.

The run is `eval orders --split test` of granite-4.0-350m. On an AMD processor, about half of it is float32 matrix
products, and the trainer's `ratio_error` is 3e-6.
"""

import os
import resource
import sys
import tempfile
from pathlib import Path

from common import FORKYARD, measure

from forkyard.models.codec import sequence
from forkyard.rollout.store import read_run
from forkyard.train.backends.embedded.learner import Learner
from forkyard.train.data.samples import TrainingSample
from forkyard.train.journal import MAX_RATIO_ERROR
from forkyard.train.recipes.methods import Grpo
from forkyard.train.recipes.recipe import Recipe

OPTIONS = ["--split", "test", "--model", "hf/ibm-granite/granite-4.0-350m"]
CHECKED = 8  # episodes, whose last replies go through the trainer


def play(label: str, program: str, out: Path) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    cost = measure(program, "eval", "orders", *sys.argv[1:] or OPTIONS, "--out", out)
    processor = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    with read_run(out) as store:
        episodes = list(store.episodes())
    tokens = sum(len(message.tokens.sampled) for one in episodes for message in one.messages if message.tokens)
    print(
        f"{label}: {cost.seconds:.1f} s, {processor:.1f} CPU-seconds, peak {cost.peak_mib:.0f} MiB; "
        f"{sum(one.outcome == 'pass' for one in episodes)} of {len(episodes)} passed, {tokens} tokens sampled"
    )
    return cost.seconds


def ratio_error(run: Path) -> float:
    """How far the trainer's probabilities are from the sampler's, as the first step of GRPO measures it."""
    with read_run(run) as store:
        model, episodes = store.manifest.plan.models["agent"], list(store.episodes())
    samples = []
    for episode in episodes[:: max(1, len(episodes) // CHECKED)][:CHECKED]:
        last = max(number for number, message in enumerate(episode.messages) if message.tokens)
        ids, reply = sequence(episode.messages[: last + 1]), episode.messages[last].tokens
        samples.append(TrainingSample(ids, list(range(len(ids) - len(reply.sampled), len(ids))), reply.logprobs))
    learner = Learner(model, Recipe(world="orders", model=model, stages=["grpo"], lora={}), stage := Grpo())
    return learner.reinforce(samples, stage)["ratio_error"]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        ours = play("This checkout", FORKYARD, Path(folder, "ours"))
        if baseline := os.environ.get("FORKYARD_BASELINE"):
            print(f"{play('The baseline', baseline, Path(folder, 'theirs')) / ours:.2f} times as fast")
        else:
            print("No comparison: FORKYARD_BASELINE names no other `forkyard`")
        error = ratio_error(Path(folder, "ours"))
    print(f"ratio_error {error:.1e}, of at most {MAX_RATIO_ERROR}")
    sys.exit(not error <= MAX_RATIO_ERROR)


if __name__ == "__main__":
    main()
