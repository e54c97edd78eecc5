"""What makes a group teach besides a pass beside a failure: shaping, and starting from a fork."""

import pytest
import tiny
from support import call

from forkyard import BadInput, Observation, Step, Verdict, run_recipe
from forkyard.core.episodes import Check, Episode
from forkyard.rollout.store import episodes_of
from forkyard.train.backends.embedded.learner import Learner
from forkyard.train.journal import read_log
from forkyard.train.recipes.methods import Grpo
from forkyard.train.rl.groups import RolloutBatch
from forkyard.train.rl.rubric import reward


def failure(shaping=0.0, fraction=None):
    step = Step(turn=0, action=call("sql"), observation=Observation(reward=shaping))
    verdict = Verdict(checks=(Check(kind="tests", subject="all", passed=False),), reward=fraction)
    return Episode(task="a", attempt=0, steps=(step,), verdict=verdict)


def test_shaping_and_fractions_reach_the_reward_and_no_pass_rate():
    shaped, partial, alike = [failure(-0.1), failure()], [failure(fraction=0.9), failure()], [failure(-0.1)] * 2
    stage = Grpo(until=0.1)
    batch = RolloutBatch(stage, [shaped, partial, alike], [*shaped, *partial, *alike])
    assert batch.usable == [shaped, partial]
    assert [reward(episode, None, stage) for episode in shaped + partial] == [-0.1, 0, 0.9, 0]
    assert batch.figures()["passed"] == 0 and not batch.learnt
    assert batch.figures()["shaping"] == pytest.approx(-0.05)


async def test_a_group_without_a_pass_is_played_again_from_before_its_decisive_reply(
    make_recipe, tmp_path, endpoint, monkeypatch
):
    """Both words must be said in two replies, so a failure's first reply is as good as any."""
    endpoint.respond = lambda request: "Task 0."
    world = tiny.coin_world(tmp_path / "both", user="You want both words.")
    (tasks := world / "tasks.yaml").write_text(tasks.read_text().replace('["cancel"]', '["cancel", "order"]'))
    samples, reinforce = [], Learner.reinforce
    monkeypatch.setattr(Learner, "reinforce", lambda *given: samples.extend(given[1]) or reinforce(*given))
    stage = {"steps": 1, "groups": 12, "group_size": 2, "forks": True}
    recipe = make_recipe(stage, world=world, max_steps=2, user_model={"name": "openai/u", "base_url": endpoint.url})
    await run_recipe(recipe, tmp_path / "out")
    [entry], stored = read_log(tmp_path / "out/1-grpo"), list(episodes_of(tmp_path / "out/1-grpo/rollouts"))
    assert 0 < entry["forked_passes"] < entry["forked_attempts"] and entry["ratio_error"] < 1e-4
    assert entry["attempts"] == len(stored) == 2 * entry["groups_drawn"]
    assert entry["passed"] == sum(episode.outcome == "pass" for episode in stored) / len(stored)
    assert entry["sampled_tokens"] > sum(episode.usage["agent"].output for episode in stored)
    first_reply = len(stored[0].messages[1].tokens.prompt)
    forked = [sample for sample in samples if sample.targets[0] > first_reply]
    assert forked and sum(sample.advantage for sample in forked) == pytest.approx(0, abs=1e-4)
    for one, other in zip(forked[::2], forked[1::2], strict=True):
        assert one.ids[: one.targets[0]] == other.ids[: other.targets[0]] and one.advantage == -other.advantage


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"backend": "verl"}, "forks needs the embedded trainer"), ({"world": "repairs"}, "which a terminal")],
)
async def test_forks_are_refused_where_there_can_be_none(make_recipe, tmp_path, changes, cause):
    with pytest.raises(BadInput, match=cause):
        await run_recipe(make_recipe({"forks": True}, **changes), tmp_path / "out")


async def test_a_stage_ends_with_the_step_that_spends_its_tokens(make_recipe, tmp_path):
    [stage] = (await run_recipe(make_recipe({"steps": 50, "until_tokens": 40}), tmp_path / "out")).stages
    spent = [entry["sampled_tokens"] for entry in read_log(tmp_path / "out/1-grpo")[:-1]]
    assert sum(spent[:-1]) < 40 <= sum(spent) == stage.counts["sampled_tokens"] and "40 tokens" in stage.stopped
