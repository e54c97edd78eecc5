"""Against a checkout of microsoft/thinkingbox-data, and verdicts that ThinkingBox itself gave."""

import json
import os
from pathlib import Path

import pytest
from support import call, forkyard

from forkyard import open_world
from forkyard.core.episodes import Check, Reply
from forkyard.rollout.schedule import each

DATA, VERDICTS = os.environ.get("FORKYARD_THINKINGBOX_DATA"), os.environ.get("FORKYARD_THINKINGBOX_VERDICTS")
WORLD, EMBEDDED = f"thinkingbox:{DATA}", {"search": "embedded"}
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not DATA, reason="FORKYARD_THINKINGBOX_DATA does not name a checkout of thinkingbox-data"),
]


class Agreeable:
    def __init__(self):
        self.asked = 0

    async def ask(self, question, text):
        self.asked += 1
        return Check(kind="rubric", subject=question, passed=True)


@pytest.mark.skipif(not VERDICTS, reason="FORKYARD_THINKINGBOX_VERDICTS does not name a file of ThinkingBox's verdicts")
async def test_every_recorded_sequence_gets_thinkingboxs_verdict():
    recorded = [json.loads(line) for line in Path(VERDICTS).read_text().splitlines()]
    ours, theirs = {}, {}
    async with open_world(WORLD, EMBEDDED) as world:
        tasks = {task.id: task for task in world.tasks}

        async def one(row):
            async with world.open(tasks[row["uid"]], 0) as attempt:
                for made in row["calls"]:
                    await attempt.step(call(made["name"], **made["arguments"]))
                await attempt.step(Reply(text=row["final_reply"]))
                verdict = await attempt.grade([], judge := Agreeable())
                [effects] = map(json.loads, (await attempt.session.effects()).values())
            key, passed = (row["uid"], row["variant"]), row["verdict"] == "pass"
            ours[key] = verdict.passed, judge.asked, effects["result_db_hash"], bool(verdict.differences)
            theirs[key] = passed, row["judge_questions"], row["result_db_hash"], not passed

        await each(recorded, one, 4)
    assert len(ours) == len(recorded) > 0
    assert ours == theirs


async def test_the_bench_is_the_default_and_is_kept_from_training():
    async with open_world(WORLD, EMBEDDED) as world:
        bench = [task for task in world.tasks if task.split == world.traits.default_split]
        assert len(bench) == 507
        assert all(task.evaluation_only for task in bench)
        assert not {task.query for task in bench} & {task.query for task in world.tasks if not task.evaluation_only}
        assert sum(task.needs_judge for task in bench) == 30
        assert not world.problems


def test_the_development_tasks_run(endpoint, tmp_path):
    endpoint.respond = lambda request: "I cannot help. <DONE>" if "tools" in request else '{"answer": "yes"}'
    options = ["--model", "openai/m", "--base-url", endpoint.url, "--split", "dev", "--out", tmp_path / "run"]
    report = json.loads(forkyard("eval", WORLD, "-o", "search=embedded", *options, "--json").stdout)
    assert (report["passed"] + report["failed"], report["errors"]) == (39, 0)


def test_check_names_the_task_that_an_idle_agent_passes():
    report = json.loads(forkyard("check", WORLD, "-o", "search=embedded", "--json", status=1).stdout)
    [problem] = report["problems"]
    assert problem["task"].endswith(":test_he_017")
    assert "idle agent passes" in problem["message"]


async def test_the_story_clock_brings_expired_warranties_back():
    async def answers(clock):
        found = {}
        async with open_world(WORLD, EMBEDDED | {"clock": clock}) as world:
            for task in world.tasks:
                if "sandbox_external_retail" not in task.tags:
                    continue
                patch = json.loads(task.script.test.init)["sandbox_external_retail"]["data_patch"]
                for contract in next((rows for table, rows in patch.items() if "warranty_contracts" in table), []):
                    async with world.open(task, 0) as attempt:
                        [name] = [tool.name for tool in attempt.briefing.tools if "check_warranty" in tool.name]
                        seen = await attempt.step(call(name, order_id=contract["order_id"], sku=contract["sku"]))
                        found[task.id, contract["id"]] = seen.text
        return found

    story, later = await answers("story"), await answers("2026-12-25")
    assert len({task for (task, contract), text in story.items() if text != later[task, contract]}) == 19
