"""The files of a user's project that a program depends on, found without running it."""

import ast
import os
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path

_PROMPT = re.compile(r"\.(md|j2|jinja2?|ya?ml|toml)$|prompt|instruction|system|policy|config|settings", re.IGNORECASE)
_PATH = re.compile(r"(\.\.?/)*\w[\w./-]{0,200}")
_DATA = re.compile(r"\.(json|txt|csv|ini|cfg|xml|html)$")
_WRITES = re.compile(rb"""open\(.*["'][wax]b?\+?["']|write_(text|bytes)|json\.dump\(|FileHandler|filename=|\.touch\(""")
SCRIPTS = (".js", ".mjs", ".cjs", ".ts", ".mts")


def syntax(file: Path) -> Iterator[ast.AST]:
    try:
        return ast.walk(ast.parse(file.read_bytes()))
    except (SyntaxError, ValueError):  # importing it will say so
        return iter(())


def project_files(file: Path, search: Sequence[str]) -> list[Path]:
    """`file`, and the modules that it imports, even inside a function. Installed packages are left out."""
    found = [file]
    for source in found:
        if source.suffix in SCRIPTS:
            found += [script for script in _scripts(source) if script not in found]
            continue
        for node in syntax(source):
            names = []
            places = search
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
                places = [str(source.parents[node.level - 1])] if 0 < node.level <= len(source.parents) else search
            elif isinstance(node, ast.Call) and node.args and ast.unparse(node.func).endswith("import_module"):
                if isinstance(node.args[0], ast.Constant):
                    names = [str(node.args[0].value)]
                else:  # it could be any
                    near = sorted([*source.parent.glob("*.py"), *source.parent.glob("[!.]*/*.py")])
                    found += [module for module in near if module not in found]
            for name in names:
                found += [module for module in _modules(name, places) if module not in found]
    return found


def prompt_files(modules: Sequence[Path]) -> list[Path]:
    """The prompts and settings that these modules name, beside them or in the current folder.

    Other data counts only in a module that writes no file, since it could be the agent's own log.
    """
    found: list[Path] = []
    for module in modules:
        constants = (str(node.value) for node in syntax(module) if isinstance(node, ast.Constant))
        only_reads = not _WRITES.search(module.read_bytes())
        for name in filter(_PATH.fullmatch, constants):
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
    if name.partition(".")[0] in {"forkyard", *sys.stdlib_module_names}:
        return
    for part in name.split("."):
        spec = PathFinder.find_spec(part, list(search))
        if spec and spec.origin and spec.origin.endswith(".py"):
            if {"site-packages", "dist-packages"} & set(Path(spec.origin).parts):
                return
            yield Path(spec.origin)
        search = [str(Path(place, part)) for place in search if Path(place, part).is_dir()]
