"""verifiers and OpenEnv, each from its own environment. The tests run this file again, where there is no network."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from adapters.playing import idle, offline, perfect, served_travel, travel
from support import Endpoint, chat

KEY = {"FORKYARD_API_KEY": "key"}


@pytest.mark.parametrize("library", ["openenv", "verifiers"])
def test_perfect_play_passes_all_of_travel_and_idle_play_none(library, tmp_path):
    variable = f"FORKYARD_{library.upper()}_PYTHON"
    if not os.environ.get(variable):
        pytest.skip(f"{library} needs another mcp than Forkyard does: set {variable}, or run `make test-trainers`")
    offline(sys.executable, __file__, library, os.environ[variable], folder=tmp_path)


def openenv(python):
    tasks = travel().values()
    plays = [{"task": t.id, "split": t.split, "replies": script(t)} for script in (perfect, idle) for t in tasks]
    with served_travel(env=KEY) as (world, others):
        command = [python, Path(__file__).with_name("openenv_client.py"), world]
        printed = subprocess.check_output(command, input=json.dumps(plays), text=True)
    assert json.loads(printed) == dict.fromkeys(("generic", "mcp"), [1] * 49 + [0] * 49)
    others.assert_asked(plays=2)


def verifiers(python):
    by_query = {task.query: task for task in travel().values()}
    assert len(by_query) == 49

    def respond(request):
        roles = [message["role"] for message in request["messages"]]
        task = by_query[request["messages"][roles.index("user")]["content"]]
        assert request["tools"]
        reply = {"perfect": perfect, "idle": idle}[request["model"]](task)[roles.count("assistant")]
        return 200, chat(reply) | {"object": "chat.completion", "created": 0, "model": request["model"]}, {}

    def evaluate(script, split, *more):
        out = Path(f"out{len(list(Path().glob('out*')))}")
        command = [
            Path(python).with_name("vf-eval"),
            "forkyard-world",
            "--no-push",
            "--no-rich",
            "-m",
            script,
            "-o",
            out,
        ]
        command += ["--env.taskset.url", world, "--env.taskset.split", split, "-c", "4", *more]
        command += ["--client.base-url", model.url, "--client.api-key-var", "NO_KEY"]
        subprocess.run(command, env=os.environ | KEY, check=False)
        [file] = out.glob("*/traces.jsonl")
        return [trace for line in file.read_text().splitlines() for trace in json.loads(line)["traces"]]

    def scores(traces):
        assert all(trace["ok"] for trace in traces), [trace["errors"] for trace in traces]
        return [(trace["rewards"]["forkyard"]["score"], trace["metrics"]["passed"]) for trace in traces]

    with Endpoint() as model, served_travel(env=KEY) as (world, others):
        model.respond = respond
        traces = evaluate("perfect", "train") + evaluate("perfect", "test")
        assert scores(traces) == [(1, 1)] * 49
        others.assert_asked()
        for trace in traces:  # one unbroken conversation, in which only the model's replies count as sampled
            nodes = trace["nodes"]
            assert [node.get("parent") for node in nodes] == [None, *range(len(nodes) - 1)]
            assert sum(bool(node.get("sampled")) for node in nodes) == len(
                perfect(travel()[trace["task"]["data"]["id"]])
            )
        assert scores(evaluate("idle", "train") + evaluate("idle", "test")) == [(0, 0)] * 49

        others.is_down = True
        traces = evaluate("perfect", "test", "--env.agent.max-turns", "1")
        for trace in traces:  # cut short and graded as it stands, unless it needed the user
            in_error = bool(travel()[trace["task"]["data"]["id"]].user)
            assert (trace["ok"], bool(trace["rewards"].get("forkyard"))) == (not in_error, not in_error), trace[
                "errors"
            ]
        assert {trace["ok"] for trace in traces} == {True, False}


if __name__ == "__main__":
    {"openenv": openenv, "verifiers": verifiers}[sys.argv[1]](sys.argv[2])
