"""A conversation in the form that a chat template takes. Text that spells a control token is kept as text."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from forkyard.core.messages import Message, ToolCall, ToolSpec
from forkyard.core.records import digest
from forkyard.models.chat_template import ChatTemplate, Turn
from forkyard.models.formats import FORMATS
from forkyard.models.formats.base import Format
from forkyard.models.formats.listing import unfolded

CUT = "\U0010fffd"  # put inside text that spells a control token; the pieces around it are encoded apart


@dataclass
class TemplateHistory:
    template: ChatTemplate
    format: Format
    writes_calls: bool  # the template does; otherwise they are a part of a reply's text
    control: re.Pattern[str]  # every control token
    framing: re.Pattern[str]  # those that a reply's own words may not hold
    sees: bool

    def tools(self, tools: Sequence[ToolSpec]) -> list[Any]:
        if self.format.strict:
            tools = [tool.model_copy(update={"parameters": unfolded(tool.parameters)}) for tool in tools]
        return [as_text(self.control, tool.to_chat()) for tool in tools]

    def turns(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> list[Turn]:
        turns: list[Turn] = []
        waiting: list[tuple[int, ToolCall]] = []  # the last reply's calls that have no result yet
        for message in _one_call_each(messages) if self.format.one_call else messages:
            if message.role == "assistant":
                turns.append(self.reply(message, tools))
                waiting = list(enumerate(message.tool_calls))
                continue
            turn: Turn = {"role": message.role, "content": as_text(self.control, message.content)}
            if message.role == "system":
                leads = all(earlier["role"] == "system" for earlier in turns)
                if not (self.template.takes_system if leads else self.template.takes_late_system):
                    turn["role"] = "user"
            elif message.role == "tool":
                if self.format is FORMATS["compact"] or (self.format.strict and not waiting):
                    turn = {"role": "user", "content": f"Result: {turn['content']}"}
                elif waiting:
                    answered = next((one for one in waiting if one[1].id == message.tool_call_id), waiting[0])
                    waiting.remove(answered)
                    turn |= {"tool_call_id": _short_id(*answered), "name": as_text(self.control, answered[1].name)}
            if turns and turns[-1]["role"] == turn["role"] != "tool":
                turns[-1]["content"] += f"\n\n{turn['content']}"
            else:
                turns.append(turn)
            if self.sees and message.images:
                turns[-1]["images"] = turns[-1].get("images", 0) + len(message.images)
        return turns

    def reply(self, message: Message, tools: Sequence[ToolSpec]) -> Turn:
        reasoning, words, calls = self.parts(message, tools)
        turn: Turn = {"role": "assistant", "content": words}
        readable = not any(call.malformed for call in message.tool_calls)
        if calls and self.writes_calls and (readable or self.format.strict):
            turn["tool_calls"] = [self._call(place, call) for place, call in enumerate(message.tool_calls)]
            if self.format.strict:
                reasoning = "\n".join(filter(None, [reasoning, words]))
                turn["content"] = ""
        else:  # some templates refuse an empty reply
            turn["content"] = self.format.separator.join(filter(None, [words, calls])) or CUT
        if reasoning:  # templates differ in what they call it
            turn |= dict.fromkeys(("reasoning_content", "reasoning", "thinking"), reasoning)
        return turn

    def parts(self, message: Message, tools: Sequence[ToolSpec]) -> tuple[str, str, str]:
        """A reply's reasoning, its words, and its calls as the format writes them."""
        calls = [ToolCall(**as_text(self.control, call.model_dump())) for call in message.tool_calls]
        written = self.format.write_all(calls, tools) if calls else ""
        return as_text(self.framing, message.reasoning), as_text(self.framing, message.content), written

    def _call(self, place: int, call: ToolCall) -> dict[str, Any]:
        function = as_text(self.control, {"name": call.name, "arguments": call.arguments})
        return {"id": _short_id(place, call), "type": "function", "function": function}


def _short_id(place: int, call: ToolCall) -> str:
    """Mistral's templates want nine letters or digits. An id that the model wrote itself is at the end of ours."""
    own = re.search(r"(?:^|_)([A-Za-z0-9]{9})$", call.id)
    return own[1] if own else digest([place, call.id])[:9]


def _one_call_each(messages: Sequence[Message]) -> list[Message]:
    """A reply with several calls becomes several replies, each just before its result."""
    done: list[Message] = []
    later: list[ToolCall] = []
    for message in messages:
        if message.role == "tool" and later and done[-1].role == "tool":
            done.append(Message(role="assistant", tool_calls=(later.pop(0),)))
        elif message.role != "tool":
            later = list(message.tool_calls[1:])
            message = message.model_copy(update={"tool_calls": message.tool_calls[:1]})
        done.append(message)
    return done


def any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    spelt = sorted((token for token in tokens if len(token.strip()) > 1), key=len, reverse=True)
    return re.compile("|".join(map(re.escape, spelt)) or "(?!)")


def as_text(tokens: re.Pattern[str], value: Any) -> Any:
    """Text, or JSON, with a cut in each place that spells one of the tokens."""
    if isinstance(value, dict):
        return {as_text(tokens, key): as_text(tokens, item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_text(tokens, item) for item in value]
    return tokens.sub(lambda found: found[0][0] + CUT + found[0][1:], value) if isinstance(value, str) else value
