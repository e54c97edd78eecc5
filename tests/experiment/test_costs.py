import json

import pytest
from support import call, forkyard, solution, write_world

from forkyard import BadInput, ModelSettings, Plan, evaluate, report
from forkyard.core.messages import Message, Usage
from forkyard.experiment.budget import Budget
from forkyard.experiment.designer import Designer
from forkyard.experiment.evaluation import dry_run
from forkyard.models.price_list import listed_cost
from forkyard.models.prices import Price
from forkyard.models.registry import Models
from forkyard.reporting import reports
from forkyard.rollout.store import write_run

INSERT = "insert into t (v) values (1)"
REQUEST = 0.0035  # the endpoint's 1,000 tokens in and 100 out, on gpt-4o


def tasks(count, **extra):
    return [{"id": f"t{n}", "query": "Add a row.", "solution": solution(INSERT), **extra} for n in range(count)]


@pytest.fixture
def plan(tmp_path, endpoint):
    def respond(request):
        if request["model"] == "qwen3":
            return "<DONE>"
        return call("sql", query=INSERT) if request["messages"][-1]["role"] == "user" else "Done."

    endpoint.respond = respond
    write_world(tmp_path / "world", tasks=tasks(2))
    model = ModelSettings(name="openai/gpt-4o", base_url=endpoint.url)
    return Plan(world=str(tmp_path / "world"), model=model, k=5, concurrency=1, retries=0)


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


def changed(plan, **fields):
    return plan.model_copy(update=fields)


async def test_cost_and_its_limit_need_no_price(plan, run):
    await evaluate(changed(plan, max_cost=0.02), run)
    result = report(run)
    assert (result.passed, result.cost) == (3, pytest.approx(6 * REQUEST))
    assert "$0.0210 at list prices" in repr(reports.report(result))
    given = report(run, {"agent": Price(input=1, output=0)})
    assert (given.cost, given.list_priced) == (pytest.approx(0.006), ())


async def test_a_stored_cost_is_kept_and_a_total_without_one_is_not_taken_for_a_long_prompt(plan, run):
    plan = changed(plan, k=1)
    await evaluate(plan, run)
    with write_run(run) as store:
        for task, dollars in [("t0", 7.0), ("t1", None)]:
            usage = {"agent": Usage(input=1_000_000, dollars=dollars)}
            store.put(store.get(task, 0).model_copy(update={"usage": usage}))
        model = plan.model.model_copy(update={"name": "anthropic/claude-sonnet-4-5"})
        store.set_manifest(store.manifest.model_copy(update={"plan": changed(plan, model=model)}))
    assert listed_cost(model, Usage(input=1_000_000)) == 6
    assert report(run).cost == pytest.approx(7 + 3, abs=0.05)  # the two tries that these replaced count too


async def test_a_user_on_ones_own_server_leaves_the_agents_cost_known(plan, run, tmp_path):
    write_world(tmp_path / "world", tasks=tasks(1, user="You want a row."))
    plan = changed(plan, k=1, user_model=ModelSettings(name="openai/qwen3"))
    with pytest.raises(BadInput, match=r"needs a price for openai/qwen3.*--user-price"):
        await evaluate(changed(plan, max_cost=1), run)
    await evaluate(plan, run)
    result = report(run)
    assert (result.cost, result.costs["user"]) == (pytest.approx(2 * REQUEST), None)
    assert "agent $0.0070, user not priced" in repr(reports.report(result))


@pytest.mark.parametrize(
    ("judge", "known"),
    [("hf/a/b", True), ("ollama/qwen3", True), ("ollama/qwen3:480b-cloud", False), ("azure/my-deployment", False)],
)
async def test_only_a_local_judge_may_lack_a_price(plan, run, tmp_path, judge, known):
    write_world(tmp_path / "world", tasks=tasks(1, rubrics=["Polite?"]))
    plan, used = changed(plan, judge_model=ModelSettings(name=judge)), Usage(input=1000, output=100)
    assert plan.cost({"agent": used, "judge": used}) == (pytest.approx(REQUEST) if known else None)
    assert ((await dry_run(plan, run))[1].dollars is not None) == known
    if not known:
        with pytest.raises(BadInput, match="--judge-price"):
            await dry_run(changed(plan, max_cost=1), run)


async def test_the_designer_is_paid_at_its_list_price(plan, tmp_path):
    unlisted, question = plan.model.model_copy(update={"name": "openai/qwen3"}), [Message(role="user", content="?")]
    async with Models(0) as models:
        await Designer(plan.model, models, tmp_path, first := Budget(1)).reply(question)
        Designer(plan.model, models, tmp_path, resumed := Budget(1))
        with pytest.raises(BadInput, match="--designer-price"):
            Designer(unlisted, models, tmp_path, Budget(1))
    assert first.cost(plan) == resumed.cost(plan) == pytest.approx(REQUEST)


async def test_an_estimate_follows_the_prompts_the_results_and_the_attempts(plan, run, tmp_path, endpoint):
    async def tokens(**changes):
        low, high = (await dry_run(changed(plan, **changes), run))[1].tokens["agent"]
        assert 0 < low.dollars < high.dollars
        return low.input

    plain = await tokens()
    assert await tokens(k=10) == 2 * plain and await tokens(agent="self-consistency") == 3 * plain
    write_world(tmp_path / "world", tasks=tasks(2), policy="word " * 1000)
    assert 900 < (await tokens() - plain) / 20 < 1300  # in each of two requests of ten attempts
    write_world(tmp_path / "world", tasks=tasks(2, solution=solution("select hex(zeroblob(5000))")), policy="")
    assert 2000 < (await tokens() - plain) / 10 < 5000
    assert not endpoint.requests and not run.exists()


async def test_an_estimate_is_for_the_attempts_that_are_left(plan, run):
    await evaluate(changed(plan, max_cost=0.02), run)
    estimate = (await dry_run(plan, run))[1]
    low, high = estimate.dollars
    assert (estimate.basis, estimate.attempts) == ("episodes", 7)
    assert low < high and (low * high) ** 0.5 == pytest.approx(14 * REQUEST, rel=0.001)
    await evaluate(plan, run)
    assert (await dry_run(plan, run))[1].attempts == 0


async def test_an_agent_whose_prompts_are_unknown_gets_no_made_up_figure(plan, run, tmp_path):
    (file := tmp_path / "own_loop.py").write_text("class Own:\n    async def run(self, env, model, prefix): ...\n")
    estimate = (await dry_run(changed(plan, agent=f"python:{file}:Own"), run))[1]
    assert estimate.dollars is None and "Play a few attempts" in estimate.notes[0]


def test_the_command_gives_the_estimate(plan):
    shown = forkyard("eval", plan.world, "--model", "openai/m", "--price", "0,1000000", "--dry-run", "--json")
    estimate = json.loads(shown.stdout)["estimate"]
    assert estimate["dollars"] == [end["output"] for end in estimate["tokens"]["agent"]]
