import json
import random
from itertools import pairwise
from statistics import fmean

import pytest
from support import call, forkyard, solution, write_world
from wrapped import canceller

from forkyard import BadInput, ModelSettings, Plan, evaluate
from forkyard.analysis.blame import blame
from forkyard.analysis.collapse import CollapseSearch, Count
from forkyard.rollout.store import read_run
from forkyard.scores.statistics import drop_interval


def sample(finder, values, seed):
    dice, counts = random.Random(seed), {}
    while wanted := finder.wanted(counts):
        point, total = wanted
        passed, failed = counts.get(point, Count())
        passed += sum(dice.random() < values[point] for _ in range(total - passed - failed))
        counts[point] = Count(passed, total - passed)
    return counts


def search(values, seed, hints=()):
    """The step that is named, and the rollouts spent, where the true value of each point is known."""
    finder = CollapseSearch(len(values), hints)
    counts = sample(finder, values, seed)
    point = finder.last_alive(counts)
    return point if point is not None and finder.confirmed(counts, point) else None, sum(
        c.total for c in counts.values()
    )


def test_rollouts_grow_with_the_logarithm_of_the_length():
    costs = []
    for length in (8, 64, 512, 4096):
        steps = [random.Random(seed).randrange(length) for seed in range(100)]
        found = [search([0.7] * (step + 1) + [0.02] * (length - step - 1), seed) for seed, step in enumerate(steps)]
        assert sum(named == step for (named, _), step in zip(found, steps, strict=True)) >= 95
        costs.append(fmean(spent for _, spent in found))
    added = [after - before for before, after in pairwise(costs)]
    assert max(added) < 1.2 * min(added)  # eight times the length always adds as many


@pytest.mark.parametrize(
    ("values", "step"),
    [
        ([0.9] * 6 + [0] * 4 + [0.9] * 3 + [0] * 3, 12),  # bisection alone stops at the dip
        ([0] * 8 + [0.8] * 3 + [0] * 5, 10),
        ([0.8] * 16, 15),
        ([0] * 16, None),
    ],
)
def test_success_may_recover(values, step):
    assert sum(search(values, seed)[0] == step for seed in range(40)) >= 38


def test_a_hint_changes_the_cost_and_not_the_answer():
    costs = {}
    for hints in [(20,), (23,), (), (3,), (60,), (3, 20, 40)]:
        found = [search([0.85] * 21 + [0.02] * 43, seed, hints) for seed in range(200)]
        assert sum(named == 20 for named, _ in found) >= 197
        costs[hints] = fmean(spent for _, spent in found)
    assert costs[20,] < costs[23,] < costs[()] < 25


def test_a_later_hint_finds_a_short_recovery():
    values = [0.9] * 4 + [0] * 9 + [0.9] + [0] * 6
    assert sum(search(values, seed, [3, 13])[0] == 13 for seed in range(100)) >= 85


@pytest.mark.parametrize("values", [[0.8 * (1 - n / 16) for n in range(16)], [0.03] * 16])
def test_without_a_collapse_a_step_is_seldom_named(values):
    assert sum(search(values, seed, [seed % 16])[0] is not None for seed in range(200)) <= 20


@pytest.mark.parametrize("chance", [0.4, 0.6, 0.9])
def test_the_interval_holds_although_sampling_stops_early(chance):
    finder, values, held = CollapseSearch(8, [3]), [chance] * 4 + [0] * 5, []
    for seed in range(300):
        counts = sample(finder, values, seed)
        point = finder.last_alive(counts)
        if point is not None and finder.confirmed(counts, point):
            low, high = drop_interval(counts[point], counts[point + 1])
            held.append(low <= values[point] - values[point + 1] <= high)
    assert len(held) > 285 and fmean(held) > 0.93


def test_the_interval_is_newcombes():
    assert drop_interval((56, 14), (48, 32)) == pytest.approx((0.0524, 0.3339), abs=1e-4)  # his own example


@pytest.fixture
def model(endpoint):
    return ModelSettings(name="openai/m", base_url=endpoint.url, price={"input": 1, "output": 1})


async def test_the_command_names_the_step_and_keeps_the_values(endpoint, model, tmp_path):
    endpoint.respond = canceller(finishes=0)
    await evaluate(Plan(world="orders", model=model, tasks=["cancel-ada"], layers=["reorder"]), tmp_path)
    endpoint.respond = canceller(retries=True)
    stopped = json.loads(forkyard("blame", tmp_path, "--max-cost", "0.004", "--json", status=3).stdout)
    assert stopped["episodes"][0]["step"] is None and 0.004 <= stopped["cost"] < 0.007
    endpoint.respond = canceller()
    [found] = (await blame(tmp_path)).episodes
    assert (found.task, found.attempt, found.step, found.reply, found.after) == ("cancel-ada", 0, 1, "Done.", 0)
    assert "0 new rollouts" in forkyard("blame", tmp_path).stdout
    assert [(value.replies, value.passed) for value in found.values] == [(1, 4)]  # the explained step, and no other
    await blame(tmp_path, rollouts=24)
    with read_run(tmp_path) as store:
        assert sum(store.values("cancel-ada", 0)[1]) == 24


async def test_a_look_up_before_the_explained_write_is_blamed(endpoint, model, tmp_path):
    task, read = {"id": "a", "query": "Add it.", "solution": solution("insert into t values (1, 2)")}, 3

    def respond(request):
        seen = 3 if "page 3" in json.dumps(request["messages"]) else 2
        looks = [call("look", page=page) for page in (0, read, 0, 0)]
        replies = [*looks, call("sql", query=f"insert into t values (1, {seen})"), "Done."]
        return replies[sum(message["role"] == "assistant" for message in request["messages"])]

    tools = '@tool\ndef look(db: Database, page: int):\n    """Read."""\n    return f"page {page}"'
    endpoint.respond, world = respond, write_world(tmp_path / "world", tools=tools, tasks=[task])
    await evaluate(Plan(world=str(world), model=model), tmp_path / "run")
    read = 2
    found = await blame(tmp_path / "run")
    assert found.episodes[0].step == 1 and found.rollouts <= 15
    with read_run(tmp_path / "run") as store:
        assert [one.step for one in store.explained()] == [4]


async def test_the_user_is_replayed_up_to_the_fork(endpoint, model, tmp_path):
    task = {"id": "a", "query": "Add it.", "user": "Row 1.", "solution": solution("insert into t values (1, 2)")}
    value = 3

    def respond(request):
        if request["model"] == "user":
            return f"Row 1, says {random.random()}." if len(request["messages"]) < 6 else "<DONE>"
        replies = ["Which?", call("sql", query=f"insert into t values (1, {value})"), "Done."]
        return replies[sum(message["role"] == "assistant" for message in request["messages"])]

    endpoint.respond, world = respond, write_world(tmp_path / "world", tasks=[task])
    await evaluate(Plan(world=str(world), model=model, user_model={"name": "openai/user"}), tmp_path / "run")
    value = 2
    assert (await blame(tmp_path / "run", rollouts=2)).episodes[0].step == 1


async def test_a_world_that_does_not_replay_or_an_endpoint_that_fails_names_no_step(endpoint, model, tmp_path):
    # In decimal it may look like a time stamp, which a replay is allowed to change.
    tools = 'import time\n@tool\ndef clock(db: Database):\n    """Now."""\n    return hex(time.monotonic_ns())'
    world = write_world(
        tmp_path / "world", tools=tools, tasks=[{"id": "a", "query": "Go.", "solution": [], "says": ["yes"]}]
    )
    endpoint.respond = lambda request: "No." if request["messages"][-1]["role"] == "tool" else call("clock")
    await evaluate(Plan(world=str(world), model=model, retries=0), tmp_path / "run")
    answer, endpoint.respond = endpoint.respond, lambda request: (500, {}, {})
    down = await blame(tmp_path / "run")
    assert not down.complete and down.episodes[0].values == ()
    endpoint.respond = answer
    [found] = (await blame(tmp_path / "run")).episodes
    assert found.step is None and "does not replay" in found.reason
    (world / "policy.md").write_text("Say yes.")
    with pytest.raises(BadInput, match=r"policy\.md: changed"):
        await blame(tmp_path / "run")


async def test_an_agent_that_cannot_resume_is_refused(tmp_path):
    await evaluate(Plan(world="orders", agent="solution", tasks=["cancel-ada"]), tmp_path)
    with pytest.raises(BadInput, match="cannot go on from the middle"):
        await blame(tmp_path)
