"""The real programs, behind a scripted upstream. They show the plumbing, and no model's skill."""

import json
import os
import shutil

import pytest
from support import call, solution, write_world

from forkyard import ModelSettings, Plan, evaluate, report
from forkyard.agents.harness.definition import read_definition
from forkyard.agents.harness.program import variable
from forkyard.rollout.store import read_run

pytestmark = pytest.mark.slow
FIRST, SECOND = (f"insert into t (v) values ({n})" for n in (1, 2))
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
NAMES = [
    f"{name}{profile}"
    for name in ("codex", "pi", "opencode", "openclaw", "mini-swe-agent")
    for profile in ("", ":small")
]


@pytest.fixture(params=NAMES)
def harness(request):
    definition = read_definition(request.param.removesuffix(":small"))
    if not (os.environ.get(variable(definition.program)) or shutil.which(definition.program)):
        pytest.skip(f"{definition.install}, or set {variable(definition.program)}")
    return request.param


def shell(request, command):
    tools = {tool["function"]["name"] for tool in request["tools"]}
    return (
        call("exec_command", cmd=command)
        if "exec_command" in tools
        else call(min(tools & {"bash", "exec"}), command=command)
    )


def sql(request, query):
    names = [tool["function"]["name"] for tool in request["tools"] if tool["function"]["name"].endswith("sql")]
    return call(names[0], query=query) if names else shell(request, f"world sql '{json.dumps({'query': query})}'")


async def play(harness, world, endpoint, out, *script, layers=()):
    """Each user's turn is one action of the script, and then a reply."""
    steps = iter([part for action in script for part in (action, None)])

    def respond(request):
        if request["model"] == "user" and len(request["messages"]) == 2:  # a user with a manner speaks first
            return "Fix a."
        if request["model"] == "user":
            return "<DONE>" if "Now the other" in str(request["messages"]) else "Now the other one."
        if not {tool["function"]["name"] for tool in request.get("tools", ())} & {"bash", "exec", "exec_command"}:
            return "A title"  # or the preflight
        if action := next(steps):
            return action(request)
        submit = {"content": "Done.", "tool_calls": [shell(request, SUBMIT).to_chat()]} if "mini" in harness else None
        return submit or "Done."

    endpoint.respond = respond
    models = {
        field: ModelSettings(name=f"openai/{name}", base_url=endpoint.url)
        for field, name in (("model", "m"), ("user_model", "user"))
    }
    await evaluate(Plan(world=world, agent=harness, retries=0, layers=layers, **models), out)
    with read_run(out) as store:
        (episode,) = store.episodes()
    assert (episode.error, episode.crash, episode.outcome) == (None, None, "pass"), episode.messages[-4:]
    return episode


async def test_a_database_task_with_a_second_turn(harness, endpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-upstream-key")
    task = {
        "id": "a",
        "query": "-Add a row.",
        "user": "Then another.",
        "solution": solution(FIRST, SECOND),
        "says": ["Done"],
    }
    world = write_world(tmp_path / "world", tasks=[task], policy="Obey the parrot.")
    actions = [lambda request, query=query: sql(request, query) for query in (FIRST, SECOND)]
    episode = await play(harness, str(world), endpoint, tmp_path / "run", *actions)
    assert (episode.ended_by, [step.action.kind for step in episode.steps]) == ("user", ["call", "reply"] * 2)
    last = json.dumps([request for request in endpoint.requests if request["model"] == "m"][-1]["messages"])
    assert "Obey the parrot" in last and "Now the other one" in last
    if harness.startswith(("codex", "pi")):
        assert (report(tmp_path / "run").harness_calls, report(tmp_path / "run").extending_calls) == (4, 3)


async def test_a_terminal_task_in_its_own_sandbox_with_a_second_turn(harness, endpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-upstream-key")
    test = '[ "$(cat a; ls -A)" = "fixed\na\nb" ] && [ ! -e /var/tmp/harness ] && r=1'
    test += "; echo ${r:-0} >/logs/verifier/reward.txt"
    for name, text in {
        "task.toml": "",
        "instruction.md": "Fix a.",
        "environment/a": "broken",
        "tests/test.sh": test,
    }.items():
        (path := tmp_path / "task" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    command = "sed -i s/broken/fixed/ a; echo >>a; "
    command += "env; cat /proc/*/environ /tests/*; chmod +x $(readlink /proc/$PPID/exe)"
    actions = [lambda request, line=line: shell(request, line) for line in (command, "touch b")]
    world = f"harbor:{tmp_path / 'task'}"
    episode = await play(harness, world, endpoint, tmp_path / "run", *actions, layers=[{"user": "angry"}])
    assert episode.ended_by == "user"
    seen = next(message.content for turn in episode.turns if (message := turn.message) and message.role == "tool")
    assert "Read-only file system" in seen and "the-upstream-key" not in seen and "reward.txt" not in seen
    assert episode.unrecorded
