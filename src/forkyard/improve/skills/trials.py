"""Playing tasks with skills and without, under the same seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from forkyard.core.records import digest
from forkyard.core.tasks import Task
from forkyard.experiment.splits import FEWEST
from forkyard.improve.playing import Player
from forkyard.improve.skills.records import Bank, Method
from forkyard.layers.skills import Skill
from forkyard.models.embeddings import Embedder, nearest
from forkyard.scores.comparison import Pairing, pairing_of


@dataclass(kw_only=True)
class Trials(Player):
    method: Method

    async def validate(self, bank: Bank, aside: Sequence[Task], embedder: Embedder) -> Bank:
        """Try each skill alone, on the tasks that retrieve it from among all that are to be tried."""
        induced = list(bank.induced)
        untried = [index for index, one in enumerate(induced) if one.fate == "untried"]
        vectors = await embedder.embed([induced[index].skill.text for index in untried])
        queries = await embedder.embed([task.query for task in aside]) if untried else []
        retrieved = [nearest(query, vectors, self.method.top) for query in queries]
        for place, index in enumerate(untried):
            tasks = [t for t, shown in zip(aside, retrieved, strict=True) if place in shown]
            if len(tasks) >= FEWEST:
                remark = f"{bank.origin} skill {place + 1} of {len(untried)}"
                gain = await self.gain("set-aside", aside, tasks, [induced[index].skill], remark)
                fate = "harmful" if gain.harm else "kept" if gain.interval[0] > 0 else "no_gain"
                induced[index] = induced[index].model_copy(update={"fate": fate, "gain": gain.shift})
        return bank.model_copy(update={"induced": tuple(induced)})

    async def gain(
        self, side: str, whole: Sequence[Task], tasks: Sequence[Task], skills: Sequence[Skill], remark: str
    ) -> Pairing:
        """On `tasks`, against the one run with no skills on the `whole` of this side."""
        before = await self._play(side, whole, [], "no skills")
        return pairing_of(before, await self._play(side, tasks, skills, remark))

    async def _play(self, side: str, tasks: Sequence[Task], skills: Sequence[Skill], remark: str) -> Path:
        own = [self.method.layer(skills)] if skills else []
        name = digest([[task.id for task in tasks], own]) if own else "none"
        return await self.run(side, name, remark, tasks, k=self.method.k, layers=(*self.experiment.plan.layers, *own))
