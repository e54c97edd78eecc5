"""The pages about folders, in a real Chromium: none may mislead, and each ends with a command that works."""

import asyncio
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import pytest_asyncio
import tiny
from aligning import follower
from playwright.async_api import async_playwright, expect
from support import forkyard
from viewing import HOSTILE, viewer, write_outcomes
from wrapped import canceller

from forkyard import ModelSettings, Plan, align, read_layers, run_recipe, stress
from forkyard.core.episodes import Check, Difference, Episode, Verdict
from forkyard.core.errors import BadInput, CheckFailed
from forkyard.improve.loop import improve
from forkyard.layers.files import write_layers
from forkyard.reporting import probing
from forkyard.reporting.markdown import to_markdown
from forkyard.rollout.store import write_run
from forkyard.train.journal import read_log, write_log
from forkyard.train.recipes.recipe import Recipe
from forkyard.worlds.registry import BUNDLED

CHROMIUM = shutil.which("chromium-headless-shell") or shutil.which("chromium")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHROMIUM, reason="it needs Chromium on the PATH"),
    pytest.mark.asyncio(loop_scope="module"),
]
TASKS = [f"cancel-{name}" for name in ("ada", "alan", "amy", "anna", "beth", "bob", "chris", "clara")]
STOPPED = asyncio.CancelledError, BaseExceptionGroup
DOWN = 500, {"error": {"message": "down"}}, {}
CLIPPED = """() => [...document.querySelectorAll("html, main *:not(svg *, select, select *, thead, thead *)")]
    .filter((one) => one.clientWidth && one.scrollWidth > one.clientWidth + 1).map((one) => one.innerText)"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    (home := tmp_path_factory.mktemp("folders")).joinpath("runs").mkdir()
    return home


@pytest.fixture
def runs(home, monkeypatch):
    monkeypatch.chdir(home)
    return home / "runs"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def page(home):
    """As narrow as a phone."""
    with viewer(cwd=home) as address:
        async with async_playwright() as driver, await driver.chromium.launch(executable_path=CHROMIUM) as browser:
            yield await browser.new_page(base_url=address, viewport={"width": 375, "height": 700})


@pytest.fixture
def model(endpoint):
    return ModelSettings(name="openai/m", base_url=endpoint.url)


@pytest.fixture
def hidden_rules(endpoint, model, tmp_path):
    """A plan on a few tasks of `depot`, which have two rules between them."""
    endpoint.respond = follower
    file = shutil.copytree(BUNDLED / "depot", tmp_path / "depot") / "tasks.jsonl"
    lines = [line for line in file.read_text().splitlines(True) if re.search('"id": "(refund|ship)-', line)]
    train, test = ([line for line in lines if f'"split": "{split}"' in line] for split in ("train", "test"))
    file.write_text("".join(train[:14] + test[:4]))
    return Plan(world=str(file.parent), model=model)


def stop_at(word):
    def progress(label, *rest):
        if word in label:
            raise asyncio.CancelledError

    return progress


async def read(page, address):
    assert (await page.goto(address)).status == 200
    assert not await page.evaluate(CLIPPED)
    return " ".join((await page.locator("main").inner_text()).split())


async def follow_advice(page, name, status=0):
    """Runs the page's command of that name, as it stands."""
    command = await page.locator(".next pre", has_text=f"forkyard {name} ").first.inner_text()
    return forkyard(*shlex.split(command)[1:], status=status).stdout


async def test_runs_with_other_tasks_and_attempts_are_not_set_side_by_side(page, runs):
    write_outcomes(runs / "once", 1, **{f"t{n}": "+" for n in range(6)})
    write_outcomes(runs / "often", 4, **{f"t{n}": "++-+" for n in range(6)})
    write_outcomes(runs / "again", 4, **{f"t{n}": "+---" for n in range(6)})
    write_outcomes(runs / "lone", 4, t0="++++")
    text = await read(page, "/compare?run=runs/once&run=runs/often")
    assert "100.0% (6 of 6), then 75.0% (18 of 24)" in text and "different numbers of attempts" in text
    assert "Always pass" not in text and "share only" not in text
    assert "share only 1 of their 6 tasks" in await read(page, "/compare?run=runs/often&run=runs/again&run=runs/lone")
    await expect(page.locator(".notice", has_text="share only")).to_have_count(1)
    captions = await page.locator(".chart figcaption").all_inner_texts()
    assert [caption.partition(", on ")[2] for caption in captions] == ["6 shared tasks"] * 2 + ["1 shared task"] * 2


async def test_a_regression_that_gains_says_why_and_what_was_changed(page, runs):
    write_outcomes(runs / "old", 8, broken="+" * 8, **{f"t{n}": "-" * 8 for n in range(3)})
    write_outcomes(runs / "new", 8, broken="-" * 8, **{f"t{n}": "+" * 8 for n in range(3)})
    for name, changes in {"old": {}, "new": {"agent": HOSTILE, "layers": ({"noise": {}},)}}.items():
        with write_run(runs / name) as store:
            plan = store.manifest.plan.model_copy(update=changes)
            store.set_manifest(store.manifest.model_copy(update={"plan": plan, "world": {"policy": name}}))
    text = await read(page, "/compare?run=runs/old&run=runs/new")
    assert re.search(r"REGRESSION, as some tasks broke .* do not make up for that\. pass@1 \+50\.0 points", text)
    differing = page.locator("h2:text('What differs') + div tbody tr td:first-child")
    await expect(differing).to_contain_text(["agent", "layers", "the world's policy"])
    assert "forkyard explain runs/new --task broken" in text and not await page.locator("main img").count()
    await follow_advice(page, "compare", status=1)


async def test_a_stress_table_claims_no_more_than_it_measured(page, runs, endpoint, model):
    plan = Plan(world="orders", model=model, tasks=TASKS[:2], retries=0, concurrency=1)
    endpoint.respond = canceller(finishes=0)
    result = await stress(plan, runs / "hopeless", ["reorder"])
    for face in (await read(page, "/stress?folder=runs/hopeless"), to_markdown(probing.stress(result, runs))):
        assert "No verdict: the agent passes nothing in the bare world" in face
    endpoint.respond = lambda request: DOWN if request.get("tools") else "Hello."
    await stress(plan, runs / "down", ["reorder"])
    assert "No verdict: no attempt was graded" in await read(page, "/stress?folder=runs/down")


async def test_a_stress_test_too_small_to_show_a_loss_gives_no_all_clear(page, runs):
    await stress(Plan(world="orders", agent="solution", tasks=TASKS[:1]), runs / "small", ["confirm"])
    text = await read(page, "/stress?folder=runs/small")
    assert text.startswith("No verdict: the bare world has so few passes") and "on more tasks" in text
    await stress(Plan(world="orders", agent="solution", tasks=TASKS), runs / "steady", ["reorder"])
    assert re.match(r"No loss is proved .* up to \d\d points are not", await read(page, "/stress?folder=runs/steady"))


async def test_a_stress_test_that_was_stopped_shows_its_rows_and_goes_on(page, runs):
    with pytest.raises(STOPPED):
        plan = Plan(world="orders", agent="solution", tasks=TASKS[:2])
        await stress(plan, runs / "cut", ["reorder", "terse"], stop_at("terse"))
    text = await read(page, address := "/stress?folder=runs/cut")
    assert "reorder all 100.0% (2 of 2)" in text and "Not finished: terse" in text
    await follow_advice(page, "stress")
    assert "terse errors 100.0% (2 of 2)" in await read(page, address)


async def test_a_later_disturbance_adds_to_the_table_and_its_errors_are_marked(page, runs, endpoint, model):
    plan, out = Plan(world="orders", model=model, tasks=TASKS, retries=0), runs / "a stress"
    endpoint.respond = steady = canceller()
    await stress(plan, out, ["confirm", "user"])
    endpoint.respond = lambda request: DOWN if "Clara" in str(request["messages"][1:2]) else steady(request)
    await stress(plan, out, ["reorder"])
    assert not (await stress(plan, out, ["confirm"])).complete
    text = await read(page, "/stress?folder=runs/a stress")
    assert "Fragile to confirm" in text and "100.0% (7 of 7), with 1 in error" in text
    assert "Not measured: user" in text and "Not finished: reorder" in text and "Points at" not in text
    endpoint.respond = steady
    await follow_advice(page, "stress")
    text = await read(page, "/stress?folder=runs/a stress")
    assert "0.0% (0 of 8)" in text and "in error" not in text and "incomplete" not in text


async def test_a_rule_that_was_edited_loses_its_ticks_and_the_gain(page, runs, hidden_rules):
    await align(hidden_rules, runs / "aligned")
    text = await read(page, address := "/interface?folder=runs/aligned")
    assert "before and after" in text and "Not tested" not in text
    [layer] = read_layers(file := runs / "aligned" / "interface.yaml")
    layer["interface"]["rules"][0]["says"] = "Be brave."
    write_layers(file, [layer])
    assert "before and after" not in await read(page, address)
    edited, other, *_ = await page.locator(".beat").all_text_contents()
    assert "Not tested" in edited and "✓" not in edited and "It held" not in edited and "✓" in other
    await follow_advice(page, "align")
    text = await read(page, address)
    assert "Not tested" not in text and "no known gain" in text

    tools = Path(hidden_rules.world, "tools.py")
    tools.write_text(tools.read_text().replace("raise ToolError", "ToolError"))
    forkyard("align", hidden_rules.world, "--verify", file, status=1)
    text = await read(page, address)
    assert "It does not hold: in " in text and "✓" not in text and "It held" not in text


async def test_an_improvement_shows_its_ladder_and_each_change(page, runs, hidden_rules):
    await improve(hidden_rules, runs / "better", ["interface", "skills"])
    await read(page, "/")
    await page.get_by_role("link", name="runs/better").click()
    text = await read(page, address := "/improve?folder=runs/better")
    assert "pass@1 went from" in text and "skipped: it needs --designer-model" in text
    await expect(page.locator("#change-1 ins", has_text="needs verify(order) first").first).to_be_visible()
    await page.get_by_role("link", name="Compare the test runs").click()
    await expect(page.locator("main")).to_contain_text("against runs/better/test/bare")
    await expect(page.locator(".diff ins", has_text="needs verify(order) first").first).to_be_visible()
    await page.goto(address)
    assert "pass@1" in await follow_advice(page, "eval")
    write_layers(runs / "better" / "change.yaml", [{"note": {"text": "Be brave."}}])
    assert (await read(page, address)).startswith("The change has been edited")


async def test_an_improvement_has_no_verdict_while_attempts_are_in_error(page, runs, hidden_rules, endpoint):
    def fail_under_the_change(*queries):
        def respond(request):
            told = str(request["messages"][:2])
            return DOWN if "needs verify" in told and any(query in told for query in queries) else follower(request)

        endpoint.respond = respond

    plan, address = hidden_rules.model_copy(update={"retries": 0}), "/improve?folder=runs/erring"
    fail_under_the_change("")
    await improve(plan, runs / "erring", ["interface"])
    assert (await read(page, address)).startswith("No verdict: nothing was kept")
    fail_under_the_change(json.loads(Path(plan.world, "tasks.jsonl").read_text().splitlines()[-1])["query"])
    await improve(plan, runs / "erring", ["interface"])
    text = await read(page, address)
    assert "the gain on 4 test tasks is between +75.0 and +100.0 points" in text and "--layer" not in text
    endpoint.respond = follower
    await follow_advice(page, "improve")
    assert "pass@1 went from 0.0% to 100.0% on 4 test tasks" in await read(page, address)
    await page.locator("h2:text('Why it failed') + div a").first.click()
    await expect(page.locator(".grid .cells a").first).to_be_visible()


async def test_an_improvement_that_was_stopped_goes_on_as_it_was_asked_for(page, runs, hidden_rules):
    plan = hidden_rules.model_copy(update={"layers": ({"reorder": {}},), "seed": 4})
    with pytest.raises(STOPPED):
        await improve(plan, runs / "stopped", ["examples"], progress=stop_at("learning"))
    with pytest.raises(BadInput, match="seed: was 4, now 0"):
        await improve(hidden_rules, runs / "stopped")
    address = "/improve?folder=runs/stopped"
    assert (await read(page, address)).startswith("No result yet")
    await follow_advice(page, "improve")
    text = await read(page, address)
    assert "examples" in text and "interface" not in text and "forkyard improve" not in text


async def test_a_training_with_every_kind_of_stage(page, runs, coin, tmp_path):
    stages = [
        {"grpo": {"steps": 2, "groups": 2, "group_size": 4, "learning_rate": 1e-7}},
        {"value": {"epochs": 1}},
        {"distil": {"agent": "solution", "k": 1, "epochs": 1}},
        {"sft": {"epochs": 3, "learning_rate": 1e-2}},
    ]
    world, start = str(tiny.coin_world(tmp_path / "coin")), {"name": f"hf/{coin}", "max_tokens": 3}
    result = await run_recipe(
        Recipe(world=world, model=start, stages=stages, evaluate={"k": 4}), out := runs / "taught"
    )
    text = await read(page, address := "/training?folder=runs/taught")
    assert (
        re.search(r"after 4-sft against the starting one.*? pass@1 (\S+)", text)[1]
        == f"{100 * result.gain.change:+.1f}"
    )
    await expect(page.locator("h2[id^=stage]")).to_contain_text(["1-grpo: 2 steps", "2-value", "3-distil", "4-sft"])
    assert "The value model's pick" in text and "NaN" not in text and "--model hf/runs/taught/model" in text
    for rollouts in ("/report?run=runs/taught/1-grpo/rollouts", "/?folder=runs/taught/1-grpo"):
        await page.goto(rollouts)
        await expect(page.locator("main")).to_contain_text("training's rollouts")
    assert "pass@1" not in forkyard("report", out / "1-grpo" / "rollouts").stdout

    first, *others = read_log(out / "4-sft")
    write_log(out / "4-sft", [first | {"loss": float("nan")}, *others])
    shutil.rmtree(out / "4-sft" / "eval")
    write_outcomes(out / "4-sft" / "eval", 4, t4="+", t5="+", t6="+")
    text = await read(page, address)
    assert "was NaN or infinite at 1 step: 1" in text and "between 25.0% and 100.0%: played 3 of 12" in text
    shutil.rmtree(out / "4-sft" / "eval")
    await follow_advice(page, "train")
    text = await read(page, address)
    assert "played" not in text and "forkyard train" not in text


async def test_a_training_that_diverged_says_so_first(page, runs, coin, tmp_path):
    world, stages = str(tiny.coin_world(tmp_path / "coin")), [{"sft": {"epochs": 9, "learning_rate": 1e30}}]
    with pytest.raises(CheckFailed, match="not finite"):
        await run_recipe(Recipe(world=world, model=f"hf/{coin}", stages=stages, evaluate=None), runs / "wild")
    text = await read(page, "/training?folder=runs/wild")
    assert text.startswith("The training failed before 1-sft was finished the gradient is not finite")
    assert "Change the recipe" in text


async def test_a_live_comparison_keeps_its_rows_and_its_links_keep_their_filters(page, runs):
    write_outcomes(runs / "base", 4, a="++++", b="++++")
    write_outcomes(runs / "live", 4, a="--", b="-")
    await page.goto("/compare?run=runs/base&run=runs/live")
    fell = page.locator("h2:text('Fell') + div td:first-child")
    await expect(fell).to_have_text(["a", "b"])
    assert "--out runs/live" in await page.locator(".next pre").first.inner_text()
    write_outcomes(runs / "live", 4, a="--++", b="----")
    await expect(page.locator("main")).to_contain_text("0.0% (0 of 4)", timeout=30_000)
    await expect(fell).to_have_text(["a", "b"])
    await page.reload()
    await expect(fell).to_have_text(["b", "a"])
    await page.get_by_role("link", name="b (1)").click()
    await expect(page.locator(".grid tbody th")).to_have_text(["b"])


async def test_the_index_pairs_runs_of_two_folders_and_keeps_its_order(page, runs):
    for name in ("first/a", "second/a"):
        write_outcomes(runs / "team" / name, 1, t="+")
    await page.goto("/?folder=runs/team")
    write_outcomes(runs / "team" / "first" / "b", 1, t="-")
    await expect(page.locator("option[value='runs/team/first/b']")).to_have_count(2, timeout=30_000)
    await expect(page.locator("tbody th")).to_have_text(["runs/team/second", "runs/team/first"])
    await page.get_by_label("Baseline").select_option("runs/team/second/a")
    await page.get_by_label("Candidate").select_option("runs/team/first/b")
    await page.get_by_role("button", name="Compare").click()
    await expect(page.locator("main")).to_contain_text("runs/team/first/b against runs/team/second/a")


async def test_a_report_says_in_words_what_the_agent_did(page, runs):
    write_outcomes(runs / "worded", 2, t="-")
    row = Difference(kind="missing", table="orders", columns=["status"], expected={"status": 1}, actual={"status": 0})
    with write_run(runs / "worded") as store:
        verdict = Verdict(differences=[row], checks=[Check(kind="says", subject="hello", passed=False)])
        store.put(Episode(task="t", attempt=1, ended_by="agent", verdict=verdict))
    text = await read(page, "/report?run=runs/worded")
    assert "1 did not update status of orders" in text and re.search(r"Failed checks .* 2 did not say .?hello", text)
