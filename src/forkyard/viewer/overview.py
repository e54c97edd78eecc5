"""The index: what a folder holds, and the runs that can be compared."""

from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from forkyard.core.errors import ForkyardError
from forkyard.scores.reliability import Group, group
from forkyard.train.journal import is_of_changing_model
from forkyard.viewer.agent_folder import explaining
from forkyard.viewer.commands import Advice, command
from forkyard.viewer.folders import Folders, Kind
from forkyard.viewer.grid import results
from forkyard.viewer.pages import headline

Page = dict[str, Any]  # a template's variables


class FolderEntry(NamedTuple):
    name: str
    kind: Kind
    date: datetime
    about: str = ""
    figures: Group | None = None
    played: str = ""
    failed: int = 0
    k: int = 0
    tasks: frozenset[str] = frozenset()
    split: str | None = None


def _begun(folders: Folders, folder: Path) -> datetime:
    """When its first run did. The time of its last change would reorder a live index."""
    starts = []
    for run in folders.runs(folder):
        with suppress(ForkyardError), folders.read(run) as store:
            starts.append(store.begun)
    return datetime.fromtimestamp(min(starts) if starts else folder.stat().st_mtime)


def entry_of(folders: Folders, folder: Path, kind: Kind) -> FolderEntry:
    entry = FolderEntry(folders.name(folder), kind, _begun(folders, folder))
    if kind != "run":
        return entry
    try:
        with folders.read(folder) as store:
            manifest = store.manifest
            tasks = results(store, manifest)[0]
    except ForkyardError as error:
        return entry._replace(about=str(error))
    errors = sum(task.errors for task in tasks)
    planned = sum(task.planned for task in tasks)
    played = planned - sum(task.pending for task in tasks)
    if is_of_changing_model(folder):
        return entry._replace(about="A training's rollouts", played=f"{played:,}")
    return entry._replace(
        about=headline(manifest.plan) + (f", {manifest.plan.split} split" if manifest.plan.split else ""),
        tasks=frozenset(task.id for task in tasks),
        split=manifest.plan.split,
        figures=group(tasks),
        played=f"{played:,} of {planned:,}" + (f", {errors:,} in error" if errors else ""),
        failed=sum(task.failed for task in tasks),
        k=manifest.plan.k,
    )


def index(folders: Folders, folder: Path | None) -> Page:
    """Without `folder`, what the viewer was started on."""
    if folder:
        listed = folders.children(folder)
    else:
        listed = []
        for root in folders.roots:
            listed += folders.children(root) if folders.kind(root) == "folder" else [root]
    kinds = {one: folders.kind(one) for one in listed}
    entries = [entry_of(folders, one, kind) for one, kind in kinds.items() if kind]
    entries.sort(key=lambda entry: entry.date, reverse=True)
    choices = _comparable(folders)
    every = [name for names in choices.values() for name in names]
    runs = [entry for entry in entries if entry.figures]
    alike = [entry for entry in runs if not entry.tasks.isdisjoint(runs[0].tasks)]  # with the newest
    latest = list(dict.fromkeys([*(entry.name for entry in (*alike, *runs)), *every]))[:2]
    inside = [name for name in (*latest, *every) if not folder or folders.inside(name).is_relative_to(folder)]
    return {"entries": entries, "choices": choices, "chosen": latest[::-1], "advice": _advice(folders, entries, inside)}


def _comparable(folders: Folders) -> dict[str, list[str]]:
    """Every run that the viewer may show, under the folder that holds it."""
    choices = defaultdict(list)
    for run in dict.fromkeys(run for root in folders.roots for run in folders.runs(root)):
        if not is_of_changing_model(run):
            choices[folders.name(run.parent)].append(folders.name(run))
    return dict(sorted(choices.items()))


def _advice(folders: Folders, entries: list[FolderEntry], runs: list[str]) -> list[Advice]:
    if not runs:
        trial = command("eval", "orders", "--agent", "erratic", "-k", 4)
        return [("Play a scripted agent on a bundled world. It needs no model.", trial)]
    studied = sorted(entries, key=lambda entry: entry.split == "test")  # a fix must not be chosen from the test tasks
    failing = [entry.name for entry in studied if entry.failed]
    if failing:
        with folders.read(failing[0]) as store:
            why = "Find why the attempts of a recent run fail. This calls no model."
            return [explaining(store.manifest, why, failing[0])]
    return [("Print a run's report in the terminal.", command("report", runs[0]))]
