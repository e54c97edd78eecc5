"""A world with more tasks than its own, such as those that `synthesize` wrote."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from pydantic import ValidationError

from forkyard.core.errors import BadInput
from forkyard.core.protocols import Instance, World
from forkyard.core.records import explain
from forkyard.core.tasks import Problem, Task
from forkyard.files.records import json_records
from forkyard.worlds.database.tasks import tidied

OPTION = "add_tasks"
Adopted = tuple[Sequence[Task], Sequence[Problem]]


def read_added(path: Path) -> list[Task]:
    tasks = []
    for place, record in json_records(path):
        try:
            tasks.append(Task.model_validate(tidied(record, {})))
        except ValidationError as error:
            raise BadInput(f"{place}: {explain(error, Task.model_fields)}") from None
    if not tasks:
        raise BadInput(f"{path}: there are no tasks")
    return tasks


def located(options: Mapping[str, str]) -> dict[str, str]:
    """The same options, for any directory."""
    return {key: str(Path(v).expanduser().absolute()) if key == OPTION and v else v for key, v in options.items()}


async def adopt(world: World, tasks: Sequence[Task]) -> Adopted:
    """The tasks as the world plays them, and what is wrong with them on paper."""
    take = getattr(world, "adopt", None)
    if not take:
        raise BadInput("only a world that is graded by its database takes new tasks")
    adopted: Adopted = await take(tasks)
    return adopted


async def with_tasks(world: World, tasks: Sequence[Task]) -> World:
    taken = {task.id for task in world.tasks} & {task.id for task in tasks}
    if taken:
        raise BadInput(f"{OPTION}: the world already has a task {min(taken)}")
    adopted, problems = await adopt(world, tasks)
    return Retasked(world, [*world.tasks, *adopted], [*world.problems, *problems])


class Retasked:
    def __init__(self, world: World, tasks: Sequence[Task], problems: Sequence[Problem]) -> None:
        self.world, self.tasks, self.problems = world, tasks, problems
        self.hashes, self.traits = world.hashes, world.traits

    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager[Instance]:
        return self.world.open(task, seed)

    async def adopt(self, tasks: Sequence[Task]) -> Adopted:
        return await adopt(self.world, tasks)
