"""A run's attempts on more processes than its own."""

import asyncio
from contextlib import asynccontextmanager
from itertools import count

import psutil
import pytest
from support import write_world

from forkyard import Plan
from forkyard.experiment import spreading
from forkyard.experiment.opening import open_experiment

# Each process of a run has workers in a session of their own.
TOOLS = """
import os, pathlib, time

@tool
def book(db: Database):
    db.execute("insert into t (v) values (1)")
    while pathlib.Path("wait").exists():
        pathlib.Path(f"waiting in {os.getsid(0)}").touch()
        time.sleep(0.01)
    return os.getsid(0)
"""
TASKS = [{"id": f"t{n}", "query": "Book.", "solution": [{"tool": "book"}]} for n in range(3)]


@pytest.fixture
def world(tmp_path, monkeypatch):
    for name, value in {"_INTERVAL": 0, "_BUSY": 0, "_WORTHWHILE": 0, "_cores": lambda: 2}.items():
        monkeypatch.setattr(spreading, name, value)
    return write_world(tmp_path / "world", tools=TOOLS, tasks=TASKS)


@asynccontextmanager
async def spread_run(world):
    plan = Plan(world=world, agent="solution", k=100_000)
    async with (
        open_experiment(plan, world.with_name("run"), one_run=True) as experiment,
        experiment.open_run() as run,
        spreading.open_spreading_runner(run, 0) as run.runner,
    ):
        yield run


def players():
    return [one for one in psutil.Process().children() if "forkyard.experiment.player" in str(one.as_dict(["cmdline"]))]


def without_session(episode):
    return episode.model_dump_json(exclude={"attempt", "seconds"}).replace(episode.steps[0].observation.text, "")


async def test_another_process_plays_alike_and_its_death_loses_nothing(world):
    numbers = count()
    async with spread_run(world) as run, asyncio.timeout(120):
        assert spreading.may_spread(run)

        def batch():
            return asyncio.gather(*(run.attempt(run.tasks[0], next(numbers)) for _ in range(12)))

        episodes = []
        while len({episode.steps[0].observation.text for episode in episodes}) < 2:
            await asyncio.sleep(0.05)
            episodes = await batch()
        assert len(set(map(without_session, episodes))) == 1

        (world / "wait").touch()
        under_way = batch()
        while len(list(world.glob("waiting in *"))) < 2:
            await asyncio.sleep(0.01)
        (player,) = players()
        its_own = player.children(recursive=True)
        player.kill()
        (world / "wait").unlink()
        await under_way
        assert run.store.outcomes("t0") == dict.fromkeys(range(next(numbers)), "pass")
        assert not list(run.store.retried())
        assert run.store.baselines() == {"t0": False}
    assert not players()
    assert all(one.status() == psutil.STATUS_ZOMBIE for one in psutil.wait_procs(its_own, timeout=5)[1])


async def test_a_process_that_finds_the_world_changed_plays_nothing(world):
    async with spread_run(world) as run, asyncio.timeout(120):
        first = await run.attempt(run.tasks[0], 0)
        (world / "policy.md").write_text("Another policy.")
        await run.attempt(run.tasks[0], 1)
        await asyncio.wait(run.runner.processes)
        episodes = await asyncio.gather(*(run.attempt(run.tasks[0], number) for number in range(2, 14)))
        assert {episode.steps[0].observation.text for episode in episodes} == {first.steps[0].observation.text}
        assert len(run.runner.processes) == 1


async def test_the_users_own_agent_stays_in_one_process(world):
    plan = Plan(world=world, agent=lambda session: "Done.")
    async with open_experiment(plan, world.with_name("run"), one_run=True) as experiment, experiment.open_run() as run:
        assert not spreading.may_spread(run)
