"""What a stage can ask of a backend."""

from pathlib import Path
from typing import Protocol

from forkyard.train.data.samples import TrainingSample
from forkyard.train.recipes.methods import Grpo, Supervised
from forkyard.train.rl.curriculum import CurriculumStage
from forkyard.train.setup import StageJob


class TrainingBackend(Protocol):
    async def evaluate(self, model: str, out: Path) -> None:
        """Play the held-out attempts that the run `out` lacks."""

    async def sft(self, job: StageJob, stage: Supervised, conversations: list[list[TrainingSample]]) -> None: ...

    async def grpo(self, job: StageJob, stage: Grpo, curriculum: CurriculumStage) -> None: ...
