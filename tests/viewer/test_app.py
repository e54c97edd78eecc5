import re
import socket
from pathlib import Path

import pytest
from starlette.testclient import TestClient
from support import forkyard
from viewing import episode, write_outcomes

from forkyard import report
from forkyard.core.messages import Message
from forkyard.runs.store import Store, read_run, write_run
from forkyard.viewer import grid
from forkyard.viewer.app import application
from forkyard.viewer.folders import Folders

TASKS = {"always": "++++", "never": "----", "mostly": "+++-", "alternate": "+-+-", "broken": "!!", "waiting": ""}


@pytest.fixture
def client(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_outcomes(tmp_path / "runs" / "one", 4, **TASKS)
    write_outcomes(tmp_path / "private", 1, secret="+")
    return TestClient(application(Folders([tmp_path / "runs"])), base_url="http://127.0.0.1:1234")


def shown(folder="runs/one", **filters):
    with read_run(Path(folder)) as store:
        return grid.grid(store, grid.Filters(**filters))


@pytest.mark.parametrize(
    ("filters", "rows"),
    [
        ({}, {"alternate": 4, "mostly": 4, "never": 4, "broken": 2, "always": 4, "waiting": 0}),
        ({"outcome": "flaky"}, {"alternate": 4, "mostly": 4}),
        ({"outcome": "fail"}, {"alternate": 2, "mostly": 1, "never": 4}),
        ({"outcome": "error"}, {"broken": 2}),
        ({"tag": "a"}, {"alternate": 4, "always": 4}),
        ({"harness": "pi", "outcome": "flaky"}, {"mostly": 2}),
        ({"task": "AL"}, {"alternate": 4, "always": 4}),
    ],
)
def test_the_grid_puts_flaky_tasks_first_and_filters(client, filters, rows):
    assert [(row.task.id, sum(map(bool, row.cells))) for row in shown(**filters).rows] == list(rows.items())


def test_the_grid_has_the_reports_figures_without_reading_an_episode(client, monkeypatch):
    whole = report("runs/one")
    monkeypatch.delattr(Store, "_episode")
    found = shown(outcome="fail")
    assert (found.figures.pass_at_1, found.figures.interval) == (whole.pass_at_1, whole.interval)
    assert [line[1].note for line in found.chart.lines.values()] == ["pass@2: 70.8%", "pass^2: 41.7%"]
    assert shown(harness="codex").figures.pass_at_1 == 0.75 and shown(harness="pi").figures.pass_at_1 == 0.375


def test_pages_hold_every_task_once_and_a_lone_task_every_attempt(client, tmp_path):
    write_outcomes(tmp_path / "many", 70, long="+-" * 35, **{f"t{n}": "+" for n in range(60)})
    ids = [row.task.id for page in (1, 2, 3) for row in shown("many", page=page).rows]
    assert len(ids) == len(set(ids)) == 61 and shown("many", page=99).page == 3
    assert shown("many").rows[0].more == 6 and len(shown("many", task="long").rows[0].cells) == 70


@pytest.mark.parametrize("host", ["example.com", "127.0.0.1.example.com", "localhost.example.com:1234", ""])
def test_another_host_is_refused(client, host):
    assert client.get("/", headers={"host": "localhost:1234"}).status_code == 200
    refused = client.get("/run?run=runs/one", headers={"host": host})
    assert refused.status_code == 400 and "alternate" not in refused.text


@pytest.mark.parametrize(
    "page", ["run?run=", "report?run=", "episode?task=secret&attempt=0&run=", "compare?run=runs/one&run=", "?folder="]
)
def test_nothing_outside_the_folders_is_served(client, tmp_path, page):
    (tmp_path / "runs" / "link").symlink_to(tmp_path / "private")
    for name in ("private", "runs/../private", tmp_path / "private", "runs/link", "..", "runs/%00"):
        refused = client.get(f"/{page}{name}")
        assert refused.status_code == 404 and "not in the folders" in refused.text


@pytest.mark.parametrize(
    ("page", "file"),
    [
        ("run?run", "run.db"),
        ("stress?folder", "stress.json"),
        ("interface?folder", "interface.yaml"),
        ("training?folder", "training.json"),
    ],
)
def test_a_file_that_links_outside_is_not_read(client, tmp_path, page, file):
    (tmp_path / "runs" / "two").mkdir()
    (tmp_path / "runs" / "two" / file).symlink_to(tmp_path / "private" / "run.db")
    assert "not in the folders" in client.get(f"/{page}=runs/two").text
    assert client.get("/").text.count("100.0%") == 0


@pytest.mark.parametrize(
    ("address", "status", "message"),
    [
        ("/run?run=runs/one&outcome=best", 400, "outcome"),
        (f"/episode?run=runs/one&task=never&attempt={2**70}", 400, "attempt"),
        ("/episode?run=runs/one&task=never&attempt=0&beside=4", 404, "no attempt 4"),
        ("/compare?run=runs/one", 400, "at least 2"),
        ("/run?run=runs/damaged", 422, "not a database"),
        (f"/run?run=runs/{'x' * 300}", 404, "xxx"),
        ("/stress?folder=runs/damaged", 422, "format version 2"),
        ("/training?folder=runs/one", 404, "no training"),
        ("/runs/one/run.db", 404, "Not Found"),
    ],
)
def test_a_bad_address_or_file_gets_its_cause(client, tmp_path, address, status, message):
    (damaged := tmp_path / "runs" / "damaged").mkdir()
    (damaged / "run.db").write_text("no database " * 100)
    (damaged / "stress.json").write_text('{"format": 2}')
    refused = client.get(address)
    assert refused.status_code == status and message in refused.text
    assert "runs/one" in client.get("/").text


def test_a_page_is_built_again_only_after_a_change(client, tmp_path):
    with write_run(tmp_path / "runs" / "one") as store:
        stamp = re.search(r'data-stamp="(\w+)"', client.get("/run?run=runs/one").text)[1]
        assert client.get("/run?run=runs/one", headers={"x-stamp": stamp}).status_code == 204
        store.put(episode("waiting", 0, "+"))
        assert "task=waiting&amp;attempt=0" in client.get("/run?run=runs/one", headers={"x-stamp": stamp}).text


def test_only_a_picture_that_the_episode_holds_is_loaded(client, tmp_path):
    images = ["data:image/png;base64,AAAA", "http://example.com/a.png", "data:image/svg+xml;base64,AAAA"]
    with write_run(tmp_path / "runs" / "one") as store:
        store.put(episode("waiting", 0, "+").model_copy(update={"messages": (Message(role="user", images=images),)}))
    page = client.get("/episode?run=runs/one&task=waiting&attempt=0").text
    assert re.findall('<img src="(.*?)"', page) == images[:1] and page.count("not loaded") == 2


def test_the_command_names_a_missing_folder_and_a_taken_port(tmp_path):
    assert "no such folder" in forkyard("view", tmp_path / "none", status=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in forkyard("view", tmp_path, "--port", taken.getsockname()[1], status=2).stderr
