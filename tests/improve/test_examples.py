"""The `examples` method and its layer. The agent is a script, which tests plumbing and nothing more."""

import json
import re

from support import Scripted, call, play, solution, write_world

from forkyard import ModelSettings, Plan, open_world, read_layers
from forkyard.agents.builtin import SolutionAgent, ToolsAgent
from forkyard.improve.loop import improve
from forkyard.improve.trajectories import trajectory
from forkyard.improve.worked import worked_example
from forkyard.layers.files import build
from forkyard.rollout.config import RolloutConfig

SCHEMA = "create table orders (id integer primary key, name text, status text);" + "".join(
    f"insert into orders values ({5000 + n}, 'name{n}', 'open');" for n in range(24)
)
TOOLS = """
@tool
def find(db: Database, name: str):
    return db.execute("select id from orders where name = :name", {"name": name})[0]["id"]

@tool
def everything(db: Database):
    return "Our terms. " * 200 + "The latest is 5003. " + "More terms. " * 200

@tool
def mark(db: Database, id: int, status: str):
    "The status is void or sent."
    db.execute("update orders set status = :status where id = :id", {"id": id, "status": status})
"""
FIND, VOID = call("find", name="name3"), call("mark", id=5003, status="void")


def imitator(request):
    """Writes the status that the last example did, so that only the nearest example serves both kinds of request."""
    messages = request["messages"]
    if messages[-1]["role"] == "user":
        return call("find", name=messages[-1]["content"].split()[1])
    shown = re.findall(r'status\\":\\"(\w+)', json.dumps(messages))
    found = messages[-1]["content"]
    return call("mark", id=int(found), status=shown[-1] if shown else "done") if found.isdigit() else "Done."


async def test_the_nearest_examples_are_kept_and_none_holds_a_held_out_answer(endpoint, tmp_path, monkeypatch):
    def task(n, order):
        verb, status = [("Cancel", "void"), ("Send", "sent")][n % 2]
        calls = solution(call("find", name=f"name{order}"), call("mark", id=5000 + order, status=status))
        return {"id": f"t{n}", "query": f"{verb} name{order} {n}", "solution": calls, "tags": [verb]}

    tasks = [task(n, n) for n in range(16)] + [task(n, n - 16) | {"split": "test"} for n in range(16, 22)]
    endpoint.respond = imitator
    world = write_world(tmp_path / "world", SCHEMA, TOOLS, tasks)
    plan = Plan(world=str(world), model=ModelSettings(name="openai/m", base_url=endpoint.url))
    result = await improve(plan, tmp_path / "out", ["examples"])
    assert (result.before, result.after, result.improved, result.steps[0].candidates) == (0, 1, True, 3)
    [layer] = read_layers(result.file)
    learnt = {e["task"] for e in layer["examples"]["examples"]}
    assert len(learnt) > layer["examples"]["top"] and learnt <= {f"t{n}" for n in range(6, 16)}
    monkeypatch.setattr("forkyard.improve.examples.worked_example", None)  # a resumed command plays no solution
    assert (await improve(plan, tmp_path / "out", ["examples"])).steps == result.steps


async def example_of(tmp_path, *attempts, answers=(), **task):
    task = {"id": "a", "query": "Cancel name3"} | task
    async with open_world(write_world(tmp_path, SCHEMA, TOOLS, [task])) as world:
        passes = []
        for replies in attempts:
            models = {"agent": Scripted(*replies)} | ({"user": Scripted(*answers)} if answers else {})
            passes.append(await play(world, world.tasks[0], 0, RolloutConfig(ToolsAgent(), models)))
        assert all(episode.outcome == "pass" for episode in passes)
        return await worked_example(world, world.tasks[0], passes, RolloutConfig(SolutionAgent(world.tasks)))


async def test_a_pass_is_shown_if_it_went_the_solutions_way_and_not_if_it_guessed(tmp_path):
    guessed, sound = [VOID, "A guess."], [FIND, VOID, "It is cancelled."]
    assert (await example_of(tmp_path, guessed, sound, solution=solution(FIND, VOID))).reply == "It is cancelled."
    solved = await example_of(tmp_path, guessed, solution=solution(FIND, VOID))
    assert (solved.tools, solved.calls[0].result, solved.reply) == (("find", "mark"), "5003", "Done.")


async def test_a_solution_that_skips_its_look_up_is_never_shown_nor_a_pass_that_stumbled(tmp_path):
    stumbled = [call("find"), FIND, VOID, "Done."]
    assert await example_of(tmp_path, stumbled, solution=solution(VOID)) is None
    assert (await example_of(tmp_path, [FIND, VOID, "Done."], solution=solution(VOID))).tools == ("find", "mark")


async def test_a_long_result_is_cut_but_keeps_the_value_that_is_used(tmp_path):
    result = (await example_of(tmp_path, solution=solution(call("everything"), VOID))).calls[0].result
    assert len(result) < 700 and "The latest is 5003." in result and result.endswith("...")


async def test_a_conversation_is_shown_with_what_the_user_told(tmp_path):
    task = {"query": "Cancel it.", "user": "You are name3.", "solution": solution(FIND, VOID)}
    assert await example_of(tmp_path, **task) is None
    example = await example_of(
        tmp_path, ["Who are you?", FIND, VOID, "Done."], answers=["I am name3.", "<DONE>"], **task
    )
    said = [message.content for message in example.messages([]) if message.role != "tool" and not message.tool_calls]
    assert said == ["Cancel it.", "Who are you?", "I am name3.", "Done."]


async def test_top_leaves_out_the_tasks_own_example_and_those_with_other_tools(tmp_path):
    examples = [
        {"query": "Cancel name3", "reply": "the same query"},
        {"query": "Cancel name3 now", "reply": "the same task", "task": "a"},
        {"query": "Cancel name4", "reply": "another tool", "calls": [{"tool": "wrap", "result": "ok"}]},
        {"query": "Cancel name5", "reply": "nearest"},
        {"query": "What is the time?", "reply": "far"},
        {"query": "Send name6", "reply": "near"},
    ]
    layer = build({"examples": {"examples": examples, "top": 2, "preface": "Example:"}})[1]
    tasks = [{"id": "a", "query": "Cancel name3", "solution": []}]
    async with open_world(write_world(tmp_path, SCHEMA, TOOLS, tasks)) as world:
        episode = await play(world, world.tasks[0], 0, RolloutConfig(ToolsAgent(), {"agent": Scripted("No.")}, [layer]))
    said = [message.content for message in episode.messages if message.role != "system"]
    assert said == ["Example: Send name6", "near", "Example: Cancel name5", "nearest", "Cancel name3", "No."]
    assert trajectory(episode).startswith('{"user says": "Cancel name3"}')
