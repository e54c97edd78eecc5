import json
import signal
import subprocess
import sys

import pytest
import servers
from support import FORKYARD, call, eventually, grade, running, solution, write_world

from forkyard import BadInput
from forkyard.core.errors import LimitReached
from forkyard.worlds.database.settings import read_settings

INSERT = "insert into t (v) values (1)"
TASKS = [{"id": "a", "query": "q", "solution": solution(INSERT)}]


def setting(**keys):
    keys = keys if "mcp" in keys else {"openapi": "/openapi.json", **keys}
    return f"server: {json.dumps({'run': [sys.executable, 'server.py', '${PORT}', '${DATABASE_PATH}'], **keys})}\n"


def all_gone(folder):
    pids = [int(pid) for file in folder.glob("**/pids") for pid in file.read_text().split()]
    return pids and eventually(lambda: not any(map(running, pids)))


async def test_statuses_redirects_and_forks(make_world, caplog):
    world = await make_world(tasks=TASKS, world=setting(), server=servers.WEB)
    assert [tool.name for tool in world.briefing.tools] == ["sql", "run"]
    assert (await grade(world, INSERT)).passed and not (await grade(world, "select 1")).passed
    async with world.open(world.tasks[0], 0) as instance:

        async def run(code):
            seen = await instance.step(call("run", code=code))
            return seen.text, seen.rejected, instance.history[-1].crash

        assert (await run("200, str(URL == f'sqlite:///{sys.argv[2]}')"))[0] == "True"
        assert await run("409, 'Shipped.'") == ("Error: HTTP 409 Conflict: Shipped.", True, None)
        text, rejected, crash = await run("1 / 0")
        assert text == "Error: HTTP 500 Internal Server Error: Sorry." and rejected
        assert "ZeroDivisionError" in crash and crash.splitlines()[-1].startswith("HTTP 500")
        assert await run("memory.append(1) or 204, ''") == ("HTTP 204 No Content", False, None)
        assert (await run("303, '', '/openapi.json'"))[0].startswith('{"openapi"')
        assert (await run("303, '', elsewhere()"))[0].startswith("HTTP 303 See Other\nLocation: http://127.0.0.1:")
        assert (await run("200, str(visitors())"))[0] == "0"
    async with world.open(world.tasks[0], 0) as instance:
        assert (await run("200, f'http://{self.headers[\"Host\"]}/page/2'"))[0] == "http://app/page/2"
        await run(f"memory.append(1) or afterwards.append({INSERT!r}) or 200, 'ok'")
        assert len(instance.history[-1].changes) == 1
        async with instance.fork() as child:
            assert (await child.step(call("run", code="200, str(memory)"))).text == "[1]"
            assert (await child.grade([])).passed
    assert not caplog.text


async def test_a_headers_variable_is_sent_and_never_shown(make_world, monkeypatch, tmp_path):
    text = setting(headers={"Authorization": "Bearer ${SHOP_LOGIN}"}, operations=["run"], openapi="../api.json")
    with pytest.raises(BadInput, match="the variable SHOP_LOGIN is not set"):
        await make_world(world=text, server=servers.WEB)
    monkeypatch.setenv("SHOP_LOGIN", "open-sesame")
    with pytest.raises(BadInput, match=r"api.json` is no file in the world, and the server answers 404"):
        await make_world(world=text, server=servers.WEB)
    (tmp_path / "api.json").write_text(json.dumps(servers.DOCUMENT, indent=1), "utf-8-sig", newline="\r\n")
    world = await make_world(world=text, server=servers.WEB)
    assert [tool.name for tool in world.briefing.tools] == ["run"]
    async with world.open(world.tasks[0], 0) as instance:
        await instance.step(call("run", code="sql(f'insert into t (v) values ({login!r})') and 200, login[::-1]"))
        await instance.step(call("run", code="print(login) or 500, login"))
        with pytest.raises(LimitReached, match=r"Bearer \[secret\]"):
            await instance.step(call("run", code="os._exit(1)"))
    sent, shown = instance.history
    assert sent.observation.text == "Bearer open-sesame"[::-1] and sent.changes[0].after["v"] == "Bearer [secret]"
    assert "sesame" not in shown.model_dump_json() and "[secret]" in shown.crash


@pytest.mark.parametrize(
    ("code", "cause"), [("os._exit(5)", r"died \(exit status 5\)"), ("time.sleep(600)", "gave no answer in 1 seconds")]
)
async def test_a_server_that_hangs_or_dies_is_at_a_limit_and_ends(make_world, tmp_path, code, cause):
    world = await make_world(world=f"{setting()}tool_timeout: 1", server=servers.WEB)
    async with world.open(world.tasks[0], 0) as instance:
        with pytest.raises(LimitReached, match=f"(?s){cause} while running run.*last words"):
            await instance.step(call("run", code=code))
        assert all_gone(tmp_path)


@pytest.mark.parametrize(
    ("code", "cause"), [("exit(3)", "ended with status 3"), ("time.sleep(600)", r"did not listen on \$PORT")]
)
async def test_a_server_that_does_not_start_is_named_with_its_log(make_world, code, cause):
    server = f"import time; print('last words'); {code}"
    with pytest.raises(BadInput, match=f"(?s){cause}.*last words"):
        await make_world(world=f"{setting()}start_timeout: 2", server=server)


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        ("http://localhost:8000/mcp", "did not start cannot be forked"),
        ("{url: http://localhost:8000}", "did not start cannot be forked"),
        ("{run: [app], openapi: 'https://shop.invalid/openapi.json'}", "did not start cannot be forked"),
        ("{run: app}", "give one of `mcp` and `openapi`"),
        ("{run: app, mcp: /mcp, openapi: /api}", "give one of"),
        ("{mcp: /mcp}", "run is missing"),
        ("{run: python migrate.py && app, mcp: /mcp}", "no shell reads it"),
        ("{run: DEBUG=1 app, mcp: /mcp}", "no shell reads it"),
        ("{run: cd api; app, mcp: /mcp}", "no shell reads it"),
        ("{run: app, open_api: /api}", r"unknown key 'open_api' \(did you mean 'openapi'"),
        ("{run: app, mcp: /mcp, headers: {X Key: a}}", "no space in the name"),
    ],
)
def test_a_bad_setting_is_explained(tmp_path, server, cause):
    with pytest.raises(BadInput, match=f"world.yaml: server: .*{cause}"):
        read_settings(write_world(tmp_path, world=f"server: {server}"))


def test_a_killed_run_leaves_no_server_and_no_copy(tmp_path):
    hang = call("run", code="open('hanging', 'w') and time.sleep(600)")
    tasks = [{"id": "a", "query": "q", "solution": solution(hang)}]
    folder = write_world(tmp_path / "world", tasks=tasks, world=setting(), server=servers.WEB)
    (scratch := tmp_path / "tmp").mkdir()
    command = [*FORKYARD, "eval", ".", "--agent", "solution"]
    with subprocess.Popen(command, cwd=folder, env={"TMPDIR": str(scratch), "PATH": "/usr/bin:/bin"}) as process:
        assert eventually((folder / "hanging").exists, 120)
        process.send_signal(signal.SIGKILL)
    assert all_gone(folder) and eventually(lambda: not list(scratch.iterdir()))


@pytest.mark.slow
async def test_the_official_sdks_server_over_http(make_world):
    server = servers.SDK.replace("server.run()", "server.run('streamable-http', port=int(sys.argv[1]))")
    with pytest.raises(BadInput, match=r"`mcp: /sse` answers 404 Not Found"):
        await make_world(world=setting(mcp="/sse"), server=server)
    world = await make_world(tasks=TASKS, world=setting(mcp="/mcp", operations="sql, run"), server=server)
    async with world.open(world.tasks[0], 0) as instance:
        steps = [call("sql", query="nonsense"), call("sql", query=INSERT)]
        assert [(await instance.step(step)).rejected for step in steps] == [True, False]
        assert "OperationalError" in instance.history[0].crash and (await instance.grade([])).passed
        with pytest.raises(LimitReached, match=r"died \(exit status 5\)"):
            await instance.step(call("run", code="os._exit(5)"))
