"""Sampling and training on a CUDA GPU, against float32 on the CPU."""

import asyncio
import gc
import random

import pytest
import tiny
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from forkyard import BadInput, ModelSettings, run_recipe
from forkyard.core.errors import ForkyardError
from forkyard.models.batcher import Batcher
from forkyard.models.local import load_network
from forkyard.models.token_model import Request
from forkyard.train.backends.embedded.learner import Learner
from forkyard.train.data.samples import TrainingSample
from forkyard.train.journal import MAX_RATIO_ERROR, read_log
from forkyard.train.preview import preview
from forkyard.train.recipes.files import read_recipe
from forkyard.train.recipes.methods import Grpo
from forkyard.train.recipes.recipe import Recipe

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


class Stop(Exception):
    pass


async def sampled(network):
    """Three groups of four, whose prompts start alike."""
    rng, batcher = random.Random(0), Batcher(network)
    opening = rng.choices(range(2, 250), k=37)
    prompts = [opening + rng.choices(range(2, 250), k=length) for length in (3, 10, 21)] * 4
    requests = [Request(prompt, 5 + n, 1, 0.9, 50, (), n) for n, prompt in enumerate(prompts)]
    try:
        replies = await asyncio.gather(*map(batcher.sample, requests))
    finally:
        batcher.close()
    return [
        TrainingSample(prompt + reply.ids, [len(prompt) + n for n in range(len(reply.ids))], reply.logprobs)
        for prompt, reply in zip(prompts, replies, strict=True)
    ]


def plain_logprobs(network, sample):
    logprobs = network(input_ids=torch.tensor([sample.ids])).logits[0].log_softmax(1)
    return torch.stack([logprobs[position - 1, sample.ids[position]] for position in sample.targets])


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-4), (None, 0.05)], ids=["float32", "bfloat16"])
@pytest.mark.parametrize("recompute", [None, True])
@pytest.mark.parametrize("config", [{"kind": "qwen3", "head_dim": 64}, {"kind": "mistral", "sliding_window": 16}])
async def test_probabilities_and_gradients_equal_the_cpus(tmp_path, config, recompute, bf16, tolerance):
    model = ModelSettings(name=f"hf/{tiny.save_model(tmp_path, initializer_range=0.1, **config)}")
    recipe = Recipe(world="w", model=model, stages=["grpo"], bf16=bf16, recompute=recompute)
    learner, reference = Learner(model, recipe, Grpo()), AutoModelForCausalLM.from_pretrained(tmp_path)
    assert learner.network.device.type == "cuda"
    learner.imitate(samples := await sampled(learner.network))
    exact = torch.cat([plain_logprobs(reference, sample) for sample in samples])
    (-exact.mean()).backward()
    assert [value for sample in samples for value in sample.logprobs] == pytest.approx(exact.tolist(), abs=tolerance)
    ours, theirs = (torch.cat([w.grad.flatten().cpu() for w in n.parameters()]) for n in (learner.network, reference))
    assert (ours - theirs).norm() / theirs.norm() < tolerance


@pytest.mark.parametrize("lora", [None, {"rank": 4}])
async def test_a_stage_resumes_and_leaves_a_float32_model(make_recipe, coin, tmp_path, lora):
    def stop(label, done, total, remark):
        if (label, done) == ("1-grpo", 3):
            raise Stop

    stage = {"steps": 5, "kl": 0.1, "learning_rate": 1e-4}
    recipe, out = make_recipe(stage, lora=lora, save_every=2, evaluate={"k": 2}), tmp_path / "out"
    with pytest.raises(Stop):
        await run_recipe(recipe, out, stop)
    before = read_log(out / "1-grpo")
    assert (await run_recipe(recipe, out)).complete
    log = read_log(out / "1-grpo")
    assert log[:2] == before[:2] and [entry["step"] for entry in log] == [1, 2, 3, 4, 5]
    assert log[2]["grad_norm"] == pytest.approx(before[2]["grad_norm"], rel=0.01)
    assert max(entry["ratio_error"] for entry in log) < MAX_RATIO_ERROR
    start, end = (load_file(folder / "model.safetensors") for folder in (coin, out / "model"))
    assert {weight.dtype for weight in end.values()} == {torch.float32}
    assert not torch.equal(start[name := "model.layers.0.mlp.up_proj.weight"], end[name])


@pytest.fixture
def leave_free():
    """Let this process take only so many more MiB."""

    def leave(mib):
        gc.collect()
        torch.cuda.empty_cache()
        allowed = torch.cuda.memory_reserved() + mib * 2**20
        torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])

    yield leave
    torch.cuda.set_per_process_memory_fraction(1.0)


async def test_a_lack_of_memory_is_named(make_recipe, coin, tmp_path, leave_free):
    model = f"hf/{tiny.save_model(tmp_path / 'wide', intermediate_size=1 << 19)}"  # 384 MiB
    recipe = make_recipe(model=model, stages=[{"sft": {"data": str(coin.parents[1] / "data.jsonl")}}])
    leave_free(100)
    with pytest.raises(BadInput, match=r"takes 0.4 GiB in float32, more than the GPU has free"):
        load_network(ModelSettings(name=model))
    leave_free(600)
    with pytest.raises(ForkyardError, match="1-sft: the GPU ran out of memory"):  # a limit that the estimate cannot see
        await run_recipe(recipe, tmp_path / "out")


def test_running_out_of_memory_shrinks_the_pack(tmp_path, leave_free):
    model = ModelSettings(name=f"hf/{tiny.save_model(tmp_path, intermediate_size=1 << 15)}")  # 1 MiB a token
    learner = Learner(model, Recipe(world="w", model=model, stages=["grpo"], bf16=False), Grpo())
    samples = [TrainingSample([2] * 10 + [n] * 100, list(range(10, 110))) for n in range(3, 19)]
    learner.imitate(samples)
    whole = torch.cat([weight.grad.flatten().cpu() for weight in learner.trained.values()])
    learner.network.zero_grad()
    leave_free(600)
    learner.imitate(samples)
    in_parts = torch.cat([weight.grad.flatten().cpu() for weight in learner.trained.values()])
    assert learner.fitter.largest < 1000 and (whole - in_parts).norm() / whole.norm() < 1e-4


async def test_the_whole_path_from_a_bfloat16_model_to_a_bfloat16_model(make_recipe, coin, tmp_path):
    start = tmp_path / "start"
    AutoModelForCausalLM.from_pretrained(coin, dtype=torch.bfloat16).save_pretrained(start)
    tiny.tokenizer().save_pretrained(start)
    stages = [{"sft": {"data": str(coin.parents[1] / "data.jsonl")}}, {"grpo": {"steps": 2, "groups": 2, "kl": 0.1}}]
    model = {"name": f"hf/{start}", "max_tokens": 3}
    recipe = make_recipe(model=model, stages=stages, lora={"rank": 4}, evaluate={"k": 2})
    assert (await preview(read_recipe(recipe), tmp_path / "out")).fits
    result = await run_recipe(recipe, tmp_path / "out")
    assert result.complete and [stage.steps for stage in result.stages] == [1, 2]
    before, after = (load_file(folder / "model.safetensors") for folder in (start, tmp_path / "out/model"))
    assert {weight.dtype for weight in after.values()} == {torch.bfloat16}
    assert not torch.equal(before[name := "model.layers.0.mlp.up_proj.weight"], after[name])


def test_a_stage_takes_the_memory_of_the_one_before(tmp_path, leave_free):
    model = ModelSettings(name=f"hf/{tiny.save_model(tmp_path, intermediate_size=1 << 19)}")
    leave_free(600)
    for _ in range(3):
        assert Learner(model, Recipe(world="w", model=model, stages=["grpo"]), Grpo()).network.device.type == "cuda"
