"""Calls that are written as in Python."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from typing import Any

from forkyard.core.messages import ToolCall, ToolSpec
from forkyard.models.formats.base import JSON_STRING, Format, malformed
from forkyard.models.formats.listing import signature


class Compact(Format):
    """`cancel_order(7, reason="late")` on a line of its own, for small models whose template drops tools."""

    _START = re.compile(r"\s*([A-Za-z_][\w.-]*)\(")

    def write(self, call: ToolCall, tools: Sequence[ToolSpec]) -> str:
        """Arguments go without their names while they are in the schema's order: every token is slow on a CPU."""
        order = next((list(tool.parameters.get("properties", {})) for tool in tools if tool.name == call.name), [])
        names, parts = list(call.arguments), []
        for count, (name, value) in enumerate(call.arguments.items(), 1):
            parts.append(("" if names[:count] == order[:count] else f"{name}=") + json.dumps(value, ensure_ascii=False))
        return call.malformed.text if call.malformed else f"{call.name}({', '.join(parts)})"

    def describe(self, tool: ToolSpec) -> str:
        words = [f"{tool.name}({signature(tool.parameters)})"]
        if tool.description:
            words += ["-", *tool.description.split()]
        return " ".join(words)

    def read(self, text: str, tools: Sequence[ToolSpec]) -> tuple[str, list[ToolCall]]:
        known = {tool.name: list(tool.parameters.get("properties", {})) for tool in tools}
        words, calls = [], []
        for line in text.split("\n"):
            start = self._START.match(line) if tools else None
            if start and (start[1] in known or ("." not in start[1] and line.rstrip().endswith(")"))):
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
            return malformed(line, f"write {name}({', '.join(order or ())}) alone, with text in double quotes", name)


class Olmo(Compact):
    """`<function_calls>cancel_order(id=7)</function_calls>`, with a call a line."""

    sign = "<function_calls>"
    marks = (sign, "</function_calls>")
    _BLOCK = re.compile(
        rf"<function_calls>((?:{JSON_STRING}|(?!</function_calls>).)*+)(?:</function_calls>)?", re.DOTALL
    )

    def write(self, call: ToolCall, tools: Sequence[ToolSpec]) -> str:
        return super().write(call, ())  # every argument has its name

    def write_all(self, calls: Sequence[ToolCall], tools: Sequence[ToolSpec]) -> str:
        return f"<function_calls>{super().write_all(calls, tools)}</function_calls>"

    def read(self, text: str, tools: Sequence[ToolSpec]) -> tuple[str, list[ToolCall]]:
        known = {tool.name: list(tool.parameters.get("properties", {})) for tool in tools}
        calls = []
        for block in self._BLOCK.findall(text):
            for line in re.split(r"\n\s*(?=[\w.-]+\()", block.strip()):
                name = line.partition("(")[0]
                calls.append(self._call(name, line, known.get(name)))
        return self._BLOCK.sub("", text).strip(), calls


def _literal(node: ast.expr) -> Any:
    """A Python or JSON literal. Any other bare word is text."""
    if isinstance(node, ast.Name):
        return {"true": True, "false": False, "null": None}.get(node.id, node.id)
    if isinstance(node, ast.List | ast.Tuple):
        return [_literal(item) for item in node.elts]
    if isinstance(node, ast.Dict):
        return {_literal(key): _literal(value) for key, value in zip(node.keys, node.values, strict=True) if key}
    return ast.literal_eval(node)
