"""The `guards` method. The agent and the designer are scripts."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import call, solution, write_world

from forkyard import ModelSettings, Plan, read_layers
from forkyard.agents.registry import load_agent
from forkyard.improve.guards import GuardsImprover
from forkyard.improve.loop import improve

SCHEMA = "create table orders (id integer primary key, status text);" + "".join(
    f"insert into orders values ({5000 + n}, '{'sent' if n % 3 else 'open'}');" for n in range(24)
)
TOOLS = '''
@tool
def find(db: Database, id: int):
    """Find an order."""
    return db.execute("select * from orders where id = :id", {"id": id})[0]

@tool
def cancel(db: Database, id: int):
    """Cancel an order."""
    db.execute("update orders set status = 'void' where id = :id", {"id": id})
'''
SOUND = """def _orders(history):
    return [event["result"] for event in history if event.get("tool") == "find"]


def guard_sent(call, history):
    if call["tool"] == "cancel" and any(order["status"] == "sent" for order in _orders(history)):
        return "It has been sent."
"""
UNSOUND = """

def guard_all(call, history):
    return "Never." if call["tool"] == "cancel" and _orders(history) else None


def guard_unknown(call, history):
    if call["tool"] == "cancel" and not any(order["status"] == "open" for order in _orders(history)):
        return "It may have been sent."


def guard_idle(call, history):
    return None


def guard_raising(call, history):
    return guard_sent(call, history) or _orders(history)[0] and None
"""


class Models:
    """The agent cancels any order, unless it `stops` early."""

    def __init__(self, *answers, stops=False):
        self.answers, self.stops, self.asked = answers, stops, []

    def __call__(self, request):
        messages = request["messages"]
        if request["model"] == "designer":
            self.asked += [messages[-1]["content"]] * (messages[0]["role"] == "user")
            return f"Here:\n```python\n{self.answers[min(len(messages) // 2, len(self.answers) - 1)]}\n```"
        if self.stops or not request.get("tools"):
            return "Done."
        id = int(messages[1]["content"].split()[-1])
        return [call("find", id=id), call("cancel", id=id), "Done."][len(messages) // 2 - 1]


@pytest.fixture
def guarded(endpoint, tmp_path):
    def task(n):
        calls = [] if n % 3 else solution(call("cancel", id=5000 + n))
        return {"id": f"t{n}", "query": f"Cancel {5000 + n}", "solution": calls, "split": "test" if n > 19 else "train"}

    world = write_world(tmp_path / "world", SCHEMA, TOOLS, [task(n) for n in range(24)], policy="Keep what was sent.")
    plan = Plan(world=str(world), model=ModelSettings(name="openai/m", base_url=endpoint.url))
    designer = ModelSettings(name="openai/designer")
    return lambda *layers: improve(plan.model_copy(update={"layers": layers}), tmp_path / "out", ["guards"], designer)


async def test_the_file_of_guards_has_only_the_new_ones(guarded, endpoint):
    endpoint.respond = Models(SOUND)
    given = {"guards": {"code": "def guard_sent(call, history):\n    return None\n"}}
    result = await guarded(given)
    assert read_layers(result.file) == (given, {"guards": {"code": SOUND}})
    assert Path(result.guards).read_text() == SOUND


@pytest.mark.parametrize("stops", [False, True])
async def test_an_earlier_file_of_guards_is_put_aside(guarded, endpoint, tmp_path, stops):
    endpoint.respond = Models(SOUND, stops=stops)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/guards.py").write_text("mine")
    await guarded()
    await guarded()
    files = {path.name: path.read_text() for path in (tmp_path / "out").glob("guards.*")}
    assert files == {"guards.1.py": "mine"} | ({} if stops else {"guards.py": SOUND})


async def test_only_the_guards_that_hold_are_played_and_shipped(guarded, endpoint):
    endpoint.respond = models = Models("def guard_sent(", SOUND + UNSOUND, "def guard_idle(call, history): pass")
    result = await guarded()
    [step] = result.steps
    assert (result.before, result.after, step.kept, step.candidates, step.probes) == (0.25, 1, True, 1, 0)
    assert read_layers(result.file) == ({"guards": {"code": SOUND}},)
    found = {"role": "tool", "tool": "find", "result": {"status": "sent"}}
    assert runpy.run_path(result.guards)["guard_sent"]({"tool": "cancel"}, [found]) == "It has been sent."
    first, unread, tried = models.asked
    assert "Keep what was sent." in first and '"status": "sent"}' in first and '{"wrong": "Drop `cancel(' in first
    assert "does not parse" in unread
    lines = [json.loads(line) for line in tried.splitlines() if line.startswith('{"guard": ')]
    assert {line["guard"]: (line["holds"], line["wrong writes stopped"] > 0, *list(line)[3:]) for line in lines} == {
        "guard_sent": (True, True),
        "guard_all": (False, True, "right calls stopped"),
        "guard_unknown": (False, True, "right calls stopped"),
        "guard_idle": (False, False),
        "guard_raising": (False, True, "errors"),
    }
    for name, source in ("guard_all", "passing attempt"), ("guard_unknown", "solution"):
        assert tried.split(f'"guard": "{name}"')[1].splitlines()[1].startswith(f'{{"from a": "{source}"')


async def test_guards_that_hold_only_beside_one_that_does_not_are_not_played(guarded, endpoint):
    leaning = "def guard_sent(call, history):\n    return guard_all(call, history) and 'sent' in str(history) and 'No.'"
    endpoint.respond = models = Models(
        leaning + "\ndef guard_all(call, history):\n    return call['tool'] == 'cancel' and 'No.'"
    )
    [step] = (await guarded()).steps
    assert (step.kept, step.rollouts, step.reason) == (False, 0, "it proposed no change")
    assert "do not hold without the others" in models.asked[-1]


@pytest.mark.parametrize(
    ("runtime", "reason"), [("", "no failure comes from a wrong write"), ("none", "guards run in a sandbox: 'none'")]
)
async def test_it_says_why_it_does_not_apply(guarded, endpoint, monkeypatch, runtime, reason):
    if runtime:
        monkeypatch.setenv("FORKYARD_RUNTIME", runtime)
    endpoint.respond = models = Models("", stops=True)
    [step] = (await guarded()).steps
    assert step.reason.startswith(reason) and not models.asked


async def test_nothing_can_stop_the_calls_of_an_application(tmp_path):
    (tmp_path / "app.yaml").write_text("{run: [python, app.py], route: /chat}")
    agent, _ = load_agent(f"app:{tmp_path}/app.yaml", [])
    assert "runs its own tools" in await GuardsImprover().obstacle(
        SimpleNamespace(prepared=SimpleNamespace(agent=agent))
    )
