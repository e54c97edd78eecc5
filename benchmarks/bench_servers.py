"""A whole attempt on a Python server or application, forked from a warm one, against one cold start of it.

FORKYARD_FASTMCP may name the `fastmcp` program of another environment, to measure that too.

It takes the median of 60 attempts in turn. Under `fastmcp run`, most of an attempt is modules that each fork loads,
since one of them keeps a thread or a file. In the application it is its own work: `OpenAI()` loads certificates, and it
makes two model calls. In FastAPI it is its own start after the imports, and two waits for writes that follow an answer.

tests/processes/test_as_good_as_new.py compares forks with fresh starts on observations, changed rows and verdicts.
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

from common import instant_endpoint, tool_call

from forkyard import Plan, evaluate, report

ATTEMPTS = int(sys.argv[1]) if sys.argv[1:] else 60
CANCEL = """
import os, sqlite3

def cancel(id: int) -> str:
    with sqlite3.connect(os.environ["DATABASE_URL"].removeprefix("sqlite:///")) as db:
        db.execute("update orders set status = 'cancelled' where id = ?", [id])
    return "Cancelled."
"""
MCP = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("shop")
server.tool()(cancel)
server.run()
"""
FASTMCP = """
from fastmcp import FastMCP
server = FastMCP("shop")
server.tool(cancel)
"""
FASTAPI = """
from fastapi import FastAPI
app = FastAPI()
app.post("/cancel", operation_id="cancel")(cancel)
"""
APPLICATION = """
import json
from openai import OpenAI
completions = OpenAI().chat.completions

def reply(text):
    messages, tools = [{"role": "user", "content": text}], [{"type": "function", "function": {"name": "cancel"}}]
    while (message := completions.create(model="m", messages=messages, tools=tools).choices[0].message).tool_calls:
        messages.append(message)
        for call in message.tool_calls:
            result = cancel(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return message.content
"""


def cold_start(command: list[str], folder: Path) -> float:
    """Without Forkyard: until it listens, answers a first request on its standard input, or has been imported."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    variables = os.environ | {"OPENAI_API_KEY": "none", "FASTMCP_CHECK_FOR_UPDATES": "off"}
    words, pipe = [word.replace("$PORT", str(port)) for word in command], subprocess.PIPE
    began = time.perf_counter()
    with subprocess.Popen(words, cwd=folder, env=variables, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as run:
        if "$PORT" in command:
            while run.poll() is None and not listens(port):
                time.sleep(0.005)
        else:
            os.write(run.stdin.fileno(), b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
            assert run.stdout.readline()
        seconds = time.perf_counter() - began
        run.kill()
    return seconds


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def compare(name: str, code: str, command: list[str], server: object, **plan: object) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        task = {"id": "a", "query": "Cancel it.", "solution": [{"tool": "cancel", "arguments": {"id": 1}}]}
        if not server:
            task = {"id": "a", "query": "Cancel it.", "result": "update orders set status = 'cancelled'"}
        files = {
            "schema.sql": "create table orders (id integer primary key, status); insert into orders values (1, '')",
            "shop.py": CANCEL + code,
            "tasks.yaml": json.dumps([task]),
            "world.yaml": json.dumps({"server": server} if server else {}),
            "app.yaml": "function: shop:reply",
        }
        for file, text in files.items():
            (folder / file).write_text(text)
        times: list[float] = []
        agent = "solution" if server else f"app:{folder}/app.yaml"
        whole = Plan(world=scratch, agent=agent, k=ATTEMPTS, concurrency=1, **plan)
        asyncio.run(evaluate(whole, folder / "run", lambda *_: times.append(time.perf_counter())))
        assert report(folder / "run").passed == ATTEMPTS
        forked = median(after - before for before, after in pairwise(times))
        cold = median(cold_start(command, folder) for _ in range(5))
    print(f"{name}: an attempt takes {forked * 1000:.0f} ms, and a start {cold * 1000:.0f} ms: {forked / cold:.2f}")


def respond(request: dict) -> dict:
    done = request["messages"][-1]["role"] == "tool"
    return {"role": "assistant", "content": "Done."} if done else tool_call("cancel", {"id": 1})


if __name__ == "__main__":
    python = [sys.executable, "shop.py"]
    compare("the MCP SDK on stdio", MCP, python, python)
    if "FORKYARD_FASTMCP" in os.environ:
        fastmcp = [os.environ["FORKYARD_FASTMCP"], "run", "shop.py:server", "--no-banner"]
        compare("`fastmcp run` on stdio", FASTMCP, fastmcp, fastmcp)
        script = [str(Path(fastmcp[0]).with_name("python")), "shop.py"]
        compare("FastMCP on stdio", f"{FASTMCP}server.run(show_banner=False)", script, script)
    uvicorn = [str(Path(sys.executable).with_name("uvicorn")), "shop:app", "--port", "$PORT"]
    compare("FastAPI", FASTAPI, uvicorn, {"run": uvicorn, "openapi": "/openapi.json"})
    with instant_endpoint(respond) as address:
        loaded = [sys.executable, "-uc", "import shop; print(); input(); input()"]
        compare(
            "an application on the OpenAI SDK",
            APPLICATION,
            loaded,
            None,
            model={"name": "openai/m", "base_url": address},
        )
