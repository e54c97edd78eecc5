"""Watching a verl trainer through the files that it and the loops write."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean

from forkyard.core.errors import CheckFailed
from forkyard.core.protocols import Progress
from forkyard.files.writing import write_text
from forkyard.rollout.store import Store
from forkyard.train.backends.verl import commands
from forkyard.train.backends.verl.processes import saved_step
from forkyard.train.backends.verl.spool import SpooledEpisode, collect
from forkyard.train.data.samples import samples_of
from forkyard.train.journal import MAX_RATIO_ERROR, Entry, append_log, read_log, write_log, wrong_ratio
from forkyard.train.recipes.methods import Grpo
from forkyard.train.rl.curriculum import learnt, learnt_at
from forkyard.train.rl.groups import Group, RolloutBatch
from forkyard.train.setup import StageJob

_FIGURES = {
    "train/loss": "loss",
    "train/grad_norm": "grad_norm",
    "actor/pg_loss": "loss",
    "actor/grad_norm": "grad_norm",
    "actor/kl_loss": "kl",
    "training/rollout_probs_diff_mean": "ratio_error",
    "timing_s/step": "seconds",
}


@dataclass
class Follower:
    """Copies verl's figures to the stage's log, from its last checkpoint on."""

    job: StageJob
    progress: Progress
    steps: int

    def __post_init__(self) -> None:
        self.step = self.first = saved_step(self.job.folder) + 1
        write_log(self.job.folder, [e for e in read_log(self.job.folder) if e.get("step", self.step) < self.step])
        write_text(self.job.folder / commands.METRICS, "")

    def watch(self) -> bool:
        lines = (self.job.folder / commands.METRICS).read_text(encoding="utf-8").split("\n")[:-1]
        self.gather()
        for line in map(json.loads, lines):
            figures = {ours: line["data"][key] for key, ours in _FIGURES.items() if line["data"].get(key) is not None}
            if line["step"] >= self.step and figures:
                self.step = line["step"]
                append_log(self.job.folder, {"step": self.step, **self.finish(figures)})
                self.step += 1
        self.progress(self.job.folder.name, self.step - 1, self.steps, "")
        return self.may_go_on()

    def gather(self) -> None: ...

    def finish(self, figures: Entry) -> Entry:
        return figures

    def may_go_on(self) -> bool:
        return True


@dataclass
class GroupFollower(Follower):
    """Adds what verl lacks: a bound on refills, and a check of the first importance ratio."""

    stage: Grpo
    store: Store
    groups: dict[int, dict[str, list[SpooledEpisode]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list))
    )
    errors: dict[int, int] = field(default_factory=lambda: defaultdict(int))

    def gather(self) -> None:
        for played in collect(self.job.folder):
            attempt = len(self.store.outcomes(played.episode.task))
            self.store.grow(attempt + 1)
            self.store.put(played.episode.model_copy(update={"attempt": attempt}))
            if played.step >= self.step:
                self.groups[played.step][played.group].append(played)
                self.errors[played.step] += played.errors

    def finish(self, figures: Entry) -> Entry:
        if self.step == self.first and figures.get("ratio_error", 0) > MAX_RATIO_ERROR:
            raise CheckFailed(wrong_ratio(figures["ratio_error"]))
        batch = self._batch()
        scores = [one.score for pool in self.groups.pop(self.step, {}).values() for one in pool if one.taken]
        if self.stage.rubric:
            marks = [score for score in scores if score is not None]
            figures["rubric_failures"] = len(scores) - len(marks)
            if marks:
                figures["rubric"] = fmean(marks)
        breaks = sum(max(len(samples_of(e)) - 1, 0) for group in batch.usable for e in group)
        return batch.figures() | figures | {"prefix_breaks": breaks}

    def may_go_on(self) -> bool:
        step = learnt_at(self.stage, read_log(self.job.folder))
        if step and step <= saved_step(self.job.folder):
            append_log(self.job.folder, learnt(self.stage))  # only a saved step can become the model
            return False
        batch = self._batch()
        if len(batch.groups) < self.stage.max_draws or len(batch.usable) >= self.stage.groups:
            return True
        saved = saved_step(self.job.folder)
        last = batch.give_up(self.step, trained=saved > 0)
        append_log(self.job.folder, last | {"stopped": f"{last['stopped']}. The model is that of step {saved}"})
        return False

    def _batch(self) -> RolloutBatch:
        whole = [
            pool for pool in self.groups[self.step].values() if sum(p.taken for p in pool) == self.stage.group_size
        ]
        groups: list[Group] = [[played.episode for played in pool if played.taken] for pool in whole]
        return RolloutBatch(
            self.stage, groups, [played.episode for pool in whole for played in pool], self.errors[self.step]
        )
