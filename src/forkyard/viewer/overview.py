"""What the pages about a folder show: its list of runs, a comparison, a stress table, an interface, a training."""

import math
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from forkyard.analysis import stress as stressing
from forkyard.core.errors import ForkyardError
from forkyard.files.reading import read_text
from forkyard.files.records import read_record
from forkyard.improve.align import records
from forkyard.layers.interface.forms import fill, quoted, split
from forkyard.layers.interface.rules import Rule, RuleTest
from forkyard.reporting import improving, probing, reports
from forkyard.reporting import training as trained
from forkyard.reporting.blocks import Block, Measured, RunLink, share, shifted, span
from forkyard.scores import comparison as comparing
from forkyard.scores.reliability import Group, curves, group
from forkyard.train import identity, journal
from forkyard.train.stages import assessment
from forkyard.viewer.charts import Chart, Figure, Point, bars, by_k, chart
from forkyard.viewer.folders import Folders, Kind, Missing
from forkyard.viewer.grid import results
from forkyard.viewer.pages import headline

Page = dict[str, Any]  # a template's variables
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


class FolderEntry(NamedTuple):
    name: str
    kind: Kind
    date: datetime  # of a run's start, or else of the folder's last change
    about: str = ""
    figures: Group | None = None
    played: str = ""


def _entry(folders: Folders, folder: Path, kind: Kind) -> FolderEntry:
    entry = FolderEntry(folders.name(folder), kind, datetime.fromtimestamp(folder.stat().st_mtime))
    if kind != "run":
        return entry
    try:
        with folders.read(folder) as store:
            manifest = store.manifest
            tasks = results(store, manifest)[0]
            plan = manifest.plan
            entry = entry._replace(date=datetime.fromtimestamp(store.begun))
    except ForkyardError as error:
        return entry._replace(about=str(error))
    errors = sum(task.errors for task in tasks)
    planned = sum(task.planned for task in tasks)
    played = f"{planned - sum(task.pending for task in tasks):,} of {planned:,}"
    if errors:
        played += f", {errors:,} in error"
    return entry._replace(about=headline(plan), figures=group(tasks), played=played)


def index(folders: Folders, folder: Path | None) -> Page:
    """Without `folder`, what the viewer was started on."""
    if folder:
        listed = folders.children(folder)
    else:
        listed = []
        for root in folders.roots:
            listed += folders.children(root) if folders.kind(root) == "folder" else [root]
    kinds = {one: folders.kind(one) for one in listed}
    return {"entries": [_entry(folders, one, kind) for one, kind in kinds.items() if kind]}


def _change(label: RunLink, shift: Measured) -> Figure:
    return Figure(label, shifted(shift), None if shift.bounds else shift.change, shift.bounds or shift.interval)


def comparison(folders: Folders, runs: Sequence[str]) -> Page:
    names = [folders.name(folders.run(run)) for run in runs]
    warning = None
    try:
        result = comparing.compare(*names)
    except comparing.Unlike as error:
        result = comparing.compare(*names, force=True)
        warning = error.cause
    changes = [
        _change(RunLink(f"{pairing.run}: {label}", pairing.run), shift)
        for pairing in result.comparisons
        for label, shift in [("all tasks", pairing), *list(pairing.by_tag.items())[:12]]
    ]
    apart = {id for pairing in result.comparisons for id in pairing.left_out}
    shared = {run.run: curves([task for task in run.tasks if task.id not in apart]) for run in result.runs}
    charts = [
        chart(
            f"pass{sign}k: {what}, on the shared tasks", "k", {run: by_k(both[n], sign) for run, both in shared.items()}
        )
        for n, (sign, what) in enumerate([("@", "any of k"), ("^", "all of k")])
    ]
    decided = not any(pairing.bounds for pairing in result.comparisons)
    return {
        "warning": warning,
        "blocks": reports.comparison(result),
        "bars": bars(changes),
        "charts": charts if decided and any(run.k > 1 for run in result.runs) else [],
    }


def stress(folders: Folders, folder: Path) -> Page:
    file = folders.file(folder, stressing.FILE)
    if not file:
        raise Missing(f"{folders.name(folder)}: no stress test has ended here")
    result = read_record(file, stressing.Stress, "stress table")
    out = Path(folders.name(folder))
    rows = [_change(probing.named(row, out), row) for row in result.rows]
    return {"blocks": probing.stress(result, out), "bars": bars(rows)}


class RuleEvidence(NamedTuple):
    task: str
    after: list[str]
    rejected: str
    accepted: list[str]
    told: str


def _evidence(rule: Rule, experiment: RuleTest) -> RuleEvidence:
    values = split(experiment.call, rule.any_tool)[1]
    repair = [quoted(fill(form, values)) for form in rule.repair]
    return RuleEvidence(
        experiment.task, [*map(quoted, experiment.after)], quoted(experiment.call), repair, rule.explain(values)
    )


def interface(folders: Folders, folder: Path) -> Page:
    file = folders.file(folder, records.FILE)
    result = folders.file(folder, records.RESULT)
    if not (file or result):
        raise Missing(f"{folders.name(folder)}: there is no interface here")
    layer = records.read_interface(file) if file else None
    blocks = improving.alignment(read_record(result, records.Alignment, "alignment"), rules=False) if result else []
    rules = [(rule, [_evidence(rule, one) for one in rule.evidence]) for rule in layer.rules] if layer else []
    return {"interface": layer, "rules": rules, "blocks": blocks}


class StageView(NamedTuple):
    name: str
    blocks: list[Block]
    charts: list[Chart]
    runs: dict[str, str]


def training(folders: Folders, folder: Path) -> Page:
    if not folders.file(folder, identity.FILE):
        raise Missing(f"{folders.name(folder)}: there is no training here")
    numbered = [child for child in folders.children(folder) if child.name.partition("-")[0].isdecimal()]
    stages, held_out = [], []
    for child in sorted(numbered, key=lambda child: int(child.name.partition("-")[0])):
        runs = {
            name: folders.name(child / name) for name in ("eval", "rollouts") if folders.kind(child / name) == "run"
        }
        figures = _entry(folders, child / "eval", "run").figures if "eval" in runs else None
        if figures and figures.interval and figures.complete:
            text = f"{share(figures.pass_at_1)} ({span(figures.interval)})"
            held_out.append(Figure(RunLink(child.name, runs["eval"]), text, figures.pass_at_1, figures.interval))
        elif figures and figures.interval:
            text = f"{span(figures.bounds)} (incomplete)"
            held_out.append(Figure(RunLink(child.name, runs["eval"]), text, None, figures.bounds))
        if folders.file(child, journal.FILE):
            file = folders.file(child, assessment.FILE)
            blocks = trained.stage(assessment.StageResult.model_validate_json(read_text(file))) if file else []
            stages.append(StageView(child.name, blocks, _curves(journal.read_log(child)), runs))
    return {"stages": stages, "bars": bars(held_out)}


def _curves(entries: Sequence[journal.Entry]) -> list[Chart]:
    charts = []
    for key, title in _CURVES.items():
        logged = [(entry["step"], entry[key]) for entry in entries if "step" in entry and entry.get(key) is not None]
        line = [Point(step, value, f"Step {step}: {value:.4g}") for step, value in logged if math.isfinite(value)]
        charts.append(chart(title, "step", {"": line}, shares=False))
    return [one for one in charts if one]
