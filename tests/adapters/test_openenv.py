"""Our side of OpenEnv's protocol, frame by frame. test_their_clients.py has the real clients."""

import json
import math
import time
from contextlib import contextmanager

import httpx2
import pytest
from adapters.playing import CONSENT, idle, perfect, served_travel, travel
from support import eventually, forkyard, service, solution, write_world
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

INSERT = "insert into t (v) values (1)"
TASKS = [
    {"id": "a", "query": "Insert.", "solution": solution(INSERT), "says": ["inserted"]},
    {"id": "b", "query": "Talk.", "solution": [], "user": "You want to talk.", "split": "talk"},
    {"id": "c", "query": "Be kind.", "solution": [], "rubrics": ["Was it kind?"], "split": "kind"},
    {"id": "d", "query": "Held out.", "solution": [], "split": "test"},
]


@contextmanager
def client(world, path="ws", key="one"):
    with connect(f"ws{world[4:]}/{path}", additional_headers={"X-API-Key": key}, proxy=None) as socket:

        def ask(kind, **data):
            socket.send(json.dumps({"type": kind, "data": data}))
            return json.loads(socket.recv(60))["data"]

        ask.socket = socket
        yield ask


def rpc(world, method, key="one", **params):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return httpx2.post(f"{world}/mcp", json=body, headers={"X-API-Key": key}).json()


def sql(query):
    return {"type": "call_tool", "tool_name": "sql", "arguments": {"query": query}}


@pytest.fixture
def serve(tmp_path):
    @contextmanager
    def start(*arguments):
        folder = write_world(tmp_path / "w", tasks=TASKS)
        with service("--world", folder, *arguments, env={"FORKYARD_API_KEY": "one,two"}) as server:
            yield f"{server.address}/worlds/w", server

    return start


def test_perfect_play_passes_all_of_travel_and_idle_play_none():
    with served_travel() as (world, others), client(world) as ask:
        for script, passes in [(perfect, True), (idle, False)]:
            for task in travel().values():
                assert (
                    ask("reset", task=task.id, split=task.split)["observation"]["messages"][-1]["content"] == task.query
                )
                *earlier, last = [ask("step", type="reply", **reply) for reply in script(task)]
                assert not any(result["done"] or result["reward"] for result in earlier)
                assert (last["done"], last["reward"], last["metadata"]["passed"]) == (True, passes, passes), task.id
                if passes and task.user:
                    assert earlier[0]["observation"]["messages"] == [{"role": "user", "content": CONSENT}]
        others.assert_asked()
    assert len(travel()) == 49


def test_rewards_limits_refusals_and_errors(serve, tmp_path, endpoint):
    (layer := tmp_path / "layer.yaml").write_text("- shaping: {rejected: -0.25}")
    endpoint.respond = lambda request: (401, {"error": {"message": "a private cause"}}, {})
    user = ["--user-model=openai/user", f"--user-base-url={endpoint.url}"]
    with serve("--layer", layer, "--max-steps=3", *user) as (world, server), client(world) as ask:
        assert "reset first" in ask("step", **sql(INSERT))["message"]
        assert {ask("reset", seed=seed)["metadata"]["task"] for seed in range(4)} == {"a"}
        assert ask("step", **sql(math.nan))["observation"]["rejected"]
        ask("step", **sql(INSERT))
        last = ask("step", type="reply", content="inserted \ud800")
        assert (last["reward"], last["metadata"]["passed"], last["metadata"]["shaping"]) == (0.75, True, -0.25)
        assert "reset first" in ask("step", **sql(INSERT))["message"]

        told = [ask("reset", episode_id="mine"), *(ask("step", **sql("select 2")) for _ in range(3)), ask("state")]
        assert (told[3]["reward"], told[3]["metadata"]["ended_by"]) == (0, "max_steps")
        assert (told[4]["episode_id"], told[4]["step_count"]) == ("mine", 3)
        assert not [secret for secret in (INSERT, "inserted", "missing") if secret in json.dumps(told)]

        assert "in the split 'train'" in ask("reset", task="d")["message"]
        assert "give a split" in ask("reset", task="d", split="")["message"]
        assert "needs a judge" in ask("reset", split="kind")["message"]
        listed = [httpx2.get(f"{world}/splits/{split}", headers={"X-API-Key": "one"}) for split in ("train", "kind")]
        assert (listed[0].json(), listed[1].status_code) == ({"tasks": ["a"]}, 400)
        assert (ask("step", type="fly")["code"], ask("dance")["code"]) == ("VALIDATION_ERROR", "UNKNOWN_TYPE")
        ask.socket.send("{")
        assert "INVALID_JSON" in ask.socket.recv()

        ask("reset", split="talk")
        for failed in (ask("step", type="reply", content="Hello."), ask("step", type="stop")):
            assert failed["code"] == "EXECUTION_ERROR" and "private" not in failed["message"]
        assert ask("state")["score"] is None and "a private cause" in server.log()
        ask("reset", task="d", split="test")
        assert ask("step", type="stop")["reward"] == 1


def test_sessions_have_the_services_keys_limits_and_lease(serve):
    with serve("--max-episodes=1") as (world, _):
        with pytest.raises(InvalidStatus), client(world, key="wrong"):
            pass
        assert rpc(world, "openenv/session/create", key="wrong") == {"detail": "the key is not known"}
        with client(world) as second:
            with client(world) as first, client(world, key="two") as other:
                assert "observation" in first("reset") and "observation" in other("reset")
                assert second("reset")["code"] == "CAPACITY_REACHED"
            assert eventually(lambda: "observation" in second("reset"))
            second("step", type="stop")

        session = rpc(world, "openenv/session/create")["result"]
        assert "open sessions" in rpc(world, "openenv/session/create")["error"]["message"]
        assert "no such session" in rpc(world, "tools/list", key="two", **session)["error"]["message"]
        assert [tool["name"] for tool in rpc(world, "tools/list", **session)["result"]["tools"]] == ["sql"]
        assert not rpc(world, "tools/call", name="sql", arguments={"query": INSERT}, **session)["result"]["isError"]
        with client(world, f"ws?session_id={session['session_id']}") as ask:
            assert ask("step", type="reply", content="inserted")["reward"] == 1
            ask("reset")
        assert rpc(world, "openenv/session/close", **session)["result"]["closed"]
        with client(world, "mcp") as ask:
            ask.socket.send(json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}))
            assert json.loads(ask.socket.recv())["result"]["tools"]
    with serve("--max-episodes=1", "--lease=1") as (world, _):
        assert rpc(world, "tools/list", **rpc(world, "openenv/session/create")["result"])["result"]
        with client(world) as ask:
            assert eventually(lambda: time.sleep(0.2) or "observation" in ask("reset"))
        assert eventually(lambda: "result" in rpc(world, "openenv/session/create"))


def test_a_user_without_a_world_is_refused():
    assert "give a --world" in forkyard("serve", "--user-model", "openai/user", status=2).stderr
