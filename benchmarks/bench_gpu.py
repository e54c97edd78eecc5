"""Sampling on a GPU against transformers' batched `generate`, and the time and memory of a GRPO update.

The networks have the shapes of Qwen3 models and random weights, so nothing is downloaded and nothing is learnt.
"""

import asyncio
import random
import tempfile
import time

import torch
from transformers import AutoModelForCausalLM, Qwen3Config

from forkyard import ModelSettings
from forkyard.models.batcher import Batcher
from forkyard.models.token_model import Request
from forkyard.train.backends.embedded.learner import Learner
from forkyard.train.data.samples import TrainingSample
from forkyard.train.recipes.methods import Grpo
from forkyard.train.recipes.recipe import Recipe

GROUPS, SIZE, SHARED, OWN, TOKENS = 8, 8, 768, 256, 128  # a prompt is shared tokens, and then its group's own
SHAPES = {
    "0.6B": {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28, "num_attention_heads": 16},
    "4B": {"hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36, "num_attention_heads": 32},
}
SETTINGS = {"LoRA": {"lora": {}}, "all parameters": {}, "all parameters, recompute": {"recompute": True}}
rng = random.Random(0)


def prompts() -> list[list[int]]:
    shared = rng.choices(range(1000), k=SHARED)
    return [shared + rng.choices(range(1000), k=OWN) for _ in range(GROUPS)] * SIZE


def clock() -> float:
    torch.cuda.synchronize()
    return time.perf_counter()


async def sample(network: torch.nn.Module, tokens: int) -> list[TrainingSample]:
    batcher, asked = Batcher(network), prompts()
    requests = [Request(ids, tokens, 1, 1, None, (), seed) for seed, ids in enumerate(asked)]
    replies = await asyncio.gather(*map(batcher.sample, requests))
    batcher.close()
    targets = list(range(SHARED + OWN, SHARED + OWN + tokens))
    return [
        TrainingSample(ids + reply.ids, targets, reply.logprobs, rng.gauss(0, 1))
        for ids, reply in zip(asked, replies, strict=True)
    ]


def generate(network: torch.nn.Module, tokens: int) -> None:
    ids = torch.tensor(prompts(), device=network.device)
    network.generate(ids, attention_mask=torch.ones_like(ids), do_sample=True, top_k=0, max_new_tokens=tokens)


async def measure(folder: str, settings: dict[str, object]) -> str:
    model = ModelSettings(name=f"hf/{folder}")
    learner = Learner(model, Recipe(world="", model=model, stages=["grpo"], **settings), stage := Grpo())
    learner.reinforce(await sample(learner.network, 2), stage)  # to warm up, and make the optimiser's state
    learner.step()
    torch.cuda.reset_peak_memory_stats()
    started, samples, sampled = clock(), await sample(learner.network, TOKENS), clock()
    figures = learner.reinforce(samples, stage) | learner.step()
    updated, peak = clock(), torch.cuda.max_memory_allocated() / 2**30
    line = f"sampling {sampled - started:.1f} s, update {updated - sampled:.1f} s, peak {peak:.1f} GiB"
    line += f", ratio_error {figures['ratio_error']:.3f}"
    if not learner.adapted:  # for which `generate` may not fit beside the optimiser
        return line
    generate(learner.network, 2)
    before, _, after = clock(), generate(learner.network, TOKENS), clock()
    return f"{line}; generate takes {after - before:.1f} s, {(after - before) / (sampled - started):.1f} times as long"


def main() -> None:
    if not torch.cuda.is_available():
        print("Skipped: it needs a CUDA GPU")
        return
    print(f"{torch.cuda.get_device_name()}: {GROUPS} groups of {SIZE}, {SHARED + OWN} tokens in and {TOKENS} out")
    for name, shape in SHAPES.items():
        config = Qwen3Config(num_key_value_heads=8, head_dim=128, tie_word_embeddings=True, **shape)
        with tempfile.TemporaryDirectory() as folder:
            with torch.device("cuda"):
                AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
            for label, settings in SETTINGS.items():
                try:
                    print(f"{name}, {label}: {asyncio.run(measure(folder, settings))}")
                except torch.OutOfMemoryError:
                    print(f"{name}, {label}: out of memory")


if __name__ == "__main__":
    main()
