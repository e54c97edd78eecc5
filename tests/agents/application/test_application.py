"""A whole application as the agent. The scripted models here test plumbing, nothing more."""

import importlib
import json
import os
import re
import signal
import socket
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import AsyncExitStack, closing
from pathlib import Path

import pytest
from support import FORKYARD, Scripted, call, eventually, forkyard, play, write_world

from forkyard import BadInput, open_world
from forkyard.agents import clock
from forkyard.agents.registry import load_agent
from forkyard.improve.worked import worked_example
from forkyard.layers.files import build
from forkyard.rollout.config import RolloutConfig
from forkyard.rollout.runner import Runner

SCHEMA = """
create table orders (id integer primary key, status text, at text);
create table refunds (id text primary key, order_id integer references orders);
create table chat (text);
insert into orders values (7, 'open', null), (8, 'open', null);
"""
CANCELLED = "update orders set status = 'cancelled', at = current_timestamp where id = 7"
APP = """
import json, os, sqlite3, urllib.request, uuid
from datetime import datetime

db = sqlite3.connect(os.environ["DATABASE_URL"].removeprefix("sqlite:///"), isolation_level=None)
db.execute("insert into chat values ('started')")
messages = [{"role": "system", "content": "You work for a shop."}]

def cancel(id):
    done = db.execute("update orders set status = 'cancelled', at = ? where id = ?", (datetime.now().isoformat(), id))
    return "Cancelled." if done.rowcount else "Error: no such order"

def refund(id):
    db.execute("insert into refunds values (?, ?)", (str(uuid.uuid4()), id))
    return "Refunded."

def run(code):
    scope = {}
    exec(code, globals(), scope)
    return str(scope.get("result"))

def reply(text):
    messages.append({"role": "user", "content": text})
    while True:
        tools = [{"type": "function", "function": {"name": name}} for name in ("cancel", "refund", "run")]
        body = json.dumps({"model": "m", "messages": messages, "tools": tools}).encode()
        request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
        message = json.load(urllib.request.urlopen(request))["choices"][0]["message"]
        messages.append(message)
        if not message.get("tool_calls"):
            return message["content"]
        for one in message["tool_calls"]:
            result = globals()[one["function"]["name"]](**json.loads(one["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": one["id"], "content": result})
"""
SERVER = """
import http.server, json, os, shop

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        assert self.path == "/chat/" + asked["thread"] and self.headers["x-tenant"] == "acme"
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"data": [{"said": shop.reply(asked["history"][-1]["content"])}]}).encode())

http.server.HTTPServer(("127.0.0.1", int(os.environ.get("LISTEN", 3000))), Handler).serve_forever()
"""


def write(folder, app=APP, world="", schema=SCHEMA, **task):
    task = {"id": "a", "query": "Cancel order 7.", "result": CANCELLED} | task
    write_world(folder, schema, tasks=[{k: v for k, v in task.items() if v is not None}], world=world or None)
    (folder / "tools.py").unlink()
    (folder / "shop.py").write_text(textwrap.dedent(app))
    return folder


@pytest.fixture
async def attempt(tmp_path, monkeypatch):
    """Plays these replies of the model through an application. The world is then its `world`."""
    async with AsyncExitStack() as stack:

        async def attempt(*replies, definition=None, layers=(), user=None, seconds=60, task=None, **files):
            folder = write(tmp_path, **files, **(task or {}))
            monkeypatch.chdir(folder)
            (folder / "app.yaml").write_text(json.dumps(definition))
            attempt.world = world = await stack.enter_async_context(open_world(folder))
            attempt.model = Scripted(*replies)
            agent, _ = load_agent("app:app.yaml" if definition else "app:shop:reply", [])
            models = {"agent": attempt.model} | ({"user": Scripted(*user)} if user else {})
            config = RolloutConfig(agent, models, [build(spec)[1] for spec in layers], max_steps=5, max_seconds=seconds)
            attempt.config = config
            return await play(world, world.tasks[0], 0, config)

        yield attempt


def results(episode):
    return [step.observation.text for step in episode.steps[:-1]]


async def test_calls_become_steps_with_their_rows_and_tokens(attempt):
    episode = await attempt(call("cancel", id=9), [call("refund", id=8), call("cancel", id=7)], "Done.")
    steps = [(s.turn, s.observation.rejected, [c.table for c in s.below[0].changes]) for s in episode.steps]
    assert steps == [(0, True, []), (1, False, ["refunds"]), (1, False, ["orders"]), (2, False, [])]
    assert [(d.kind, d.table) for d in episode.verdict.differences] == [("extra", "refunds")]
    assert episode.left_out == ()
    assert (episode.usage["agent"].input, [tool.name for tool in episode.tools]) == (30, ["cancel", "refund", "run"])
    assert await Runner(attempt.world).replay(attempt.world.tasks[0], episode, attempt.config) == episode


@pytest.mark.parametrize(
    ("at", "passes"),
    [
        ("datetime.now().isoformat()", True),
        ("__import__('subprocess').check_output(['date', '-u', '+%FT%TZ'], text=True).strip()", True),
        ("'2020-05-05 10:00:00'", False),
    ],
)
async def test_the_time_of_writing_and_made_up_keys_do_not_count(attempt, at, passes):
    task = {"result": f"{CANCELLED}; insert into refunds values ('any', 7)"}
    app = APP.replace("datetime.now().isoformat()", at)
    episode = await attempt(call("cancel", id=7), call("refund", id=7), "Done.", app=app, task=task)
    assert episode.verdict.passed == passes, episode.cause


async def test_a_world_with_tools_and_a_solution_serves_too(tmp_path, monkeypatch):
    solution = [{"tool": "sql", "arguments": {"query": CANCELLED.replace("7", "9")}}]
    task = {"id": "a", "query": "Go.", "setup": "insert into orders (id) values (9)", "solution": solution}
    monkeypatch.chdir(write_world(tmp_path, SCHEMA, tasks=[task]))
    Path("shop.py").write_text(APP)
    async with open_world(tmp_path) as world:
        for order, passes in [(9, True), (7, False)]:
            config = RolloutConfig(
                load_agent("app:shop:reply", [])[0], {"agent": Scripted(call("cancel", id=order), "")}
            )
            assert (await play(world, world.tasks[0], 0, config)).verdict.passed == passes


async def test_never_before_and_a_user(attempt):
    task = {"user": "It is order 7.", "never": ["refund"], "before": {"cancel": "run"}, "may_change": ["refunds"]}
    replies = "Which?", call("cancel", id=7), call("refund", id=7), "Done."
    episode = await attempt(*replies, user=["Seven.", "<DONE>"], task=task)
    assert attempt.model.requests[1][-1].content == "Seven."
    assert episode.ended_by == "user"
    assert episode.verdict.reason == "called refund, which the task forbids; called cancel before run had succeeded"


async def test_a_table_that_is_ignored_whole(attempt):
    logging = call("run", code="db.execute(\"insert into chat values ('hi')\")")
    saving = call("run", code="db.executescript('create table saved (n); insert into saved values (1)')")
    episode = await attempt(logging, call("cancel", id=7), "Done.", world="ignore: [chat, saved]")
    assert episode.verdict.passed
    app = APP.replace("def cancel(id):", f"def cancel(id):\n    {saving.arguments['code']}")
    assert (await attempt(call("cancel", id=7), "Done.", app=app, world="ignore: [saved]")).verdict.passed


async def test_a_program_gets_messages_over_its_route(attempt, tmp_path):
    (tmp_path / "server.py").write_text(SERVER)
    definition = {
        "run": [sys.executable, "server.py"],
        "port": 3000,
        "route": "POST /chat/${CONVERSATION}",
        "request": {"history": "${MESSAGES}", "thread": "${CONVERSATION}"},
        "headers": {"x-tenant": "${TENANT}"},
        "set": {"TENANT": "acme"},
        "reply": "data.0.said",
    }
    task = {"query": "Cancel ${CONVERSATION} 7.", "says": ["cancelled"]}
    episode = await attempt(call("cancel", id=7), "It is cancelled.", definition=definition, task=task)
    assert (episode.outcome, episode.messages[1].content) == ("pass", "Cancel ${CONVERSATION} 7.")
    del definition["reply"]
    assert "`reply` must name the field" in (await attempt("Hi.", definition=definition)).error.message


@pytest.mark.parametrize(
    ("body", "outcome"),
    [
        (
            'data: {"type": "text-delta", "delta": "It is can"}\n\ndata: {"delta": "celled."}\n\ndata: [DONE]\n\n',
            "pass",
        ),
        ("data: It is\r\n\r\ndata:  cancelled\r\n\r\n", "pass"),
        ('data: {"delta": "Sorry, I cannot help."}\n\n', "fail"),
        ("data: It is cancelled.\n\nevent: error\ndata: oops\n\n", "fail"),
        ('data: {"words": "It is cancelled."}\n\n', "error"),
    ],
    ids=range(5),
)
async def test_what_a_stream_says_is_the_reply(attempt, tmp_path, body, outcome):
    server = SERVER.replace("application/json", "text/event-stream").replace("assert self.path", "# ")
    server = re.sub(
        r"self.wfile.write\(.*", lambda _: f"shop.reply('Go.'); self.wfile.write({body.encode()!r})", server
    )
    (tmp_path / "server.py").write_text(server)
    definition = {"run": [sys.executable, "server.py"], "port": 3000, "route": "/"}
    replies = call("cancel", id=7), "It is cancelled."
    assert (await attempt(*replies, definition=definition, task={"says": ["cancelled"]})).outcome == outcome


async def test_a_format_is_asked_for_and_a_reply_that_lacks_it_has_no_score(attempt):
    demand = '"response_format": {"type": "json_schema", "json_schema": {"schema": {"required": ["said"]}}}, "model"'
    app = APP.replace('"model"', demand).replace('message["content"]', 'json.loads(message["content"])["said"]')
    episode = await attempt(call("cancel", id=7), '```json\n{"said": "Done."}\n```', app=app)
    assert (episode.outcome, episode.steps[-1].action.text) == ("pass", "Done.")
    assert attempt.model.requests[0][0].content.endswith('{"required": ["said"]}')
    assert "can ask for but not force" in (await attempt("Done.", app=app)).error.message


async def test_a_call_that_runs_a_sub_agent_comes_before_that_agents_calls(attempt):
    code = "global messages; outer, messages = messages, []; result = reply('Do it.'); messages = outer"
    episode = await attempt(
        call("run", code=code), call("cancel", id=7), "Inner.", "Done.", task={"before": {"cancel": "run"}}
    )
    assert [(step.turn, step.observation.text) for step in episode.steps] == [(0, "Inner."), (1, "Cancelled."), (3, "")]
    assert episode.outcome == "pass", episode.cause


async def test_a_secret_that_it_echoes_is_not_stored(attempt, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "tok-0123456789")
    app = APP.replace('return message["content"]', 'return os.environ["SHOP_TOKEN"]')
    definition = {"function": "shop:reply", "env": ["SHOP_TOKEN"], "set": {"ALIAS": "${SHOP_TOKEN}"}}
    episode = await attempt(call("run", code="result = os.environ['ALIAS']"), "Done.", app=app, definition=definition)
    assert results(episode) == ["[secret]"] and "tok-0" not in episode.model_dump_json()
    unlisted = await attempt("Done.", definition=definition | {"env": []})
    assert "`set` uses ${SHOP_TOKEN}, which is not set or not listed under `env`" in unlisted.error.message


@pytest.mark.slow
def test_stress_skips_what_cannot_apply(tmp_path, endpoint):
    endpoint.respond = lambda request: "Done." if request["messages"][-1]["role"] == "tool" else call("cancel", id=7)
    options = "--agent", "app:shop:reply", "--model", "openai/m", "--base-url", endpoint.url, "-k", 1, "--out", "out"
    done = forkyard("stress", ".", *options, "--only", "outages", "--only", "reorder", "--json", cwd=write(tmp_path))
    result = json.loads(done.stdout)
    assert [(row["disturbance"], row["pass_at_1"]) for row in result["rows"]] == [("reorder", 1)]
    assert result["skipped"] == {"outages": "an application runs its own tools"}


async def test_a_misspelt_tool_is_no_check(attempt):
    assert "'refunds', and the application's is 'refund'" in (await attempt("Hi.", task={"never": ["refunds"]})).cause


async def test_layers_that_change_text_act_at_the_proxy(attempt):
    layers = [{"note": "Be quick."}, {"reformat": {"style": "xml", "tools": ["cancel"]}}]
    episode = await attempt(call("cancel", id=7), call("run", code="result = messages"), "Done.", layers=layers)
    system, _, _, result, _, seen_by_the_app = attempt.model.requests[-1]
    assert (system.content, result.content[:6]) == ("You work for a shop.\n\nBe quick.", "<field")
    assert "quick" not in seen_by_the_app.content and "'Cancelled.'" in seen_by_the_app.content
    assert (episode.steps[0].below[0].observation.text, episode.outcome) == ("Cancelled.", "pass")
    unknown = await attempt("Hi.", layers=[{"terse": {"tools": ["cancle"]}}])
    assert "did you mean 'cancel'" in unknown.error.message


async def test_an_applications_pass_is_an_example_that_its_model_is_shown(attempt):
    won = await attempt(call("cancel", id=7), "It is cancelled.")
    example = await worked_example(attempt.world, attempt.world.tasks[0], [won], attempt.config)
    layers = [{"examples": {"examples": [example.model_dump()], "top": 1}}]
    await attempt("No.", layers=layers, task={"id": "b", "query": "Cancel order 8."})
    said = [message.content for message in attempt.model.requests[-1][1:]]
    assert said == ["Cancel order 7.", "", "Cancelled.", "It is cancelled.", "Cancel order 8."]


@pytest.mark.parametrize(
    ("app", "message"),
    [
        ("import no_such_library", "does not start: it ended with status 1.*No module named 'no_such_library'"),
        ("def reply(a, b): ...", "must be a function of one argument"),
        ("def reply(text): return print('canned') or 'Hi.'", "replied 'Hi.', and never called its model.*canned"),
        ("def reply(text): raise KeyError('SHOP_ID')", "and never called its model.*KeyError: 'SHOP_ID'"),
        (APP.replace('return message["content"]', "return message"), "must return the reply as text"),
        (APP.replace("/chat/completions", "/embeddings"), "asks for /v1/embeddings"),
        (APP.replace('os.environ["OPENAI_BASE_URL"]', '"https://api.openai.com/v1"'), "calls api.openai.com, past the"),
    ],
    ids=range(7),
)
async def test_an_application_that_cannot_be_tested_is_named(attempt, app, message):
    episode = await attempt("Hi.", app=app)
    assert episode.error.permanent
    with pytest.raises(Exception, match=f"(?s){message}"):
        raise Exception(episode.error.message)


@pytest.mark.parametrize(
    ("code", "ending"), [("1 / 0", "crash"), ("os._exit(3)", "crash"), ("__import__('time').sleep(99)", "time")]
)
async def test_what_it_wrote_before_it_broke_down_is_graded(attempt, code, ending):
    importlib.import_module("aiohttp")
    clock.watch_requests()  # as after any function agent in this process
    episode = await attempt(call("run", code=f"cancel(7); {code}"), seconds=2 if ending == "time" else 60)
    assert (episode.ended_by, episode.outcome) == (ending, "pass")
    assert [change.table for change in episode.steps[0].below[0].changes] == ["orders"]


async def test_the_limit_on_steps_stops_it(attempt):
    episode = await attempt(call("cancel", id=8))
    assert (episode.ended_by, len(episode.steps), episode.outcome) == ("max_steps", 5, "fail")


def trying(code):
    return call("run", code=f"try:\n    result = {code}\nexcept Exception as error:\n    result = 'kept out'")


async def test_it_reaches_only_its_copy_the_proxy_and_what_is_listed(attempt, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-the-real-key")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("c")))
    shared = Path(os.environ["XDG_CACHE_HOME"], "forkyard", "application-bytecode")  # which no overlay covers
    shared.mkdir(parents=True)
    (tmp_path / ".env").write_text("export OPENAI_API_KEY=sk-the-real-key\nLLM=sk-the-real-key\nSHOP=acme\n")
    with closing(sqlite3.connect(tmp_path / "source.db")) as source:
        source.executescript(SCHEMA)
    with (
        socket.create_server(("127.0.0.1", 0)) as listed,
        socket.create_server(("127.0.0.1", 0)) as mail,
        socket.socket(socket.AF_UNIX) as local,
        socket.socket(socket.AF_UNIX) as elsewhere,
    ):
        local.bind(str(tmp_path / "mail.sock"))
        local.listen()
        elsewhere.bind(str(shared / "mail.sock"))
        elsewhere.listen()
        connect = "bool(__import__('socket').create_connection(('localhost', {})))".format
        tries = {
            connect(listed.getsockname()[1]): "True",
            connect(mail.getsockname()[1]): "kept out",
            "__import__('socket').socket(1).connect('mail.sock')": "kept out",
            f"__import__('socket').socket(1).connect('{shared}/mail.sock')": "kept out",
            "open('source.db', 'rb').read(6)": "kept out",
            "open('tasks.yaml').read()": "kept out",
            f"open('/proc/{os.getpid()}/environ').read()": "kept out",
            "'real-key' in str(os.environ) + open('.env').read()": "False",
            "'SHOP=acme' in open('.env').read()": "True",
            "open('memory.txt', 'w').write('mine')": "4",
        }
        definition = {"function": "shop:reply", "allow": [f"localhost:{listed.getsockname()[1]}"]}
        options = {"definition": definition, "world": "database: source.db", "schema": None}
        episode = await attempt(list(map(trying, tries)), "Done.", **options)
    assert dict(zip(tries, results(episode), strict=True)) == tries
    assert not (tmp_path / "memory.txt").exists()
    assert episode.left_out == ("connections to addresses that `allow` does not list",)


async def test_it_is_unconfined_only_in_so_many_words(attempt, monkeypatch):
    from forkyard.processes import confinement

    real = confinement.Confinement
    monkeypatch.setattr(  # the set-up then fails, as it does where namespaces are forbidden
        "forkyard.agents.application.surroundings.Confinement",
        lambda **fields: real(**fields | {"writable": [Path("/no/such/folder")]}),
    )
    assert "write `allow: everything`" in (await attempt("Hi.")).error.message
    everything = {"function": "shop:reply", "allow": "everything"}
    assert (await attempt(call("cancel", id=7), "Done.", definition=everything)).outcome == "pass"


@pytest.mark.slow
async def test_on_postgresql(attempt):
    app = APP.replace(
        APP.splitlines()[4], "db = __import__('psycopg').connect(os.environ['DATABASE_URL'], autocommit=True)"
    )
    schema = SCHEMA.replace("at text", "at timestamp").replace("chat (text)", "chat (text text)")
    episode = await attempt(
        call("cancel", id=7), "Done.", app=app.replace("?", "%s"), world="engine: postgresql", schema=schema
    )
    assert episode.outcome == "pass", episode.cause


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"run": "node app.js"}, "give `run` and `route`"),
        ({"run": None, "route": "/chat"}, "give `run` and `route`"),
        ({"run": "node app.js", "route": "https://shop.example/chat"}, "Forkyard starts the application itself"),
        ({"run": "x", "route": "/c", "request": {"m": "${MESAGE}"}}, "did you mean 'MESSAGE'"),
        ({"function": "a:b", "allow": ["https://x.example"]}, "as HOST or HOST:PORT"),
        ({"function": "a:b", "route": "/c"}, "`route` is for a program"),
    ],
)
def test_a_bad_definition_names_the_cause(tmp_path, fields, message):
    (tmp_path / "app.yaml").write_text(json.dumps(fields))
    with pytest.raises(BadInput, match=message):
        load_agent(f"app:{tmp_path}/app.yaml", [])


def test_what_cannot_apply_is_refused_before_anything_is_played(tmp_path):
    world = write(tmp_path / "world")
    (tmp_path / "layers.yaml").write_text("- faults: {rate: 0.5}")
    model = "--model", "openai/m", "--base-url", "http://127.0.0.1:9/v1", "--out", tmp_path / "run"
    for options, message in [
        (["--agent", "app:shop:reply", "--layer", tmp_path / "layers.yaml"], "the layer faults cannot apply"),
        ([], "give --agent app:"),
        (["--agent", "solution"], "gives its `result`"),
    ]:
        assert message in " ".join(forkyard("eval", world, *options, *model, status=2).stderr.split())
    forkyard("check", world)


def slips_at_the_second_step(request):
    """Right but for its first time there."""
    results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
    if len(results) == 1:
        slips_at_the_second_step.count += 1
        return call("cancel", id=8 if slips_at_the_second_step.count == 1 else 7)
    return "Done." if results else call("run", code="result = uuid.uuid4()")


@pytest.mark.slow
def test_blame_plays_it_back_and_says_when_it_does_not_repeat_itself(tmp_path, endpoint):
    world, run = write(tmp_path / "world", app=APP + "\nmessages *= int(open('../copies').read())"), tmp_path / "run"
    (tmp_path / "copies").write_text("1")
    slips_at_the_second_step.count, endpoint.respond = 0, slips_at_the_second_step
    model = "--model", "openai/m", "--base-url", endpoint.url
    forkyard("eval", ".", "--agent", "app:shop:reply", *model, "-k", 1, "--out", run, cwd=world)
    forkyard("report", run, "--html", tmp_path / "page.html")
    (tmp_path / "copies").write_text("2")
    (blamed,) = json.loads(forkyard("blame", run, "--rollouts", 2, "--json", cwd=world).stdout)["episodes"]
    assert "the agent does not repeat itself: at step 0 it sent 2 messages" in blamed["reason"]
    (tmp_path / "copies").write_text("1")
    (blamed,) = json.loads(forkyard("blame", run, "--rollouts", 2, "--json", cwd=world).stdout)["episodes"]
    assert (blamed["step"], blamed["reply"], blamed["before"], blamed["after"]) == (1, 'cancel {"id": 8}', 1, 0)


@pytest.mark.slow
def test_a_kill_leaves_nothing_behind(tmp_path, endpoint):
    world, scratch, marker = write(tmp_path / "world"), tmp_path / "scratch", f"99{os.getpid()}"
    scratch.mkdir()
    endpoint.respond = lambda request: call("run", code=f"os.system('setsid sleep {marker}')")
    command = [
        "eval",
        ".",
        "--agent",
        "app:shop:reply",
        "--model",
        "openai/m",
        "--base-url",
        endpoint.url,
        "--out",
        "r",
    ]

    def sleeping():
        return subprocess.run(["pgrep", "-fx", f"sleep {marker}"], capture_output=True).returncode == 0

    with subprocess.Popen([*FORKYARD, *command], cwd=world, env=os.environ | {"TMPDIR": str(scratch)}) as process:
        started = eventually(sleeping, 240)
        process.send_signal(signal.SIGKILL)
    assert started and eventually(lambda: not sleeping() and not list(scratch.iterdir()))
