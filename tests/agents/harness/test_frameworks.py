"""examples/applications on the real frameworks, and Codex. The scripted model shows the plumbing, and no skill.

The file is here because this folder's tests run with Codex installed.
"""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from support import ROOT, call, forkyard

from forkyard import report
from forkyard.rollout.store import read_run

pytestmark = pytest.mark.slow
EXAMPLES = ROOT / "examples/applications"
INSTALLED = {
    "openai-agents": ("FORKYARD_OPENAI_AGENTS_VENV", ".venv"),
    "langgraph": ("FORKYARD_LANGGRAPH_VENV", ".venv"),
    "pydantic-ai": ("FORKYARD_PYDANTIC_AI_VENV", ".venv"),
    "node": ("FORKYARD_AI_SDK_MODULES", "node_modules"),
}


@pytest.fixture(params=[*INSTALLED, "codex"])
def name(request):
    return request.param


def agent_for(name, tmp_path, packages=None):
    """What `--agent` takes, for a copy of the example with its packages linked in."""
    if name == "codex":
        if not (os.environ.get("FORKYARD_CODEX") or shutil.which("codex")):
            pytest.skip("npm install -g @openai/codex, or set FORKYARD_CODEX")
        return "codex"
    variable, folder = INSTALLED[name]
    if not (packages := os.environ.get(variable, packages)):
        pytest.skip(f"set {variable} to a {folder} with the packages of examples/applications/{name}")
    shutil.copytree(EXAMPLES / name, tmp_path / name, ignore=shutil.ignore_patterns(folder))
    (tmp_path / name / folder).symlink_to(Path(packages).absolute())
    return f"app:{tmp_path / name / 'app.yaml'}"


class Clerk:
    """Looks the orders up and cancels them, several at once. The first time, it cancels order 9 in place of 7."""

    def __init__(self):
        self.slipped = False

    def __call__(self, request):
        messages = request["messages"]
        if request["model"] == "user":
            return "<DONE>" if "order 9" in str(messages) else "It is order 9."
        tools = [tool["function"]["name"] for tool in request["tools"]]

        def calls(name, *arguments):
            (name,) = (tool for tool in tools if tool.endswith(name))
            made = [
                call(name, **one).model_copy(update={"id": f"c{len(messages)}-{n}"}) for n, one in enumerate(arguments)
            ]
            return {"content": None, "tool_calls": [one.to_chat() for one in made]}

        def say(text):
            return calls("final_result", {"text": text}) if "final_result" in tools else text

        if "transfer_to_orders" in tools:
            return calls("transfer_to_orders", {})
        asked = re.search(r"orders? (\d+)(?: and (\d+))?", str([m for m in messages if m["role"] == "user"]))
        if not asked:
            return say("Which one?")
        orders = [int(number) for number in asked.groups() if number]
        called = str([message.get("tool_calls") for message in messages])
        if "get_order" not in called:
            return calls("get_order", *({"order_id": order} for order in orders))
        if "cancel_order" not in called:
            if orders == [7] and not self.slipped:
                orders, self.slipped = [9], True
            return calls("cancel_order", *({"order_id": order} for order in orders))
        refund = re.search(r"refunded ([\d.]+\d)", str(messages[-1]))
        return say(f"You get {refund[1]} back." if refund else "It has shipped.")


def evaluate(agent, endpoint, run, *options):
    endpoint.respond = Clerk()
    models = "--model", "openai/m", "--user-model", "openai/user", "--base-url", endpoint.url, "--price", "1,10"
    forkyard("eval", EXAMPLES / "world", "--agent", agent, *models, *options, "-k", 1, "--out", run)
    with read_run(run) as store:
        return {episode.task: episode for episode in store.episodes()}


def test_it_is_graded_and_metered(name, endpoint, tmp_path):
    agent = agent_for(name, tmp_path, sys.prefix if name == "pydantic-ai" else None)  # Forkyard depends on it
    episodes = evaluate(agent, endpoint, tmp_path / "run")
    outcomes = {task: episode.outcome for task, episode in episodes.items()}
    assert outcomes == {"cancel": "fail", "too-late": "pass", "two-orders": "pass", "which-order": "pass"}
    assert "did not update orders(id=7)" in episodes["cancel"].cause
    assert "should not have updated orders(id=9)" in episodes["cancel"].cause
    assert [step.action.name for step in episodes["too-late"].steps if step.observation.rejected] == ["cancel_order"]
    assert episodes["which-order"].ended_by == "user"
    written = {
        (step.action.arguments["order_id"], change.table, change.after.get("order_id", change.after["id"]))
        for step in episodes["two-orders"].steps
        for change in step.below[-1].changes
    }
    assert written == {(order, table, order) for order in (9, 10) for table in ("orders", "refunds")}

    calls, totals = sum(request["model"] == "m" for request in endpoint.requests), report(tmp_path / "run")
    assert (totals.tokens["agent"].input, totals.tokens["agent"].output) == (1000 * calls, 100 * calls)
    assert totals.costs["agent"] == pytest.approx(0.002 * calls)


def test_the_mistake_is_blamed(name, endpoint, tmp_path):
    """It starts the agent fifteen times, so Pydantic AI too runs only on request."""
    evaluate(agent_for(name, tmp_path), endpoint, tmp_path / "run", "--task", "cancel")
    (blamed,) = json.loads(forkyard("blame", tmp_path / "run", "--rollouts", 2, "--json").stdout)["episodes"]
    step = 2 if name == "openai-agents" else 1  # after its hand-off
    assert (blamed["step"], blamed["before"], blamed["after"]) == (step, 1, 0)
    assert blamed["reply"].endswith('cancel_order {"order_id": 9}')
