"""Tools under names and schemas that every provider accepts, and the way back to the world's own."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic_ai.tools import ToolDefinition

from forkyard.core.messages import ToolCall, ToolSpec
from forkyard.core.records import digest
from forkyard.models.hosted.schemas import portable

_TOOL = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_ARGUMENT = re.compile(r"[A-Za-z0-9_.-]{1,64}")  # Anthropic's rule, for a schema's own properties


class Aliases:
    """A name that `allowed` matches is kept, and another gets the nearest one that is free."""

    def __init__(self, names: Iterable[str], allowed: re.Pattern[str]) -> None:
        self.allowed = allowed
        self.sent = {name: name for name in names}
        for name in [name for name in self.sent if not allowed.fullmatch(name)]:
            alias = _plain(name)
            self.sent[name] = f"{alias[:55]}_{digest(name)[:8]}" if alias in self.sent.values() else alias
        self.own = {alias: name for name, alias in self.sent.items()}

    def outward(self, name: str) -> str:
        """A model may have made the name up, and providers check the history too."""
        return self.sent.get(name) or (name if self.allowed.fullmatch(name) else _plain(name))


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", name)[:64] or "unnamed"


class OfferedTools:
    def __init__(self, tools: Sequence[ToolSpec]) -> None:
        self.names = Aliases((tool.name for tool in tools), _TOOL)
        self.arguments: dict[str, Aliases] = {}
        self.definitions = [self._define(tool) for tool in tools]

    def _define(self, tool: ToolSpec) -> ToolDefinition:
        schema = portable(tool.parameters)
        aliases = self.arguments[tool.name] = Aliases(schema["properties"], _ARGUMENT)
        schema["properties"] = _renamed(schema["properties"], aliases.sent)
        if "required" in schema:
            schema["required"] = [aliases.sent.get(name, name) for name in schema["required"]]
        # Strict decoding would hide the mistakes that the user's own agent makes without it.
        return ToolDefinition(
            name=self.names.sent[tool.name], description=tool.description, parameters_json_schema=schema, strict=False
        )

    def outward(self, call: ToolCall) -> tuple[str, dict[str, Any]]:
        """The name and the arguments. A malformed call has none, since servers parse the history's calls again."""
        aliases = self.arguments.get(call.name)
        return self.names.outward(call.name), _renamed(call.arguments, aliases.sent) if aliases else call.arguments

    def inward(self, call: ToolCall) -> ToolCall:
        name = self.names.own.get(call.name, call.name)
        aliases = self.arguments.get(name)
        arguments = _renamed(call.arguments, aliases.own) if aliases else call.arguments
        return call.model_copy(update={"name": name, "arguments": arguments})


def _renamed(values: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    return {names.get(name, name): value for name, value in values.items()}
