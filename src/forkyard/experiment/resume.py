"""The one rule for going on with stored work: all that shaped it must be as it was."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from forkyard.core.errors import BadInput
from forkyard.core.text import listed
from forkyard.rollout.manifest import Manifest
from forkyard.rollout.store import FILE, read_run


def refuse_changes(folder: Path, what: str, changes: Sequence[str]) -> None:
    """`what` is what the folder holds, such as "run"."""
    if changes:
        lead = f"{folder} holds a different {what}, so it cannot be resumed; choose another --out:"
        raise BadInput(listed(lead, changes))


def changed_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [
        f"{key}: was {old.get(key, 'not set')}, now {new.get(key, 'not set')}"
        for key in {**old, **new}
        if old.get(key) != new.get(key)
    ]


def changed_content(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    """Both hold hashes, which would tell the reader nothing."""
    for key in {**old, **new}:
        if key not in old:
            yield f"{key}: added"
        elif key not in new:
            yield f"{key}: removed"
        elif old[key] != new[key]:
            yield f"{key}: changed"


def changed_run(stored: Manifest, now: Manifest) -> list[str]:
    """Addresses, prices and retries may change, and k may grow."""
    changes = changed_settings(stored.settings, now.settings)
    if now.plan.k < stored.plan.k:
        changes.append(f"k: was {stored.plan.k}, now {now.plan.k}; it can only grow")
    return [*changes, *changed_content(_content(stored), _content(now))]


def refuse_another_run(folder: Path, manifest: Manifest, models_are_open: bool) -> None:
    """Until the models are open their weights are not known, so they are not compared."""
    if not (folder / FILE).exists():
        return
    with read_run(folder, unstarted=True) as store:
        if not store.started:
            return
        stored = store.manifest
    if stored.imported:
        raise BadInput(f"{folder} holds imported conversations, which only `import` adds to; choose another --out")
    if not models_are_open:
        manifest = manifest.model_copy(update={"revisions": stored.revisions})
    refuse_changes(folder, "run", changed_run(stored, manifest))


def _content(manifest: Manifest) -> dict[str, str]:
    parts = {
        "task": {task.id: repr(task) for task in manifest.tasks},
        "the world's": manifest.world,
        "the prompt": manifest.prompts,
        "the content of": manifest.revisions,
    }
    return {f"{label} {key}": value for label, part in parts.items() for key, value in part.items()}
