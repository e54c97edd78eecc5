"""The estimate of memory, for a model of which there is only a configuration and a tokenizer."""

import pytest
import tiny
from support import write_world
from transformers import Qwen3Config

from forkyard import BadInput, run_recipe
from forkyard.models.token_tree import cache_bytes
from forkyard.train.memory.device import Device
from forkyard.train.memory.shape import shape_of
from forkyard.train.preview import preview
from forkyard.train.recipes.recipe import Recipe


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """With the sizes of Qwen3-8B."""
    folder = tmp_path_factory.mktemp("large")
    sizes = {"hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 36, "vocab_size": 151936}
    Qwen3Config(**sizes, num_attention_heads=32, num_key_value_heads=8).save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return f"hf/{folder}"


def recipe(model, **changes):
    return Recipe(world="orders", tasks=["cancel-ada"], model=model, stages=["grpo"], evaluate=None, **changes)


def test_the_parameters_are_counted_without_the_weights(large):
    assert shape_of(large).parameters == 8_190_735_360


async def test_all_parameters_do_not_fit_one_card_and_the_dry_run_says_what_would(large, tmp_path):
    found = await preview(recipe(large), tmp_path, gpu_gb=80)
    assert found.fits is False and found.memory_gb > 16 * 8.19
    assert any(line.endswith("It would fit with `lora: {}`") for line in found.missing)


@pytest.mark.parametrize("card", [40, 80])
async def test_an_adapter_is_fitted_to_the_card(large, tmp_path, card):
    found = await preview(recipe(large, lora={}), tmp_path, gpu_gb=card)
    assert found.fits and 2 * 8.19 < found.memory_gb <= 0.9 * card


async def test_the_advice_works(large, tmp_path):
    [advice] = [line for line in (await preview(recipe(large), tmp_path, gpu_gb=27)).missing if "memory" in line]
    tokens = int(advice.partition("`lora: {}` and `max_sequence: ")[2].rstrip("`"))
    assert (await preview(recipe(large, lora={}, max_sequence=tokens), tmp_path, gpu_gb=27)).fits
    assert not (await preview(recipe(large, lora={}, max_sequence=2 * tokens), tmp_path, gpu_gb=27)).fits


async def test_the_advice_leaves_room_for_the_prompt(large, tmp_path):
    world = write_world(tmp_path / "world", policy="x " * 1200)
    long = Recipe(world=str(world), model=large, stages=["grpo"], evaluate=None)
    assert any("Take a smaller model" in line for line in (await preview(long, tmp_path / "out", gpu_gb=24)).missing)


async def test_training_is_refused_before_any_weights_are_read(large, tmp_path, monkeypatch):
    monkeypatch.setattr(Device, "here", lambda: Device.gpu_of(12))
    with pytest.raises(BadInput, match=r"1-grpo needs about 1\d\d\.\d GB, and the GPU has room for 10.8 GB. Take a"):
        await run_recipe(recipe(large), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_cache_grows_with_the_card():
    per_token = 2 * 2 * 1024 * 36
    assert cache_bytes(60 * 10**9, is_gpu=True) // per_token > 150_000
