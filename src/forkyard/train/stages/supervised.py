"""What the stages that learn from fixed examples share."""

from abc import abstractmethod
from pathlib import Path
from typing import TypeVar

from forkyard.core.records import digest
from forkyard.models.codec import Codec
from forkyard.rollout.store import read_run
from forkyard.train.backends.verl.commands import VerlCommand, for_sft
from forkyard.train.memory.workload import Lengths, Workload
from forkyard.train.recipes.methods import Supervised
from forkyard.train.setup import ROLLOUTS
from forkyard.train.stages.base import Stage

Settings = TypeVar("Settings", bound=Supervised)


class SupervisedStage(Stage[Settings]):
    @abstractmethod
    def data_summary(self) -> str:
        """Where its examples come from."""

    def summary(self) -> str:
        limit = f" (at most {self.settings.limit})" if self.settings.limit else ""
        return f"{self.data_summary()}{limit}, epochs: {self.settings.epochs}"

    def verl_command(self) -> VerlCommand:
        return for_sft(self.recipe, self.job, self.settings)

    def workload(self, lengths: Lengths, is_gpu: bool) -> Workload:
        return lengths.of_episodes(self.settings.batch, is_gpu)

    def hashes(self) -> dict[str, str]:
        return {f"the data of {self.name}": digest([self._outcomes(source) for source in self.settings.sources])}

    def run_named(self, source: str) -> Path:
        """`source` is an earlier stage or a run."""
        if source in self.recipe.stage_names:
            return self.job.folder.with_name(source) / ROLLOUTS
        return Path(source)

    def codec_and_budget(self) -> tuple[Codec, int]:
        """The codec of the weights that it starts from, and the most tokens that a sample may have."""
        from transformers import AutoConfig

        from forkyard.models.pretrained import context_of, load, load_codec

        start = self.recipe.start_of(self.settings, self.job.start)
        return load_codec(start), min(self.recipe.max_sequence, context_of(load(AutoConfig, start.name)))

    def _outcomes(self, source: str) -> object:
        if source in self.recipe.stage_names:
            return source
        with read_run(Path(source)) as store:
            return [(task.digest, store.outcomes(task.id)) for task in store.manifest.tasks]
