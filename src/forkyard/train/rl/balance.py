"""Balanced Adaptive Rollout: playing a task until a group can be formed in which about half of the attempts pass.

The group's share of passes is as near the band's middle as may be. Completed attempts are taken before those cut
short, and then the shortest. At the budget, the group is as even as the attempts allow. Errors and time-outs only
fill what is left. The log's `reward` counts all that was played.
"""

import math
from collections.abc import Awaitable, Callable, Sequence

from forkyard.core.episodes import Episode
from forkyard.train.recipes.methods import Balance, Grpo

Draw = Callable[[range], Awaitable[Sequence[Episode]]]  # plays the attempts with these numbers


async def play_group(draw: Draw, stage: Grpo) -> tuple[list[Episode], list[Episode]]:
    """A group, and all that was played for it."""
    if stage.balance:
        return await balanced(draw, stage.group_size, stage.balance)
    group = list(await draw(range(stage.group_size)))
    return group, group


async def balanced(draw: Draw, size: int, settings: Balance) -> tuple[list[Episode], list[Episode]]:
    pool: list[Episode] = []
    while len(pool) < settings.budget:
        pool += await draw(range(len(pool), len(pool) + settings.stride))
        group = _assemble(pool, size, *settings.band)
        if group:
            return group, pool
    best = sorted(pool, key=lambda episode: (_set_aside(episode), episode.outcome != "pass", _rank(episode)))
    return _assemble(pool, size, 0, 1) or best[:size], pool


def _assemble(pool: Sequence[Episode], size: int, low: float, high: float) -> list[Episode] | None:
    ranked = sorted((episode for episode in pool if not _set_aside(episode)), key=_rank)
    passes = [episode for episode in ranked if episode.outcome == "pass"]
    failures = [episode for episode in ranked if episode.outcome == "fail"]
    counts = range(math.ceil(low * size - 1e-9), math.floor(high * size + 1e-9) + 1)
    for count in sorted(counts, key=lambda count: abs(count - round(size * (low + high) / 2))):
        if count <= len(passes) and size - count <= len(failures):
            return passes[:count] + failures[: size - count]
    return None


def _set_aside(episode: Episode) -> bool:
    return not episode.trainable or episode.ended_by == "time"


def _rank(episode: Episode) -> tuple[bool, bool, int]:
    """Completed before cut short before in error, and then the shortest."""
    cut = bool(episode.truncated) or episode.ended_by in ("max_steps", "max_turns", "context", "time")
    return episode.error is not None, cut, episode.usage["agent"].output if "agent" in episode.usage else 0
