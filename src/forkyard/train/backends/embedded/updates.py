"""One GRPO step: from the groups that were played, through their rewards, to the optimiser."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from statistics import fmean

from forkyard.core.episodes import Episode
from forkyard.core.errors import BadInput, CheckFailed
from forkyard.models.codec import Codec
from forkyard.train.backends.embedded.learner import Learner
from forkyard.train.backends.embedded.objective import advantages
from forkyard.train.backends.embedded.rollouts import SUPPLIED
from forkyard.train.data.samples import TrainingSample, samples_of, to_samples
from forkyard.train.data.scoring import Scorer
from forkyard.train.journal import MAX_RATIO_ERROR, Entry, wrong_ratio
from forkyard.train.recipes.methods import Grpo
from forkyard.train.rl.groups import Group
from forkyard.train.rl.rubric import ProcessJudge, reward


@dataclass
class Updater:
    learner: Learner
    stage: Grpo
    codec: Codec
    judge: ProcessJudge | None = None
    teacher: Scorer | None = None

    async def update(self, groups: list[Group], check: bool = False) -> Entry:
        """Learn from groups that the present weights played. `check` is for the first step."""
        stage = self.stage
        results: list[Entry] = []
        counts = Counter[str]()
        scores: list[float] = []
        for part in (groups[n :: stage.updates] for n in range(stage.updates)):
            samples: list[TrainingSample] = []
            for group, judged in zip(part, await asyncio.gather(*map(self._scores, part)), strict=True):
                scores += [score for score in judged if score is not None]
                counts.update(rubric_failures=judged.count(None) if self.judge else 0)
                rewards = [reward(episode, score, stage) for episode, score in zip(group, judged, strict=True)]
                weights = advantages(rewards) if stage.rewarded else [0.0] * len(group)
                for episode, advantage in zip(group, weights, strict=True):
                    own = self._samples(episode, advantage)
                    samples += own
                    counts.update(prefix_breaks=max(len(own) - 1, 0), supplied=int(episode.attempt == SUPPLIED))
            if all(sample.supplied for sample in samples):
                agent = self.learner.recipe.agent
                raise BadInput(f"the {agent} agent acts without its model's replies, so it cannot be trained")
            counts.update(tokens=sum(len(sample.targets) for sample in samples))
            if self.teacher:
                for sample, logprobs in zip(samples, await self.teacher(samples), strict=True):
                    sample.teacher = logprobs
            figures = self.learner.reinforce(samples, stage)
            if check and not results and not figures["ratio_error"] <= MAX_RATIO_ERROR:
                raise CheckFailed(wrong_ratio(figures["ratio_error"]))
            results.append(figures | self.learner.step())
        means = {name: fmean(figures[name] for figures in results) for name in results[0]}
        entry: Entry = means | counts
        if scores:
            entry["rubric"] = fmean(scores)
        return entry

    async def _scores(self, group: Group) -> list[float | None]:
        return await asyncio.gather(*map(self.judge.score, group)) if self.judge else [None] * len(group)

    def _samples(self, episode: Episode, advantage: float) -> list[TrainingSample]:
        if episode.attempt != SUPPLIED:
            return samples_of(episode, advantage)
        samples = to_samples(self.codec.transcribe(episode.messages, episode.tools, episode.keep_images), advantage)
        for sample in samples:
            sample.supplied = True
        return [sample for sample in samples if len(sample.ids) <= self.learner.recipe.max_sequence]
