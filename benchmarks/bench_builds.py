"""Building 30 seeded TermiGen tasks in turn into an empty cache, then opening them again. The idle agent is graded.

FORKYARD_TERMIGEN names the folder of its Harbor tasks, and FORKYARD_DEBIAN a root folder that stands in for FROM.

The manual's figures are from bubblewrap. The set's 3,566 tasks open in about 1.5 s of one core, and the 30 builds leave
8.8 GB of cache.
"""

import asyncio
import os
import random
import sys
import tempfile
import time
from statistics import median

from forkyard import Task, World, open_world
from forkyard.core.errors import ForkyardError
from forkyard.sandbox.bubblewrap import cache

TASKS = 30


async def start(world: World, task: Task, graded: bool) -> float | None:
    """The seconds until an attempt could take its first step."""
    began = time.perf_counter()
    try:
        async with world.open(task, 0) as attempt:
            seconds = time.perf_counter() - began
            if graded:
                print(f"{task.id}: {seconds:.1f} s; {(await attempt.grade([])).reason or 'PASSES'}", flush=True)
            return seconds
    except ForkyardError as error:
        print(f"{task.id}: ERROR: {str(error)[:300]} ... {str(error)[-300:]}", flush=True)
        return None


async def main(name: str, options: dict[str, str]) -> None:
    began = time.perf_counter()
    async with open_world(name, options) as world:
        print(f"{len(world.tasks)} tasks open in {time.perf_counter() - began:.1f} s")
        tasks = random.Random(0).sample(sorted(world.tasks, key=lambda task: task.id), TASKS)
        built = {task.id: seconds for task in tasks if (seconds := await start(world, task, graded=True))}
    first, second, *_ = built.values()
    print(f"{len(built)} of {TASKS} build. The second takes {second / first:.2f} of the first's time", end=", ")
    print(f"and the median {median(built.values()) / first:.2f}")
    kept = await cache.sizes()
    async with open_world(name, options) as world:
        again = [await start(world, task, graded=False) or 0 for task in tasks if task.id in built]
    new = len((await cache.sizes()).keys() - kept.keys())
    print(f"A second run builds {new} steps, and takes {sum(again) / sum(built.values()):.3f} of the first's time")
    print(f"{median(again):.1f} s a task; the cache has {len(kept)} steps, in {sum(kept.values()) / 2**30:.1f} GB")


if __name__ == "__main__":
    folder, root = os.environ.get("FORKYARD_TERMIGEN"), os.environ.get("FORKYARD_DEBIAN")
    if not (folder and root):
        print("skipped: it needs TermiGen's tasks in FORKYARD_TERMIGEN, and a Debian root folder in FORKYARD_DEBIAN")
        sys.exit()
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        try:
            asyncio.run(main(f"harbor:{folder}", {"images": f"*={root}"}))
        finally:
            asyncio.run(cache.trim(0))
