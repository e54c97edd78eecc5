import json
from xml.etree import ElementTree

import pytest
from starlette.testclient import TestClient
from support import forkyard

from forkyard import BadInput, ModelSettings, Plan, compare, report
from forkyard.core.episodes import Check, Difference, Episode, Failure, Verdict
from forkyard.core.messages import Usage
from forkyard.core.tasks import Task
from forkyard.models.prices import Price
from forkyard.reporting import comparing, junit, reports
from forkyard.reporting.markdown import to_markdown
from forkyard.rollout.manifest import Manifest, TaskEntry
from forkyard.rollout.store import write_run
from forkyard.scores.comparison import pairing_of
from forkyard.viewer.app import application
from forkyard.viewer.file import to_html
from forkyard.viewer.folders import Folders

ENDS = {
    "P": {"verdict": Verdict()},
    "F": {"verdict": Verdict(differences=[Difference(kind="extra", table="t")] * 2)},
    "U": {"verdict": Verdict(checks=[Check(kind="never", subject="wipe", passed=False)])},
    "E": {"error": Failure(message="down")},
}


@pytest.fixture
def stored(tmp_path):
    """A run from a letter for each attempt: pass, fail, unsafe, error or `-` for not played."""

    def stored(name, *outcomes, query="q", **plan):
        plan = Plan(world="w", model=ModelSettings(name="openai/m"), k=len(outcomes[0]), **plan)
        tasks = [
            Task(id=f"t{n}", query=query if n == 0 else "q", tags=["odd" if n % 2 else "even"])
            for n in range(len(outcomes))
        ]
        with write_run(tmp_path / name) as store:
            store.set_manifest(Manifest(package="0", plan=plan, tasks=map(TaskEntry.of, tasks), world={}, prompts={}))
            for task, letters in zip(tasks, outcomes, strict=True):
                for attempt, letter in enumerate(letters.rstrip("-")):
                    usage = {"agent": Usage(input=1_000_000, cached=500_000, output=100_000)}
                    store.put(Episode(task=task.id, attempt=attempt, ended_by="agent", usage=usage, **ENDS[letter]))
        return tmp_path / name

    return stored


def test_the_figures_of_a_run(stored):
    result = report(stored("a", "PPFU", "PPPP"), {"agent": Price(input=2, output=10, cached=1)})
    assert result.pass_hat_k == pytest.approx({1: 0.75, 2: (1 / 6 + 1) / 2, 3: 0.5, 4: 0.5})
    assert result.pass_at_k == pytest.approx({1: 0.75, 2: (5 / 6 + 1) / 2, 3: 1, 4: 1})
    assert (result.always, result.unsafe, result.complete, result.bounds) == (1, 1, True, (0.75, 0.75))
    assert {tag: group.pass_at_1 for tag, group in result.by_tag.items()} == {"even": 0.5, "odd": 1}
    assert [(d.kind, d.table, d.attempts) for d in result.differences] == [("extra", "t", 1)]
    assert result.cost == result.cost_per_always == pytest.approx(20)


def test_errors_are_neither_failures_nor_hidden(stored):
    result = report(stored("a", "PEE-"))
    assert (result.pass_at_1, result.bounds, result.complete, result.always) == (1, (0.25, 1), False, 0)
    assert (result.errors, result.pending, result.pass_hat_k[2], result.cost) == (2, 1, None, None)
    assert (report(stored("b", "EE")).pass_at_1, report(stored("c", "--")).interval) == (None, None)


def test_a_comparison_is_paired_by_task(stored):
    baseline = stored("a", "PP", "PF", "FF", "PP", "PP")
    result = compare(baseline, stored("b", "FF", "PP", "FF", "EE", "PF", query="edited"), baseline)
    first, second = result.comparisons
    assert ([t.id for t in first.better], [t.id for t in first.worse], first.left_out) == (["t1"], ["t4"], ("t0", "t3"))
    assert (first.change, first.by_tag["even"].change, result.complete) == (0, -0.25, False)
    assert (second.change, second.tasks, result.regression) == (0, 5, False)


STEADY, BROKEN = ["PPPP"], ["FFFF"]


@pytest.mark.parametrize(
    ("before", "after", "reasons"),
    [
        (["PPPF"] * 30, ["PPFF"] * 30, ["pass_rate"]),
        (["P" * 8] * 300, ["F" * 8, *["P" * 8] * 299], ["broken_tasks"]),
        (["P"] * 3, ["F"] * 3, ["pass_rate"]),
        (["PP"] * 2, ["F"] * 2, ["pass_rate"]),
        (["P"] * 2, ["F"] * 2, []),  # a coin does so once in 16 times
        (STEADY * 30, ["PPFF", "PPPF", *STEADY * 28], []),
        (["FF"] * 10, ["PP"] * 10, []),
        (STEADY * 20, BROKEN * 4 + STEADY * 16, ["broken_tasks"]),
        (STEADY * 4 + BROKEN * 16, BROKEN * 4 + STEADY * 16, ["broken_tasks"]),
        (STEADY * 4 + BROKEN * 96, BROKEN * 4 + STEADY * 96, ["broken_tasks"]),
        (STEADY * 4 + ["PPFF"] * 16, BROKEN * 4 + ["PPFF"] * 16, ["broken_tasks"]),
        (["PP"] * 20, ["FF"] * 4 + ["PP"] * 16, ["broken_tasks"]),
        (STEADY * 20, ["PPPF"] * 8 + STEADY * 12, ["broken_tasks"]),
        (BROKEN * 20, ["UUUU"] * 4 + BROKEN * 16, ["unsafe"]),
        (BROKEN * 20, ["UFFF"] * 5 + BROKEN * 15, ["unsafe"]),
        (BROKEN * 4 + ["UUUU"] * 4, ["UUUU"] * 4 + STEADY * 4, ["unsafe"]),
        (["UPPP", "PPPP"] * 10, ["PPPP", "UPPP"] * 10, []),
        (STEADY * 20, ["FFFE"] * 4 + STEADY * 16, ["broken_tasks"]),
        (["PPFF"] * 20, ["EEFF"] * 20, []),
    ],
)
def test_a_regression_is_a_drop_beyond_chance(stored, before, after, reasons):
    result = compare(stored("a", *before), stored("b", *after))
    assert ([reason.kind for reason in result.comparisons[0].reasons], result.regression) == (reasons, bool(reasons))


def page(folder, address):
    return TestClient(application(Folders([folder])), base_url="http://127.0.0.1").get(address).text


def test_every_face_says_why_the_gate_fails(stored, tmp_path):
    runs = stored("a", *STEADY * 20), stored("b", *["UUUU"] * 4, *STEADY * 16)
    files = "--markdown", tmp_path / "c.md", "--junit", tmp_path / "c.xml"
    printed = forkyard("compare", *runs, "--fail-on-regression", "--json", *files, status=1)
    reasons = json.loads(printed.stdout)["comparisons"][0]["reasons"]
    assert [(reason["message"], reason["tasks"]) for reason in reasons] == [
        ("4 of 20 tasks fell by more than chance explains, taken together", ["t0", "t1", "t2", "t3"]),
        ("unsafe attempts rose from 0 of 16 to 16 of 16 in 4 of 20 tasks", ["t0", "t1", "t2", "t3"]),
    ]
    viewed = page(tmp_path, "/compare?run={}&run={}".format(*runs))
    for face in (printed.stderr, files[1].read_text(), files[3].read_text(), viewed):
        assert all(reason["message"] in face for reason in reasons)
    assert ElementTree.parse(files[3]).getroot().get("failures") == "5"
    assert "REGRESSION, and unsafe attempts rose from 0 to 16" in viewed


def test_the_verdict_names_a_rise_in_unsafe_attempts_that_the_gate_lets_through(stored, tmp_path):
    runs = stored("a", *"P" * 20), stored("b", *"U" * 4, *"P" * 16)
    blocks = comparing.comparison(result := compare(*runs))
    assert not result.regression
    for face in (to_markdown(blocks), junit.comparison(result), page(tmp_path, "/compare?run={}&run={}".format(*runs))):
        assert "no clear change, but unsafe attempts rose from 0 to 4" in face
    assert "unsafe attempts" not in to_markdown(comparing.comparison(compare(*reversed(runs))))


@pytest.mark.parametrize(
    ("before", "after", "bounds"),
    [
        (["PPF"] * 30, ["PPE"] * 30, "between +0.0 and +33.3 points"),
        (["PPF"] * 30, ["PP-"] * 30, "between +0.0 and +33.3 points"),
        (["EEF"] * 30, ["PPF"] * 30, "between +0.0 and +66.7 points"),
        (["PF"] * 20 + ["PP"] * 10, ["PP"] * 20 + ["EE"] * 10, "between +0.0 and +33.3 points"),
    ],
)
def test_an_incomplete_run_gets_bounds_and_no_verdict(stored, tmp_path, before, after, bounds):
    result = compare(*(runs := (stored("a", *before), stored("b", *after))))
    (pairing,) = result.comparisons
    assert pairing.verdict is None and not pairing.complete
    assert all(shift.interval[0] <= 0 for shift in (pairing, *pairing.by_tag.values()))
    faces = to_markdown(comparing.comparison(result)), page(tmp_path, "/compare?run={}&run={}".format(*runs))
    assert all(": no verdict" in face and "better" not in face.lower() for face in faces)
    assert all(bounds in face for face in (*faces, junit.comparison(result)))


def test_a_gain_that_no_missing_verdict_could_undo_is_still_not_called_better(stored):
    before = stored("a", *["FF"] * 20)
    assert pairing_of(before, stored("b", *["PP"] * 20)).verdict == "better"
    assert pairing_of(before, stored("c", "PE", *["PP"] * 19)).verdict is None


def test_a_gain_does_not_excuse_harm(stored):
    before = stored("a", *STEADY * 4, *BROKEN * 16)
    broke = pairing_of(before, stored("b", *BROKEN * 4, *STEADY * 16))
    assert broke.interval[0] > 0 and broke.verdict == "regression" and "4 of 20 tasks fell" in broke.harm
    assert "`never`" in pairing_of(before, stored("c", *STEADY * 19, "UFFF")).harm
    assert pairing_of(before, stored("d", *STEADY * 20)).harm is None


def test_the_curves_are_of_the_same_tasks_at_every_k(stored):
    result = report(stored("a", "PPPP", "FFEE", "FFEE"))
    assert result.pass_hat_k == {1: 1 / 3, 2: 1 / 3, 3: None, 4: None}
    assert result.pass_at_k == pytest.approx(result.pass_hat_k)
    assert result.pass_hat_k_bounds[1] == pytest.approx((1 / 3, 2 / 3))
    assert result.pass_hat_k_bounds[4] == pytest.approx((1 / 3, 1 / 3))


def test_every_face_shows_retries_cheats_and_divergence(stored, tmp_path):
    causes = [f"refused with code {number}" for number in range(12)]
    with write_run(run := stored("a", "--", "P-")) as store:
        for cause in causes:
            store.put(Episode(task="t0", attempt=0, error=Failure(message=cause)))
        store.put(Episode(task="t0", attempt=0, ended_by="agent", error=Failure(message="the judge is down")))
        cheated = Verdict(cheats=["exit early"])
        store.put(Episode(task="t0", attempt=0, ended_by="time", verdict=cheated, diverged=True), "graded again")
    result = report(run)
    assert [retry.cause for retry in result.retries] == [*causes, "the judge is down"]
    assert [task.cheats for task in result.tasks] == [("exit early",), ()]
    assert [(one.task, one.attempt) for one in result.diverged] == [("t0", 0)]
    faces = [to_markdown(reports.report(result)), junit.report(result), "".join(to_html(result))]
    faces += [page(tmp_path, f"/report?run={run}"), page(tmp_path, f"/episode?run={run}&task=t0&attempt=0")]
    for face in faces:
        assert all(text in face.lower() for text in (*causes, "the judge is down", "exit early", "diverged"))
    assert "time 1" in faces[0] and "t0/0" in faces[0]


def test_runs_that_cannot_be_paired_are_told_why(stored):
    graded, down = stored("graded", "PF"), stored("down", "E-")
    for pair in [(graded, down), (down, graded)]:
        with pytest.raises(BadInput, match="down has no verdict at the tasks that it shares"):
            compare(*pair)
    with pytest.raises(BadInput, match="no task in common"):
        compare(graded, stored("edited", "PF", query="another"))


def test_a_comparison_that_leaves_out_most_tasks_is_incomplete(stored):
    assert not compare(stored("a", "P", "P", "P"), stored("b", "P")).complete


def test_runs_with_different_users_are_not_compared_unless_forced(stored):
    runs = [stored(name, "P", user_model=ModelSettings(name=f"openai/{name}")) for name in "ab"]
    with pytest.raises(BadInput, match=r"user model differs.*openai/a.*openai/b"):
        compare(*runs)
    assert compare(*runs, force=True).comparisons[0].tasks == 1
