"""How long a run takes to open, at 100, 10,140 and 100,000 episodes that the `erratic` agent really played.

The runs have 20 attempts at each of 5, 507 and 5,000 tasks. The figures are medians of 15 loads and of 5 starts, which
are mostly imports. Of the grid's time, the server takes 8, 26 and 225 ms.
"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

from common import FORKYARD, measure
from playwright.sync_api import sync_playwright

import forkyard

K, TASKS = 20, (5, 507, 5000)
ORDERS = Path(forkyard.__file__).parent / "worlds/bundled/orders"
if not (CHROMIUM := shutil.which("chromium-headless-shell") or shutil.which("chromium")):
    print("skipped: it needs Chromium on the PATH")
    sys.exit()


def played(folder: Path, number: int) -> Path:
    world = shutil.copytree(ORDERS, folder / f"world-{number}")
    tasks = [json.loads(line) for line in (world / "tasks.jsonl").read_text().splitlines()]
    lines = [json.dumps(tasks[n % len(tasks)] | {"id": f"task-{n}"}) for n in range(number)]
    (world / "tasks.jsonl").write_text("\n".join(lines))
    measure(FORKYARD, "eval", world, "--agent", "erratic", "-k", K, "--out", run := folder / f"run-{number}")
    return run


@contextmanager
def viewer(run: Path):
    with subprocess.Popen([FORKYARD, "view", run, "--port", "0"], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[2]
        finally:
            process.terminate()


def median(action, rounds: int) -> float:
    times = []
    for _ in range(rounds):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def timings(page, run: Path) -> dict[str, float]:
    def show(address: str) -> None:
        assert page.goto(address).status == 200
        page.evaluate("new Promise(drawn => requestAnimationFrame(() => setTimeout(drawn)))")

    def from_the_command() -> None:
        with viewer(run) as address:
            show(address)
            page.goto("about:blank")

    found = {"from the command to the grid": median(from_the_command, 5)}
    with viewer(run) as address:
        show(address)
        assert page.locator(".cells a").count() >= 100
        episode = page.locator(".cells a").last.evaluate("link => link.href")
        found["the grid, in a running viewer"] = median(lambda: show(address), 15)
        found["of that, the server"] = median(lambda: urlopen(address).read(), 15)
        found["an episode"] = median(lambda: show(episode), 15)
        page.goto("about:blank")
    return found


with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
    runs = [played(Path(folder), number) for number in TASKS]
    page = driver.chromium.launch(executable_path=CHROMIUM).new_page()
    results = [timings(page, run) for run in runs]
for name, least in results[0].items():
    sizes = zip(TASKS, (result[name] for result in results), strict=True)
    print(f"{name}:", "; ".join(f"{K * n:,}: {1000 * took:,.0f} ms ({took / least:.2f})" for n, took in sizes))
