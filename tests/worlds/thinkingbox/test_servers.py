"""Forking servers, what surrounds them, and their failures."""

import asyncio
import json
import os
import signal
import subprocess
import time

import pytest
from support import FORKYARD, call

from forkyard import AttemptError, BadInput, open_world

pytestmark = pytest.mark.slow
SAW = call("lend", loan={"item": "saw"})
LIFESPAN = """
import contextlib
@contextlib.asynccontextmanager
async def lifespan(server):
    yield
mcp, inner = FastMCP("outer", lifespan=lifespan), mcp
mcp.mount(inner)
"""
SLEEPER = "subprocess.Popen(['sleep', '600']).pid"


async def run(attempt, code):
    return json.loads((await attempt.step(call("run", code=code))).text)


def all_end(pids):
    for _ in range(100):
        listed = subprocess.run(["ps", "-o", "stat=", "-p", ",".join(map(str, pids))], capture_output=True, text=True)
        if all(state.startswith("Z") for state in listed.stdout.split()):
            return True
        time.sleep(0.1)
    return False


@pytest.mark.parametrize(
    ("given", "loads"),
    [
        ({}, 1),
        ({"options": {"fork": "no"}}, 2),
        ({"server": LIFESPAN}, 2),
        ({"files": {"servers/servers.yaml": {"servers": {"shed": {"command": ["python", "-u", "-m", "shed"]}}}}}, 1),
        ({"ending": "import asyncio; asyncio.run(mcp.run_stdio_async(show_banner=False))"}, 2),
        ({"server": "import threading; threading.Thread(target=time.sleep, args=[600], daemon=True).start()"}, 2),
    ],
)
async def test_attempts_are_apart_whether_or_not_the_server_can_be_forked(shed, given, loads):
    world = await shed(**given)
    async with world.open(world.tasks[0], 0) as one, world.open(world.tasks[0], 1) as two:
        seen = await asyncio.gather(one.step(SAW), two.step(SAW))
        assert [json.loads(observation.text)["count"] for observation in seen] == [1, 1]
        assert seen[0] != seen[1]
        assert len({await run(attempt, "LOADED_IN") for attempt in (one, two)}) == loads


async def test_a_fork_finds_its_tools_ready_and_none_of_them_run(shed):
    world = await shed(server="from fastmcp.utilities.types import get_cached_typeadapter as adapters")
    async with world.open(world.tasks[0], 0) as attempt:
        built, loans = await run(attempt, "[adapters.cache_info().misses, state['loans']]")
        await attempt.step(SAW)
        assert (await run(attempt, "adapters.cache_info().misses"), loans) == (built, [])


async def test_a_tools_children_end_with_their_attempt(shed):
    world = await shed()
    async with world.open(world.tasks[0], 0) as attempt:
        child = await run(attempt, SLEEPER)
    assert all_end([child])


async def test_they_end_too_if_the_copy_hears_of_the_end_before_its_template(shed):
    world = await shed()
    async with world.open(world.tasks[0], 0) as attempt:
        template, copy, child = await run(attempt, f"[LOADED_IN, os.getpid(), {SLEEPER}]")
        os.kill(template, signal.SIGSTOP)
    assert all_end([copy])
    os.kill(template, signal.SIGCONT)
    assert all_end([child])


async def test_a_fork_goes_its_own_way_or_says_why_it_cannot(shed):
    world = await shed()
    async with world.open(world.tasks[0], 0) as attempt:
        await attempt.step(SAW)
        async with attempt.fork() as child:
            assert child.history == attempt.history
            assert json.loads((await child.step(SAW)).text)["count"] == 2
        assert await run(attempt, "len(state['loans'])") == 1
        await run(attempt, "time.time()")
        with pytest.raises(AttemptError, match=r"cannot be forked: .* step 2 gave"):
            async with attempt.fork():
                pass


@pytest.mark.parametrize(("clock", "now"), [("story", "2031-03-04 10:30:00"), ("2020-02-03", "2020-02-03 00:00:00")])
async def test_the_clock_can_be_pinned(shed, clock, now):
    world = await shed(options={"clock": clock})
    async with world.open(world.tasks[0], 0) as attempt:
        assert await run(attempt, "datetime.now(UTC)") == f"{now}+00:00"


async def test_a_server_gets_its_own_variables_and_a_teardown(shed, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-servers")
    world = await shed(init={"shed": {"farewell": str(tmp_path / "gone")}})
    async with world.open(world.tasks[0], 0) as attempt:
        variables, pid = await run(attempt, "[dict(os.environ), os.getpid()]")
    assert (variables["A"], variables["THINKINGBOX_DATA"]) == ("b", str(world.dataset.root))
    assert "OPENAI_API_KEY" not in variables
    assert (tmp_path / "gone").exists()
    assert all_end([pid])


async def test_the_embedded_search_ranks(shed):
    texts = ["Saws are sharp.", "Ladders are lent for a day.", "Late returns of ladders cost a fee.", "We sell tea."]
    world = await shed(init={"shed": {"sources": texts}})
    async with world.open(world.tasks[0], 0) as attempt:
        found = json.loads((await attempt.step(call("search", query='returning a "ladder" late?'))).text)
    assert found == [texts[2], texts[1], texts[0]]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"server": "import no_such_package"}, "(?s)died while starting.*No module named 'no_such_package'"),
        ({"server": "print('Welcome')"}, "printed 'Welcome' to its standard output"),
        (
            {"server": "time.sleep(600)", "options": {"start_timeout": "1"}},
            "gave no answer in 1 seconds while starting",
        ),
        ({"init": {"shed": {"status": "broken"}}}, "refused its init.*broken"),
        ({"server": "mcp.local_provider.remove_tool('hours')"}, "no server offers the scenario's tool 'hours'"),
    ],
)
async def test_a_server_that_does_not_start(shed, given, message):
    world = await shed(**given)
    with pytest.raises(AttemptError, match=message):
        async with world.open(world.tasks[0], 0):
            pass


async def test_a_failing_server_costs_only_its_attempt(shed):
    world = await shed(options={"timeout": "2"})
    for code, message in [("os._exit(1)", "died"), ("time.sleep(600)", "gave no answer"), ("print(1)", "printed '1'")]:
        async with world.open(world.tasks[0], 0) as attempt:
            pid = await run(attempt, "print('last words', file=sys.stderr) or os.getpid()")
            with pytest.raises(AttemptError, match=f"(?s)the server shed {message}.*last words"):
                await run(attempt, code)
        assert all_end([pid])


async def test_a_template_that_was_killed_is_loaded_again(shed):
    world = await shed()
    async with world.open(world.tasks[0], 0) as attempt:
        first = await run(attempt, "os.kill(LOADED_IN, 9) or LOADED_IN")
    assert all_end([first])
    with pytest.raises(AttemptError, match="could not be forked"):
        async with world.open(world.tasks[0], 0):
            pass
    async with world.open(world.tasks[0], 0) as attempt:
        assert await run(attempt, "LOADED_IN") != first


async def test_nothing_outlives_the_world(write_dataset):
    name = f"thinkingbox:{write_dataset()}"
    async with open_world(name, {"search": "embedded"}) as world, world.open(world.tasks[0], 0) as attempt:
        pids = await run(attempt, f"[LOADED_IN, os.getpid(), {SLEEPER}]")
    assert all_end(pids)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_an_interrupted_run(write_dataset, tmp_path, stop):
    note = tmp_path / "pids"
    code = f"print(LOADED_IN, os.getpid(), {SLEEPER}, file=open({str(note)!r}, 'w'), flush=True) or time.sleep(600)"
    golden = {"golden_test_case": {"tool_interactions": [{"tool": "run", "parameters": {"code": code}}]}}
    name = f"thinkingbox:{write_dataset(init={'shed': golden})}"
    command = [*FORKYARD, "eval", name, "-o", "search=embedded", "--agent", "solution", "--out", tmp_path / "run"]
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        while not (note.exists() and note.read_text().endswith("\n")):
            assert process.poll() is None
            time.sleep(0.1)
        process.send_signal(stop)
        process.wait(30)
    assert all_end(note.read_text().split())


async def test_dependencies_that_cannot_be_installed(shed):
    with pytest.raises(BadInput, match=r"(?s)could not be built.*not a requirement"):
        await shed(files={"servers/shed/pyproject.toml": '[project]\ndependencies = ["not a requirement"]'})
