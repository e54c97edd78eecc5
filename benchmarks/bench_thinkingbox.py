"""Forkyard against an installed ThinkingBox, on the same tasks, endpoint and concurrency. Linux only.

FORKYARD_THINKINGBOX names a virtual environment that holds ThinkingBox and the dataset's servers, and
FORKYARD_THINKINGBOX_DATA a checkout of thinkingbox-data. ThinkingBox needs something at Typesense's address, so this
serves a stand-in there that stores nothing, which costs it less than the real one would.

ThinkingBox's proxy is up beforehand, which also favours it. The endpoint makes each task's golden calls, and every
episode must pass. The rate leaves out the first and last fifth. Memory is the proportional share of all processes.

An episode takes 69 ms of CPU time: 44 in the dataset's servers, 13 in the runner, 7 in the dataset's tests and 5 in the
endpoint. A ratio of 100 would allow 36 ms, which is less than the servers alone take. About half of theirs is the
dataset's own code, and the rest is a fork, its page faults and MCP. Only sharing a server between attempts would save
that. Start-up is mostly imports.

tests/worlds/thinkingbox/test_bench.py compares the verdicts. It reads ThinkingBox's own from the JSON Lines file in
FORKYARD_THINKINGBOX_VERDICTS, with `uid`, `variant`, `calls`, `final_reply`, `verdict`, `judge_questions` and
`result_db_hash`.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

from common import FORKYARD, tool_call

from forkyard.worlds.thinkingbox.dataset import Dataset, ThinkingBoxTask
from forkyard.worlds.thinkingbox.options import TYPESENSE, ThinkingBoxOptions

CONCURRENCY, TASKS, OUR_REPEATS, FEW, MANY = 8, 40, 10, 5, 15
Tasks = Sequence[ThinkingBoxTask]


class Service(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, address: tuple[str, int], respond: Callable[[str, str, Any], tuple[int, Any]]) -> None:
        super().__init__(address, Handler)
        self.respond = respond
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *arguments: object) -> None:
        if not isinstance(sys.exception(), ConnectionError):
            raise


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self) -> None:
        if len(sent := self.rfile.read(size := int(self.headers["content-length"] or 0))) < size:
            raise ConnectionError("the client was killed")
        request = json.loads(sent or "{}")
        status, answer = self.server.respond(self.command, self.path.partition("?")[0], request)
        body = json.dumps(answer).encode()
        head = b"HTTP/1.1 %d -\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n" % (status, len(body))
        self.wfile.write(head + body)

    do_GET = do_DELETE = do_POST


class Model:
    """Makes each task's golden calls, one a reply, and says yes as the judge."""

    def __init__(self, tasks: Tasks) -> None:
        self.solutions = {task.query: task.solution for task in tasks}
        self.starts: list[float] = []
        self.held: list[None] = []
        self.may_finish = threading.Event()

    def __call__(self, method: str, path: str, request: Any) -> tuple[int, Any]:
        query = next(message["content"] for message in request["messages"] if message["role"] == "user")
        message = {"role": "assistant", "content": '{"answer": "yes"}'}
        if request.get("tools") and (solution := self.solutions.get(query)) is not None:
            done = sum(message["role"] == "tool" for message in request["messages"])
            self.starts += [] if done else [time.perf_counter()]
            if done < len(solution):
                message = tool_call(solution[done].tool, solution[done].arguments, f"call_{done}")
            else:
                self.held.append(None)
                self.may_finish.wait()
                message["content"] = "Finished. <DONE>"
        elif request.get("tools"):  # Forkyard's preflight
            message = tool_call(request["tools"][0]["function"]["name"], {})
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        return 200, {"id": "x", "choices": [{"index": 0, "message": message, "finish_reason": "stop"}], "usage": usage}


def typesense(method: str, path: str, request: Any, known: set[str] = set()) -> tuple[int, Any]:  # noqa: B006
    if (method, path) == ("POST", "/collections"):
        known.add(f"/collections/{request['name']}")
    return (404, {"message": "Not found."}) if method == "GET" and path not in known else (200, {"results": []})


@contextmanager
def running(*command: object) -> Iterator[subprocess.Popen[bytes]]:
    variables = {"PATH": os.defpath, "HOME": str(Path.home()), "THINKINGBOX_DATA": str(data)}
    variables |= {name: os.environ[name] for name in ["XDG_CACHE_HOME"] if name in os.environ}
    variables |= {"FASTMCP_CHECK_FOR_UPDATES": "off"}
    with (scratch / "log").open("ab") as log:
        process = subprocess.Popen(
            list(map(str, command)), stdout=log, stderr=log, cwd=scratch, env=variables, start_new_session=True
        )
    try:
        yield process
    finally:
        for pid in family(process.pid) if process.poll() is None else ():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        process.wait()


def family(leader: int) -> list[int]:
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
    found = [leader]
    for pid in found:
        found += [child for child, parent in parents.items() if parent == pid]
    return found


def wait_for(condition: Callable[[], object], process: subprocess.Popen[bytes]) -> None:
    while not condition():
        if process.poll() is not None:
            sys.exit(f"failed: {process.args}\n{(scratch / 'log').read_text()[-2000:]}")
        time.sleep(0.02)


@contextmanager
def evaluation(side: str, tasks: Tasks, concurrency: int, k: int = 1) -> Iterator[tuple[Model, list[Any], Path, float]]:
    """The endpoint, the processes (the command first), its output and when it began. The proxy is up beforehand."""
    model, out, listing = Model(tasks), scratch / f"{next(numbers)}.jsonl", scratch / "list.yaml"
    listing.write_text(json.dumps([task.id for task in tasks]))
    with ExitStack() as stack:
        endpoint = stack.enter_context(Service(("127.0.0.1", 0), model))
        stack.callback(endpoint.shutdown)
        stack.callback(model.may_finish.set)
        url, services = f"http://127.0.0.1:{endpoint.server_port}/v1", []
        if side == "Forkyard":
            command = [FORKYARD, "eval", f"thinkingbox:{data}", "-o", f"list={listing}", "-o", "search=embedded"]
            command += ["--model", "openai/m", "--base-url", url, "-k", k, "--concurrency", concurrency]
            command += ["--out", out, "--min-pass", 1]
        else:
            with socket.create_server(("127.0.0.1", 0)) as spare:
                port = spare.getsockname()[1]
            servers = data / "servers/servers.yaml"
            services = [stack.enter_context(running(tb, "mcp-start", "--port", port, "--servers", servers))]
            wait_for(lambda: listening(port), services[0])
            llm = {"type": "aoai", "deployment": "m", "endpoint_url": f"{url}/chat/completions", "timeout": 600}
            config = {"mcp_proxy": {"endpoint_url": f"http://127.0.0.1:{port}", "timeout": 300}, "judge_model": llm}
            config |= {"orchestrator": {"type": "thinkingbox", "agent_model": llm}, "user_model": llm}
            (scratch / "config.yaml").write_text(json.dumps(config))
            command = [tb, "infer", "-c", scratch / "config.yaml", "-d", data / "dataset", "-a", "think"]
            command += ["--test-list", listing, "-r", k, "-b", concurrency, "-o", out]
        began = time.perf_counter()
        yield model, [stack.enter_context(running(*command)), *services], out, began


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def start_up(side: str, tasks: Tasks) -> float:
    with evaluation(side, tasks, concurrency=1) as (model, processes, _, began):
        wait_for(lambda: model.starts, processes[0])
        return model.starts[0] - began


def memory(side: str, tasks: Tasks) -> float:
    """MiB of all processes, shared pages counted once, with every episode held before its last reply."""
    with evaluation(side, tasks, len(tasks)) as (model, processes, _, _):
        wait_for(lambda: len(model.held) == len(tasks), processes[0])
        time.sleep(1)
        maps = [Path(f"/proc/{pid}/smaps_rollup").read_text() for p in processes for pid in family(p.pid)]
        return sum(int(text.split("\nPss:")[1].split()[0]) for text in maps if text) / 1024


def rate(side: str, tasks: Tasks, k: int) -> float:
    """Episodes a second, leaving out the first and last fifth. Every episode must pass."""
    with evaluation(side, tasks, CONCURRENCY, k) as (model, processes, out, _):
        model.may_finish.set()
        status = processes[0].wait()
    rows = [] if side == "Forkyard" else [json.loads(line) for line in out.read_text().splitlines()]
    if status or len(model.starts) != len(tasks) * k or not all((r["test_result"] or {}).get("result") for r in rows):
        sys.exit(f"{side} did not pass every episode:\n{(scratch / 'log').read_text()[-2000:]}")
    first, last = len(model.starts) // 5, len(model.starts) * 4 // 5
    return (last - first) / (model.starts[last] - model.starts[first])


def processor_seconds(leader: int) -> Counter[str]:
    """So far, by the part of Forkyard. A template's time includes that of the forks which it has reaped."""
    used = Counter({"the endpoint": time.process_time()})
    parts = {'"template"': "the servers", '"tests"': "the tests"}
    for pid in family(leader):
        with suppress(OSError):
            if command := Path(f"/proc/{pid}/cmdline").read_text():
                ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
                part = next((part for kind, part in parts.items() if kind in command), "the runner")
                used[part] += sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    return used


def profile(tasks: Tasks, k: int) -> dict[str, float]:
    """Milliseconds of processor time for one of Forkyard's episodes, leaving out the first and last fifth."""
    with evaluation("Forkyard", tasks, CONCURRENCY, k) as (model, [process], _, _):
        model.may_finish.set()
        fifth = len(tasks) * k // 5
        wait_for(lambda: len(model.starts) >= fifth, process)
        first, before = len(model.starts), processor_seconds(process.pid)
        wait_for(lambda: len(model.starts) >= 4 * fifth, process)
        last, after = len(model.starts), processor_seconds(process.pid)
    return {part: 1000 * seconds / (last - first) for part, seconds in (after - before).items()}


def show(what: str, ours: float, theirs: float) -> None:
    print(f"{what}: Forkyard {ours:.2f}, ThinkingBox {theirs:.2f}, a ratio of {ours / theirs:.3f}", flush=True)


if unset := [name for name in ("FORKYARD_THINKINGBOX", "FORKYARD_THINKINGBOX_DATA") if not os.environ.get(name)]:
    print(f"skipped: {' and '.join(unset)} must name an installed ThinkingBox and its data")
    sys.exit()
tb = Path(os.environ["FORKYARD_THINKINGBOX"]).resolve() / "bin/tb"
data, numbers = Path(os.environ["FORKYARD_THINKINGBOX_DATA"]).resolve(), count()
bench = [task for task in Dataset(data, ThinkingBoxOptions()).tasks if task.split == "bench"]
domains = [[task for task in bench if task.tags[0] == name] for name in dict.fromkeys(task.tags[0] for task in bench)]
sample = [task for row in zip(*(tasks[::12] for tasks in domains), strict=False) for task in row][:TASKS]
with tempfile.TemporaryDirectory() as folder, Service(TYPESENSE, typesense):
    scratch, sides = Path(folder), ("Forkyard", "ThinkingBox")
    for side in sides:  # fills the caches
        start_up(side, sample[:1])
    for name, tasks in (("the bench", bench), ("one task", bench[:1])):
        times = [median(start_up(side, tasks) for _ in range(3)) for side in sides]
        show(f"seconds to the first request, {name}", *times)
    few, many = ([memory(side, sample[:live]) for side in sides] for live in (FEW, MANY))
    show("MiB for each further live episode", *((b - a) / (MANY - FEW) for a, b in zip(few, many, strict=True)))
    show(f"MiB in all with {MANY} live episodes", *many)
    show("episodes a second", rate("Forkyard", sample, OUR_REPEATS), rate("ThinkingBox", sample, 1))
    for part, milliseconds in profile(sample, OUR_REPEATS).items():
        print(f"processor time for an episode of Forkyard's, in {part}: {milliseconds:.1f} ms")
