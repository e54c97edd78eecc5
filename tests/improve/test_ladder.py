"""The stages of `improve`, and its `instructions` method. The agent and the designer are scripts."""

import json
import re
from pathlib import Path

import pytest
from support import call, forkyard, solution, write_world

from forkyard import BadInput, ModelSettings, Plan, evaluate, open_world, read_layers
from forkyard.experiment.importing import import_run
from forkyard.improve.loop import improve
from forkyard.improve.records import Improvement
from forkyard.reporting import ladder
from forkyard.reporting.blocks import Heading
from forkyard.rollout.store import episodes_of

SCHEMA = "create table orders (id integer primary key, name text, status text);" + "".join(
    f"insert into orders values ({5000 + n}, 'name{n}', 'open');" for n in range(36)
)
TOOLS = '''
@tool
def find(db: Database, name: str):
    """Find an order."""
    return db.execute("select id from orders where name = :name", {"name": name})[0]["id"]

@tool
def mark(db: Database, id: int, status: str):
    """Mark an order."""
    db.execute("update orders set status = :status where id = :id", {"id": id, "status": status})
'''
GOOD = {
    "replace": [{"old": "Be brief.", "new": "Be brief. Cancelled orders are void."}],
    "descriptions": {"mark.status": "void"},
}
USELESS = {"append": "Try hard."}


def tasks(count=36):
    def one(n):
        calls = solution(call("find", name=f"name{n}"), call("mark", id=5000 + n, status="void"))
        return {"id": f"t{n}", "query": f"Cancel name{n}", "solution": calls, "split": "test" if n >= 24 else "train"}

    return [one(n) for n in range(count)]


class Models:
    """The agent writes the right status only if its instructions name it."""

    def __init__(self, *rounds):
        self.rounds, self.asked = rounds, []

    def __call__(self, request):
        messages = request["messages"]
        if request["model"] == "designer":
            self.asked.append(messages[-1]["content"])
            return json.dumps({"candidates": self.rounds[min(len(messages) // 2, len(self.rounds) - 1)]})
        results = [message["content"] for message in messages if message["role"] == "tool"]
        if not results:
            return call("find", name=messages[-1]["content"].split()[-1])
        status = "void" if "void" in messages[0]["content"] else "cancelled"
        return call("mark", id=int(results[0]), status=status) if len(results) == 1 else "Done."


@pytest.fixture
def plan(endpoint, tmp_path):
    world = write_world(tmp_path / "world", SCHEMA, TOOLS, tasks(), policy="You work in a shop.\nBe brief.")
    model = ModelSettings(name="openai/m", base_url=endpoint.url, price={"input": 1, "output": 0})
    return Plan(world=str(world), model=model)


async def instructed(plan, out, **options):
    designer = ModelSettings(name="openai/designer", price={"input": 10, "output": 0})
    return await improve(plan, out, ["instructions"], designer, **options)


async def test_only_the_candidate_that_passes_the_probes_gets_episodes(plan, endpoint, tmp_path):
    endpoint.respond = models = Models([USELESS, {"replace": [{"old": "Absent.", "new": ""}]}], [USELESS, GOOD])
    result = await instructed(plan, tmp_path / "out")
    [step] = result.steps
    assert (result.before, result.after, result.improved, step.kept, step.gain) == (0, 1, True, True, 1)
    assert (step.rollouts, step.probes) == (2 * 12, 3 * 12)  # the bare agent, the useless note, the good one
    assert step.cost == pytest.approx(0.001 * (3 * step.rollouts + step.probes) + 2 * 0.01)
    assert result.cost == pytest.approx(step.cost + 0.001 * 3 * (12 + 2 * 12))
    assert result.causes[0].title == "Chose the wrong `status` in `mark`"
    assert 'it should be \\"void\\"' in models.asked[0]
    assert '"right": "0 of 12"' in models.asked[1] and "the instructions do not have 'Absent.'" in models.asked[1]
    added = [line for line in Path(result.diff).read_text().splitlines() if line.startswith(("+", "-"))]
    assert added[2:4] == ["-Be brief.", "+Be brief. Cancelled orders are void."] and added[-1] == "+- status: void"
    assert read_layers(result.file) == ({"rewrite": GOOD},)
    requests = len(endpoint.requests)
    again = await instructed(plan, tmp_path / "out")
    assert (again.steps[0].cost, again.steps[0].rollouts, len(endpoint.requests)) == (
        pytest.approx(step.cost),
        24,
        requests,
    )


@pytest.mark.parametrize(
    "text", ["Orders are void, as 5030 is.", "Orders are void: " + " ".join(map(str, range(5000, 5024)))]
)
async def test_a_change_that_holds_a_held_out_answer_is_refused_unplayed(plan, endpoint, tmp_path, text):
    endpoint.respond = models = Models([{"append": text}])
    result = await instructed(plan, tmp_path / "out")
    [step] = result.steps
    assert (step.kept, step.rollouts, step.probes) == (False, 0, 0) and "an answer to the task" in step.reason
    assert "an answer to the task" not in models.asked[-1]  # or the designer would learn of held-out tasks


@pytest.mark.parametrize(
    ("text", "is_refused"),
    [("Say void, as 5030 is.", True), ("Say void, and R-30x.", True), ("Say void, not archived.", False)],
)
async def test_a_task_with_no_solution_has_its_answer_in_its_checks(plan, endpoint, tmp_path, text, is_refused):
    def without_solution(n, task):
        keep = " and status <> 'archived'" * (n == 30)
        result = f"update orders set status = 'void' where id = {5000 + n}{keep}"
        return task | {"solution": None, "result": result} | ({"says": ["R-30x"]} if n == 30 else {})

    written = [without_solution(n, task) for n, task in enumerate(tasks())]
    Path(plan.world, "tasks.yaml").write_text(json.dumps(written[18:31]))
    endpoint.respond = Models([{"append": text}])
    [step] = (await instructed(plan, tmp_path / "out")).steps
    assert (step.kept, "an answer to the task t30" in (step.reason or "")) == (not is_refused, is_refused)


async def test_a_change_that_only_teaches_recovery_from_a_rejection_passes_the_probes(endpoint, tmp_path):
    def respond(request):
        messages = request["messages"]
        if request["model"] == "designer":
            return json.dumps({"candidates": [{"append": "Recover."}]})
        first = next(number for number, message in enumerate(messages) if message["role"] == "user")
        order, made = re.findall(r"\d+", messages[first]["content"] + " 0")[0], (len(messages) - first) // 2
        tools = ["ship", "pack", "ship"] if "Recover." in json.dumps(messages) else ["ship"]
        return call(tools[made], order=int(order)) if made < len(tools) else "Done."

    async with open_world("depot") as world:
        ids = [task.id for task in world.tasks if task.split == "train" and task.solution[0].tool == "pack"]
    endpoint.respond, model = respond, ModelSettings(name="openai/m", base_url=endpoint.url)
    plan = Plan(world="depot", model=model, tasks=tuple(ids), k=2)
    result = await improve(plan, tmp_path / "out", ["instructions"], ModelSettings(name="openai/designer"))
    assert result.steps[0].gain == 1


async def test_an_agent_that_cannot_be_probed_goes_on_to_the_gate(plan, endpoint, tmp_path):
    def agent(session):
        id = int(session.call("find", {"name": session.query.split()[-1]}))
        session.call("mark", {"id": id, "status": "void" if "void" in session.instructions else "cancelled"})
        return "Done."

    endpoint.respond = Models([USELESS, GOOD])
    designer = ModelSettings(name="openai/designer", base_url=endpoint.url)
    result = await improve(Plan(world=plan.world, agent=agent), tmp_path / "out", ["instructions"], designer)
    assert (result.complete, result.improved, result.steps[0].probes) == (True, True, 0)


def test_a_baseline_that_the_budget_stops_has_no_empty_table():
    blocks = ladder.improvement(Improvement(file="change.yaml", stopped="the cost limit was reached", complete=False))
    assert blocks[0] == Heading("The baseline was not finished")


async def test_the_budget_keeps_enough_for_the_test_split_and_a_larger_one_goes_on(plan, endpoint, tmp_path):
    endpoint.respond = Models([GOOD])
    limited = plan.model_copy(update={"max_cost": 0.2, "concurrency": 1})
    stopped = await instructed(limited, tmp_path / "out")
    assert (stopped.complete, stopped.steps[0].reason) == (False, "the cost limit was reached")
    assert 0.2 - 2 * 0.036 <= stopped.cost < 0.2 - 2 * 0.036 + 0.004
    resumed, whole = await instructed(plan, tmp_path / "out"), await instructed(plan, tmp_path / "whole")
    assert (resumed.improved, resumed.steps[0].rollouts) == (True, whole.steps[0].rollouts)
    assert (resumed.cost, resumed.steps[0].cost) == pytest.approx((whole.cost, whole.steps[0].cost))


async def test_it_learns_from_an_earlier_run_and_sees_only_its_training_tasks(plan, endpoint, tmp_path):
    endpoint.respond = Models([GOOD])
    await evaluate(plan, tmp_path / "run")
    result = await instructed(plan, tmp_path / "out", start=tmp_path / "run")
    assert result.improved and [path.name for path in (tmp_path / "out/learning").iterdir()] == ["given"]
    learnt = {episode.task for episode in episodes_of(tmp_path / "out/learning/given")}
    assert len(learnt) == 12 and not learnt & {e.task for e in episodes_of(tmp_path / "out/set-aside/bare")}
    await evaluate(plan.model_copy(update={"split": "test"}), tmp_path / "tested")
    with pytest.raises(BadInput, match="no graded attempt at any of the 12 tasks"):
        await instructed(plan, tmp_path / "other", start=tmp_path / "tested")


@pytest.mark.parametrize(
    ("kept", "limit", "message"),
    [
        (slice(20, None), None, "needs 5 training tasks"),
        (slice(24), None, "the test split, which needs 3 tasks or more, and has 0"),
        (slice(None), 0.0001, "below the cost of the baseline alone"),
    ],
)
async def test_what_is_lacking_is_said_before_anything_is_spent(plan, endpoint, tmp_path, kept, limit, message):
    Path(plan.world, "tasks.yaml").write_text(json.dumps(tasks()[kept]))
    with pytest.raises(BadInput, match=message):
        await instructed(plan.model_copy(update={"max_cost": limit}), tmp_path / "out")
    assert not endpoint.requests


def test_when_nothing_helps_it_says_so_and_why_methods_were_skipped(plan, endpoint, tmp_path):
    endpoint.respond = Models()
    model = "--model", "openai/m", "--base-url", endpoint.url
    forkyard("improve", plan.world, *model, "-k", 1, "--out", tmp_path / "out", "--markdown", tmp_path / "shown.md")
    shown = (tmp_path / "shown.md").read_text()
    assert "Nothing helped: pass@1 stays at 0.0% on 12 test tasks" in shown and "a gain of about 33 points" in shown
    assert "skipped: it needs --designer-model" in shown and "skipped: no failed attempt has a rejected call" in shown
    forkyard(
        "eval", plan.world, *model, "--task", "t0", "--layer", tmp_path / "out/change.yaml", "--out", tmp_path / "run"
    )


APPLICATION = """
import json, os, sqlite3, urllib.request

db = sqlite3.connect(os.environ["DATABASE_URL"].removeprefix("sqlite:///"), isolation_level=None)

def find(name):
    return db.execute("select id from orders where name = ?", (name,)).fetchone()[0]

def mark(id, status):
    db.execute("update orders set status = ? where id = ?", (status, id))

def reply(text):
    messages = [{"role": "system", "content": "Our own prompt. Be brief."}, {"role": "user", "content": text}]
    tools = [{"type": "function", "function": {"name": name}} for name in ("find", "mark")]
    while True:
        body = json.dumps({"model": "m", "messages": messages, "tools": tools}).encode()
        answer = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
        messages.append(message := json.load(answer)["choices"][0]["message"])
        if not message.get("tool_calls"):
            return message["content"]
        for one in message["tool_calls"]:
            result = globals()[one["function"]["name"]](**json.loads(one["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": one["id"], "content": str(result)})
"""


async def test_an_applications_own_prompt_is_probed_and_rewritten_through_the_proxy(
    plan, endpoint, tmp_path, monkeypatch
):
    Path(plan.world, "tasks.yaml").write_text(json.dumps(tasks()[19:27]))
    (tmp_path / "app").mkdir()
    (tmp_path / "app/shop.py").write_text(APPLICATION)
    monkeypatch.chdir(tmp_path / "app")
    endpoint.respond = Models([{"replace": GOOD["replace"]}])
    result = await instructed(plan.model_copy(update={"agent": "app:shop:reply"}), tmp_path / "out")
    assert (result.before, result.after, result.steps[0].probes) == (0, 1, 4)
    assert result.steps[0].cost == pytest.approx(0.01 + 0.001 * (4 + 6 * 3))  # a probe is one request
    assert "+Our own prompt. Be brief. Cancelled orders are void." in Path(result.diff).read_text()


async def test_imported_conversations_are_probed_with_their_users_words(plan, endpoint, tmp_path):
    def conversation(n):
        messages = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Yes?"}]
        messages.append({"role": "user", "content": f"Cancel name{n}"})
        for made, result in ((call("find", name=f"name{n}"), 5000 + n), (call("mark", id=5000 + n, status="gone"), "")):
            made = made.model_copy(update={"id": made.name})
            messages.append({"role": "assistant", "tool_calls": [made.to_chat()]})
            messages.append({"role": "tool", "tool_call_id": made.id, "content": str(result)})
        return json.dumps({"task": f"t{n}", "messages": [*messages, {"role": "assistant", "content": "Done."}]})

    (tmp_path / "chats.jsonl").write_text("\n".join(map(conversation, range(36))))
    await import_run([tmp_path / "chats.jsonl"], Plan(world=plan.world), tmp_path / "run", print)
    endpoint.respond = Models([GOOD])
    result = await instructed(plan, tmp_path / "out", start=tmp_path / "run")
    assert (result.improved, result.steps[0].probes) == (True, 24)
    assert sum("Yes?" in str(request["messages"]) for request in endpoint.requests if request["model"] == "m") == 24
