"""The `skills` improver: induce skills from wins and losses, and keep those that pass the gate alone."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path

from forkyard.experiment.change import Change
from forkyard.experiment.experiment import Experiment
from forkyard.experiment.splits import FEWEST
from forkyard.improve.evidence import Evidence
from forkyard.improve.improver import Improver
from forkyard.improve.skills.induction import induce, merge
from forkyard.improve.skills.records import Bank, Fate, Method, Origin
from forkyard.improve.skills.sources import Contrasts, gather
from forkyard.models.embeddings import Embedder, nearest

_FATES: dict[str | None, Fate] = {
    None: "kept",
    "no_gain": "no_gain",
    "leak": "leaked",
    "harm": "harmful",
    "broken": "harmful",
}


@dataclass
class SkillsImprover(Improver):
    method: Method = field(default_factory=Method)

    needs_designer = True
    screened = False

    def estimate(self, experiment: Experiment, evidence: Evidence) -> int | str:
        if not _contrasts_in(evidence.run, experiment).contrasts:
            return "no task has both a pass and a failure"
        return (self.method.top + 1) * len(experiment.splits.validation) * experiment.plan.k

    async def propose(self, experiment: Experiment, evidence: Evidence) -> AsyncIterator[Change]:
        async with Embedder(self.method.embedder) as embedder:
            induced = await self.induce(experiment, "bare", _contrasts_in(evidence.run, experiment), embedder)
            induced = await self._screen(induced, evidence)
            bank = await self.validate(experiment, induced, embedder)
        if bank.kept:
            yield self.method.change(bank.kept, experiment.splits.validation)

    async def _screen(self, bank: Bank, evidence: Evidence) -> Bank:
        tasks, induced = [probe.task for probe in evidence.screen.probes], []
        for one in bank.induced:
            lost = (
                one.fate == "untried" and not (await evidence.screen(self.method.change([one.skill], tasks))).survives
            )
            induced.append(one.model_copy(update={"fate": "no_gain"}) if lost else one)
        return bank.model_copy(update={"induced": tuple(induced)})

    async def induce(self, experiment: Experiment, origin: Origin, source: Contrasts, embedder: Embedder) -> Bank:
        return await merge(await induce(experiment, origin, source), embedder)

    async def validate(self, experiment: Experiment, bank: Bank, embedder: Embedder) -> Bank:
        """Try each skill alone, on the tasks that retrieve it from among all that are to be tried."""
        induced, aside = list(bank.induced), experiment.splits.validation
        untried = [index for index, one in enumerate(induced) if one.fate == "untried"]
        vectors = await embedder.embed([induced[index].skill.text for index in untried])
        queries = await embedder.embed([task.query for task in aside]) if untried else []
        retrieved = [nearest(query, vectors, self.method.top) for query in queries]
        for place, index in enumerate(untried):
            tasks = [task for task, shown in zip(aside, retrieved, strict=True) if place in shown]
            if len(tasks) < FEWEST:
                continue
            decision = await experiment.validate(self.method.change([induced[index].skill], tasks), tasks)
            fate = _FATES[decision.fault]
            induced[index] = induced[index].model_copy(update={"fate": fate, "gain": decision.gain})
        return bank.model_copy(update={"induced": tuple(induced)})


def _contrasts_in(run: Path, experiment: Experiment) -> Contrasts:
    tasks = experiment.splits.train
    return gather(tasks, {"bare": {task.id: (run, task.id) for task in tasks}})["bare"]
