"""Calling the functions of untrusted Python: plain data in and out, no network, and limits on time and memory."""

import ast
import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from forkyard.core.errors import BadInput, LayerError, SandboxError
from forkyard.core.records import Record
from forkyard.core.schemas import parse_json
from forkyard.core.text import encodable, shorten
from forkyard.sandbox.sandbox import Sandbox
from forkyard.sandbox.spec import Limits
from forkyard.sandbox.terminal import Terminal
from forkyard.wire.sandboxes import open_sandboxes

IMAGE = "python:3.11-slim"  # where the runtime has no `host` image
_LIMITS = Limits(cpus=1, memory_mb=512, processes=32, disk_mb=16)
_MAX_REPLY = 8 << 20
_HERE = Path(__file__).resolve()


def check_syntax(source: str) -> str:
    try:
        ast.parse(source)
    except SyntaxError as error:
        raise ValueError(f"the code does not parse, at its line {error.lineno}: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise ValueError("the code is nested too deeply") from None
    return source


@asynccontextmanager
async def open_script(source: str, seconds: float, hidden: Sequence[str]) -> AsyncIterator["RuleProcess"]:
    async with open_sandboxes() as sandboxes:
        try:
            box = await sandboxes.create(limits=_LIMITS, hidden=[str(_HERE.parents[2]), *hidden])
        except BadInput:
            box = await sandboxes.create(IMAGE, limits=_LIMITS)
        script = RuleProcess(box, source, seconds)
        async with script.process:
            try:
                script.functions, _ = await script.call("", (), {}, 0)
            except LayerError as error:
                raise BadInput(str(error)) from None
            yield script


class TextOrError(Record):
    text: str = ""
    error: str | None = None


class RuleProcess:
    """One process answers every episode in turn. It is started again only after it has failed."""

    def __init__(self, box: Sandbox, source: str, seconds: float) -> None:
        self.box = box
        self.source = source
        self.seconds = seconds
        self.functions: Sequence[str] = ()
        self.process = AsyncExitStack()
        self._lock = asyncio.Lock()
        self._idle: Terminal | None = None

    async def call(self, function: str, arguments: Sequence[Any], memory: Any, seed: int) -> tuple[Any, Any]:
        """The function's value, and `memory` as it left it."""
        return await self._ask({"function": function, "arguments": arguments, "memory": memory, "seed": seed})

    async def call_each(self, functions: Sequence[str], arguments: Sequence[Any]) -> list[TextOrError]:
        """Of functions that return text or None, in one round trip. Each gets its own copy of the arguments."""
        answers, _ = await self._ask({"each": functions, "arguments": arguments, "seed": 0})
        return [TextOrError.model_validate(answer) for answer in answers]

    async def _ask(self, request: dict[str, Any]) -> tuple[Any, Any]:
        function = request.get("function")
        async with self._lock:
            terminal = self._idle
            self._idle = None  # until it has answered, so that a call that fails or is cancelled starts a new one
            if terminal is None:
                terminal = await self._start()
                request["source"] = self.source
            try:
                async with asyncio.timeout(self.seconds):
                    await terminal.write(json.dumps(request).encode() + b"\n")
                    reply = parse_json((await _line(terminal)).decode())
            except TimeoutError:
                reply = {"error": f"gives no answer in {self.seconds:g} seconds"}
            except ValueError as error:
                reply = {"error": f"gives no readable answer: {error}"}
            if isinstance(reply, dict) and "value" in reply:
                self._idle = terminal
                return reply["value"], reply.get("memory")
            await self.process.aclose()
        cause = reply.get("error") if isinstance(reply, dict) else "gives no readable answer"
        raise LayerError(f"the layer's {f'function `{function}`' if function else 'code'} {_tidy(cause)}")

    async def _start(self) -> Terminal:
        await self.process.aclose()
        program = _HERE.with_name("inside.py").read_text(encoding="utf-8")
        command = ["python3", "-ISu", "-c", program, str(_LIMITS.memory_mb << 19)]
        terminal = await self.process.enter_async_context(self.box.terminal(command))
        try:
            greeting = await _line(terminal)
            if greeting.strip() != b"{}":
                raise ValueError(greeting.decode(errors="replace"))
        except ValueError as error:
            raise SandboxError(f"a layer's code needs python3 in the sandbox: {_tidy(error)}") from None
        return terminal


async def _line(terminal: Terminal) -> bytes:
    line = bytearray()
    while not line.endswith(b"\n"):
        part = await terminal.read()
        line += part
        if not part:
            raise ValueError(f"its process ended with status {terminal.exit_code}")
        if len(line) > _MAX_REPLY:
            raise ValueError(f"it is longer than {_MAX_REPLY >> 20} MiB")
    return bytes(line)


def _tidy(cause: object) -> str:
    return shorten(encodable(str(cause)), 500)
