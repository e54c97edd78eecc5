"""`report`, `compare` and the viewer's Report tab, on runs of the same tasks with 40 times the attempts.

It takes medians of 5, on two finished runs of the 180 `orders` tasks, which keep a summary of each task. A run that is
still playing, or that an earlier release wrote, has its episodes read instead, at about 0.3 ms each, until a command
such as `explain` next writes to it.
"""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.request import urlopen

from common import FORKYARD

FEW, MANY, ROUNDS = 14, 560, 5  # attempts at each of 180 tasks: 2,520 and 100,800 in all


def forkyard(*arguments: object) -> None:
    subprocess.run([FORKYARD, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)


def seconds(action, *arguments: object) -> float:
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started


def report_tab(run: Path) -> float:
    """In a new viewer, which has drawn nothing of it yet."""
    with subprocess.Popen([FORKYARD, "view", run, "--port", "0"], stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().split()[2]
            urlopen(address).read()
            return seconds(lambda: urlopen(address.replace("/run?", "/report?")).read())
        finally:
            process.terminate()


WORK = {
    "report": lambda run: seconds(forkyard, "report", run),
    "compare": lambda run: seconds(forkyard, "compare", run, run),
    "the Report tab": report_tab,
}
with tempfile.TemporaryDirectory() as folder:
    runs = [Path(folder, str(k)) for k in (FEW, MANY)]
    for run in runs:
        forkyard("eval", "orders", "--agent", "erratic", "-k", run.name, "--out", run)
    for name, work in WORK.items():
        few, many = map(statistics.median, zip(*([work(run) for run in runs] for _ in range(ROUNDS)), strict=True))
        print(f"{name}: {few:.2f} s, and {many:.2f} s for {MANY // FEW} times the attempts: {many / few:.2f} times")
