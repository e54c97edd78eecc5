"""The page of a stress table."""

from collections.abc import Iterator
from pathlib import Path

from forkyard.analysis.disturbances import DISTURBANCES
from forkyard.analysis.stress import BARE, FILE, Stress
from forkyard.files.records import read_record
from forkyard.reporting import probing
from forkyard.rollout.manifest import Manifest
from forkyard.viewer.agent_folder import given_there, path_for
from forkyard.viewer.charts import bars, change_of
from forkyard.viewer.commands import Advice, chosen_tasks, command, planned_tasks, players, playing, resuming
from forkyard.viewer.folders import Folders, Missing
from forkyard.viewer.overview import Page


def stress(folders: Folders, folder: Path) -> Page:
    file = folders.file(folder, FILE)
    if not file:
        raise Missing(f"{folders.name(folder)}: there is no stress test here")
    result = read_record(file, Stress, "stress table")
    out = Path(folders.name(folder))
    rows = [change_of(probing.named(row, out), row) for row in result.rows if result.pass_at_1]
    advice = []
    for bare in folders.manifests(folder / BARE).values():
        advice += given_there(bare, _advice(result, Path(path_for(bare, out)), bare))
    return {
        "blocks": probing.stress(result, out),
        "bars": bars(rows),
        "bare": str(out / BARE),
        "kinds": {name: one.does for name, one in DISTURBANCES.items() if name in {r.disturbance for r in result.rows}},
        "advice": advice,
    }


def _advice(result: Stress, out: Path, bare: Manifest) -> Iterator[Advice]:
    plan = bare.plan
    again = "stress", *players(plan, out / BARE), *chosen_tasks(bare), "--out", out
    fragile = [probing.named(row, out) for row in result.rows if row.fragile]
    if not result.complete:
        only = (word for name in result.unfinished for word in ("--only", name))
        yield resuming(plan, "Play the attempts that have no verdict.", *again, "-k", plan.k, *only)
    if fragile:
        yield f"Find why it fails under {fragile[0]}. This calls no model.", command("explain", fragile[0].run)
    elif result.pass_at_1 == 0:
        yield "Find why it fails in the bare world first. This calls no model.", command("explain", out / BARE)
    elif result.complete and plan.tasks:
        why = "Try every disturbance on more tasks, which narrows the intervals."
        wider = planned_tasks(plan.model_copy(update={"tasks": ()}))
        yield playing(plan, why, "stress", *players(plan, out / BARE), *wider, "-k", plan.k)
    elif result.complete:
        why = (
            "Try every disturbance with more attempts, to find tasks that break. Only more tasks narrow the intervals."
        )
        yield playing(plan, why, *again, "-k", 2 * plan.k)
