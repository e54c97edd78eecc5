"""The page of `improve`: the gain on the test split, the methods that were tried, and each kept change as a diff."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from forkyard.files.reading import read_text
from forkyard.files.records import read_record
from forkyard.improve import shipping
from forkyard.improve.ledger import LEDGER, LedgerEntries
from forkyard.improve.records import REQUEST, RESULT, Improvement, ImproveRequest
from forkyard.layers.files import checked, read_layers
from forkyard.reporting import ladder
from forkyard.reporting.blocks import points
from forkyard.rollout.manifest import Plan
from forkyard.viewer.agent_folder import given_there, path_for
from forkyard.viewer.charts import Figure, bars
from forkyard.viewer.commands import (
    STUDIES_TEST,
    Advice,
    command,
    model_options,
    planned_tasks,
    players,
    playing,
    resuming,
)
from forkyard.viewer.folders import Folders, Missing
from forkyard.viewer.overview import Page


class ChangeView(NamedTuple):
    title: str
    diffs: Mapping[str, str]  # by the name of the file


def improve(folders: Folders, folder: Path) -> Page:
    stored, ledger, request = (folders.file(folder, name) for name in (RESULT, LEDGER, REQUEST))
    if not (stored or ledger or request):
        raise Missing(f"{folders.name(folder)}: `improve` has written nothing here")
    played = next(iter(folders.manifests(folder).values()), None)  # all its runs are of one agent
    there = partial(path_for, played)
    again = [_going_on(read_record(request, ImproveRequest, "request"), there(folders.name(folder)))] if request else []
    if not stored:
        so_far = ladder.spending(read_record(ledger, LedgerEntries, "ledger")) if ledger else []
        return {"result": None, "methods": so_far, "advice": given_there(played, again)}
    result, file = read_record(stored, Improvement, "improvement"), folders.file(folder, shipping.LAYERS)
    plans = {run: manifest.plan for run, manifest in folders.manifests(folder / "test").items()}
    before = next((run for run in plans if Path(run).name == "bare"), None)
    after = _played_with(file, result.model, plans) if file and result.kept else None
    gains = [
        Figure(step.method + ", kept" * step.kept, points(step.gain, step.interval), step.gain, step.interval)
        for step in result.steps
        if step.gain is not None and step.interval
    ]
    studied = (folder / "learning" / name for name in ("given", "bare"))
    learnt_from = next((folders.name(run) for run in studied if folders.kind(run) == "run"), None)
    is_lost = bool(result.kept and not file)  # the same command writes it again, from what is stored
    advice = again if is_lost or not result.complete else []
    if before and not (is_lost or result.bounds):
        studied_run = after if result.kept else learnt_from or before
        layers = there(folders.name(folder / shipping.LAYERS))
        advice += _advice(result, plans[before], layers, there(before), studied_run and there(studied_run))
    return {
        "result": result,
        "outcome": [*ladder.outcome(result), *ladder.ending(result)],
        "lost": is_lost,
        "stale": bool(result.kept and result.after is not None and plans and not after),
        "compared": [before, after] if before and after else [],
        "methods": ladder.methods(result),
        "bars": bars(gains),
        "changes": _changes(folders, folder, result),
        "causes": ladder.first_causes(result, learnt_from),
        "advice": given_there(played, advice),
    }


def _played_with(file: Path, model: str | None, plans: Mapping[str, Plan]) -> str | None:
    """The test run of the layers as they are now, which a person may have edited."""
    layers = read_layers(file)
    for run, plan in plans.items():
        if tuple(map(checked, plan.layers)) == layers and model in (None, plan.model and plan.model.name):
            return run
    return None


def _changes(folders: Folders, folder: Path, result: Improvement) -> list[ChangeView]:
    """An older result has no diff for each method, only the one of them all."""
    changes = [ChangeView(step.method, step.diffs) for step in result.kept if step.diffs]
    whole = folders.file(folder, shipping.DIFF)
    if whole and not changes:
        return [ChangeView(", ".join(step.method for step in result.kept), {shipping.DIFF: read_text(whole)})]
    return changes


def _going_on(request: ImproveRequest, out: str) -> Advice:
    plan = request.plan
    words = [*players(plan, Path(out, "test", "bare")), *planned_tasks(plan), "-k", plan.k]
    words += model_options("designer", request.designer) if request.designer else ()
    words += (word for method in request.methods for word in ("--method", method))
    words += ("--from", request.start) if request.start else ()
    words += ["--train"] * request.train
    return resuming(
        plan,
        "Unless it is still going, finish it. What is stored is not played again.",
        "improve",
        *words,
        "--out",
        out,
    )


def _advice(result: Improvement, plan: Plan, layers: str, before: str, studied: str | None) -> Iterator[Advice]:
    if result.kept:
        model = plan.model and plan.model.model_copy(update={"name": result.model or plan.model.name})
        changed = plan.model_copy(update={"layers": (), "model": model})  # the file has the given layers too
        why = "Play the agent with the change, on every task."
        yield playing(changed, why, "eval", *players(changed, before), "--layer", layers, "-k", plan.k)
    if studied and (result.after or 0) < 1:
        warning = f" {STUDIES_TEST}" * (Path(studied).parent.name == "test")
        yield f"Find why it still fails. This calls no model.{warning}", command("explain", studied)
    elif not result.kept:
        why = "Nothing fails. See whether that holds when the world is disturbed."
        yield playing(plan, why, "stress", *players(plan, before))
