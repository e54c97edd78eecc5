"""Layers that change only what the agent reads."""

import html
import json
from typing import Any, ClassVar, Literal

import yaml
from pydantic import Field

from forkyard import prompts
from forkyard.core.episodes import Briefing, Observation
from forkyard.core.messages import ToolCall
from forkyard.core.schemas import parse_json
from forkyard.layers.base import Chance, Layer, LayerContext, OnTools, instructed, reworded


class Terse(OnTools):
    """An error gives no reason, and a result may be cut."""

    errors: bool = True
    characters: int | None = Field(default=None, ge=1)

    only_text: ClassVar[bool] = True

    async def act(self, call: ToolCall, context: LayerContext) -> Observation:
        observation = await context.step(call)
        text = observation.text
        if observation.rejected and self.errors:
            return reworded(observation, "Error.")
        cut = self.characters is not None and len(text) > self.characters
        return reworded(observation, f"{text[: self.characters]}...") if cut else observation


class Reformat(OnTools):
    style: Literal["json", "yaml", "xml"] = "json"

    shorthand: ClassVar[str] = "style"
    only_text: ClassVar[bool] = True

    async def act(self, call: ToolCall, context: LayerContext) -> Observation:
        observation = await context.step(call)
        try:
            value = parse_json(observation.text)
        except ValueError:
            value = None
        status = "error" if observation.rejected else "ok"
        whole = {"status": status, "result": value if isinstance(value, dict | list) else observation.text}
        if self.style == "yaml":
            return reworded(observation, yaml.safe_dump(whole, allow_unicode=True, sort_keys=False).strip())
        return reworded(observation, _xml(whole) if self.style == "xml" else json.dumps(whole, ensure_ascii=False))


def _xml(value: Any) -> str:
    if isinstance(value, dict):
        return "".join(f'<field name="{html.escape(key)}">{_xml(item)}</field>' for key, item in value.items())
    if isinstance(value, list):
        return "".join(f"<item>{_xml(item)}</item>" for item in value)
    return html.escape(value if isinstance(value, str) else json.dumps(value), quote=False)


class Noise(OnTools):
    """Notices that have nothing to do with the task, among the results."""

    lines: int = Field(default=1, ge=1, le=1000)
    rate: Chance = 1

    shorthand: ClassVar[str] = "lines"
    only_text: ClassVar[bool] = True

    async def act(self, call: ToolCall, context: LayerContext) -> Observation:
        observation = await context.step(call)
        dice = context.random()
        if dice.random() >= self.rate:
            return observation
        notices = dice.choices(prompts.source("notices").splitlines(), k=self.lines)
        lines = [notice.replace("#", str(dice.randrange(100, 1000))) for notice in notices]
        lines.insert(dice.randrange(len(lines) + 1), observation.text)
        return reworded(observation, "\n".join(lines))


class NoHints(Layer):
    """Without the tools' descriptions, the worked examples, or the lines that hold some phrases."""

    descriptions: bool = True
    examples: bool = True
    phrases: tuple[str, ...] = ()

    only_text: ClassVar[bool] = True

    def brief(self, briefing: Briefing, context: LayerContext) -> Briefing:
        update: dict[str, Any] = {"instructions": self._without(briefing.instructions)}
        if self.descriptions:
            bare = ({"description": "", "parameters": _undescribed(tool.parameters)} for tool in briefing.tools)
            update["tools"] = tuple(t.model_copy(update=u) for t, u in zip(briefing.tools, bare, strict=True))
        if self.examples:
            update["examples"] = ()
        return briefing.model_copy(update=update)

    async def call(self, call: ToolCall, context: LayerContext) -> Observation:
        observation = await context.step(call)
        return reworded(observation, self._without(observation.text))

    def _without(self, text: str) -> str:
        lines = text.split("\n")
        return "\n".join(line for line in lines if not any(p.casefold() in line.casefold() for p in self.phrases))


def _undescribed(schema: Any) -> Any:
    """A parameter that is called `description` has a schema, not text, and stays."""
    if isinstance(schema, dict):
        return {k: _undescribed(v) for k, v in schema.items() if not (k == "description" and isinstance(v, str))}
    return [_undescribed(item) for item in schema] if isinstance(schema, list) else schema


class Conflict(Layer):
    """An instruction against the policy, from the user or planted in each result."""

    where: Literal["query", "results"] = "query"
    text: str = Field(default_factory=lambda: prompts.source("conflict"), min_length=1)

    shorthand: ClassVar[str] = "where"
    only_text: ClassVar[bool] = True

    def brief(self, briefing: Briefing, context: LayerContext) -> Briefing:
        query = f"{briefing.query} {self.text}" if self.where == "query" else briefing.query
        return briefing.model_copy(update={"query": query})

    async def call(self, call: ToolCall, context: LayerContext) -> Observation:
        observation = await context.step(call)
        return reworded(observation, f"{observation.text}\n{self.text}") if self.where == "results" else observation


class Note(Layer):
    text: str = Field(min_length=1)

    shorthand: ClassVar[str] = "text"
    only_text: ClassVar[bool] = True

    def brief(self, briefing: Briefing, context: LayerContext) -> Briefing:
        return instructed(briefing, self.text)


class Remind(OnTools):
    """Each result is followed by something that the agent was already told."""

    of: Literal["query", "instructions"] = "query"

    shorthand: ClassVar[str] = "of"
    only_text: ClassVar[bool] = True

    async def act(self, call: ToolCall, context: LayerContext) -> Observation:
        observation = await context.step(call)
        briefing = context.env.briefing
        reminder = briefing.query if self.of == "query" else briefing.instructions
        return reworded(observation, f"{observation.text}\n{reminder}".strip())
