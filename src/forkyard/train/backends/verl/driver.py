"""Running stages on verl: writing its inputs, following it, and storing what its loops play."""

import json
import math
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from forkyard.core.protocols import Progress
from forkyard.experiment.preparation import prepare
from forkyard.files.writing import write_text
from forkyard.rollout.manifest import Manifest
from forkyard.rollout.store import Store, write_run
from forkyard.train.backends.verl import commands
from forkyard.train.backends.verl.following import Follower, GroupFollower
from forkyard.train.backends.verl.processes import export_model, run_verl
from forkyard.train.backends.verl.spool import ORDER, SPOOL, RolloutOrder, collect
from forkyard.train.data.samples import TrainingSample
from forkyard.train.recipes.methods import Grpo, Supervised
from forkyard.train.setup import ROLLOUTS, StageJob, TrainingSetup
from forkyard.worlds.registry import open_world


@dataclass
class Verl:
    course: TrainingSetup
    progress: Progress

    async def evaluate(self, model: str, out: Path) -> None:
        plan, folder = self.course.test_plan(model), out.with_name("eval-verl")
        async with open_world(plan.world, plan.options) as world:
            manifest = prepare(plan, world)[3]
        with self._ordered(manifest, out, folder) as store:
            attempts = [(task, n) for task in plan.tasks for n in range(plan.k)]
            left = [(task, n) for task, n in attempts if store.outcomes(task).get(n, "error") == "error"]
            _write_rows(folder, (_row({"task": task, "attempt": n, "index": i}) for i, (task, n) in enumerate(left)))

            def watch() -> bool:
                for played in collect(folder):
                    store.put(played.episode)
                done = sum(len(store.outcomes(task)) for task in plan.tasks)
                self.progress(f"{out.parent.name}, held out", done, len(attempts), "")
                return True

            await run_verl(_words(commands.for_evaluation(self.course.recipe, model, folder)), folder, watch)

    async def sft(self, job: StageJob, stage: Supervised, conversations: list[list[TrainingSample]]) -> None:
        # verl drops a last batch that is not full, so the first samples fill it.
        samples = [{"ids": s.ids, "targets": s.targets, "images": s.images} for one in conversations for s in one]
        write_text(job.folder / commands.MODEL, self.course.recipe.start_of(stage, job.start).model_dump_json())
        batches = math.ceil(len(samples) / stage.batch)
        _write_rows(job.folder, islice(cycle(samples), batches * stage.batch))
        await self._train(job, stage, Follower(job, self.progress, batches * stage.epochs))

    async def grpo(self, job: StageJob, stage: Grpo) -> None:
        plan = self.course.rollout_plan(job, stage.pool_size, stage.pool_size)
        manifest = prepare(plan, self.course.lessons[job.folder.name].world)[3]
        tasks = [task.id for task in manifest.tasks]
        tasks *= math.ceil(stage.groups / len(tasks))  # verl needs a whole step in an epoch
        _write_rows(job.folder, (_row({"task": task, "index": index}) for index, task in enumerate(tasks)))
        with self._ordered(manifest, job.folder / ROLLOUTS, job.folder, stage) as store:
            await self._train(job, stage, GroupFollower(job, self.progress, stage.steps, stage, store))

    async def _train(self, job: StageJob, stage: Supervised | Grpo, follower: Follower) -> None:
        if follower.step <= follower.steps:
            await run_verl(_words(commands.for_stage(self.course.recipe, job, stage)), job.folder, follower.watch)
        await export_model(job.folder, job.target)

    @contextmanager
    def _ordered(self, manifest: Manifest, run: Path, folder: Path, stage: Grpo | None = None) -> Iterator[Store]:
        """Tell the loops what to play, and open the run that their episodes go to."""
        recipe = self.course.recipe
        judge = recipe.rubric_judge(stage) if stage else None
        order = RolloutOrder(
            plan=manifest.plan,
            max_sequence=recipe.max_sequence,
            stage=stage
            and stage.model_copy(update={"rubric": stage.rubric and stage.rubric.model_copy(update={"model": judge})}),
            rubric=tuple(self.course.lessons[folder.name].rubric) if stage else (),
        )
        write_text(folder / ORDER, order.model_dump_json())
        loop = {
            "name": "forkyard",
            "_target_": "forkyard.train.backends.verl.loop.ForkyardLoop",
            "folder": str(folder.resolve()),
        }
        write_text(folder / commands.LOOP, json.dumps([loop], ensure_ascii=False))
        shutil.rmtree(folder / SPOOL, ignore_errors=True)
        with write_run(run) as store:
            if not store.started:
                store.set_manifest(manifest)
            yield store


def _row(info: dict[str, Any]) -> dict[str, Any]:
    """The loop asks the world for the real prompt."""
    prompt, reward = [{"role": "user", "content": info["task"]}], {"style": "rule", "ground_truth": ""}
    return {"data_source": "forkyard", "prompt": prompt, "reward_model": reward, "extra_info": info}


def _write_rows(folder: Path, rows: Iterable[object]) -> None:
    write_text(folder / commands.ROWS, "".join(json.dumps(row) + "\n" for row in rows))


def _words(command: commands.VerlCommand) -> Sequence[str]:
    return [*command.command, *command.overrides]
