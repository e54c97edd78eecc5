"""Opening 10,000 tasks and playing each once, against 10,000 attempts at one task. Both are a whole `eval`.

With many tasks, each one's solution is played too, which alone is about 40% of the work.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from common import FORKYARD, measure

import forkyard

COUNT = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
ORDERS = Path(forkyard.__file__).parent / "worlds/bundled/orders"


def seconds(folder: Path, tasks: int) -> float:
    world = shutil.copytree(ORDERS, folder / f"world-{tasks}")
    task = json.loads((world / "tasks.jsonl").read_text().splitlines()[0])
    (world / "tasks.jsonl").write_text("\n".join(json.dumps(task | {"id": f"task-{n}"}) for n in range(tasks)))
    run = folder / f"run-{tasks}"
    took = measure(FORKYARD, "eval", world, "--agent", "solution", "-k", COUNT // tasks, "--out", run)[0]
    assert forkyard.report(run).passed == COUNT
    return took


with tempfile.TemporaryDirectory() as folder:
    one, many = seconds(Path(folder), 1), seconds(Path(folder), COUNT)
print(f"{COUNT:,} tasks take {many:.1f} s, and as many attempts at one {one:.1f} s: {many / one:.2f} times")
