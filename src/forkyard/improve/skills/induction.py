"""From a win and a loss at each task to a list of distinct skills, none of which holds its task's answer."""

import json

from pydantic import BaseModel, field_validator

from forkyard import prompts
from forkyard.core.episodes import Episode
from forkyard.core.errors import ContextOverflow
from forkyard.core.tasks import Task
from forkyard.core.text import shorten
from forkyard.experiment.designer import Unreadable
from forkyard.experiment.experiment import Experiment
from forkyard.experiment.fairness import find_answer
from forkyard.improve.skills.records import Bank, Induced, Origin
from forkyard.improve.skills.sources import Contrasts
from forkyard.improve.trajectories import trajectory
from forkyard.layers.skills import Skill
from forkyard.models.embeddings import Embedder, Vector, similarity
from forkyard.rollout.schedule import each

_MOST = 3  # skills from one task
_SAME = 0.85  # the cosine from which two skills count as one


class _Reply(BaseModel):
    skills: list[Skill]

    @field_validator("skills", mode="before")
    @classmethod
    def _first_few(cls, items: object) -> object:
        """Other keys, and skills beyond those that were asked for, do no harm."""
        if not isinstance(items, list):
            return items
        return [
            {key: item.get(key) for key in ("when", "do")} if isinstance(item, dict) else item for item in items[:_MOST]
        ]


async def induce(experiment: Experiment, origin: Origin, source: Contrasts) -> Bank:
    found: dict[str, list[Induced] | None] = {}  # None for a reply that cannot be read

    async def one(contrast: tuple[Task, Episode, Episode]) -> None:
        task, win, loss = contrast
        try:
            skills = (await experiment.ask(prompt(win, loss), _Reply)).skills
        except (Unreadable, ContextOverflow):
            found[task.id] = None
        else:
            answer = await find_answer(experiment.world, task, [win]) if skills else None
            leaked = [skill for skill in skills if answer and answer.in_text(skill.text)]
            found[task.id] = [
                Induced(skill=skill, task=task.id, fate="leaked" if skill in leaked else "untried") for skill in skills
            ]
        experiment.progress(f"inducing from {origin} tasks", len(found), len(source.contrasts), "")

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
