"""Worked examples for a hard task: the solutions of other training tasks of its kind."""

from typing import Any

from forkyard.core.protocols import World
from forkyard.core.tasks import Task
from forkyard.experiment.fairness import Answer
from forkyard.experiment.held_out import HeldOut, for_evaluation

Example = dict[str, Any]
_MOST, _TRIED = 4, 12


async def worked(world: World, task: Task, answer: Answer) -> list[Example]:
    """From tasks with the same tags, whose solutions share no argument with this one's."""
    held, examples = HeldOut(filter(for_evaluation, world.tasks)), list[Example]()
    alike = [t for t in world.tasks if t.tags == task.tags and t.situation != task.situation and not held.why(t)]
    for other in alike[:_TRIED]:
        if len(examples) == _MOST:
            break
        solution = await other.reference()
        if not solution or any(call.turn or call.by_user for call in solution):
            continue
        async with world.open(other, 0) as instance:
            query = instance.briefing.query
            calls = [call.model_dump() | {"result": (await instance.step(call.to_call())).text} for call in solution]
        example = {"query": query, "calls": calls, "reply": "\n".join(other.says) or "Done."}
        if not (answer.overlaps(example) or answer.in_text(example)):
            examples.append(example)
    return examples
