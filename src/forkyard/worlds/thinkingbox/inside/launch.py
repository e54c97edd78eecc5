"""Starting a job: a server on stdio, a template of a server, or a template for tests."""

import faulthandler
import gc
import json
import runpy
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from forkyard.processes.channel import Channel, serve_forks


def main() -> None:
    job = json.loads(sys.argv[1])
    faulthandler.enable()
    if job["kind"] == "server":
        _surround(job["embedded"], job["now"])
        _run_as_main(job["arguments"])
        return
    gc.disable()  # collecting would slow the imports, and leave holes in the pages that the forks share
    channel = Channel.from_stdin()
    channel.receive()
    if job["kind"] == "tests":
        from . import testing

        testing.supply_names()
        channel.send(None)
        serve_forks(channel, testing.run_test)
    else:
        from . import hosting

        _surround(job["embedded"], job["now"])
        hosting.intercept(channel)
        try:
            _run_as_main(job["arguments"])
        except SystemExit as stop:
            if stop.code:
                raise
        channel.send(None)  # it served its empty input in some other way, and must be started for each attempt


def _surround(embedded: bool, now: float | None) -> None:
    if embedded:
        from . import search

        search.stand_in_for_typesense()
    if now is not None:
        import_module("time_machine").travel(now, tick=False).start()


def _run_as_main(arguments: Sequence[str]) -> None:
    if arguments[0] == "-m":
        sys.path.insert(0, str(Path.cwd()))
        sys.argv = list(arguments[1:])
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.path.insert(0, str(Path(arguments[0]).resolve().parent))
        sys.argv = list(arguments)
        runpy.run_path(arguments[0], run_name="__main__")
