"""What layers add to an episode of the `solution` agent on `orders`, which has no model to hide their cost behind.

It takes the median of five rounds of 1,800 episodes. The sandboxed rule runs on every call.
"""

import asyncio
import tempfile
import time
from statistics import median

from forkyard import Plan, evaluate, report

STACKS = {
    "bare": [],
    "ten identity layers": ["identity"] * 10,
    "one rule": [{"rules": "def action(call, memory): pass"}],
    "five guards": [{"guards": "".join(f"def guard_{n}(call, history): pass\n" for n in range(5))}],
}


def seconds(layers: list[object]) -> float:
    """From the first episode's end to the last's."""
    times: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        plan = Plan(world="orders", agent="solution", k=10, layers=layers)
        asyncio.run(evaluate(plan, folder, lambda *_: times.append(time.perf_counter())))
        played = report(folder)
        assert played.pass_at_1 == 1
    return (times[-1] - times[1]) / played.passed


rounds = [{name: seconds(layers) for name, layers in STACKS.items()} for _ in range(5)]
for name in STACKS:
    ratio = median(one[name] / one["bare"] for one in rounds)
    print(f"{name}: {1000 * median(one[name] for one in rounds):.2f} ms an episode, {ratio:.2f} times bare")
