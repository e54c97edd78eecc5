import pytest

from forkyard import BadInput
from forkyard.train.recipes.files import read_recipe
from forkyard.train.stages.sequence import stages_of

BASE = "world: orders\nmodel: hf/a/b\n"
GRPO = BASE + "stages: [grpo]\n"


def read(folder, text):
    (path := folder / "recipe.yaml").write_text(text)
    return read_recipe(path)


def test_a_recipe_reads_as_people_type_it(tmp_path):
    recipe = read(tmp_path, BASE + "recompute: yes\nstages:\n- sft:\n- grpo\n- grpo: {learning_rate: 2e-5}\nlora: {}")
    assert recipe.stage_names == ["1-sft", "2-grpo", "3-grpo"]
    assert [recipe.rate(stage.settings) for stage in recipe.stages] == [1e-4, 1e-4, 2e-5]
    assert recipe.recompute


def test_paths_are_found_beside_the_recipe(tmp_path):
    for name in ("shop/tasks.yaml", "orders/run.db", "base/config.json", "data/a.jsonl"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    recipe = read(
        tmp_path, "world: shop\nmodel: hf/base\nstages: [sft: {data: data/a.jsonl}]\nevaluate: {world: orders}"
    )
    assert (recipe.world, recipe.model.name) == (str(tmp_path / "shop"), f"hf/{tmp_path}/base")
    assert (recipe.stages[0].sft.data, recipe.evaluate.world) == (str(tmp_path / "data/a.jsonl"), "orders")
    options = read(tmp_path, GRPO + "options: {add_tasks: data/a.jsonl, split: data}").options
    assert options == {"add_tasks": str(tmp_path / "data/a.jsonl"), "split": "data"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("- a", "expected a recipe"),
        (GRPO + "format: 2", "format version 2"),
        (BASE + "stages: [grpo: {step: 3}]", "did you mean 'steps'"),
        (BASE + "stages:\n- grpo:\n  steps: 3", "indented below it"),
        (BASE + "stages: [grpo: {group_size: 1}]", "group_size"),
        (BASE + "stages: [grpo: {groups: 5, updates: 2}]", "5 groups cannot be split"),
        (GRPO.replace("hf/", "openai/"), "needs the weights"),
        (GRPO.replace("hf/a/b", "{name: hf/a/b, temperature: 0}"), "nothing to compare"),
        (GRPO + "pool: p.json\nsplit: train", "leave out split"),
        (GRPO + "cluster: {nodes: 2}", "needs `backend: verl`"),
        (GRPO + "backend: verl\ncluster: {nodes: 3, tensor_parallel: 5}", "24 GPUs cannot be split into sets of 5"),
        (GRPO + "backend: verl\ncluster: {nodes: 3}", "64 sequences cannot be shared equally by 24"),
    ],
)
def test_a_bad_recipe_is_named(tmp_path, text, cause):
    with pytest.raises(BadInput, match=f"recipe.yaml: .*{cause}"):
        read(tmp_path, text)


def test_a_processors_settings_reach_verl_as_hydra_reads_them(tmp_path):
    vision = "{image_mean: [0.5, 0.5], max_pixels: null, size: {longest_edge: 512}, mode: ''}"
    recipe = read(tmp_path, GRPO.replace("hf/a/b", f"{{name: hf/a/b, vision: {vision}}}") + "backend: verl")
    overrides = stages_of(recipe, tmp_path)[0].verl_command().overrides
    own = [word.removeprefix("++data.mm_processor_kwargs.") for word in overrides if "mm_processor" in word]
    assert own == ["image_mean=[0.5,0.5]", "max_pixels=null", "size.longest_edge=512", 'mode=""']


@pytest.mark.parametrize(("typed", "budget"), [("true", 16), ("True", 16), ("false", None), ("24", 24), ("null", None)])
def test_a_method_is_switched_on_by_a_word(tmp_path, typed, budget):
    (tmp_path / "r.yaml").write_text(f"{{world: orders, model: hf/m, stages: [grpo: {{balance: {typed}}}]}}")
    balance = read_recipe(tmp_path / "r.yaml").stages[0].settings.balance
    assert (balance and balance.budget) == budget
