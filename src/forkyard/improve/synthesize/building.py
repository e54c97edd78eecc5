"""From an idea to a task that passes `check` and has been tried."""

import json
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

from forkyard import prompts
from forkyard.analysis.checks import check
from forkyard.core.errors import AttemptError, ContextOverflow
from forkyard.core.messages import Message
from forkyard.core.records import digest, explain
from forkyard.core.tasks import SolutionCall, Task
from forkyard.core.text import shorten
from forkyard.experiment.change import Change
from forkyard.experiment.designer import Designer, Dialogue
from forkyard.experiment.experiment import Experiment
from forkyard.files.writing import write_text
from forkyard.improve.synthesize.records import FILE, ProposedTask, SynthesisConfig
from forkyard.improve.trajectories import trajectory
from forkyard.rollout.store import episodes_of
from forkyard.worlds import added
from forkyard.worlds.task_records import tidied

_KEYS = ("query", "solution", "says", "never", "before")
_EXAMPLES, _LOOKS, _CALLS = 3, 4, 8


def as_line(task: Task) -> str:
    return json.dumps(task.model_dump(exclude_defaults=True), ensure_ascii=False) + "\n"


@dataclass
class TaskWriter:
    experiment: Experiment
    designer: Designer
    order: SynthesisConfig
    world: str  # as the designer is told it
    examples: Sequence[Task]

    async def build(self, idea: str) -> ProposedTask:
        """A revision that is invalid leaves the last valid version standing."""
        dialogue, best = self._opening(idea), ProposedTask(idea=idea, fate="invalid")
        for revision in range(self.order.revisions + 1):
            try:
                answer = await self._ask(dialogue)
                if "drop" in answer:
                    return ProposedTask(idea=idea, fate="withdrawn", reason=shorten(str(answer["drop"])))
                task = _task(answer, idea)
                if task == best.task:
                    break
                world = await added.with_tasks(self.experiment.world, [task])
                problems = await check(world, None, [task.id])
                if problems:
                    raise ValueError("; ".join(problem.message for problem in problems))
            except (ValueError, ContextOverflow) as error:
                best = best if best.task else ProposedTask(idea=idea, fate="invalid", reason=shorten(str(error), 500))
                dialogue.tell(prompts.render("synthesize_again", fault=str(error)))
                continue
            passed, failures = await self._try(task)
            best = ProposedTask(
                idea=idea, fate="kept", task=task, revisions=revision, passed=passed, attempts=passed + len(failures)
            )
            if passed or not failures:
                break
            dialogue.tell(prompts.render("synthesize_unsolved", attempt=failures[0]))
        return best

    def _opening(self, idea: str) -> Dialogue:
        messages = [Message(role="system", content=prompts.render("synthesize", world=self.world))]
        for task in random.Random(idea).sample(self.examples, min(len(self.examples), _EXAMPLES)):
            built = json.dumps(task.model_dump(include=set(_KEYS), exclude_defaults=True), ensure_ascii=False)
            messages += [Message(role="user", content=task.query), Message(role="assistant", content=built)]
        return self.designer.dialogue(idea, before=messages)

    async def _ask(self, dialogue: Dialogue) -> dict[str, Any]:
        """The designer may first make calls on a copy of the world, to see its data."""
        for _ in range(_LOOKS + 1):
            answer = await dialogue.answer(dict[str, Any])
            if "look" not in answer:
                return answer
            try:
                calls = TypeAdapter(list[SolutionCall]).validate_python(answer["look"])[:_CALLS]
            except ValidationError as error:
                raise ValueError(f"look: {explain(error)}") from None
            blank = await added.with_tasks(self.experiment.world, [Task(id="syn-look", query="Look.", solution=())])
            async with blank.open(blank.tasks[-1], 0) as instance:
                seen = [shorten((await instance.step(call.to_call())).text, 4000) for call in calls]
            dialogue.tell(json.dumps({"results": seen}, ensure_ascii=False))
        raise ValueError(f"you have looked {_LOOKS + 1} times; now give the task")

    async def _try(self, task: Task) -> tuple[int, list[str]]:
        """How many of the agent's attempts passed, and those that failed."""
        if not (self.order.attempts and self.experiment.plan.model):
            return 0, []
        name = f"trials/{task.id}-{task.digest[:6]}"
        file = self.experiment.folder / name / FILE
        write_text(file, as_line(task))
        episodes = list(episodes_of(await self.experiment.run(name, Change(added_tasks=str(file.resolve())), [task])))
        error = next((episode.error for episode in episodes if episode.error), None)
        if error:
            raise AttemptError(f"a trial of a task is in error: {error.message}. Mend that, and the same --out resumes")
        return sum(e.outcome == "pass" for e in episodes), [trajectory(e) for e in episodes if e.outcome == "fail"]


def _task(answer: dict[str, Any], idea: str) -> Task:
    unknown = [key for key in answer if key not in _KEYS]
    if unknown:
        raise ValueError(f"unknown key {unknown[0]!r}; the keys are {', '.join(_KEYS)}")
    try:
        return Task(id=f"syn-{digest(idea)[:8]}", tags=("synthesized",), **tidied(answer, {}))
    except ValidationError as error:
        raise ValueError(explain(error)) from None
