"""Edits to the instructions and to the tools' descriptions."""

from typing import ClassVar

from pydantic import Field

from forkyard.core.episodes import Briefing
from forkyard.core.messages import ToolSpec
from forkyard.core.records import Record
from forkyard.layers.base import Layer, LayerContext, instructed


class Replacement(Record):
    old: str = Field(min_length=1)
    new: str


class Rewrite(Layer):
    """Edits, so that it also fits instructions that vary by task. One whose text or tool is not there does nothing."""

    replace: tuple[Replacement, ...] = ()
    append: str = ""
    descriptions: dict[str, str] = {}  # by TOOL or TOOL.PARAMETER

    only_text: ClassVar[bool] = True

    def brief(self, briefing: Briefing, context: LayerContext) -> Briefing:
        instructions = briefing.instructions
        for replacement in self.replace:
            instructions = instructions.replace(replacement.old, replacement.new, 1)
        tools = tuple(map(self._described, briefing.tools)) if self.descriptions else briefing.tools
        briefing = briefing.model_copy(update={"instructions": instructions, "tools": tools})
        return instructed(briefing, self.append) if self.append else briefing

    def _described(self, tool: ToolSpec) -> ToolSpec:
        parameters, properties = tool.parameters, tool.parameters.get("properties", {})
        for name, schema in properties.items():
            text = self.descriptions.get(f"{tool.name}.{name}")
            if text is not None and isinstance(schema, dict):
                properties = properties | {name: schema | {"description": text}}
                parameters = parameters | {"properties": properties}
        return ToolSpec(
            name=tool.name, description=self.descriptions.get(tool.name, tool.description), parameters=parameters
        )
