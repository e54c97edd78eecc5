"""Another model's log-probabilities for given tokens: a teacher's, or a value model's."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from forkyard.core.errors import BadInput
from forkyard.models.registry import Models
from forkyard.models.settings import ModelSettings
from forkyard.train.data.samples import TrainingSample

Scorer = Callable[[Sequence[TrainingSample]], Awaitable[list[list[float]]]]  # for the targets of each
_PACK = 4096  # tokens; with no gradient, that takes little beside the weights


def open_scorer(
    settings: ModelSettings, models: Models, student: ModelSettings | None = None, dtype: Any = None
) -> Scorer:
    """The samples' ids fix how many tokens stand for an image, so a teacher takes its `student`'s `vision`."""
    if settings.provider != "hf":
        server = models.token_server(settings)

        async def one(sample: TrainingSample) -> list[float]:
            logprobs = await server.score(sample.ids[: sample.targets[-1] + 1])
            return [logprobs[position - 1] for position in sample.targets]

        return lambda samples: asyncio.gather(*map(one, samples))
    from forkyard.models.local import load_network
    from forkyard.models.pretrained import sees

    if student and student.vision and not settings.vision and sees(settings):
        settings = settings.model_copy(update={"vision": student.vision})
    network = load_network(settings, dtype)

    async def score(samples: Sequence[TrainingSample]) -> list[list[float]]:
        if not network.vision and any(sample.images for sample in samples):
            raise BadInput(f"the teacher {settings.name} sees no images; see `vision` in docs/open-models.md")
        return await asyncio.to_thread(_score, network, samples)

    return score


def _score(network: Any, samples: Sequence[TrainingSample]) -> list[list[float]]:
    import torch

    from forkyard.models.token_tree import reads_trees
    from forkyard.train.data.packing import packs

    found = dict[int, list[float]]()
    with torch.inference_mode():
        for pack in packs(samples, _PACK if reads_trees(network) else 0):
            parts = pack.logprobs(network).split([len(sample.targets) for sample in pack.samples])
            found |= {id(sample): part.tolist() for sample, part in zip(pack.samples, parts, strict=True)}
    return [found[id(sample)] for sample in samples]


def refuse_another_vocabulary(student: Any, teacher: ModelSettings) -> None:
    """`student` is a tokenizer."""
    from transformers import AutoTokenizer

    from forkyard.models.pretrained import load

    ours, theirs = student.get_vocab(), load(AutoTokenizer, teacher.name).get_vocab()
    different = sum(theirs.get(token) != id for token, id in ours.items())
    if different:
        raise BadInput(
            f"the teacher {teacher.name} has another vocabulary: {different:,} of the student's {len(ours):,} tokens "
            "have another id there, or none. Take a teacher of the same family, or learn its episodes with `distil`"
        )
