import asyncio
import json
import socket
from itertools import cycle

import httpx2
import pytest
import tiny
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client
from support import call, eventually, forkyard, service, solution, write_world

from forkyard import BadInput, ModelSettings, Plan, compare, evaluate, open_world, report, run_recipe, sync
from forkyard.rollout.store import read_run

KEY = {"FORKYARD_API_KEY": "a-long-key"}
INSERT = "insert into t (v) values (1)"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("worlds")
    task = {
        "id": "a",
        "query": "Do it.",
        "user": "Be brief.",
        "solution": solution(INSERT),
        "rubrics": ["Kind?", "Short?"],
    }
    worlds = ["orders", write_world(folder / "judged", tasks=[task]), tiny.coin_world(folder / "coin")]
    with service(*(f"--world={world}" for world in worlds), env=KEY) as process:
        yield process.address


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv(*next(iter(KEY.items())))


def api_at(address):
    return httpx2.Client(base_url=address, headers={"X-API-Key": KEY["FORKYARD_API_KEY"]}, timeout=60)


@pytest.mark.slow
def test_a_served_world_is_the_same_world(served, tmp_path):
    for name, world in (("here", "orders"), ("there", f"{served}/worlds/orders")):
        forkyard("eval", world, "--agent", "solution", "--split", "test", "--out", tmp_path / name)
    pairing = compare(tmp_path / "here", tmp_path / "there").comparisons[0]
    assert (pairing.tasks, pairing.after) == (60, 1)
    here, there = (forkyard("export", tmp_path / name).stdout.splitlines() for name in ("here", "there"))
    assert json.loads(here[0])["steps"] == json.loads(there[0])["steps"]
    assert "0 verdicts changed" in forkyard("regrade", tmp_path / "there").stdout
    assert KEY["FORKYARD_API_KEY"].encode() not in (tmp_path / "there" / "run.db").read_bytes()


async def test_the_user_and_the_judge_stay_with_the_caller(served, tmp_path, endpoint):
    def respond(request):
        if request["model"] == "agent":
            return "Done \ud83d." if request["messages"][-1]["role"] == "tool" else call("sql", query=INSERT)
        answer = "no" if "Short?" in str(request["messages"]) else "yes"
        return "<DONE>" if request["model"] == "user" else json.dumps({"reason": "It shows.", "answer": answer})

    endpoint.respond = respond
    roles = {"model": "agent", "user_model": "user", "judge_model": "judge"}
    models = {field: ModelSettings(name=f"openai/{name}", base_url=endpoint.url) for field, name in roles.items()}
    await evaluate(Plan(world=f"{served}/worlds/judged", **models), tmp_path)
    with read_run(tmp_path) as store:
        (episode,) = store.episodes()
    assert (episode.error, episode.ended_by, episode.verdict.differences) == (None, "user", ())
    assert [(check.subject, check.passed) for check in episode.verdict.checks] == [("Kind?", True), ("Short?", False)]


async def test_training_takes_an_address(served, make_recipe, tmp_path):
    result = await run_recipe(make_recipe(world=f"{served}/worlds/coin", evaluate={"k": 2}), tmp_path / "out")
    assert (result.stages[0].steps, result.gain.tasks) == (3, 3)


def test_the_sync_client_forks_and_grades(served):
    with sync.open_world(f"{served}/worlds/orders") as world, world.open(task := world.tasks[0], 0) as instance:
        instance.step(task.solution[0].to_call())
        with instance.fork() as branch:
            branch.step(task.solution[1].to_call())
            assert (branch.grade([]).passed, len(branch.history)) == (True, 2)
        assert (instance.grade([]).passed, len(instance.history)) == (False, 1)


def test_a_step_that_is_sent_twice_is_taken_once(served):
    with api_at(served) as api:
        episode = f"/episodes/{api.post('/worlds/judged/episodes', json={'task': 'a'}).json()['episode_id']}"
        step = {"action": {"kind": "call", "name": "sql", "arguments": {"query": INSERT}}, "position": 0}
        assert api.post(f"{episode}/step", json=step).json() == api.post(f"{episode}/step", json=step).json()
        assert api.post(f"{episode}/step", json=step | {"position": 5}).status_code == 409
        fork = f"/episodes/{api.post(f'{episode}/fork').json()['episode_id']}"
        api.delete(episode)
        assert api.post(f"{episode}/grade").status_code == 404
        assert api.post(f"{fork}/grade").json()["verdict"]["differences"] == []


async def test_the_official_mcp_client_plays_under_a_token_that_cannot_grade(served):
    with api_at(served) as api:
        made, other = (api.post("/worlds/orders/episodes", json={"task": "cancel-ada"}).json() for _ in "12")
        token, grade = made["mcp_token"], f"/episodes/{made['episode_id']}/grade"
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}) as http,
            streamable_http_client(made["mcp_url"], http_client=http) as streams,
            ClientSession(*streams) as session,
        ):
            await session.initialize()
            assert [tool.name for tool in (await session.list_tools()).tools] == ["find", "cancel", "ship"]
            assert (await session.call_tool("cancel", {"id": -1})).is_error
            assert (await session.call_tool("cancel", {"id": 445})).content[0].text == "ok"
            assert (await http.post(served + grade)).status_code == 401
            assert (await http.post(served + grade, headers={"X-API-Key": token})).status_code == 403
            assert (await http.post(other["mcp_url"], json={})).status_code == 401
        assert api.post(grade).json()["passed"] is True


@pytest.mark.parametrize(
    ("address", "cause"),
    [("{}", "/worlds/orders"), ("{}/worlds/x", "names no world"), ("{}/x", "not a Forkyard"), ("{}?k=1", "query")],
)
async def test_a_wrong_address_is_named(served, address, cause):
    with pytest.raises(BadInput, match=cause):
        async with open_world(address.format(served)):
            pass


def test_an_unused_episode_expires_and_a_key_has_only_so_many():
    with service("--world", "orders", "--lease", 1, "--max-episodes", 1) as process, api_at(process.address) as api:

        def begin():
            return api.post("/worlds/orders/episodes", json={"task": "cancel-ada"}).status_code

        assert (begin(), begin()) == (200, 429)
        assert eventually(lambda: begin() == 200)


async def balance(ports, watch):
    """Each connection goes to the next replica that takes it. `watch` sees each request before that does."""
    turns = cycle(ports)

    async def pipe(reader, writer):
        request = b""
        try:
            while data := await reader.read(1 << 16):
                watch(request := (request + data).rpartition(b"POST /")[2])
                writer.write(data)
        except OSError:
            pass
        writer.close()

    async def join(reader, writer):
        for port in (next(turns), *ports):
            try:
                theirs = await asyncio.open_connection("127.0.0.1", port)
            except OSError:
                continue
            await asyncio.gather(pipe(reader, theirs[1]), pipe(theirs[0], writer))
            return

    return await asyncio.start_server(join, "127.0.0.1", 0)


@pytest.mark.slow
async def test_killing_one_of_two_replicas_loses_and_doubles_no_episode(tmp_path):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in "12"]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    options = [("--world", "orders", "--port", port, "--advertise", f"http://127.0.0.1:{port}") for port in ports]
    with service(*options[0]) as first, service(*options[1]) as second:
        made = api_at(first.address).post("/worlds/orders/episodes", json={"task": "cancel-ada"}).json()["episode_id"]
        assert api_at(second.address).post(f"/episodes/{made}/grade").json()["passed"] is False
        assert api_at(second.address).post(f"/episodes/{made[:-4]}0000/grade").status_code == 404

        done, step = [], f"{made[made.index('.') :]}/step ".encode()

        def watch(request):  # part-way through the run, and while the first replica holds an attempt
            if len(done) > 40 and step in request and b'"find"' in request:
                first.kill()

        async with await balance(ports, watch) as front:
            address = f"http://127.0.0.1:{front.sockets[0].getsockname()[1]}"
            await evaluate(
                Plan(world=address, agent="solution", split="test", k=2), tmp_path, lambda *_: done.append(1)
            )
    result = report(tmp_path)
    assert (result.planned, result.passed, result.complete) == (120, 120, True)
    with read_run(tmp_path) as store:
        assert {episode.outcome for episode in store.abandoned()} == {"error"}


@pytest.mark.slow
def test_a_run_waits_for_room_at_the_cap(tmp_path):
    with service("--world", "orders", "--max-episodes", 3) as process:
        forkyard("eval", process.address, "--agent", "solution", "--split", "test", "--retries", 0, "--out", tmp_path)
    assert report(tmp_path).passed == 60


async def test_served_layers_change_what_callers_see_and_not_the_verdict(tmp_path):
    layers = [{"rewrite": {"append": "Be kind.", "descriptions": {"sql": "Any SQL."}}}, {"confirm": {"tools": ["sql"]}}]
    (tmp_path / "change.yaml").write_text(json.dumps(layers))
    world = write_world(tmp_path / "world", tasks=[{"id": "a", "query": "Do it.", "solution": solution(INSERT)}])
    with service("--world", world, "--layer", tmp_path / "change.yaml") as process:
        async with open_world(process.address) as served, served.open(served.tasks[0], 0) as instance:
            assert (instance.briefing.instructions[-8:], instance.briefing.tools[0].description) == (
                "Be kind.",
                "Any SQL.",
            )
            await instance.step(call("sql", query=INSERT))
            async with instance.fork() as branch:
                await branch.step(call("sql", query=INSERT))
                assert [len(exchange.changes) for exchange in branch.history] == [0, 1]
                assert (await branch.grade([])).passed
            assert not (await instance.grade([])).passed
    assert "give a --world" in forkyard("serve", "--layer", tmp_path / "change.yaml", status=2).stderr
