"""The tools that an agent is offered: its built-in ones, then those of the servers that the scenario allows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from forkyard.core.errors import PermanentError
from forkyard.core.messages import ToolSpec
from forkyard.core.records import suggest
from forkyard.core.schemas import resolve
from forkyard.worlds.thinkingbox.formats import AgentFile, Scenario, ToolEntry
from forkyard.worlds.thinkingbox.servers import RESERVED, Running


class Offer(NamedTuple):
    spec: ToolSpec
    rules: ToolEntry
    server: str | None  # None for a built-in tool


def offers(agent: AgentFile, scenario: Scenario, servers: Mapping[str, Running]) -> dict[str, Offer]:
    """A reserved tool is left out even if the scenario lists it."""
    allowed = {tool.name: tool for tool in scenario.tools if not tool.name.startswith(RESERVED)}
    listed = {name: (server, spec) for server, running in servers.items() for name, spec in running.tools.items()}
    missing = [name for name in allowed if name not in listed]
    if missing:
        raise PermanentError(f"no server offers the scenario's tool {missing[0]!r}{suggest(missing[0], listed)}")
    found = {
        tool.name: Offer(_spec(tool, tool.description, tool.input_schema), tool, None) for tool in agent.builtin_tools
    }
    for name, (server, spec) in listed.items():
        rules = allowed.get(name)
        if rules:
            if name in found:
                raise PermanentError(f"{name} is both a built-in tool and a tool of the server {server}")
            found[name] = Offer(_spec(rules, spec.description, _plain(spec)), rules, server)
    return found


def _spec(rules: ToolEntry, description: str, schema: dict[str, Any]) -> ToolSpec:
    for argument, text in (rules.override_arg_description or {}).items():
        described = schema.get("properties", {}).get(argument)
        if isinstance(described, dict):
            described["description"] = text
    return ToolSpec(
        name=rules.name,
        description=description if rules.override_description is None else rules.override_description,
        parameters=schema | {"additionalProperties": False},
    )


def _plain(tool: ToolSpec) -> dict[str, Any]:
    """A copy of the schema without references, and without the titles that pydantic adds."""

    def inline(value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, list):
            return [inline(item, path) for item in value]
        if not isinstance(value, dict):
            return value
        reference = value.get("$ref")
        if isinstance(reference, str) and reference.startswith("#"):
            target = resolve(reference, tool.parameters)
            if reference in path or target is None:
                raise PermanentError(f"the schema of {tool.name} has a circular or broken reference, {reference}")
            return inline(target, (*path, reference))
        return {key: inline(item, path) for key, item in value.items() if key != "$defs"}

    schema: dict[str, Any] = inline(tool.parameters, ())
    for part in (schema, *schema.get("properties", {}).values()):
        if isinstance(part, dict):
            part.pop("title", None)
    return schema
