"""Guessing how a reply goes on, from the last time that its latest tokens were seen.

A pass costs little more for a few further rows, so a small batch reads guesses too. Every token is still drawn from the
model: a right guess only means that the next logits are there already.
"""

from collections.abc import Sequence

import numpy as np

_WINDOW = 4096  # tokens that are searched
_LONGEST = 32  # tokens of a match that are counted
_SHORTEST = 4


def guess(ids: Sequence[int], most: int) -> Sequence[int]:
    """What followed the longest earlier match of the end of `ids`: a token for every two that match."""
    if most < 1:
        return []
    ids = ids[-_WINDOW:]
    tokens, matched = np.array(ids), 0
    starts = np.arange(1, len(ids))  # of what may have followed
    while matched < _LONGEST:
        longer = starts[(starts > matched) & (tokens[starts - matched - 1] == tokens[-matched - 1])]
        if not len(longer):
            break
        starts, matched = longer, matched + 1
    return ids[starts[-1] :][: min(most, matched // 2)] if matched >= _SHORTEST else []
