"""The user's own agent is found from the folder in which it was played, so commands that load it must go there."""

import shlex
from collections.abc import Iterable
from pathlib import Path

from forkyard.rollout.manifest import Manifest
from forkyard.viewer.commands import Advice, command


def path_for(manifest: Manifest | None, path: str | Path) -> str:
    """As such a command must name it."""
    return str(Path(path).absolute() if manifest and manifest.is_elsewhere else path)


def given_there(manifest: Manifest | None, advice: Iterable[Advice]) -> list[Advice]:
    """Each line in a subshell, which leaves the user where they are."""
    if not (manifest and manifest.is_elsewhere):
        return list(advice)
    going = f"cd {shlex.quote(manifest.agent_folder)}"
    return [(why, "\n".join(f"({going} && {line})" for line in lines.split("\n"))) for why, lines in advice]


def explaining(manifest: Manifest, why: str, run: str | Path, *options: str) -> Advice:
    """An application takes part in the replays of its episodes."""
    return given_there(manifest, [(why, command("explain", path_for(manifest, run), *options))])[0]
