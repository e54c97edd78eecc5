"""The program in the sandbox: a line of JSON in, a line out. It needs only the standard library of any Python 3."""

import json
import marshal
import os
import random
import resource
import sys
import tempfile
import traceback
import tty
from types import CodeType
from typing import Any


def answer(code: CodeType, request: Any) -> Any:
    """The code runs afresh for each request, so that its globals carry nothing from one episode to another."""
    random.seed(request["seed"])
    names: Any = {"__name__": "rules"}
    exec(code, names)
    if "each" in request:
        arguments = marshal.dumps(request["arguments"])
        return {"value": [attempt(names[name], marshal.loads(arguments)) for name in request["each"]]}
    if not request["function"]:
        return {"value": [name for name, value in names.items() if callable(value)]}
    memory = request["memory"]
    return {"value": names[request["function"]](*request["arguments"], memory), "memory": memory}


def attempt(function: Any, arguments: Any) -> Any:
    try:
        value = function(*arguments)
    except Exception as error:
        return {"error": describe(error)}
    if value and not isinstance(value, str):
        return {"error": f"returns a value of type {type(value).__name__}, not text or None"}
    return {"text": (value or "").encode(errors="replace").decode()}


def describe(error: BaseException) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == "rules"]
    return f"raises {type(error).__name__}: {error}" + (f" (line {lines[-1]})" if lines else "")


def main() -> None:
    tty.setraw(0)
    resource.setrlimit(resource.RLIMIT_AS, (int(sys.argv[1]), int(sys.argv[1])))
    with os.fdopen(os.dup(0), "rb") as requests, os.fdopen(os.dup(1), "w") as replies, tempfile.TemporaryFile() as out:
        for stream in (0, 1, 2):
            os.dup2(out.fileno(), stream)
        print("{}", file=replies, flush=True)
        code = None
        for request in map(json.loads, requests):
            try:
                code = code or compile(request["source"], "rules", "exec")
                reply = json.dumps(answer(code, request), allow_nan=False)
            except BaseException as error:
                reply = json.dumps({"error": describe(error)})
            printed = os.pread(out.fileno(), 200, 0)
            if printed:
                reply = json.dumps({"error": f"prints {printed.decode(errors='replace')!r}; return a value instead"})
            print(reply, file=replies, flush=True)


if __name__ == "__main__":
    main()
