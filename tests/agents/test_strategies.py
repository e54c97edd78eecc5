import pytest
import tiny
from support import Scripted, call, play
from wrapped import CANCEL, FIND

from forkyard import ModelSettings, Plan, evaluate, open_world, report
from forkyard.agents.registry import load_agent
from forkyard.rollout.config import RolloutConfig

WRONG = call("cancel", id=1)


async def played(agent, *replies, max_steps=3):
    async with open_world("orders") as world:
        config = RolloutConfig(load_agent(agent, ())[0], {"agent": (model := Scripted(*replies))}, max_steps=max_steps)
        return await play(world, world.tasks[0], 0, config), model.requests


@pytest.mark.parametrize(
    ("agent", "replies"),
    [
        ("vanilla", [FIND, CANCEL, "Done."]),
        ("react", [FIND, CANCEL, "Done."]),
        ("self-consistency", [WRONG, FIND, FIND, CANCEL, WRONG, "No.", "Done.", FIND, "Done."]),
        ("self-refine", [WRONG, FIND, WRONG, CANCEL, "No.", "Done."]),
        ("planning", ["1. Find it.", FIND, CANCEL, "Done."]),
    ],
)
async def test_every_call_is_paid_for_and_only_the_chosen_one_is_a_step(agent, replies):
    episode, requests = await played(agent, *replies)
    assert (episode.outcome, episode.ended_by, [step.turn for step in episode.steps]) == ("pass", "agent", [0, 1, 2])
    assert episode.usage["agent"].output == len(requests) == len(replies)
    assert [message.role for message in episode.messages].count("user") == 1


async def test_what_each_model_is_told():
    assert "Thought:" in (await played("react", "Done."))[1][0][0].content
    assert "1. Find it." in (await played("planning", "1. Find it.", "Done."))[1][1][0].content
    _, review, following, *_ = (await played("self-refine", WRONG, FIND, "Done."))[1]
    assert '{"id": 1}' in review[-1].content and "draft" not in str(following)


async def test_nothing_is_drafted_past_the_step_limit():
    episode, requests = await played("self-consistency", FIND, max_steps=2)
    assert (episode.ended_by, len(requests)) == ("max_steps", 6)


@pytest.mark.parametrize("agent", ["react", "self-consistency", "self-refine", "planning"])
async def test_on_a_local_model(agent, coin, tmp_path):
    model = ModelSettings(name=f"hf/{coin}", max_tokens=3)
    await evaluate(Plan(world=str(tiny.coin_world(tmp_path / "world")), agent=agent, model=model), tmp_path / "run")
    assert report(tmp_path / "run").complete and set(report(tmp_path / "run").ended_by) == {"agent"}


@pytest.mark.parametrize("layers", [[], ["delay"]])  # which shows no call as rejected
async def test_the_invalid_rate_counts_runs_below_the_layers(endpoint, tmp_path, layers):
    replies = [WRONG, FIND, WRONG, WRONG, CANCEL, "Done."]
    endpoint.respond = lambda request: replies[sum(message["role"] == "tool" for message in request["messages"])]
    model = ModelSettings(name="openai/m", base_url=endpoint.url)
    await evaluate(Plan(world="orders", tasks=["cancel-ada"], model=model, layers=layers), tmp_path)
    assert report(tmp_path).invalid_rate == 2 / 5
