"""Creating a sandbox and running a command, through Orchard's SDK, on Forkyard and on Orchard Env in one cluster.

It needs the `orchard_env` package and these variables, and skips without them. Keys are in SANDBOX_API_KEY.

    BENCH_FORKYARD_URL, BENCH_ORCHARD_URL   the two services
    BENCH_IMAGE                             with bash, already on the nodes, and in Forkyard's pool

It takes medians of 11 creations and of 500 `echo` commands, with and without a pause of 30 ms. For the manual's
figures, each service has one replica, no CPU limit and the same Debian image already on the node. Orchard Env (commit
3d7d7e9) is set up for speed, with no tools image or Redis, probes every second, only warnings logged, and its injector
pulled from loopback. Forkyard's pods request 10m of CPU, and Orchard's their whole limit.

The manual quotes commands with no pause, on two cores of a 2.6 GHz Xeon.
"""

import os
import statistics
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from importlib.util import find_spec

VARIABLES = ("BENCH_FORKYARD_URL", "BENCH_ORCHARD_URL", "BENCH_IMAGE")
ROUNDS, COMMANDS, BURST = 11, 500, 50
REST = 4  # seconds between sandboxes, in which the last is torn down and the pool is refilled
if not all(map(os.environ.get, VARIABLES)) or not find_spec("orchard_env"):
    print(f"skipped: it needs Orchard's SDK and {', '.join(VARIABLES)}")
    sys.exit()

from orchard_env import SandboxClient  # noqa: E402

ours, theirs, image = (os.environ[name] for name in VARIABLES)
# Orchard reserves what is asked for, so it is asked for little. The pool holds only the default size.
SMALL = {"cpu": "1", "memory": "1Gi"}
KINDS = {"Orchard Env": (theirs, SMALL), "Forkyard, cold": (ours, SMALL), "Forkyard, pool": (ours, {})}
creates, commands, bursts = defaultdict(list), defaultdict(list), defaultdict(list)


def time_command(sandbox, number: int) -> float:
    started = time.perf_counter()
    result = sandbox.exec(f"echo {number}")
    assert result.stdout == f"{number}\n", result
    return time.perf_counter() - started


for _ in range(ROUNDS):
    for kind, (address, size) in KINDS.items():
        time.sleep(REST)
        with SandboxClient(address) as client:
            started = time.perf_counter()
            with client.create_sandbox(image, timeout=300, **size) as sandbox:
                creates[kind].append(time.perf_counter() - started)
                assert sandbox.exec("true").succeeded

with ExitStack() as stack:
    sandboxes = {}
    for kind, address in (("Orchard Env", theirs), ("Forkyard", ours)):
        client = stack.enter_context(SandboxClient(address))
        sandboxes[kind] = stack.enter_context(client.create_sandbox(image, timeout=300, **SMALL))
    time.sleep(REST)
    for number in range(COMMANDS):
        for kind, sandbox in sandboxes.items():
            time.sleep(0.03)  # so that neither pays for what the other does after its reply
            commands[kind].append(time_command(sandbox, number))
    for _ in range(COMMANDS // BURST):
        for kind, sandbox in sandboxes.items():
            time.sleep(0.2)
            bursts[kind] += [time_command(sandbox, number) for number in range(BURST)]

for title, samples in (("create", creates), ("exec", commands), ("exec back to back", bursts)):
    baseline = statistics.median(samples["Orchard Env"])
    for kind, times in samples.items():
        median, deciles = statistics.median(times), statistics.quantiles(times, n=10, method="inclusive")
        spread = f"{deciles[0] * 1000:,.1f} to {deciles[-1] * 1000:,.1f}"
        print(f"{title}, {kind}: {median * 1000:,.1f} ms (deciles {spread}), {baseline / median:.2f} times as fast")
