"""Starting a MiniWoB++ episode in a running Chromium, against launching one to the same first screenshot.

It takes the median of 10 rounds. The manual's ratio is to the launch alone. The faster start relies on a context that
was made while the episode before was playing; back to back, there is no time for that.
"""

import asyncio
import time
from statistics import median

from forkyard import open_world

ROUNDS = 10


async def start(world):
    began = time.perf_counter()
    async with world.open(world.tasks[0], 0):
        return time.perf_counter() - began


async def main():
    launches, firsts, paced, hurried = [], [], [], []
    for _ in range(ROUNDS):
        async with open_world("miniwob:click-button") as world:
            began = time.perf_counter()
            await world.chromium.launched()
            launches.append(time.perf_counter() - began)
            firsts.append(launches[-1] + await start(world))
            await asyncio.sleep(2)  # as an episode's model would take
            paced.append(await start(world))
            hurried += [await start(world) for _ in range(3)]
    launch, first = median(launches), median(firsts)
    print(f"A launch: {launch * 1000:.0f} ms, and {first * 1000:.0f} ms to the first screenshot")
    for name, times in (("With a context made ahead", paced), ("Back to back", hurried)):
        own = median(times)
        print(f"{name}: {own * 1000:.0f} ms: {own / launch:.2f} of a launch, {own / first:.2f} of the first start")


asyncio.run(main())
