"""`reshape`: trying candidates on each task until one is accepted or the budget is spent."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from forkyard.core.episodes import Episode
from forkyard.core.errors import BadInput
from forkyard.core.protocols import Progress, no_progress
from forkyard.core.records import digest
from forkyard.core.tasks import Task
from forkyard.experiment.experiment import Experiment
from forkyard.experiment.fairness import Answer, find_answer
from forkyard.experiment.held_out import for_evaluation
from forkyard.experiment.opening import for_training, open_experiment
from forkyard.experiment.resume import refuse_changes
from forkyard.improve.reshape import records
from forkyard.improve.reshape.examples import worked
from forkyard.improve.reshape.proposals import converse
from forkyard.improve.reshape.records import Aim, Candidate, Reshaped, Reshaping, Trial
from forkyard.improve.reshape.search import search
from forkyard.improve.reshape.trials import BATCH, judge
from forkyard.layers.files import checked
from forkyard.models.settings import ModelSettings
from forkyard.rollout.manifest import Plan
from forkyard.rollout.schedule import each
from forkyard.worlds.registry import locate

_BORROWED = 2  # candidates that other tasks accepted, which are tried first


class _Finished(Exception):
    pass


async def reshape(
    plan: Plan,
    out: str | Path,
    aim: Aim | None = None,
    designer: ModelSettings | None = None,
    progress: Progress = no_progress,
) -> Reshaping:
    """By default the train split. The same `out` resumes."""
    out, aim = Path(out), aim or Aim()
    if plan.model and plan.model.temperature == 0:
        raise BadInput("at temperature 0 a task's attempts are all the same, so none can land in a band")
    async with open_experiment(for_training(plan).model_copy(update={"k": 2 * aim.attempts}), out) as experiment:
        held = [task.id for task in experiment.tasks if for_evaluation(task)]
        if held:
            raise BadInput(f"reshaped tasks are for training, and {held[0]} is an evaluation task")
        result = _begin(experiment, aim, designer)
        if designer:
            await experiment.add_designer(designer)
        done = {task.id: task for task in result.tasks}
        places = {id: place for place, id in enumerate([*done, *(task.id for task in experiment.tasks)])}

        def is_done(task: Task) -> bool:
            return task.id in done and done[task.id].digest == task.digest

        def save() -> Reshaping:
            tasks = tuple(sorted(done.values(), key=lambda task: places[task.id]))
            complete = all(map(is_done, experiment.tasks))
            saved = result.model_copy(update={"tasks": tasks, "complete": complete, "cost": experiment.cost})
            records.write_reshaping(out, saved)
            progress("tasks", len(tasks), len(places), f"{len(saved.in_band)} in the band")
            return saved

        async def one(earlier: Sequence[Task], task: Task) -> None:
            lenders = [done[other.id] for other in earlier]
            done[task.id] = await _TaskReshaper(experiment, task, aim).reshape(lenders)
            save()

        save()
        # A task borrows only from earlier waves, so the result does not depend on which task finishes first.
        wave = max(1, plan.concurrency // BATCH)
        with experiment.within_budget():
            for start in range(0, len(experiment.tasks), wave):
                wanted = [task for task in experiment.tasks[start : start + wave] if not is_done(task)]
                await each(wanted, partial(one, experiment.tasks[:start]), wave)
        return save()


def _begin(experiment: Experiment, aim: Aim, designer: ModelSettings | None) -> Reshaping:
    plan = experiment.plan
    models = [settings.behaviour for settings in (*plan.models.values(), designer) if settings]
    fixed = plan.model_dump(include={"agent", "layers", "seed", "max_steps"})
    settings = digest([fixed, models, experiment.world.hashes, aim.model_dump()])
    if not (experiment.folder / records.FILE).exists():
        return Reshaping(world=locate(plan.world), settings=settings, aim=aim, under=plan.layers)
    stored = records.read_reshaping(experiment.folder)
    if stored.settings != settings:
        refuse_changes(experiment.folder, "reshaping", ["it has another world, model, band or budget"])
    return stored


@dataclass
class _TaskReshaper:
    experiment: Experiment
    task: Task
    aim: Aim
    answer: Answer | None = None
    trials: list[Trial] = field(default_factory=list)

    async def reshape(self, others: Sequence[Reshaped]) -> Reshaped:
        designer = self.experiment.designer
        self.answer = await find_answer(self.experiment.world, self.task)
        bare, episodes = await judge(self.experiment, self.task, Candidate(), self.answer, self.aim)
        wins = [episode for episode in episodes if episode.outcome == "pass"]
        if not self.answer or self.answer.blind:
            self.answer = await find_answer(self.experiment.world, self.task, wins)
        kept = (o.kept.candidate for o in others if o.kept and o.bare.decision == bare.decision)
        general = Counter(c.model_dump_json() for c in kept if c.solution is None and self._may_start(c.start))
        with suppress(_Finished):
            if bare.decision in ("too_hard", "too_easy"):
                for borrowed, _ in general.most_common(min(_BORROWED, self.aim.candidates // 4)):
                    await self._try(Candidate.model_validate_json(borrowed))
                if designer:
                    calls = len(self.answer.solution) if self.answer else 0
                    await converse(designer, self._try, bare, episodes, self.aim, calls)
                else:
                    hard, tools = bare.decision == "too_hard", [tool.name for tool in episodes[0].tools]
                    shown = await worked(self.experiment.world, self.task, self.answer) if hard and self.answer else []
                    await search(self._try_once, bare, self.answer, tools, shown)
        return Reshaped(id=self.task.id, digest=self.task.digest, bare=bare, trials=tuple(self.trials))

    def _may_start(self, start: int) -> bool:
        return not start or bool(self.answer and start <= len(self.answer.solution))

    async def _try(self, candidate: Candidate | str) -> tuple[Trial, Sequence[Episode]]:
        if isinstance(candidate, str):
            trial, episodes = Trial(decision="rejected", reason=candidate), list[Episode]()
        else:
            trial, episodes = await judge(self.experiment, self.task, candidate, self.answer, self.aim)
        self.trials.append(trial)
        if trial.decision == "accepted" or len(self.trials) >= self.aim.candidates:
            raise _Finished
        return trial, episodes

    async def _try_once(self, candidate: Candidate) -> Trial:
        same = candidate.model_copy(update={"layers": tuple(map(checked, candidate.layers))})
        return next((t for t in self.trials if t.candidate == same), None) or (await self._try(candidate))[0]
