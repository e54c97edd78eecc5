"""Episodes a second on two cores against one: a whole `eval` of the `solution` agent on `orders`, start-up included.

Beside it is what the machine gives two separate runs.

It plays 36,000 episodes. Two separate runs, one on each core, are the most to be had: 1.69 times on the manual's
machine.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import FORKYARD

K = int(sys.argv[1]) if sys.argv[1:] else 200
EPISODES = 180 * K
first, second, *_ = sorted(os.sched_getaffinity(0))


def rate(*cores: str) -> float:
    """Of a run on each of these sets of cores, side by side."""
    with tempfile.TemporaryDirectory() as folder:
        command = FORKYARD, "eval", "orders", "--agent", "solution", "-k", str(K), "--min-pass", "1", "--out"
        started, quiet = time.perf_counter(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        runs = [subprocess.Popen(["taskset", "-c", some, *command, Path(folder, some)], **quiet) for some in cores]
        assert not any(run.wait() for run in runs)
        return len(cores) * EPISODES / (time.perf_counter() - started)


one, two, separate = rate(f"{first}"), rate(f"{first},{second}"), rate(f"{first}", f"{second}")
print(f"{two:.0f} episodes a second on two cores, against {one:.0f} on one: {two / one:.2f} times")
print(f"two separate runs: {separate:.0f}, {separate / one:.2f} times")
