"""Tasks that must not be trained on, known by id and by content."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from forkyard.core.errors import BadInput
from forkyard.core.tasks import Task
from forkyard.files.typed_yaml import read_yaml
from forkyard.rollout.manifest import TaskEntry
from forkyard.rollout.store import FILE, Store, read_run
from forkyard.worlds.registry import open_world

log = logging.getLogger("forkyard")


def for_evaluation(task: Task | TaskEntry) -> bool:
    return task.evaluation_only or task.split.casefold() == "test"


async def known_tasks(store: Store) -> list[Task | TaskEntry]:
    """A run's tasks and its world's, since it may hold only the training split."""
    plan, known = store.manifest.plan, list[Task | TaskEntry](store.manifest.tasks)
    try:
        async with open_world(plan.world, plan.options) as world:
            known += world.tasks
    except BadInput as error:
        log.warning("only the run's own evaluation tasks are excluded, as its world does not open: %s", error)
    return known


class HeldOut:
    def __init__(self, tasks: Iterable[Task | TaskEntry] = ()) -> None:
        self.ids: set[str] = set()
        self.situations: dict[str, str] = {}
        self.add(tasks)

    def add(self, tasks: Iterable[Task | TaskEntry]) -> None:
        for task in tasks:
            self.ids.add(task.id)
            self.situations.setdefault(task.situation, task.id)

    async def add_named(self, name: str, known: Sequence[Task | TaskEntry]) -> None:
        """Every task of a run or of a world, or the ids in a YAML or JSON list."""
        path = Path(name)
        if (path / FILE).is_file():
            with read_run(path) as store:
                self.add(store.manifest.tasks)
        elif path.is_file():
            listed = read_yaml(path)
            ids = listed.get("uids") if isinstance(listed, dict) else listed
            if not isinstance(ids, list) or not all(isinstance(id, str) for id in ids):
                raise BadInput(f"{path}: expected a list of task ids")
            self.add(task for task in known if task.id in ids)
            unknown = [id for id in ids if id not in self.ids]
            if unknown:
                log.warning("%s: %d of its ids name no task here, such as %s", path, len(unknown), unknown[0])
        else:
            async with open_world(name) as world:
                self.add(world.tasks)

    def why(self, task: Task | TaskEntry) -> str | None:
        if for_evaluation(task):
            return "is for evaluation only" if task.evaluation_only else "is in the test split"
        if task.id in self.ids:
            return "is an evaluation task"
        twin = self.situations.get(task.situation)
        return twin and f"has the content of the evaluation task {twin}"
