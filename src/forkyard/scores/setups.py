"""What differs in the way that two runs were set up."""

from collections.abc import Iterator, Mapping

from forkyard.core.records import Record
from forkyard.rollout.manifest import Manifest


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
    return manifest.settings | options | {"attempts at each task": manifest.plan.k}


def _edits(label: str, old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[SetupChange]:
    """Both hold hashes, which would tell the reader nothing. What only one run has follows from a setting."""
    for key in old:
        if new.get(key, old[key]) != old[key]:
            yield SetupChange(what=label.format(key), before="one version", after="another version")
