"""A harness of our own, in one YAML file, that goes wrong in each way."""

import json
import os
import signal
import subprocess
import threading
from collections import Counter

import openai
import pytest
import tiny
import warm
from support import forkyard, solution, write_world

from forkyard import BadInput, ModelSettings, Plan, evaluate, report, run_recipe
from forkyard.agents.harness import definition
from forkyard.rollout.store import read_run
from forkyard.train.data.conversations import read_conversations

INSERT = "insert into t (v) values ('é')"
PROGRAM = """#!/usr/bin/python3
import json, os, sys, time, urllib.request
said = [{"role": "user", "content": sys.stdin.read()}]
def ask(body=None):
    body = body or json.dumps({"messages": said}).encode()
    request = urllib.request.Request(os.environ["URL"] + "/chat/completions", body)
    request.add_header("Authorization", "Bearer " + os.environ["KEY"])
    try:
        said.append(json.load(urllib.request.urlopen(request))["choices"][0]["message"])
        said.append({"role": "user", "content": "Go on."})
    except OSError:
        pass
def work():
    return os.system(f"world sql {os.environ['CALL']}")
exec(sys.argv[1])
"""


@pytest.fixture
def define(tmp_path):
    (program := tmp_path / "program").write_text(PROGRAM)
    program.chmod(0o755)

    def define(script, name="own", **fields):
        env = {
            "URL": "<<url>>",
            "KEY": "<<key>>",
            "CALL": json.dumps(json.dumps({"query": INSERT}, ensure_ascii=False), ensure_ascii=False),
        }
        (path := tmp_path / f"{name}.yaml").write_text(
            json.dumps({"program": str(program), "start": [script], "env": env} | fields)
        )
        return str(path)

    return define


@pytest.fixture
def play(tmp_path, endpoint):
    async def play(agent, **settings):
        world = write_world(tmp_path / "world", tasks=[{"id": "a", "query": "Add it.", "solution": solution(INSERT)}])
        model = ModelSettings(name="openai/m", base_url=endpoint.url)
        await evaluate(Plan(world=str(world), agent=agent, model=model, retries=0, **settings), tmp_path / "run")
        with read_run(tmp_path / "run") as store:
            return next(store.episodes())

    return play


@pytest.mark.parametrize(
    ("script", "upstream", "outcome", "ending"),
    [
        ("ask(); work()", "Done.", "pass", "agent"),
        ("ask(); assert os.system('world sql {')", "Done.", "fail", "agent"),
        ("work()\nwhile True: ask()", "Again.", "pass", "max_steps"),
        ("ask(); work(); sys.exit('an invalid call')", "Oops.", "pass", "crash"),
        ("ask(); work(); time.sleep(300)", "Wait.", "pass", "time"),
        ("ask(); ask(); sys.exit(1)", "Too long.", "fail", "context"),
    ],
)
async def test_what_its_model_causes_is_graded(define, play, endpoint, script, upstream, outcome, ending):
    overflow = 400, {"error": {"message": "maximum context length exceeded"}}, {}
    endpoint.respond = lambda request: overflow if ending == "context" and endpoint.requests[1:] else upstream
    episode = await play(define(script, timeout=8 if ending == "time" else 300), max_steps=5)
    assert (episode.error, episode.outcome, episode.ended_by) == (None, outcome, ending)
    assert len(endpoint.requests) <= 5


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("work(); print('no key', file=sys.stderr)", "never called its model, and ended with status 0: no key"),
        ("work(); ask()", "500"),
        ("work(); ask(b'{')", "cannot read a request"),
    ],
)
async def test_the_rest_is_an_error_whatever_the_exit_status(define, play, endpoint, script, cause):
    endpoint.respond = lambda request: (500, {}, {})
    assert cause in (await play(define(script))).error.message


async def test_an_endpoint_that_hangs_is_an_error_and_no_failure(define, play, endpoint):
    released = threading.Event()
    endpoint.respond = lambda request: "Hello." if "Add it." not in str(request) or released.wait(60) else ""
    episode = await play(define("ask(); work()", timeout=4))
    released.set()
    assert "gave no reply" in episode.error.message


async def test_its_calls_pass_through_layers(define, play):
    stopped = await play(define("ask(); work()"), layers=[{"faults": {"rate": 1, "kinds": ["outage"]}}])
    assert stopped.outcome == "fail" and "unavailable" in stopped.steps[0].observation.text


async def test_it_starts_after_a_setup(define, play):
    assert (await play(define("ask()"), layers=[{"setup": solution(INSERT)}])).outcome == "pass"


def test_a_missing_program_gives_its_install_command(tmp_path):
    env = {"PATH": "", "FORKYARD_CODEX": ""}
    refusal = forkyard(
        "eval", "orders", "--agent", "codex", "--model", "openai/m", "--out", tmp_path / "r", env=env, status=2
    )
    assert "npm install -g @openai/codex" in refusal.stderr and not (tmp_path / "r").exists()


@pytest.mark.parametrize("name", definition.names())
def test_every_bundled_definition_gives_readable_files(name):
    import tomllib

    setup = definition.read_definition(name).setup(small=True, tools=True)
    assert setup != definition.read_definition(name).setup(small=False, tools=True)
    for file, content in setup.files.items():
        filled = definition.fill(content, dict.fromkeys(definition.PLACES, 'a "b"'), ["t"])
        read = {"toml": tomllib.loads, "json": json.loads}.get(file.rpartition(".")[2], str)
        assert read(definition.file_text(file, filled)) == filled


def test_a_definition_can_extend_another_and_a_bad_one_is_named(tmp_path):
    (path := tmp_path / "mine.yaml").write_text("extends: codex\nfiles: {.codex/config.toml: {model: gpt-5.5}}")
    config = definition.read_definition(str(path)).files[".codex/config.toml"]
    assert (config["model"], config["model_provider"]) == ("gpt-5.5", "proxy")
    for text, cause in (
        ("program: a", "start is missing"),
        ("program: a\nstart: [<<uri>>]", "did you mean 'url'"),
        ("extends: pi\nfiles: {~/a: b}", "plain path"),
        ("extends: pi\nfiles: {a.toml: {b: null}}", "TOML lacks"),
    ):
        path.write_text(text)
        with pytest.raises(BadInput, match=cause):
            definition.read_definition(str(path))


async def test_a_mixture_shares_attempts_by_weight_and_is_reported_by_harness(define, play, tmp_path):
    good, bad = define("ask(); work()", "good"), define("ask()", "bad")
    await play(f"{good}=2,{bad}", k=6)
    result = report(tmp_path / "run")
    assert (result.passed, {name: part.pass_at_1 for name, part in result.by_agent.items()}) == (4, {good: 1, bad: 0})


async def test_training_keeps_a_group_in_one_harness(define, make_recipe, tmp_path):
    script = (
        "ask(json.dumps({'messages': [{'role': 'user', 'content': said[0]['content'][-7:]}], 'tools': [%r]}).encode())"
    )
    for name in ("one", "two"):
        define(script % tiny.TOOL, name)
    await run_recipe(make_recipe({"steps": 2}, agent={"one.yaml": 1, "two.yaml": 1}), tmp_path / "out")
    with read_run(tmp_path / "out" / "1-grpo" / "rollouts") as store:
        groups = {(episode.task, episode.attempt // 4, episode.agent) for episode in store.episodes()}
    assert len({group[:2] for group in groups}) == len(groups) and len({group[2] for group in groups}) == 2


async def test_atif_is_read_back_and_harbor_accepts_it(define, play, tmp_path):
    await play(define("ask(); ask(); del said[1:]; said[0]['content'] = 'Aside.'; ask(); work()"))
    forkyard("eval", "orders", "--agent", "solution", "--task", "cancel-ada", "--out", tmp_path / "plain")
    lines = [forkyard("export", tmp_path / run, "--format", "atif").stdout for run in ("run", "plain")]
    (path := tmp_path / "all.jsonl").write_text("".join(lines))
    *branches, plain = read_conversations(path)
    assert sorted(sum(branch.taught) for branch in branches) == [1, 2]
    with read_run(tmp_path / "plain") as store:
        assert [m.to_chat() for m in plain.messages] == [m.to_chat() for m in store.get("cancel-ada", 0).messages]
    if not (python := os.environ.get("FORKYARD_HARBOR_PYTHON")):
        pytest.skip("read back; set FORKYARD_HARBOR_PYTHON to a Python with Harbor to validate it too")
    check = "import sys; import harbor.models.trajectories as t; [*map(t.Trajectory.model_validate_json, sys.stdin)]"
    assert subprocess.run([python, "-c", check], input=path.read_text(), text=True).returncode == 0
    assert subprocess.run(
        [python, "-c", check], input=lines[1].replace("step_id", "id"), text=True, capture_output=True
    ).returncode


async def test_every_branch_of_a_pass_is_supervised_data_and_none_of_a_failure(define, play, tmp_path):
    await play(define("ask(); del said[1:]; said[0]['content'] = 'Aside.'; ask(); work()"))
    assert len(forkyard("export", tmp_path / "run", "--format", "sft").stdout.splitlines()) == 2
    trajectory = json.loads(forkyard("export", tmp_path / "run", "--format", "atif").stdout)
    (path := tmp_path / "lost.json").write_text(json.dumps(trajectory | {"extra": {"reward": 0}}))
    assert not list(read_conversations(path, left_out := Counter())) and left_out == {"not_passing": 1}


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGHUP])
def test_the_proxy_records_on_its_own(endpoint, tmp_path, ending):
    options = ["--model", "openai/m", "--base-url", endpoint.url, "--port", "0", "--out", tmp_path]
    with subprocess.Popen(warm.command(["proxy", *options]), stderr=subprocess.PIPE, text=True) as process:
        _, address, _, token, *_ = process.stderr.readline().split()
        try:
            assert (
                openai.OpenAI(base_url=address, api_key=token).responses.create(model="x", input="Hi.").output_text
                == "Hello."
            )
            assert "Hello." in (tmp_path / "turns.jsonl").read_text()
        finally:
            process.send_signal(ending)
    (conversation,) = read_conversations(tmp_path / "trajectory.json")
    assert ([message.content for message in conversation.messages], process.returncode) == (["Hi.", "Hello."], 0)
    assert "holds a recording" in forkyard("proxy", *options, status=2).stderr
