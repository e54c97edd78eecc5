"""Acting out a recorded conversation, and noting where the world answers otherwise than it did."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from forkyard.core.episodes import Exchange, ResultMismatch
from forkyard.core.messages import Message, ToolCall
from forkyard.core.recorded import RecordedConversation
from forkyard.core.schemas import parse_json
from forkyard.rollout.recorder import EpisodeRecorder
from forkyard.worlds.replay import renamed_in_data, renamed_in_text

_WORD = re.compile(r"[\w-]+")


def user_messages(conversation: RecordedConversation, speaks_first: bool) -> list[Message]:
    """As a simulated user's model would give them. One that does not speak first starts after the query."""
    said = [m.model_copy(update={"role": "assistant"}) for m in conversation.messages if m.role == "user"]
    return said if speaks_first else said[1:]


async def act_out(recorder: EpisodeRecorder, conversation: RecordedConversation) -> list[ResultMismatch]:
    """Make the agent's replies in turn. A key that the world makes up anew takes the recorded one's place."""
    log = recorder.log
    mismatches = []
    renamed: dict[Any, Any] = {}
    await recorder.start()
    for turn, (reply, results) in enumerate(_agents_replies(conversation.messages)):
        if log.ended_by:
            break
        calls = [c.model_copy(update={"arguments": renamed_in_data(c.arguments, renamed)}) for c in reply.tool_calls]
        first = len(log.steps)
        await recorder.repeat(turn, reply.model_copy(update={"tool_calls": tuple(calls)}))
        for number, step in enumerate(log.steps[first:], first):
            if not isinstance(step.action, ToolCall) or step.action.id not in results:
                continue
            recorded = results[step.action.id]
            for exchange in step.below:
                renamed |= _made_up_keys(recorded, exchange)
            replayed = step.observation.text
            if not _same(renamed_in_text(recorded, renamed), replayed):
                mismatches.append(
                    ResultMismatch(step=number, tool=step.action.name, recorded=recorded, replayed=replayed)
                )
    if conversation.cut_off and log.steps:
        last = log.steps[-1]
        log.steps[-1] = last.model_copy(
            update={"observation": last.observation.model_copy(update={"ended_by": "max_steps"})}
        )
        log.ended_by = "max_steps"
    log.ended_by = log.ended_by or "agent"
    return mismatches


def _agents_replies(messages: Sequence[Message]) -> Iterator[tuple[Message, dict[str, str]]]:
    """Those after the user has first spoken, each with its results by the id of the call."""
    begun = False
    for number, message in enumerate(messages):
        begun = begun or message.role == "user"
        if begun and message.role == "assistant":
            results = {}
            for later in messages[number + 1 : number + 1 + len(message.tool_calls)]:
                if later.role != "tool":
                    break
                results[later.tool_call_id] = later.content
            yield message, results


def _made_up_keys(recorded: str, now: Exchange) -> dict[Any, Any]:
    """Where the new result has a key that the call made, the recorded one has that key's old value."""
    keys = {str(c.new_key.value): c.new_key.value for c in now.changes if c.new_key and not c.new_key.given}
    old_words, new_words = _WORD.findall(recorded), _WORD.findall(now.observation.text)
    if len(old_words) != len(new_words):
        return {}
    found: dict[Any, Any] = {}
    for old, new in zip(old_words, new_words, strict=True):
        if new in keys and old != new:
            found[int(old) if isinstance(keys[new], int) and old.isdecimal() else old] = keys[new]
    return found


def _same(recorded: str, replayed: str) -> bool:
    """As text, or as JSON that is laid out in another way."""
    if recorded.strip() == replayed.strip():
        return True
    with suppress(ValueError):
        return bool(parse_json(recorded) == parse_json(replayed))
    return False
