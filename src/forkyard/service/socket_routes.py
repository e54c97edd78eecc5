"""The two WebSockets: a terminal, and a tunnel to the supervisor for our own client."""

import asyncio
import base64
import json
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, get_args

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import BaseModel, Field

from forkyard.core.errors import ConnectionLost, ForkyardError
from forkyard.sandbox.inside.frames import message
from forkyard.sandbox.running import kill_all, within_disk
from forkyard.sandbox.sandbox import Sandbox
from forkyard.sandbox.terminal import Signal, Terminal
from forkyard.service.manager import Ready

router = APIRouter()
_KEEP_ALIVE = 4  # seconds; Orchard's sync client gives up after ten without a frame
_ENDED = (WebSocketDisconnect, RuntimeError, OSError)  # by how far the other side has got in closing


class _Init(BaseModel):
    type: str = Field(pattern="^init$")
    cmd: list[str] = Field(min_length=1)
    env: dict[str, str] | None = None
    cwd: str | None = None
    rows: int | None = None
    cols: int | None = None
    login_shell: bool | None = None


@router.websocket("/sandboxes/{id}/exec/pty")
async def terminal(socket: WebSocket, machine: Ready) -> None:
    """Opens a terminal. Each frame is a JSON object with a `type`, and its `data` is in base64.

    - The caller's first frame, within 10 s, is `init`. It has `cmd`, a list, and may have `cwd`, `env`, `rows` (24),
      `cols` (80) and `login_shell`.
    - Its later frames are `stdin` with `data`, `resize` with `rows` and `cols`, `signal` with `sig` (`TERM` by
      default, or `KILL`, `INT`, `HUP` or `QUIT`), and `close`, which sends `TERM`.
    - The service sends `ready` with `pid`, `stdout` with `data`, `exit` with `code`, `error` with `message`, and
      `keep_alive` every 4 s.

    The socket closes with 1000 after `exit`, 4400 after a bad first frame, and 4500 after any other error.
    """
    await socket.accept(next((name for name in socket.scope["subprotocols"] if name.startswith("api_key.")), None))
    code = 4400
    with suppress(*_ENDED):
        try:
            init = _Init.model_validate_json(await asyncio.wait_for(socket.receive_text(), 10))
            code = 4500
            settings: dict[str, Any] = {"cwd": init.cwd, "env": init.env or {}, "login": bool(init.login_shell)}
            async with Sandbox(machine).terminal(
                init.cmd, rows=init.rows or 24, columns=init.cols or 80, **settings
            ) as opened:
                await socket.send_json({"type": "ready", "pid": opened.pid})
                await _first(_show(socket, opened), _type(socket, opened), _keep_alive(socket))
            code = 1000
        except (TimeoutError, ValueError, KeyError, ForkyardError) as error:
            cause = "the first frame must be `init`, with a cmd, within 10 s" if code == 4400 else str(error)
            await socket.send_json({"type": "error", "message": cause})
        await socket.close(code)


async def _show(socket: WebSocket, opened: Terminal) -> None:
    while data := await opened.read():
        await socket.send_json({"type": "stdout", "data": base64.b64encode(data).decode()})
    await socket.send_json({"type": "exit", "code": opened.exit_code})


async def _type(socket: WebSocket, opened: Terminal) -> None:
    async for text in socket.iter_text():
        with suppress(ValueError, TypeError):  # as with an unknown type
            match json.loads(text):
                case {"type": "stdin", "data": data}:
                    await opened.write(base64.b64decode(data))
                case {"type": "resize", "rows": int(rows), "cols": int(columns)}:
                    await opened.resize(rows, columns)
                case {"type": "signal" | "close", **rest}:
                    await opened.signal(next((name for name in get_args(Signal) if name == rest.get("sig")), "TERM"))


async def _keep_alive(socket: WebSocket) -> None:
    while True:
        await asyncio.sleep(_KEEP_ALIVE)
        await socket.send_json({"type": "keep_alive"})


@router.websocket("/sandboxes/{id}/supervisor")
async def tunnel(socket: WebSocket, machine: Ready) -> None:
    """Carries the Python client's streams, folders and bridges. It is an addition to Orchard Env's routes.

    A binary message is one frame of `sandbox/inside/frames.py`: its kind, then its payload. Limits are the
    runtime's, so no request through here can lift them.
    """

    async def inward() -> None:
        async for data in socket.iter_bytes():
            await channel.send(data[:1] or b"?", data[1:])

    async def outward() -> None:
        with suppress(ConnectionLost):
            while True:
                await socket.send_bytes(b"".join(await channel.receive()))
        if overflow:
            await kill_all(machine)
            await socket.send_bytes(b"".join(message(done=True, exit_code=137, stderr=overflow[0])))

    with suppress(*_ENDED, ForkyardError, KeyError):
        async with await machine.connect() as channel, within_disk(machine) as overflow:
            await socket.accept()
            await _first(inward(), outward())
    with suppress(*_ENDED):
        await socket.close()


async def _first(*work: Coroutine[Any, Any, None]) -> None:
    """Until one of them ends."""
    tasks = [asyncio.create_task(one) for one in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
