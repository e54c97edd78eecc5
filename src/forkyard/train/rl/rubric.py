"""The rubric process reward: a judge's marks for how an episode went about its task. Only training hears of them."""

import asyncio
import json
import logging
from collections.abc import Sequence
from pathlib import Path

from pydantic import Field, TypeAdapter, ValidationError

from forkyard import prompts
from forkyard.core.episodes import Episode
from forkyard.core.errors import AttemptError, BadInput, ContextOverflow
from forkyard.core.messages import Message
from forkyard.core.protocols import Model
from forkyard.core.records import Record, derive, explain
from forkyard.core.tasks import Task
from forkyard.core.text import shorten
from forkyard.experiment.designer import read_object
from forkyard.files.typed_yaml import read_yaml, resolve
from forkyard.rollout.export import as_record
from forkyard.train.recipes.methods import Grpo, Positive

log = logging.getLogger("forkyard")
_OBSERVATION, _REFERENCE = 1200, 8000  # characters


class Criterion(Record):
    name: str = Field(min_length=1)
    question: str = Field(min_length=1)
    weight: Positive = 1.0


def read_rubric(path: Path) -> list[Criterion]:
    form = TypeAdapter(list[Criterion])
    schema = form.json_schema()
    listed = resolve(read_yaml(path), schema, schema)
    if not isinstance(listed, list) or not listed:
        raise BadInput(f"{path}: expected a list of criteria, each with a name, a question and a weight")
    try:
        criteria = form.validate_python(listed)
    except ValidationError as error:
        raise BadInput(f"{path}: {explain(error, Criterion.model_fields)}") from None
    if len({criterion.name for criterion in criteria}) < len(criteria):
        raise BadInput(f"{path}: two criteria have the same name")
    bare = [one.name for one in criteria if "weight" not in one.model_fields_set]
    if 0 < len(bare) < len(criteria):
        raise BadInput(f"{path}: {bare[0]} has no weight; give one to every criterion, or to none")
    return criteria


def reward(episode: Episode, score: float | None, stage: Grpo) -> float:
    """The episode's own, and the rubric's score if the judge gave one."""
    return episode.reward + (stage.rubric.weight * score if stage.rubric and score else 0)


class ProcessJudge:
    def __init__(self, model: Model, criteria: Sequence[Criterion], tasks: Sequence[Task], concurrency: int) -> None:
        self.model = model
        self.criteria = criteria
        self.tasks = {task.id: task for task in tasks}
        self.room = asyncio.Semaphore(concurrency)
        self.warned = False

    async def score(self, episode: Episode) -> float | None:
        """The weighted mean of the marks, from 0 to 1. None if the judge fails."""
        try:
            reference = [call.model_dump() for call in await self.tasks[episode.task].reference() or ()]
            asked = prompts.render(
                "process",
                record=as_record(episode.messages, _OBSERVATION),
                reference=shorten(json.dumps(reference, ensure_ascii=False), _REFERENCE),
                criteria="\n".join(f"- {criterion.name}: {criterion.question}" for criterion in self.criteria),
                form=", ".join(f'"{criterion.name}": MARK' for criterion in self.criteria),
            )
            async with self.room:
                reply = await self.model.complete([Message(role="user", content=asked)], seed=derive(asked))
            return self._mean(read_object(reply.message.content))
        except (AttemptError, ContextOverflow, ValueError) as error:
            if not self.warned:
                self.warned = True
                log.warning("the rubric's judge failed, so that attempt is rewarded by its outcome alone: %s", error)
            return None

    def _mean(self, marks: dict[str, object]) -> float:
        total = 0.0
        for criterion in self.criteria:
            mark = marks.get(criterion.name)
            if isinstance(mark, bool) or not isinstance(mark, int | float) or not 0 <= mark <= 1:
                raise ValueError(f"it gave {criterion.name} no mark from 0 to 1")
            total += criterion.weight * mark
        return total / sum(criterion.weight for criterion in self.criteria)
