"""Each kind of stage, on a small real model. Teachers and judges that are scripted test only the plumbing."""

import json
import re
from itertools import count

import pytest
import tiny
from support import call, forkyard, solution, write_world

from forkyard import BadInput, run_recipe
from forkyard.core.errors import CheckFailed
from forkyard.rollout.store import read_run
from forkyard.train.journal import read_log


def data_of(folder):
    return [json.loads(line) for line in (folder / "data.jsonl").read_text().splitlines()]


def weights_of(line):
    return [message.get("weight", 1) for message in line["messages"] if message["role"] == "assistant"]


@pytest.fixture
def teacher(endpoint):
    return {"name": "openai/teacher", "base_url": endpoint.url.replace("//", "//me:hunter2secret@")}


async def test_distillation_keeps_the_shortest_clean_success(make_recipe, tmp_path, endpoint, teacher):
    turns = {f"Task {n}.": count() for n in range(4)}

    def respond(request):
        if request["messages"][-1]["role"] == "tool":
            return "cancel"
        turn = next(turns.get(request["messages"][-1]["content"], count()))
        return ["I cancel it", "I will now cancel it", "order", call("unknown")][turn]

    endpoint.respond = respond
    stage = {"teacher": teacher, "k": 4, "shortest": True, "batch": 4}
    result = await run_recipe(make_recipe(stages=[{"distil": stage}]), out := tmp_path / "out")
    assert [line["messages"][-1]["content"] for line in data_of(out / "1-distil")] == ["I cancel it"] * 4
    counts = result.stages[0].counts
    assert [counts[f"left_out_{why}"] for why in ("longer", "not_passing", "with_bad_calls")] == [4, 4, 4]
    assert read_log(out / "1-distil")[0]["grad_norm"] > 0
    assert not any(b"hunter2secret" in file.read_bytes() for file in out.rglob("*") if file.is_file())


@pytest.fixture
def three_steps(tmp_path):
    calls = solution(*(f"insert into t (v) values ({n})" for n in range(3)))
    return write_world(tmp_path / "steps", tasks=[{"id": "a", "query": "Fill it.", "solution": calls}])


async def test_credit_from_forks_teaches_progress_and_never_the_giving_up(make_recipe, three_steps, tmp_path):
    stages = [
        {"distil": {"agent": "erratic", "k": 12}},
        {"sft": {"data": "1-distil", "credit": {"values": "forks", "rollouts": 100}}},
    ]
    result = await run_recipe(make_recipe(world=three_steps, stages=stages), out := tmp_path / "out")
    with read_run(out / "1-distil" / "rollouts") as store:
        failed = [episode for episode in store.episodes() if episode.outcome == "fail"]
        values = store.values("a", max(failed, key=lambda episode: len(episode.steps)).attempt)
    assert [passed / 100 for passed, _ in values.values()] == pytest.approx([8 / 27, 4 / 9, 2 / 3], abs=0.15)
    assert result.stages[1].counts["from_failures"] == sum(len(episode.steps) > 1 for episode in failed) > 0
    assert "give up" not in json.dumps(data_of(out / "2-sft"))


async def test_credit_from_a_teacher_keeps_earlier_replies_as_context(
    make_recipe, three_steps, tmp_path, endpoint, teacher
):
    def respond(request):
        if "tools" not in request:
            assert '{"reply": 3, "assistant": "Over."}' in request["messages"][0]["content"]
            return '{"0": 0.4, "1": 0.3, "2": 0.7, "3": 0.1}'
        return call("sql", query="select 1") if len(request["messages"]) < 7 else "Over."

    endpoint.respond = respond
    stages = [{"distil": {"teacher": teacher, "k": 1, "credit": {"model": teacher}}}]
    await run_recipe(make_recipe(world=three_steps, stages=stages), out := tmp_path / "out")
    assert list(map(weights_of, data_of(out / "1-distil"))) == [[0, 1]]


@pytest.mark.parametrize(
    ("stage", "cause"),
    [({"distil": {"agent": "idle"}}, "no success to learn from.*20 not passing"), ({"value": {}}, "have 4 and 0")],
)
async def test_a_stage_without_input_stops_and_keeps_the_earlier_ones(make_recipe, tmp_path, stage, cause):
    recipe = make_recipe(stages=[{"distil": {"agent": "solution"}}, stage, "sft"])
    with pytest.raises(CheckFailed, match=cause):
        await run_recipe(recipe, tmp_path / "out")
    assert (tmp_path / "out" / "1-distil" / "model" / "model.safetensors").exists()


async def test_a_teacher_alone_draws_the_student_to_it(make_recipe, coin, tmp_path):
    warm_start = {"sft": {"epochs": 3, "learning_rate": 1e-2}}
    await run_recipe(make_recipe(stages=[warm_start]), tmp_path / "teacher")
    teacher = {"model": f"hf/{tmp_path / 'teacher' / 'model'}", "alone": True}
    recipe = make_recipe({"steps": 12, "group_size": 4, "teacher": teacher, "learning_rate": 2e-3}, evaluate={"k": 32})
    (stage,) = (await run_recipe(recipe, out := tmp_path / "out")).stages
    assert stage.divergence.after < stage.divergence.before / 2 and stage.divergence.tasks == 3
    assert [entry["groups_drawn"] for entry in read_log(out / "1-grpo")] == [2] * 12  # no group is refilled
    assert (await run_recipe(recipe, out)).stages == (stage,)


async def test_a_teacher_with_another_vocabulary_is_refused(make_recipe, tmp_path):
    other = tiny.save_model(tmp_path / "other")
    (file := other / "tokenizer.json").write_text(file.read_text().replace("<|start|>", "<|begin|>"))
    with pytest.raises(BadInput, match="another vocabulary: 1 of the student's"):
        await run_recipe(make_recipe({"teacher": f"hf/{other}"}), tmp_path / "out")
    assert not (tmp_path / "out").exists()


async def test_balanced_groups_with_both_dense_signals(make_recipe, coin, tmp_path, endpoint):
    turns = count()
    endpoint.respond = lambda request: '{"tidy": 0.5}' if next(turns) % 4 else "No idea."
    (rubric := tmp_path / "rubric.yaml").write_text("- {name: tidy, question: Is it tidy}")
    stage = {"steps": 2, "balance": {"budget": 8, "stride": 2, "band": [0.5, 0.5]}, "teacher": f"hf/{coin}"}
    stage["rubric"] = {"file": rubric.name, "model": {"name": "openai/judge", "base_url": endpoint.url}}
    result = await run_recipe(make_recipe(stage, evaluate={"k": 2}), out := tmp_path / "out")
    log, counts = read_log(out / "1-grpo"), result.stages[0].counts
    assert len(endpoint.requests) == 16  # only the attempts that are trained on, and none of the held-out ones
    assert (counts["rubric_failures"], log[0]["rubric"]) == (4, 0.5)
    assert abs(log[0]["divergence"]) < 1e-4  # the teacher is the student as it began
    with read_run(out / "1-grpo" / "rollouts") as store:
        assert (
            4 * counts["groups_drawn"] < counts["attempts"] == len(list(store.episodes())) < 8 * counts["groups_drawn"]
        )


async def test_a_supplied_solution_gives_a_hopeless_task_a_gradient(make_recipe, tmp_path):
    recipe = make_recipe({"steps": 1, "supply": True}, world=tiny.coin_world(tmp_path / "hard", "never"))
    await run_recipe(recipe, out := tmp_path / "out")
    (entry,) = read_log(out / "1-grpo")
    assert (entry["reward"], entry["supplied"]) == (0, 2) and entry["grad_norm"] > 0 and entry["ratio_error"] < 1e-4


@pytest.mark.slow
def test_a_value_model_picks_the_passes_of_tasks_that_it_never_saw(make_recipe, coin, tmp_path):
    stages = [
        {"grpo": {"steps": 1, "groups": 4, "learning_rate": 1e-7}},
        {"value": {"epochs": 80, "learning_rate": 3e-3}},
    ]
    recipe, out = make_recipe(stages=stages, evaluate={"k": 8}), tmp_path / "out"
    result = json.loads(forkyard("train", recipe, "--out", out, "--json", env={"OMP_NUM_THREADS": "1"}).stdout)
    found = result["stages"][1]["reranking"]
    assert (found["picked"], found["best"], found["n"]) == (1, 1, 8) and found["random"] < 0.8
    assert result["model"] == f"hf/{out}/model" == result["stages"][0]["model"]
    value = result["stages"][1]["model"]
    told = forkyard("rerank", out / "0-start" / "eval", "--model", value, "-n", 2).stdout
    assert "Best of 2, on 3 tasks" in told and len(re.findall(r"pick +[\d.]+%|possible +[\d.]+%", told)) == 3
    assert (
        "trained on all of its tasks"
        in forkyard("rerank", out / "1-grpo" / "rollouts", "--model", value, status=2).stderr
    )
    assert "not a value model" in forkyard("rerank", out / "0-start" / "eval", "--model", f"hf/{coin}", status=2).stderr
