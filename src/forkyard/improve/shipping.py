"""The files that `improve` leaves beside the layers, for a person to read and to copy into their own code."""

from collections.abc import Iterator
from difflib import unified_diff
from pathlib import Path

from forkyard.core.episodes import Episode
from forkyard.core.text import encodable
from forkyard.experiment.change import Change
from forkyard.improve.files import replace_text
from forkyard.layers.files import checked, layers_text
from forkyard.rollout.store import episodes_of

LAYERS, DIFF, GUARDS = "change.yaml", "change.diff", "guards.py"


def write_diff(file: Path, runs: tuple[Path, Path] | None) -> str | None:
    return _write(file, "\n".join(_read_differently(runs).values()) if runs else "")


def diffs_of(change: Change, runs: tuple[Path, Path]) -> dict[str, str]:
    """All that one change adds, by the name of the file. `runs` are without it and with it."""
    layers = [checked(layer) for layer in (*change.inner_layers, *change.layers)]
    added = {GUARDS: _guards(change), LAYERS: layers_text(layers).partition("layers:\n")[2]}
    diffs = _read_differently(runs) | {name: _diff(name, "", text) for name, text in added.items() if text}
    return {name: encodable(text) for name, text in diffs.items()}


def _read_differently(runs: tuple[Path, Path]) -> dict[str, str]:
    """Of what the agent really read in two runs of the same tasks, so it serves an application's own prompt too."""
    old, new = map(_first_episode, runs)
    pairs = zip(_texts(old), _texts(new), strict=True) if old and new else ()
    return {name: diff for (name, was), (_, now) in pairs if (diff := _diff(name, was, now))}


def _diff(name: str, was: str, now: str) -> str:
    return "\n".join(unified_diff(was.splitlines(), now.splitlines(), f"a/{name}", f"b/{name}", lineterm=""))


def _first_episode(run: Path) -> Episode | None:
    return next((episode for episode in episodes_of(run) if episode.verdict and episode.messages), None)


def _texts(episode: Episode) -> Iterator[tuple[str, str]]:
    yield "policy.md", "\n\n".join(message.content for message in episode.messages if message.role == "system")
    described = []
    for tool in sorted(episode.tools, key=lambda tool: tool.name):
        described += [f"# {tool.name}", tool.description]
        for name, schema in tool.parameters.get("properties", {}).items():
            if isinstance(schema, dict) and schema.get("description"):
                described.append(f"- {name}: {schema['description']}")
    yield "tools.md", "\n".join(described)


def write_guards(file: Path, kept: Change) -> str | None:
    return _write(file, _guards(kept))


def _guards(kept: Change) -> str:
    """Only the new ones. In one file with those that were given, a function could hide another of its name."""
    layers = [checked(layer) for layer in (*kept.inner_layers, *kept.layers) if "guards" in layer]
    return "\n\n\n".join(layer["guards"]["code"].strip() for layer in layers)


def _write(file: Path, text: str) -> str | None:
    replace_text(file, text and encodable(text) + "\n")
    return str(file) if text else None
