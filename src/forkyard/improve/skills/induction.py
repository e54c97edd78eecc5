"""From a win and a loss at each task to a list of distinct skills, none of which holds its task's answer."""

import json

from forkyard import prompts
from forkyard.analysis.fairness import find_answer
from forkyard.core.episodes import Episode
from forkyard.core.errors import ContextOverflow
from forkyard.core.messages import Message
from forkyard.core.protocols import Progress
from forkyard.core.tasks import Task
from forkyard.core.text import shorten
from forkyard.experiment.designer import Designer, read_object, trajectory
from forkyard.experiment.experiment import Experiment
from forkyard.improve.skills.records import Bank, Induced, Origin
from forkyard.improve.skills.sources import Contrasts
from forkyard.layers.skills import Skill
from forkyard.models.embeddings import Embedder, Vector, similarity
from forkyard.rollout.schedule import each

_MOST = 3  # skills from one task
_SAME = 0.85  # the cosine from which two skills count as one


async def induce(
    experiment: Experiment, designer: Designer, origin: Origin, source: Contrasts, progress: Progress
) -> Bank:
    found: dict[str, list[Induced] | None] = {}

    async def one(contrast: tuple[Task, Episode, Episode]) -> None:
        task, win, loss = contrast
        try:
            skills = _read(await designer.ask([Message(role="user", content=prompt(win, loss))]))
        except ContextOverflow:
            skills = None
        answer = await find_answer(experiment.world, task, [win]) if skills else None
        found[task.id] = (
            None
            if skills is None
            else [
                Induced(
                    skill=skill, task=task.id, fate="leaked" if answer and answer.in_text(skill.text) else "untried"
                )
                for skill in skills
            ]
        )
        progress(f"inducing from {origin} tasks", len(found), len(source.contrasts), "")

    await each(source.contrasts, one, experiment.plan.concurrency)
    return Bank(
        origin=origin,
        tasks=source.tasks,
        rollouts=source.rollouts,
        contrasts=len(source.contrasts),
        unreadable=sum(skills is None for skills in found.values()),
        induced=tuple(skill for task, _, _ in source.contrasts for skill in found[task.id] or ()),
    )


def prompt(win: Episode, loss: Episode) -> str:
    """The grader's reasons stay out of it, since they name the expected rows."""
    instructions = "\n\n".join(message.content for message in win.messages if message.role == "system")
    return prompts.render(
        "skills",
        instructions=json.dumps(shorten(instructions, 8000), ensure_ascii=False),
        tools="\n".join(tool.model_dump_json() for tool in win.tools),
        win=trajectory(win, reason=False),
        loss=trajectory(loss, reason=False),
        most=str(_MOST),
    )


def _read(reply: str) -> list[Skill] | None:
    try:
        items = read_object(reply)["skills"]
        return [Skill(when=item["when"], do=item["do"]) for item in items[:_MOST]] if isinstance(items, list) else None
    except (ValueError, KeyError, TypeError):
        return None


async def merge(bank: Bank, embedder: Embedder) -> Bank:
    """The first of several skills that say the same stands for them all."""
    induced, distinct = list(bank.induced), list[Vector]()
    untried = [index for index, one in enumerate(induced) if one.fate == "untried"]
    for index, vector in zip(untried, await embedder.embed([induced[n].skill.text for n in untried]), strict=True):
        if any(similarity(vector, other) >= _SAME for other in distinct):
            induced[index] = induced[index].model_copy(update={"fate": "merged"})
        else:
            distinct.append(vector)
    return bank.model_copy(update={"induced": tuple(induced)})
