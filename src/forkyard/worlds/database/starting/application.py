"""`init --app`: finding the user's application, or writing one to start from."""

import keyword
import re
import sys
from importlib.machinery import PathFinder
from pathlib import Path

from forkyard.core.errors import BadInput
from forkyard.files.reading import read_text
from forkyard.files.writing import write_text
from forkyard.worlds.database.starting import scaffold

_SAMPLE = Path(__file__).parent / "sample_application"
_FORMS = "write MODULE:NAME for a Python function from the user's text to the reply, or app.yaml for any other program"
_NEEDS = (
    "The application must read its database from DATABASE_URL (sqlite:///PATH or postgresql://...),\n"
    "and its model's address from OPENAI_BASE_URL or ANTHROPIC_BASE_URL, as those SDKs do."
)


def existing(given: str) -> str:
    """Its name, as it follows `--agent app:`."""
    name = _checked(given)
    module = name.rpartition(":")[0]
    if not (_is_file(name) or _is_found(module, [str(Path.cwd()), *sys.path])):
        raise BadInput(
            f"--app: there is no {module} under the current folder. Run init in the application's folder, "
            "or leave out --database to get a tiny application to edit"
        )
    return name


def advice(name: str) -> list[str]:
    """Writes a program's file if it is missing. It goes where it was named, since the program starts in its folder."""
    path = Path(name).expanduser()
    if not _is_file(name) or path.exists():
        return [_NEEDS]
    write_text(path, read_text(_SAMPLE / "app.yaml"))
    return [f"Wrote {name}. Fill in `run` and `route` there.", _NEEDS]


def write_sample(folder: Path, given: str) -> str:
    """A world with a tiny application in it. Returns that one's name."""
    name = _checked(given)
    module, _, function = name.rpartition(":")
    if _is_file(name) or _is_found(module, [str(Path.cwd())]):
        raise BadInput(f"--app {name} needs --database: the SQLite file or postgresql:// address that it works on")
    file, source = f"{re.split(r'[./]', module.removesuffix('.py'))[-1]}.py", read_text(_SAMPLE / "support.py")
    taken = {*sys.stdlib_module_names, "tools", "openai"}
    if file[:-3].lower() in taken or (function != "reply" and re.search(rf"(?m)^(def |import )?{function}\b", source)):
        raise BadInput(f"--app: the tiny application cannot be called {name}; try support:reply")
    source = source.replace("def reply(", f"def {function}(")
    scaffold.from_template_with(folder, {file: source, "tasks.yaml": read_text(_SAMPLE / "tasks.yaml")})
    return f"{folder / file}:{function}"


def _checked(given: str) -> str:
    """`app:` may stand before it, as for --agent. In `app:reply`, it is the module."""
    bare = given.removeprefix("app:")
    name = bare if ":" in bare or _is_file(bare) else given
    module, _, function = name.rpartition(":")
    is_module = module.endswith(".py") or all(part.isidentifier() for part in module.split("."))
    if not (_is_file(name) or (is_module and function.isidentifier() and not keyword.iskeyword(function))):
        raise BadInput(f"--app {given}: {_FORMS}")
    return name


def _is_file(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def _is_found(module: str, folders: list[str]) -> bool:
    """Without importing it, which could reach its real database."""
    if module.endswith(".py"):
        return Path(module).is_file()
    for part in module.split("."):
        spec = PathFinder.find_spec(part, folders)
        if spec is None:
            return False
        folders = list(spec.submodule_search_locations or ())
    return bool(spec and spec.origin)
