"""A model's chat template: rendering with it, and finding out by trial what it takes."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import jinja2.meta

from forkyard.core.errors import BadInput, PermanentError
from forkyard.models.settings import Thinking

Turn = dict[str, Any]  # a message, as a template takes it
HELLO: Turn = {"role": "user", "content": "Hello."}
MARK = "forkyard-end-of-reply"
_FILLED_IN = {"messages", "tools", "add_generation_prompt", "raise_exception", "strftime_now"}
_EFFORT = "reasoning_effort"


class ChatTemplate:
    """`variables` are for the template itself. `in_parts` is for one that takes a message as text and images."""

    def __init__(
        self, tokenizer: Any, thinking: Thinking | None, variables: Mapping[str, Any], in_parts: bool = False
    ) -> None:
        self.tokenizer = tokenizer
        self.name = tokenizer.name_or_path
        self._in_parts = in_parts
        if not tokenizer.chat_template:
            raise BadInput(f"{self.name} has no chat template; use an instruction-tuned model")
        self._source: str = tokenizer.get_chat_template(tools=[{}])
        self._variables: dict[str, Any] = {}
        self._refuse_unused(variables)
        switches = self._thinking_switches()
        if thinking and thinking not in switches:
            choices = f"takes only {', '.join(switches)}" if switches else "has no switch for it"
            raise BadInput(f"`thinking` cannot be {thinking} for {self.name}: its chat template {choices}")
        chosen = switches[thinking] if thinking else {}
        clashing = [name for name in chosen if variables.get(name, chosen[name]) != chosen[name]]
        if clashing:
            raise BadInput(f"`thinking` and chat_template_kwargs disagree on {clashing[0]}; give only one of them")
        self._variables = {**chosen, **variables}
        try:
            greeting = self.render([HELLO])
        except PermanentError as error:
            raise BadInput(str(error)) from None
        self.thinking_off = "off" in switches and greeting == self.attempt([HELLO], **switches["off"])
        can_think = switches or re.search(r"(?i)think>|\[THINK\]|<\|channel|◁think▷|_THINKING", self._source)
        self.thinks = bool(can_think) and not self.thinking_off
        system = {"role": "system", "content": MARK}
        reply = {"role": "assistant", "content": "Welcome."}
        self.takes_system = MARK in self.attempt([system, HELLO, reply])
        self.takes_late_system = MARK in self.attempt([HELLO, reply, system, HELLO]).partition("Welcome.")[2]

    def render(self, turns: Sequence[Turn], tools: Sequence[Any] = (), ask: bool = True, **variables: Any) -> str:
        """With `ask`, the text ends where the model's next reply begins."""
        if self._in_parts:
            turns = [
                turn
                | {"content": [{"type": "text", "text": turn["content"]}, *[{"type": "image"}] * turn.get("images", 0)]}
                for turn in turns
            ]
        try:
            text = self.tokenizer.apply_chat_template(
                turns,
                tools=list(tools) or None,
                tokenize=False,
                add_generation_prompt=ask,
                **self._variables | variables,
            )
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            raise PermanentError(f"the chat template of {self.name} failed: {error}") from None
        return str(text)

    def attempt(self, turns: Sequence[Turn], tools: Sequence[Any] = (), ask: bool = True, **variables: Any) -> str:
        """As `render`, but empty if the template refuses."""
        try:
            return self.render(turns, tools, ask, **variables)
        except PermanentError:
            return ""

    def _refuse_unused(self, variables: Mapping[str, Any]) -> None:
        if not variables:
            return
        source = re.sub(r"\{%-?\s*(end)?generation\s*-?%\}", "", self._source)  # a tag of transformers' own
        parsed = jinja2.Environment(extensions=["jinja2.ext.loopcontrols"]).parse(source)
        used = jinja2.meta.find_undeclared_variables(parsed) - _FILLED_IN
        unused = sorted(variables.keys() - used)
        if unused:
            raise BadInput(f"chat_template_kwargs has {unused[0]}, which is no setting of {self.name}'s chat template")

    def _thinking_switches(self) -> dict[str, dict[str, Any]]:
        """The template's variables for each value of `thinking` that it understands."""

        def shown(**variables: Any) -> str:
            return self.attempt([HELLO], **variables)

        switches: dict[str, dict[str, Any]] = {}
        for name in ("enable_thinking", "thinking"):
            if not switches and name in self._source and shown(**{name: True}) != shown(**{name: False}):
                switches = {"off": {name: False}, "on": {name: True}}
        if _EFFORT not in self._source:
            return switches
        on = switches.get("on", {})
        refused = ("", shown(**on, reasoning_effort="unheard-of"))
        for level in ("low", "medium", "high"):
            if shown(**on, reasoning_effort=level) not in refused:
                switches[level] = on | {_EFFORT: level}
        if switches and not on:
            # Some templates print any level, so only one that names "none" knows it.
            silent = shown(reasoning_effort="none") if re.search("""['"]none['"]""", self._source) else ""
            if silent not in refused:
                switches["off"] = {_EFFORT: "none"}
            switches["on"] = switches.get("high", {}) if silent == shown() else {}
        return switches
