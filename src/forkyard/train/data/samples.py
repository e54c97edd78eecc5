"""From conversations to the token sequences that are trained on."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

from forkyard.core.episodes import Episode
from forkyard.core.messages import Message
from forkyard.core.turns import branches


@dataclass
class TrainingSample:
    """Ids exactly as the model read and sampled them. Only its own are `targets`; observations are context."""

    ids: list[int] = field(default_factory=list)
    targets: list[int] = field(default_factory=list)  # positions in `ids`
    logprobs: list[float] = field(default_factory=list)  # the sampler's, one for each target
    advantage: float = 1.0
    images: list[str] = field(default_factory=list)
    teacher: list[float] = field(default_factory=list)  # its log-probabilities for the targets
    supplied: bool = False  # the model did not sample it, so `logprobs` means nothing

    def ending_in(self, id: int) -> Self:
        """With `id`, untrained, in place of the last: for a trainer that would read an image's mark there."""
        kept = len(self.targets)
        if self.targets[-1] == len(self.ids) - 1:
            kept -= 1
        return replace(self, ids=[*self.ids[:-1], id], targets=self.targets[:kept], logprobs=self.logprobs[:kept])


def samples_of(episode: Episode, advantage: float = 1.0) -> list[TrainingSample]:
    """A harness's branches each give their own. A reply is trained once, and not at all if it never arrived."""
    if not episode.turns:
        return to_samples(episode.messages, advantage)
    samples: list[TrainingSample] = []
    trained: set[int] = set()
    for path in branches(episode.turns):
        messages = []
        for turn in path:
            message = episode.turns[turn].message
            if message:
                messages.append(as_context(message) if turn in trained else message)
        samples += to_samples(messages, advantage)
        trained.update(path)
    return samples


def as_context(message: Message) -> Message:
    tokens = message.tokens and message.tokens.model_copy(update={"logprobs": ()})
    return message.model_copy(update={"tokens": tokens})


def to_samples(messages: Iterable[Message], advantage: float = 1.0) -> list[TrainingSample]:
    """One sample while each prompt starts with all the ids before it, and a new one wherever that breaks.

    A reply without log-probabilities is context only.
    """
    samples: list[TrainingSample] = []
    for tokens in (message.tokens for message in messages if message.tokens):
        new, images = list(tokens.prompt), list(tokens.images)
        if not tokens.extends:
            last = samples[-1] if samples else None
            if last and new[: len(last.ids)] == last.ids and images[: len(last.images)] == last.images:
                del new[: len(last.ids)], images[: len(last.images)]
            else:
                samples.append(TrainingSample(advantage=advantage))
        sample = samples[-1]
        sample.ids += new
        sample.images += images
        sample.targets += range(len(sample.ids), len(sample.ids) + len(tokens.logprobs))
        sample.ids += tokens.sampled
        sample.logprobs += tokens.logprobs
    return [sample for sample in samples if sample.targets]
