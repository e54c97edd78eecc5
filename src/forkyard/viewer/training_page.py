"""The page of a training: its whole gain, and each stage's curves and held-out figures."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from forkyard.core.errors import BadInput
from forkyard.files.reading import read_text
from forkyard.files.records import read_record
from forkyard.reporting import training as reporting
from forkyard.reporting.blocks import Block, Heading, RunLink, share, span
from forkyard.rollout.manifest import Manifest
from forkyard.scores.comparison import pairing_of
from forkyard.train import failures, identity, journal
from forkyard.train.recipes.recipe import Recipe
from forkyard.train.setup import EVALUATION, ROLLOUTS, START
from forkyard.train.stages import assessment
from forkyard.viewer.agent_folder import given_there, path_for
from forkyard.viewer.charts import Chart, Figure, Point, bars, chart
from forkyard.viewer.commands import Advice, command, players
from forkyard.viewer.folders import Folders, Missing
from forkyard.viewer.overview import FolderEntry, Page, entry_of

_CURVES = {
    "reward": "Reward",
    "loss": "Loss",
    "rubric": "Rubric score",
    "divergence": "Divergence from the teacher",
    "kl": "KL from the start",
    "surprisal": "Surprisal",
    "grad_norm": "Gradient norm",
    "groups_drawn": "Groups drawn",
}
_RUNS = {EVALUATION: "Held-out attempts", ROLLOUTS: "Rollouts"}


class StageView(NamedTuple):
    blocks: list[Block]  # the first is its heading
    charts: list[Chart]
    runs: list[RunLink]


def training(folders: Folders, folder: Path) -> Page:
    if not folders.file(folder, identity.FILE):
        raise Missing(f"{folders.name(folder)}: there is no training here")
    numbered = [child for child in folders.children(folder) if child.name.partition("-")[0].isdecimal()]
    numbered.sort(key=lambda child: int(child.name.partition("-")[0]))
    evaluated = {
        child.name: entry_of(folders, child / EVALUATION, "run")
        for child in numbered
        if folders.kind(child / EVALUATION) == "run"
    }
    begun = [child for child in numbered if folders.file(child, journal.FILE)]
    model = folder / "model" if folder / "model" in folders.children(folder) else None
    recipe = identity.read_claim(folder)[0]
    left = [name for name in recipe.stage_names if not folders.file(folder / name, assessment.FILE)]
    stored = folders.file(folder, failures.FILE)
    failure = read_record(stored, failures.TrainingFailure, "failure") if stored else None
    played = next(iter(folders.manifests(folder).values()), None)  # all its runs are of one agent
    out, advice = path_for(played, folders.name(folder)), []
    if failure and failure.by_recipe:
        why = "Change the recipe, and train in a new folder. Put its file for RECIPE.yaml."
        advice.append((why, command("train", "RECIPE.yaml", "--out", f"{out}-2")))
    elif left or not all(entry.figures and entry.figures.complete for entry in evaluated.values()):
        why = "Unless it is still going, go on from where it stopped."
        advice.append((why, command("train", out)))
    advice += _explaining(evaluated, played)
    if model:
        advice.append(_playing(recipe, path_for(played, folders.name(model))))
    return {
        "left": left,
        "failure": failure,
        "whole": _whole_gain(evaluated),
        "stages": [_stage(folders, child, alone=len(evaluated) <= 2) for child in begun],
        "bars": bars([_held_out(name, entry) for name, entry in evaluated.items()]),
        "advice": given_there(played, advice),
    }


def _whole_gain(evaluated: dict[str, FolderEntry]) -> list[Block]:
    """Up to the latest stage that has a graded attempt in common with the start."""
    for name in reversed(list(evaluated)[1:] if START in evaluated else ()):
        with suppress(BadInput):
            pairing = pairing_of(Path(evaluated[START].name), Path(evaluated[name].name))
            return reporting.whole_gain(pairing, f"The model after {name}")
    return []


def _held_out(stage: str, entry: FolderEntry) -> Figure:
    label, figures = RunLink(stage, entry.name), entry.figures
    if figures and figures.interval and figures.complete:
        return Figure(
            label, f"{share(figures.pass_at_1)} ({span(figures.interval)})", figures.pass_at_1, figures.interval
        )
    bounds = figures.bounds if figures else (0, 1)
    return Figure(label, f"between {share(bounds[0])} and {share(bounds[1])}: played {entry.played or 0}", None, bounds)


def _stage(folders: Folders, folder: Path, alone: bool) -> StageView:
    entries, file = journal.read_log(folder), folders.file(folder, assessment.FILE)
    broken = journal.not_finite(entries)
    if file:
        result = assessment.StageResult.model_validate_json(read_text(file))
        blocks = reporting.stage(result.model_copy(update={"not_finite": broken}), alone)
    else:
        blocks = [Heading(f"{folder.name}: not finished"), *reporting.not_finite(broken)]
    runs = [RunLink(text, folders.name(folder / name)) for name, text in _RUNS.items() if folders.kind(folder / name)]
    return StageView(blocks, _curves(entries), runs)


def _curves(entries: Sequence[journal.Entry]) -> list[Chart]:
    charts = []
    for key, title in _CURVES.items():
        logged = [(entry["step"], entry[key]) for entry in entries if "step" in entry and entry.get(key) is not None]
        line = [Point(step, value, f"Step {step}: {value:.4g}") for step, value in logged if math.isfinite(value)]
        lost = f" ({len(logged) - len(line)} of {len(logged)} steps cannot be drawn)" * (len(line) < len(logged))
        charts.append(chart(title + lost, "step", {"": line}, shares=False))
    return [one for one in charts if one]


def _explaining(evaluated: dict[str, FolderEntry], played: Manifest | None) -> Iterator[Advice]:
    for stage, entry in list(evaluated.items())[-1:]:
        if entry.failed:
            model = "the untrained model" if stage == START else f"the model after {stage}"
            yield f"Find why {model} fails. This calls no model.", command("explain", path_for(played, entry.name))


def _playing(recipe: Recipe, model: str) -> Advice:
    """A recipe of value stages alone leaves no agent."""
    if all(stage.kind == "value" for stage in recipe.stages):
        return "Pick the best attempts of a run. Put its folder for RUN.", command(
            "rerank", "RUN", "--model", f"hf/{model}"
        )
    return "Play the trained model on every task.", command("eval", *players(recipe.plan(f"hf/{model}"), model))
