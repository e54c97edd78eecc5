"""Running stages on verl: writing its inputs, following it, and storing what its loops play."""

import json
import math
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from forkyard.core.protocols import Progress
from forkyard.experiment.opening import open_experiment
from forkyard.files.writing import write_text
from forkyard.rollout.manifest import Manifest, Plan
from forkyard.rollout.store import Store
from forkyard.scores.keeping import write_and_summarise
from forkyard.train.backends.verl import commands
from forkyard.train.backends.verl.following import Follower, GroupFollower
from forkyard.train.backends.verl.processes import export_model, run_verl
from forkyard.train.backends.verl.spool import ORDER, SPOOL, RolloutOrder, collect
from forkyard.train.data.samples import TrainingSample
from forkyard.train.recipes.methods import Grpo, Supervised
from forkyard.train.rl.curriculum import CurriculumStage
from forkyard.train.setup import ROLLOUTS, StageJob, TrainingSetup


@dataclass
class Verl:
    setup: TrainingSetup
    progress: Progress

    async def evaluate(self, model: str, out: Path) -> None:
        plan = self.setup.test_plan(model)
        folder = out.with_name("eval-verl")
        manifest = await _manifest_of(plan, out)
        order = RolloutOrder(plan=manifest.plan, max_sequence=self.setup.recipe.max_sequence)
        with _instruct_loops(order, folder, manifest, out) as store:
            attempts = [(task, n) for task in plan.tasks for n in range(plan.k)]
            left = [(task, n) for task, n in attempts if store.outcomes(task).get(n, "error") == "error"]
            _write_rows(folder, (_row({"task": task, "attempt": n, "index": i}) for i, (task, n) in enumerate(left)))

            def watch() -> bool:
                for played in collect(folder):
                    store.put(played.episode)
                done = sum(len(store.outcomes(task)) for task in plan.tasks)
                self.progress(f"{out.parent.name}, held out", done, len(attempts), "")
                return True

            await run_verl(commands.for_evaluation(self.setup.recipe, model, folder).words, folder, watch)

    async def sft(self, job: StageJob, stage: Supervised, conversations: list[list[TrainingSample]]) -> None:
        # verl drops a last batch that is not full, so the first samples fill it.
        samples = [{"ids": s.ids, "targets": s.targets, "images": s.images} for one in conversations for s in one]
        write_text(job.folder / commands.MODEL, self.setup.recipe.start_of(stage, job.start).model_dump_json())
        batches = math.ceil(len(samples) / stage.batch)
        _write_rows(job.folder, islice(cycle(samples), batches * stage.batch))
        follower = Follower(job, self.progress, batches * stage.epochs)
        await _train(job, commands.for_sft(self.setup.recipe, job, stage), follower)

    async def grpo(self, job: StageJob, stage: Grpo, curriculum: CurriculumStage) -> None:
        recipe = self.setup.recipe
        run = job.folder / ROLLOUTS
        manifest = await _manifest_of(self.setup.rollout_plan(job, curriculum, stage.pool_size, stage.pool_size), run)
        tasks = [task.id for task in manifest.tasks]
        tasks *= math.ceil(stage.groups / len(tasks))  # verl needs a whole step in an epoch
        _write_rows(job.folder, (_row({"task": task, "index": index}) for index, task in enumerate(tasks)))
        if stage.rubric:  # the loops have no recipe in which to look up its judge
            rubric = stage.rubric.model_copy(update={"model": recipe.rubric_judge(stage)})
            stage = stage.model_copy(update={"rubric": rubric})
        order = RolloutOrder(
            plan=manifest.plan, max_sequence=recipe.max_sequence, stage=stage, rubric=tuple(curriculum.rubric)
        )
        with _instruct_loops(order, job.folder, manifest, run) as store:
            follower = GroupFollower(job, self.progress, stage.steps, stage, store)
            await _train(job, commands.for_grpo(recipe, job, stage), follower)


async def _manifest_of(plan: Plan, run: Path) -> Manifest:
    async with open_experiment(plan, run, one_run=True) as experiment:
        return experiment.prepared.manifest


async def _train(job: StageJob, command: commands.VerlCommand, follower: Follower) -> None:
    if follower.step <= follower.steps:
        await run_verl(command.words, job.folder, follower.watch)
    await export_model(job.folder, job.target)


@contextmanager
def _instruct_loops(order: RolloutOrder, folder: Path, manifest: Manifest, run: Path) -> Iterator[Store]:
    """Tell the loops what to play, and open the run that their episodes go to."""
    write_text(folder / ORDER, order.model_dump_json())
    loop = {
        "name": "forkyard",
        "_target_": "forkyard.train.backends.verl.loop.ForkyardLoop",
        "folder": str(folder.resolve()),
    }
    write_text(folder / commands.LOOP, json.dumps([loop], ensure_ascii=False))
    shutil.rmtree(folder / SPOOL, ignore_errors=True)
    with write_and_summarise(run) as store:
        if not store.started:
            store.set_manifest(manifest)
        yield store


def _row(info: dict[str, Any]) -> dict[str, Any]:
    """The loop asks the world for the real prompt."""
    prompt, reward = [{"role": "user", "content": info["task"]}], {"style": "rule", "ground_truth": ""}
    return {"data_source": "forkyard", "prompt": prompt, "reward_model": reward, "extra_info": info}


def _write_rows(folder: Path, rows: Iterable[object]) -> None:
    write_text(folder / commands.ROWS, "".join(json.dumps(row) + "\n" for row in rows))
