import json
import shutil
import subprocess
from pathlib import Path

import pytest
import tiny
import torch
from safetensors.torch import load_file
from support import FORKYARD, eventually, forkyard
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from forkyard import AttemptError, BadInput, run_recipe
from forkyard.core.errors import CheckFailed
from forkyard.models import batcher
from forkyard.rollout.store import read_run
from forkyard.train.journal import read_log

RECIPES = Path(__file__).parents[2] / "recipes"
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


class Stop(Exception):
    pass


def stop_at(step):
    def progress(label, done, total, remark):
        if label == "1-grpo" and done == step:
            raise Stop

    return progress


def weights(out):
    return torch.cat([tensor.flatten() for tensor in load_file(out / "model" / "model.safetensors").values()])


@pytest.mark.slow
def test_grpo_raises_the_held_out_pass_rate(make_recipe, tmp_path):
    recipe = make_recipe({"steps": 30, "learning_rate": 2e-3}, evaluate={"k": 16}, log_with=["tensorboard"])
    result = json.loads(forkyard("train", recipe, "--out", out := tmp_path / "out", "--json", env=ONE_THREAD).stdout)
    gain, (stage,) = result["gain"], result["stages"]
    assert (gain["tasks"], gain["k"], result["model"]) == (3, 16, f"hf/{out}/model")
    assert gain["before"] < 0.7 < 0.85 < gain["after"]
    assert "no contrast" in stage["stopped"] and 0 < stage["steps"] < 30
    assert stage["counts"]["groups_drawn"] > stage["counts"]["groups_usable"]
    steps = [entry for entry in read_log(out / "1-grpo") if "step" in entry]
    assert max(entry["ratio_error"] for entry in steps) < 1e-4  # so the sampler never used stale weights
    events = EventAccumulator(str(out / "1-grpo" / "forkyard")).Reload().Scalars("reward")
    assert [event.value for event in events] == pytest.approx([entry["reward"] for entry in steps])
    with read_run(out / "1-grpo" / "rollouts") as store:
        assert {episode.task for episode in store.episodes()} == {"t0", "t1", "t2", "t3"}
    again = forkyard("train", recipe, "--out", out, env=ONE_THREAD).stdout
    assert "pass@16" in again and "Stopped early" in again


@pytest.mark.parametrize("lora", [None, {"rank": 4}])
async def test_a_resumed_stage_ends_where_an_unbroken_one_does(make_recipe, coin, tmp_path, lora):
    recipe = make_recipe({"steps": 5, "kl": 0.1, "updates": 2, "learning_rate": 1e-4}, lora=lora, save_every=2)
    await run_recipe(recipe, whole := tmp_path / "whole")
    with pytest.raises(Stop):
        await run_recipe(recipe, broken := tmp_path / "broken", stop_at(3))
    assert not (broken / "model").exists()
    await run_recipe(recipe, broken)
    logs = [[(e["step"], e["reward"], e["groups_drawn"]) for e in read_log(out / "1-grpo")] for out in (whole, broken)]
    assert logs[0] == logs[1] and len(logs[0]) == 5
    moved = (weights(whole) - weights(coin.parent)).norm()
    assert (weights(whole) - weights(broken)).norm() < moved / 20


@pytest.mark.slow
def test_a_killed_run_resumes(make_recipe, tmp_path):
    recipe, out = make_recipe({"steps": 40, "learning_rate": 1e-6}, save_every=1), tmp_path / "out"
    with subprocess.Popen([*FORKYARD, "train", recipe, "--out", out], stderr=subprocess.DEVNULL) as process:
        assert eventually((out / "1-grpo" / "checkpoint.pt").exists, 120)
        process.kill()
    forkyard("train", recipe, "--out", out, env=ONE_THREAD)
    assert [entry["step"] for entry in read_log(out / "1-grpo")] == list(range(1, 41))


async def test_another_recipes_folder_or_checkpoint_is_refused(make_recipe, tmp_path):
    for seed in (0, 1):
        with pytest.raises(Stop):
            await run_recipe(make_recipe(seed=seed, save_every=1), tmp_path / str(seed), stop_at(1))
    with pytest.raises(BadInput, match=r"different recipe(.|\n)*stages.1.grpo.groups: was 2, now 3"):
        await run_recipe(make_recipe({"groups": 3}), tmp_path / "0")
    shutil.copy(tmp_path / "1" / "1-grpo" / "checkpoint.pt", checkpoint := tmp_path / "0" / "1-grpo" / "checkpoint.pt")
    with pytest.raises(BadInput, match="checkpoint is from another recipe"):
        await run_recipe(make_recipe(), tmp_path / "0")
    checkpoint.write_bytes(checkpoint.read_bytes()[:999])
    with pytest.raises(BadInput, match="not a readable checkpoint"):
        await run_recipe(make_recipe(), tmp_path / "0")
    with pytest.raises(BadInput, match="the training tasks: changed"):
        await run_recipe(make_recipe(world=tiny.coin_world(tmp_path / "other", "order")), tmp_path / "0")
    with pytest.raises(BadInput, match="is in use"):
        await run_recipe(make_recipe(), tmp_path)


async def test_a_pool_without_contrast_stops_at_the_bound(make_recipe, tmp_path):
    recipe = make_recipe({"max_refills": 3}, world=tiny.coin_world(tmp_path / "hard", "never"))
    with pytest.raises(CheckFailed, match="no contrast: at step 1, 0 of 5 groups"):
        await run_recipe(recipe, tmp_path / "out")
    assert not (tmp_path / "out" / "model").exists()


async def test_errored_attempts_are_replaced_and_never_scored(make_recipe, tmp_path, endpoint):
    world, asked = tiny.coin_world(tmp_path / "talk", user="Say bye."), []

    def user(request):
        asked.append(request)
        return (500, {}, {}) if len(asked) % 7 == 0 else "<DONE>"

    endpoint.respond = user
    with pytest.raises(BadInput, match="give user_model"):
        await run_recipe(make_recipe(world=world), out := tmp_path / "out")
    recipe = make_recipe(world=world, retries=0, user_model={"name": "openai/u", "base_url": endpoint.url})
    counts = (await run_recipe(recipe, out)).stages[0].counts
    with read_run(out / "1-grpo" / "rollouts") as store:
        outcomes = [episode.outcome for episode in store.episodes()]
    assert counts["errors_replaced"] == outcomes.count("error") > 0
    assert counts["attempts"] == len(outcomes) - outcomes.count("error")
    assert counts["groups_drawn"] - counts["groups_in_error"] >= counts["groups_usable"] >= 6
    endpoint.respond = lambda request: (500, {}, {})
    with pytest.raises(AttemptError, match="stayed in error"):
        await run_recipe(recipe, tmp_path / "down")


async def test_a_sampler_that_disagrees_with_the_trainer_is_caught_before_the_first_step(
    make_recipe, tmp_path, monkeypatch
):
    draw = batcher._draw
    monkeypatch.setattr(batcher, "_draw", lambda logits, *rest: draw(logits / 2, *rest))
    with pytest.raises(CheckFailed, match="first importance ratio"):
        await run_recipe(make_recipe(), tmp_path / "out")
    assert not read_log(tmp_path / "out" / "1-grpo")


async def test_temperature_and_truncated_sampling_keep_the_ratio_at_one(make_recipe, coin, tmp_path):
    model = {"name": f"hf/{coin}", "max_tokens": 1, "temperature": 0.6, "top_p": 0.95, "top_k": 2}
    result = await run_recipe(make_recipe({"steps": 1}, model=model), tmp_path / "out")
    assert read_log(tmp_path / "out" / "1-grpo")[0]["ratio_error"] < 1e-4
    assert result.stages[0].counts["replies_cut_short"] == result.stages[0].counts["attempts"]


@pytest.mark.parametrize(
    ("changes", "pool", "cause"),
    [
        ({}, [{"id": "t0"}, {"id": "t5"}], "task t5 is in the test split"),
        ({}, [{"id": "t0", "digest": "old"}, {"id": "gone"}], "t0 has changed\n.*gone is not in the world"),
        ({"split": "test"}, None, "task t4 is in the test split"),
        ({"evaluate": {"tasks": ["t1"]}}, None, "task t1 is an evaluation task"),
        ({"max_sequence": 20}, None, r"over the budget of 19 tokens(.|\n)*task t0: \d+ tokens"),
        ({"agent": "nobody"}, None, "nobody"),
    ],
)
async def test_bad_input_is_named_before_any_work(make_recipe, tmp_path, changes, pool, cause):
    (tmp_path / "pool.json").write_text(json.dumps({"tasks": pool}))
    with pytest.raises(BadInput, match=cause):
        await run_recipe(make_recipe(**changes, **({"pool": "pool.json"} if pool else {})), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("asked", "said", "cause"),
    [
        (" task 5.", "Yes.", "line 1: task t5"),
        ("Be brief. Task 5. Go!", "Yes.", "line 1: task t5"),
        ("Hi.", "x" * 600, r"line 1: \d+ tokens"),
    ],
)
async def test_supervised_data_may_neither_leak_nor_overflow(make_recipe, tmp_path, asked, said, cause):
    messages = [{"role": "user", "content": asked}, {"role": "assistant", "content": said}]
    (tmp_path / "data.jsonl").write_text(json.dumps({"messages": messages}))
    with pytest.raises(BadInput, match=cause):
        await run_recipe(make_recipe(stages=[{"sft": {"data": "data.jsonl"}}], max_sequence=500), tmp_path / "out")


async def test_a_folder_resumes_after_clean_left_out_a_long_conversation(make_recipe, tmp_path):
    chats = [[{"role": "user", "content": "Hi."}, {"role": "assistant", "content": s}] for s in ("Yes.", "x" * 600)]
    (tmp_path / "data.jsonl").write_text("\n".join(json.dumps({"messages": chat}) for chat in chats))
    recipe = make_recipe(stages=[{"sft": {"data": "data.jsonl", "clean": True}}], max_sequence=500, evaluate=None)
    first = await run_recipe(recipe, tmp_path / "out")
    assert first.stages[0].counts["left_out_too_long"] == 1
    assert await run_recipe(recipe, tmp_path / "out") == first


async def test_solutions_a_run_and_its_export_teach_the_same(make_recipe, tmp_path):
    forkyard("eval", "orders", "--agent", "solution", "--out", tmp_path / "run")
    exported = forkyard("export", tmp_path / "run", "--format", "sft")
    assert len(exported.stdout.splitlines()) == 120 and "60 episodes of evaluation tasks" in exported.stderr
    (tmp_path / "data.jsonl").write_text(exported.stdout)
    losses = []
    for number, data in enumerate(["solutions", "run", "data.jsonl"]):
        recipe = make_recipe(world="orders", stages=[{"sft": {"data": data, "limit": 3}}])
        counts = (await run_recipe(recipe, tmp_path / str(number))).stages[0].counts
        assert (counts["conversations"], counts.get("left_out_held_out")) == (3, 60 if data == "run" else None)
        losses += [entry["loss"] for entry in read_log(tmp_path / str(number) / "1-sft")]
    assert losses == pytest.approx([losses[0]] * 3)


@pytest.mark.parametrize("recipe", sorted(RECIPES.glob("*.yaml")), ids=lambda path: path.stem)
def test_a_dry_run_needs_no_extra_and_writes_nothing(recipe, tmp_path):
    blocked = ["torch", "transformers", "peft", "accelerate", "verl", "huggingface_hub"]
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({blocked}))")
    if recipe.stem == "miniwob":  # a dry run plays each solution in a browser, so every page gets fewer seeds
        text = recipe.read_text().replace("options: {", "options: {seeds: 3, ")
        (recipe := tmp_path / recipe.name).write_text(text)
    done = forkyard("train", recipe, "--dry-run", "--json", cwd=tmp_path, env={"PYTHONPATH": str(tmp_path)})
    missing = "\n".join(json.loads(done.stdout)["missing"])
    assert "extra" in missing and "the files of hf/" in missing
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_the_orders_recipe_takes_a_few_steps(tmp_path):
    import yaml

    recipe = yaml.safe_load((RECIPES / "orders.yaml").read_text())
    recipe["stages"][1]["grpo"] |= {"steps": 2, "groups": 1}
    recipe["evaluate"] |= {"k": 2, "tasks": [task["id"] for task in orders_tasks() if task["split"] == "test"][:3]}
    (path := tmp_path / "orders.yaml").write_text(yaml.safe_dump(recipe))
    result = json.loads(forkyard("train", path, "--out", tmp_path / "out", "--json").stdout)
    assert [stage["gain"]["tasks"] for stage in result["stages"]] == [3, 3]
    log = read_log(tmp_path / "out" / "2-grpo")
    assert len(log) == 2 and all(entry["ratio_error"] < 1e-3 < entry["grad_norm"] for entry in log)


def orders_tasks():
    from forkyard.worlds.registry import BUNDLED

    return map(json.loads, (BUNDLED / "orders" / "tasks.jsonl").read_text().splitlines())


@pytest.mark.slow
async def test_a_pools_holdout_is_not_measured_on_the_samples_that_selected_it(make_recipe, coin, tmp_path):
    recipe = make_recipe({"steps": 1}, pool="pool.json", evaluate={"k": 8})
    settings = ["--model", f"hf/{coin}", "--max-tokens", 3, "--holdout", 0.5, "--out", tmp_path / "pool.json"]
    forkyard("select", tmp_path / "world", *settings, env=ONE_THREAD)
    assert (await run_recipe(recipe, tmp_path / "out")).gain.tasks == 2
    with read_run(tmp_path / "pool-probe") as probe, read_run(tmp_path / "out" / "0-start" / "eval") as start:
        assert probe.manifest.plan.seed != start.manifest.plan.seed


async def test_other_starting_weights_do_not_resume_a_folder(make_recipe, tmp_path):
    recipe = make_recipe(model=f"hf/{tiny.save_model(tmp_path / 'base')}", stages=["sft"])
    await run_recipe(recipe, tmp_path / "out")
    tiny.save_model(tmp_path / "base", seed=1)
    with pytest.raises(BadInput, match="the starting weights: changed"):
        await run_recipe(recipe, tmp_path / "out")


def test_a_dry_run_checks_the_budget_when_the_model_is_here(make_recipe):
    assert "over the budget" in forkyard("train", make_recipe(max_prompt=9), "--dry-run", status=2).stderr
