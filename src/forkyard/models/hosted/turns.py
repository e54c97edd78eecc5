"""Putting any conversation in the order that all providers take, whatever an agent made of its history.

An empty message goes as `(no text)`, a call with no result gets `(no result)`, and `(continue)` follows a reply that
nobody answered. The stored episode has none of this.
"""

from collections.abc import Sequence

from forkyard.core.messages import Message

NO_TEXT = "(no text)"
_GO_ON = Message(role="user", content="(continue)")


def in_turns(messages: Sequence[Message]) -> list[Message]:
    """Instructions come first and once. The user begins and ends, and each call is followed by its one result."""
    count = next((n for n, message in enumerate(messages) if message.role != "system"), len(messages))
    instructions = "\n\n".join(message.content for message in messages[:count] if message.content.strip())
    ordered = [Message(role="system", content=instructions)] if instructions else []
    reply: Message | None = None
    since: list[Message] = []
    for message in messages[count:]:
        if message.role == "assistant":
            ordered += [*_answers(reply, since), message]
            reply, since = message, []
        else:
            since.append(message)
    return ordered + _answers(reply, since)


def _answers(reply: Message | None, following: list[Message]) -> list[Message]:
    """What stands between a reply and the next: its calls' results in order, and then all else as the user's."""
    rest, results = list(following), []
    for call in reply.tool_calls if reply else ():
        found = next((n for n, one in enumerate(rest) if one.role == "tool" and one.tool_call_id == call.id), None)
        results.append(Message(role="tool", content="(no result)") if found is None else rest.pop(found))
    said = [one if one.role == "user" else one.model_copy(update={"role": "user"}) for one in rest]
    return results + said or [_GO_ON]
