"""bubblewrap sandboxes: creation against a bare launch, a fork against `cp -a`, and a thousand alive at once.

Creation is the median of 41. A fork is the median of 7, with 50 MB of changes in 2,048 files. Each of the thousand
answers a command, and its memory includes the kernel's share.
"""

import asyncio
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from forkyard import open_sandboxes
from forkyard.sandbox.sandbox import Sandboxes

MANY = 1000
SYSTEM = [word for name in ("usr", "bin", "lib", "lib64") for word in ("--ro-bind-try", f"/{name}", f"/{name}")]
BARE = ["bwrap", "--unshare-all", *SYSTEM, "--proc", "/proc", "--dev", "/dev", "/bin/true"]
CHANGES = "for d in $(seq 32); do mkdir $d; head -c 1638400 /dev/urandom | split -b 25600 - $d/; done"  # 2,048 files


def timed(*command: object) -> float:
    started = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True)
    return time.perf_counter() - started


def against(ours: list[float], theirs: list[float]) -> str:
    return f"{median(ours) * 1e3:.1f} ms against {median(theirs) * 1e3:.1f} ms"


def used_mb() -> float:
    """Of the whole machine, so that the kernel's share counts."""
    fields = {line.split(":")[0]: int(line.split()[1]) for line in Path("/proc/meminfo").read_text().splitlines()}
    return sum(fields[name] for name in ("AnonPages", "Shmem", "Slab", "KernelStack", "PageTables", "Percpu")) / 1024


async def creation(sandboxes: Sandboxes) -> None:
    bare, ours, commands = [], [], []
    for _ in range(41):
        bare.append(timed(*BARE))
        started = time.perf_counter()
        async with await sandboxes.create() as box:
            ours.append(time.perf_counter() - started)
            await box.exec("true")
            started = time.perf_counter()
            await box.exec("true")
            commands.append(time.perf_counter() - started)
    print(f"Create: {against(ours, bare)}: {median(ours) / median(bare):.2f} times")
    print(f"A command: {median(commands) * 1e3:.1f} ms")


async def forking(sandboxes: Sandboxes) -> None:
    copies, forks = [], []
    for _ in range(7):
        async with await sandboxes.create() as box:
            assert (await box.exec(CHANGES)).exit_code == 0
            changes, started = box.machine.top / "files", time.perf_counter()
            async with await box.fork() as child:
                forks.append(time.perf_counter() - started)
                assert (await child.exec("cat */* | wc -c")).stdout == "52428800\n"
                with tempfile.TemporaryDirectory() as folder:
                    copies.append(timed("cp", "-a", changes, folder))
        await asyncio.sleep(1)
    print(f"Fork: {against(forks, copies)}: {median(copies) / median(forks):.1f} times as fast")


async def crowd(sandboxes: Sandboxes) -> None:
    before, started = used_mb(), time.perf_counter()
    boxes = await asyncio.gather(*(sandboxes.create() for _ in range(MANY)))
    created = time.perf_counter()
    results = await asyncio.gather(*(box.exec(f"echo {n} >n; cat n") for n, box in enumerate(boxes)))
    seconds = f"created in {created - started:.1f} s, all answered in {time.perf_counter() - created:.1f} s"
    failed = sum(result.stdout != f"{n}\n" for n, result in enumerate(results))
    await asyncio.sleep(1)
    print(f"{MANY} alive: {seconds}, {failed} failed, {(used_mb() - before) / MANY:.2f} MB each")


async def main() -> None:
    async with open_sandboxes("bubblewrap") as sandboxes:
        for part in (creation, forking, crowd):
            await part(sandboxes)


if __name__ == "__main__":
    asyncio.run(main()) if shutil.which("bwrap") else print("skipped: install bubblewrap", file=sys.stderr)
