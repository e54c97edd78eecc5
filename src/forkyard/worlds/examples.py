"""Worked conversations, as a world or a layer shows them before the query."""

from collections.abc import Iterator, Sequence

from forkyard.core.messages import Message, ToolCall, ToolSpec
from forkyard.core.records import Record
from forkyard.core.tasks import SolutionCall
from forkyard.files.typed_yaml import resolve


class ExampleCall(SolutionCall):
    result: str


class Example(Record):
    """A worked conversation, from which a small model picks up the compact call syntax."""

    query: str
    calls: tuple[ExampleCall, ...] = ()
    reply: str

    def messages(self, tools: Sequence[ToolSpec]) -> Iterator[Message]:
        yield Message(role="user", content=self.query)
        for call in self.calls:
            schema = next((tool.parameters for tool in tools if tool.name == call.tool), {})
            typed = ToolCall(name=call.tool, arguments=resolve(call.arguments, schema, schema))
            yield Message(role="assistant", tool_calls=(typed,))
            yield Message(role="tool", content=call.result)
        yield Message(role="assistant", content=self.reply)
