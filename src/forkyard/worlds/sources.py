"""The files of a user's project that a Python file depends on, found without running it."""

import ast
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path

_PROMPT = re.compile(r"\.(md|j2|jinja2?|ya?ml|toml)$|prompt|instruction|system", re.IGNORECASE)


def syntax(file: Path) -> Iterator[ast.AST]:
    try:
        return ast.walk(ast.parse(file.read_bytes()))
    except (SyntaxError, ValueError):  # importing it will say so
        return iter(())


def project_files(file: Path, search: Sequence[str]) -> list[Path]:
    """`file`, and the modules that it imports, even inside a function. Installed packages are left out."""
    found = [file]
    for source in found:
        for node in syntax(source):
            names, places = [], search
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
                places = [str(source.parents[node.level - 1])] if 0 < node.level <= len(source.parents) else search
            for name in names:
                found += [module for module in _modules(name, places) if module not in found]
    return found


def prompt_files(modules: Sequence[Path]) -> list[Path]:
    """The prompts and settings that these modules name, beside them or in the current folder."""
    found: list[Path] = []
    for module in modules:
        texts = (node.value for node in syntax(module) if isinstance(node, ast.Constant))
        for name in texts:
            if isinstance(name, str) and re.fullmatch(r"\w[\w./-]{0,200}", name) and _PROMPT.search(name):
                for path in (module.parent / name, Path(name).absolute()):
                    found += sorted(path.glob("[!._]*")) if path.is_dir() else [path]
    return [path for path in dict.fromkeys(found) if path.is_file() and path.suffix not in (".log", ".jsonl", ".py")]


def _modules(name: str, search: Sequence[str]) -> Iterator[Path]:
    """Each package on the way to `name`, and the module itself."""
    if name.partition(".")[0] in {"forkyard", *sys.stdlib_module_names}:
        return
    for part in name.split("."):
        spec = PathFinder.find_spec(part, list(search))
        if spec and spec.origin and spec.origin.endswith(".py"):
            if {"site-packages", "dist-packages"} & set(Path(spec.origin).parts):
                return
            yield Path(spec.origin)
        search = [str(folder) for place in search if (folder := Path(place, part)).is_dir()]
