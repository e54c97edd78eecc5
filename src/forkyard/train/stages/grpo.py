"""The `grpo` stage, which learns from the model's own attempts."""

from pathlib import Path

from forkyard.agents.registry import load_agent
from forkyard.analysis.values import refuse_unresumable
from forkyard.core.episodes import Briefing
from forkyard.core.errors import BadInput
from forkyard.core.protocols import Progress
from forkyard.core.records import digest
from forkyard.models.codec import Codec
from forkyard.models.registry import Models, local_files
from forkyard.train.backends.protocol import TrainingBackend
from forkyard.train.backends.verl.commands import VerlCommand, for_grpo
from forkyard.train.data.scoring import open_scorer, refuse_another_vocabulary
from forkyard.train.memory.workload import Lengths, Workload
from forkyard.train.recipes.methods import Grpo
from forkyard.train.rl.curriculum import CurriculumStage, load_curriculum
from forkyard.train.rl.divergence import divergence
from forkyard.train.setup import EVALUATION, TrainingSetup
from forkyard.train.stages.assessment import StageResult
from forkyard.train.stages.base import Stage


class GrpoStage(Stage[Grpo]):
    curriculum: CurriculumStage

    def summary(self) -> str:
        settings = self.settings
        extras = [name for name in ("balance", "teacher", "rubric", "supply", "forks") if getattr(settings, name)]
        return ", ".join([f"steps: {settings.steps}", f"groups: {settings.groups} of {settings.group_size}", *extras])

    def verl_command(self) -> VerlCommand:
        return for_grpo(self.recipe, self.job, self.settings)

    async def load(self, setup: TrainingSetup) -> None:
        if self.settings.forks:
            agent, _ = load_agent(self.recipe.agent, setup.tasks.train)
            refuse_unresumable(agent, self.recipe.agent)
            if setup.world.traits.free_form:
                raise BadInput(f"{self.name}: forks needs `explain`'s repairs, which a terminal, browser or game lacks")
        self.curriculum = await load_curriculum(self.recipe, self.settings, setup.world, setup.tasks.train)

    def tokenise(self, codec: Codec, briefing: Briefing, budget: int, downloads: bool) -> None:
        if not self.settings.teacher:
            return
        teacher = self.settings.teacher.model
        if codec.vision and teacher.provider != "hf":
            raise BadInput(f"the teacher {teacher.name} cannot be shown images; give it as hf/REPO_OR_FOLDER")
        if downloads or local_files(teacher.model):
            refuse_another_vocabulary(codec.tokenizer, teacher)

    def workload(self, lengths: Lengths, is_gpu: bool) -> Workload:
        attempts = min(self.settings.max_draws * self.settings.pool_size, self.recipe.concurrency)
        return lengths.of_episodes(self.settings.sequences_per_update, is_gpu)._replace(
            in_play=lengths.in_play(attempts)
        )

    def hashes(self) -> dict[str, str]:
        hashes = {f"the tasks and layers of {self.name}": digest([self.curriculum.tasks, self.curriculum.layers])}
        if self.curriculum.rubric:
            hashes[f"the rubric of {self.name}"] = digest(self.curriculum.rubric)
        return hashes

    async def train(self, setup: TrainingSetup, backend: TrainingBackend, progress: Progress) -> None:
        await backend.grpo(self.job, self.settings, self.curriculum)

    async def measure(self, result: StageResult, before: Path) -> StageResult:
        if not self.settings.teacher or self.recipe.backend != "embedded":  # verl's teacher is gone by now
            return result
        async with Models(self.recipe.retries) as models:
            teacher = open_scorer(self.settings.teacher.model, models, self.recipe.model)
            distance = await divergence(before, self.job.folder / EVALUATION, teacher)
        return result.model_copy(update={"divergence": distance})
