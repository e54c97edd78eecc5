"""What the benchmarks share: timing whole commands, and an endpoint that answers at once."""

import asyncio
import json
import multiprocessing
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

FORKYARD = str(Path(sys.executable).parent / "forkyard")
Respond = Callable[[dict[str, Any]], dict[str, Any]]  # from a request to the assistant's message
SHOP_SCHEMA = """
create table orders (id integer primary key, customer text, total real, status text);
create index by_status on orders (status);
create table refunds (id integer primary key, order_id integer references orders, amount real);
with recursive n(i) as (select 1 union all select i + 1 from n where i < {rows})
insert into orders select i, 'customer ' || i, i % 500, 'pending' from n;
"""


class Cost(NamedTuple):
    seconds: float
    peak_mib: float


def measure(*command: object) -> Cost:
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    return Cost(time.perf_counter() - started, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def tool_call(name: str, arguments: dict[str, Any], id: str = "call") -> dict[str, Any]:
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"role": "assistant", "content": None, "tool_calls": [{"id": id, "type": "function", "function": function}]}


@contextmanager
def instant_endpoint(respond: Respond) -> Iterator[str]:
    """Chat Completions on loopback, in a process of its own."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        process = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(_serve(listener, respond)))
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            process.kill()
            process.join()


async def _serve(listener: socket.socket, respond: Respond) -> None:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := (await reader.readuntil(b"\r\n\r\n")).lower():
                request = json.loads(await reader.readexactly(int(head.split(b"content-length:")[1].split()[0])))
                choice = {"index": 0, "message": respond(request), "finish_reason": "stop"}
                usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
                body = json.dumps({"id": "x", "object": "chat.completion", "choices": [choice], "usage": usage})
                head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n" % len(body)
                writer.write(head + body.encode())
        writer.close()

    await (await asyncio.start_server(answer, sock=listener)).serve_forever()
