"""The two training loops."""

import asyncio
import math
import random
import time
from dataclasses import dataclass, replace
from pathlib import Path

from forkyard.core.protocols import Progress, labelled
from forkyard.core.records import derive
from forkyard.experiment.budget import Budget
from forkyard.experiment.evaluation import evaluate
from forkyard.experiment.experiment import Experiment
from forkyard.experiment.preparation import prepare
from forkyard.experiment.run import Run
from forkyard.models.local import Weights
from forkyard.models.registry import Models
from forkyard.rollout.store import FILE, read_run
from forkyard.train.backends.embedded.checkpoints import StageJournal, recording
from forkyard.train.backends.embedded.learner import Learner
from forkyard.train.backends.embedded.rollouts import harvest
from forkyard.train.backends.embedded.updates import Updater
from forkyard.train.data.samples import TrainingSample
from forkyard.train.data.scoring import open_scorer
from forkyard.train.journal import Entry, append_log
from forkyard.train.recipes.methods import Grpo, Supervised
from forkyard.train.rl.curriculum import learnt, learnt_at
from forkyard.train.rl.rubric import ProcessJudge
from forkyard.train.setup import ROLLOUTS, StageJob, TrainingSetup


@dataclass
class Embedded:
    course: TrainingSetup
    progress: Progress

    async def evaluate(self, model: str, out: Path) -> None:
        label = f"{out.parent.name}, held out"
        plan = self.course.test_plan(model)
        await evaluate(plan, out, labelled(self.progress, label))

    async def sft(self, job: StageJob, stage: Supervised, conversations: list[list[TrainingSample]]) -> None:
        learner = Learner(self.course.recipe.start_of(stage, job.start), self.course.recipe, stage)
        per_epoch = math.ceil(len(conversations) / stage.batch)
        with recording(job, learner) as recorder:
            for step in range(len(recorder.entries), steps := stage.epochs * per_epoch):
                epoch, place = divmod(step, per_epoch)
                order = random.Random(derive(learner.recipe.seed, epoch)).sample(conversations, len(conversations))
                samples = [sample for one in order[place * stage.batch :][: stage.batch] for sample in one]
                figures = learner.imitate(samples) | learner.step()
                recorder.record(figures | {"tokens": sum(len(sample.targets) for sample in samples)})
                self.progress(job.folder.name, step + 1, steps, f"loss {figures['loss']:.3f}")
                await asyncio.sleep(0)  # for Ctrl-C

    async def grpo(self, job: StageJob, stage: Grpo) -> None:
        recipe, lesson, out = self.course.recipe, self.course.lessons[job.folder.name], job.folder / ROLLOUTS
        learner = Learner(recipe.start_of(stage, job.start), recipe, stage)
        plan = self.course.rollout_plan(job, max(stage.pool_size, _attempts_in(out)), stage.pool_size)
        async with Models(recipe.retries) as models:
            weights = models.serve(learner.network)
            policy = weights.model(plan.models["agent"])
            policy = replace(policy, context=min(policy.context, recipe.max_sequence))
            updater = Updater(learner, stage, policy.codec)
            judge = recipe.rubric_judge(stage)
            if judge:
                updater.judge = ProcessJudge(models.open(judge), lesson.rubric, lesson.world.tasks, recipe.concurrency)
            if stage.teacher:
                updater.teacher = open_scorer(stage.teacher.model, models, recipe.model)
            with recording(job, learner) as recorder:
                experiment = Experiment(prepare(plan, lesson.world), lesson.world, models, out, Budget())
                async with experiment.open_run(policy=policy) as run:
                    last = await self._steps(run, updater, recorder, weights)
                    if last:
                        recorder.checkpoint()
                        append_log(job.folder, last)

    async def _steps(self, run: Run, updater: Updater, recorder: StageJournal, weights: Weights) -> Entry | None:
        """The log's last line, if the stage ends early."""
        stage, name = updater.stage, recorder.job.folder.name
        self.progress(name, len(recorder.entries), stage.steps, "")
        first = len(recorder.entries) + 1
        for step in range(first, stage.steps + 1):
            if learnt_at(stage, recorder.entries):
                return learnt(stage)
            started = time.monotonic()
            found = await harvest(run, stage, recorder.entries)
            figures = found.figures() | {"rollout_seconds": time.monotonic() - started}
            if len(found.usable) < stage.groups:
                recorder.checkpoint()
                return figures | found.give_up(step, trained=step > 1 or found.learnt)
            weights.batcher.forget()
            figures |= await updater.update(found.usable[: stage.groups], check=step == first)
            recorder.record(figures)
            self.progress(name, step, stage.steps, f"reward {figures['reward']:.2f}")
        return None


def _attempts_in(run: Path) -> int:
    if not (run / FILE).exists():
        return 0
    with read_run(run, unstarted=True) as store:
        return store.manifest.plan.k if store.started else 0
