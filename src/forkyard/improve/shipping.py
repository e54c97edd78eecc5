"""The files that `improve` leaves beside the layers, for a person to read and to copy into their own code."""

from pathlib import Path

from forkyard.core.text import encodable
from forkyard.experiment.change import Change
from forkyard.improve.files import replace_text
from forkyard.layers.files import checked, layers_text
from forkyard.rollout.briefing_diffs import briefing_diffs, diff

LAYERS, DIFF, GUARDS = "change.yaml", "change.diff", "guards.py"


def write_diff(file: Path, runs: tuple[Path, Path] | None) -> str | None:
    return _write(file, "\n".join(briefing_diffs(*runs).values()) if runs else "")


def diffs_of(change: Change, runs: tuple[Path, Path]) -> dict[str, str]:
    """All that one change adds, by the name of the file. `runs` are without it and with it."""
    layers = [checked(layer) for layer in (*change.inner_layers, *change.layers)]
    added = {GUARDS: _guards(change), LAYERS: layers_text(layers).partition("layers:\n")[2]}
    diffs = briefing_diffs(*runs) | {name: diff(name, "", text) for name, text in added.items() if text}
    return {name: encodable(text) for name, text in diffs.items()}


def write_guards(file: Path, kept: Change) -> str | None:
    return _write(file, _guards(kept))


def _guards(kept: Change) -> str:
    """Only the new ones. In one file with those that were given, a function could hide another of its name."""
    layers = [checked(layer) for layer in (*kept.inner_layers, *kept.layers) if "guards" in layer]
    return "\n\n\n".join(layer["guards"]["code"].strip() for layer in layers)


def _write(file: Path, text: str) -> str | None:
    replace_text(file, text and encodable(text) + "\n")
    return str(file) if text else None
