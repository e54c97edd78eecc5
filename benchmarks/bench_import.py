"""Peak memory of `forkyard import`, its report included, on one JSON list of 10 MB and on one of 1 GB.

Files are streamed. The larger list holds 50,698 conversations.
"""

import json
import tempfile
from pathlib import Path

from common import FORKYARD, measure, tool_call

MESSAGES = [
    {"role": "system", "content": "A rule of the policy. " * 300},
    {"role": "user", "content": "I am Ada. Cancel my order."},
    *[{"role": role, "content": "Some words. " * 50} for role in ("assistant", "user")] * 10,
    tool_call("cancel", {"id": 445}),
    {"role": "tool", "tool_call_id": "call", "content": "ok"},
    {"role": "assistant", "content": "Done."},
]

peaks = []
for size in (10**7, 10**9):
    with tempfile.TemporaryDirectory() as folder:
        path, trial = Path(folder, "results.json"), 0
        with path.open("w") as file:
            while file.tell() < size:
                record = {"task_id": "cancel-ada", "trial": trial, "reward": 1, "traj": MESSAGES}
                file.write(("," if trial else "[") + json.dumps(record))
                trial += 1
            file.write("]")
        cost = measure(FORKYARD, "import", path, "--world", "orders", "--out", Path(folder, "run"), "--min-pass", 1)
    peaks.append(cost.peak_mib)
    print(f"{size // 10**6:,} MB, {trial:,} conversations: {cost.peak_mib:.0f} MiB, {cost.seconds:.0f} s")
print(f"a hundred times the file takes {peaks[1] / peaks[0]:.2f} times the memory")
