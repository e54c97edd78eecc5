"""Every site here is a server of the test's own, on loopback."""

import json
import shutil
import socket
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import ROOT, Scripted, call, play

from forkyard import AttemptError, BadInput, Plan, check, evaluate, open_world
from forkyard.agents.builtin import ToolsAgent
from forkyard.rollout.config import RolloutConfig
from forkyard.rollout.store import read_run
from forkyard.worlds.browser.actions import TOOLS
from forkyard.worlds.browser.hosts import allows, hosts_of
from forkyard.worlds.browser.window import Site

pytestmark = pytest.mark.slow
HOME = """<title>Home</title><body style="margin: 0; height: 5000px" onscroll="document.title = 'at ' + scrollY">
<style>a, input, div {{ display: block; user-select: none; box-sizing: border-box; width: 300px; height: 50px }}</style>
<a href=/next>Next</a>
<input value=old oninput="document.title = 'typed ' + value">
<div onmouseover="document.title = 'hovered'" ondblclick="alert('twice')"></div>
<div onmousedown="window.from = event.x" onmouseup="document.title = 'dragged ' + (event.x - from)"></div>
<a href=/next target=_blank>Tab</a>
<a href=/away>Away</a>
<img src={other}/image><iframe src={other}/frame></iframe>
<script>new WebSocket("{other}".replace("http", "ws"))</script>"""


@contextmanager
def site(other=""):
    class Pages(BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            if self.path == "/slow":
                over.wait()
                return
            known = {"/away": 302, "/": 200, "/next": 200, "/file": 200}
            self.send_response(server.status or known.get(self.path, 404))
            self.send_header("Location", other)
            self.send_header("Content-Type", "application/zip" if self.path == "/file" else "text/html")
            self.end_headers()
            self.wfile.write((HOME.format(other=other) if self.path == "/" else f"<title>{self.path}</title>").encode())

        def log_message(self, *arguments):
            pass

    over = threading.Event()
    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        server.url, server.paths, server.status = f"http://127.0.0.1:{server.server_port}", [], None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        over.set()
        server.shutdown()


@pytest.fixture
async def web(tmp_path):
    with site() as other, ExitStack() as stack, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        closed = f"127.0.0.1:{deaf.getsockname()[1]}"
        own = stack.enter_context(site(other.url))
        line = {"web_name": "Own", "id": "Own--0", "ques": "Find the next page.", "web": own.url, "allow": closed}
        (path := tmp_path / "tasks.jsonl").write_text(json.dumps(line))
        async with open_world(f"browser:{path}", {"width": "400", "height": "400"}) as world:
            world.own, world.other, world.closed, world.stop = own, other, closed, stack.close
            yield world


async def test_each_of_the_thirteen_actions(web):
    script = [
        (call("hover", point_2d=[10, 120]), "hovered"),
        (call("click", point_2d=[10, 120], clicks=2), "A dialog was accepted: twice"),
        (call("drag", start_point_2d=[10, 170], end_point_2d=[90, 170]), "dragged 80"),
        (call("click", point_2d=[10, 70]), "Window: 400 by 400"),
        (call("write", message="né"), "typed né http"),
        (call("press_keys", keys=["backspace", "x"], presses=2), "typed nx http"),
        (call("press_keys", keys=["HOME", "a", "END"]), "typed anx http"),
        (call("press_keys", keys=["ctrl", "a"], is_hotkey=True), "typed anx"),
        (call("press_keys", keys="y"), "typed y http"),
        (call("click", point_2d=[10, 220]), "Tab 1 (current): /next"),
        (call("new_tab"), "Tab 2 (current)"),
        (call("goto_url", url=f"{web.own.url}/missing"), "Tab 2 (current): /missing"),
        (call("close_tab"), "Tab 1 (current)"),
        (call("switch_tab", tab_index=0), "Tab 0 (current)"),
        (call("click", point_2d=[10, 20]), "Tab 0 (current): /next"),
        (call("go_back"), f"{web.own.url}/\n"),
        (call("scroll", amount=0.5, point_2d=[350, 10]), "Tab 0"),
        (call("wait", seconds=0.2), "at 200"),
    ]
    async with web.open(web.tasks[0], 0) as page:
        for action, expected in script:
            seen = await page.step(action)
            assert not seen.rejected and expected in seen.text and len(seen.images) == 1, (action, seen.text)
        assert (await page.step(call("done", response="There."))).over
    assert {action.name for action, _ in script} | {"done"} == {tool.name for tool in TOOLS} and len(TOOLS) == 13


async def test_the_agents_mistakes_are_rejected_steps_and_other_hosts_hear_nothing(web):
    async with web.open(web.tasks[0], 0) as page:
        for action, cause in [
            (call("click", point_2d=[400, 0]), "outside the window"),
            (call("click", point_2d="here"), "point_2d"),
            (call("write", message="x"), "no field has the focus"),
            (call("press_keys", keys=["Hyper"]), "no key 'Hyper'"),
            (call("switch_tab", tab_index=3), "the tabs are 0 to 0"),
            (call("clik"), "did you mean 'click'"),
            (call("goto_url", url=web.other.url), "allow-list"),
            (call("goto_url", url=web.other.url.removeprefix("http:")), "allow-list"),
            (call("goto_url", url="http://[bad"), "not an address"),
            (call("goto_url", url=f"http://{web.closed}"), "does not open"),
        ]:
            assert (seen := await page.step(action)).rejected and cause in seen.text, seen.text
        await page.step(call("goto_url", url=web.own.url))
        assert web.other.url in (await page.step(call("click", point_2d=[10, 270]))).text  # by a redirect
    assert "/away" in web.own.paths and web.other.paths == []


@pytest.mark.parametrize("how", ["gone", "unavailable"])
async def test_a_site_that_is_down_is_an_error(web, how):
    async with web.open(web.tasks[0], 0) as page:
        web.stop() if how == "gone" else setattr(web.own, "status", 503)
        with pytest.raises(AttemptError, match="the site is down"):
            await page.step(call("click", point_2d=[10, 20]))
    assert "the site is down" in (await play(web, web.tasks[0], 0, RolloutConfig(ToolsAgent()))).error.message


@pytest.mark.parametrize("link", ["href=/slow", "href=/slow target=_blank", "href=/file target=_blank"])
async def test_a_link_that_shows_no_page_is_no_error_while_the_site_is_up(web, link):
    async with web.open(web.tasks[0], 0) as page:
        await page.window.page.set_content(f"<title>Links</title><a {link} style='display: block'>Link</a>")
        page.window.options = page.window.options.model_copy(update={"timeout": 2})
        seen = await page.step(call("click", point_2d=[15, 15]))
        assert "(current): Links" in seen.text and ("did not load" in seen.text) == ("slow" in link)
        assert "did not load" not in (await page.step(call("wait", seconds=0))).text


async def test_a_new_tab_is_awaited_however_late_its_request_comes(web, monkeypatch):
    monkeypatch.setattr("forkyard.worlds.browser.window._QUIET", 0)  # as on a machine too busy to start it in time
    async with web.open(web.tasks[0], 0) as page:
        await page.window.page.set_content("<a href=/next target=_blank style='display: block'>Link</a>")
        assert "Tab 1 (current)" in (await page.step(call("click", point_2d=[15, 15]))).text


async def test_the_judge_sees_the_answer_and_the_last_screenshots(web):
    async def outcome(*replies, says):
        models = {"agent": Scripted(*replies), "judge": (judge := Scripted(says))}
        return (await play(web, web.tasks[0], 0, RolloutConfig(ToolsAgent(), models))).outcome, judge.requests

    steps = [call("wait", seconds=0)] * 3 + [call("click", point_2d=[10, 20]), call("done", response="It is /next.")]
    passed, ((_, asked),) = await outcome(*steps, says='{"answer": "yes"}')
    assert (
        passed == "pass"
        and len(asked.images) == 3
        and asked.images[1] != asked.images[2]
        and "It is /next." in asked.content
    )
    assert (await outcome("It is there.", says='{"answer": "no"}'))[0] == "fail"
    assert (await outcome("It is there.", says="Hmm"))[0] == "error"
    assert await outcome("", says="Yes.") == ("fail", [])


@pytest.mark.parametrize(
    ("start", "url", "allowed"),
    [
        ("https://www.shop.test/", "https://img.shop.test/a", True),
        ("https://www.shop.test/", "https://evilshop.test/", False),
        ("https://www.shop.test/", "https://shop.test@evil.test/", False),
        ("http://localhost:3000", "http://localhost:3001", False),
        ("http://10.0.0.1", "http://10.0.0.1:22", False),
    ],
)
def test_a_tasks_own_hosts(start, url, allowed):
    assert allows(hosts_of(start), url) == allowed


APP = Site("http://127.0.0.1:81/", ("127.0.0.1:81",), ("http://127.0.0.1:81", "http://app"))
SHOP = Site("http://shop.test/start/", hosts_of("http://shop.test"))


@pytest.mark.parametrize(
    ("own", "current", "typed", "meant"),
    [
        (APP, "about:blank", "/path", "http://127.0.0.1:81/path"),
        (APP, "about:blank", "app/x", "http://127.0.0.1:81/x"),
        (APP, "about:blank", "http://app?x=1", "http://127.0.0.1:81?x=1"),
        (APP, "about:blank", "https://APP#top", "http://127.0.0.1:81#top"),
        (APP, "about:blank", "app/in?next=http://app/x", "http://127.0.0.1:81/in?next=http://app/x"),
        (APP, "about:blank", "http://app.test/", "http://app.test/"),
        (APP, "about:blank", "http://app@other.test/", "http://app@other.test/"),
        (APP, "about:blank", "localhost:8000", "http://localhost:8000"),
        (SHOP, "https://help.shop.test/a/b", "../c", "https://help.shop.test/c"),
        (SHOP, "https://help.shop.test/a", "?page=2", "https://help.shop.test/a?page=2"),
        (SHOP, "https://refused.test/", "/cart", "http://shop.test/cart"),
        (SHOP, "about:blank", "shop.test/cart", "http://shop.test/cart"),
        (SHOP, "about:blank", "other.test", "https://other.test"),
    ],
)
def test_the_address_that_an_agent_means(own, current, typed, meant):
    assert own.resolve(typed, current) == meant


async def test_a_bad_task_is_named_by_its_line(tmp_path):
    (path := tmp_path / "tasks.jsonl").write_text('\n{"id": 1, "ques": "Look.", "web": "file:///etc"}')
    with pytest.raises(BadInput, match="line 2: the address must start"):
        await evaluate(Plan(world=f"browser:{path}", agent="idle"), tmp_path / "run")


async def test_an_application_is_graded_by_its_rows(tmp_path):
    async with open_world(name := f"browser:{ROOT / 'examples' / 'notes_app'}") as world:
        assert await check(world) == []
        focus, write, send = (one.to_call() for one in world.tasks[0].solution)
        async with world.open(world.tasks[0], 0) as page:
            for typed, shown in [("/?a=1", "/?a=1"), ("app/?b=1", "/?b=1"), ("http://app?c=1", "/?c=1")]:
                assert not (seen := await page.step(call("goto_url", url=typed))).rejected
                assert f"http://app{shown}" in seen.text
            assert not (await page.step(call("goto_url", url="http://app/"))).rejected
            await page.step(focus)
            async with page.fork() as other:
                await other.step(call("write", message="Buy silk"))
                await other.step(send)
                assert [(d.kind, d.table) for d in (await other.grade([])).differences] == [("wrong", "notes")]
            await page.step(write)
            await page.step(send)
            assert page.history[-1].changes[0].after["text"] == "Buy milk" and (await page.grade([])).passed
        async with world.open(world.tasks[1], 0) as page:
            await page.step(call("done", response="It is 4821."))
            assert (await page.grade([])).passed
    await evaluate(Plan(world=name, agent="solution", tasks=("add",), k=2), tmp_path / "run")
    with read_run(tmp_path / "run") as store:
        shown = {image for episode in store.episodes() for message in episode.messages for image in message.images}
        assert store.connection.execute("select count(*) from pictures").get == len(shown)  # each is stored once
        assert all(image.startswith("data:image/png;base64,iVBOR") for image in shown)


async def test_an_application_that_does_not_start_is_an_error(tmp_path):
    (shutil.copytree(ROOT / "examples" / "notes_app", tmp_path / "w") / "app.py").write_text("import missing_thing")
    async with open_world(f"browser:{tmp_path / 'w'}") as world:
        assert "missing_thing" in (await play(world, world.tasks[0], 0, RolloutConfig(ToolsAgent()))).error.message
