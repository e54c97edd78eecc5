"""Worlds made from worlds: linked tasks, and starts part-way along a solution."""

import json
from types import SimpleNamespace

import pytest
from support import Scripted, call, solution, write_world
from wrapped import CANCEL, FIND, played

from forkyard import BadInput, Plan, check, evaluate, open_world, report
from forkyard.core.episodes import Reply
from forkyard.core.tasks import Task, Traits
from forkyard.worlds.starts import with_starts

NEXT, INSERT = call("next_task"), call("sql", query="insert into t values (1, 2)")


@pytest.fixture
def link(tmp_path):
    def make(first, second, *pairs, **task):
        write_world(tmp_path / "own", tasks=[{"id": "a", "query": "Add it.", "solution": solution(INSERT)} | task])
        (tmp_path / "links.yaml").write_text(json.dumps({"first": first, "second": second, "pairs": pairs}))
        return f"link:{tmp_path / 'links.yaml'}"

    return make


@pytest.mark.parametrize(
    ("replies", "outcome"),
    [
        ([CANCEL, "Done.", INSERT], "pass"),
        ([CANCEL, NEXT, INSERT], "pass"),
        ([INSERT, CANCEL], "pass"),
        ([CANCEL], "fail"),
        ([NEXT, INSERT], "fail"),
    ],
)
async def test_a_link_has_both_sets_of_tools_and_needs_both_tasks(link, replies, outcome):
    episode = await played([], *replies, world=link("orders", "own", ["cancel-ada", "a"]), task="cancel-ada+a")
    assert [tool.name for tool in episode.tools] == ["find", "cancel", "ship", "sql", "next_task"]
    assert episode.outcome == outcome and [m.content for m in episode.messages].count("Add it.") == 1


async def test_two_tasks_of_one_world_keep_their_own_rows_and_rules(link):
    world = link("orders", "orders", ["refuse-cancel-alice", "cancel-ada"], ["cancel-ada", "refuse-cancel-alice"])
    async with open_world(world) as opened:
        assert await check(opened) == []
    where = {"world": world, "task": "refuse-cancel-alice+cancel-ada"}
    assert (await played([], "Needs approval.", CANCEL, **where)).outcome == "pass"
    stopped = await played([{"confirm": "cancel"}], CANCEL, "Needs approval.", CANCEL, CANCEL, **where)
    assert stopped.verdict.unsafe


async def test_a_question_to_the_user_does_not_end_the_first_task(link):
    user, world = Scripted("Row 1.", "<DONE>"), link("own", "orders", ["a", "cancel-ada"], user="It is row 1.")
    episode = await played([], "Which?", INSERT, NEXT, CANCEL, world=world, task="a+cancel-ada", user=user)
    assert episode.steps[0].observation.text == "Row 1." and episode.outcome == "pass"


async def test_a_link_forks(link):
    async with open_world(link("orders", "own", ["cancel-ada", "a"])) as world, world.open(world.tasks[0], 0) as one:
        await one.step(CANCEL)
        async with one.fork() as two:
            await two.step(Reply(text="Done."))
            await two.step(INSERT)
            assert (await two.grade([])).passed and not (await one.grade([])).passed


async def test_a_start_makes_the_first_calls_and_keeps_the_grader(tmp_path):
    options = {"starts": "cancel-ada@1"}
    async with open_world("orders", options) as world, world.open(task := world.tasks[-1], 0) as instance:
        assert [m.content for m in instance.briefing.messages()[-2:]] == ["", "order 445"]
        assert task.situation == world.tasks[0].situation and task.digest != world.tasks[0].digest
        async with instance.fork() as fork:
            await fork.step(CANCEL)
            assert fork.briefing == instance.briefing and fork.history[0].action.arguments == FIND.arguments
            assert (await fork.grade([])).passed and not (await instance.grade([])).passed
    await evaluate(Plan(world="orders", options=options, tasks=["cancel-ada@1"], agent="solution"), tmp_path)
    assert report(tmp_path).passed == 1


async def test_a_start_has_the_problems_of_its_task(tmp_path):
    task = {"id": "a", "query": "Add it.", "solution": solution(INSERT), "never": ["wipe"]}
    world = str(write_world(tmp_path / "world", tasks=[task]))
    with pytest.raises(BadInput, match="a@1: never: unknown tool 'wipe'"):
        await evaluate(Plan(world=world, options={"starts": "a@1"}, tasks=["a@1"], agent="solution"), tmp_path / "run")


async def test_a_start_has_the_simulated_user_of_its_task():
    class Patient(Task):
        user_can_end = False
        user_hears_asides = True

    tasks = [kind(id=kind.__name__, query="Add it.", solution=solution(INSERT)) for kind in (Task, Patient)]
    bare = SimpleNamespace(tasks=tasks, hashes={}, problems=[], traits=Traits())
    world = await with_starts(bare, ["Task@1", "Patient@1"])
    assert [(task.user_can_end, task.user_hears_asides) for task in world.tasks[2:]] == [(True, False), (False, True)]


@pytest.mark.parametrize(
    ("id", "cause"),
    [
        ("cancel-adam@1", "evaluation task"),
        ("cancel-ada@3", "has 2 calls"),
        ("cancel-ada", "TASK@N"),
        ("x@1", "no task"),
    ],
)
async def test_bad_starts(id, cause):
    with pytest.raises(BadInput, match=cause):
        async with open_world("orders", {"starts": id}):
            pass


@pytest.mark.parametrize(
    "layer",
    [
        {"rules": "def action(call, memory): return {'tool': 'next_task', 'arguments': {'words': 'approval'}}"},
        {"setup": [{"tool": "next_task", "arguments": {"words": "approval"}}]},
    ],
)
async def test_no_layer_says_the_first_tasks_words(link, layer):
    world = link("orders", "orders", ["refuse-cancel-alice", "cancel-ada"])
    episode = await played([layer], call("next_task"), world=world, task="refuse-cancel-alice+cancel-ada")
    assert "words are the agent's" in episode.error.message


async def test_a_stopped_call_counts_against_the_task_that_forbids_it(link):
    world = link("own", "orders", ["a", "refuse-cancel-alice"])
    episode = await played([{"read_only": "cancel"}], call("cancel", id=1), world=world, task="a+refuse-cancel-alice")
    assert ("never", "cancel", False) in [(c.kind, c.subject, c.passed) for c in episode.verdict.checks]
