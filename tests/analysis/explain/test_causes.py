"""Causes across a run, and the commands that show them. The agents and the designer here are scripts."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from explaining import ORDERS, TOOLS, edits, explained, shop, task
from support import ROOT, call, forkyard

from forkyard import BadInput, ModelSettings, Plan, compare, evaluate, explain, open_world, report
from forkyard.analysis.explain.command import explain_failures
from forkyard.experiment.importing import import_run
from forkyard.experiment.regrade import regrade
from forkyard.reporting.explaining import explanation
from forkyard.rollout.store import episodes_of, write_run

CANCEL, OTHER, PACK = call("cancel_order", id=71), call("cancel_order", id=72), call("pack", order_id=71)
TASKS = [
    task(PACK, id="a"),
    task(PACK, id="b", query="Pack it."),
    task(CANCEL, id="c"),
    task(CANCEL, id="d", query="?"),
]
SCRIPTS = {
    "a": [[PACK, OTHER], [PACK, OTHER], [PACK, CANCEL]],
    "b": [[PACK, OTHER, PACK], [PACK], [PACK, OTHER]],
    "c": [[ORDERS], [CANCEL], [CANCEL]],
    "d": [[OTHER], [ORDERS, OTHER], [OTHER]],
}
KEPT = "Cancelled an order that should have been kept: `cancel_order`"
WAIT = """
@tool
def wait(db: Database):
    import os, time
    time.sleep(25 * os.path.exists(%r))
"""


async def test_causes_are_counted_and_priced_and_a_task_may_be_the_suspect(tmp_path):
    result = await explained(tmp_path, TASKS, SCRIPTS)
    assert [(c.title, c.episodes, c.tasks, c.alone, round(12 * c.gain), c.habitual) for c in result.causes] == [
        (KEPT, 5, 2, 4, 4, True),
        ("Chose the wrong `id` in `cancel_order`", 3, 1, 3, 3, True),
        ("Stopped before `cancel_order`", 1, 1, 1, 1, False),
        ("Made the same call of `pack` twice", 1, 1, 0, 0, False),
    ]
    assert [str(example) for example in result.causes[0].examples] == ["a/0", "b/2", "a/1"]
    assert [(one.task, one.reason.partition(":")[0]) for one in result.suspects] == [
        ("d", "all 3 attempts need the same repair")
    ]
    assert report(tmp_path / "run").causes == result.causes


def test_eval_ends_with_the_causes_and_every_format_has_them(tmp_path):
    plan = shop(tmp_path, TASKS, SCRIPTS)
    playing = ["eval", plan.world, "--agent", plan.agent, "-k", 3, "--concurrency", 1]
    files = ["--markdown", tmp_path / "a.md", "--junit", tmp_path / "a.xml"]
    shown = forkyard(*playing, "--explain-seconds", 600, "--out", tmp_path / "run", *files)
    assert KEPT in shown.stdout.rpartition("\nCauses\n")[2] and "forkyard explain" in shown.stderr
    assert "Cancelled an order that should have been kept" in (tmp_path / "a.md").read_text()
    notes = ElementTree.parse(tmp_path / "a.xml").find(".//testcase[@name='a']/system-out").text
    assert notes == f"cause in 3 attempts: {KEPT}"
    assert "Causes" not in forkyard(*playing, "--explain-seconds", 0, "--out", tmp_path / "bare").stdout
    found = json.loads(forkyard("explain", tmp_path / "bare", "--json").stdout)
    assert [found["causes"][0][name] for name in ("title", "episodes", "tasks")] == [KEPT, 5, 2]
    first = found["episodes"][0]
    assert (first["task"], first["attempt"], first["step"], first["edits"][0]["kind"]) == ("a", 0, 1, "drop")
    assert first["calls"] == [{"tool": "pack", "arguments": {"order_id": 71}}]
    assert "Add `cancel_order(id=71)`" in forkyard("explain", tmp_path / "run", "--task", "c").stdout
    assert "the run has no task 'cc'" in forkyard("explain", tmp_path / "run", "--task", "cc", status=2).stderr


async def test_evals_bound_stops_a_slow_replay(tmp_path):
    waits = WAIT % str(tmp_path / "slow")

    async def briefly(world, store):
        (tmp_path / "slow").touch()
        await explain_failures(world, store, seconds=0.3)

    await evaluate(
        shop(tmp_path, [task(PACK)], {"a": [[call("wait")]]}, TOOLS + waits), tmp_path / "run", afterwards=briefly
    )
    assert (report(tmp_path / "run").failed, report(tmp_path / "run").explained) == (1, 0)


async def test_a_fault_in_explaining_does_not_cost_eval_its_report(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("forkyard.analysis.explain.explainer.moves_of", lambda episode: 1 / 0)
    plan = shop(tmp_path, [task(PACK)], {"a": [[OTHER]]})
    await evaluate(plan, tmp_path / "run", afterwards=lambda world, store: explain_failures(world, store, seconds=60))
    assert "attempt a/0 could not be explained: ZeroDivisionError" in caplog.text
    with pytest.raises(ZeroDivisionError):
        await explain(tmp_path / "run")


async def test_a_read_only_run_is_explained_and_left_as_it_was(tmp_path, monkeypatch):
    await evaluate(shop(tmp_path, [task(PACK)], {"a": [[PACK, OTHER]]}), tmp_path / "run")
    access = os.access  # root may write whatever the mode
    monkeypatch.setattr(
        os, "access", lambda path, mode, **more: path != tmp_path / "run" and access(path, mode, **more)
    )
    assert [cause.title for cause in (await explain(tmp_path / "run")).causes] == [KEPT]
    assert report(tmp_path / "run").explained == 0


async def test_a_pattern_needs_all_of_its_tasks_failures(tmp_path):
    await explained(tmp_path, TASKS[:1], {"a": SCRIPTS["a"]})
    with write_run(tmp_path / "run") as store:
        store.connection.execute("delete from explained where attempt > 0")
    assert [(cause.episodes, cause.habitual) for cause in report(tmp_path / "run").causes] == [(1, None)]


async def test_a_task_whose_call_a_layer_always_stops_is_no_suspect(tmp_path):
    plan = shop(tmp_path, TASKS[::2], {"a": [[PACK]] * 2, "c": [[CANCEL]] * 2})
    await evaluate(plan.model_copy(update={"layers": ({"confirm": {"tools": ["pack"]}},)}), tmp_path / "run")
    result = await explain(tmp_path / "run")
    assert [cause.key for cause in result.causes] == ["stopped pack"] and result.suspects == ()


async def test_a_task_on_which_the_agent_always_crashes_is_no_suspect(tmp_path):
    result = await explained(tmp_path, TASKS[:2], {"a": [["raise"], ["raise"]], "b": [[PACK], [PACK]]})
    assert ([cause.title for cause in result.causes], result.suspects) == (["Crashed with `KeyError`"], ())
    [heading] = explanation(await explain(tmp_path / "run", tasks=["b"]), in_full=True)
    assert heading.text == "No attempt at those tasks failed, so there is nothing to explain"


async def test_compare_says_which_causes_grew_and_shrank(tmp_path):
    await explained(tmp_path / "1", TASKS[:2], {"a": [[PACK, OTHER]], "b": [[PACK, OTHER]]})
    await explained(tmp_path / "2", TASKS[:2], {"a": [[PACK]], "b": [[ORDERS]]})
    [pairing] = compare(tmp_path / "1/run", tmp_path / "2/run").comparisons
    assert [(c.title, c.before, c.after) for c in pairing.causes] == [(KEPT, 1, 0), ("Stopped before `pack`", 0, 0.5)]
    shown = forkyard("compare", tmp_path / "1/run", tmp_path / "2/run").stdout
    assert re.search(r"100.0% \(2 of 2\) +0.0% \(0 of 2\) +shrank", shown)


async def test_a_cause_does_not_shrink_because_its_task_was_left_out(tmp_path):
    await explained(tmp_path / "1", TASKS[:2], {"a": [[PACK, OTHER]], "b": [[ORDERS]]})
    await explained(tmp_path / "2", TASKS[:1], {"a": [[PACK, OTHER]]})
    [pairing] = compare(tmp_path / "1/run", tmp_path / "2/run").comparisons
    assert [(c.title, c.before, c.after, c.episodes) for c in pairing.causes] == [(KEPT, 1, 1, (1, 1))]


async def test_a_regrade_forgets_what_rested_on_the_old_solution(tmp_path):
    await explained(tmp_path, [task(PACK)], {"a": [[ORDERS]]})
    (tmp_path / "world/tasks.yaml").write_text(json.dumps([task(CANCEL)]))
    with pytest.raises(BadInput, match=r"changed since they were graded: a\. Run `forkyard regrade`"):
        await explain(tmp_path / "run")
    await regrade(tmp_path / "run")
    assert report(tmp_path / "run").causes == ()
    assert edits((await explain(tmp_path / "run")).episodes[0]) == [("add", 1, "cancel_order")]
    (tmp_path / "world/tasks.yaml").write_text(json.dumps([task(CANCEL, id="b")]))
    with pytest.raises(BadInput, match="no longer has: a"):
        await explain(tmp_path / "run")


@pytest.mark.parametrize(("line", "quoted"), [("Never  cancel\nunasked.", "Never cancel unasked."), ("Be nice.", None)])
async def test_a_designers_title_is_marked_and_its_quote_is_checked(tmp_path, endpoint, line, quoted):
    plan = shop(tmp_path, [task(PACK)], {"a": [[PACK, OTHER]]})
    (tmp_path / "world/policy.md").write_text("Be brief. Never cancel unasked.")
    await evaluate(plan, tmp_path / "run")
    endpoint.respond = lambda request: json.dumps({"title": "Cancelled unasked", "policy_line": line})
    [cause] = (await explain(tmp_path / "run", designer=ModelSettings(name="openai/d", base_url=endpoint.url))).causes
    assert (cause.title, cause.by_model.title, cause.by_model.policy_line) == (KEPT, "Cancelled unasked", quoted)
    assert "In a model's words (openai/d): Cancelled unasked." in forkyard("explain", tmp_path / "run").stdout
    assert len(endpoint.requests) == 1


async def test_an_application_is_replayed_with_edited_model_replies(tmp_path, endpoint, monkeypatch):
    shop_app = runpy.run_path(ROOT / "tests/agents/application/test_application.py")
    monkeypatch.chdir(shop_app["write"](tmp_path / "world", says=["order 7"]))
    script = [call("cancel", id=9), call("refund", id=8), call("cancel", id=8), "Done."]
    endpoint.respond = lambda request: script[sum(one["role"] == "assistant" for one in request["messages"])]
    plan = Plan(world=".", agent="app:shop:reply", model=ModelSettings(name="openai/m", base_url=endpoint.url))
    await evaluate(plan, tmp_path / "run", afterwards=lambda world, store: explain_failures(world, store, seconds=60))
    assert [(cause.title, cause.repaired, cause.gain) for cause in report(tmp_path / "run").causes] == [
        ("Made a change to `orders.status` that was not called for in `cancel`", 0, 0),
        ("Made a change to `refunds` that was not called for in `refund`", 0, 0),
        ("Did not tell the user a fact that was asked for", 0, 0),
    ]
    [found] = (await explain(tmp_path / "run")).episodes
    assert edits(found) == [("drop", 1, "refund"), ("change", 2, "cancel", "id"), ("say", 3, None)]
    assert [(one.tool, one.arguments) for one in found.calls] == [("cancel", {"id": 9}), ("cancel", {"id": 7})]
    assert len(endpoint.requests) == 4


@pytest.mark.slow
async def test_tau_benchs_own_tools_confirm_the_repairs_of_its_published_episodes(tmp_path):
    checkout = os.environ.get("FORKYARD_TAU") or pytest.skip("set FORKYARD_TAU to a checkout of tau-bench")
    plan = Plan(world=f"tau:{checkout}", options={"domain": "airline"})
    await import_run([Path(checkout, "historical_trajectories/gpt-4o-airline.json")], plan, tmp_path, print)
    result = await explain(tmp_path)
    in_time = [e for e in episodes_of(tmp_path) if e.outcome == "fail" and e.ended_by != "max_steps"]
    repaired = [found for found in result.episodes if found.edits]
    assert result.failed == 116 and {(e.task, e.attempt) for e in in_time} <= {(e.task, e.attempt) for e in repaired}
    async with open_world(plan.world, plan.options) as world:
        facts = {one.id: " ".join(one.says) or "Hello." for one in world.tasks}
    cases = [
        {"task": e.task, "agent": [facts[e.task], *([one.model_dump()] for one in e.calls)], "user": ["Hi.", "Go on."]}
        for e in repaired
    ]
    job = {"kind": "tau", "settings": {"folder": checkout, "domain": "airline"}, "cases": cases, "now": 0}
    command = [sys.executable, "-B", "-P", ROOT / "tests/worlds/state/own_graders.py"]
    done = subprocess.run(command, input=json.dumps(job), stdout=subprocess.PIPE, text=True, check=True)
    assert [one["passed"] for one in json.loads(done.stdout)] == [True] * len(repaired)
