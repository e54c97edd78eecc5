import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from support import call, eventually, forkyard, running

from forkyard import check_world, open_world
from forkyard.core.episodes import Observation, Reply
from forkyard.core.errors import AttemptError, BadInput

LOCK = "gym:locks:Lock-v0"
either_way = pytest.mark.parametrize("fork", ["replay", "process"])


@pytest.fixture(autouse=True)
def beside_the_environment(monkeypatch):
    monkeypatch.chdir(Path(__file__).parent)


async def act(instance, command):
    return await instance.step(call("act", command=command))


async def pid(instance):
    return int((await act(instance, "pid")).text)


async def won(instance):
    return (await instance.grade([])).passed


@either_way
async def test_it_conforms(fork):
    async with open_world(LOCK, {"tasks": "1", "fork": fork}) as world:
        assert await check_world(world) == []


async def test_an_attempt_from_briefing_to_verdict():
    async with open_world(LOCK, {"tasks": "5", "rejected": "^Clunk"}) as world, world.open(world.tasks[2], 7) as game:
        assert [task.split for task in world.tasks] == ["train"] * 4 + ["test"]
        assert (game.briefing.query, [tool.name for tool in game.briefing.tools]) == ("Open lock 2.", ["act"])
        solution = await world.tasks[2].reference()
        assert solution is await world.tasks[2].reference()
        wrong = next(action for action in await game.admissible() if action != solution[0].to_call())
        assert await game.step(wrong) == Observation(text="Clunk.", rejected=True)
        assert await act(game, "sing") == Observation(text="What?", rejected=True)
        for bad in (call("look"), call("act"), call("act", command=1), call("act", command="pid", also="x")):
            assert (await game.step(bad)).rejected
        assert (await act(game, "raise")).rejected and "ZeroDivisionError" in game.history[-1].crash
        assert await game.step(Reply(text="I won.")) == Observation(ended_by="agent")
        assert not await won(game)
        assert [(await game.step(step.to_call())).ended_by for step in solution] == [None, None, "world"]
        assert (await act(game, "die")).ended_by == "world"
        assert await won(game) and not await game.admissible()


async def test_the_threshold_decides_and_truncation_ends():
    options = {"threshold": "0.5", "arguments": '{"digits": 2}'}
    async with open_world(LOCK, options) as world, world.open(task := world.tasks[0], 0) as game:
        await game.step((await task.reference())[0].to_call())
        assert (await act(game, "leave")).ended_by == "world" and await won(game)


@either_way
async def test_forks_go_their_own_ways_and_outlive_their_parent(fork):
    async with open_world(LOCK, {"fork": fork, "keep": "0"}) as world, AsyncExitStack() as stack:
        first, *rest = await world.tasks[0].reference()
        async with world.open(world.tasks[0], 0) as parent:
            await parent.step(first.to_call())
            await act(parent, "roll")
            winner, other = await asyncio.gather(*(stack.enter_async_context(parent.fork()) for _ in range(2)))
            assert winner.history == parent.history
            assert await act(other, "roll") == await act(parent, "roll")
        async with winner.fork() as grandchild:
            for step in rest:
                await grandchild.step(step.to_call())
            assert [await won(game) for game in (grandchild, winner, other)] == [True, False, False]


async def test_a_replay_that_differs_is_an_error():
    async with open_world(LOCK) as world, world.open(world.tasks[0], 0) as game:
        await pid(game)
        with pytest.raises(AttemptError, match="does not replay the same way: step 0"):
            async with game.fork():
                pass


async def test_a_game_is_loaded_once_few_stay_and_a_lost_one_is_loaded_again(tmp_path):
    options = {"fork": "process", "keep": "1", "arguments": json.dumps({"log": str(log := tmp_path / "log")})}
    async with open_world(LOCK, options) as world:

        async def play(number):
            async with world.open(world.tasks[number], 0) as game:
                return await pid(game)

        def loads():
            return [tuple(map(int, line.split())) for line in log.read_text().splitlines()]

        attempts = await asyncio.gather(*(play(0) for _ in range(20)))
        await play(1)
        (_, evicted), (_, kept) = loads()
        assert eventually(lambda: not any(map(running, [evicted, *attempts]))) and running(kept)
        os.kill(kept, signal.SIGKILL)
        assert eventually(lambda: not running(kept))
        await play(1)
        assert [seed for seed, _ in loads()] == [0, 1, 1]


@either_way
async def test_a_game_that_hangs_or_dies_is_an_error_and_spoils_no_other(fork):
    async with open_world(LOCK, {"fork": fork}) as world:
        for command, cause in [("hang", "gave no answer"), ("die", "died")]:
            async with world.open(world.tasks[0], 0) as game:
                worker, game.process.timeout = await pid(game), 2
                with pytest.raises(AttemptError, match=f"{cause} .*while playing '{command}'"):
                    await act(game, command)
            assert eventually(lambda worker=worker: not running(worker))


def test_no_worker_outlives_a_killed_runner():
    script = f"""
import asyncio, os, forkyard
from forkyard.core.messages import ToolCall
async def main():
    async with forkyard.open_world({LOCK!r}, {{"fork": "process"}}) as world, world.open(world.tasks[0], 0) as game:
        print((await game.step(ToolCall(name="act", arguments={{"command": "pid"}}))).text, flush=True)
        asyncio.get_running_loop().call_later(0.2, os.kill, os.getpid(), 9)
        await game.step(ToolCall(name="act", arguments={{"command": "hang"}}))
asyncio.run(main())
"""
    worker = int(subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120).stdout)
    assert eventually(lambda: not running(worker))


async def test_only_named_variables_reach_the_game(monkeypatch):
    monkeypatch.setenv("LOCK_SECRET", "sesame")
    for options, seen in [({}, "None"), ({"env": "LOCK_SECRET"}, "sesame")]:
        async with open_world(LOCK, options) as world, world.open(world.tasks[0], 0) as game:
            assert (await act(game, "secret")).text == seen


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("gym:", {}, "needs an environment"),
        ("gym:nowhere:Lock-v0", {}, "No module named 'nowhere'"),
        ("gym:locks:Lok-v0", {}, "Did you mean: `Lock`"),
        ("gym:CartPole-v1", {}, "Discrete.*not text"),
        (LOCK, {"arguments": '{"colour": 1}'}, "unexpected keyword argument 'colour'"),
        (LOCK, {"arguments": "[]"}, "--option: arguments"),
        (LOCK, {"task": "3"}, "did you mean 'tasks'"),
        (LOCK, {"tasks": "0"}, "--option: tasks"),
        (LOCK, {"rejected": "("}, "--option: rejected"),
        ("alfworld:nowhere", {}, "no such folder"),
        ("scienceworld:", {"variations": "few"}, "--option: variations"),
    ],
)
async def test_bad_input(name, options, message):
    with pytest.raises(BadInput, match=message):
        async with open_world(name, options):
            pass


@pytest.mark.parametrize(
    ("name", "extra"), [("alfworld:.", "alfworld"), ("scienceworld:", "scienceworld"), (LOCK, "gym")]
)
async def test_a_missing_extra_gives_the_install_command(monkeypatch, name, extra):
    monkeypatch.setattr("forkyard.worlds.options.find_spec", lambda _: None)
    with pytest.raises(BadInput, match=rf"pip install '.\[{extra}\]'"):
        async with open_world(name):
            pass


def test_the_command_checks_plays_and_regrades(tmp_path):
    assert json.loads(forkyard("check", LOCK, "-o", "tasks=3", "--json").stdout)["problems"] == []
    done = forkyard("eval", LOCK, "-o", "tasks=3", "--agent", "solution", "-k", 2, "--out", tmp_path / "run", "--json")
    assert json.loads(done.stdout)["passed"] == 6
    forkyard("regrade", tmp_path / "run")
