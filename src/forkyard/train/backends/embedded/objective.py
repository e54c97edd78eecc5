"""The arithmetic of GRPO and of on-policy distillation.

In a teacher's loss, d is the student's log-probability less the teacher's (at temperature 1), w is the importance
ratio, and sg stops the gradient. Both w and exp(-d) are capped at 100. For each token:

- k1: w sg(d)
- k2: (sg(w) d)^2 / 2
- k3: w (exp(-d) - 1 + d)
- js: -sg(w log(mix exp(-d) + 1 - mix)) log p
"""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

import torch

from forkyard.train.recipes.methods import Grpo, Teacher

_CAP = math.log(100)  # on a ratio of probabilities


def advantages(rewards: Sequence[float]) -> list[float]:
    mean, spread = fmean(rewards), stdev(rewards)
    return [(reward - mean) / (spread + 1e-6) for reward in rewards]


def clipped_loss(new: torch.Tensor, old: torch.Tensor, advantage: torch.Tensor, stage: Grpo) -> torch.Tensor:
    """For each token, from its log-probabilities now and when it was sampled."""
    ratio = (new - old).clamp(-20, 20).exp()
    bounded = ratio.clamp(1 - stage.clip, 1 + (stage.clip_high or stage.clip))
    loss = torch.maximum(-advantage * ratio, -advantage * bounded)
    return torch.where(advantage < 0, torch.minimum(loss, -advantage * stage.dual_clip), loss)


def divergence(new: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    """For each token, an estimate of the KL divergence from the reference that is never negative."""
    gap = (reference - new).clamp(-20, 20)
    return gap.exp() - gap - 1


def distillation_loss(new: torch.Tensor, old: torch.Tensor, theirs: torch.Tensor, teacher: Teacher) -> torch.Tensor:
    """For each token that the student sampled, from its log-probabilities now and then, and the teacher's."""
    gap, ratio = new - theirs, (new - old).clamp(max=_CAP).exp()
    odds = (-gap).clamp(max=_CAP).exp()
    if teacher.loss == "k1":
        return ratio * gap.detach()
    if teacher.loss == "k2":
        return (ratio.detach() * gap) ** 2 / 2
    if teacher.loss == "k3":
        return ratio * (odds - 1 + gap)
    return -(ratio * (teacher.mix * odds + 1 - teacher.mix).log()).detach() * new
