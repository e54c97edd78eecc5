"""The files of a user's project that a program depends on, found without running it."""

import ast
import os
import re
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

_PROMPT = re.compile(r"\.(md|j2|jinja2?|ya?ml|toml)$|prompt|instruction|system|policy|config|settings", re.IGNORECASE)
_PATH = re.compile(r"(\.\.?/)*\w[\w./-]{0,200}")
_DATA = re.compile(r"\.(json|txt|csv|ini|cfg|xml|html)$")
_WRITES = re.compile(rb"""open\(.*["'][wax]b?\+?["']|write_(text|bytes)|json\.dump\(|FileHandler|filename=|\.touch\(""")
SCRIPTS = (".js", ".mjs", ".cjs", ".ts", ".mts")


class ImportedName(NamedTuple):
    name: str  # empty where it is computed, and so could be any
    level: int = 0  # the dots of a relative import
    by_call: bool = False  # of `import_module`


class FunctionHead(NamedTuple):
    parameters: str
    decorators: list[str]


class Outline(NamedTuple):
    """The little that is needed of a Python file."""

    imports: list[ImportedName]
    functions: list[FunctionHead]
    constants: list[str]


def outline(file: Path) -> Outline:
    """A file is parsed once for each content that it has."""
    return _outline(file.read_bytes())


@lru_cache(maxsize=4096)
def _outline(source: bytes) -> Outline:
    found = Outline([], [], [])
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # importing it will say so
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant):
            found.constants.append(str(node.value))
        elif isinstance(node, ast.Import):
            found.imports.extend(ImportedName(alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = f"{node.module}." if node.module else ""
            found.imports.extend(ImportedName(package + alias.name, node.level) for alias in node.names)
        elif isinstance(node, ast.Call) and node.args and ast.unparse(node.func).endswith("import_module"):
            name = str(node.args[0].value) if isinstance(node.args[0], ast.Constant) else ""
            found.imports.append(ImportedName(name, by_call=True))
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            decorators = [ast.unparse(decorator) for decorator in node.decorator_list]
            found.functions.append(FunctionHead(ast.unparse(node.args), decorators))
    return found


def is_installed(file: str) -> bool:
    """Whether it is a file of an installed package."""
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


def comes_with_forkyard(module: str) -> bool:
    """Whether the name is that of a module of Python's or of Forkyard's."""
    package = module.partition(".")[0]
    return package == "forkyard" or package in sys.stdlib_module_names


def project_files(file: Path, search: Sequence[str]) -> list[Path]:
    """`file`, and the modules that it imports, even inside a function. Installed packages are left out."""
    found = [file]
    for source in found:
        if source.suffix in SCRIPTS:
            found += [script for script in _scripts(source) if script not in found]
            continue
        for name, level, _ in outline(source).imports:
            if not name:
                modules = sorted([*source.parent.glob("*.py"), *source.parent.glob("[!.]*/*.py")])
            elif 0 < level <= len(source.parents):
                modules = list(_modules(name, [str(source.parents[level - 1])]))
            else:
                modules = list(_modules(name, search))
            found += [module for module in modules if module not in found]
    return found


def prompt_files(modules: Sequence[Path]) -> list[Path]:
    """The prompts and settings that these modules name, beside them or in the current folder.

    Other data counts only in a module that writes no file, since it could be the agent's own log.
    """
    found: list[Path] = []
    for module in modules:
        only_reads = not _WRITES.search(module.read_bytes())
        for name in filter(_PATH.fullmatch, outline(module).constants):
            if _PROMPT.search(name) or (only_reads and _DATA.search(name)):
                for path in (module.parent / name, Path(name).absolute()):
                    found += sorted(path.glob("[!._]*")) if path.is_dir() else [path]
    return [path for path in dict.fromkeys(found) if path.is_file() and path.suffix not in (".log", ".jsonl", ".py")]


def _scripts(source: Path) -> Iterator[Path]:
    """Those that a JavaScript or TypeScript file imports by a relative path."""
    for name in re.findall(rb"""(?:from|import|require)\s*\(?\s*["'](\.[^"'\n]*)""", source.read_bytes()):
        stem = str(source.parent / os.fsdecode(name)).removesuffix(".js")
        paths = (Path(f"{stem}{index}{suffix}") for index in ("", "/index") for suffix in ("", *SCRIPTS))
        yield from (path.resolve() for path in paths if path.is_file())


def _modules(name: str, search: Sequence[str]) -> Iterator[Path]:
    """Each package on the way to `name`, and the module itself."""
    if comes_with_forkyard(name):
        return
    for part in name.split("."):
        spec = PathFinder.find_spec(part, list(search))
        if spec and spec.origin and spec.origin.endswith(".py"):
            if is_installed(spec.origin):
                return
            yield Path(spec.origin)
        search = [str(Path(place, part)) for place in search if Path(place, part).is_dir()]
