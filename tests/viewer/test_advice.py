"""The commands that a run's pages give are run."""

import json
import os
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from recordings import tau, write_lines
from support import ROOT, call, forkyard
from wrapped import canceller

from forkyard import ModelSettings, Plan, evaluate, report
from forkyard.experiment.importing import import_run
from forkyard.rollout.store import read_run
from forkyard.scores.causes import Causes, read_causes
from forkyard.viewer.advice import after_episode, after_run
from forkyard.viewer.story import story

RUN, ADA = "my runs/it's one", ["cancel-ada"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def commands(episode=False):
    with read_run(Path(RUN)) as store:
        first = story(store, next(store.episodes()), {})
        advice = after_episode(RUN, store, first) if episode else after_run(RUN, store, Causes())
        return [shlex.split(line)[1:] for _, lines in advice for line in lines.split("\n")]


async def test_an_incomplete_run_is_resumed_with_its_own_settings_and_then_grown(endpoint):
    model = ModelSettings(name="openai/m", base_url=endpoint.url, temperature=0.5, extra_body={"a": "it's"})
    endpoint.respond = lambda request: (500, {}, {}) if "Ada" in str(request) else "Hello."
    await evaluate(Plan(world="orders", model=model, tasks=ADA, seed=3, max_steps=9, retries=0), RUN)
    endpoint.respond = canceller()
    for passed in (1, 8):
        [command] = commands()
        forkyard(*command)
        assert report(RUN).passed == passed
    assert [command[0] for command in commands()] == ["stress"]


async def test_a_command_keeps_the_layers_the_price_and_the_limit_of_cost(endpoint):
    endpoint.respond = canceller(finishes=0)
    model = ModelSettings(name="openai/m", base_url=endpoint.url, price={"input": 1, "output": 2, "cache_written": 3})
    layers = [{"note": {"text": "Be brave."}}]
    await evaluate(Plan(world="orders", model=model, tasks=ADA, layers=layers, max_cost=7, concurrency=3), RUN)
    *_, play, compare = commands()
    forkyard(*play)
    [pairing] = json.loads(forkyard(*compare, "--json").stdout)["comparisons"]
    assert pairing["setup"] == [] and report(f"{RUN}-after").cost == report(RUN).cost > 0
    with read_run(Path(f"{RUN}-after")) as store:
        assert (store.manifest.plan.max_cost, store.manifest.plan.concurrency) == (7, 3)


def test_an_applications_commands_work_from_another_folder_and_more_than_once(tmp_path, endpoint):
    home = runpy.run_path(ROOT / "tests/agents/application/test_application.py")["write"](tmp_path / "my shop")
    endpoint.respond = lambda request: "Done." if len(request["messages"]) > 2 else call("cancel", id=8)
    model = "--model", "openai/m", "--base-url", endpoint.url
    forkyard("eval", ".", "--agent", "app:shop:reply", *model, "--out", tmp_path / RUN, cwd=home)
    assert f"played from {home}" in forkyard("blame", RUN, status=2).stderr

    def follow(expected):
        with read_run(Path(RUN)) as store:
            script = "\n".join(lines for _, lines in after_run(RUN, store, read_causes(store)))
        assert [line.partition("&& forkyard ")[2].split()[0] for line in script.split("\n")] == expected
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        subprocess.run(["sh", "-ec", script], check=True, env=os.environ | {"PATH": path}, capture_output=True)

    follow(["explain", "eval", "compare"])
    assert [cause.repaired for cause in report(RUN).causes] == [1]
    with (home / "shop.py").open("a") as code:
        code.write("\n# edited\n")
    follow(["eval", "compare"])
    assert report(f"{RUN}-after").failed == report(f"{RUN}-after-2").failed == 1


async def test_a_run_without_layers_is_refused_as_a_layer():
    await evaluate(Plan(world="orders", agent="idle", tasks=ADA), RUN)
    assert "without layers" in forkyard("eval", "orders", "--agent", "idle", "--layer", RUN, status=2).stderr


@pytest.mark.parametrize(
    ("agent", "expected"), [("idle", ["explain", "eval"]), ("erratic", ["explain", "blame", "eval"])]
)
async def test_a_script_is_not_improved_and_is_blamed_only_if_it_can_resume(agent, expected):
    await evaluate(Plan(world="orders", agent=agent, tasks=ADA, max_steps=1), RUN)
    *now, later = found = commands(episode=True)
    assert [command[0] for command in found] == expected and later == [
        "eval",
        "orders",
        "--model",
        "MODEL",
        "--max-steps",
        "1",
    ]
    for command in now:
        forkyard(*command)
    assert commands(episode=True) == [later]


async def test_an_import_is_not_blamed_or_resumed_and_asks_for_a_model(tmp_path):
    write_lines(file := tmp_path / "talk.jsonl", tau(["Cancel it.", "No."], reward=0))
    await import_run([file], Plan(world="orders"), Path(RUN), print)
    found = commands(episode=True)
    assert [command[0] for command in found] == ["explain", "improve", "eval", "compare"]
    assert found[1] == ["improve", "orders", "--model", "MODEL"] and RUN not in found[2]
    assert found[2][:6] == ["eval", "orders", "--model", "MODEL", "--task", report(RUN).tasks[0].id]
