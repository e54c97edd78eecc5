"""Single edits among writes by the same tool, which the pairing with a reference may have told apart wrongly."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from forkyard.analysis.explain.alignment import calls_in
from forkyard.analysis.explain.edits import AtomicEdit, CandidateRepair
from forkyard.rollout.edited import Move
from forkyard.rollout.keys import new_keys


def candidates(moves: Sequence[Move], conduct: Sequence[AtomicEdit]) -> Iterator[CandidateRepair]:
    """One of them is dropped, or two change places.

    That renumbers their rows. The agent's later calls may mean the rows or the numbers, so both are tried.
    """
    by_tool, writes = defaultdict[str, list[int]](list), _writes(moves)
    for index, call in calls_in(moves):
        if index in writes:
            by_tool[call.name].append(index)
    twins = [indexes for indexes in by_tool.values() if len(indexes) > 1]
    edits = [AtomicEdit("drop", index) for indexes in twins for index in reversed(indexes)]
    for earlier, later in (pair for indexes in twins for pair in pairwise(indexes)):
        edits += [AtomicEdit("move", later, earlier), AtomicEdit("move", earlier, later + 1)]
    for follows_keys in (True, False):
        for edit in edits:
            if edit not in conduct and (follows_keys or writes[edit.index or 0]):
                yield CandidateRepair([*conduct, edit], follows_keys=follows_keys)


def _writes(moves: Sequence[Move]) -> dict[int, bool]:
    """By index, and whether each made a row. Where the world reports no rows, a result with a new key tells."""
    recorded = {index: one for index, _ in calls_in(moves) if (one := moves[index].recorded)}
    if any(one.changes for one in recorded.values()):
        return {i: any(not change.before for change in one.changes) for i, one in recorded.items() if one.changes}
    return dict.fromkeys(
        (index for index, keys in zip(recorded, new_keys(recorded.values()), strict=True) if keys), True
    )
