"""`forkyard --help` against that of a Typer application with one empty command.

The figure is the median of 21.
"""

import sys
from statistics import median

from common import FORKYARD, measure

EMPTY = "import typer; app = typer.Typer(); app.command()(lambda: None); app()"

times = [(measure(FORKYARD, "--help"), measure(sys.executable, "-c", EMPTY, "--help")) for _ in range(21)]
ours, empty = (median(cost.seconds for cost in column) for column in zip(*times, strict=True))
print(f"forkyard: {ours * 1000:.0f} ms; empty: {empty * 1000:.0f} ms")
print(f"--help takes {ours / empty:.2f} times that of an empty Typer application")
