"""SmolLM2 behind the real Codex and pi. It solves nothing there, so the reward is made up: 1 for a long episode."""

import shutil
from dataclasses import replace

import pytest
import torch
from support import play, write_world

from forkyard import Message, open_world
from forkyard.agents.registry import load_agent
from forkyard.core.episodes import Check, Verdict
from forkyard.core.messages import Completion
from forkyard.models.registry import Models
from forkyard.rollout.config import RolloutConfig
from forkyard.train.backends.embedded.learner import Learner
from forkyard.train.backends.embedded.updates import Updater
from forkyard.train.data.samples import samples_of
from forkyard.train.recipes.methods import Grpo
from forkyard.train.recipes.recipe import Recipe

MODEL = {"name": "hf/HuggingFaceTB/SmolLM2-135M-Instruct", "max_tokens": 6}
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not all(map(shutil.which, ["codex", "pi"])), reason="install codex and pi"),
]


class Nagging:
    async def complete(self, messages, tools=(), seed=None):
        return Completion(message=Message(role="assistant", content="Name another colour."))


async def test_ids_and_probabilities_are_exact_and_one_step_learns_from_both(tmp_path):
    folder = write_world(
        tmp_path, tasks=[{"id": "a", "query": "Name a colour.", "user": "Ask for more.", "solution": []}]
    )
    stage, sampled = Grpo(groups=2, group_size=2), []
    recipe = Recipe(world="w", model=MODEL, stages=["grpo"], lora={})
    learner = Learner(recipe.model, recipe, stage)
    async with open_world(folder) as world, Models(0) as models:
        policy = models.serve(learner.network).model(recipe.model)

        async def overheard(request, sample=policy.sample):
            sampled.append((request.prompt, (made := await sample(request)).ids))
            return made

        config = RolloutConfig(
            load_agent("codex:small,pi:small", [])[0],
            {"agent": replace(policy, sample=overheard), "user": Nagging()},
            group=2,
        )
        episodes = []
        for attempt in range(4):
            sampled.clear()
            turns = 10 if attempt % 2 == 0 else 1
            episodes.append(episode := await play(world, world.tasks[0], attempt, replace(config, max_steps=turns)))
            assert (episode.error, episode.ended_by, len(sampled)) == (None, "max_steps", turns)
            (sample,) = samples_of(episode)
            assert all(sample.ids[: len(prompt + ids)] == prompt + ids for prompt, ids in sampled)
            assert [sample.ids[n] for n in sample.targets] == [id for _, ids in sampled for id in ids]
            with torch.no_grad():
                before = torch.tensor(sample.targets) - 1
                table = learner.network(torch.tensor([sample.ids]), logits_to_keep=before).logits[0].log_softmax(1)
            again = [row[sample.ids[n]].item() for row, n in zip(table, sample.targets, strict=True)]
            assert again == pytest.approx(sample.logprobs, abs=1e-3)

    def made_up(episode):
        long = len(samples_of(episode)[0].targets) > MODEL["max_tokens"]
        return episode.model_copy(
            update={"verdict": Verdict(checks=[Check(kind="made up", subject="long", passed=long)])}
        )

    groups = [list(map(made_up, episodes[:2])), list(map(made_up, episodes[2:]))]
    assert {tuple({episode.agent for episode in group}) for group in groups} == {("codex:small",), ("pi:small",)}
    figures = await Updater(learner, stage, policy.codec).update(groups, check=True)
    assert (figures["prefix_breaks"], figures["tokens"]) == (0, sum(len(samples_of(e)[0].targets) for e in episodes))
    assert figures["ratio_error"] < 1e-3 < figures["grad_norm"]
