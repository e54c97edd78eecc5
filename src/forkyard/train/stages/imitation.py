"""The `sft` and `distil` stages, which imitate conversations that passed."""

from pathlib import Path
from typing import TypeVar

from forkyard.agents.registry import load_agent
from forkyard.analysis.values import refuse_unresumable
from forkyard.core.abilities import needs_model
from forkyard.core.episodes import Briefing
from forkyard.core.errors import AttemptError, BadInput
from forkyard.core.protocols import Progress, labelled
from forkyard.core.records import digest
from forkyard.experiment.evaluation import evaluate
from forkyard.layers.files import read_layers
from forkyard.models.codec import Codec
from forkyard.rollout.store import read_run
from forkyard.train.backends.protocol import TrainingBackend
from forkyard.train.data.credit import rising, values_of
from forkyard.train.data.demonstrations import (
    Demonstrations,
    add_rising,
    encode,
    failures_in,
    gather,
    narrow,
    passes_in,
)
from forkyard.train.data.repairs import PLAIN_AGENTS, add_repaired, without_rejected
from forkyard.train.data.samples import TrainingSample
from forkyard.train.data.sft_data import write_demonstrations
from forkyard.train.errors import NothingToLearn
from forkyard.train.memory.workload import Lengths, Workload, of_conversations
from forkyard.train.recipes.methods import Distil, Imitation, Sft
from forkyard.train.setup import ROLLOUTS, TrainingSetup
from forkyard.train.stages.supervised import SupervisedStage

Settings = TypeVar("Settings", bound=Imitation)


class ImitationStage(SupervisedStage[Settings]):
    def failures_summary(self) -> str:
        credit = self.settings.credit
        return (f", with credit from {credit.values}" if credit else "") + ", with repairs" * self.settings.repairs

    async def load(self, setup: TrainingSetup) -> None:
        if self.settings.repairs and self.recipe.agent not in PLAIN_AGENTS:
            raise BadInput(f"{self.name}: repairs are conversations of the `tools` agent, not of {self.recipe.agent}")

    async def imitate(self, run: Path, setup: TrainingSetup, backend: TrainingBackend, progress: Progress) -> None:
        """Train on a run's passes and, with `credit` or `repairs`, on what its failures can teach."""
        settings = self.settings
        found = passes_in(run, self.recipe, settings, setup.tasks)
        narrow(found, self.recipe, settings, setup.tasks)
        if settings.credit:
            failed = failures_in(run, settings, setup.tasks, found.left_out)
            values = await values_of(run, failed, settings.credit, self.job.folder, progress)
            found.left_out["without_values"] = len(failed) - len(values)
            rises = {key: rising(values[key], settings.credit.threshold) for key in failed if key in values}
            add_rising(found, run, rises)
        if settings.repairs:
            found.conversations = [one for one in map(without_rejected, found.conversations) if any(one.taught)]
            await add_repaired(found, run, setup.world, setup.tasks.train, progress)
        codec, budget = self.codec_and_budget()
        briefing = await setup.briefing_of(setup.tasks.train[0])
        samples = encode(found, codec, briefing, budget, drop_long=settings.clean)
        if not samples:
            causes = ", ".join(f"{n} {why.replace('_', ' ')}" for why, n in found.left_out.items() if n)
            raise NothingToLearn(
                f"{self.name}: there is no success to learn from in {run} (left out: {causes or 'nothing'}). "
                "The episodes and the earlier stages' work are kept"
            )
        write_demonstrations(self.job.folder, found)
        await backend.sft(self.job, settings, samples)


class SftStage(ImitationStage[Sft]):
    # Data that needs no model and no earlier stage is read at the start, so that a fault in it costs no training.
    demonstrations: Demonstrations | None = None
    samples: list[list[TrainingSample]]

    def data_summary(self) -> str:
        return self.settings.data + self.failures_summary()

    async def load(self, setup: TrainingSetup) -> None:
        await super().load(setup)
        if not (self.settings.credit or self.settings.repairs or self.settings.data in self.recipe.stage_names):
            self.demonstrations = await gather(self.recipe, self.settings, setup.world, setup.tasks)

    def tokenise(self, codec: Codec, briefing: Briefing, budget: int, downloads: bool) -> None:
        if self.demonstrations:
            self.samples = encode(self.demonstrations, codec, briefing, budget, drop_long=self.settings.clean)

    def workload(self, lengths: Lengths, is_gpu: bool) -> Workload:
        if not self.demonstrations:
            return super().workload(lengths, is_gpu)
        return of_conversations(self.samples, self.settings.batch, is_gpu)

    def hashes(self) -> dict[str, str]:
        if not self.demonstrations:
            return super().hashes()
        if self.settings.data == "solutions":  # they are part of the tasks
            return {}
        conversations = self.demonstrations.conversations
        said = [digest([message.to_chat() for message in one.messages]) for one in conversations]
        return {f"the data of {self.name}": digest(said)}

    async def train(self, setup: TrainingSetup, backend: TrainingBackend, progress: Progress) -> None:
        if self.demonstrations:
            write_demonstrations(self.job.folder, self.demonstrations)
            await backend.sft(self.job, self.settings, self.samples)
        else:
            await self.imitate(self.run_named(self.settings.data), setup, backend, progress)


class DistilStage(ImitationStage[Distil]):
    @property
    def agent(self) -> str:
        return self.settings.agent or self.recipe.agent

    def data_summary(self) -> str:
        player = self.settings.teacher.name if self.settings.teacher else self.agent
        return f"{self.settings.k} attempts a task by {player}{self.failures_summary()}"

    async def load(self, setup: TrainingSetup) -> None:
        await super().load(setup)
        agent, _ = load_agent(self.agent, setup.tasks.train)
        if not self.settings.teacher and needs_model(agent):
            raise BadInput(f"distil: the {self.agent} agent needs a model, so give `teacher`")
        if self.settings.credit and self.settings.credit.values == "forks":
            refuse_unresumable(agent, self.agent)

    def hashes(self) -> dict[str, str]:
        return {f"the layers of {self.name}": digest(read_layers(*self.settings.layers))}

    async def train(self, setup: TrainingSetup, backend: TrainingBackend, progress: Progress) -> None:
        ids = [task.id for task in setup.tasks.train]
        teaching = {"model": self.settings.teacher, "agent": self.agent, "layers": read_layers(*self.settings.layers)}
        plan = self.recipe.plan(self.job.start, split=None, tasks=ids, k=self.settings.k).model_copy(update=teaching)
        run = self.job.folder / ROLLOUTS
        await evaluate(plan, run, labelled(progress, f"{self.name}, teacher"))
        self._refuse_mostly_errors(run, ids)
        await self.imitate(run, setup, backend, progress)

    def _refuse_mostly_errors(self, run: Path, ids: list[str]) -> None:
        with read_run(run) as store:
            errors = [(id, n) for id in ids for n, outcome in store.outcomes(id).items() if outcome == "error"]
            if 2 * len(errors) <= len(ids) * self.settings.k:
                return
            first = store.get(*errors[0]).error
        assert first is not None
        raise AttemptError(
            f"{len(errors)} of the teacher's attempts stayed in error ({first.message}). "
            "Mend that, and the same command resumes"
        )
