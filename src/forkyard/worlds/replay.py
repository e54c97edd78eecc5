"""Making recorded actions again, and comparing what comes of them with the record."""

import re
from collections.abc import AsyncIterator, Sequence
from typing import Any

from forkyard.core.episodes import Exchange, Observation
from forkyard.core.errors import Diverged
from forkyard.core.messages import ToolCall
from forkyard.core.protocols import Env, Instance
from forkyard.core.rows import sample
from forkyard.core.text import shorten


def difference(place: str, then: Observation, now: Observation) -> str | None:
    if now.same_as(then):
        return None
    was = shorten(then.text, 120)
    got = shorten(now.text, 120)
    return f"the world does not replay the same way: {place} gave {was!r}, and now gives {got!r}"


async def replay(env: Env, exchanges: Sequence[Exchange], first: int = 0) -> None:
    """Bring `env` to where the exchanges left off, or raise Diverged. `first` is the number of the first."""
    async for message in divergences(env, exchanges, first):
        raise Diverged(message)


async def divergences(
    env: Env, exchanges: Sequence[Exchange], first: int = 0, keys_of: Instance | None = None
) -> AsyncIterator[str]:
    """Repeat the actions, and say of each that gives something else now how it differs.

    A key that the instance `keys_of` makes up, such as a UUID, may come out differently. Later actions get the new one.
    """
    renamed: dict[Any, Any] = {}
    for number, then in enumerate(exchanges, first):
        action = then.action
        expected = then.observation
        if renamed and isinstance(action, ToolCall):
            action = action.model_copy(update={"arguments": renamed_in_data(action.arguments, renamed)})
        observation = await env.step(action)
        if keys_of:
            renamed |= _made_up_keys(then, keys_of.history[-1])
            expected = expected.model_copy(update={"text": renamed_in_text(expected.text, renamed)})
        message = difference(f"step {number}", expected, observation)
        if message:
            yield message


def _made_up_keys(then: Exchange, now: Exchange) -> dict[Any, Any]:
    return {
        old.new_key.value: new.new_key.value
        for old, new in zip(sample(then.changes), sample(now.changes), strict=False)
        if old.new_key and new.new_key and not (old.new_key.counted or old.new_key.given)
    }


def renamed_in_data(value: Any, renamed: dict[Any, Any]) -> Any:
    if isinstance(value, dict):
        return {key: renamed_in_data(item, renamed) for key, item in value.items()}
    if isinstance(value, list):
        return [renamed_in_data(item, renamed) for item in value]
    return renamed.get(value, value)


def renamed_in_text(text: str, renamed: dict[Any, Any]) -> str:
    for before, after in renamed.items():
        text = re.sub(rf"(?<!\w){re.escape(str(before))}(?!\w)", str(after).replace("\\", r"\\"), text)
    return text
