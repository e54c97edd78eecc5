"""All that a harness and its model said, as a tree. Calls that extend one another share a path."""

from collections.abc import Iterator, Sequence

from forkyard.core.messages import Message, ToolSpec
from forkyard.core.records import Record


class Turn(Record):
    """A root holds the tools of the calls below it, and every other turn a message."""

    parent: int | None = None
    tools: tuple[ToolSpec, ...] = ()
    message: Message | None = None
    sampled: bool = False  # the model's own reply, not one that the harness wrote or moved
    lost: bool = False  # the harness never received it


def path_to(turns: Sequence[Turn], last: int) -> list[int]:
    """From the root."""
    path = [last]
    while (parent := turns[path[-1]].parent) is not None:
        path.append(parent)
    return path[::-1]


def branches(turns: Sequence[Turn]) -> Iterator[list[int]]:
    """The fewest paths that cover every reply that was received, latest first."""
    covered: set[int] = set()
    for last in reversed(range(len(turns))):
        if turns[last].sampled and not turns[last].lost and last not in covered:
            path = path_to(turns, last)
            covered.update(path)
            yield path


def main_branch(turns: Sequence[Turn]) -> list[int]:
    """The latest that has tools, since a call for a title or a summary has none.

    Where no call has tools, it is the latest that opens as the one with the most replies and text does.
    """
    paths = list(branches(turns))
    if not paths or any(turns[path[0]].tools for path in paths):
        return next((path for path in paths if turns[path[0]].tools), [])

    def weight(path: Sequence[int]) -> tuple[int, int]:
        return sum(turns[n].sampled for n in path), sum(len(m.content) for m in conversation(turns, path)[1])

    opening = max(paths, key=weight)[:2]
    return next(path for path in paths if path[:2] == opening)


def conversation(turns: Sequence[Turn], path: Sequence[int]) -> tuple[tuple[ToolSpec, ...], list[Message]]:
    tools = turns[path[0]].tools if path else ()
    messages = [turns[number].message for number in path]
    return tools, [message for message in messages if message]


def extending(turns: Sequence[Turn]) -> int:
    """How many calls went on from a reply as it was sampled. The others were computed from their start."""
    follows: list[bool] = []
    for turn in turns:
        replied = turn.message is not None and turn.message.role == "assistant"
        follows.append(turn.sampled if replied else turn.parent is not None and follows[turn.parent])
    return sum(turn.sampled and follows[turn.parent or 0] for turn in turns)
