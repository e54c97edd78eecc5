import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import servers
from support import FORKYARD, call, eventually, forkyard, grade, running, solution, write_world

from forkyard import AttemptError, BadInput, check

INSERT = "insert into t (v) values (1)"
TASKS = [{"id": "a", "query": "q", "solution": solution(INSERT)}]
# The server and a child of its own note their ids.
NOTE = """open('pids', 'a').write(f'{os.getpid()} {subprocess.Popen(["sleep", "600"]).pid} ')
print('last words', file=sys.stderr)"""


def pids(folder):
    # Unlike rglob, os.walk passes over a temporary folder that is being deleted.
    files = [Path(place, "pids") for place, _, names in os.walk(folder) if "pids" in names]
    return [int(pid) for file in files for pid in file.read_text().split()]


def all_gone(folder):
    return pids(folder) and eventually(lambda: not any(map(running, pids(folder))))


@pytest.mark.parametrize("kind", ["handshake", "handshake-free", "fragile", "sdk"])
async def test_every_kind_of_server_is_graded_by_its_rows(make_world, kind):
    world = await make_world(
        tasks=TASKS, world=servers.SETTING, server=servers.SDK if kind == "sdk" else servers.by_hand(kind)
    )
    assert [tool.name for tool in world.briefing.tools] == ["sql", "run"]
    assert world.host.server.mode == ("legacy" if kind in ("handshake", "fragile") else "auto")
    async with world.open(world.tasks[0], 0) as instance:
        steps = [call("sql"), call("sql", query="nonsense"), call("sql", query=INSERT)]
        assert [(await instance.step(step)).rejected for step in steps] == [True, True, False]
        assert (await instance.grade([])).passed


@pytest.mark.skipif(not shutil.which("node"), reason="needs node")
async def test_a_server_in_another_language(make_world):
    script = """require('readline').createInterface({input: process.stdin}).on('line', line => {
        const {id, method} = JSON.parse(line), result = {
            initialize: {protocolVersion: '2025-06-18', capabilities: {}, serverInfo: {name: 'n', version: '1'}},
            'tools/list': {tools: [{name: 'url', inputSchema: {type: 'object'}}]},
            'tools/call': {content: [{type: 'text', text: process.env.DATABASE_URL},
                                     {type: 'image', data: '', mimeType: 'a/b'}]},
        }[method];
        const reply = result ? {result} : {error: {code: -32601, message: ''}};
        if (id !== undefined) console.log(JSON.stringify({jsonrpc: '2.0', id, ...reply}));
    })"""
    world = await make_world(world=f"server: {json.dumps(['node', '-e', script])}")
    async with world.open(world.tasks[0], 0) as instance:
        url, image = (await instance.step(call("url"))).text.split("\n")
    assert (url[:11], image) == ("sqlite:////", "[image left out: 0 bytes of a/b cannot be shown]")


@pytest.mark.parametrize(
    ("prelude", "cause"),
    [
        ("sys.exit(3)", r"died \(exit status 3\)"),
        ("time.sleep(600)", "gave no answer in 3 seconds"),
        ("print('Listening!', flush=True)", "printed 'Listening!' to its standard output"),
    ],
)
async def test_a_server_that_fails_to_start_is_named_with_its_log(make_world, tmp_path, prelude, cause):
    with pytest.raises(BadInput, match=f"(?s){cause}.*while starting.*last words"):
        await make_world(
            world=f"{servers.SETTING}start_timeout: 3", server=servers.by_hand(prelude=f"{NOTE}; {prelude}")
        )
    assert all_gone(tmp_path)


async def test_a_missing_program_is_named(make_world):
    with pytest.raises(BadInput, match="no-such-program"):
        await make_world(world="server: no-such-program --flag")


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("os._exit(5)", r"died \(exit status 5\)"),
        ("time.sleep(600)", "gave no answer in 2 seconds"),
        ("print('debugging', flush=True)", "printed 'debugging'"),
        ("print('x' * 70_000_000, flush=True)", "printed over 64 MiB"),
    ],
)
async def test_a_server_that_fails_in_a_call_is_an_error_and_leaves_nothing(make_world, tmp_path, code, cause):
    world = await make_world(world=f"{servers.SETTING}tool_timeout: 2", server=servers.by_hand(prelude=NOTE))
    with pytest.raises(AttemptError, match=f"(?s){cause}.*while running run.*last words"):
        await grade(world, call("run", code=code))
    assert all_gone(tmp_path)


async def test_it_gets_a_minimal_environment_and_what_it_writes_at_start_is_not_graded(make_world, monkeypatch):
    monkeypatch.setenv("PRODUCTION_KEY", "production-secret")
    server = servers.by_hand(prelude="sql('create table migrations (n); insert into t (v) values (random())')")
    world = await make_world(tasks=TASKS, world=servers.SETTING, server=server)
    assert await check(world) == []
    async with world.open(world.tasks[0], 0) as instance:
        assert "PRODUCTION_KEY" not in (await instance.step(call("run", code="list(os.environ)"))).text


async def test_a_fork_brings_back_the_servers_memory_or_says_that_it_could_not(make_world, caplog):
    world = await make_world(world=servers.SETTING, server=servers.by_hand())
    async with world.open(world.tasks[0], 0) as instance:
        for code, memory in [("memory.append(1)", "[1]"), ("os.getpid()", "[]")]:
            await instance.step(call("run", code=code))
            async with instance.fork() as child:
                assert (await child.step(call("run", code="memory"))).text == memory
            assert ("not its process's memory" in caplog.text) == (memory == "[]")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_no_server_and_no_copy(tmp_path, stop):
    hang = "open('hanging', 'w') and time.sleep(600)"
    tasks = [{"id": "a", "query": "q", "solution": solution(call("run", code=hang))}]
    write_world(tmp_path, tasks=tasks, world=servers.SETTING, server=servers.by_hand(prelude=NOTE))
    (scratch := tmp_path / "tmp").mkdir()
    command = [*FORKYARD, "eval", ".", "--agent", "solution"]
    with subprocess.Popen(command, cwd=tmp_path, env={"TMPDIR": str(scratch), "PATH": "/usr/bin:/bin"}) as process:
        assert eventually((tmp_path / "hanging").exists)
        process.send_signal(stop)
    assert all_gone(tmp_path) and eventually(lambda: not list(scratch.iterdir()))


def test_the_command_runs_a_server_world_quietly(tmp_path):
    write_world(tmp_path, tasks=TASKS, world="server: [python, server.py]", server=servers.by_hand())
    done = forkyard("eval", ".", "--agent", "solution", "-k", 3, "--min-pass", 1, cwd=tmp_path)
    assert len(done.stderr.splitlines()) == 1
