from contextlib import suppress

import pytest
import tiny
from support import solution

from forkyard import BadInput, run_recipe
from forkyard.core.errors import CheckFailed
from forkyard.improve.reshape.records import Aim, Candidate, Reshaped, Reshaping, Trial, write_reshaping
from forkyard.rollout.store import read_run
from forkyard.train.recipes.methods import Grpo
from forkyard.train.rl.curriculum import learnt_at
from forkyard.worlds.registry import open_world

SMALL = {"steps": 2, "groups": 1, "group_size": 4, "max_refills": 30}


def test_a_stage_is_learnt_over_a_window_of_attempts():
    rewards = [(1.0, 10), (0.2, 10), (0.9, 10), (0.6, 30), (0.9, 30)]
    log = [{"step": n, "reward": reward, "attempts": size} for n, (reward, size) in enumerate(rewards, 1)]
    assert learnt_at(Grpo(until=0.7, window=2), log) == 5 and learnt_at(Grpo(until=0.7, window=1), log) == 1
    assert learnt_at(Grpo(until=0.8, window=2), log) is None and learnt_at(Grpo(), log) is None


async def test_stages_have_their_own_tasks_and_layers_and_advance_on_success(make_recipe, tmp_path):
    (tmp_path / "easy.yaml").write_text("- shaping")
    first = SMALL | {"steps": 50, "tasks": ["t0"], "layers": "easy.yaml", "until": 0.05, "window": 2}
    result = await run_recipe(make_recipe(stages=[{"grpo": first}, {"grpo": SMALL}]), tmp_path / "out")
    assert [(stage.steps, stage.learnt) for stage in result.stages] == [(2, True), (2, False)]
    for name, tasks, layers in (("1-grpo", 1, ({"shaping": {}},)), ("2-grpo", 4, ())):
        with read_run(tmp_path / "out" / name / "rollouts") as store:
            assert (len(store.manifest.tasks), store.manifest.plan.layers) == (tasks, layers)


async def test_training_takes_what_reshape_wrote(make_recipe, tmp_path):
    world = tiny.coin_world(tmp_path / "world", solution=solution("select 1"))
    async with open_world(world) as opened:
        digests = {task.id: task.digest for task in opened.tasks}
    kept = Trial(decision="accepted", candidate=Candidate(start=1, layers=[{"note": {"text": "Say it."}}]))
    tasks = [Reshaped(id=id, digest=digests[id], bare=Trial(decision="too_hard"), trials=[kept]) for id in ("t0", "t5")]
    write_reshaping(tmp_path / "shaped", Reshaping(world=str(world), settings="", aim=Aim(), tasks=tasks))
    recipe = make_recipe(SMALL | {"reshaped": "shaped", "until": 1e-9, "max_refills": 3}, world=world)
    with suppress(CheckFailed):  # the coin has never seen such a prompt, so it may never pass
        await run_recipe(recipe, tmp_path / "out")
    with read_run(tmp_path / "out/1-grpo/rollouts") as store:
        episodes = list(store.episodes())
    assert {episode.task for episode in episodes} == {"t0@1"}  # t5 is a test task
    assert [m.role for m in episodes[0].messages[:4]] == ["system", "user", "assistant", "tool"]
    assert episodes[0].messages[0].content == "Say it." and episodes[0].verdict


@pytest.mark.parametrize(
    ("stage", "cause"),
    [
        ({"tasks": ["t5"]}, "not among the recipe's training"),
        ({"tags": ["x"]}, "no task"),
        ({"reshaped": "."}, "no reshaped"),
    ],
)
async def test_bad_lessons(make_recipe, tmp_path, stage, cause):
    with pytest.raises(BadInput, match=cause):
        await run_recipe(make_recipe(stage), tmp_path / "out")


@pytest.mark.parametrize("layer", ["hide: wipe", "noise: {tasks: [wipe]}"])
async def test_a_layer_that_does_not_fit_is_refused_before_training(make_recipe, tmp_path, layer):
    (tmp_path / "layers.yaml").write_text(f"- {layer}")
    with pytest.raises(BadInput, match="wipe"):
        await run_recipe(make_recipe({"layers": "layers.yaml"}), tmp_path / "out")
    assert not (tmp_path / "out").exists()
