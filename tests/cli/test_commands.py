import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from support import ROOT, call, forkyard, solution, write_world


@pytest.mark.slow
def test_from_init_to_a_gated_pull_request(tmp_path):
    def run(*arguments, status=0):
        return forkyard(*arguments, status=status, cwd=tmp_path).stdout

    run("init", "my shop")
    assert json.loads(run("check", "my shop", "--json")) == {"tasks": 2, "problems": []}
    assert json.loads(run("eval", "my shop", "--agent", "idle", "-k", 3, "--dry-run", "--json"))["planned"] == 6
    assert not (tmp_path / "runs").exists()
    good = json.loads(
        run("eval", "my shop", "--agent", "solution", "-k", 2, "--out", "good", "--json", "--min-pass", 1)
    )
    assert good == json.loads(run("report", "good", "--json"))
    assert (good["planned"], good["pass_hat_k"], good["always"], good["bounds"]) == (4, {"1": 1, "2": 1}, 2, [1, 1])
    assert "did not update orders(id=7)" in run(
        "eval", "my shop", "--agent", "idle", "--out", "bad", "--min-pass", 0.5, status=1
    )
    run("compare", "bad", "good", "--fail-on-regression")
    run("compare", "good", "bad", "--fail-on-regression", "--markdown", "c.md", "--junit", "c.xml", status=1)
    assert "REGRESSION" in (tmp_path / "c.md").read_text()
    assert ElementTree.parse(tmp_path / "c.xml").getroot().get("failures") == "3"
    assert json.loads(run("regrade", "good", "--json"))["changed"] == []
    passed, failed = (json.loads(run("export", name, "--format", "jsonl").splitlines()[0]) for name in ("good", "bad"))
    assert (passed["task"], passed["attempt"], passed["outcome"]) == ("cancel-pending", 0, "pass")
    assert json.loads(passed["messages"][4]["tool_calls"][0]["function"]["arguments"]) == {"order_id": 7}
    assert [change["table"] for change in passed["steps"][1]["changes"]] == ["orders", "outbox"]
    assert [(d["kind"], d["table"]) for d in failed["differences"]] == [("missing", "orders"), ("missing", "outbox")]


def test_each_role_has_its_own_model_and_key(tmp_path, endpoint):
    write_world(tmp_path, tasks=[{"id": "a", "query": "q", "user": "u", "solution": [], "rubrics": ["Kind?"]}])
    endpoint.respond = lambda request: {"agent": '{"answer": "yes"}', "user": "<DONE>"}[request["model"]]
    options = [
        "--model",
        "openai/agent",
        "--base-url",
        endpoint.url,
        "--user-model",
        "openai/user",
        "--user-key-env",
        "THEIRS",
    ]
    done = forkyard(
        "eval", tmp_path, *options, "--out", tmp_path / "run", "--json", env={"OPENAI_API_KEY": "a", "THEIRS": "u"}
    )
    assert (json.loads(done.stdout)["passed"], json.loads(done.stdout)["ended_by"]) == (1, {"user": 1})
    assert "no --judge-model" in done.stderr
    assert {(r["model"], r["headers"]["authorization"]) for r in endpoint.requests} == {
        ("agent", "Bearer a"),
        ("user", "Bearer u"),
    }


def test_errors_and_problems_have_their_own_exit_status(tmp_path, endpoint):
    write_world(tmp_path, tools="print('noise')")
    assert json.loads(forkyard("check", tmp_path, "--json", status=1).stdout)["problems"][0]["task"] == "a"
    assert "doing nothing passes 1 task" in forkyard("eval", tmp_path, "--agent", "idle", cwd=tmp_path).stdout
    endpoint.respond = lambda _: (401, {}, {})
    assert (
        "INCOMPLETE"
        in forkyard("eval", ".", "--model", "openai/m", "--base-url", endpoint.url, status=3, cwd=tmp_path).stdout
    )


def test_a_tool_crash_is_reported_with_its_traceback(tmp_path, endpoint):
    write_world(tmp_path, tools="@tool\ndef divide(by: int): return 1 / by")
    endpoint.respond = lambda request: call("divide", by=0) if len(request["messages"]) == 1 else "Sorry."
    shown = forkyard("eval", ".", "--model", "openai/m", "--base-url", endpoint.url, cwd=tmp_path).stdout
    assert "divide: ZeroDivisionError" in shown and "return 1 / by" in shown


def test_hostile_text_stays_text(tmp_path):
    hostile = "[red]|<b>*x*[a](b)\x1b[2J"
    write_world(
        tmp_path,
        tasks=[{"id": hostile, "query": "q", "solution": solution("insert into t (v) values (1)"), "tags": [hostile]}],
    )
    shown = forkyard("eval", ".", "--agent", "idle", "--markdown", "r.md", "--junit", "r.xml", cwd=tmp_path).stdout
    spelt = hostile.replace("\x1b", r"\x1b")
    assert spelt in shown
    assert ElementTree.parse(tmp_path / "r.xml").find(".//testcase").get("name") == spelt
    page = MarkdownIt().enable("table").render((tmp_path / "r.md").read_text())
    assert f"<td>{spelt.replace('<b>', '&lt;b&gt;')}</td>" in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("eval order --agent idle", "did you mean 'orders'"),
        ("eval orders", "needs --model"),
        ("eval orders --model gpt", "is not openai/NAME"),
        ("eval orders --model openai/m --base-url localhost", "must start with http"),
        ("eval orders --model openai/m --max-cost 1", "needs a price"),
        ("eval orders --model openai/m --price 1", "is not a price"),
        ("eval orders --model hf/./nowhere", "no such folder"),
        ("eval orders --agent idle --task cancel-eda", "did you mean 'cancel-"),
        ("eval orders --agent idle --split dev", "the splits are test, train"),
        ("eval orders --agent idle --out tools.py", "cannot be a run folder"),
        ("eval . --agent idle", "task a: empty check"),
        ("report .", "not a run"),
        ("compare .", "at least two"),
        ("init .", "not empty"),
    ],
)
def test_bad_input_gets_its_cause_and_no_traceback(tmp_path, arguments, message):
    write_world(tmp_path, tasks=[{"id": "a", "query": "q", "solution": [], "says": []}])
    done = forkyard(*arguments.split(), status=2, cwd=tmp_path)
    assert message in done.stderr and "Traceback" not in done.stderr
    assert not done.stdout and not (tmp_path / "runs").exists()


def test_help_imports_nothing_heavy():
    done = forkyard("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"apsw", "openai", "anthropic", "scipy", "torch", "yaml", "forkyard.core.records"}


def test_every_public_name_exists():
    import forkyard as package

    assert all(getattr(package, name).__name__ == name for name in package.__all__)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """One for both sources, so that the dependencies are installed once."""
    subprocess.run([sys.executable, "-m", "venv", folder := tmp_path_factory.mktemp("env")], check=True)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_outside_the_checkout(tmp_path, environment, source):
    def run(*command, status=0):
        done = subprocess.run(list(map(str, command)), cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done

    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
    elif not (ROOT / ".git").exists():
        pytest.skip("this copy is not a git repository")
    package = next(tmp_path.glob("dist/*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    (tmp_path / "env").symlink_to(environment)
    run("env/bin/pip", "uninstall", "--yes", "forkyard")
    run("env/bin/pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", package)
    run("env/bin/forkyard", "init", "shop")
    for world in ("orders", "travel", "shop"):
        run("env/bin/forkyard", "eval", world, "--agent", "solution", "--min-pass", 1, "--html", "report.html")
    assert "Please cancel order 7" in (tmp_path / "report.html").read_text()
    assert (
        "pip install '.[local]'"
        in run("env/bin/forkyard", "eval", "orders", "--model", "hf/any/model", status=2).stderr
    )
