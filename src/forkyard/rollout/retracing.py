"""Acting out a recorded conversation, and noting where the world answers otherwise than it did."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from forkyard.core.episodes import Exchange, Observation, ResultMismatch, Step
from forkyard.core.messages import Message, ToolCall
from forkyard.core.recorded import RecordedConversation
from forkyard.core.text import hide, secret_values
from forkyard.rollout.keys import NAMES_A_KEY, data_in
from forkyard.rollout.recorder import EpisodeRecorder
from forkyard.worlds.replay import renamed_in_data, renamed_in_text

_WORD = re.compile(r"[\w-]+")
_MCP_PREFIX = re.compile(r"^mcp__.+?__")


def user_messages(conversation: RecordedConversation, speaks_first: bool) -> list[Message]:
    """As a simulated user's model would give them. One that does not speak first starts after the query."""
    said = [m.model_copy(update={"role": "assistant"}) for m in conversation.messages if m.role == "user"]
    return said if speaks_first else said[1:]


async def act_out(recorder: EpisodeRecorder, conversation: RecordedConversation) -> list[ResultMismatch]:
    """Make the agent's replies in turn. A key that the world makes up anew takes the recorded one's place."""
    log = recorder.log
    results = {message.tool_call_id: message.content for message in conversation.messages if message.role == "tool"}
    replies = [message for message in conversation.messages if message.role == "assistant"]
    mismatches = []
    renamed: dict[Any, Any] = {}
    await recorder.start()
    tools = {tool.name for tool in log.tools}
    for turn, reply in enumerate(replies):
        if log.ended_by:
            break
        first = len(log.steps)
        await recorder.repeat(turn, _with_new_keys(_with_own_names(reply, tools), renamed))
        for number, step in enumerate(log.steps[first:], first):
            for call, observation, below in _calls(step):
                if call.id not in results:
                    continue
                recorded = results[call.id]
                for exchange in below:
                    renamed |= _made_up_keys(recorded, exchange)
                if not _same(recorded, observation, renamed):
                    recorded = hide(recorded, secret_values(os.environ))
                    mismatches.append(
                        ResultMismatch(step=number, tool=call.name, recorded=recorded, replayed=observation.text)
                    )
    if log.steps and not (conversation.cut_off and log.ended_by == "max_steps"):
        mismatches += _unplayed(replies, log.steps)
    if conversation.cut_off and log.steps:
        last = log.steps[-1]
        log.steps[-1] = last.model_copy(
            update={"observation": last.observation.model_copy(update={"ended_by": "max_steps"})}
        )
        log.ended_by = "max_steps"
    log.ended_by = log.ended_by or ("user" if conversation.messages[-1].role == "user" else "agent")
    return mismatches


def _calls(step: Step) -> Iterator[tuple[ToolCall, Observation, Sequence[Exchange]]]:
    """The agent's call, or those that the user made on hearing its words."""
    if isinstance(step.action, ToolCall):
        yield step.action, step.observation, step.below
    for exchange in step.below:
        if isinstance(exchange.action, ToolCall) and exchange.action.by_user:
            yield exchange.action, exchange.observation, [exchange]


def _unplayed(replies: Sequence[Message], steps: Sequence[Step]) -> Iterator[ResultMismatch]:
    """The world may end an episode that went on in the recording."""
    left = sum(len(reply.tool_calls) or 1 for reply in replies) - len(steps)
    if left > 0:
        recorded = f"the agent goes on, with {left} more action{'s' * (left > 1)}"
        yield ResultMismatch(step=len(steps) - 1, tool="the end", recorded=recorded, replayed="the episode is over")


def _with_own_names(reply: Message, tools: Collection[str]) -> Message:
    """An MCP client knows a server's tool as `mcp__SERVER__tool`."""
    calls = []
    for call in reply.tool_calls:
        own = _MCP_PREFIX.sub("", call.name)
        calls.append(call.model_copy(update={"name": own}) if own in tools and call.name not in tools else call)
    return reply.model_copy(update={"tool_calls": tuple(calls)})


def _with_new_keys(reply: Message, renamed: dict[Any, Any]) -> Message:
    """A key as short as 12 could be an amount too, so it changes only in an argument that is named like a key."""
    long = {old: new for old, new in renamed.items() if len(str(old)) > 2}
    calls = []
    for call in reply.tool_calls:
        arguments = {
            name: renamed_in_data(value, renamed if NAMES_A_KEY.search(name) else long)
            for name, value in call.arguments.items()
        }
        calls.append(call.model_copy(update={"arguments": arguments}))
    return reply.model_copy(update={"content": renamed_in_text(reply.content, long), "tool_calls": tuple(calls)})


def _made_up_keys(recorded: str, now: Exchange) -> dict[Any, Any]:
    """Where the new result has a key that the call made, the recorded one has that key's old value."""
    keys = {str(c.new_key.value): c.new_key.value for c in now.changes if c.new_key and not c.new_key.given}
    found: dict[Any, Any] = {}
    for old, new in _pairs(data_in(recorded), data_in(now.observation.text)) if keys else ():
        if new in keys and old != new:
            found[old] = new
            if old.isdecimal() and isinstance(keys[new], int):
                found[int(old)] = keys[new]
    return found


def _pairs(old: Any, new: Any) -> Iterator[tuple[str, str]]:
    """The words that stand at the same place in two results."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in new.keys() & old.keys():
            yield from _pairs(old[key], new[key])
    elif isinstance(old, list) and isinstance(new, list):
        for pair in zip(old, new, strict=False):
            yield from _pairs(*pair)
    else:
        old_words, new_words = _WORD.findall(str(old)), _WORD.findall(str(new))
        if len(old_words) == len(new_words):
            yield from zip(old_words, new_words, strict=True)


def _same(recorded: str, replayed: Observation, renamed: dict[Any, Any]) -> bool:
    """As text, as data that is spelt another way, or as an error that a framework wrapped in its own words."""
    old, cause = data_in(recorded), replayed.text.removeprefix("Error:").strip()
    if replayed.says(recorded) or _alike(old, data_in(replayed.text), renamed):
        return True
    return replayed.rejected and bool(cause) and (cause in recorded or cause in str(old))


def _alike(old: Any, new: Any, renamed: dict[Any, Any]) -> bool:
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(_alike(old[key], new[key], renamed) for key in old)
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(_alike(*pair, renamed) for pair in zip(old, new, strict=True))
    if isinstance(old, str):
        return new in (old, renamed_in_text(old, renamed))
    return bool(old == new or (type(old) is int and old in renamed and renamed[old] == new))
