"""The recipes that ship. The tiny ones run on real models, and show the path, not a gain."""

import json
import shutil

import pytest
from support import ROOT, forkyard, service

from forkyard.rollout.store import read_run
from forkyard.train.data.samples import samples_of
from forkyard.train.journal import read_log

RECIPES = ROOT / "recipes"


@pytest.mark.parametrize("name", ["swe", "browser", "assistant"])
@pytest.mark.parametrize("size", ["", pytest.param("-tiny", marks=pytest.mark.slow)])
def test_a_dry_run_passes(name, size, tmp_path):
    shown = json.loads(forkyard("train", RECIPES / f"{name}{size}.yaml", "--dry-run", "--json", cwd=tmp_path).stdout)
    assert (shown["backend"], bool(shown["gpus"])) == (("embedded", False) if size else ("verl", True))
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def served():
    worlds = [
        "--world",
        "swe=repairs",
        "--world",
        "assistant=office",
        "--world",
        "browser=miniwob:click-test,enter-text",
    ]
    with service("--runtime", "bubblewrap", *worlds, "-o", "browser.seeds=5") as process:
        yield process.address


def train(name, served, out):
    arguments = RECIPES / f"{name}-tiny.yaml", "--world", f"{served}/worlds/{name}", "--out", out, "--json"
    result = json.loads(forkyard("train", *arguments).stdout)
    assert result["complete"]
    for stage in result["stages"]:
        assert read_log(out / stage["name"])[0]["grad_norm"] > 0
        assert (out / stage["name"] / "data.jsonl").exists() or (out / stage["name"] / "rollouts").exists()
        assert stage["gain"] or stage["reranking"]
    return result


@pytest.mark.recipes
def test_swe(served, tmp_path):
    _, credited, reinforced, _ = train("swe", served, tmp_path)["stages"]
    assert credited["counts"]["from_failures"] > 0 and reinforced["divergence"]["before"] > 0


@pytest.mark.recipes
def test_browser(served, tmp_path):
    train("browser", served, tmp_path)
    assert "data:image/png" in (tmp_path / "1-sft" / "data.jsonl").read_text()
    assert read_log(tmp_path / "2-grpo")[0]["ratio_error"] < 1e-3  # the trainer saw the images that the sampler did
    with read_run(tmp_path / "2-grpo" / "rollouts") as store:
        assert {len(sample.images) for episode in store.episodes() for sample in samples_of(episode)} == {1}


@pytest.mark.recipes
@pytest.mark.skipif(not (shutil.which("codex") and shutil.which("pi")), reason="it needs codex and pi on the PATH")
def test_assistant(served, tmp_path):
    assert "kept" in [
        candidate["fate"] for candidate in train("assistant", served, tmp_path)["synthesis"]["candidates"]
    ]
    with read_run(tmp_path / "2-grpo" / "rollouts") as store:
        assert any(task.id.startswith("syn-") for task in store.manifest.tasks)
        assert {episode.agent for episode in store.episodes()} == {"codex:small", "pi:small"}
