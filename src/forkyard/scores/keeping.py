"""Writing to a run, so that it is quick to report on afterwards."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from forkyard.rollout.store import Store, write_run
from forkyard.scores.causes import TaskCauses
from forkyard.scores.task_totals import TaskTotals


@contextmanager
def write_and_summarise(folder: Path) -> Iterator[Store]:
    """As `write_run`. Unless the block raises, the tasks that it changed are summarised as it ends."""
    with write_run(folder) as store:
        yield store
        if store.started:
            tasks = [task.id for task in store.manifest.tasks]
            failing = {task for task, _, outcome, _ in store.counts() if outcome == "fail"}
            with store.connection:
                TaskTotals.keep(store, tasks)
                TaskCauses.keep(store, [task for task in tasks if task in failing])
