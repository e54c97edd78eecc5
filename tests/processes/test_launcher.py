"""What is loaded ahead of a server or an application, what is not, and that nothing of it is left."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import pytest
import servers
from support import FORKYARD, call, eventually, grade, running, solution, write_world

from forkyard import AttemptError
from forkyard.processes import launcher

INSERT = "insert into t (v) values (1)"
TASKS = [{"id": "a", "query": "q", "solution": solution(INSERT)}]
# By name: a library, what the server does to import it, and what is then true in a fresh start.
FIT = {
    "plain": ("calls = []", "", "plain.calls.append(1) or plain.calls == [1]"),
    "lists": ("import os; mine = [n for n in os.environ if n.startswith('LISTS_')]", "", "not lists.mine"),
}
UNFIT = {
    "address": ("import os; kind = len(os.environ['DATABASE_URL']) > 30", "", "address.kind"),
    "argument": ("import sys; last = sys.argv[-1]", "", "argument.last == URL"),
    "setting": ("import os; mode = os.getenv('MODE')", "os.environ['MODE'] = 'test'", "setting.mode == 'test'"),
    "patched": ("from shlex import quote", "import shlex; shlex.quote = len", "patched.quote is len"),
    "shadowed": ("from colorsys import ONE_THIRD", "", "shadowed.ONE_THIRD == 'mine'"),
    "thread": ("import _thread, time; _thread.start_new_thread(time.sleep, (99,))", "", "len(os.listdir(TASK)) == 2"),
    "handle": ("file = open(__file__, 'rb', 0)", "", "handle.file.read(4) == b'file'"),
    "writes": ("open('note', 'w').close()", "", "not os.remove('note')"),
    "reads": ("size = lambda n=open('count').read(): n", "", "reads.size() == open('count').read()"),
    "exports": ("import os; os.environ['EXPORTED'] = '1'", "early = 'EXPORTED' in os.environ", "not early"),
    "logs": (
        "import logging; log = logging.getLogger('logs')",
        "import logging.config; logging.config.dictConfig({'version': 1})",
        "not logs.log.disabled",
    ),
}


@pytest.fixture
def install(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(folder))
    return lambda name, code: (folder / f"{name}.py").write_text(code)


def server(prelude="", command=(sys.executable, "server.py", "${DATABASE_URL}")):
    code = f"import sys; AHEAD = set(sys.modules)\n{servers.by_hand(prelude=prelude)}"
    return {"tasks": TASKS, "world": f"server: {json.dumps(command)}", "server": code}


async def evaluated(world, *codes):
    async with world.open(world.tasks[0], 0) as instance:
        return [(await instance.step(call("run", code=code))).text for code in codes]


async def test_only_libraries_that_load_as_in_a_fresh_start_are_loaded_ahead(
    make_world, install, tmp_path, monkeypatch
):
    monkeypatch.setattr(launcher, "_MOST_TRIES", 20)
    cases = dict(sorted((UNFIT | FIT).items(), key=lambda case: case[0] == "logs"))  # it bears on all that follow
    for name, (code, _, _) in cases.items():
        install(name, code)
    install("in_a_call", "")
    (folder := tmp_path / "world0").mkdir()
    (folder / "colorsys.py").write_text("ONE_THIRD = 'mine'")
    (folder / "count").write_text("0")
    prelude = "".join(f"{before}\nimport {name}\n" for name, (_, before, _) in cases.items())
    tasks = [{"id": "a", "query": "q", "solution": solution(call("run", code="__import__('in_a_call')"))}]
    world = await make_world(**server(f"TASK = '/proc/self/task'\n{prelude}") | {"tasks": tasks})
    truths = {name: truth for name, (_, _, truth) in cases.items()}
    for count in "12":
        ahead, *found = await evaluated(world, f"sorted(AHEAD & { {*cases, 'in_a_call'} })", *truths.values())
        assert (ahead, dict(zip(truths, found, strict=True))) == (str(sorted(FIT)), dict.fromkeys(truths, "True"))
        (folder / "count").write_text(count)


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("DATABASE_URL", [sys.executable, "server.py"]),
        ("MODE", [sys.executable, "server.py"]),
        ("PATH", ["sh", "-c", f"exec {sys.executable} server.py"]),
        ("PATH", [sys.executable, "-c", "'${DATABASE_URL}'; exec(open('server.py').read())"]),
    ],
    ids=["an attempt's value is kept", "a changed value is kept", "a wrapper", "the code differs"],
)
async def test_otherwise_it_starts_afresh(make_world, install, name, command):
    install("settings", f"import functools, os; get = functools.cache(lambda: dict(os.environ).get({name!r})); get()")
    world = await make_world(**server("os.environ['MODE'] = 'test'; import settings", command))
    assert await evaluated(world, f"settings.get() == os.environ[{name!r}], 'settings' in AHEAD") == ["(True, False)"]


async def test_once_its_template_is_killed_a_server_starts_afresh(make_world):
    world = await make_world(**server())
    with pytest.raises(AttemptError, match="died"):
        kill = f"os.getppid() != {os.getpid()} and (os.kill(os.getppid(), 9) or time.sleep(600))"
        await evaluated(world, kill)
    assert (await grade(world, INSERT)).passed


async def test_a_server_starts_while_the_agent_thinks_and_fails_only_in_a_call(make_world, tmp_path):
    starts, broken = tmp_path / "starts", tmp_path / "broken"
    prelude = f"open('{starts}', 'a').write('x'); assert not os.path.exists('{broken}'), 'last words'"
    world = await make_world(**server(prelude))
    await grade(world)
    for count in (3, 4):
        async with world.open(world.tasks[0], 0) as instance:
            assert await asyncio.to_thread(eventually, lambda count=count: len(starts.read_text()) == count)
            if count == 3:
                await instance.step(call("sql", query=INSERT))
                assert (await instance.grade([])).passed and starts.read_text() == "xxx"
                broken.touch()
                continue
            with pytest.raises(AttemptError, match=r"(?s)while starting.*last words"):
                await instance.step(call("sql", query=INSERT))


def test_a_killed_run_leaves_no_template_and_no_fork(tmp_path):
    note = "open('pids', 'w').write(f'{os.getppid()} {os.getpid()} {subprocess.Popen([\"sleep\", \"600\"]).pid}')"
    hang = call("run", code=f"'subprocess' in AHEAD and {note} and open('hanging', 'w') and time.sleep(600)")
    write_world(tmp_path, **server() | {"tasks": [{"id": "a", "query": "q", "solution": solution(hang)}]})
    with subprocess.Popen([*FORKYARD, "eval", ".", "--agent", "solution"], cwd=tmp_path) as process:
        hanging = eventually((tmp_path / "hanging").exists, 120)
        process.send_signal(signal.SIGKILL)
    pids = (tmp_path / "pids").read_text().split()
    assert hanging and str(process.pid) not in pids and eventually(lambda: not any(map(running, pids)))
