"""The share of an episode's CPU time that only the run's own process can spend, which limits what more cores give.

One process receives, stores and summarises every episode, which is 12% of an episode's CPU time. In this model, which
no machine with more than two cores has tested, the rate is the least of three limits:

- The processes: their number, over an episode's CPU time. There is one for each core and for each four of
  `--concurrency`, so the default of 16 allows four.
- The process that stores: about 8 times one core's rate, which is the limit on 64 cores. A model call costs a few
  milliseconds in the playing process, so with a model more cores help.
- The model: `--concurrency`, over an episode's duration. With a real model this comes long before the others.
"""

import asyncio
import os
import pickle
import tempfile
import time
from pathlib import Path

import psutil

from forkyard import Plan, evaluate
from forkyard.rollout.store import episodes_of, read_run
from forkyard.scores.keeping import write_and_summarise

FIRST, LAST = 1000, 3500  # episodes, of 3,600
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
used = []


def note(label: str, done: int, total: int, detail: str) -> None:
    if done in (FIRST, LAST):
        workers = psutil.Process().children(recursive=True)
        used.append(time.process_time() + sum(sum(worker.cpu_times()[:2]) for worker in workers))


with tempfile.TemporaryDirectory() as scratch:
    played, again = Path(scratch, "played"), Path(scratch, "again")
    asyncio.run(evaluate(Plan(world="orders", agent="solution", k=20), played, note))
    sent = [pickle.dumps(episode.model_copy(update={"tools": ()})) for episode in episodes_of(played)]
    started = time.process_time()
    with read_run(played) as first, write_and_summarise(again) as store:
        store.set_manifest(first.manifest)
        for episode in map(pickle.loads, sent):
            store.find(episode.task, episode.attempt)
            store.put(episode)
    serial, whole = (time.process_time() - started) / len(sent), (used[1] - used[0]) / (LAST - FIRST)
print(f"receiving, storing and summarising take {serial * 1000:.2f} ms of {whole * 1000:.2f}: {serial / whole:.2f}")
