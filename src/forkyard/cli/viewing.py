"""view."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def view(
    runs: Annotated[
        list[Path] | None,
        Argument(
            metavar="[RUN]...",
            help="What eval, import, improve, stress, align or train wrote, or folders of those; by default runs/.",
        ),
    ] = None,
    port: Annotated[
        int | None, Option(min=0, max=65535, help="By default 8642, or any free one if that is taken.")
    ] = None,
    open: Annotated[bool, Option("--open", help="Open the page in your browser.")] = False,
) -> None:
    """Look at runs in a browser, finished or not."""
    import asyncio
    import os
    import signal
    import threading
    import webbrowser

    from forkyard.viewer import app

    def begun(address: str) -> None:
        print(f"Viewing at {address} (Ctrl-C ends it)", flush=True)
        if open:  # a browser in the terminal would not return
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()

    for ending in (signal.SIGINT, signal.SIGTERM):  # it has nothing to save, and a page in the making would hold it up
        signal.signal(ending, lambda *_: os._exit(0))
    asyncio.run(app.view(runs or (), port, begun))
