"""Repaired episodes as data, and the `weights` method of `improve`. Hosted models here are scripts."""

import json
import subprocess
import sys

import pytest
import tiny
from support import call, solution, write_world

from forkyard import BadInput, ModelSettings, Plan, evaluate, read_layers, run_recipe
from forkyard.core.protocols import no_progress
from forkyard.improve.loop import improve
from forkyard.rollout.store import episodes_of, read_run
from forkyard.train import improver
from forkyard.train.data.demonstrations import Demonstrations
from forkyard.train.data.repairs import add_repaired
from forkyard.train.memory.device import Device
from forkyard.train.recipes.recipe import Recipe
from forkyard.worlds.registry import open_world

SCHEMA = """create table orders (id integer primary key, name text, status text);
insert into orders values (5001, 'Ada', 'open'), (5002, 'Bob', 'frozen');"""
TOOLS = '''
@tool
def find(db: Database, name: str):
    """Find an order."""
    for row in db.execute("select id, status from orders where name = :name", {"name": name}):
        return row
    raise ToolError("No such order.")

@tool
def mark(db: Database, id: int, status: str):
    """Mark an order."""
    db.execute("update orders set status = :status where id = :id", {"id": id, "status": status})
'''
ADA, BOB, VOID = call("find", name="Ada"), call("find", name="Bob"), call("mark", id=5001, status="void")
CANCEL = {"id": "a", "query": "Mark the order of Ada as void.", "solution": solution(ADA, VOID), "split": "train"}
REFUSE = {"id": "a", "query": "Cancel for Bob.", "solution": solution(BOB), "says": ["frozen"], "split": "train"}


async def played(tmp_path, endpoint, task, *scripts, user=(), layers=()):
    """A run with an attempt for each script."""
    replies = {"m": iter([reply for script in scripts for reply in script]), "u": iter(user)}
    endpoint.respond = lambda request: next(replies[request["model"]], "Bye.")
    world = write_world(tmp_path / "world", SCHEMA, TOOLS, [task], policy="Say so if an order is frozen.")
    models = {"model": ModelSettings(name="openai/m", base_url=endpoint.url), "user_model": {"name": "openai/u"}}
    await evaluate(Plan(world=str(world), k=len(scripts), concurrency=1, layers=layers, **models), tmp_path / "run")
    return tmp_path / "run"


async def repaired(run):
    async with open_world(str(run.with_name("world"))) as world:
        await add_repaired(found := Demonstrations(), run, world, world.tasks, no_progress)
    return found


def said(conversation):
    """Each of the agent's replies, with whether it is taught."""
    return [
        (call(m.tool_calls[0].name, **m.tool_calls[0].arguments) if m.tool_calls else m.content, taught)
        for m, taught in zip(conversation.messages, conversation.taught, strict=True)
        if m.role == "assistant"
    ]


@pytest.mark.parametrize(
    "script",
    [
        [call("find", name="Eve"), ADA, ADA, call("mark", id=5001, status="gone"), "It is gone."],
        ["It is gone."],  # its replay passes without the look-up
    ],
)
async def test_a_repair_teaches_its_calls_with_real_results_under_the_layers(tmp_path, endpoint, script):
    run = await played(tmp_path, endpoint, CANCEL, script, layers=[{"note": {"text": "Take care."}}])
    [one] = (await repaired(run)).conversations
    assert said(one) == [(ADA, True), (VOID, True), ("It is gone.", False)]
    assert "Take care." in one.messages[0].content and json.loads(one.messages[3].content)["id"] == 5001


async def test_a_value_that_the_agent_could_not_see_is_not_taught(tmp_path, endpoint):
    task = CANCEL | {"query": "Cancel the order of Ada."}
    found = await repaired(await played(tmp_path, endpoint, task, [ADA, call("mark", id=5001, status="gone"), "Done."]))
    assert (found.conversations, found.left_out) == ([], {"with_unseen_values": 1})


async def test_a_fact_takes_the_place_of_false_words_only_if_a_result_gave_it(tmp_path, endpoint):
    scripts = [BOB, call("mark", id=5002, status="void"), "It is cancelled."], ["No."]
    found = await repaired(await played(tmp_path, endpoint, REFUSE, *scripts))
    assert list(map(said, found.conversations)) == [[(BOB, True), ("frozen", True)]]
    assert found.left_out == {"with_unseen_values": 1}


async def test_a_call_goes_after_the_users_words_that_it_needs(tmp_path, endpoint):
    task = CANCEL | {"query": "Mark my order as void.", "user": "You are Ada."}
    script = ["Who are you?", ADA, "It is void."]
    run = await played(tmp_path, endpoint, task, script, user=["I am Ada.", "<DONE>"])
    requests = len(endpoint.requests)
    [one] = (await repaired(run)).conversations
    assert said(one) == [("Who are you?", False), (ADA, True), (VOID, True), ("It is void.", False)]
    assert (one.messages[3].content, len(endpoint.requests)) == ("I am Ada.", requests)


async def test_a_recipe_trains_on_repairs_and_on_no_rejected_call(tmp_path, endpoint, coin):
    run = await played(tmp_path, endpoint, CANCEL, [call("find", name="Eve"), ADA, VOID, "Done."], [ADA, "Done."])
    fields = {"world": str(tmp_path / "world"), "model": f"hf/{coin}", "evaluate": None}
    recipe = Recipe(stages=[{"sft": {"data": str(run), "repairs": True}}], **fields)
    [stage] = (await run_recipe(recipe, tmp_path / "out")).stages
    assert (stage.steps, stage.counts["conversations"], stage.counts["from_failures"]) == (1, 2, 1)
    lines = [json.loads(line)["messages"] for line in (tmp_path / "out/1-sft/data.jsonl").read_text().splitlines()]
    weights = [[m.get("weight", 1) for m in messages if m["role"] == "assistant"] for messages in lines]
    assert weights == [[0, 1, 1, 1], [1, 1]]
    with pytest.raises(BadInput, match="not of react"):
        await run_recipe(recipe.model_copy(update={"agent": "react"}), tmp_path / "other")
    with pytest.raises(ValueError, match="repairs needs failed episodes"):
        Recipe(stages=[{"sft": {"repairs": True}}], **fields)


@pytest.fixture
def plan(coin, tmp_path):
    """The coin passes about half of its attempts."""
    model = ModelSettings(name=f"hf/{coin}", max_tokens=3)
    return Plan(world=str(tiny.coin_world(tmp_path / "world", train=6)), model=model, k=4)


async def test_improve_trains_within_the_budget_and_resumes(plan, endpoint, tmp_path, monkeypatch):
    for name, value in {"SFT_RATE": 1e-2, "Lora": lambda: None, "_GROUPS": 1}.items():  # the coin is too small for LoRA
        monkeypatch.setattr(improver, name, value)
    endpoint.respond = lambda request: '{"answer": "yes"}'
    judge = ModelSettings(name="openai/judge", base_url=endpoint.url, price={"input": 1, "output": 0})
    world, out = tiny.coin_world(tmp_path / "judged", train=12, test=6, rubrics=["Is it polite?"]), tmp_path / "out"
    changes = {"world": str(world), "judge_model": judge, "layers": ({"identity": {}},), "concurrency": 8}
    plan = plan.model_copy(update=changes)
    stopped = await improve(plan.model_copy(update={"max_cost": 0.135}), out, ["weights"])
    assert stopped.stopped and stopped.model.endswith("1-sft/model")
    result = await improve(plan, out, ["weights"])
    [step] = result.steps
    assert (step.kept, result.complete) == (True, True) and result.before < 0.75 < 0.9 < result.after
    [learning], [rollouts] = out.glob("learning/*"), out.glob("weights/*/2-grpo/rollouts")
    with read_run(rollouts) as store:
        assert store.manifest.plan.layers == plan.layers == read_layers(result.file)
        assert {task.id for task in store.manifest.tasks} == {episode.task for episode in episodes_of(learning)}
        played = [*store.episodes(), *store.abandoned()]
        assert any(store.abandoned())  # so the limit stopped it in the middle of GRPO
    assert step.rollouts == len(played) + 2 * 6 * 4  # and the set-aside tasks, before and after
    assert result.cost == pytest.approx(0.001 * len(endpoint.requests))


async def test_it_says_why_it_cannot_train(plan, endpoint, tmp_path, monkeypatch, caplog):
    async def reason(name, **changes):
        result = await improve(plan.model_copy(update={"k": 1} | changes), tmp_path / name, ["weights"])
        assert result.complete and result.model is None
        return result.steps[0].reason

    hard = {"world": str(tiny.coin_world(tmp_path / "hard", says="zebra", train=6))}
    assert await reason("unseen", **hard) == "it proposed no change" and "3 with unseen values" in caplog.text
    assert "is behind a server" in await reason("hosted", model=ModelSettings(name="openai/m", base_url=endpoint.url))
    monkeypatch.setattr(Device, "here", lambda: Device(False, False, 1 << 16))
    assert "GB, and the CPU has room for 0.0 GB" in await reason("large")
    monkeypatch.setattr(improver, "lacking", lambda extra: f"the `{extra}` extra")
    assert await reason("bare") == "it needs the `train` extra"


def test_loading_the_method_imports_no_torch():
    code = "import sys, forkyard.improve.improver as i; i.load_improvers(['weights']); print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
