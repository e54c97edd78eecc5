"""What soak.py plays: a world of payments, a scripted agent, and an endpoint that plays like it but has faults.

Both end by telling what they paid, so a call that was lost or made twice shows in the stored episode.
"""

import json
import os
import random
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, ClassVar

from common import tool_call

from forkyard.core.episodes import Reply
from forkyard.core.messages import Message, ToolCall
from forkyard.core.protocols import Env

TASKS = 200
PLAYS = "SOAK_PLAYS"  # names the file in which the scripted agent notes each time that it begins
FAULT_SHARE = 0.2  # of the endpoint's answers
Payment = dict[str, int]

_TOOLS = '''
from forkyard import Database, ToolError, tool


@tool
def pay(db: Database, account: int, amount: int) -> str:
    """Pay into an account."""
    if amount <= 0:
        raise ToolError("The amount must be positive.")
    update = "update accounts set balance = balance + :amount where id = :id returning balance"
    return str(db.execute(update, {"amount": amount, "id": account})[0]["balance"])
'''


def asked(task: int) -> Payment:
    return {"account": task, "amount": 10 + task}


def write_world(folder: Path) -> None:
    """Every account starts empty."""
    folder.mkdir()
    rows = ", ".join(f"({n}, 0)" for n in range(TASKS))
    (folder / "schema.sql").write_text(
        f"create table accounts (id integer primary key, balance integer not null); insert into accounts values {rows};"
    )
    (folder / "tools.py").write_text(_TOOLS)
    tasks = (
        {"id": str(n), "query": json.dumps(asked(n)), "solution": [{"tool": "pay", "arguments": asked(n)}]}
        for n in range(TASKS)
    )
    (folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))


def payments(query: str, chance: random.Random) -> list[Payment]:
    right = json.loads(query)
    account, amount = right["account"], right["amount"]
    weighted = [
        (74, [right]),
        (2, [right | {"amount": 0}, right]),
        (2, [right | {"amount": 1}, right | {"amount": amount - 1}]),
        (8, [right | {"amount": amount + 1}]),
        (6, [right | {"account": (account + 1) % TASKS}]),
        (2, [right, right]),
        (2, [right | {"amount": 0}]),
        (4, []),
    ]
    weights, ways = zip(*weighted, strict=True)
    return chance.choices(ways, weights)[0]


class Clerk:
    resumable = False
    needs_model = False

    async def run(self, env: Env, model: Any, prefix: Sequence[Message]) -> None:
        play = f"{model.seed} {time.monotonic_ns()}"  # the seed is the attempt's own
        with Path(os.environ[PLAYS]).open("ab", buffering=0) as plays:
            plays.write(f"{play}\n".encode())
        paid = payments(env.briefing.query, random.Random(model.seed))
        for payment in paid:
            await env.step(ToolCall(name="pay", arguments=payment))
        await env.step(Reply(text=json.dumps({"paid": paid, "play": play})))


class FaultyEndpoint(ThreadingHTTPServer):
    """Chat Completions on loopback, in threads of this process."""

    request_queue_size = 1024

    def __init__(self, seed: int) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.chance, self.answers, self.lock = random.Random(seed), Counter[str](), threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def answer(self, request: dict[str, Any]) -> tuple[str, bytes]:
        """The kind of answer, and what a sound one would be. The trial call before a run gets no fault."""
        messages = request["messages"]
        trial = request["tools"][0]["function"]["name"] == "ping"
        with self.lock:
            kind = "sound" if trial or self.chance.random() > FAULT_SHARE else self.chance.choice([*_Handler.faults])
            self.answers[kind] += 1
            paid = [] if trial or messages[-1]["role"] == "tool" else payments(messages[-1]["content"], self.chance)
        if trial and len(messages) == 1:
            message = tool_call("ping", {"word": "ping"})
        elif paid:
            calls = [tool_call("pay", one, f"call{n}")["tool_calls"][0] for n, one in enumerate(paid)]
            message = {"role": "assistant", "content": None, "tool_calls": calls}
        else:
            made = [json.loads(call["function"]["arguments"]) for m in messages for call in m.get("tool_calls") or ()]
            message = {"role": "assistant", "content": json.dumps({"paid": made})}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        return kind, json.dumps({"id": "x", "object": "chat.completion", "choices": choices, "usage": usage}).encode()


def _http(status: int, body: bytes, header: str = "content-type: application/json") -> bytes:
    return f"HTTP/1.1 {status} X\r\n{header}\r\ncontent-length: {len(body)}\r\n\r\n".encode() + body


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: FaultyEndpoint
    faults: ClassVar = {
        "429": lambda body: _http(429, b'{"error": {"message": "Rate limit"}}', "retry-after-ms: 50"),
        "500": lambda body: _http(500, b'{"error": {"message": "Internal error"}}'),
        "dropped at once": lambda body: b"",
        "dropped half-way": lambda body: _http(200, body)[:-40],
        "half of the JSON": lambda body: _http(200, body[: len(body) // 2]),
        "a web page": lambda body: _http(200, b"<html>Sign in</html>", "content-type: text/html"),
        "no choices": lambda body: _http(200, b'{"choices": []}'),
    }

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self) -> None:
        length = int(self.headers["content-length"])
        request = self.rfile.read(length)
        if len(request) < length:
            raise ConnectionResetError("the command was killed")
        kind, body = self.server.answer(json.loads(request))
        self.wfile.write(_http(200, body) if kind == "sound" else self.faults[kind](body))
        self.close_connection = kind.startswith("dropped")
