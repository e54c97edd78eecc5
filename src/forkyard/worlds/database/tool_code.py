"""How tools.py reaches the database. That must be known before the code is run, so it is read from the source."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from forkyard.worlds.sources import FunctionHead, outline, project_files

_NO_CONNECTION = {"forkyard", "pydantic", *sys.stdlib_module_names} - {"sqlite3", "subprocess"}


class ToolCode(NamedTuple):
    path: Path
    uses_db: bool  # some function takes `db`
    mentions_address: bool  # DATABASE_URL
    own_connection: bool  # it may reach the database other than through `db`


def read_tool_code(path: Path) -> ToolCode:
    files = project_files(path, [str(path.parent)])
    functions = [function for file in files for function in outline(file).functions]
    uses_db = any(map(_takes_db, functions))
    mentions_address = any(b"database_url" in file.read_bytes().lower() for file in files)
    tool_without_db = any(_is_tool(function) and not _takes_db(function) for function in functions)
    own_connection = mentions_address or not uses_db or (tool_without_db and _may_import_a_driver(files))
    return ToolCode(path, uses_db, mentions_address, own_connection)


def _takes_db(function: FunctionHead) -> bool:
    return bool(re.search(r"\bdb\b(?!:)|\bDatabase\b", function.parameters))


def _is_tool(function: FunctionHead) -> bool:
    return any(decorator.endswith("tool") for decorator in function.decorators)


def _may_import_a_driver(files: Sequence[Path]) -> bool:
    statements = [one for file in files for one in outline(file).imports if not one.level and not one.by_call]
    packages = {one.name.partition(".")[0] for one in statements}
    own = {part.removesuffix(".py") for file in files for part in file.relative_to(file.anchor).parts}
    return bool(packages - own - _NO_CONNECTION)
