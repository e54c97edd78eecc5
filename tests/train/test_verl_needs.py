import pytest

from forkyard import BadInput
from forkyard.train.loading import load_recipe
from forkyard.train.needs import missing_software
from forkyard.train.recipes.recipe import Recipe
from forkyard.worlds.registry import open_world


def on_verl(model="hf/m", **cluster):
    stages = [{"grpo": {}}]
    return Recipe(world="orders", model=model, stages=stages, backend="verl", cluster={"gpus_per_node": 1, **cluster})


def test_verl_needs_flash_attention_unless_another_is_chosen(monkeypatch):
    monkeypatch.setattr("forkyard.train.needs.find_spec", lambda name: None)
    other = "+actor_rollout_ref.model.override_config.attn_implementation=sdpa"
    assert "flash_attn" in str(missing_software(on_verl()))
    assert "flash_attn" not in str(missing_software(on_verl(overrides=[other])))


async def test_image_settings_that_sglang_would_not_take_are_refused(tmp_path):
    recipe = on_verl({"name": "hf/m", "vision": {"max_pixels": 1000}}, engine="sglang")
    async with open_world("orders", {}) as world:
        loaded = await load_recipe(recipe, world, tmp_path)
        with pytest.raises(BadInput, match="no settings for images"):
            await loaded.tokenise(recipe.model.name)
