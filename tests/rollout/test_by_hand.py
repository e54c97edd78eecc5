"""Playing by hand, with the simulated user and the judge."""

import pytest
from support import Scripted, call, write_world

from forkyard import Reply, open_world

TASK = {"id": "a", "query": "Help.", "user": "You want 7.", "solution": [], "rubrics": ["Was it polite?"]}


async def test_rubrics_that_nobody_judged_are_neither_a_pass_nor_a_failure(tmp_path):
    async with open_world(write_world(tmp_path, tasks=[TASK])) as world, world.open(world.tasks[0], 0) as instance:
        verdict = await instance.grade([])
    assert (verdict.passed, verdict.failed, verdict.unchecked, verdict.score) == (False, False, True, 0)
    assert verdict.reason == "no judge was asked about its rubrics"


@pytest.mark.parametrize("answer", ["yes", "no"])
async def test_the_user_answers_in_each_fork_and_the_judge_reads_the_last_reply(tmp_path, answer):
    user, judge = Scripted("Seven.", "<DONE>"), Scripted(f'{{"reason": "So.", "answer": "{answer}"}}')
    folder, layers = write_world(tmp_path, tasks=[TASK]), [{"shaping": {"accepted": 0.25}}]
    async with (
        open_world(folder, user_model=user, judge_model=judge, layers=layers) as world,
        world.open(world.tasks[0], 0) as instance,
    ):
        heard = await instance.step(Reply(text="Which?"))
        assert (heard.text, heard.over) == ("Seven.", False)
        async with instance.fork() as branch:
            await branch.step(call("sql", query="select 7"))
            assert (await branch.step(Reply(text="Goodbye."))).ended_by == "user"
            assert (await branch.grade([])).passed == (answer == "yes")
            assert (branch.shaping, instance.shaping) == (0.25, 0)
    assert all(said in judge.requests[0][-1].content for said in ("Which?", "Seven.", "Goodbye."))
