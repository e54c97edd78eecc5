"""Calls between tags: those of Qwen, Granite 4, GLM and DeepSeek."""

import json
import re
from collections.abc import Sequence

from forkyard.core import schemas
from forkyard.core.messages import ToolCall, ToolSpec
from forkyard.models.formats.base import Format, call_from_json, malformed, named_call, to_json


class Hermes(Format):
    """`<tool_call>{"name": ..., "arguments": {...}}</tool_call>`"""

    sign = "<tool_call>"
    # JSON strings are skipped whole, so that a tag inside one does not end the call.
    _BLOCK = re.compile(r'<tool_call>((?:"(?:[^"\\\n]|\\.)*+"|(?!</?tool_call>).)*+)(?:</tool_call>)?', re.DOTALL)

    def write(self, call: ToolCall, tools: Sequence[ToolSpec]) -> str:
        body = json.dumps({"name": call.name, "arguments": call.arguments}, ensure_ascii=False)
        return f"<tool_call>\n{call.malformed.text if call.malformed else body}\n</tool_call>"

    def read(self, text: str, tools: Sequence[ToolSpec]) -> tuple[str, list[ToolCall]]:
        return self._BLOCK.sub("", text).strip(), [named_call(body.strip()) for body in self._BLOCK.findall(text)]


class QwenXml(Format):
    """`<tool_call><function=NAME><parameter=KEY>VALUE</parameter></function></tool_call>`; the schema types values."""

    sign = "<function="
    _OPEN = re.compile(r"<tool_call>|(?=<function=)")
    _FUNCTION = re.compile(r"\s*<function=([^>\n]*)>")
    _PARAMETER = re.compile(r"\s*<parameter=([^>\n]*)>\n?(.*?)\n?</parameter>(?=\s*(?:<parameter=|</function>))", re.S)
    _CLOSE = re.compile(r"\s*</function>(?:\s*</tool_call>)?")

    def write(self, call: ToolCall, tools: Sequence[ToolSpec]) -> str:
        parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in _as_text(call).items())
        body = call.malformed.text if call.malformed else f"<function={call.name}>\n{parameters}</function>"
        return f"<tool_call>\n{body}\n</tool_call>"

    def read(self, text: str, tools: Sequence[ToolSpec]) -> tuple[str, list[ToolCall]]:
        words, calls = [], []
        while opening := self._OPEN.search(text):
            words.append(text[: opening.start()])
            call, text = self._call(text[opening.end() :], tools)
            calls.append(call)
        return "".join([*words, text]).strip(), calls

    def _call(self, text: str, tools: Sequence[ToolSpec]) -> tuple[ToolCall, str]:
        function = self._FUNCTION.match(text)
        name = function[1].strip() if function else ""
        if function:
            arguments, position = {}, function.end()
            while parameter := self._PARAMETER.match(text, position):
                arguments[parameter[1]] = parameter[2]
                position = parameter.end()
            close = self._CLOSE.match(text, position)
            if close:
                return _typed(name, arguments, tools), text[close.end() :]
        body, _, rest = text.partition("</tool_call>")
        cause = "expected <function=NAME>, then <parameter=KEY>VALUE</parameter> for each argument, then </function>"
        return malformed(body.strip(), cause, name), rest


class Glm(Format):
    """`<tool_call>NAME<arg_key>KEY</arg_key><arg_value>VALUE</arg_value></tool_call>`; the schema types values."""

    sign = "<arg_key>"
    marks = ("<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>")
    stops = ("<|user|>", "<|observation|>")
    ends_differ = True
    thought = ("<think>", "</think>")
    _NAME = re.compile(r"\s*([^\s<]*)")
    _ARGUMENT = re.compile(
        r"\s*<arg_key>([^<]*)</arg_key>\s*<arg_value>(.*?)</arg_value>(?=\s*(?:<arg_key>|</tool_call>))", re.DOTALL
    )
    _CLOSE = re.compile(r"\s*</tool_call>")

    def write(self, call: ToolCall, tools: Sequence[ToolSpec]) -> str:
        pairs = [f"<arg_key>{key}</arg_key><arg_value>{value}</arg_value>" for key, value in _as_text(call).items()]
        return f"<tool_call>{call.malformed.text if call.malformed else call.name + ''.join(pairs)}</tool_call>"

    def read(self, text: str, tools: Sequence[ToolSpec]) -> tuple[str, list[ToolCall]]:
        words, calls = [], []
        while "<tool_call>" in text:
            before, _, text = text.partition("<tool_call>")
            call, text = self._call(text, tools)
            words.append(before)
            calls.append(call)
        return "".join([*words, text]).strip(), calls

    def _call(self, text: str, tools: Sequence[ToolSpec]) -> tuple[ToolCall, str]:
        name = self._NAME.match(text)
        assert name
        arguments, position = {}, name.end()
        while argument := self._ARGUMENT.match(text, position):
            arguments[argument[1].strip()] = argument[2]
            position = argument.end()
        close = self._CLOSE.match(text, position)
        # A value that holds the start of another argument was never closed.
        if close and name[1] and not any("</arg_key>" in value for value in arguments.values()):
            return _typed(name[1], arguments, tools), text[close.end() :]
        body, _, rest = text.partition("</tool_call>")
        cause = "expected NAME, then <arg_key>KEY</arg_key><arg_value>VALUE</arg_value> for each argument"
        return malformed(body.strip(), f"{cause}, then </tool_call>", name[1]), rest


class DeepSeek(Format):
    """DSML, of DeepSeek 3.2 and later: an `invoke` tag for each call, which holds a `parameter` for each argument."""

    sign = "｜DSML｜"
    marks = (sign,)
    thought = ("<think>", "</think>")
    _GROUP = re.compile(r"</?｜DSML｜ ?\w*calls>")
    _INVOKE = re.compile(r"<｜DSML｜ ?invoke(.*?)(</｜DSML｜ ?invoke>|(?=<｜DSML｜ ?invoke)|\Z)", re.DOTALL)
    _NAME = re.compile(r'\s*name="([^"]*)">')
    _PARAMETER = re.compile(
        r'\s*<｜DSML｜ ?parameter name="([^"]*)" string="(true|false)">((?:(?!｜DSML｜).)*)</｜DSML｜ ?parameter>',
        re.DOTALL,
    )

    def write(self, call: ToolCall, tools: Sequence[ToolSpec]) -> str:
        lines = [f' name="{call.name}">']
        for key, value in _as_text(call).items():
            is_text = to_json(isinstance(call.arguments[key], str))
            lines.append(f'<｜DSML｜ parameter name="{key}" string="{is_text}">{value}</｜DSML｜ parameter>')
        body = call.malformed.text if call.malformed else "\n".join(lines)
        return f"<｜DSML｜ invoke{body}\n</｜DSML｜ invoke>"

    def write_all(self, calls: Sequence[ToolCall], tools: Sequence[ToolSpec]) -> str:
        return f"<｜DSML｜ calls>\n{super().write_all(calls, tools)}\n</｜DSML｜ calls>"

    def read(self, text: str, tools: Sequence[ToolSpec]) -> tuple[str, list[ToolCall]]:
        calls = [self._call(body, bool(closing)) for body, closing in self._INVOKE.findall(text)]
        if not calls and self.sign in text:
            words, _, body = text.partition(self.sign)
            return words.removesuffix("<").strip(), [malformed(body, "expected an invoke tag", "")]
        return self._GROUP.sub("", self._INVOKE.sub("", text)).strip(), calls

    def _call(self, body: str, closed: bool) -> ToolCall:
        name = self._NAME.match(body)
        if not (name and closed) or self._PARAMETER.sub("", body[name.end() :]).strip():
            cause = "expected a closed invoke tag with a name, and in it a closed parameter tag for each argument"
            return malformed(body, cause, name[1] if name else "")
        pairs = [
            f"{to_json(key)}: {to_json(value) if is_text == 'true' else value}"
            for key, is_text, value in self._PARAMETER.findall(body)
        ]
        return call_from_json(name[1], f"{{{', '.join(pairs)}}}", body)


def _as_text(call: ToolCall) -> dict[str, str]:
    return {key: value if isinstance(value, str) else to_json(value) for key, value in call.arguments.items()}


def _typed(name: str, arguments: dict[str, str], tools: Sequence[ToolSpec]) -> ToolCall:
    """A call whose values were written as text, with the types that the tool's schema gives them."""
    schema = next((tool.parameters for tool in tools if tool.name == name), {})
    typed = {
        key: schemas.cast(text, schemas.types(schemas.member(schema, key, schema), schema))
        for key, text in arguments.items()
    }
    return ToolCall(name=name, arguments=typed)
