"""The command line. Commands import what they need when they run, so that --help is instant."""

import errno
import gc
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import typer

from forkyard.cli import (
    aligning,
    caching,
    explaining,
    importing,
    improving,
    playing,
    probing,
    reading,
    reshaping,
    serving,
    skills,
    streams,
    synthesizing,
    training,
    viewing,
    worlds,
)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
_GROUPS: dict[str, list[Callable[..., None]]] = {
    "From your agent to a measured fix": [
        worlds.init,
        worlds.check,
        playing.evaluate,
        importing.import_,
        explaining.explain,
        improving.improve,
        viewing.view,
    ],
    "Read a run": [reading.report, reading.compare, reading.export, playing.regrade],
    "Look deeper": [probing.blame, probing.stress],
    "Fix one thing": [aligning.align, skills.skills],
    "Make tasks": [synthesizing.synthesize, synthesizing.accept, reshaping.reshape],
    "Train": [training.select, training.train, training.rerank],
    "Serve and tidy": [serving.serve, serving.proxy, caching.cache],
}
for _group, _commands in _GROUPS.items():
    for _command in _commands:
        _name = {"evaluate": "eval", "import_": "import"}.get(_command.__name__)
        app.command(_name, rich_help_panel=_group)(_command)


def _version(asked: bool) -> None:
    if asked:
        from forkyard.core.version import __version__

        print(f"forkyard {__version__}")
        raise typer.Exit


@app.callback()
def _root(version: bool = typer.Option(False, "--version", callback=_version, help="Show the version.")) -> None:
    """Find out why a tool-using LLM agent fails, fix it, and prove the fix on held-out tasks."""


def main() -> None:
    try:
        _run()
    except SystemExit as stop:
        clock = sys.modules.get("forkyard.agents.clock")
        if clock and clock.expired.is_set():  # Python would wait for that agent's threads
            with suppress(OSError):
                sys.stdout.flush()
            os._exit(stop.code if isinstance(stop.code, int) else int(bool(stop.code)))
        raise


def _run() -> None:
    from forkyard.core.errors import BadInput, CheckFailed, ForkyardError

    streams.protect()
    gc.set_threshold(20_000)  # at Python's 700, collecting takes a fifth of the time to import an SDK
    try:
        app(prog_name="forkyard")
    except ForkyardError as error:
        _fail(str(error), 2 if isinstance(error, BadInput) else 1 if isinstance(error, CheckFailed) else 3)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        _fail(f"{error.filename or 'a file could not be written'}: {error.strerror}", 3)
    except SystemExit:
        lost = streams.output_error()
        if lost and not isinstance(lost, BrokenPipeError):
            _fail(f"standard output: {lost.strerror}", 2)
        raise


def _fail(message: str, status: int) -> NoReturn:
    from forkyard.cli.output import complain

    complain("error", message)
    sys.exit(status)
