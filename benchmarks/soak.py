"""Plays many attempts into one run while the command, its workers and its endpoint fail, and then checks the run.

    python benchmarks/soak.py [ATTEMPTS] [--seed N] [--own-agent] [--keep FOLDER]

The command's first life is long, so that a slow leak shows. The others are ended by SIGKILL or SIGINT at random
points, some while they start. It needs Linux, and exits with 1 if a check fails.

In the manual's run, the `erratic` script played most attempts. The rest went through an endpoint that gave seven
kinds of fault, in 5,007 of its 24,725 answers. The command was killed 18 times and interrupted 16 times, and nothing
was left running. Memory is that of all the processes together.
"""

import argparse
import ctypes
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import psutil
from common import FORKYARD
from soak_audit import Audit
from soak_world import PLAYS, TASKS, FaultyEndpoint, write_world

ENDPOINT_EVERY = 100  # one attempt in so many is played by a model, through the endpoint
CLERK = f"python:{Path(__file__).absolute().with_name('soak_world.py')}:Clerk"
FIRST_LIFE = 0.3  # of the attempts
GROWTH_IN_A_LIFE, GROWTH_ACROSS_LIVES = 1.1, 1.25
FOR_A_CORE = 2  # times the largest process; how many processes there are depends on the load
GRACE = 30  # seconds for a process to end
_ADOPT_ORPHANS = 36  # PR_SET_CHILD_SUBREAPER


@dataclass
class Life:
    """One `forkyard eval`, and its memory in MiB."""

    stop: signal.Signals | None = None
    at: float = float("inf")  # attempts with a verdict
    after: float = float("inf")  # seconds
    peak: float = 0  # of all its processes together
    largest: float = 0  # of any one
    playing: dict[int, list[float]] = field(default_factory=dict)  # each process's, while verdicts came

    @property
    def growth(self) -> float | None:
        """Summed over its processes, from each one's second quarter to its last. A new worker is thus no leak."""
        lasting = [(sizes, len(sizes) // 4) for sizes in self.playing.values() if len(sizes) >= 32]
        early = sum(median(sizes[quarter : 2 * quarter]) for sizes, quarter in lasting)
        return sum(median(sizes[-quarter:]) for sizes, quarter in lasting) / early if early else None


def descendants() -> list[psutil.Process]:
    """Those that are running. Orphans are among them, since this process adopts them."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found += [process] if process.status() != psutil.STATUS_ZOMBIE else []
    return found


def memory(processes: list[psutil.Process]) -> dict[int, float]:
    """Each one's proportional share of the pages that no file backs, which other programs do not move."""
    sizes = {}
    for process in processes:
        with suppress(OSError):
            lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
            kib = sum(int(line.split()[1]) for line in lines if line.startswith(("Pss_Anon", "Pss_Shmem")))
            sizes[process.pid] = kib / 1024
    return sizes


class Soak:
    def __init__(self, folder: Path, attempts: int, seed: int, agent: str) -> None:
        self.folder, self.attempts, self.chance = folder, attempts, random.Random(seed)
        self.audit, self.endpoint = Audit(folder / "run", attempts // TASKS), FaultyEndpoint(seed)
        self.faults, self.kills, self.lives = self.audit.faults, Counter[str](), list[Life]()
        self.child_kills = sorted(self.chance.sample(range(attempts), 20 + attempts // 5000), reverse=True)
        self.tick = 0.5 if attempts > 100_000 else 0.1  # seconds between looks
        self.patience = 90 + attempts / 1500  # seconds without a new verdict, as while the run is summarised
        write_world(folder / "world")
        (folder / "tmp").mkdir()
        (folder / "plays").touch()
        agents = f"tools=1,{agent}={ENDPOINT_EVERY - 1}"
        self.command = [FORKYARD, "eval", "world", "--agent", agents, "-k", str(attempts // TASKS), "--json"]
        self.command += ["--model", "openai/m", "--base-url", self.endpoint.url, "--seed", str(seed), "--out", "run"]
        places = {"TMPDIR": "tmp", "XDG_CACHE_HOME": "cache", PLAYS: "plays"}
        self.variables = os.environ | {"OPENAI_API_KEY": "none"} | {k: str(folder / v) for k, v in places.items()}

    def play(self) -> None:
        first, chance = FIRST_LIFE * self.attempts, self.chance
        points = [
            first,
            *sorted(chance.uniform(first, 0.95 * self.attempts) for _ in range(4 + self.attempts // 50_000)),
        ]
        planned = []
        for number, at in enumerate(points):
            stops = [signal.SIGKILL, signal.SIGINT]
            planned.append(Life(stops[number % 2], at=at))
            if number % 3 == 0:
                planned.append(Life(chance.choice(stops), after=chance.uniform(0.5, 3)))
        for life in planned:
            self.live(life)
        # Attempts that stay in error make the command exit with 3, and the next plays them again.
        if not any(self.live(Life()) == 0 for _ in range(5)):
            self.faults["the run was never completed"].append("five lives")

    def live(self, life: Life) -> int:
        self.lives.append(life)
        name = f"life {len(self.lives)}"
        with (self.folder / "report.json").open("w") as out, (self.folder / f"{name}.log").open("w") as log:
            command = subprocess.Popen(
                self.command, cwd=self.folder, env=self.variables, stdout=out, stderr=log, start_new_session=True
            )
        try:
            self.harass(command, life)
            if life.stop and command.poll() is None:
                # A terminal sends Ctrl-C to the whole group, and the kernel kills one process.
                (os.killpg if life.stop == signal.SIGINT else os.kill)(command.pid, life.stop)
                self.kills[f"{life.stop.name} to the command"] += 1
            with suppress(subprocess.TimeoutExpired):
                command.wait(GRACE)
            if command.returncode not in (0, 3, *([-life.stop, 128 + life.stop] if life.stop else [])):
                said = Path(log.name).read_text()[-500:]
                self.faults["the command hung or gave up"].append(f"{name}: status {command.returncode}: {said}")
            deadline = time.monotonic() + GRACE
            while descendants() and time.monotonic() < deadline:
                time.sleep(self.tick)
        finally:
            for process in descendants():
                with suppress(psutil.Error):
                    self.faults["a process was left running"].append(f"{name}: {' '.join(process.cmdline())[:200]}")
                    process.kill()
            command.wait()
            psutil.wait_procs(psutil.Process().children(), GRACE)
        growth = f", {life.growth:.2f} times as much late as early" if life.growth else ""
        sizes = f"{life.peak:.0f} MiB, {life.largest:.0f} in one process{growth}"
        print(f"{name}: status {command.returncode} at {self.audit.graded:,}; {sizes}", flush=True)
        return command.returncode

    def harass(self, command: subprocess.Popen[bytes], life: Life) -> None:
        """Until the command ends, stalls or is due to be stopped: measure it, and kill its descendants."""
        began = moved = time.monotonic()
        while command.poll() is None and time.monotonic() < min(began + life.after, moved + self.patience):
            time.sleep(self.tick)
            processes, before = descendants(), self.audit.graded
            sizes = memory(processes)
            life.peak, life.largest = max(life.peak, sum(sizes.values())), max([life.largest, *sizes.values()])
            self.audit.watch()
            if self.audit.graded == before:
                continue
            moved = time.monotonic()
            for pid, size in sizes.items():
                life.playing.setdefault(pid, []).append(size)
            if self.audit.graded >= life.at:
                return
            children = [process for process in processes if process.pid != command.pid]
            if children and self.child_kills and self.child_kills[-1] <= self.audit.graded:
                self.child_kills.pop()
                with suppress(psutil.NoSuchProcess):
                    self.chance.choice(children).kill()
                    self.kills["SIGKILL to a descendant"] += 1

    def check(self) -> None:
        self.audit.finish(self.folder / "plays")
        counts, first = self.audit.counts, self.lives[0]
        report = json.loads((self.folder / "report.json").read_text() or "{}")
        if (report.get("passed"), report.get("failed")) != (counts["pass"], counts["fail"]):
            self.faults["the report disagrees with the episodes"].append("report.json")
        for number, life in enumerate(self.lives, 1):
            if (life.growth or 0) > GROWTH_IN_A_LIFE:
                self.faults["memory grew within a life"].append(f"life {number}")
            if life.largest > GROWTH_ACROSS_LIVES * first.largest:
                self.faults["memory grew across lives"].append(f"life {number}")
            if life.peak > FOR_A_CORE * len(os.sched_getaffinity(0)) * first.largest:
                self.faults["all processes together took too much memory"].append(f"life {number}")
        for path in (self.folder / "tmp").iterdir():
            self.faults["something was left in the temporary folder"].append(path.name)
        needed = {
            "no attempt passed, or none failed": counts["pass"] and counts["fail"],
            "no try erred": counts["played again"],
            "a kind of kill was never made": len(self.kills) == 3,
            "the first life was too brief to show a leak": first.growth,
        }
        for lack in (lack for lack, met in needed.items() if not met):
            self.faults["the soak was too short to count"].append(lack)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("attempts", type=int, nargs="?", default=1_000_000, help=f"a multiple of {TASKS}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--own-agent", action="store_true", help="for `erratic`: more kinds of mistake, in one process")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the run and the logs")
    given = parser.parse_args()
    if given.attempts <= 0 or given.attempts % TASKS:
        parser.error(f"the attempts must be a multiple of {TASKS}")
    if ctypes.CDLL(None).prctl(_ADOPT_ORPHANS, 1, 0, 0, 0):
        sys.exit("this process cannot adopt orphans, so it would not see what is left running")
    for stop in (signal.SIGINT, signal.SIGTERM):  # a background job ignores the first, and so would its children
        signal.signal(stop, signal.default_int_handler)
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (given.keep or Path(scratch, "soak")).absolute()
        folder.mkdir(parents=True)
        soak = Soak(folder, given.attempts, given.seed, CLERK if given.own_agent else "erratic")
        soak.play()
        soak.check()
    print(f"{given.attempts:,} attempts in {len(soak.lives)} lives and {time.monotonic() - began:.0f} s")
    for title, counts in {"episodes": soak.audit.counts, "kills": soak.kills, "answers": soak.endpoint.answers}.items():
        print(f"{title}: {'; '.join(f'{what} {count:,}' for what, count in counts.most_common())}")
    for title, sizes in {
        "all processes": [life.peak for life in soak.lives],
        "one process": [life.largest for life in soak.lives],
    }.items():
        print(f"peak memory of {title}: {max(sizes):.0f} MiB, {max(sizes) / sizes[0]:.2f} times the first life's")
    for fault, places in soak.faults.items():
        print(f"FAULT: {fault}, {len(places):,} times: {'; '.join(places[:5])}")
    print("failed" if soak.faults else "every check held")
    sys.exit(bool(soak.faults))


if __name__ == "__main__":
    main()
