"""A report from the summaries that a run keeps is the report from its episodes."""

import apsw
import pytest

from forkyard import Plan, evaluate, explain, report
from forkyard.core.messages import Usage
from forkyard.rollout.store import FILE, Store, write_run


def sql(run, statement):
    connection = apsw.Connection(str(run / FILE))
    try:
        return connection.execute(statement).get
    finally:
        connection.close()


@pytest.fixture
async def run(tmp_path):
    tasks = ["cancel-ada", "ship-ada", "refuse-cancel-alice"]
    await evaluate(Plan(world="orders", agent="erratic", tasks=tasks, k=6), tmp_path)
    return tmp_path


async def test_a_finished_run_is_reported_without_reading_an_episode_or_an_explanation(run, monkeypatch):
    await explain(run)
    with monkeypatch.context() as patch:
        patch.setattr(Store, "_episode", None)
        patch.setattr(Store, "explained", None)
        quick = report(run)
    sql(run, "delete from summaries")
    assert quick == report(run) and quick.causes and quick.differences and 0 < quick.failed == quick.explained


async def test_any_change_to_a_task_drops_its_summaries_and_no_others(run):
    before = report(run)
    with write_run(run) as store:
        episode = store.get("cancel-ada", 0)
        store.put(episode.model_copy(update={"usage": {"agent": Usage(output=7)}}), "graded again")
    assert sql(run, "select count(*) from summaries") == 4 and report(run).tokens["agent"].output == 7
    sql(run, "delete from episodes where task = 'ship-ada' and attempt = 5")
    assert (before.pending, report(run).pending) == (0, 1)


def test_a_summary_from_another_release_is_not_read(run):
    before = report(run)
    sql(run, "update summaries set version = 'other', body = '{}'")
    assert report(run) == before
