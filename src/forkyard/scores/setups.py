"""What differs in the way that two runs were set up."""

import json
from collections.abc import Iterator, Mapping, Sequence

from forkyard.core.records import Record, digest
from forkyard.core.text import shorten
from forkyard.rollout.manifest import Manifest

_READABLE = 150  # characters


class SetupChange(Record):
    what: str
    before: str
    after: str


def setup_changes(before: Manifest, after: Manifest) -> tuple[SetupChange, ...]:
    old, new = _settings(before), _settings(after)
    settings = [
        SetupChange(what=key, before=str(old.get(key, "not set")), after=str(new.get(key, "not set")))
        for key in {**old, **new}
        if old.get(key) != new.get(key)
    ]
    return (
        *settings,
        *_edits("the world's {}", before.world, after.world),
        *_edits("the content of {}", before.revisions, after.revisions),
        *_edits("the prompt {}", before.prompts, after.prompts),
    )


def _settings(manifest: Manifest) -> dict[str, object]:
    options = {f"option {key}": value for key, value in manifest.plan.options.items()}
    layers = {"layers": _layers(manifest.plan.layers)} if manifest.plan.layers else {}
    return manifest.settings | layers | options | {"attempts at each task": manifest.plan.k}


def _layers(specs: Sequence[Mapping[str, object]]) -> str:
    """With their settings. Where those are too long to read, a hash tells two versions apart."""
    parts = [(name, json.dumps(settings, ensure_ascii=False)) for spec in specs for name, settings in spec.items()]
    whole = ", ".join(f"{name} {settings}".removesuffix(" {}") for name, settings in parts)
    names = shorten(", ".join(name for name, _ in parts))
    return whole if len(whole) <= _READABLE else f"{names} ({digest(specs)})"


def _edits(label: str, old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[SetupChange]:
    """Both hold hashes, which would tell the reader nothing. What only one run has follows from a setting."""
    for key in old:
        if new.get(key, old[key]) != old[key]:
            yield SetupChange(what=label.format(key), before="as it was", after="edited")
