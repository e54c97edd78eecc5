"""Worked conversations, as a world or a layer shows them before the query."""

from collections.abc import Iterator, Sequence

from forkyard.core.messages import Message, ToolCall, ToolSpec
from forkyard.core.records import Record, rare
from forkyard.core.tasks import SolutionCall
from forkyard.files.typed_yaml import resolve


class ExampleCall(SolutionCall):
    result: str


class ExampleTurn(Record):
    """What the user says, the calls that it takes, and the reply."""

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


class Example(ExampleTurn):
    """A worked conversation, from which a small model picks up the calls and their syntax."""

    then: tuple[ExampleTurn, ...] = rare(())
    task: str = rare("")  # that it was taken from

    @property
    def tools(self) -> tuple[str, ...]:
        """Of its calls, in order."""
        return tuple(call.tool for turn in (self, *self.then) for call in turn.calls)

    def messages(self, tools: Sequence[ToolSpec]) -> Iterator[Message]:
        yield from super().messages(tools)
        for turn in self.then:
            yield from turn.messages(tools)
