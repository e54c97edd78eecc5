"""The interface of a stage. Its methods are listed in the order in which a training calls them."""

from abc import ABC, abstractmethod
from collections import Counter
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

from forkyard.core.episodes import Briefing
from forkyard.core.protocols import Progress
from forkyard.files.reading import read_text
from forkyard.files.writing import write_text
from forkyard.models.codec import Codec
from forkyard.train.backends.protocol import TrainingBackend
from forkyard.train.backends.verl.commands import VerlCommand
from forkyard.train.data.sft_data import read_counts
from forkyard.train.journal import COUNTS, not_finite, read_log
from forkyard.train.memory.workload import Lengths, Workload
from forkyard.train.recipes.methods import StageSettings
from forkyard.train.recipes.recipe import Recipe
from forkyard.train.setup import EVALUATION, StageJob, TrainingSetup
from forkyard.train.stages.assessment import FILE, StageResult, gain, held_out_counts

Settings = TypeVar("Settings", bound=StageSettings)


class Stage(ABC, Generic[Settings]):
    trains_policy: ClassVar[bool] = True  # its model is the agent's, so it is evaluated and the next stage starts there

    def __init__(self, recipe: Recipe, settings: Settings, job: StageJob) -> None:
        self.recipe = recipe
        self.settings = settings
        self.job = job
        self.name = job.folder.name

    @abstractmethod
    def summary(self) -> str:
        """What it would do, in a line of a dry run. This and `verl_command` work without the world."""

    @abstractmethod
    def verl_command(self) -> VerlCommand: ...

    async def load(self, setup: TrainingSetup) -> None:
        """Read and check what it needs, before any stage runs and without the model's files."""
        return

    def tokenise(self, codec: Codec, briefing: Briefing, budget: int, downloads: bool) -> None:
        """Check what it has loaded against the model's tokenizer and a budget of tokens, before any stage runs."""
        return

    @abstractmethod
    def workload(self, lengths: Lengths, is_gpu: bool) -> Workload:
        """For the estimate of memory, after `tokenise`."""

    @abstractmethod
    def hashes(self) -> dict[str, str]:
        """Of what it learns from. A folder resumes only while they are unchanged."""

    async def run(self, setup: TrainingSetup, backend: TrainingBackend, progress: Progress) -> None:
        """Train, unless its model is there already."""
        if not self.job.target.exists():
            self.job.folder.mkdir(exist_ok=True)
            await self.train(setup, backend, progress)

    @abstractmethod
    async def train(self, setup: TrainingSetup, backend: TrainingBackend, progress: Progress) -> None:
        """Leave a model in `job.target`, going on from a checkpoint if there is one."""

    async def assess(self, setup: TrainingSetup, before: Path) -> StageResult:
        """Write down what it did and gained. `before` is the folder of the latest policy until this stage."""
        folder = self.job.folder
        entries = read_log(folder)
        last = entries[-1] if entries else {}
        counts = Counter(read_counts(folder))
        for entry in entries:
            counts.update({key: entry[key] for key in COUNTS if key in entry})
        evaluated = bool(setup.tasks.test) and self.trains_policy
        if evaluated:
            counts.update(held_out_counts(before, folder))
        result = StageResult(
            name=self.name,
            model=f"hf/{self.job.target}",
            steps=sum("step" in entry for entry in entries),
            stopped=last.get("stopped"),
            learnt=bool(last.get("learnt")),
            counts=counts,
            not_finite=not_finite(entries),
            gain=gain(before, folder) if evaluated else None,
        )
        if (folder / FILE).exists():  # what takes a model to measure is measured once
            stored = StageResult.model_validate_json(read_text(folder / FILE))
            result = result.model_copy(update={"divergence": stored.divergence, "reranking": stored.reranking})
        if setup.tasks.test and not (result.divergence or result.reranking):
            result = await self.measure(result, before / EVALUATION)
        write_text(folder / FILE, result.model_dump_json(indent=1))
        return result

    async def measure(self, result: StageResult, before: Path) -> StageResult:
        """Add the figures that only this kind of stage has. `before` is the earlier policy's held-out run."""
        return result
