"""A forked server or application is as good as a fresh one. FORKYARD_CASES sets the number of attempts on each kind."""

import asyncio
import json
import os
import random
import re
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from support import Scripted, call, play, solution, write_world

from forkyard import AttemptError, open_world
from forkyard.agents.registry import load_agent
from forkyard.core.episodes import Reply
from forkyard.processes import launcher
from forkyard.rollout.config import RolloutConfig

CASES = int(os.environ.get("FORKYARD_CASES", 4))
SCRIPTS = min(40, max(2, CASES // 25))  # each is played once afresh
SOLUTION = "db.execute('insert into t (v) values (1)').rowcount"
LIBRARY = "import random, uuid; memory, token, number = [], uuid.uuid4().hex, random.random()"
SHOP = """
import sys
WARM = "installed" in sys.modules
import datetime, decimal, fcntl, json, os, random, re, signal, socket, sqlite3, subprocess, threading, time, uuid
early = random.random(), uuid.uuid4()
import installed
late = random.random(), uuid.uuid4()
db = sqlite3.connect(os.environ["DATABASE_URL"][10:], isolation_level=None, check_same_thread=False)
memory = []

def run(code: str) -> str:
    return str(eval(code))
"""
MCP = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("shop")
server.tool()(run)
server.run()
"""
FASTAPI = """
import fastapi
app = fastapi.FastAPI()
app.post("/run", operation_id="run")(run)
"""
APPLICATION = """
from urllib.request import urlopen

def reply(text):
    body = {"messages": [{"role": "user", "content": text}]}
    body["tools"] = [{"type": "function", "function": {"name": "run"}}]
    while True:
        answer = json.load(urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode()))
        body["messages"].append(message := answer["choices"][0]["message"])
        if not message.get("tool_calls"):
            return message["content"]
        for one in message["tool_calls"]:
            result = run(**json.loads(one["function"]["arguments"]))
            body["messages"].append({"role": "tool", "tool_call_id": one["id"], "content": result})
"""
UVICORN = {
    "run": [str(Path(sys.executable).with_name("uvicorn")), "server:app", "--port=$PORT"],
    "openapi": "/openapi.json",
}
KINDS = {"stdio": (MCP, [sys.executable, "server.py"]), "http": (FASTAPI, UVICORN), "application": (APPLICATION, None)}
WRITES = [
    SOLUTION,
    "db.execute('insert into t (v) values (?)', [str(uuid.uuid4())]).lastrowid",
    "db.execute('update t set v = random() where id = {n}').rowcount",
    "db.execute('delete from t where id = {n}').rowcount",
    "db.execute('create temp table if not exists kept (v)').rowcount",
    "memory.append({n}), installed.memory.append({n})",
    "os.environ.update(LEFT='{n}'), sys.path.append('/{n}'), os.umask({n})",
    "setattr(json, 'left', {n}), setattr(decimal.DefaultContext, 'prec', {n}), random.seed({n})",
    "threading.Thread(target=time.sleep, args=[600], name='left', daemon=True).start()",
    "memory.append(subprocess.Popen(['sleep', '600']).returncode)",
    "fcntl.flock(os.open(os.environ['DATABASE_URL'][10:] + '.lock', os.O_CREAT), fcntl.LOCK_SH)",
]
READS = [
    "memory, installed.memory, installed.token, installed.number, early, late",
    "random.random(), uuid.uuid4(), os.urandom(4), hash('text'), datetime.datetime.now()",
    "db.execute('select * from t').fetchall(), db.execute('select name from temp.sqlite_master').fetchall()",
    "sorted(os.environ), os.getenv('LEFT'), sys.path, len(sys.argv), os.getcwd(), os.umask(18), sys.flags",
    "getattr(json, 'left', None), decimal.DefaultContext.prec, sys.dont_write_bytecode, sys.pycache_prefix",
    "[t.name for t in threading.enumerate()].count('left'), signal.getsignal(signal.SIGCHLD)",
    "[line for line in open('/proc/self/status') if line.startswith(('Cap', 'NoNew', 'SigIgn', 'SigBlk'))]",
    "sum(not re.search('socket|deleted', os.path.realpath(entry)) for entry in os.scandir('/proc/self/fd'))",
    "'placeholder' in str([dict(os.environ), sys.argv, sys.orig_argv])",
]
CONFINED = [
    "os.getpid(), os.getppid(), socket.if_nameindex(), os.path.exists('left'), open('left', 'w').write('x')",
    "os.path.isfile('tasks.yaml'), os.access('/etc', os.W_OK)",
]
DEATHS = ["db.execute('begin').execute('delete from t'), os.kill(os.getpid(), 9)", "os._exit(3)"]


def script(number, kind):
    chance = random.Random(number)
    reads = READS + CONFINED * (kind == "application")
    codes = [code.format(n=chance.randint(1, 5)) for code in chance.choices(WRITES + reads, k=chance.randint(2, 6))]
    codes = [SOLUTION] if number % 5 == 0 else codes
    return [
        f"[{', '.join(f'({code})' for code in reads)}]",
        *codes,
        *([chance.choice(DEATHS)] if number % 4 == 1 else []),
    ]


async def played(world, kind, codes, started=lambda: None):
    """Whether it was forked, and then the exchanges, any error and the verdict."""
    calls, fault = [call("run", code=code) for code in ["WARM", *codes]], None
    if kind == "application":
        model = Scripted(*calls, "Done.")
        complete = model.complete
        model.complete = lambda *given, **more: started() or complete(*given, **more)
        episode = await play(
            world, world.tasks[0], 0, RolloutConfig(load_agent("app:server:reply", [])[0], {"agent": model})
        )
        history, fault, verdict = episode.exchanges, (episode.error, episode.ended_by), episode.verdict
    else:
        async with world.open(world.tasks[0], 0) as instance:
            try:
                for one in calls:
                    await instance.step(one)
                    started()
                await instance.step(Reply(text="Done."))
            except AttemptError as error:
                fault = type(error), re.sub(r"(?s)\. The end of its log.*", "", str(error))
            history, verdict = instance.history, await instance.grade([])
    assert not any(exchange.observation.rejected for exchange in history), history
    return "True" in history[0].observation.text, [(e.observation, e.changes) for e in history[1:]], fault, verdict


@pytest.mark.parametrize("kind", KINDS)
async def test_attempts_on_forks_are_those_on_fresh_starts(tmp_path, monkeypatch, kind):
    code, server = KINDS[kind]
    task = {"solution": solution(call("run", code=SOLUTION))} if server else {"result": "insert into t (v) values (1)"}
    folder = write_world(
        tmp_path / "world",
        "create table t (id integer primary key, v); insert into t (v) values (7), (8), (9)",
        tasks=[{"id": "a", "query": "q", **task}],
        world=json.dumps({"server": server} if server else {}),
        server=SHOP + code,
    )
    (folder / "tools.py").unlink()
    (libraries := tmp_path / "site-packages").mkdir()
    (libraries / "installed.py").write_text(LIBRARY)
    monkeypatch.setenv("PYTHONPATH", str(libraries))
    monkeypatch.chdir(folder)
    scripts, chance, at_once = [script(n, kind) for n in range(SCRIPTS)], random.Random(0), asyncio.Semaphore(3)

    async def compare(number, abandoned):
        async with at_once:
            if abandoned:
                begun = asyncio.Event()
                attempt = asyncio.create_task(played(world, kind, scripts[number], begun.set))
                attempt.add_done_callback(lambda _: begun.set())
                await begun.wait()
                attempt.cancel()
                with suppress(asyncio.CancelledError):
                    await attempt
            assert await played(world, kind, scripts[number]) == (True, *fresh[number][1:]), scripts[number]

    async with open_world(folder) as world:
        with monkeypatch.context() as patch:
            patch.setattr(launcher, "_RECORDINGS", 10**9)
            fresh = [await played(world, kind, codes) for codes in scripts]
        assert not any(warm for warm, *_ in fresh) and {verdict.passed for *_, verdict in fresh} == {True, False}
        async with asyncio.TaskGroup() as group:
            for case in range(CASES):
                group.create_task(compare(case % SCRIPTS, chance.random() < 0.3))
