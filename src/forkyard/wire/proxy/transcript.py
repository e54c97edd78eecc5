"""Finding each request in the tree of turns, so that the model goes on from the very ids that it sampled."""

import json
import secrets
from collections.abc import Hashable, Sequence

from forkyard.core.messages import Message, ToolSpec
from forkyard.core.turns import Turn


class Transcript:
    """A harness rewrites the replies that it echoes. One with calls is known by their ids, others by their text."""

    def __init__(self) -> None:
        self.turns: list[Turn] = []
        self.left_out: set[str] = set()
        self._children: dict[tuple[int | None, Hashable], int] = {}
        self._calls: dict[str, tuple[int, int]] = {}  # the turn and the position, by the id that the harness got
        self._unechoed: dict[int, int] = {}  # the latest reply to a turn, until a request goes on from it
        self._salt = secrets.token_hex(3)

    def find(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> tuple[int, list[Message]]:
        """The turn that a request ends in, and its messages as they are on record."""
        here = self._child(None, json.dumps([tool.model_dump() for tool in tools]), Turn(tools=tuple(tools)))
        path: list[Message] = []
        for message in messages:
            key = self._key(message)
            known = self._children.get((here, key))
            if known is not None and self._unechoed.get(here) == known:
                del self._unechoed[here]
            here = (
                self._child(here, key, Turn(parent=here, message=self._restored(message))) if known is None else known
            )
            if self.turns[here].lost:  # it came through after all
                self.turns[here] = self.turns[here].model_copy(update={"lost": False})
            path.append(self._message(here))
        earlier = self._unechoed.pop(here, None)
        if earlier is not None:  # the same request again
            self.turns[earlier] = self.turns[earlier].model_copy(update={"lost": True})
        return here, path

    def add(self, parent: int, reply: Message, lost: bool) -> tuple[int, Message]:
        """The reply's turn, and the reply for the harness. Its ids are letters and digits, as all harnesses keep."""
        number, calls = len(self.turns), []
        for position, call in enumerate(reply.tool_calls):
            id = f"call{self._salt}t{number}c{position}"
            self._calls[id] = number, position
            calls.append(call.model_copy(update={"id": id, "name": call.name or "unnamed"}))
        self.turns.append(Turn(parent=parent, message=reply, sampled=True, lost=lost))
        sent = reply.model_copy(update={"tool_calls": tuple(calls)})
        if not lost:  # or it would stand in for a retry's reply that has the same text
            self._children[parent, self._key(sent)] = self._unechoed[parent] = number
        return number, sent

    def _child(self, parent: int | None, key: Hashable, turn: Turn) -> int:
        if (parent, key) not in self._children:
            self._children[parent, key] = len(self.turns)
            self.turns.append(turn)
        return self._children[parent, key]

    def _key(self, message: Message) -> Hashable:
        ids = tuple(call.id for call in message.tool_calls)
        if ids and self._calls.keys() >= set(ids):
            return ids
        calls = tuple((call.id, call.name, json.dumps(call.arguments, sort_keys=True)) for call in message.tool_calls)
        text = message.content.strip() if message.role == "assistant" else message.content
        return message.role, text, message.images, message.tool_call_id, calls

    def _restored(self, message: Message) -> Message:
        """With the model's own ids for its calls. A reply that was moved, as by compaction, loses only its tokens."""
        ids = [call.id for call in message.tool_calls] or [message.tool_call_id]
        if not self._calls.keys() >= set(ids):
            return message
        calls = tuple(self._message(turn).tool_calls[position] for turn, position in map(self._calls.__getitem__, ids))
        if message.role == "tool":
            return message.model_copy(update={"tool_call_id": calls[0].id})
        return self._message(self._calls[ids[0]][0]).model_copy(update={"tokens": None, "tool_calls": calls})

    def _message(self, number: int) -> Message:
        message = self.turns[number].message
        assert message is not None
        return message
