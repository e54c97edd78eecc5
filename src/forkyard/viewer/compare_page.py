"""The page that compares runs. Each run is drawn against the baseline, on the tasks that those two share."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from forkyard.reporting import comparing
from forkyard.reporting.blocks import Block, RunLink, count
from forkyard.reporting.causes import AttemptsLink
from forkyard.rollout.briefing_diffs import briefing_diffs
from forkyard.scores.comparison import Comparison, Pairing, Unlike, compare
from forkyard.scores.reliability import Report, curves
from forkyard.viewer.advice import finishing
from forkyard.viewer.agent_folder import explaining, given_there, path_for
from forkyard.viewer.charts import Bar, Chart, bars, by_k, change_of, chart
from forkyard.viewer.commands import Advice, command
from forkyard.viewer.folders import Folders
from forkyard.viewer.overview import Page

_TAGS = 12


class PairingView(NamedTuple):
    verdict: list[Block]
    diffs: dict[str, str]
    details: list[Block]
    bars: list[Bar]
    charts: list[Chart]


def comparison(folders: Folders, runs: Sequence[str]) -> Page:
    names = [folders.name(folders.run(run)) for run in runs]
    warning = None
    try:
        result = compare(*names)
    except Unlike as error:
        result, warning = compare(*names, force=True), error.cause
    baseline, *others = result.runs
    return {
        "warning": warning,
        "pairings": [_view(pairing, baseline, run) for pairing, run in zip(result.comparisons, others, strict=True)],
        "blocks": comparing.side_by_side(result),
        "advice": list(_advice(folders, result, is_forced=bool(warning))),
    }


def _view(pairing: Pairing, baseline: Report, run: Report) -> PairingView:
    changes = [change_of(RunLink(f"all shared tasks ({pairing.tasks:,})", run.run), pairing)]
    for tag, shift in list(pairing.by_tag.items())[:_TAGS]:
        changes.append(change_of(AttemptsLink(f"{tag} ({shift.tasks:,})", run.run, tag=tag), shift))
    charts = list(_curves(pairing, baseline, run)) if pairing.k > 1 and not pairing.bounds else []
    verdict = comparing.paired_verdict(pairing, baseline)
    diffs = briefing_diffs(Path(baseline.run), Path(run.run))
    return PairingView(verdict, diffs, comparing.task_changes(pairing, baseline, run), bars(changes), charts)


def _curves(pairing: Pairing, *runs: Report) -> Iterator[Chart]:
    apart = set(pairing.left_out)
    shared = {run.run: curves([task for task in run.tasks if task.id not in apart]) for run in runs}
    for number, (sign, what) in enumerate([("@", "any of k"), ("^", "all of k")]):
        lines = {run: by_k(both[number][: pairing.k], sign) for run, both in shared.items()}
        drawn = chart(f"pass{sign}k: {what}, on {count(pairing.tasks, 'shared task')}", "k", lines)
        if drawn:
            yield drawn


def _advice(folders: Folders, result: Comparison, is_forced: bool) -> Iterator[Advice]:
    for run in (run.run for run in result.runs if not run.complete):
        with folders.read(run) as store:
            yield from given_there(store.manifest, [finishing(path_for(store.manifest, run), store.manifest)])
    for pairing in result.comparisons:
        if pairing.worse:
            tasks = (word for change in pairing.worse[:3] for word in ("--task", change.id))
            with folders.read(pairing.run) as store:
                yield explaining(store.manifest, "Find why the tasks that fell most now fail.", pairing.run, *tasks)
    gate = command("compare", *(run.run for run in result.runs), "--fail-on-regression", *["--force"] * is_forced)
    yield "Make this comparison a gate in CI. It exits with 1 on a regression.", gate
