"""New verdicts for a run's episodes, from the world as it is now."""

import logging
from collections.abc import Sequence
from pathlib import Path

from forkyard import prompts
from forkyard.agents.builtin import IdleAgent
from forkyard.core.episodes import Outcome, Role
from forkyard.core.errors import BadInput
from forkyard.core.messages import Completion, Message, ToolSpec
from forkyard.core.protocols import Model
from forkyard.core.records import Record
from forkyard.core.tasks import Task
from forkyard.experiment.opening import open_world_and_models
from forkyard.experiment.preparation import playable
from forkyard.models.registry import Models
from forkyard.models.settings import ModelSettings
from forkyard.rollout.config import RolloutConfig
from forkyard.rollout.manifest import TaskEntry
from forkyard.rollout.runner import Runner
from forkyard.rollout.schedule import each
from forkyard.rollout.store import read_run
from forkyard.scores.keeping import write_and_summarise
from forkyard.worlds.registry import locate

log = logging.getLogger("forkyard")


class Regraded(Record):
    task: str
    attempt: int
    was: Outcome
    now: Outcome


async def regrade(run: Path, world_name: str | None = None, judge: ModelSettings | None = None) -> list[Regraded]:
    """All verdicts change together or not at all. Rubrics keep their answers unless another judge is named."""
    with read_run(run) as store:
        run, manifest = store.folder, store.manifest
    plan = manifest.plan.model_copy(update={"world": locate(world_name or manifest.plan.world)})
    if judge:
        plan = plan.model_copy(update={"judge_model": judge.beside(plan.model)})
    async with open_world_and_models(plan) as (world, models):
        gone = sorted({entry.id for entry in manifest.tasks} - {task.id for task in world.tasks})
        if gone:
            raise BadInput(f"the run has episodes of tasks that the world no longer has: {', '.join(gone[:20])}")
        tasks = playable(world, None, [entry.id for entry in manifest.tasks])
        situations = {entry.id: entry.situation for entry in manifest.tasks}
        moved = [task.id for task in tasks if task.situation != situations[task.id]]
        if moved:
            raise BadInput(
                f"the query, user or setup has changed, which needs new rollouts, in: {', '.join(moved[:20])}"
            )
        changes: list[Regraded] = []
        diverged: list[str] = []
        with write_and_summarise(run) as store, store.connection:
            judges: dict[Role, Model] = {"judge": OnDemand(models, plan.judge_model)} if plan.judge_model else {}
            config = RolloutConfig(IdleAgent(), judges, retries=plan.retries, seed=plan.seed)

            async def one(job: tuple[Task, int]) -> None:
                task, attempt = job
                old = store.get(task.id, attempt)
                if not old.ended_by:
                    return
                if old.unrecorded:
                    raise BadInput(f"nothing was regraded: a harness worked in task {task.id}'s sandbox, which is gone")
                new = await Runner(world).replay(task, old, config, ask_again=judge is not None)
                if new.error and old.verdict:
                    raise BadInput(f"nothing was regraded, because task {task.id} errs: {new.error.message}")
                diverged.extend([f"{task.id}/{attempt}"] if new.diverged else [])
                if new != old:
                    store.put(new, "graded again")
                if new.outcome != old.outcome:
                    changes.append(Regraded(task=task.id, attempt=attempt, was=old.outcome, now=new.outcome))

            await each(
                ((task, attempt) for task in tasks for attempt in store.outcomes(task.id)), one, plan.concurrency
            )
            store.forget_explanations()  # they rest on the solutions as they were
            for task in tasks if world.traits.quick_idle else ():
                store.set_baseline(task.id, bool(await Runner(world).idle_passes(task)))
            if diverged:
                log.warning(
                    "%d episodes got other observations than when they were played (%s), so the agent might act "
                    "differently now. They were graded on the actions that it took.",
                    len(diverged),
                    ", ".join(diverged[:5]),
                )
            # The agent never saw the grading rules. After any other change, a resume would mix two worlds.
            grading = {name: content for name, content in world.hashes.items() if name == "grading rules"}
            update = {
                "plan": plan.with_models({role: settings.stored() for role, settings in plan.models.items()}),
                "tasks": tuple(map(TaskEntry.of, tasks)),
                "world": manifest.world | grading,
                "prompts": manifest.prompts | ({"judge": prompts.fingerprint("judge")} if judge else {}),
            }
            store.set_manifest(manifest.model_copy(update=update))
    return sorted(changes, key=lambda change: (change.task, change.attempt))


class OnDemand:
    """Opening a judge takes its key or its weights, which a run that has all its answers can do without."""

    def __init__(self, models: Models, settings: ModelSettings) -> None:
        self.models, self.settings = models, settings
        self.model: Model | None = None

    async def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), seed: int | None = None
    ) -> Completion:
        self.model = self.model or self.models.open(self.settings)
        return await self.model.complete(messages, tools, seed)
