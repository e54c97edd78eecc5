import json
import re
import socket
import subprocess
from pathlib import Path

import apsw
import pytest
from starlette.testclient import TestClient
from support import FORKYARD, forkyard
from viewing import episode, write_outcomes

from forkyard import report
from forkyard.core.episodes import Difference, Episode, Verdict
from forkyard.core.messages import Message
from forkyard.rollout.store import Store, read_run, write_run
from forkyard.scores.keeping import write_and_summarise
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
        ({"find": "AL"}, {"alternate": 4, "always": 4}),
        ({"task": "never"}, {"never": 4}),
    ],
)
def test_the_grid_puts_flaky_tasks_first_and_filters(client, filters, rows):
    assert [(row.task.id, sum(map(bool, row.cells))) for row in shown(**filters).rows] == list(rows.items())


def test_the_grid_has_the_reports_figures_without_reading_an_episode(client, monkeypatch):
    whole = report("runs/one")
    with write_and_summarise(Path("runs/one")):
        pass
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


@pytest.mark.parametrize("damage", ["update manifest set body = substr(body, 1, 100)", "drop table episodes"])
def test_a_damaged_run_is_named_and_spares_the_others(client, tmp_path, damage):
    write_outcomes(tmp_path / "runs" / "two", 1, a="+")
    apsw.Connection("runs/two/run.db").execute(damage)
    assert "runs/one" in (listed := client.get("/").text) and "two/run.db" in listed
    assert "two/run.db" in forkyard("report", "runs/two", status=2).stderr


def test_the_later_run_is_the_candidate_whatever_is_done_to_the_earlier(client, tmp_path):
    write_outcomes(tmp_path / "runs" / "a-later", 1, always="+")
    write_outcomes(tmp_path / "runs" / "one", 4, **TASKS)
    assert re.findall(r'value="(\S+)" selected', client.get("/").text) == ["runs/one", "runs/a-later"]


def test_a_comparisons_curves_are_of_the_shared_tasks(client, tmp_path):
    write_outcomes(tmp_path / "runs" / "two", 4, always="+---", extra="++++")
    page = client.get("/compare?run=runs/one&run=runs/two").text
    assert re.findall(r"<title>pass@1: (.*?)<", page) == ["100.0%", "25.0%"]


def test_long_values_are_shown_where_they_differ(client, tmp_path):
    rows = {side: {"id": 1, "text": "x" * 5000 + side} for side in ("expected", "actual")}
    verdict = Verdict(differences=[Difference(kind="wrong", table="t", key={"id": 1}, columns=["text"], **rows)])
    with write_run(tmp_path / "runs" / "one") as store:
        store.put(Episode(task="waiting", attempt=0, verdict=verdict))
    page = client.get("/episode?run=runs/one&task=waiting&attempt=0").text
    assert "xexpected" in page and "xactual" in page and "x" * 1000 not in page


def test_a_training_in_progress_and_its_rollouts(client, tmp_path):
    write_outcomes((stage := tmp_path / "runs" / "t" / "1-grpo") / "rollouts", 4, a="+-")
    recipe = {"world": "orders", "model": "hf/m", "stages": [{"grpo": {"steps": 2}}]}
    (stage.parent / "training.json").write_text(json.dumps({"format": 1, "recipe": recipe, "content": {}}))
    (stage / "log.jsonl").write_text('{"step": 1, "reward": 0.5}\n{"step": 2, "rew')
    page = client.get("/training?folder=runs/t").text
    assert "Step 1: 0.5" in page and "forkyard train runs/t<" in page
    page = client.get("/run?run=runs/t/1-grpo/rollouts").text
    assert "The model changed" in page and "Incomplete" not in page and "pass^k" not in page


def test_a_resume_waits_for_a_reader(client, tmp_path):
    command = [*FORKYARD, "eval", "orders", "--agent", "solution", "--task", "cancel-ada", "--out", "runs/two"]
    subprocess.run(command, check=True, capture_output=True)
    with read_run(Path("runs/two")) as store:
        store.counts()
        resume = subprocess.Popen([*command, "-k", "2"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        assert "waiting for a program that is reading" in resume.stderr.readline()
    resume.communicate(timeout=60)
    assert report("runs/two").passed == 2


@pytest.mark.parametrize("flag", ["--html", "--markdown"])
def test_a_report_overwrites_no_run_and_writes_through_a_link(client, tmp_path, flag):
    for path in ("runs/one/run.db", ".", ""):
        forkyard("report", "runs/one", flag, path, status=2)
    (tmp_path / "link").symlink_to("target")
    forkyard("report", "runs/one", flag, "link")
    assert "alternate" in (tmp_path / "target").read_text()


def test_a_run_without_summaries_is_read_only_so_far_and_says_so(client, monkeypatch):
    monkeypatch.setattr("forkyard.viewer.findings.MOST_READ", 5)
    assert [len(row.cells) for row in shown(check="says: hello").rows] == [4, 1]
    assert "leave out 2 failed attempts" in client.get("/run?run=runs/one").text
    with write_and_summarise(Path("runs/one")):
        pass
    assert [len(row.cells) for row in shown(check="says: hello").rows] == [4, 2, 1]


def test_a_folders_page_advises_only_on_its_own_runs(client, tmp_path):
    write_outcomes(tmp_path / "runs" / "nested" / "deep" / "only", 1, always="+")
    assert "forkyard report runs/nested/deep/only" in client.get("/?folder=runs/nested").text


def test_the_index_offers_a_baseline_that_shares_tasks_with_the_newest_run(client, tmp_path):
    write_outcomes(tmp_path / "runs" / "other", 1, elsewhere="+")
    write_outcomes(tmp_path / "runs" / "two", 1, always="+")
    assert re.findall(r'value="(\S+)" selected', client.get("/").text) == ["runs/one", "runs/two"]
