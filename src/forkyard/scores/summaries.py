"""What a run keeps of each task, so that a report need not read its episodes. All of it can be worked out again."""

import json
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict

from forkyard.core.version import __version__
from forkyard.rollout.store import Store

_VERSION = f"{__version__} 4"  # raise the number when a summary comes to mean something else


class TaskSummary(BaseModel):
    model_config = ConfigDict(defer_build=True)
    kind: ClassVar[str]

    @classmethod
    @abstractmethod
    def work_out(cls, store: Store, task: str) -> Self: ...

    @classmethod
    def kept(cls, store: Store, task: str) -> Self | None:
        body = store.summary(task, cls.kind, _VERSION)
        return None if body is None else cls.model_validate(json.loads(body))

    @classmethod
    def read(cls, store: Store, tasks: Sequence[str]) -> Iterator[tuple[str, Self]]:
        for task in tasks:
            yield task, cls.kept(store, task) or cls.work_out(store, task)

    @classmethod
    def keep(cls, store: Store, tasks: Sequence[str]) -> None:
        for task in tasks:
            if store.summary(task, cls.kind, _VERSION) is None:
                fields = cls.work_out(store, task).model_dump(exclude_defaults=True)
                store.set_summary(task, cls.kind, _VERSION, json.dumps(fields))
