import json

import pytest
from support import call, forkyard, solution, write_world
from wrapped import canceller

from forkyard import BadInput, ModelSettings, Plan, open_world
from forkyard.agents.builtin import IdleAgent
from forkyard.analysis.stress import stress
from forkyard.experiment.fairness import find_answer, solve
from forkyard.layers.files import open_layers
from forkyard.reporting import probing
from forkyard.reporting.markdown import to_markdown
from forkyard.rollout.config import RolloutConfig

TASKS = [f"cancel-{name}" for name in ("ada", "alan", "amy", "anna", "beth", "bob", "chris", "clara")]


@pytest.mark.slow
def test_the_table_names_what_the_agent_is_fragile_to(endpoint, tmp_path):
    endpoint.respond = canceller()
    chosen = [f"--task={id}" for id in TASKS] + [f"--only={name}" for name in ("outages", "confirm", "reorder", "user")]
    command = (
        "stress",
        "orders",
        "--model",
        "openai/m",
        "--base-url",
        endpoint.url,
        "-k",
        "2",
        "--out",
        tmp_path,
        *chosen,
    )
    result = json.loads(forkyard(*command, "--json").stdout)
    rows = {(row["disturbance"], row["strength"]): row for row in result["rows"]}
    assert result["pass_at_1"] == 1 and result["skipped"] == {"user": "it needs --user-model"}
    assert rows["confirm", "writes"]["change"] == -1 and rows["outages", "50%"]["fragile"]
    assert not rows["reorder", "all"]["fragile"] and {row["unavoidable"] for row in rows.values()} == {0}
    asked = len(endpoint.requests)
    assert "It does not retry" in forkyard(*command).stdout and len(endpoint.requests) == asked


async def test_loss_that_the_solution_suffers_too_is_no_fragility(endpoint, tmp_path):
    endpoint.respond = canceller()
    plan = Plan(world="orders", model=ModelSettings(name="openai/m", base_url=endpoint.url), tasks=TASKS, max_steps=2)
    [row] = (await stress(plan, tmp_path, ["confirm"])).rows
    assert (row.change, row.unavoidable, row.fragile) == (-1, 1, False)


async def test_fragility_that_the_interval_does_not_show_has_its_reason(endpoint, tmp_path):
    endpoint.respond = canceller()
    plan = Plan(world="orders", model=ModelSettings(name="openai/m", base_url=endpoint.url), tasks=TASKS[:1], k=8)
    result = await stress(plan, tmp_path, ["confirm"])
    assert result.rows[0].fragile and result.rows[0].interval[1] > 0
    assert "On these tasks, under confirm writes, " in to_markdown(probing.stress(result, tmp_path))


async def test_one_cost_limit_holds_for_all_runs(endpoint, tmp_path):
    endpoint.respond = canceller()
    model = ModelSettings(name="openai/m", base_url=endpoint.url, price={"input": 1, "output": 1})
    plan = Plan(world="orders", model=model, tasks=TASKS, max_cost=0.06, concurrency=1)
    for _again in range(2):
        assert not (await stress(plan, tmp_path)).complete
        assert 0.06 <= (len(endpoint.requests) - 1) * 0.0011 < 0.065
    with pytest.raises(BadInput, match="did you mean 'outages'"):
        await stress(plan, tmp_path, ["outage"])


@pytest.mark.parametrize(
    ("specs", "outcome"),
    [
        ([{"faults": 0.5}, {"delay": {"steps": 3}}, "confirm", {"noise": 3}], "pass"),
        (["delay", {"faults": {"rate": 0.5, "kinds": ["outage"]}}], "pass"),
        ([{"setup": [{"tool": "find", "arguments": {"name": "Ada"}}]}], "pass"),
        ([{"terse": {"characters": 7}}], "fail"),
        ([{"no_hints": {"phrases": ["445"]}}], "fail"),
        ([{"budget": 1}], "fail"),
        ([{"read_only": "cancel"}], "fail"),
    ],
)
async def test_the_faultless_agent_gets_round_obstacles_and_uses_no_hidden_fact(specs, outcome):
    async with open_world("orders") as world, open_layers(specs) as layers:
        answer, config = (
            await find_answer(world, task := world.tasks[0]),
            RolloutConfig(IdleAgent(), layers=layers, max_steps=200),
        )
        assert {(await solve(world, task, n, config, answer)).outcome for n in range(5)} == {outcome}


async def test_a_solution_that_skips_its_look_up_sets_no_budget(endpoint, tmp_path):
    tasks = [{"id": "a", "query": "Add a row.", "solution": solution(insert := "insert into t values (71, 72)")}]
    replies = [call("sql", query="select 1"), call("sql", query=insert), "Done."]
    endpoint.respond = lambda request: replies[sum(m["role"] == "tool" for m in request["messages"])]
    model = ModelSettings(name="openai/m", base_url=endpoint.url)
    plan = Plan(world=str(write_world(tmp_path / "world", tasks=tasks)), model=model)
    assert [row.pass_at_1 for row in (await stress(plan, tmp_path / "out", ["budget"])).rows] == [1, 1]
