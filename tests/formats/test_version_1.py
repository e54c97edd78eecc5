"""What format version 1 stored must open, whole, in every release. Never write the files in `1/` again.

A scripted model played the run, and the checkpoint is of a tiny random one. `report.json` and `episodes.jsonl` are what
`report --json` and `export` printed for the run.
"""

import json
import shutil
from pathlib import Path

import pytest
from starlette.testclient import TestClient
from support import Endpoint, call, forkyard

from forkyard import ModelSettings, Plan, evaluate, read_layers, report, run_recipe, select
from forkyard.analysis.pool import read_pool
from forkyard.rollout.store import read_run
from forkyard.train.journal import read_log
from forkyard.viewer.app import application
from forkyard.viewer.folders import Folders


@pytest.fixture(autouse=True)
def copied(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("1"), tmp_path / "moved"))


def keeps(now, then):
    """A later release may add keys."""
    if isinstance(then, dict):
        return all(key in now and keeps(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(keeps, now, then))
    return now == pytest.approx(then)


def test_a_run_reports_and_exports_as_it_did():
    now, then = json.loads(forkyard("report", "run", "--json").stdout), json.loads(Path("report.json").read_text())
    for curve in ("pass_at_k", "pass_hat_k"):  # their last point was of other tasks than the rest, which was wrong
        then[curve]["4"] = None
    for task in then["tasks"]:  # the same rows, now said in words
        if task["reason"]:
            task["reason"] = (
                task["reason"].replace("missing", "did not update").replace("extra", "should not have updated")
            )
    assert keeps(now, then)
    lines = forkyard("export", "run").stdout, Path("episodes.jsonl").read_text()
    assert keeps(*([json.loads(line) for line in text.splitlines()] for text in lines))


def test_a_run_keeps_its_blame_and_regrades():
    client = TestClient(application(Folders([Path("run")])), base_url="http://127.0.0.1")
    page = client.get("/episode?run=run&task=lamp-1&attempt=1").text
    assert "Step 0 lost it" in page and "24 of 24 pass" in page
    assert json.loads(forkyard("regrade", "run", "--world", "world", "--json", status=3).stdout)["changed"] == []


async def test_a_run_resumes_under_its_layer_file():
    with Endpoint() as endpoint:
        endpoint.respond = lambda sent: "It is lit." if sent["messages"][-1]["role"] == "tool" else call("light", id=2)
        model = ModelSettings(name="openai/scripted", base_url=endpoint.url)
        await evaluate(Plan(world="world", model=model, k=4, layers=read_layers("layers.yaml")), "run")
        endpoint.shutdown()
    assert [(task.passed, task.failed) for task in report("run").tasks] == [(2, 2), (4, 0), (0, 4)]
    with read_run(Path("run")) as store:
        stored, resumed = store.get("lamp-2", 0), store.get("lamp-2", 3)
    assert [message.content for message in resumed.messages] == [message.content for message in stored.messages]


async def test_a_pool_opens_and_still_fits_its_run():
    pool = read_pool(Path("pool.json"))
    assert keeps(pool.model_dump(mode="json"), json.loads(Path("pool.json").read_text()))
    assert (await select("run")).tasks == pool.tasks


async def test_a_checkpoint_resumes_with_its_weights():
    before = read_log(stage := Path("training/1-sft"))
    await run_recipe("recipe.yaml", "training")
    after = read_log(stage)
    assert after[:2] == before and len(after) == 4
    assert after[3]["loss"] < after[2]["loss"] < before[1]["loss"] < before[0]["loss"]
