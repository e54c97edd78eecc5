import asyncio
import json
import shutil
import socket
from pathlib import Path

import pytest
from support import Scripted, call, forkyard, play

from forkyard.agents.builtin import IdleAgent, ToolsAgent
from forkyard.core.episodes import Reply
from forkyard.core.messages import ToolCall
from forkyard.rollout.config import RolloutConfig
from forkyard.worlds.harbor import prepared_tasks as starts


async def machines(world):
    return [machine.info.kind for machine in await (await world.sandboxes()).runtime.machines("")]


async def test_what_the_agent_sees(start, sh):
    attempt = await start({"environment/src/a.txt": "hello"})
    assert "/app" in attempt.briefing.instructions and attempt.briefing.query == "Finish one."
    assert await sh(attempt, "pwd; cat src/a.txt") == "/app\nhello"
    mixed = await attempt.step(call("shell", command="echo a; echo b >&2; echo c; exit 3"))
    assert (mixed.text, mixed.rejected) == ("a\nb\nc\n[exit status 3]", False)
    assert "syntax error" in (await attempt.step(call("shell", command="echo ("))).text
    long = await sh(attempt, "seq 100000")
    assert long.startswith("1\n2\n") and long.endswith("\n100000") and "bytes dropped" in long and len(long) < 17_000
    await sh(attempt, "rm -r /app")
    assert await sh(attempt, "pwd") == "/app"
    end = await attempt.step(Reply(text="Done."))
    assert (end.ended_by, end.answerable) == ("agent", True)


async def test_bad_calls_are_rejected(start, sh):
    attempt = await start()
    for bad in (
        call("bash", command="touch x"),
        call("shell"),
        call("shell", command=["touch", "x"]),
        call("shell", command="touch x", cwd="/"),
        call("shell", command=" "),
        call("shell", command="touch x\0"),
        ToolCall.from_json("shell", "{"),
    ):
        assert (await attempt.step(bad)).rejected
    assert await sh(attempt, "ls") == ""


async def test_time_limits(start, sh):
    attempt = await start(toml="[agent]\ntimeout_sec = 3", options={"timeout": "2"})
    first = await attempt.step(call("shell", command="touch done; echo begun; sleep 600"))
    assert (first.text, first.over) == ("begun\n[timed out after 2 seconds]", False)
    async with attempt.fork() as child:
        assert (await child.step(call("shell", command="sleep 600"))).ended_by == "time"
        assert (await child.grade([])).passed


async def test_settings_reach_the_sandbox(start, sh, image):
    toml = f'[environment]\ndocker_image = "{image}"\nworkdir = "/w"\ncpus = 1\nmemory = "1G"\nstorage_mb = 2'
    attempt = await start({"environment/a": "x"}, toml=toml)
    assert await sh(attempt, "pwd; ls; cat /etc/old/file") == "/w\na\nfrom the image"
    limits = attempt.box.spec.limits
    assert (limits.cpus, limits.memory_mb, limits.disk_mb) == (1, 1024, 2)


async def test_the_image_option_stands_in_for_host(start, sh, image):
    assert await sh(await start(options={"image": image}), "pwd; cat /etc/old/file") == "/app\nfrom the image"


@pytest.mark.parametrize(("allowed", "seen"), [("", "none"), ("OTHER,MY_KEY", "very-secret")])
async def test_a_variable_of_the_host_is_handed_over_only_on_request(start, sh, monkeypatch, allowed, seen):
    monkeypatch.setenv("MY_KEY", "very-secret")
    toml = "[environment.env]\nA = '${MY_KEY:-none}'\n[verifier.env]\nB = 'for-tests'"
    attempt = await start(toml=toml, options={"env": allowed}, check='echo "$A $B" >&2')
    assert await sh(attempt, 'echo "$A$B$MY_KEY"') == seen
    assert (await attempt.grade([])).checks[0].reason == f"{'[secret]' if allowed else 'none'} for-tests"


@pytest.mark.parametrize(
    ("option", "toml", "expected"),
    [
        ("off", "", (False, False)),
        ("tests", "", (False, True)),
        ("all", "", (True, True)),
        ("all", "[environment]\nallow_internet = false", (False, False)),
        ("all", "[agent]\nnetwork_mode = 'no-network'", (False, True)),
    ],
)
async def test_network(start, sh, option, toml, expected):
    with socket.create_server(("127.0.0.1", 0)) as server:
        reach = f"bash -c ': > /dev/tcp/127.0.0.1/{server.getsockname()[1]}' 2> /dev/null"
        attempt = await start(toml=toml, options={"network": option}, check=reach, dockerfile=f"FROM host\nRUN {reach}")
        assert (await sh(attempt, f"{reach}; echo $?") == "0", (await attempt.grade([])).passed) == expected


async def test_forks_and_attempts_are_apart_and_share_one_build(write, load, sh):
    write(dockerfile="FROM host\nWORKDIR /app\nRUN cat /proc/sys/kernel/random/uuid > built")
    world = await load()

    async def one():
        async with world.open(world.tasks[0], 0) as attempt:
            built = await sh(attempt, "cat built; [ ! -e before ] && touch before")
            async with attempt.fork() as child:
                await sh(child, "rm before && touch done")
                assert (await child.grade([])).passed and not (await attempt.grade([])).passed
                assert (len(attempt.history), len(child.history)) == (1, 2)
            return built

    assert len({*await asyncio.gather(one(), one(), one()), await one()}) == 1


async def test_no_sandbox_remains(write, load, monkeypatch):
    monkeypatch.setattr(starts, "KEPT", 2)
    for name in "abcd":
        write(name=name)
    write(name="slow", dockerfile="FROM host\nRUN sleep 600")
    world = await load()
    assert (await play(world, world.tasks[0], 0, RolloutConfig(IdleAgent()))).outcome == "fail"
    assert await machines(world) == ["snapshot"]
    busy = RolloutConfig(
        ToolsAgent(), {"agent": Scripted(call("shell", command="sleep 600 & touch done"))}, max_steps=1
    )
    limited = await play(world, world.tasks[1], 0, busy)
    assert (limited.ended_by, limited.outcome) == ("max_steps", "pass")
    with pytest.raises(ZeroDivisionError):
        async with world.open(world.tasks[2], 0) as attempt, attempt.fork():
            raise ZeroDivisionError
    assert await machines(world) == ["snapshot"] * 2

    async def wait(task):
        async with world.open(task, 0) as attempt:
            waiting.set()
            await attempt.step(call("shell", command="sleep 600"))

    waiting = asyncio.Event()
    running = [asyncio.create_task(wait(task)) for task in world.tasks[3:]]
    await waiting.wait()
    assert (await machines(world)).count("sandbox") == 2
    for task in running:
        task.cancel()
    await asyncio.wait(running)
    assert set(await machines(world)) == {"snapshot"}


async def test_the_task_is_hidden_even_under_a_system_folder(start, sh, tmp_path):
    attempt = await start()
    assert await sh(attempt, f"ls -d /tests /solution {tmp_path} 2> /dev/null; ls /logs/verifier") == ""
    shown = next(folder for folder in sorted(Path("/usr/share").glob("*/")) if any(folder.glob("*"))).resolve()
    assert await sh(attempt, f"ls {shown}")
    shutil.rmtree(tmp_path / "tasks" / "one" / "solution")
    (tmp_path / "tasks" / "one" / "solution").symlink_to(shown)
    linked = await start({"solution/solve.sh": None})
    assert await sh(linked, f"ls {shown}") == ""
    assert str(tmp_path / "tasks") in linked.box.spec.hidden


def test_commands(write, tmp_path):
    def run(*arguments, status=0):
        return forkyard(*arguments, status=status, cwd=tmp_path)

    write()
    play = ("eval", "harbor:tasks", "--agent", "solution", "-k", 3)
    run(*play, "-o", "runtime=nowhere", "--dry-run")
    failed = run(*play, "-o", "runtime=nowhere", "--out", "none", status=3)
    assert failed.stderr.count("is not a runtime") == 1
    assert json.loads(run(*play, "--out", "run", "--json").stdout)["passed"] == 3
    exported = [json.loads(line) for line in run("export", "run", "--format", "jsonl").stdout.splitlines()]
    assert [episode["messages"][-2]["content"] for episode in exported] == ["[exit status 0]"] * 3
    write(check="[ -f other ]")
    run("regrade", "run")
    assert json.loads(run("report", "run", "--json").stdout)["failed"] == 3
    assert "the reward is 0" in run("report", "run").stdout
