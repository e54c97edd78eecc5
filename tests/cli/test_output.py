import json
import os
import resource
import subprocess
from functools import partial
from pathlib import Path

import openai
import pytest
from support import FORKYARD, forkyard
from typer.testing import CliRunner

from forkyard import BadInput, Plan
from forkyard.cli import app
from forkyard.core.episodes import Episode, Observation, Reply, Step, Verdict
from forkyard.core.messages import Message
from forkyard.core.tasks import Task
from forkyard.rollout.manifest import Manifest, TaskEntry
from forkyard.rollout.store import write_run
from forkyard.train.data.conversations import read_conversations


def room_for(size):
    """Options under which a command's writes fail past that size. Python would store its bytecode cut short."""
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (size, size))
    return {"preexec_fn": limit, "env": os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}}


def printing_to(stdout, *arguments):
    done = subprocess.run([*FORKYARD, *arguments], stdout=stdout, stderr=subprocess.PIPE, text=True, timeout=600)
    return done.returncode, done.stderr


@pytest.fixture
def run(tmp_path):
    """Three passes, of which only the first can be trusted."""
    said = [Message(role="user", content="q"), Message(role="assistant", content="Done.")]
    steps = [Step(turn=0, action=Reply(text="Done."), observation=Observation())]
    ends = [{"verdict": Verdict()}, {"verdict": Verdict(cheats=["exit"])}, {"verdict": Verdict(), "diverged": True}]
    plan, tasks = Plan(world="orders", agent="idle", k=4), [TaskEntry.of(Task(id="t", query="q"))]
    with write_run(tmp_path / "run") as store:
        store.set_manifest(Manifest(package="0", plan=plan, tasks=tasks, world={}, prompts={}))
        for attempt, end in enumerate(ends):
            store.put(Episode(task="t", attempt=attempt, ended_by="agent", messages=said, steps=steps, **end))
    return tmp_path / "run"


def test_a_report_that_does_not_fit_keeps_the_earlier_one(run, tmp_path):
    (page := tmp_path / "report.html").write_text("earlier")
    done = forkyard("report", run, "--html", page, status=2, **room_for(1000))
    assert (done.stderr, page.read_text()) == (f"error: {page}: File too large\n", "earlier")


def test_a_world_that_does_not_fit_is_not_left_in_part(tmp_path):
    assert forkyard("init", tmp_path, status=2, **room_for(1000)).stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_a_recording_ends_when_a_turn_does_not_fit(endpoint, tmp_path):
    command = [*FORKYARD, "proxy", "--model", "openai/m", "--base-url", endpoint.url, "--port", "0", "--out", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **room_for(1000)) as process:
        try:
            _, address, _, token, *_ = process.stderr.readline().split()
            for text in ("Hi.", "long " * 1000):
                openai.OpenAI(base_url=address, api_key=token).responses.create(model="x", input=text)
            said = process.communicate(timeout=600)[1]
        finally:
            process.kill()
    assert process.returncode == 2 and said.endswith("turns.jsonl: File too large\n") and "Traceback" not in said
    assert all(map(json.loads, (kept := (tmp_path / "turns.jsonl").read_text()).splitlines())) and "Hi." in kept


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_standard_output_is_one_line(run):
    with Path("/dev/full").open("w") as full:
        for command in (["export", run], ["--help"]):
            assert printing_to(full, *command) == (2, "error: standard output: No space left on device\n")


def test_a_closed_pipe_costs_neither_the_files_nor_the_status(run, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as closed:
        assert printing_to(closed, "report", run, "--min-pass", "1", "--junit", tmp_path / "r.xml") == (3, "")
    assert "<testsuite" in (tmp_path / "r.xml").read_text()


@pytest.mark.parametrize("format", ["sft", "atif"])
def test_training_formats_leave_out_passes_that_cannot_be_trusted(run, format):
    done = CliRunner().invoke(app, ["export", str(run), "--format", format])
    assert len(done.stdout.splitlines()) == 1
    assert "2 episodes whose verdict cannot be trusted" in done.stderr


def test_the_full_export_marks_them_and_training_refuses_them(run, tmp_path):
    lines = CliRunner().invoke(app, ["export", str(run)]).stdout
    assert [json.loads(line)["trainable"] for line in lines.splitlines()] == [True, False, False]
    (path := tmp_path / "all.jsonl").write_text(lines)
    with pytest.raises(BadInput, match="line 2: this pass cannot be trusted"):
        list(read_conversations(path))
