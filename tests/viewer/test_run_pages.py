"""A run's pages in a real Chromium: from a cause to its attempts, through an episode, to the next command."""

import asyncio
import json
import os
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
import pytest_asyncio
from explaining import CARDS, ORDERS, shop, task
from playwright.async_api import async_playwright, expect
from support import call, forkyard, solution, write_world
from viewing import episode, viewer, write_outcomes

from forkyard import ModelSettings, Plan, evaluate, explain
from forkyard.core.messages import Message
from forkyard.experiment.importing import import_run
from forkyard.rollout.store import write_run

CHROMIUM = shutil.which("chromium-headless-shell") or shutil.which("chromium")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHROMIUM, reason="it needs Chromium on the PATH"),
    pytest.mark.asyncio(loop_scope="module"),
]
PAY, WRONG_CARD = (call("pay", id=71, card_id=card) for card in ("card_11", "card_22"))
WRONG = "/episode?run=runs/shop&task=a&attempt=0"
PHONE = {"width": 375, "height": 600}
CLIPPED = """() => [...document.querySelectorAll("html, main *")]
    .filter((one) => one.scrollWidth > one.clientWidth + 1 && one.clientWidth && !one.closest("svg, select, input"))
    .map((one) => one.outerHTML.slice(0, 80))"""
HARNESS = """#!/usr/bin/python3
import json, os, sys, urllib.request
body = json.dumps({"messages": [{"role": "user", "content": sys.stdin.read()}]}).encode()
key = {"Authorization": "Bearer " + os.environ["KEY"]}
urllib.request.urlopen(urllib.request.Request(os.environ["URL"] + "/chat/completions", body, key)).read()
os.execvp("world", ["world", "pay", json.dumps({"id": 71, "card_id": "card_22"})])
"""


async def fill(home):
    tasks = [task(PAY, tags=["money"]), task(PAY, id="b", says=["42.50"])]
    scripts = {
        "a": [[*[ORDERS] * 4, CARDS, WRONG_CARD], [CARDS, PAY], [ORDERS]],
        "b": [[PAY], [WRONG_CARD, "It was 42.50."], [PAY, "It was 42.50."]],
    }
    await evaluate(shop(home, tasks, scripts), home / "runs" / "shop")
    await explain(home / "runs" / "shop")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    with chdir(home := tmp_path_factory.mktemp("viewed")):
        asyncio.run(fill(home))
    return home


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def context(home):
    with viewer(cwd=home) as address:
        async with async_playwright() as driver, await driver.chromium.launch(executable_path=CHROMIUM) as browser:
            yield await browser.new_context(base_url=address, has_touch=True)


@pytest_asyncio.fixture(loop_scope="module")
async def page(context):
    faults = []
    async with await context.new_page() as page:
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        yield page
    assert not faults


async def attempts(page):
    await page.wait_for_load_state()
    read = "all => all.map(a => new URL(a.href).searchParams).map(q => q.get('task') + q.get('attempt'))"
    return await page.eval_on_selector_all(".grid .cells a", read)


async def commands(page):
    return [
        shlex.split(line)[1:] for text in await page.locator(".next pre").all_inner_texts() for line in text.split("\n")
    ]


async def test_each_cause_difference_check_and_tag_leads_to_its_attempts(page):
    for start in ("/run?run=runs/shop", "/report?run=runs/shop"):
        for words, expected in {
            "card_id in pay": ["a0", "b1"],
            "left a wrong value in card of orders": ["a0", "b1"],
            "did not update status, card of orders": ["a2"],
            'did not say "42.50"': ["b0"],
            "money": ["a0", "a1", "a2"],
        }.items():
            await page.goto(start)
            await page.eval_on_selector_all("details", "all => all.forEach(one => one.open = true)")
            async with page.expect_navigation():
                await page.get_by_role("link", name=words).first.click()
            assert await attempts(page) == expected, (start, words)


async def test_filters_outlast_another_filter_and_an_episode(page):
    await page.goto("/run?run=runs/shop&task=a")
    await page.get_by_role("combobox", name="Outcome").select_option("fail")
    async with page.expect_navigation():
        await page.get_by_role("button", name="Filter").click()
    assert await attempts(page) == ["a0", "a2"]
    async with page.expect_navigation():
        await page.locator(".cells a").first.click()
    for key in "nsg":
        async with page.expect_navigation():
            await page.keyboard.press(key)
    assert await attempts(page) == ["a0", "a2"]


async def test_next_and_previous_walk_through_a_causes_attempts_across_tasks(page):
    await page.goto("/run?run=runs/shop")
    for link in (page.get_by_role("link", name="card_id in pay"), page.locator(".grid .cells a")):
        async with page.expect_navigation():
            await link.first.click()
    for key, other_key, expected in [("n", "p", "Task b Attempt 1"), ("p", "n", "Task a Attempt 0")]:
        await expect(page.locator(f"[data-key={other_key}]")).to_have_count(0)
        async with page.expect_navigation():
            await page.keyboard.press(key)
        assert " ".join(await page.locator("h1, .gist a").all_text_contents()) == expected


async def test_a_row_of_a_passing_attempt_is_named_by_its_whole_key(page, home):
    schema = "create table seats (id, flight, seat, primary key (flight, seat));"
    tasks = [{"id": "t", "query": "Sit.", "solution": solution("insert into seats values (5, 'LH1', '2A')")}]
    world = write_world(home / "seats", schema=schema, tasks=tasks)
    await evaluate(Plan(world=str(world), agent="solution"), home / "runs" / "seats")
    await page.goto("/episode?run=runs/seats&task=t&attempt=0")
    await expect(page.locator(".caption")).to_have_text('Inserted seats (flight = "LH1", seat = "2A")')


@pytest.mark.parametrize(("width", "verdict"), [(1200, ".verdict h2"), (375, ".gist")])
async def test_the_repair_is_at_its_step_and_the_verdict_stays_in_sight(page, width, verdict):
    await page.set_viewport_size({"width": width, "height": 400})
    await page.goto(WRONG)
    await page.keyboard.press("b")
    await expect(page.locator("#step-5 .repair")).to_be_in_viewport()
    await expect(page.locator("#step-5")).to_contain_text('it should be "card_11"')
    await expect(page.locator("#step-5 .caption")).to_have_text("Updated orders (id = 71)")
    await expect(page.locator(verdict)).to_be_in_viewport()


async def test_j_goes_on_from_where_the_reader_has_scrolled(page):
    await page.set_viewport_size({"width": 1200, "height": 300})
    await page.goto(WRONG)
    await page.keyboard.press("j")
    await page.locator("#step-3").evaluate("step => { step.scrollIntoView(); scrollBy(0, 20); }")
    await page.keyboard.press("j")
    await expect(page.locator("#step-4")).to_be_focused()


async def test_side_by_side_starts_with_the_pass_and_jumps_to_the_marked_difference(page):
    await page.set_viewport_size({"width": 1200, "height": 400})
    await page.goto(f"{WRONG}&beside=1")
    await expect(page.locator(".gist .badge")).to_have_text(["✓ passed", "✕ failed"])
    await expect(page.locator("#parting")).to_be_in_viewport()
    await expect(page.locator(".matters .call mark")).to_have_text(['"card_11"', '"card_22"'])
    left, right = [await page.locator(id).bounding_box() for id in ("#other-1", "#step-5")]
    assert left["y"] == right["y"] and left["x"] < right["x"]


async def test_a_phone_clips_nothing_and_a_term_answers_a_touch_and_the_keyboard(page, home):
    await page.set_viewport_size(PHONE)
    forkyard("report", "runs/shop", "--html", "shop.html", cwd=home)
    for address in (
        WRONG,
        f"{WRONG}&beside=1",
        (home / "shop.html").as_uri(),
        "/run?run=runs/shop",
        "/report?run=runs/shop",
    ):
        await page.goto(address)
        await page.eval_on_selector_all("details", "all => all.forEach(one => one.open = true)")
        assert not await page.evaluate(CLIPPED), address
        assert await commands(page), address
    await page.locator("dfn", has_text="Gain").tap()
    await expect(page.get_by_role("tooltip")).to_contain_text("no other cause")
    assert not await page.evaluate(CLIPPED)
    await page.keyboard.press("Shift+Tab")
    await expect(page.get_by_role("tooltip")).to_contain_text("habitual")
    await page.keyboard.press("Escape")
    await expect(page.get_by_role("tooltip")).to_be_hidden()


async def test_a_live_page_keeps_its_rows_folds_and_scroll_positions(page, home):
    write_outcomes(folder := home / "runs" / "live", 3, **{f"t{n}": "+" for n in range(30)})
    long = Message(role="tool", content=json.dumps([{"n": n} for n in range(200)]))
    with write_run(folder) as store:
        store.put(episode("t0", 0, "+").model_copy(update={"messages": (long,)}))
        await page.goto("/run?run=runs/live")
        before = await page.locator(".grid tbody th").all_inner_texts()
        store.put(episode("t29", 1, "-"))
        store.put(episode("t3", 1, "-"))
        await expect(page.locator(".cells a.fail")).to_have_count(1, timeout=30_000)
        assert await page.locator(".grid tbody th").all_inner_texts() == before
        await page.get_by_role("link", name="Sort again").click()
        await expect(page.locator(".cells a.fail")).to_have_count(2)

        await page.goto("/episode?run=runs/live&task=t0&attempt=0")
        await page.locator(".json summary").click()
        await page.locator(".json").evaluate("box => box.scrollTop = 300")
        store.put(episode("t0", 1, "-"))
        await expect(page.locator(".cells a")).to_have_count(2, timeout=30_000)
    assert await page.locator(".json").evaluate("box => box.scrollTop") == 300


@pytest.mark.skipif(not shutil.which("bwrap"), reason="it needs bubblewrap")
async def test_a_harnesss_episode_gets_its_repair_from_the_command_that_its_page_gives(page, home, endpoint):
    (program := home / "program").write_text(HARNESS)
    program.chmod(0o755)
    definition = {"program": str(program), "start": ["go"], "env": {"URL": "<<url>>", "KEY": "<<key>>"}}
    (agent := home / "my harness.yaml").write_text(json.dumps(definition))
    endpoint.respond = lambda request: "I will **pay** it."
    model = ModelSettings(name="openai/m", base_url=endpoint.url)
    await evaluate(
        Plan(world=str(home / "world"), agent=str(agent), model=model, tasks=["a"]), home / "runs" / "its run"
    )
    await page.goto("/episode?run=runs/its run&task=a&attempt=0")
    await expect(page.locator(".talk strong")).to_have_text("pay")
    await expect(page.locator(".talk")).to_contain_text("Updated orders (id = 71)")
    explaining, *others = await commands(page)
    assert [words[0] for words in others] == ["blame", "improve", "eval", "compare"]
    forkyard(*explaining, cwd=home)
    await page.reload()
    await expect(page.locator(".talk .repair")).to_contain_text('it should be "card_11"')


async def test_gpt_4os_published_episodes(page, home):
    checkout = os.environ.get("FORKYARD_TAU") or pytest.skip("set FORKYARD_TAU to a checkout of tau-bench")
    plan, run = Plan(world=f"tau:{checkout}", options={"domain": "airline"}), home / "runs" / "tau"
    await import_run([Path(checkout, "historical_trajectories/gpt-4o-airline.json")], plan, run, print)
    commonest = (await explain(run)).causes[0]
    await page.set_viewport_size(PHONE)
    await page.goto("/run?run=runs/tau")
    assert [words[0] for words in await commands(page)] == ["eval", "compare"]  # it has no tasks to learn from
    async with page.expect_navigation():
        await page.locator("#causes a").first.click()
    assert len(await attempts(page)) == commonest.episodes
    for link in await page.eval_on_selector_all(".grid .cells a, .cause a:not(.tag)", "all => all.map(a => a.href)"):
        await page.goto(link)
        assert await page.locator(".beat .repair", has_text="Drop cancel_reservation").count(), link
        await page.eval_on_selector_all("details", "all => all.forEach(one => one.open = true)")
        assert not await page.evaluate(CLIPPED), link
    await page.goto("/episode?run=runs/tau&task=15&attempt=0&beside=2")
    await expect(page.locator(".matters .caption")).to_have_text('Updated reservations ("GV1N64")')
    await expect(page.locator("#step-6 li").first).to_have_text("Reservation ID: GV1N64")
    await page.keyboard.press("r")
    await expect(page.locator("#step-6")).to_contain_text("- **Reservation ID**: GV1N64")
