import json
import re
from importlib.metadata import EntryPoint, EntryPoints
from pathlib import Path

import pytest
from aligning import follower, shop
from pydantic import BaseModel
from support import forkyard, write_world

from forkyard import BadInput, Change, Improver, ModelSettings, Plan, read_layers
from forkyard.experiment.designer import Unreadable
from forkyard.experiment.opening import open_experiment
from forkyard.improve import improver, loop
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
    assert json.dumps(results[0]).replace(str(tmp_path / "1"), str(tmp_path / "2")) == json.dumps(results[1])
    steps = {step["method"]: (step["kept"], step["reason"]) for step in results[0]["steps"]}
    assert (steps["interface"], steps["skills"]) == ((True, None), (False, "it needs --designer-model"))
    assert results[0]["after"] > results[0]["before"]
    assert [list(layer) for layer in read_layers(tmp_path / "1/change.yaml")] == [["interface"]]


async def test_the_manuals_method_is_found_by_its_entry_point_and_gated(plan, tmp_path, monkeypatch):
    (tmp_path / "reminder.py").write_text(re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.S)[1])
    monkeypatch.syspath_prepend(tmp_path)
    installed = EntryPoints([EntryPoint("reminder", "reminder:Reminder", improver.GROUP)])
    monkeypatch.setattr(improver, "entry_points", lambda group: installed)
    result = await improve(plan, tmp_path / "out")
    [step] = result.steps
    assert (step.method, step.kept, step.candidates, step.rollouts) == ("reminder", False, 1, 0) and step.probes
    assert (read_layers(result.file), result.after, result.improved) == ((), result.before, False)
    with pytest.raises(BadInput, match="did you mean 'reminder'"):
        await improve(plan, tmp_path / "out", ["remindr"])


async def test_the_gate_rejects_instructions_that_hold_a_tasks_answer(endpoint, tmp_path):
    tasks = [
        {"id": f"t{n}", "query": f"Task {'x' * n}", "solution": [], "says": [f"code-{n}", f"{n + 10}"]}
        for n in range(8)
    ]
    world, model = write_world(tmp_path / "world", tasks=tasks), ModelSettings(name="openai/m", base_url=endpoint.url)
    async with open_experiment(Plan(world=str(world), model=model), tmp_path / "out") as experiment:
        code, number = experiment.splits.validation[0].says
        notes = [
            Change(layers=({"note": {"text": text}},)) for text in (f"Try {code}.", f"Use {number} calls at most.")
        ]
        assert [(await experiment.validate(change)).fault for change in notes] == ["leak", "no_gain"]
        few, more = [await experiment.run_split("learning", notes[1], experiment.splits.train[:n]) for n in (1, 3)]
        assert [len(list(experiment.episodes(run))) for run in (few, more)] == [1, 3]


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


class Noting(Improver):
    """Proposes one note, after trying it on a few tasks."""

    def __init__(self, text, rollouts):
        self.text, self.rollouts = text, rollouts

    def estimate(self, experiment, evidence):
        return self.rollouts

    async def propose(self, experiment, evidence):
        change = Change(layers=({"note": {"text": self.text}},))
        await experiment.validate(change, experiment.splits.validation[:3])
        yield change


async def test_methods_go_cheapest_first_and_build_on_what_was_kept(endpoint, tmp_path, monkeypatch):
    tasks = [{"id": f"t{n}", "query": f"{'AB'[n % 2]} {n}", "solution": [], "says": ["ready"]} for n in range(40)]
    tasks = [task | {"split": "test"} if n >= 30 else task for n, task in enumerate(tasks)]
    endpoint.respond = lambda r: "ready" if f"Do {r['messages'][-1]['content'][0]}" in str(r) else "no"
    methods = {"dear": Noting("Do B.", 9), "useless": Noting("Do C.", 5), "cheap": Noting("Do A.", 1)}
    methods["broken"] = Noting(None, 7)
    monkeypatch.setattr(loop, "load_improvers", lambda names: methods)
    model = ModelSettings(name="openai/m", base_url=endpoint.url)
    result = await improve(Plan(world=str(write_world(tmp_path / "world", tasks=tasks)), model=model), tmp_path / "out")
    kept = [(step.method, step.kept) for step in result.steps]
    assert kept == [("cheap", True), ("useless", False), ("broken", False), ("dear", True)]
    assert result.steps[2].reason.startswith("it failed") and not result.complete
    assert (result.before, result.after, result.improved) == (0, 1, True)
    assert [layer["note"]["text"] for layer in read_layers(result.file)] == ["Do A.", "Do B."]
