import json
import os
from pathlib import Path

import pytest
from recordings import CANCEL, QUERY, chat, tau, tau2, write_lines
from support import call, forkyard, solution, write_world

from forkyard import BadInput, ModelSettings, Plan, blame, compare, evaluate, report, run_recipe, select
from forkyard.experiment.importing import ImportCounts, import_run
from forkyard.experiment.regrade import regrade
from forkyard.rollout.store import episodes_of

GIVES_UP = [QUERY, CANCEL[1], "I cannot."]
MISLED = [QUERY, ("find", {"name": "Ada"}, "order 999"), CANCEL[4], "Done."]
ALAN = ["cancel the order  for Alan.", ("cancel", {"id": 210}, '"ok"'), "Done."]


async def imported(folder, *records, world="orders", **plan):
    """The counts, and the reasons for what was skipped."""
    skipped = []
    file = write_lines(folder / "log.jsonl", *records)
    counts = await import_run([file], Plan(world=str(world), **plan), folder / "run", skipped.append)
    return counts, [one.reason for one in skipped]


def test_the_command_makes_a_run_that_the_other_commands_read(tmp_path):
    records = [tau(CANCEL, trial=2), tau(GIVES_UP, trial=5), tau(MISLED, trial=6), chat(ALAN), tau(CANCEL, task="x")]
    file, run, page = write_lines(tmp_path / "log.jsonl", *records), tmp_path / "run", tmp_path / "page.html"
    done = forkyard("import", file, "--world", "orders", "--out", run, "--json", "--html", page, status=2)
    result = json.loads(done.stdout)
    assert f"{file}, line 5: the world has no task 'x'" in done.stderr
    assert result == json.loads(forkyard("report", run, "--json", "--min-pass", "0.8").stdout)
    assert (result["complete"], result["planned"], result["passed"], result["k"]) == (True, 4, 3, 3)
    assert result["bounds"] == pytest.approx([5 / 6, 5 / 6]) and result["pass_at_1"] == pytest.approx(5 / 6)
    assert [(one["attempt"], one["reward"], one["outcome"]) for one in result["imported"]["verdicts"]] == [
        (5, 1, "fail")
    ]
    [differs] = result["imported"]["results"]
    assert (differs["attempt"], differs["recorded"], differs["replayed"]) == (6, "order 999", "order 445")
    text = page.read_text()
    assert (
        'the recording has:</p><pre class="result differs">\norder 999' in text
        and "differs from the recorded reward" in text
    )
    assert "k = 1 to 3" in text and "INCOMPLETE" not in text

    taught = forkyard("export", run, "--format", "sft")
    assert "1 episode whose verdict cannot be trusted" in taught.stderr
    first = json.loads(taught.stdout.splitlines()[0])["messages"]
    assert [m["content"] for m in first[1:]] == [QUERY, None, "order 445", "Is it 445?", "Yes.", None, "ok", "Done."]


async def test_importing_again_adds_only_what_is_new(tmp_path):
    records = [tau(CANCEL), tau(CANCEL), chat(ALAN), chat(ALAN)]
    assert (await imported(tmp_path, *records))[0] == ImportCounts(added=3, known=1)
    before = report(tmp_path / "run")
    assert (await imported(tmp_path, *records))[0] == ImportCounts(known=4)
    assert report(tmp_path / "run") == before
    more = [tau(GIVES_UP), tau(["Ship it.", "No."], task="ship-ada")]
    assert (await imported(tmp_path, *records, *more))[0] == ImportCounts(added=2, known=4, renumbered=1)
    assert [(e.task, e.attempt, e.outcome) for e in episodes_of(tmp_path / "run")] == [
        ("cancel-ada", 0, "pass"),
        ("cancel-ada", 1, "fail"),
        ("ship-ada", 0, "fail"),
        ("cancel-alan", 0, "pass"),
        ("cancel-alan", 1, "pass"),
    ]


async def test_played_and_imported_runs_compare_but_do_not_mix(tmp_path):
    played = Plan(world="orders", agent="solution", tasks=("cancel-ada", "cancel-alan"), k=2)
    await evaluate(played, tmp_path / "played")
    await imported(tmp_path, tau(GIVES_UP), tau(MISLED, trial=1), chat(ALAN))
    [pairing] = compare(tmp_path / "played", tmp_path / "run").comparisons
    assert (pairing.complete, pairing.tasks, pairing.change) == (True, 2, -0.25)
    assert not any(task.provisional for task in (await select(tmp_path / "run")).tasks)
    before = report(tmp_path / "run")
    assert await regrade(tmp_path / "run") == [] and report(tmp_path / "run") == before and before.diverged
    with pytest.raises(BadInput, match="only `import` adds to"):
        await evaluate(played, tmp_path / "run")
    with pytest.raises(BadInput, match="played, not imported"):
        await import_run([tmp_path / "log.jsonl"], Plan(world="orders"), tmp_path / "played", print)


async def test_blame_plays_on_with_the_model_that_import_is_told_of(tmp_path, endpoint):
    wrong = tau([QUERY, CANCEL[1], "Is it 445?", "Yes.", ("cancel", {"id": 210}, "ok"), "Done."])
    await imported(tmp_path, wrong)
    with pytest.raises(BadInput, match="again with its --model"):
        await blame(tmp_path / "run")
    model = ModelSettings(name="openai/m", base_url=endpoint.url)
    await imported(tmp_path, wrong, model=model)
    await imported(tmp_path, chat(ALAN))
    assert not endpoint.requests
    with pytest.raises(BadInput, match="model: was openai/m"):
        await imported(tmp_path, wrong, model=ModelSettings(name="openai/other"))
    endpoint.respond = lambda request: "Done." if request["messages"][-1]["content"] == "ok" else call("cancel", id=445)
    [found] = (await blame(tmp_path / "run", rollouts=3)).episodes
    assert (found.step, found.reply) == (2, 'cancel {"id": 210}')
    assert any(request["messages"][-1]["content"] == "Yes." for request in endpoint.requests)


async def test_a_conversation_of_no_task_is_named_unless_one_task_is_given(tmp_path):
    unnamed = chat(["Hello, it is Ada.", *CANCEL[1:]])
    with pytest.raises(BadInput, match="no run was written"):
        await imported(tmp_path, unnamed)
    assert not (tmp_path / "run").exists()
    assert await imported(tmp_path, unnamed, chat(ALAN), tasks=("cancel-ada",)) == (
        ImportCounts(added=1, not_chosen=1),
        [],
    )
    [episode] = episodes_of(tmp_path / "run")
    assert (episode.outcome, episode.messages[1].content) == ("pass", "Hello, it is Ada.")


async def test_an_mcp_clients_names_and_wrapping_are_no_difference(tmp_path):
    def wrapped(text):
        return json.dumps({"content": [{"type": "text", "text": text}], "isError": False})

    scripts = [[QUERY, ("mcp__my_shop__cancel", {"id": 445}, wrapped(text)), "Done."] for text in ("ok", "no")]
    await imported(tmp_path, *map(chat, scripts))
    assert [(e.outcome, e.diverged) for e in episodes_of(tmp_path / "run")] == [("pass", False), ("pass", True)]


async def test_the_environments_secrets_are_not_stored(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", secret := "sk-0123456789abcdef")
    script = [f"{QUERY} {secret}", ("cancel", {"id": 445}, f"401 for {secret}"), f"Is it {secret}?", secret, "Done."]
    await imported(tmp_path, tau(script))
    [episode] = episodes_of(tmp_path / "run")
    assert episode.outcome == "pass" and episode.diverged and secret not in episode.model_dump_json()


TOOLS = '''
@tool
def add(db: Database, v: int):
    """Add a row."""
    return db.execute("insert into t (v) values (:v) returning id, v", {"v": v})[0]

@tool
def put(db: Database, row_id: int, v: int):
    """Change a row."""
    if not db.execute("update t set v = :v where id = :id returning id", {"id": row_id, "v": v}):
        raise ToolError("No such row.")
    return {"id": row_id, "v": v}
'''


async def test_new_keys_other_spellings_and_recorded_rubrics_carry_over(tmp_path):
    task = {"id": "cancel-ada", "query": "Add 7.", "solution": solution(call("add", v=7)), "rubrics": ["Polite?"]}
    world = write_world(tmp_path / "world", tools=TOOLS, tasks=[task])
    script = [
        "Add 7.",
        ("add", {"v": 3}, "{'v': 3, 'id': 7}"),
        ("put", {"row_id": 50, "v": 7}, '{"error": "No such row."}'),
        ("put", {"row_id": 7, "v": 7}, '{"id":7,"v":7.0}'),
        "Done.",
    ]
    answers = (
        {"reward": float(met), "nl_assertions": [{"nl_assertion": "Polite?", "met": met}]} for met in (True, False)
    )
    await imported(tmp_path, *(tau2(script, trial=n, reward_info=one) for n, one in enumerate(answers)), world=world)
    result = report(tmp_path / "run")
    assert (result.passed, result.failed, result.unchecked) == (1, 1, 0)
    assert result.imported.model_dump() == {"rewarded": 2, "verdicts": (), "results": ()}

    (world / "schema.sql").write_text("create table t (id integer primary key, v, w)")
    with pytest.raises(BadInput, match="database: changed"):
        await imported(tmp_path, tau2(script, trial=9), world=world)


async def test_an_attempt_in_error_is_tried_again_by_the_next_import(tmp_path, endpoint):
    tasks = [{"id": id, "query": id, "solution": []} for id in "ab"]
    tasks[0]["rubrics"] = ["Polite?"]
    world = write_world(tmp_path / "world", tasks=tasks)
    plan = {"world": world, "retries": 0, "judge_model": ModelSettings(name="openai/j", base_url=endpoint.url)}
    records = [chat(["a", "Hello."]), chat(["b", "Hello."]), chat(["b", "Hi."])]
    endpoint.respond = lambda request: (500, {}, {})
    await imported(tmp_path, *records, **plan)
    assert "INCOMPLETE" in forkyard("report", tmp_path / "run").stdout
    endpoint.respond = lambda request: '{"reason": "It is.", "answer": "yes"}'
    assert (await imported(tmp_path, *records, **plan))[0] == ImportCounts(added=1, known=2)
    assert report(tmp_path / "run").passed == 3


@pytest.mark.slow
async def test_tau_benchs_published_episodes_get_their_published_verdicts(tmp_path):
    checkout = os.environ.get("FORKYARD_TAU") or pytest.skip("set FORKYARD_TAU to a checkout of tau-bench")
    plan = Plan(world=f"tau:{checkout}", options={"domain": "airline"})
    counts = await import_run([Path(checkout, "historical_trajectories/gpt-4o-airline.json")], plan, tmp_path, print)
    result = report(tmp_path)
    assert counts == ImportCounts(added=200) and (result.imported.rewarded, result.imported.verdicts) == (200, ())


async def test_training_imitates_the_passes_that_replayed_as_recorded(tmp_path, make_recipe):
    recipe = make_recipe(stages=[{"sft": {"data": str(tmp_path / "run")}}])
    misled = ["Task 1.", ("sql", {"query": "select 1"}, "2"), "cancel"]
    scripts = [["Task 0.", "cancel"], ["Task 0.", "no"], misled, ["Task 5.", "cancel"]]
    await imported(tmp_path, *map(chat, scripts), world=tmp_path / "world")
    counts = (await run_recipe(recipe, tmp_path / "out")).stages[0].counts
    kinds = ("conversations", "left_out_not_passing", "left_out_untrusted", "left_out_held_out")
    assert [counts[kind] for kind in kinds] == [1, 1, 1, 1]
