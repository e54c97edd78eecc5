import json
import re
from importlib.metadata import EntryPoint, EntryPoints
from pathlib import Path

import pytest
from aligning import follower, shop
from pydantic import BaseModel
from support import forkyard

from forkyard import BadInput, Change, ModelSettings, Plan, read_layers
from forkyard.experiment.designer import Unreadable
from forkyard.experiment.opening import open_experiment
from forkyard.improve import improver
from forkyard.improve.loop import improve

MANUAL = Path(__file__).parents[2] / "docs/improving.md"


@pytest.fixture
def plan(endpoint, tmp_path):
    endpoint.respond = follower
    return Plan(world=shop(tmp_path / "world"), model=ModelSettings(name="openai/m", base_url=endpoint.url))


def test_the_same_command_writes_the_same_change_whatever_the_order_of_sets(plan, tmp_path):
    command = "improve", plan.world, "--model", "openai/m", "--base-url", plan.model.base_url, "-k", 1, "--json"
    results = [
        json.loads(forkyard(*command, "--out", tmp_path / seed, env={"PYTHONHASHSEED": seed}).stdout) for seed in "12"
    ]
    assert (tmp_path / "1/change.yaml").read_text() == (tmp_path / "2/change.yaml").read_text()
    assert results[0] | {"file": None} == results[1] | {"file": None}
    steps = {step["method"]: (step["kept"], step["reason"]) for step in results[0]["steps"]}
    assert steps == {"interface": (True, None), "skills": (False, "it does not apply")}
    assert results[0]["after"] > results[0]["before"]
    assert [list(layer) for layer in read_layers(tmp_path / "1/change.yaml")] == [["interface"]]


async def test_the_manuals_method_is_found_by_its_entry_point_and_gated(plan, tmp_path, monkeypatch):
    (tmp_path / "reminder.py").write_text(re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.S)[1])
    monkeypatch.syspath_prepend(tmp_path)
    installed = EntryPoints([EntryPoint("reminder", "reminder:Reminder", improver.GROUP)])
    monkeypatch.setattr(improver, "entry_points", lambda group: installed)
    result = await improve(plan, tmp_path / "out")
    [step] = result.steps
    assert (step.method, step.reason, result.file) == ("reminder", "its gain is within chance", None)
    with pytest.raises(BadInput, match="did you mean 'reminder'"):
        await improve(plan, tmp_path / "out", ["remindr"])


async def test_the_gate_rejects_instructions_that_hold_a_tasks_answer(endpoint, tmp_path):
    model = ModelSettings(name="openai/m", base_url=endpoint.url)
    async with open_experiment(Plan(world="orders", split="train", model=model), tmp_path) as experiment:
        secrets = await experiment.secrets()
        tasks = [t for t in experiment.splits.validation if set(secrets.answers[t.id].secrets) - secrets.common][:3]
        experiment.splits = experiment.splits._replace(validation=tasks)
        secret = min(set(secrets.answers[tasks[0].id].secrets) - secrets.common)
        leaking, harmless = (Change(layers=({"note": {"text": text}},)) for text in (f"Try {secret}.", "Be careful."))
        assert [(await experiment.validate(change)).fault for change in (leaking, harmless)] == ["leak", "no_gain"]


class Count(BaseModel):
    count: int


async def test_the_designer_is_asked_again_once_and_never_paid_twice(plan, endpoint, tmp_path):
    endpoint.respond = lambda request: '{"count": 3}' if "count is missing" in str(request) else "{}"
    for _ in range(2):
        async with open_experiment(plan, tmp_path / "out") as experiment:
            await experiment.add_designer(plan.model)
            assert await experiment.ask("How many?", Count) == Count(count=3)
    assert len(endpoint.requests) == 2
    endpoint.respond = lambda request: "Several."
    async with open_experiment(plan, tmp_path / "other") as experiment:
        await experiment.add_designer(plan.model)
        with pytest.raises(Unreadable, match="not a JSON object"):
            await experiment.ask("How many?", Count)
