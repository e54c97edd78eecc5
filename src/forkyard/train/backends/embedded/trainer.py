"""The two training loops."""

import asyncio
import math
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from forkyard.analysis.explain.explainer import Explainer, open_explainer
from forkyard.core.protocols import Progress, labelled
from forkyard.core.records import derive
from forkyard.experiment.budget import Budget
from forkyard.experiment.evaluation import evaluate
from forkyard.experiment.opening import open_experiment
from forkyard.experiment.run import Run
from forkyard.models.local import Weights, release_memory
from forkyard.rollout.store import FILE, read_run
from forkyard.train.backends.embedded.checkpoints import StageJournal, recording
from forkyard.train.backends.embedded.learner import Learner
from forkyard.train.backends.embedded.rollouts import play_batch
from forkyard.train.backends.embedded.updates import Updater
from forkyard.train.data.samples import TrainingSample
from forkyard.train.data.scoring import open_scorer
from forkyard.train.journal import Entry, append_log
from forkyard.train.recipes.methods import Grpo, Supervised
from forkyard.train.rl.curriculum import CurriculumStage, learnt, learnt_at
from forkyard.train.rl.rubric import ProcessJudge
from forkyard.train.setup import ROLLOUTS, StageJob, TrainingSetup


@dataclass
class Embedded:
    setup: TrainingSetup
    identity: str  # of the recipe and its content, for the checkpoints
    progress: Progress
    budget: Budget | None = None  # that GRPO's attempts are paid out of, if it is part of a longer command

    async def evaluate(self, model: str, out: Path) -> None:
        label = f"{out.parent.name}, held out"
        plan = self.setup.test_plan(model)
        await evaluate(plan, out, labelled(self.progress, label))

    async def sft(self, job: StageJob, stage: Supervised, conversations: list[list[TrainingSample]]) -> None:
        learner = Learner(self.setup.recipe.start_of(stage, job.start), self.setup.recipe, stage)
        per_epoch = math.ceil(len(conversations) / stage.batch)
        steps = stage.epochs * per_epoch
        with recording(job, self.identity, learner) as journal:
            for step in range(len(journal.entries), steps):
                epoch, place = divmod(step, per_epoch)
                order = random.Random(derive(learner.recipe.seed, epoch)).sample(conversations, len(conversations))
                samples = [sample for one in order[place * stage.batch :][: stage.batch] for sample in one]
                figures = learner.imitate(samples) | learner.step()
                journal.record(figures | {"tokens": sum(len(sample.targets) for sample in samples)})
                self.progress(job.folder.name, step + 1, steps, f"loss {figures['loss']:.3f}")
                await asyncio.sleep(0)  # for Ctrl-C

    async def grpo(self, job: StageJob, stage: Grpo, curriculum: CurriculumStage) -> None:
        recipe = self.setup.recipe
        learner = Learner(recipe.start_of(stage, job.start), recipe, stage)
        out = job.folder / ROLLOUTS
        plan = self.setup.rollout_plan(job, curriculum, max(stage.pool_size, _attempts_in(out)), stage.pool_size)
        async with open_experiment(plan, out, one_run=True) as experiment:
            experiment.budget = self.budget or experiment.budget
            models = experiment.models
            weights = models.serve(learner.network)
            policy = weights.model(plan.models["agent"])
            policy = replace(policy, context=min(policy.context, recipe.max_sequence))
            updater = Updater(learner, stage, policy.codec)
            judge = recipe.rubric_judge(stage)
            if judge:
                updater.judge = ProcessJudge(models.open(judge), curriculum.rubric, experiment.tasks, plan.concurrency)
            if stage.teacher:
                updater.teacher = open_scorer(stage.teacher.model, models, recipe.model, learner.frozen_dtype)
            with recording(job, self.identity, learner) as journal:
                async with (
                    experiment.open_run(policy=policy) as run,
                    open_explainer(run.world, run.store, quick=True) as explainer,
                ):
                    last = await self._steps(run, updater, journal, [weights, *models.weights.values()], explainer)
                    if last:
                        journal.checkpoint()
                        append_log(job.folder, last)

    async def _steps(
        self, run: Run, updater: Updater, journal: StageJournal, samplers: Sequence[Weights], explainer: Explainer
    ) -> Entry | None:
        """The log's last line, if the stage ends early."""
        stage, name = updater.stage, journal.job.folder.name
        self.progress(name, len(journal.entries), stage.steps, "")
        first = len(journal.entries) + 1
        for step in range(first, stage.steps + 1):
            if learnt_at(stage, journal.entries):
                return learnt(stage)
            if stage.until_tokens and sum(entry["sampled_tokens"] for entry in journal.entries) >= stage.until_tokens:
                return {"stopped": f"it has sampled its {stage.until_tokens:,} tokens"}
            started = time.monotonic()
            batch = await play_batch(run, stage, journal.entries, explainer)
            figures = batch.figures() | {"rollout_seconds": time.monotonic() - started}
            if len(batch.usable) < stage.groups:
                journal.checkpoint()
                return figures | batch.give_up(step, trained=step > 1 or batch.learnt)
            for sampler in samplers:  # the policy's cache goes stale, and the others' take memory
                sampler.batcher.forget()
            release_memory()
            figures |= await updater.update(batch.usable[: stage.groups], check=step == first)
            release_memory()
            journal.record(figures)
            self.progress(name, step, stage.steps, f"reward {figures['reward']:.2f}")
        return None


def _attempts_in(run: Path) -> int:
    if not (run / FILE).exists():
        return 0
    with read_run(run, unstarted=True) as store:
        return store.manifest.plan.k if store.started else 0
