"""Each case is worked out from the published algorithm."""

import pytest

from forkyard.core.episodes import Check, Episode, Failure, Verdict
from forkyard.core.messages import Usage
from forkyard.train.recipes.methods import Balance, Grpo
from forkyard.train.rl.balance import balanced
from forkyard.train.rl.groups import RolloutBatch


def episode(number, mark, length):
    """p and f pass and fail, P and F do so cut short, t runs out of time, and e is in error."""
    verdict = None if mark == "e" else Verdict(checks=(Check(kind="k", subject="s", passed=mark in "pP"),))
    return Episode(
        task="a",
        attempt=number,
        verdict=verdict,
        error=Failure(message="down") if mark == "e" else None,
        ended_by="time" if mark == "t" else "max_steps" if mark.isupper() else "agent",
        usage={"agent": Usage(output=length)},
    )


async def play(marks, size=8, lengths=None, **settings):
    async def draw(numbers):
        return [episode(n, marks[n], lengths[n] if lengths else 1) for n in numbers]

    group, pool = await balanced(draw, size, Balance(budget=len(marks), **settings))
    return [one.attempt for one in group], len(pool)


@pytest.mark.parametrize(
    ("marks", "stride", "group", "played"),
    [
        ("pfpfpfpf" + "ffffffff", 8, [0, 2, 4, 6, 1, 3, 5, 7], 8),  # even at once
        ("pppfffff" + "pppppppp", 8, [0, 1, 2, 3, 4, 5, 6, 7], 8),  # the band's low end suffices
        ("pppppfff" + "ffffffff", 8, [0, 1, 2, 3, 4, 5, 6, 7], 8),  # and its high end
        ("ppffffff" + "pppppppp", 8, [0, 1, 8, 9, 2, 3, 4, 5], 16),  # a second stride, then the middle of the band
        ("ppffffff" + "pfff" + "pppp", 4, [0, 1, 8, 2, 3, 4, 5, 6], 12),  # a short stride stops sooner
        ("pfpfpfpf" + "ffffffff", 16, [0, 2, 4, 6, 1, 3, 5, 7], 16),  # the published stride never stops early
        ("fffffffp" + "fffffffp", 8, [7, 15, 0, 1, 2, 3, 4, 5], 16),  # out of budget: as near to even as there is
        ("pppppppf" + "pppppppp", 8, [0, 1, 2, 3, 4, 5, 6, 7], 16),
        ("ffffffff" + "ffffffff", 8, [0, 1, 2, 3, 4, 5, 6, 7], 16),  # one-sided, for the filter to drop
        ("ppppfeet" + "fffeeeee", 8, [0, 1, 2, 3, 4, 8, 9, 10], 16),  # errors and time-outs fill no side
        ("fetpeeee" + "eeeeeeep", 8, [3, 15, 0, 2, 1, 4, 5, 6], 16),  # too few: the best, then the backfill
        ("PPppppFF" + "ffffPPFF", 16, [2, 3, 4, 5, 8, 9, 10, 11], 16),  # the completed before the cut short
    ],
)
async def test_every_branch(marks, stride, group, played):
    assert await play(marks, stride=stride) == (group, played)


async def test_the_shortest_are_taken():
    assert await play("pppfff", 2, [9, 4, 7, 5, 6, 2], stride=6, band=(0.5, 0.5)) == ([1, 5], 6)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"balance": {"budget": 16, "stride": 5}}, "must divide"),
        ({"balance": {"budget": 4, "stride": 4}}, "at least group_size"),
        ({"balance": {"band": (0.7, 0.3)}}, "lower share first"),
        ({"balance": True, "group_size": 3}, "no share of passes in a group of 3"),
        ({"balance": True, "teacher": {"model": "hf/t", "alone": True}}, "no reward"),
        ({"teacher": "openai/t"}, "probabilities"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        Grpo(**settings)


@pytest.mark.parametrize("change", [{"diverged": True}, {"verdict": Verdict(cheats=("an early exit",))}])
def test_a_group_with_a_verdict_that_cannot_be_trusted_is_not_learnt_from(change):
    sound = [episode(0, "p", 1), episode(1, "f", 1)]
    assert RolloutBatch(Grpo(), [[sound[0].model_copy(update=change), sound[1]], sound]).usable == [sound]
