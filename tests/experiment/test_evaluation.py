import json
import resource
import signal
import sqlite3
import subprocess
import threading
from base64 import b64encode
from itertools import count

import pytest
from support import FORKYARD, call, chat, forkyard, solution, write_world

from forkyard import BadInput, ModelSettings, Plan, evaluate, report
from forkyard.experiment.regrade import regrade
from forkyard.models.prices import Price
from forkyard.rollout.store import read_run, write_run

INSERT = "insert into t (v) values (1)"
DOWN = (500, {}, {})


def tasks(*ids, **extra):
    return [{"id": id, "query": id, "solution": solution(INSERT), **extra} for id in ids]


def played(endpoint):
    """The first message of each attempt that reached the agent's model."""
    return [r["messages"][0]["content"] for r in endpoint.requests if len(r["messages"]) == 1]


def solving(request):
    return call("sql", query=INSERT) if request["messages"][-1]["role"] == "user" else "Done."


@pytest.fixture
def plan(tmp_path, endpoint):
    write_world(tmp_path / "world", tasks=tasks("good", "bad", "down"))
    endpoint.respond = lambda r: {"bad": "No.", "down": DOWN}.get(r["messages"][0]["content"]) or solving(r)
    model = ModelSettings(name="openai/m", base_url=endpoint.url, price=Price(input=1, output=10))
    return Plan(world=str(tmp_path / "world"), model=model, k=2, retries=0)


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


def changed(plan, **fields):
    return plan.model_copy(update=fields)


async def test_a_resume_plays_only_what_erred_or_is_missing(plan, run, endpoint):
    await evaluate(plan, run)
    first = report(run)
    assert (first.passed, first.failed, first.errors, first.complete) == (2, 2, 2, False)
    assert (first.pass_at_1, first.bounds) == (0.5, (2 / 6, 4 / 6))
    endpoint.respond, endpoint.requests[:] = solving, []
    await evaluate(changed(plan, k=3), run)
    assert sorted(played(endpoint)) == ["bad", "down", "down", "down", "good"]
    assert [(task.passed, task.failed) for task in report(run).tasks] == [(3, 0), (1, 2), (3, 0)]
    endpoint.requests.clear()
    await evaluate(changed(plan, k=3), run)
    assert not endpoint.requests


async def test_an_error_is_retried_and_stays_on_the_books(plan, run, endpoint):
    failures = count()
    late = 408, {}, {}  # no outage, which the request would wait out
    endpoint.respond = lambda r: late if r["messages"][-1]["role"] == "tool" and next(failures) < 2 else solving(r)
    await evaluate(changed(plan, tasks=("good",), k=1, retries=1), run)
    result = report(run)
    assert (result.passed, result.errors, result.retried, result.tokens["agent"].input) == (1, 0, 1, 3000)
    assert result.cost == result.cost_per_always == pytest.approx(0.006)


async def test_a_failed_judge_is_asked_again_without_a_new_rollout(plan, run, endpoint, tmp_path):
    write_world(tmp_path / "world", tasks=tasks("good", rubrics=["Polite?"]))
    plan, answers = (
        changed(plan, k=1, judge_model=ModelSettings(name="openai/judge")),
        iter(["Hm", '{"answer": "yes"}']),
    )
    endpoint.respond = lambda request: next(answers) if request["model"] == "judge" else solving(request)
    await evaluate(plan, run)
    assert report(run).errors == 1
    await evaluate(plan, run)
    assert (report(run).passed, played(endpoint), report(run).tokens["judge"].input) == (1, ["good"], 2000)


async def test_a_broken_solution_is_an_error_before_the_model_is_paid(plan, run, endpoint, tmp_path):
    write_world(tmp_path / "world", tasks=[{"id": "a", "query": "q", "solution": solution("select 1", "select no")}])
    await evaluate(changed(plan, retries=2), run)
    assert (report(run).errors, report(run).retried, played(endpoint)) == (2, 0, [])
    assert "fails at step 2, sql" in report(run).tasks[0].error


async def test_the_cost_limit_counts_earlier_episodes(plan, run):
    plan = changed(plan, tasks=("good",), k=10, concurrency=1, max_cost=0.01)
    for _ in range(2):
        await evaluate(plan, run)
        assert (report(run).passed, report(run).pending) == (3, 7)


async def test_a_cost_limit_is_not_pretended_when_tokens_go_unreported(plan, run, endpoint):
    endpoint.respond = lambda _: (200, chat("No.") | {"usage": None}, {})
    with pytest.raises(BadInput, match="does not report its tokens"):
        await evaluate(changed(plan, max_cost=1, concurrency=1), run)
    assert (report(run).failed, report(run).cost) == (1, None)


async def test_a_resume_of_something_else_is_refused_with_the_difference(plan, run, tmp_path):
    await evaluate(plan, run)
    before = report(run)
    write_world(
        tmp_path / "world", tasks=[*tasks("good", says=["x"]), *tasks("bad", "new")], policy="New.", tools="X = 1"
    )
    with pytest.raises(BadInput) as refusal:
        await evaluate(changed(plan, k=1, model=changed(plan.model, name="openai/other", temperature=0.5)), run)
    assert {line.strip() for line in str(refusal.value).splitlines()[1:]} == {
        "model: was openai/m, now openai/other",
        "temperature: was not set, now 0.5",
        "k: was 2, now 1; it can only grow",
        "task good: changed",
        "task down: removed",
        "task new: added",
        "the world's policy.md: changed",
        "the world's tools.py: changed",
    }
    assert report(run) == before


async def test_one_writer_at_a_time_and_no_newer_format(plan, run):
    await evaluate(plan, run)
    with write_run(run), pytest.raises(BadInput, match="another process"):
        await evaluate(plan, run)
    connection = sqlite3.connect(run / "run.db")
    connection.execute("pragma user_version = 99")
    connection.close()
    with pytest.raises(BadInput, match="format version 99"):
        report(run)


async def test_no_secret_is_stored(plan, run, endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hush-key-1")
    endpoint.respond = lambda request: (401, {"error": str(request["headers"])}, {})
    address = endpoint.url.replace("//", "//me:hush-password@") + "?key=hush-query"
    await evaluate(changed(plan, model=changed(plan.model, base_url=address)), run)
    with read_run(run) as store:
        stored = store.manifest.model_dump_json() + "".join(episode.model_dump_json() for episode in store.episodes())
    assert "401" in stored and "hush" not in stored and b64encode(b"me:hush-password").decode() not in stored


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_run_keeps_every_finished_episode(plan, run, endpoint, stop, status):
    stuck, released = threading.Event(), threading.Event()

    def respond(request):
        if len(played(endpoint)) > 3 and not released.is_set():
            stuck.set()
            released.wait(60)
        return solving(request)

    endpoint.respond = respond
    arguments = ["eval", plan.world, "--model", "openai/m", "--base-url", endpoint.url, "-k", "2", "--out", str(run)]
    with subprocess.Popen([*FORKYARD, *arguments, "--concurrency", "1"], stderr=subprocess.PIPE, text=True) as process:
        assert stuck.wait(60)
        assert len(forkyard("export", run).stdout.splitlines()) == 3
        process.send_signal(stop)
        assert "Traceback" not in process.communicate(timeout=60)[1]  # this also waits for the workers to end
    released.set()
    assert (process.returncode, report(run).passed, report(run).pending) == (status, 3, 3)
    assert json.loads(forkyard(*arguments, "--json").stdout)["passed"] == 6
    assert len(played(endpoint)) == 7


def test_a_full_disk_stops_the_run_and_keeps_what_was_finished(run):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))

    arguments = ["eval", "orders", "--agent", "solution", "--out", run]
    stopped = forkyard(*arguments, status=3, preexec_fn=small_disk)
    assert "make room" in stopped.stderr and "Traceback" not in stopped.stderr
    assert 0 < report(run).passed < report(run).planned
    forkyard(*arguments, "--min-pass", 1)


async def test_regrading_applies_new_checks_without_the_model(plan, run, endpoint, tmp_path):
    await evaluate(plan, run)
    endpoint.requests.clear()
    edited = [*tasks("good", says=["sorry"]), *tasks("bad", solution=[], says=["no"]), *tasks("down")]
    write_world(tmp_path / "world", tasks=edited)
    assert [(c.task, c.was, c.now) for c in await regrade(run)][1:3] == [
        ("bad", "fail", "pass"),
        ("good", "pass", "fail"),
    ]
    assert (report(run).errors, report(run).retried, endpoint.requests) == (2, 0, [])
    await evaluate(plan, run)  # the run now belongs to the edited tasks


@pytest.mark.parametrize(
    ("edit", "message"), [({"query": "Other."}, "needs new rollouts"), ({"solution": solution("?")}, "errs")]
)
async def test_a_regrade_that_cannot_be_right_changes_nothing(plan, run, tmp_path, edit, message):
    await evaluate(plan, run)
    before = report(run)
    write_world(tmp_path / "world", tasks=[*tasks("good", says=["sorry"]), *tasks("bad", **edit), *tasks("down")])
    with pytest.raises(BadInput, match=message):
        await regrade(run)
    assert report(run) == before


async def test_regrading_follows_random_keys_and_notices_a_changed_world(plan, run, endpoint, tmp_path, caplog):
    schema = "create table t (id text primary key default (hex(randomblob(8))), v)"
    write_world(
        tmp_path / "world",
        schema,
        "@tool\ndef fill(db, id: str): db.execute('update t set v = 1 where id = ?', [id])",
        tasks("a"),
    )

    def respond(request):
        if len(messages := request["messages"]) == 3:
            return call("fill", id=json.loads(messages[2]["content"])[0]["id"])
        return call("sql", query="insert into t (v) values (0) returning id") if len(messages) == 1 else "Done."

    endpoint.respond = respond
    await evaluate(plan, run)
    assert (await regrade(run), report(run).passed, "other observations" in caplog.text) == ([], 2, False)
    write_world(tmp_path / "world", schema, "@tool\ndef fill(db, id: str): return 'Later.'", tasks("a"))
    assert (len(await regrade(run)), "other observations" in caplog.text) == (2, True)


async def test_regrading_keeps_the_judges_answers_unless_another_is_named(plan, run, endpoint, tmp_path):
    write_world(tmp_path / "world", tasks=tasks("good", rubrics=["Polite?"]))
    endpoint.respond = lambda request: (
        {"kind": '{"answer": "yes"}', "harsh": '{"answer": "no"}'}.get(request["model"]) or solving(request)
    )
    await evaluate(changed(plan, judge_model=ModelSettings(name="openai/kind")), run)
    endpoint.requests.clear()
    assert (await regrade(run), endpoint.requests) == ([], [])
    assert len(await regrade(run, judge=ModelSettings(name="openai/harsh"))) == 2
    assert report(run).models["judge"] == "openai/harsh"
