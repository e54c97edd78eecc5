"""A GRPO step against TRL's GRPOTrainer, and its sampling against transformers' batched `generate`.

Both train a LoRA adapter on the same model, from the first prompts of the same `orders` tasks. An attempt is one reply,
since TRL's tool loop needs a template with tools, and the reward is the parity of its length.

A step is two groups of 8, on prompts of about 195 tokens, and the time of sampling includes the prompts. Three quarters
of a decoding pass is matrix multiplication, whose cost grows slowly with the batch, so throughput comes from playing
many attempts at once: with a shared prompt of 190 tokens, batches of 1, 8, 16, 32 and 64 give 17, 103, 165, 252 and 320
tokens a second.
"""

import asyncio
import tempfile
import time

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from forkyard import ModelSettings, open_world
from forkyard.models.batcher import Batcher
from forkyard.models.pretrained import load_codec
from forkyard.models.token_model import Request
from forkyard.train.backends.embedded.learner import Learner
from forkyard.train.backends.embedded.objective import advantages
from forkyard.train.data.samples import TrainingSample
from forkyard.train.recipes.methods import Grpo
from forkyard.train.recipes.recipe import Recipe

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GROUPS, SIZE, TOKENS, STEPS = 2, 8, 24, 4  # the first step warms up, and is not counted
STAGE = Grpo(groups=GROUPS, group_size=SIZE, learning_rate=1e-6)
CODEC = load_codec(SETTINGS := ModelSettings(name=f"hf/{MODEL}"))


async def first_prompts() -> list[list[int]]:
    prompts = []
    async with open_world("orders") as world:
        for task in world.tasks[: GROUPS * STEPS]:
            async with world.open(task, 0) as instance:
                prompts.append(CODEC.prompt(instance.briefing.messages(), instance.briefing.tools).ids)
    return prompts


async def ours(prompts: list[list[int]]) -> tuple[float, float, int]:
    learner = Learner(SETTINGS, Recipe(world="", model=f"hf/{MODEL}", stages=["grpo"], lora={}), STAGE)
    batcher, steps = Batcher(learner.network), []
    for step in range(STEPS):
        started, samples = time.perf_counter(), []
        asked = [prompt for prompt in prompts[step * GROUPS :][:GROUPS] for _ in range(SIZE)]
        requests = [Request(ids, TOKENS, 1, 1, None, CODEC.stops, step * 1000 + n) for n, ids in enumerate(asked)]
        replies = await asyncio.gather(*map(batcher.sample, requests))
        sampling = time.perf_counter() - started
        for first in range(0, len(asked), SIZE):
            prompt, group = asked[first], replies[first : first + SIZE]
            for reply, advantage in zip(group, advantages([len(reply.ids) % 2 for reply in group]), strict=True):
                targets = list(range(len(prompt), len(prompt) + len(reply.ids)))
                samples.append(TrainingSample(prompt + reply.ids, targets, reply.logprobs, advantage))
        learner.reinforce(samples, STAGE)
        learner.step()
        batcher.forget()
        steps.append((time.perf_counter() - started, sampling, sum(len(reply.ids) for reply in replies)))
    batcher.close()
    return tuple(map(sum, zip(*steps[1:], strict=True)))


def trl(prompts: list[list[int]], folder: str) -> tuple[float, float, int]:
    ends, sampling, tokens = [], [], []

    class Clock(TrainerCallback):
        def on_step_end(self, *_: object, **__: object) -> None:
            ends.append(time.perf_counter())

    def reward(completion_ids: list[list[int]], **_: object) -> list[int]:
        tokens.append(sum(map(len, completion_ids)))
        return [len(ids) % 2 for ids in completion_ids]

    texts = [CODEC.tokenizer.decode(ids) for ids in prompts]
    assert [CODEC.tokenizer.encode(text) for text in texts] == prompts
    sizes = {"per_device_train_batch_size": GROUPS * SIZE, "num_generations": SIZE, "max_completion_length": TOKENS}
    fastest = {"use_cpu": True, "bf16": False, "activation_checkpointing": False, "save_strategy": "no"}
    quiet = {"disable_tqdm": True, "logging_strategy": "no"}
    config = GRPOConfig(folder, max_steps=STEPS, shuffle_dataset=False, **sizes, **fastest, **quiet)
    lora = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    data = Dataset.from_dict({"prompt": texts})
    trainer = GRPOTrainer(MODEL, reward, config, data, callbacks=[Clock()], peft_config=lora)
    generate = trainer._generate

    def timed(*arguments: object) -> object:
        started, result = time.perf_counter(), generate(*arguments)
        sampling.append(time.perf_counter() - started)
        return result

    trainer._generate = timed
    trainer.train()
    return ends[-1] - ends[0], sum(sampling[1:]), sum(tokens[1:])


def main() -> None:
    prompts = asyncio.run(first_prompts())
    with tempfile.TemporaryDirectory() as folder:
        results = {"Forkyard": asyncio.run(ours(prompts)), "TRL": trl(prompts, folder)}
    print(f"{GROUPS} groups of {SIZE}, prompts of about {len(prompts[0])} tokens, {torch.get_num_threads()} threads")
    for name, (whole, sampling, tokens) in results.items():
        parts = f"{sampling / (STEPS - 1):.1f} s sampling, at {tokens / sampling:.0f} tokens/s ({tokens} tokens)"
        print(f"{name}: {whole / (STEPS - 1):.1f} s a step, of which {parts}")
    (whole, sampling, _), (their_whole, their_sampling, _) = results.values()
    print(f"A step is {their_whole / whole:.1f} times as fast, and its sampling {their_sampling / sampling:.1f} times")


if __name__ == "__main__":
    main()
