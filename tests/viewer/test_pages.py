"""Each page in a real Chromium. A console error, a failed request or one to another place fails the test."""

import asyncio
import json
import re
import shutil
from contextlib import chdir

import pytest
import tiny
from aligning import follower
from playwright.async_api import async_playwright, expect
from support import Endpoint, forkyard
from viewing import HOSTILE, episode, play_hostile, viewer, write_outcomes
from wrapped import canceller

from forkyard import ModelSettings, Plan, align, blame, evaluate, run_recipe, stress
from forkyard.rollout.store import read_run, write_run
from forkyard.train.recipes.recipe import Recipe
from forkyard.viewer.pages import Anchors

CHROMIUM = shutil.which("chromium-headless-shell") or shutil.which("chromium")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="it needs Chromium on the PATH")]
TASKS = [f"cancel-{name}" for name in ("ada", "alan", "amy", "anna", "beth", "bob", "chris", "clara")]
LOST = "/episode?run=runs/lost&task=cancel-ada&attempt=0"


async def fill(runs, endpoint, coin):
    model = ModelSettings(name="openai/scripted", base_url=endpoint.url)
    plan = Plan(world="orders", model=model, tasks=TASKS, k=6, concurrency=1)
    endpoint.respond = canceller(finishes=0.5)
    await evaluate(plan, runs / "before")
    endpoint.respond = canceller(finishes=0)
    await evaluate(lost := Plan(world="orders", model=model, tasks=TASKS[:1]), runs / "lost")
    endpoint.respond = canceller()
    await blame(runs / "lost")
    await evaluate(plan, runs / "after")
    await evaluate(
        lost.model_copy(update={"layers": ({"noise": {}}, {"confirm": {"tools": ["cancel"]}})}), runs / "layered"
    )
    await stress(plan.model_copy(update={"k": 1}), runs / "stress", ["confirm", "reorder"])
    endpoint.respond = follower
    await align(Plan(world="depot", model=model), runs / "aligned")
    await play_hostile(runs / "hostile", endpoint)
    await evaluate(Plan(world="miniwob:enter-text", agent="solution", tasks=["enter-text.0"]), runs / "browser")
    stages = [{"grpo": {"steps": 4, "groups": 2, "group_size": 4, "learning_rate": 1e-3}}]
    world, start = str(tiny.coin_world(runs.parent / "coin")), {"name": f"hf/{coin}", "max_tokens": 3}
    await run_recipe(Recipe(world=world, model=start, stages=stages), runs / "trained")
    write_outcomes(runs / "mixed", 4, always="++++", alternate="+-+-", broken="!!", **{f"t{n}": "+" for n in range(30)})


@pytest.fixture(scope="module")
def home(tmp_path_factory, coin):
    with Endpoint() as endpoint, chdir(home := tmp_path_factory.mktemp("viewed")):
        asyncio.run(fill(home / "runs", endpoint, coin))
        endpoint.shutdown()
    return home


@pytest.fixture(scope="module")
def address(home):
    with viewer(cwd=home) as address:
        yield address


@pytest.fixture
async def page(address):
    faults = []
    async with async_playwright() as driver, await driver.chromium.launch(executable_path=CHROMIUM) as browser:
        page = await browser.new_page(base_url=address)
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("request", lambda r: r.url.startswith(("http://127.0.0.1:", "file:", "data:")) or faults.append(r.url))
        page.faults = faults
        yield page
    assert not faults


async def rows(page, selector):
    return [" ".join(text.split()) for text in await page.locator(selector).all_inner_texts()]


async def test_every_page_is_reached_by_links_and_fits_a_narrow_screen(page):
    await page.set_viewport_size({"width": 360, "height": 700})
    waiting, seen = ["/", "/compare?run=runs/before&run=runs/after", LOST], set()
    while waiting:
        assert (await page.goto(link := waiting.pop())).status == 200, link
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360, link
        for found in await page.eval_on_selector_all("a[href^='/']", "all => all.map(a => a.getAttribute('href'))"):
            path, _, query = found.partition("?")
            if (kind := (path, query.count("&"), "hostile" in query)) not in seen:
                seen.add(kind)
                waiting.append(found)
    assert {path for path, _, _ in seen} == {"/", "/run", "/report", "/episode", "/stress", "/interface", "/training"}


async def test_the_grid_filters_by_links_that_last(page):
    await page.goto("/run?run=runs/mixed&tag=a")
    await expect(page.locator(".chart > svg polyline")).to_have_count(2)
    await page.goto("/run?run=runs/mixed")
    assert (await rows(page, ".grid tbody tr"))[0] == 'alternate 2/4 ✓ ✕ ✓ ✕ Side by side Did not say "hello" a'
    await expect(page.locator(".chart > svg polyline")).to_have_count(0)  # most tasks have one attempt
    await page.keyboard.press("n")
    await expect(page.locator(".grid tbody tr")).to_have_count(8)
    for name, value in {"Outcome": "fail", "Tag": "a", "Harness": "pi"}.items():
        await page.get_by_role("combobox", name=name).select_option(value)
    await page.get_by_role("button", name="Filter").click()
    await page.wait_for_url("**harness=pi#*")
    await page.reload()
    assert await rows(page, ".grid tbody tr") == ['alternate 0/2 ✕ ✕ Did not say "hello" a']


async def test_the_keyboard_reaches_an_episode_and_its_steps(page):
    await page.goto("/run?run=runs/after")
    for key in ("g", "ArrowDown", "ArrowRight", "ArrowRight", "ArrowLeft", "Enter"):
        await page.keyboard.press(key)
    await page.wait_for_url("**task=cancel-alan&attempt=1")
    await page.keyboard.press("n")
    await page.wait_for_url("**attempt=2")
    for key in "jjjk":
        await page.keyboard.press(key)
    await expect(page.locator("#step-0")).to_be_focused()
    await page.keyboard.press("?")
    await expect(page.locator("#keys")).to_be_visible()


async def test_the_theme_follows_the_system_until_it_is_chosen(page):
    await page.emulate_media(color_scheme="dark")
    await page.goto("/")
    await expect(page.locator("body")).to_have_css("background-color", "rgb(20, 23, 28)")
    await page.keyboard.press("t")
    await page.reload()
    await expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


async def test_an_episode_shows_rows_blame_layers_and_screenshots(page):
    await page.goto(LOST)
    assert await rows(page, ".verdict .change > :not(details)") == [
        "Did not update status of orders (id = 445)",
        'Expected Actual status "cancelled" "open"',
    ]
    await expect(page.locator("#step-1.blamed")).to_contain_text("Done.")
    notes = await page.locator(".verdict svg title").all_text_contents()
    assert notes[-2:] == ["Before step 1: 4 of 4 pass", "At the end: failed"]
    await page.goto(LOST.replace("lost", "after"))
    await expect(page.locator("#step-1 mark").last).to_have_text('"cancelled"')
    await expect(page.locator(".altered")).to_have_count(0)
    await page.goto(LOST.replace("lost", "layered"))
    await expect(page.locator("#step-0 .altered")).to_contain_text("Altered by a layer")
    await expect(page.locator("#step-1 .altered")).to_contain_text("never reached the world")
    await page.goto("/episode?run=runs/browser&task=enter-text.0&attempt=0")
    assert await page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth)") == [160] * 3


async def test_a_failure_and_a_pass_stand_side_by_side(page):
    await page.goto("/run?run=runs/before")
    await page.get_by_text("Side by side", exact=True).first.click()
    await expect(page.locator(".verdict h2 .badge")).to_have_text(["✓ passed", "✕ failed"])
    await expect(page.locator("#parting + div")).to_contain_text("cancel")
    left, right = [await page.locator(id).bounding_box() for id in ("#other-2", "#step-1")]
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]


async def test_a_comparison(page, home):
    await page.goto("/")
    await page.get_by_label("Baseline").select_option("runs/before")
    await page.get_by_label("Candidate").select_option("runs/after")
    await page.get_by_role("button", name="Compare").click()
    await expect(page.locator("main")).to_contain_text("runs/after against runs/before: better")
    change = json.loads(forkyard("compare", "runs/before", "runs/after", "--json", cwd=home).stdout)["comparisons"][0]
    await expect(page.locator(".bars div").first).to_contain_text(f"{100 * change['change']:+.1f} points")


async def test_a_stress_table_leads_to_its_runs(page):
    await page.goto("/stress?folder=runs/stress")
    await expect(page.locator("h1")).to_have_text("Fragile to confirm")
    await page.get_by_role("link", name="confirm writes").first.click()
    await expect(page.locator("#attempts")).to_contain_text("0 passed, 8 failed")


async def test_an_interfaces_rules_have_their_evidence(page):
    await page.goto("/interface?folder=runs/aligned")
    rule = page.locator("section", has_text="refund(order) needs verify(order) first.")
    await expect(rule.locator("tbody tr").first).to_contain_text("verify(order=")
    await expect(page.locator("main")).to_contain_text("test tasks, before and after")


async def test_training_curves(page):
    await page.goto("/training?folder=runs/trained")
    await expect(page.locator(".chart", has_text="Reward").locator("circle")).to_have_count(4)
    await expect(page.locator(".bars a")).to_have_text(["0-start", "1-grpo"])


async def test_a_live_run_is_followed_from_before_it_starts(page, tmp_path):
    with viewer(cwd=tmp_path) as address:
        await page.goto(address)
        await expect(page.locator("main")).to_contain_text("No run is here yet")
        write_outcomes(tmp_path / "runs" / "live", 3, a="+")
        await page.get_by_role("link", name="runs/live").click()
        await page.wait_for_url("**/run?run=runs/live")
        await page.keyboard.press("g")
        with write_run(tmp_path / "runs" / "live") as store:
            store.put(episode("a", 1, "-"))
            await expect(page.locator(".cells a")).to_have_text(["✓", "✕"], timeout=30_000)
            await expect(page.locator(".cells a").first).to_be_focused()
            await page.get_by_label("Outcome").select_option("fail")
            store.put(episode("a", 2, "+"))
            await expect(page.locator(".cells a")).to_have_count(3, timeout=30_000)
        await expect(page.get_by_label("Outcome")).to_have_value("fail")
        assert not page.faults
        shutil.rmtree(tmp_path / "runs" / "live")
        await expect(page.locator("main")).to_contain_text("there is no run here", timeout=30_000)
        await page.close()
        assert all("404" in fault for fault in page.faults)
        page.faults.clear()


async def test_text_stays_text_on_the_pages_and_in_the_file(page, home):
    forkyard("report", "runs/hostile", "--html", home / "hostile.html", cwd=home)
    spelt = HOSTILE.replace("\u202e", r"\u202e")
    await page.goto("/run?run=runs/hostile")
    link = await page.locator(".cells a").first.get_attribute("href")
    served = ["/", "/run?run=runs/hostile", "/report?run=runs/hostile", "/compare?run=runs/hostile&run=runs/hostile"]
    for address in (*served, (home / "hostile.html").as_uri(), f"{link}&beside=1", link):
        await page.goto(address)
        await expect(page.locator("main")).to_contain_text(spelt)
        assert not await page.locator("main :is(img, script)").count() and await page.title() != "run"
    await page.get_by_role("button", name="Put beside").click()
    await expect(page.locator(".verdict")).to_have_count(2)


async def test_the_file_holds_every_conversation_and_needs_nothing_else(page, home, tmp_path):
    forkyard("report", home / "runs" / "before", "--html", file := tmp_path / "report.html")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    await page.goto(file.as_uri())
    await expect(page.locator("details .episode")).to_have_count(48)
    await page.locator(".cells a.pass").first.click()
    await expect(page.locator(":target .rows").first).to_be_visible()
    with read_run(home / "runs" / "before") as store:
        for one in store.episodes():
            shown = await page.locator(f"{Anchors().attempts('', one.task)}{one.attempt}").text_content()
            assert all(word in shown for message in one.messages for word in re.findall(r"\w+", message.content))
    targets = "all => all.every(a => document.getElementById(a.getAttribute('href').slice(1)))"
    assert await page.eval_on_selector_all("a", targets) and requests == [file.as_uri()]
