"""Two attempts with like steps level, and the difference between them that mattered."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from forkyard.viewer.story import Beat, Story

_DRIFT = 60  # steps by which two attempts may be out of line, beyond the difference in their lengths
Pair = tuple[Beat | None, Beat | None]


class SideBySide(NamedTuple):
    pairs: list[Pair]
    parting: int | None  # the pair that mattered
    why: str
    decided: bool  # one passed and the other failed, so that a difference can have mattered


def side_by_side(first: Story, second: Story) -> SideBySide:
    pairs: list[Pair] = [(first.beats[0], second.beats[0]), *_aligned(first.beats[1:], second.beats[1:])]
    decided = {first.episode.outcome, second.episode.outcome} == {"pass", "fail"}
    partings = chain(_decisive(pairs, first, second) if decided else (), _differences(pairs))
    parting, why = next(partings, (None, ""))
    return SideBySide(pairs, parting, why, decided)


def _features(beat: Beat) -> tuple[frozenset[str], frozenset[str]]:
    """Its tools, and its arguments or else its words."""
    arguments = [f"{call.name} {name} {value!r}" for call, _, _ in beat.calls for name, value in call.arguments.items()]
    words = beat.reply.content.casefold().split() if beat.reply and not beat.calls else []
    return frozenset([call.name for call, _, _ in beat.calls] or [""]), frozenset(arguments or words)


def _overlap(one: frozenset[str], other: frozenset[str]) -> float:
    return len(one & other) / len(one | other) if one or other else 1


def _aligned(left: Sequence[Beat], right: Sequence[Beat]) -> Iterator[Pair]:
    """The pairing, in order, that is most alike. Steps with no tool in common are never paired."""
    ours, theirs = list(map(_features, left)), list(map(_features, right))
    drift = _DRIFT + abs(len(left) - len(right))
    best: dict[tuple[int, int], tuple[float, int, int]] = {}  # from these steps on: the score, and the move
    for i in reversed(range(len(left))):
        for j in reversed(range(max(i - drift, 0), min(i + drift, len(right)))):
            tools, details = map(_overlap, ours[i], theirs[j])
            weight = 2 if left[i].calls else 1
            moves = [(weight * (tools + 2 * details), 1, 1)] * bool(tools) + [(0, 1, 0), (0, 0, 1)]
            best[i, j] = max((gain + best.get((i + di, j + dj), (0,))[0], di, dj) for gain, di, dj in moves)
    i = j = 0
    while i < len(left) or j < len(right):
        ahead = j == len(right) or (i < len(left) and i < j)
        _, di, dj = best.get((i, j), (0, ahead, not ahead))
        yield left[i] if di else None, right[j] if dj else None
        i, j = i + di, j + dj


def _decisive(pairs: Sequence[Pair], *stories: Story) -> Iterator[tuple[int, str]]:
    """The best evidence first: an experiment, and then the rows."""
    for side, story in enumerate(stories):
        found = _by_experiment([(pair[side], pair[1 - side]) for pair in pairs], story)
        yield from ((number, why) for number, why in found if not _alike(*pairs[number]))
    for number, (one, other) in enumerate(pairs):
        if _actions(one) != _actions(other) and any(beat and beat.writes for beat in (one, other)):
            yield number, "They change the world differently here"
        elif one and other and one.writes != other.writes:
            yield number, "The same call changed the world in only one of them"


def _alike(one: Beat | None, other: Beat | None) -> bool:
    if not (one and other and one.reply and other.reply):
        return False
    return (_actions(one), one.results, one.reply.content) == (_actions(other), other.results, other.reply.content)


def _differences(pairs: Sequence[Pair]) -> Iterator[tuple[int, str]]:
    for number, (one, other) in enumerate(pairs):
        if _actions(one) != _actions(other):
            yield number, "They act differently here"
        elif one and other and one.results != other.results:
            yield number, "The same call gave different results here"
    for number, (one, other) in enumerate(pairs):
        if not (one and other) or (one.reply and other.reply and one.reply.content != other.reply.content):
            yield number, "They make the same calls, and speak differently here"


def _by_experiment(pairs: Sequence[Pair], story: Story) -> Iterator[tuple[int, str]]:
    """Each pair has the story's own step first."""
    places = {own.turn: number for number, (own, _) in enumerate(pairs) if own and own.turn is not None}
    attempt = story.episode.attempt
    if story.blamed and story.blamed.step in places:
        yield places[story.blamed.step], f"Attempt {attempt} was lost here"
    for edit in story.edits:
        for number, (own, other) in enumerate(pairs if edit.kind == "add" else ()):
            if other and _actions(own) != _actions(other) and any(one.name == edit.tool for one, _, _ in other.calls):
                yield number, f"Attempt {attempt} never made this call"
        if edit.step in places:
            yield places[edit.step], f"Attempt {attempt} needs its repair here"


def _actions(beat: Beat | None) -> object:
    """Without its words, which differ in nearly every attempt."""
    return [(call.name, call.arguments, call.malformed) for call, _, _ in beat.calls] if beat else []
