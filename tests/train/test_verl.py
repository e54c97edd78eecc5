import json
import os
import subprocess
from pathlib import Path

import pytest
import tiny
from safetensors.torch import load_file
from support import forkyard

from forkyard.rollout.store import read_run
from forkyard.train.journal import read_log

PYTHON = os.environ.get("FORKYARD_VERL_PYTHON")
CLUSTER = {"backend": "verl", "cluster": {"gpus_per_node": 1, "engine": "sglang"}, "max_sequence": 256}
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not PYTHON, reason="set FORKYARD_VERL_PYTHON to a Python with the verl extra"),
]


def on_cpu(*arguments, status=0, **options):
    command = [PYTHON, Path(__file__).with_name("verl_on_cpu.py"), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    logs = [log.read_text()[-3000:] for out in arguments[3:4] for log in Path(out).rglob("verl.log")]
    assert done.returncode == status, "\n".join([done.stderr, *logs])
    return done


def test_verl_accepts_the_27b_dry_run(tmp_path):
    recipe, out = Path(__file__).parents[2] / "recipes" / "thinkingbox-27b.yaml", tmp_path / "a b, [c]=d"
    dry = forkyard("train", recipe, "--dry-run", "--json", "--out", out).stdout
    (config,) = json.loads(on_cpu("accept", input=dry).stdout.splitlines()[-1])
    trainer, rollout = config["trainer"], config["actor_rollout_ref"]["rollout"]
    assert (trainer["nnodes"], trainer["n_gpus_per_node"], trainer["total_training_steps"]) == (3, 8, 50)
    assert (config["data"]["train_batch_size"], rollout["n"], rollout["top_k"]) == (18, 8, 20)
    assert config["actor_rollout_ref"]["actor"]["optim"]["lr"] == 1e-6
    assert config["data"]["train_files"] == str(out / "1-grpo" / "rows.jsonl")
    assert "Could not override" in on_cpu("accept", input=dry.replace("nnodes", "nodes"), status=1).stderr


def test_a_recipe_runs_through_verls_classes(make_recipe, coin, tmp_path, endpoint):
    endpoint.respond = lambda request: "<DONE>" if "Once more." in str(request["messages"]) else "Once more."
    stages = [{"sft": {"batch": 3}}, {"grpo": {"steps": 2, "groups": 2, "group_size": 4}}]
    world, user = tiny.coin_world(tmp_path / "w", user="Ask twice."), {"name": "openai/u", "base_url": endpoint.url}
    recipe = make_recipe(world=world, user_model=user, stages=stages, evaluate={"k": 2}, lora={"rank": 4}, **CLUSTER)
    result = json.loads(on_cpu("train", recipe, "--out", out := tmp_path / "out", "--json").stdout)
    assert result["complete"] and result["gain"]["tasks"] == 3
    assert read_log(out / "1-sft")[0]["loss"] < 1  # its mask is on the reply
    log = read_log(out / "2-grpo")
    assert [entry["groups_usable"] for entry in log] == [2, 2]
    assert max(entry["ratio_error"] for entry in log) < 1e-4  # ids, mask and probabilities line up in verl's batch
    assert result["stages"][1]["counts"]["errors_replaced"] > 0
    with read_run(out / "2-grpo" / "rollouts") as store:
        episodes = list(store.episodes())
    assert len(episodes) == result["stages"][1]["counts"]["attempts"]
    assert {sum(message.role == "assistant" for message in episode.messages) for episode in episodes} == {2}
    name = "model.layers.0.self_attn.q_proj.weight"
    shift = load_file(out / "model" / "model.safetensors")[name] - load_file(coin / "model.safetensors")[name]
    assert shift.mean() == pytest.approx(2 / 64, rel=0.02)


def test_the_driver_bounds_verls_refills(make_recipe, tmp_path):
    recipe = make_recipe({"max_refills": 2}, world=tiny.coin_world(tmp_path / "hard", "never"), **CLUSTER)
    assert "no contrast" in on_cpu("train", recipe, "--out", tmp_path / "out", status=1).stderr


def test_verl_accepts_the_other_recipes(tmp_path):
    stages = []
    for name in ("swe", "browser", "assistant", "qwen3-8b-vllm"):
        dry = forkyard(
            "train", Path(__file__).parents[2] / "recipes" / f"{name}.yaml", "--dry-run", "--json", cwd=tmp_path
        )
        stages += [stage for stage in json.loads(dry.stdout)["stages"] if stage["command"]]
    stages[-1]["overrides"].append("actor_rollout_ref.rollout.name=sglang")  # to check a LoRA rank, verl imports vLLM
    configs = json.loads(on_cpu("accept", input=json.dumps({"stages": stages})).stdout.splitlines()[-1])
    taught = configs[2]["distillation"]
    assert len(configs) == 10 and taught["enabled"] and taught["distillation_loss"]["loss_mode"] == "k1"


def test_verls_loops_balance_a_group_and_add_the_rubric(make_recipe, tmp_path, endpoint):
    endpoint.respond = lambda request: '{"tidy": 0.5}'
    (rubric := tmp_path / "rubric.yaml").write_text("- {name: tidy, question: Is it tidy}")
    stage = {"steps": 2, "balance": {"budget": 8, "stride": 8, "band": [0.5, 0.5]}, "rubric": rubric.name}
    recipe = make_recipe(stage, judge_model={"name": "openai/j", "base_url": endpoint.url}, **CLUSTER)
    on_cpu("train", recipe, "--out", out := tmp_path / "out")
    for entry in read_log(out / "1-grpo"):
        assert (entry["loss"], entry["rubric"], entry["groups_usable"]) == (1.25, 0.5, 2)
        assert entry["attempts"] == 8 * entry["groups_drawn"]
