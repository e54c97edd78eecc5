import json
from collections import Counter
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import forkyard, write_world

from forkyard import BadInput, Criteria, ModelSettings, Plan, evaluate, probe, select
from forkyard.analysis.difficulty import BandRule, band
from forkyard.analysis.pool import read_pool

BANDS = ["too_hard", "hard", "medium", "easy", "too_easy"]


@pytest.mark.parametrize(("n", "sizes"), [(4, [1, 1, 1, 1, 1]), (8, [1, 3, 1, 3, 1]), (20, [2, 7, 3, 7, 2])])
def test_bands_match_the_published_ones(n, sizes):
    expected = [name for name, size in zip(BANDS, sizes, strict=True) for _ in range(size)]
    assert [band(passed, n - passed) for passed in range(n + 1)] == expected


@given(st.sets(st.sampled_from(BANDS), min_size=1), st.integers(1, 5), *[st.integers(0, 6)] * 3)
def test_a_task_is_settled_exactly_when_no_result_or_error_could_change_it(bands, fewest, passed, failed, left):
    rule = BandRule(bands, fewest)
    futures = [(p, f) for p, f in product(range(left + 1), repeat=2) if p + f <= left]
    assert rule.settled(passed, failed, left) == (len({rule.keeps(passed + p, failed + f) for p, f in futures}) == 1)


@pytest.fixture
def plan(tmp_path, endpoint):
    """Each task's query spells its results in turn: pass, fail or error."""

    def make(tasks, **settings):
        seen = Counter()

        def respond(request):
            seen[query := request["messages"][-1]["content"]] += 1
            results = query.split()[0] if query[0] in "pfe" else "f"
            return {"p": "yes", "f": "no", "e": (500, {}, {})}[results[(seen[query] - 1) % len(results)]]

        endpoint.respond = respond
        tasks = [{"solution": [], "says": ["yes"]} | task for task in tasks]
        model = ModelSettings(name="openai/m", base_url=endpoint.url)
        return Plan(world=str(write_world(tmp_path / "world", tasks=tasks)), model=model, retries=0, **settings)

    return make


def spelt(*results):
    return [{"id": text, "query": text} for text in results]


async def test_the_command_keeps_the_middle_bands_and_sets_errors_aside(plan, tmp_path):
    await evaluate(plan(spelt("f", "pfff", "pf", "pppf", "p", "pppe", "pfee"), k=4), run := tmp_path / "run")
    shown = json.loads(forkyard("select", run, "--out", path := tmp_path / "pool.json", "--json").stdout)
    assert [task["band"] for task in shown["tasks"][:6]] == [*BANDS, "too_easy"]
    assert [task["id"] for task in shown["tasks"] if task["selected"]] == ["pfff", "pf", "pppf"]
    pool = read_pool(path)
    assert (pool.tasks[6].reason, pool.tasks[6].errors, pool.manifest.model) == ("too_few_attempts", 2, "openai/m")
    assert "no task is selected" in forkyard("select", run, "--min-attempts", 9, "--out", path, status=1).stderr
    assert "not a pool" in forkyard("select", run, "--out", run / "run.db", status=2).stderr
    assert read_pool(path) == pool


async def test_evaluation_tasks_are_excluded_by_id_and_by_content(plan, tmp_path):
    tasks = [*spelt("pf 1", "pf 2", "pf 3", "pf 4"), {"id": "twin", "query": "PF  1", "split": "test"}]
    tasks.append({"id": "again", "query": "pf 3"})
    await evaluate(plan(tasks, k=4, split="train"), run := tmp_path / "run")
    other = write_world(tmp_path / "other", tasks=[{"id": "x", "query": "pf 2", "solution": []}])
    (ids := tmp_path / "ids.yaml").write_text("- pf 3")
    pool = await select(run, Criteria(exclude=[str(other), str(ids)]))
    assert [task.reason for task in pool.tasks] == ["evaluation", "excluded", "excluded", None, "excluded"]


async def test_the_gate_drops_what_a_stronger_model_never_passed(plan, tmp_path, endpoint):
    await evaluate(both := plan(spelt("pf 1", "pf 2"), k=4), tmp_path / "run")
    endpoint.respond = lambda request: "yes" if request["messages"][-1]["content"] == "pf 1" else "no"
    await evaluate(both, gate := tmp_path / "gate")
    assert [task.reason for task in (await select(tmp_path / "run", Criteria(gate=str(gate)))).tasks] == [None, "gate"]


async def test_the_holdout_is_seeded_and_stratified(plan, tmp_path):
    tasks = spelt(*(f"{results} {n}" for results in ("pfff", "pppf") for n in range(10)))
    await evaluate(plan(tasks, k=4), run := tmp_path / "run")
    held = [(await select(run, Criteria(holdout=0.2, seed=seed))).side("holdout") for seed in (0, 0, 1)]
    assert held[0] == held[1] != held[2]
    assert Counter(task.band for task in held[2]) == {"hard": 2, "easy": 2}


async def test_probing_gives_the_same_pool_for_fewer_rollouts(plan, tmp_path):
    tasks = spelt("pf", "f", "p", "f" * 19 + "p", "p" * 18 + "ff", "ffffp", "pfe")
    await evaluate(plan(tasks, k=20, concurrency=1), tmp_path / "all")
    whole, early = await select(tmp_path / "all"), await probe(plan(tasks, k=20, concurrency=1), tmp_path / "probe")
    assert [task.selected for task in early.tasks] == [task.selected for task in whole.tasks]
    assert (early.tasks[0].passed, early.tasks[0].failed, early.tasks[0].provisional) == (2, 2, True)
    assert not any(task.provisional for task in whole.tasks)
    assert early.rollouts + early.rollouts_saved == whole.rollouts == 140 > early.rollouts


def test_the_command_probes_a_world(plan, tmp_path, endpoint):
    world, pool = plan(spelt("pf", "f")).world, tmp_path / "pool.json"
    assert "give --model" in forkyard("select", world, status=2).stderr
    done = forkyard("select", world, "--model", "openai/m", "--base-url", endpoint.url, "-k", 20, "--out", pool)
    assert "Selected 1 of 2 tasks" in done.stdout and "by stopping early" in done.stdout
    assert (tmp_path / "pool-probe" / "run.db").exists()


def test_a_newer_pool_is_refused(tmp_path):
    (path := tmp_path / "pool.json").write_text('{"format": 2}')
    with pytest.raises(BadInput, match="format version 2"):
        read_pool(path)
