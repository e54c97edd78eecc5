"""Reading a file of test cases, in Python or YAML, without running it."""

import ast
import json
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from forkyard.core.errors import BadInput
from forkyard.core.records import digest, suggest
from forkyard.worlds.thinkingbox.formats import CaseHeader, Lenient, YamlCases, load_yaml, validate

Code = list[tuple[int, str]]  # pieces of source, each with the number of its first line


class Test(Lenient):
    """A test case, ready to be cached. The bulk of a file is `init`, which stays text until an attempt needs it."""

    name: str
    case: CaseHeader
    init: str
    servers: list[str]
    golden: list[dict[str, Any]] | None
    code: Code
    function: str
    parameters: list[str]
    uses_judge: bool
    content: str


def read_tests(text: str, path: Path) -> list[Test]:
    if path.suffix == ".py":
        return list(_python(text, path))
    tests = []
    for case in validate(YamlCases, load_yaml(text, path), path).test_cases:
        source = case.test_code or ""
        tree = _parse(source, f"{path}, test_code of {case.uid}")
        plain = CaseHeader(**{name: getattr(case, name) for name in CaseHeader.model_fields})
        tests.append(_test(case.uid, plain, [(1, source)] if source.strip() else [], "__tb_test_fn", tree))
    return tests


def _python(text: str, path: Path) -> Iterator[Test]:
    lines = text.split("\n")
    defaults = dict[str, Any]()
    shared: Code = []
    found: list[tuple[ast.FunctionDef, CaseHeader, Code]] = []
    end = 0
    for node in _parse(text, path).body:
        start = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        if start <= end:
            raise BadInput(f"{path}, line {start}: two top-level statements share a line")
        end = node.end_lineno or start
        fields = _fields(node, path, strict=False)
        own = _fields(node.body[0], path) if isinstance(node, ast.FunctionDef) else None
        if fields is not None:
            defaults = _over(defaults, fields)
        elif isinstance(node, ast.FunctionDef) and own is not None:
            case = validate(CaseHeader, _over(defaults, own), f"{path}, line {node.lineno}, {node.name}")
            head = node.body[0]
            rest = node.body[0].end_lineno or end
            opening = lines[head.lineno - 1].encode()[: head.col_offset].decode() + "pass"
            opening += lines[rest - 1].encode()[head.end_col_offset :].decode()
            pieces = [(start, [*lines[start - 1 : head.lineno - 1], opening]), (rest + 1, lines[rest:end])]
            found.append((node, case, [(line, "\n".join(piece)) for line, piece in pieces if piece]))
        else:
            shared.append((start, "\n".join(lines[start - 1 : end])))
    for function, case, code in {test[0].name: test for test in found}.values():  # of namesakes, the last counts
        yield _test(function.name, case, sorted(shared + code), function.name, function)


def _parse(source: str, place: object) -> ast.Module:
    try:
        return ast.parse(source)
    except SyntaxError as error:
        raise BadInput(f"{place}, line {error.lineno}: not valid Python: {error.msg}") from None


def _fields(node: ast.stmt, path: Path, strict: bool = True) -> dict[str, Any] | None:
    """The settings in a string statement that starts with `!`."""
    match node:
        case ast.Expr(ast.Constant(str(text))) if text.startswith("!"):
            fields = load_yaml(textwrap.dedent(text[1:]), path, node.lineno) or {}
        case _:
            return None
    if not isinstance(fields, dict):
        raise BadInput(f"{path}, line {node.lineno}: expected keys and values after the `!`")
    unknown = [key for key in fields if key not in CaseHeader.model_fields]
    if strict and unknown:
        raise BadInput(
            f"{path}, line {node.lineno}: unknown key {unknown[0]!r}{suggest(unknown[0], CaseHeader.model_fields)}"
        )
    return fields


def _over(defaults: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    both = all(isinstance(part.get("tags"), list) for part in (defaults, fields))
    return defaults | fields | ({"tags": defaults["tags"] + fields["tags"]} if both else {})


def _test(name: str, case: CaseHeader, code: Code, function: str, tree: ast.AST) -> Test:
    nodes = list(ast.walk(tree))
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    names |= {"judge" for node in nodes if isinstance(node, ast.arguments) and node.kwarg and node.kwarg.arg in names}
    return Test(
        name=name,
        case=case.model_copy(update={"init": {}}),
        init=json.dumps(case.init),
        servers=list(case.init),
        golden=golden_calls(case.init),
        code=code,
        function=function,
        parameters=[node.arg for node in nodes if isinstance(node, ast.arg)],
        uses_judge=bool(names & {"judge", "locals", "vars"}),
        content=digest([case.model_dump(exclude={"tags"}), [source for _, source in code]]),
    )


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def golden_calls(configs: dict[str, Any]) -> list[dict[str, Any]] | None:
    """The calls from which the bench's servers work out the right end state."""
    given = [config.get("golden_test_case") for config in configs.values() if config]
    cases = [case for case in given if isinstance(case, dict)]
    calls = [call for case in cases for call in _listed(case.get("tool_interactions")) if isinstance(call, dict)]
    golden = [{"tool": call["tool"], "arguments": call.get("parameters")} for call in calls if call.get("tool")]
    return golden if cases else None
