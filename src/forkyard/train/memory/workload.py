"""How many tokens a stage handles at once."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from forkyard.models.token_model import DEFAULT_MAX_TOKENS
from forkyard.train.data.samples import TrainingSample
from forkyard.train.recipes.recipe import Recipe

_LEAST_REST = 256  # tokens after the prompt
_RESULT = 64  # the fewest tokens that a tool's result is taken to have


class Workload(NamedTuple):
    longest: int  # sample
    pack: int
    targets: int  # in a pack
    least: int  # the lowest max_sequence that it could run with
    in_play: int = 0  # while it samples


class Lengths(NamedTuple):
    """The most tokens in episodes that have not been played yet."""

    prompt: int
    rest: int
    own: float  # the model's share of the rest

    @classmethod
    def of(cls, recipe: Recipe, prompt: int, query: int, budget: int) -> Self:
        """In a browser or a game, each result is about as long as the `query`, which shows the first state."""
        result = max(query, _RESULT)
        reply = recipe.model.max_tokens or DEFAULT_MAX_TOKENS
        return cls(prompt, min(budget - prompt, recipe.max_steps * (reply + result)), reply / (reply + result))

    def of_episodes(self, count: int, is_gpu: bool) -> Workload:
        from forkyard.train.data.packing import largest_pack

        longest = self.prompt + self.rest
        pack = max(longest, min(count * longest, largest_pack(self.prompt, is_gpu)))
        return Workload(longest, pack, int((pack - self.prompt) * self.own), self.prompt + min(self.rest, _LEAST_REST))

    def in_play(self, attempts: int) -> int:
        return attempts * (self.prompt + self.rest)


def of_conversations(conversations: Sequence[Sequence[TrainingSample]], batch: int, is_gpu: bool) -> Workload:
    """That of the batch with the longest, and of a few others."""
    from forkyard.train.data.packing import largest_pack, packs

    ranked = sorted(conversations, key=lambda samples: -max(len(sample.ids) for sample in samples))
    batches = [ranked[:batch], *(conversations[start : start + batch] for start in range(0, 8 * batch, batch))]
    largest = largest_pack(max(sample.targets[0] for one in conversations for sample in one), is_gpu)
    made = [pack for some in batches for pack in packs([sample for one in some for sample in one], largest)]
    targets = max(sum(len(sample.targets) for sample in pack.samples) for pack in made)
    longest = max(len(sample.ids) for sample in ranked[0])
    return Workload(longest, max(pack.size for pack in made), targets, least=longest)
