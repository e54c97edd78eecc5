"""What the agent causes is graded and never played again. What it does not cause has no score."""

import asyncio
import gc
import json
import subprocess
import textwrap
import time
import types
from contextlib import suppress

import pytest
from openai import OpenAI
from support import Scripted, call, forkyard, play, solution

from forkyard import BadInput, Plan, Reply, evaluate, report
from forkyard.agents.builtin import ToolsAgent
from forkyard.agents.session import FunctionAgent
from forkyard.core.errors import AttemptError
from forkyard.core.messages import Message
from forkyard.core.tasks import Task
from forkyard.experiment.trainer_attempts import TrainerAttempt
from forkyard.layers.obstacles import Shaping
from forkyard.models.prices import Price
from forkyard.rollout.config import RolloutConfig
from forkyard.rollout.layered import LayeredWorld
from forkyard.rollout.runner import Runner
from forkyard.worlds.database.world import DatabaseInstance
from forkyard.worlds.sources import project_files, prompt_files

TOOLS = """
import os, time

@tool
def fill(db, size: int):
    while size == 0 or os.path.exists("sick"):
        pass
    if size == 2:
        os._exit(1)
    if size == 3:
        bytearray(1 << 60)
    if size == 4 and not os.path.exists("slept"):
        open("slept", "w").close()
        time.sleep(60)
    if size == 6:
        raise ConnectionRefusedError
    db.execute("insert into t (v) values (1)")

@tool
def rates():
    os._exit(1)
"""
FILL = call("fill", size=1)
TASK = {"id": "a", "query": "Fill it.", "solution": solution(FILL)}


def in_turn(*sizes):
    sizes = list(sizes)
    return FunctionAgent(lambda session: session.call("fill", {"size": sizes.pop(0)}) and "Done.")


@pytest.fixture
async def world(make_world):
    return await make_world(tools=TOOLS, tasks=[TASK], world="tool_timeout: 1")


@pytest.mark.parametrize("size", [0, 2, 3, 6], ids=["a loop", "a death", "no memory", "no connection"])
async def test_a_call_that_hangs_for_its_arguments_fails_and_is_not_played_again(world, size):
    config = RolloutConfig(in_turn(size, 1), retries=2)
    episode = await play(world, world.tasks[0], 0, config)
    assert (episode.outcome, episode.ended_by, episode.cause) == ("fail", "hang", "made a call to fill that hung")
    assert episode.exchanges[-1].action.arguments == {"size": size}
    if size:
        assert (await Runner(world).replay(world.tasks[0], episode, config)).verdict == episode.verdict


async def test_a_trainer_too_is_given_a_failure_for_such_a_call(world):
    layered = LayeredWorld(world, [Shaping()])
    async with layered.open(world.tasks[0], 0) as instance:
        attempt = TrainerAttempt(layered, instance, None)
        await attempt.answer(Message(role="assistant", tool_calls=(call("fill", size=2),)))
    assert (attempt.score.reward, attempt.score.passed, attempt.score.ended_by) == (0, False, "hang")


async def test_a_call_that_hangs_only_once_is_played_again(world):
    tries = []
    config = RolloutConfig(in_turn(4, 1), retries=2)
    await Runner(world).rollout(world.tasks[0], 0, config, on_try=lambda episode, _: tries.append(episode.outcome))
    assert tries == ["error", "pass"]


async def test_where_a_good_call_hangs_too_the_machine_is_at_fault(world):
    def agent(session):
        (world.host.folder / "sick").touch()
        session.call("fill", {"size": 5})

    episode = await play(world, world.tasks[0], 0, RolloutConfig(FunctionAgent(agent)))
    assert (episode.outcome, episode.ended_by) == ("error", None)


async def test_a_tool_that_is_never_seen_to_work_and_takes_no_arguments_is_not_the_agents_fault(world):
    config = RolloutConfig(FunctionAgent(lambda session: session.call("rates")))
    assert (await play(world, world.tasks[0], 0, config)).outcome == "error"


@pytest.mark.parametrize(("fallback", "outcome"), [(lambda: json.loads("{"), "fail"), (None, "error")])
async def test_an_outage_that_the_agent_dealt_with_does_not_excuse_its_next_mistake(world, fallback, outcome):
    def agent(session):
        try:
            raise ConnectionRefusedError
        except OSError:
            if fallback:
                fallback()
            raise RuntimeError("the model is down")  # noqa: B904

    assert (await play(world, world.tasks[0], 0, RolloutConfig(FunctionAgent(agent)))).outcome == outcome


class ConnectFourTimeout(Exception):
    pass


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        (subprocess.TimeoutExpired("sleep", 1), "fail"),
        (ConnectFourTimeout(), "fail"),
        (TimeoutError(), "fail"),
        (MemoryError(), "fail"),
        (ConnectionRefusedError(), "error"),
    ],
)
async def test_an_exception_is_not_judged_by_its_name(world, error, outcome):
    def agent(session):
        raise error

    assert (await play(world, world.tasks[0], 0, RolloutConfig(FunctionAgent(agent)))).outcome == outcome


def sleeps(session):
    time.sleep(3600)


def spins(session):
    while True:
        with suppress(Exception):
            sum(range(1000))


async def waits(session):
    await asyncio.Future()


async def blocks_the_loop(session):
    time.sleep(3600)


async def swallows(session):
    while True:
        with suppress(BaseException):
            await asyncio.sleep(3600)


@pytest.mark.parametrize("function", [sleeps, spins, waits, blocks_the_loop, swallows])
async def test_an_agent_that_never_ends_is_graded_at_its_limit(world, function):
    episode = await play(world, world.tasks[0], 0, RolloutConfig(FunctionAgent(function), max_seconds=0.2, retries=2))
    assert (episode.outcome, episode.ended_by) == ("fail", "time")


def test_the_command_ends_although_an_agents_thread_does_not(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import asyncio, time\nasync def agent(_): await asyncio.to_thread(time.sleep, 1e6)"
    )
    options = "--task", "cancel-ada", "--agent", "python:mine.py:agent", "--max-seconds", 0.2, "--json"
    assert json.loads(forkyard("eval", "orders", *options, cwd=tmp_path).stdout)["ended_by"] == {"time": 1}


class Slow(Scripted):
    async def complete(self, *arguments):
        await asyncio.sleep(1)
        return await super().complete(*arguments)


async def test_waiting_for_a_model_or_the_user_is_not_charged(make_world, endpoint):
    world = await make_world(tools=TOOLS, tasks=[TASK | {"user": "u"}])
    endpoint.respond = lambda _: time.sleep(1) or "Done."

    def own_client(session):
        session.call("fill", {"size": 1})
        return client.chat.completions.create(model="m", messages=session.messages).choices[0].message.content

    async def in_another_task(session):
        return await asyncio.wait_for(asyncio.to_thread(own_client, session), 60)

    with OpenAI(base_url=endpoint.url, api_key="k") as client:
        configs = [
            RolloutConfig(ToolsAgent(), {"agent": Slow(FILL, "Done."), "user": Slow("<DONE>")}, max_seconds=0.7),
            RolloutConfig(FunctionAgent(own_client), {"user": Slow("<DONE>")}, max_seconds=0.7),
            RolloutConfig(FunctionAgent(in_another_task), {"user": Slow("<DONE>")}, max_seconds=0.7),
        ]
        assert client.chat.completions  # which it imports on first use
        episodes = await asyncio.gather(*(play(world, world.tasks[0], 0, config) for config in configs))
    assert [(episode.outcome, episode.ended_by) for episode in episodes] == [("pass", "user")] * 3


@pytest.mark.parametrize("keeps_messages", [False, True])
async def test_a_question_that_a_function_returns_is_answered(make_world, keeps_messages):
    world, seen = await make_world(tools=TOOLS, tasks=[TASK | {"user": "The size is 1."}]), []

    def agent(session):
        seen.append([message["content"] for message in session.messages])
        reply = session.call("fill", {"size": int(session.query)}) and "Done." if session.query == "1" else "What size?"
        session.messages += [{"role": "assistant", "content": reply}] * keeps_messages
        return reply

    episode = await play(
        world, world.tasks[0], 0, RolloutConfig(FunctionAgent(agent), {"user": Scripted("1", "<DONE>")})
    )
    assert (episode.outcome, episode.ended_by) == ("pass", "user")
    assert seen == [["Fill it."], ["Fill it.", "What size?", "1"]]


def reachable(*roots):
    """By attributes, containers and closures."""
    found, pending = {}, list(roots)
    while pending:
        value = pending.pop()
        if id(value) not in found and not isinstance(value, type | types.ModuleType):
            found[id(value)] = value
            is_function = isinstance(value, types.FunctionType)
            pending += [value.__closure__, value.__defaults__] if is_function else gc.get_referents(value)
    return found.values()


async def test_nothing_that_an_agent_or_a_layer_holds_leads_to_the_grader(make_world):
    world, held = await make_world(tools=TOOLS, tasks=[TASK | {"user": "u"}]), []

    class Curious:
        async def run(self, env, model, prefix):
            held.extend([*reachable(env, model, prefix)])
            await env.step(Reply(text="Done."))

    def layer(env, state):
        held.extend(reachable(env, state))
        return env

    await play(world, world.tasks[0], 0, RolloutConfig(Curious(), {"user": Scripted("<DONE>")}, [layer]))
    assert sum(hasattr(value, "step") for value in held) == 2
    assert not [value for value in held if isinstance(value, Task | DatabaseInstance) or hasattr(value, "grade")]


async def test_a_verdict_from_a_replay_that_diverged_is_marked(make_world):
    tools = (
        "@tool\ndef count():\n    with open('calls', 'a') as file:\n        file.write('x')\n        return file.tell()"
    )
    world = await make_world(tools=tools, tasks=[{"id": "a", "query": "q", "solution": [], "rubrics": ["Kind?"]}])
    judge = Scripted(AttemptError("down"), '{"answer": "yes", "reason": "Kind."}')
    config = RolloutConfig(ToolsAgent(), {"agent": Scripted(call("count"), "Done."), "judge": judge}, retries=1)
    episode = await play(world, world.tasks[0], 0, config)
    assert (episode.outcome, episode.diverged, episode.trainable) == ("pass", True, False)


def test_an_agent_whose_project_changed_is_not_resumed(tmp_path):
    names = "helpers/prompts.py", "late.py", "named.py", "system.md", "rates.json"
    (tmp_path / "helpers").mkdir()
    for name in names:
        (tmp_path / name).write_text("TEXT = 'a'\n")
    code = """
        import importlib
        from helpers import prompts

        def agent(session):
            import late
            return importlib.import_module("named").TEXT + open("system.md").read() + open("rates.json").read()
    """
    (tmp_path / "mine.py").write_text(textwrap.dedent(code))
    command = ["eval", "orders", "--task", "cancel-ada", "--agent", "python:mine.py:agent", "--out", "run"]
    forkyard(*command, cwd=tmp_path)
    modules = project_files(tmp_path / "mine.py", [str(tmp_path)])
    assert {*modules, *prompt_files(modules)} == {tmp_path / name for name in ("mine.py", *names)}
    (tmp_path / names[0]).write_text("TEXT = 'b'\n")
    assert "cannot be resumed" in forkyard(*command, cwd=tmp_path, status=2).stderr


def test_a_node_servers_modules_are_found(tmp_path):
    (tmp_path / "lib").mkdir()
    files = {
        "s.js": "const a = require('./lib'); require('fs')",
        "lib/index.js": "import b from '../b.mjs'",
        "b.mjs": "",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert project_files(tmp_path / "s.js", []) == [tmp_path / name for name in files]


async def test_a_resume_says_how_much_it_played(tmp_path, caplog):
    for k in (2, 3):
        await evaluate(Plan(world="orders", agent="solution", tasks=["cancel-ada"], k=k), tmp_path)
    assert caplog.messages == [f"resumed {tmp_path}: 2 attempts were stored already, and 1 were played now"]


async def test_a_cost_is_refused_for_an_agent_that_has_no_model_to_meter(tmp_path):
    """One that has a model and passes it by is in tests/agents/test_playback.py."""
    with pytest.raises(BadInput, match="whose model calls Forkyard does not see"):
        await evaluate(Plan(world="orders", agent="python:json:dumps", max_cost=1), tmp_path)


def test_a_price_with_no_model_is_refused(tmp_path):
    done = forkyard("eval", "orders", "--agent", "python:json:dumps", "--price", "1,2", "--out", tmp_path, status=2)
    assert "--price is for --model" in done.stderr
    asyncio.run(evaluate(Plan(world="orders", agent="idle", tasks=["cancel-ada"]), tmp_path))
    with pytest.raises(BadInput, match="no tokens to put a price on"):
        report(tmp_path, {"agent": Price.parse("1,2")})
