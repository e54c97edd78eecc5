"""Which tasks teach and which are set aside, and the episodes that skills are induced from."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from forkyard.core.episodes import Episode
from forkyard.core.errors import BadInput
from forkyard.core.tasks import Task
from forkyard.experiment.experiment import Experiment
from forkyard.improve.reshape.records import read_reshaping
from forkyard.improve.skills.records import Origin
from forkyard.rollout.store import read_run

log = logging.getLogger("forkyard")
Place = tuple[Path, str]  # a run, and a task's id in it


@dataclass
class Contrasts:
    tasks: int = 0
    rollouts: int = 0
    contrasts: list[tuple[Task, Episode, Episode]] = field(default_factory=list)  # each with a win and a loss


def accepted_trials(experiment: Experiment, folder: Path) -> dict[str, Place]:
    digests, places = {task.id: task.digest for task in experiment.tasks}, dict[str, Place]()
    for task in read_reshaping(folder).tasks:
        if task.id in digests and task.kept and task.kept.run:
            if task.digest != digests[task.id]:
                raise BadInput(f"{folder}: task {task.id} has changed; run `forkyard reshape` again")
            places[task.id] = folder / task.kept.run, task.played_as
    for run, _ in list(places.values())[:1]:
        with read_run(run) as store:
            if len({plan.model and plan.model.name for plan in (store.manifest.plan, experiment.plan)}) > 1:
                log.warning("%s was reshaped for another model, so the banks differ in more than their tasks", folder)
    return places


def gather(tasks: Sequence[Task], places: Mapping[Origin, Mapping[str, Place]]) -> dict[Origin, Contrasts]:
    """Every origin gives the same tasks, and the first so many graded rollouts of each as the poorest has."""
    sources = {origin: Contrasts() for origin in places}
    for task in tasks:
        played = {origin: _graded(*where[task.id]) if task.id in where else [] for origin, where in places.items()}
        number = min(map(len, played.values()))
        if not number:
            continue
        for origin, source in sources.items():
            source.tasks, source.rollouts = source.tasks + 1, source.rollouts + number
            wins, losses = ([e for e in played[origin][:number] if e.outcome == end] for end in ("pass", "fail"))
            if wins and losses:
                source.contrasts.append((task, min(wins, key=_length), max(losses, key=_length)))
    return sources


def _graded(run: Path, id: str) -> list[Episode]:
    with read_run(run) as store:
        episodes = [store.get(id, attempt) for attempt in store.outcomes(id)]
    return [episode for episode in episodes if episode.trainable]


def _length(episode: Episode) -> int:
    return len(episode.steps)
