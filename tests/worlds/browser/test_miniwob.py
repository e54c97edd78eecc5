import asyncio
import json

import pytest
from support import Scripted, call, play, service

from forkyard import BadInput, open_world
from forkyard.agents.builtin import IdleAgent, SolutionAgent, ToolsAgent
from forkyard.rollout.config import RolloutConfig

pytestmark = pytest.mark.slow
PAGES = "click-test,click-button,click-link,click-dialog,click-checkboxes,click-option,focus-text,enter-text"
PAGES += ",enter-password,login-user,scroll-text-2,drag-box"


async def test_the_experts_win_and_idleness_loses():
    async with open_world(f"miniwob:{PAGES}", {"seeds": "1"}) as world:
        played = await asyncio.gather(
            *(play(world, task, 0, RolloutConfig(SolutionAgent(world.tasks))) for task in world.tasks)
        )
        assert {episode.task: (episode.outcome, episode.ended_by) for episode in played} == {
            task.id: ("pass", "world") for task in world.tasks
        }
        assert (await play(world, world.tasks[0], 0, RolloutConfig(IdleAgent()))).outcome == "fail"


async def test_the_tree_can_give_the_point_to_click():
    options = {"seeds": "1", "tree": "points", "screenshots": "0"}
    async with open_world("miniwob:click-test", options) as world, world.open(world.tasks[0], 0) as page:
        point = json.loads(page.briefing.query.partition('button "Click Me!" at ')[2])
        assert (await page.step(call("click", point_2d=point))).over and (await page.grade([])).passed


async def test_time_does_not_run_out_the_page_cannot_be_left_and_forks_part_ways():
    async with open_world("miniwob:enter-text", {"seeds": "1", "tree": "true"}) as world:
        focus, write, submit = (one.to_call() for one in await world.tasks[0].reference())
        async with world.open(world.tasks[0], 0) as page:
            assert 'button "Submit" [box=' in page.briefing.query and page.briefing.images
            await page.step(focus)
            async with page.fork() as wrong:
                await wrong.step(call("write", message="something else"))
                assert (await wrong.step(submit)).over and not (await wrong.grade([])).passed
            for leaving in (call("goto_url", url="file:///etc/passwd"), call("go_back"), call("close_tab")):
                assert (await page.step(leaving)).rejected
            for action in (call("wait", seconds=11), write, submit):
                await page.step(action)
            assert (await page.grade([])).passed


async def test_a_served_page_shows_the_model_only_its_latest_screenshots():
    with service("--world", "miniwob:click-test", "-o", "screenshots=2") as served:
        async with open_world(served.address) as world:
            hover, (win,) = call("hover", point_2d=[1, 1]), await world.tasks[0].reference()
            model = Scripted(hover, hover, hover, win.to_call())
            episode = await play(world, world.tasks[0], 0, RolloutConfig(ToolsAgent(), {"agent": model}))
    assert episode.outcome == "pass" and sum(len(message.images) for message in episode.messages) == 4
    assert [len(message.images) for message in model.requests[-1] if message.role in ("user", "tool")] == [0, 0, 1, 1]


async def test_a_misspelt_page_is_named():
    with pytest.raises(BadInput, match="did you mean 'click-test'"):
        async with open_world("miniwob:clik-test"):
            pass
