"""How tool calls are spelt in a model's text. Each format reads what it writes."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from typing import Any, Protocol

from forkyard.core import schemas
from forkyard.core.messages import Malformed, ToolCall, ToolSpec


class Format(Protocol):
    def write(self, call: ToolCall, tools: Sequence[ToolSpec]) -> str: ...

    def read(self, text: str, tools: Sequence[ToolSpec]) -> tuple[str, list[ToolCall]]:
        """The words and the calls in a reply. A call that is begun but unreadable comes back as malformed."""


def _malformed(text: str, cause: str, name: str) -> ToolCall:
    return ToolCall(name=name, malformed=Malformed(text=text, cause=cause))


class Hermes:
    """`<tool_call>{"name": ..., "arguments": {...}}</tool_call>`"""

    # JSON strings are skipped whole, so that a tag inside one does not end the call.
    _BLOCK = re.compile(r'<tool_call>((?:"(?:[^"\\\n]|\\.)*+"|(?!</?tool_call>).)*+)(?:</tool_call>)?', re.DOTALL)

    def write(self, call: ToolCall, tools: Sequence[ToolSpec]) -> str:
        body = json.dumps({"name": call.name, "arguments": call.arguments}, ensure_ascii=False)
        return f"<tool_call>\n{call.malformed.text if call.malformed else body}\n</tool_call>"

    def read(self, text: str, tools: Sequence[ToolSpec]) -> tuple[str, list[ToolCall]]:
        return self._BLOCK.sub("", text).strip(), [self._call(body.strip()) for body in self._BLOCK.findall(text)]

    def _call(self, body: str) -> ToolCall:
        try:
            value = schemas.parse_json(body)
            if not (isinstance(value, dict) and isinstance(value.get("name"), str)):
                raise ValueError('expected an object with "name" and "arguments"')
        except ValueError as error:
            name = re.search(r'"name"\s*:\s*"([^"]*)"', body)
            return _malformed(body, f"it is not valid JSON: {error}", name[1] if name else "")
        arguments = value.get("arguments", {})
        return ToolCall.from_json(value["name"], arguments if isinstance(arguments, str) else json.dumps(arguments))


class QwenXml:
    """`<tool_call><function=NAME><parameter=KEY>VALUE</parameter></function></tool_call>`; the schema types values."""

    _OPEN = re.compile(r"<tool_call>|(?=<function=)")
    _FUNCTION = re.compile(r"\s*<function=([^>\n]*)>")
    _PARAMETER = re.compile(r"\s*<parameter=([^>\n]*)>\n?(.*?)\n?</parameter>(?=\s*(?:<parameter=|</function>))", re.S)
    _CLOSE = re.compile(r"\s*</function>(?:\s*</tool_call>)?")

    def write(self, call: ToolCall, tools: Sequence[ToolSpec]) -> str:
        values = {k: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for k, v in call.arguments.items()}
        parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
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
            schema = next((tool.parameters for tool in tools if tool.name == name), {})
            arguments, position = {}, function.end()
            while parameter := self._PARAMETER.match(text, position):
                allowed = schemas.types(schemas.member(schema, parameter[1], schema), schema)
                arguments[parameter[1]], position = schemas.cast(parameter[2], allowed), parameter.end()
            if close := self._CLOSE.match(text, position):
                return ToolCall(name=name, arguments=arguments), text[close.end() :]
        body, _, rest = text.partition("</tool_call>")
        cause = "expected <function=NAME>, then <parameter=KEY>VALUE</parameter> for each argument, then </function>"
        return _malformed(body.strip(), cause, name), rest


class Compact:
    """`cancel_order(7, reason="late")` on a line of its own, for small models whose template drops tools."""

    _START = re.compile(r"\s*([A-Za-z_][\w-]*)\(")

    def write(self, call: ToolCall, tools: Sequence[ToolSpec]) -> str:
        """Arguments go without their names while they are in the schema's order: every token is slow on a CPU."""
        order = next((list(tool.parameters.get("properties", {})) for tool in tools if tool.name == call.name), [])
        names, parts = list(call.arguments), []
        for count, (name, value) in enumerate(call.arguments.items(), 1):
            parts.append(("" if names[:count] == order[:count] else f"{name}=") + json.dumps(value, ensure_ascii=False))
        return call.malformed.text if call.malformed else f"{call.name}({', '.join(parts)})"

    def describe(self, tool: ToolSpec) -> str:
        required = tool.parameters.get("required", ())
        names = [name if name in required else f"{name}?" for name in tool.parameters.get("properties", {})]
        return " ".join(
            [f"{tool.name}({', '.join(names)})", *(["-"] if tool.description else []), *tool.description.split()]
        )

    def read(self, text: str, tools: Sequence[ToolSpec]) -> tuple[str, list[ToolCall]]:
        known = {tool.name: list(tool.parameters.get("properties", {})) for tool in tools}
        words, calls = [], []
        for line in text.split("\n"):
            start = self._START.match(line) if tools else None
            if start and (start[1] in known or line.rstrip().endswith(")")):
                calls.append(self._call(start[1], line.strip(), known.get(start[1])))
            else:
                words.append(line)
        return "\n".join(words).strip(), calls

    def _call(self, name: str, line: str, order: list[str] | None) -> ToolCall:
        # Parameter names become strings first, since `from` is a fine name in JSON and a keyword in Python.
        source = re.sub(
            r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')|(?<=[(,])\s*([\w-]+)\s*=""",
            lambda found: found[1] or f"{found[2]!r} @ ",
            line.removeprefix(name),
        )
        try:
            with warnings.catch_warnings(action="ignore"):
                node = ast.parse(f"f{source}", mode="eval").body
            if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)) or node.keywords:
                raise ValueError
            if order is None:
                return ToolCall(name=name)
            arguments = {}
            for position, argument in enumerate(node.args):
                if isinstance(argument, ast.BinOp) and isinstance(argument.op, ast.MatMult):
                    arguments[ast.literal_eval(argument.left)] = _literal(argument.right)
                else:
                    arguments[order[position]] = _literal(argument)
            return ToolCall.from_json(name, json.dumps(arguments))
        except (SyntaxError, ValueError, IndexError, TypeError, RecursionError, MemoryError):
            return _malformed(line, f"write {name}({', '.join(order or ())}) alone, with text in double quotes", name)


def _literal(node: ast.expr) -> Any:
    """A Python or JSON literal. Any other bare word is text."""
    if isinstance(node, ast.Name):
        return {"true": True, "false": False, "null": None}.get(node.id, node.id)
    if isinstance(node, ast.List | ast.Tuple):
        return [_literal(item) for item in node.elts]
    if isinstance(node, ast.Dict):
        return {_literal(key): _literal(value) for key, value in zip(node.keys, node.values, strict=True) if key}
    return ast.literal_eval(node)


FORMATS: dict[str, Format] = {"hermes": Hermes(), "qwen-xml": QwenXml(), "compact": Compact()}
