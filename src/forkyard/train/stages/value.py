"""The `value` stage, which trains a second model to say whether an episode passed."""

import logging
from collections import Counter
from pathlib import Path

from forkyard.core.errors import BadInput
from forkyard.core.protocols import Progress
from forkyard.experiment.held_out import HeldOut
from forkyard.files.writing import copy_file, write_text
from forkyard.train.backends.protocol import TrainingBackend
from forkyard.train.data.sft_data import write_examples
from forkyard.train.recipes.methods import Value
from forkyard.train.setup import TrainingSetup
from forkyard.train.stages.assessment import StageResult
from forkyard.train.stages.supervised import SupervisedStage
from forkyard.train.value.model import FILE as CARD
from forkyard.train.value.model import labelled_episodes, new_card
from forkyard.train.value.rerank import rerank

log = logging.getLogger("forkyard")


class ValueStage(SupervisedStage[Value]):
    trains_policy = False

    def data_summary(self) -> str:
        return ", ".join(self.settings.data) or "the earlier stages' episodes"

    async def run(self, setup: TrainingSetup, backend: TrainingBackend, progress: Progress) -> None:
        await super().run(setup, backend, progress)
        copy_file(self.job.folder / CARD, self.job.target / CARD)

    async def train(self, setup: TrainingSetup, backend: TrainingBackend, progress: Progress) -> None:
        runs = [self.run_named(source) for source in self.settings.data or self.recipe.played_before(self.name)]
        counts = Counter[str]()
        held_out = HeldOut(setup.tasks.barred)
        examples, tasks = labelled_episodes(runs, held_out, self.settings.limit, self.recipe.seed, counts)
        codec, budget = self.codec_and_budget()
        card = new_card(budget, tasks)
        write_text(self.job.folder / CARD, card.model_dump_json())
        write_examples(self.job.folder, ({"record": record, "passed": passed} for record, passed in examples), counts)
        samples = []
        for record, passed in examples:
            yes, no = card.answers(codec, record)
            samples.append([yes if passed else no])
        await backend.sft(self.job, self.settings, samples)

    async def measure(self, result: StageResult, before: Path) -> StageResult:
        try:
            reranking = await rerank(before, self.recipe.start_of(self.settings, result.model))
        except BadInput as error:
            log.warning("the value model was not measured: %s", error)
            return result
        return result.model_copy(update={"reranking": reranking})
