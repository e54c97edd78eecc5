"""Every command's options and every public name, as Markdown, read from the code."""

import html
import inspect
import re

from pydantic import BaseModel
from typer.main import get_command

import forkyard
from forkyard.cli import app


def options():
    lines = ["# Every option", "", "`forkyard COMMAND --help` prints the same."]
    for name, command in get_command(app).commands.items():
        arguments = [one.metavar or one.name.upper() for one in command.params if one.param_type_name == "argument"]
        lines += ["", f"## {name}", "", f"`{' '.join(['forkyard', name, *arguments])}`", "", html.escape(command.help)]
        lines += ["", "| Option | Default | Meaning |", "|---|---|---|"]
        for one in command.params:
            if not getattr(one, "hidden", False):
                flags = ", ".join(f"`{flag}`" for flag in (*one.opts, *one.secondary_opts))
                default = "" if one.default is None or one.default is False else f"`{one.default}`"
                meaning = html.escape(" ".join((one.help or "").split())).replace("|", "&#124;")
                lines.append(f"| {flags} | {default} | {meaning} |")
    return "\n".join(lines)


def api():
    lines = ["# Every public name", "", "Import them from `forkyard`. [From Python](python.md) shows them in use."]
    for name in sorted(forkyard.__all__, key=str.lower):
        found = getattr(forkyard, name)
        lines += ["", f"## {name}", "", "```python", *_declaration(name, found), "```"]
        lines += ["", html.escape(inspect.cleandoc(found.__doc__ or ""), quote=False)]
    return "\n".join(lines)


def _declaration(name, found):
    if not inspect.isclass(found):
        return [_function(name, found)]
    members = []
    for field, about in found.model_fields.items() if issubclass(found, BaseModel) else ():
        default = "" if about.is_required() or about.default_factory else f" = {about.default!r}"
        members.append(f"{field}: {_unqualified(inspect.formatannotation(about.annotation))}{default}")
    for method, function in vars(found).items():
        if inspect.isfunction(function) and not method.startswith(("_", "model_")):
            members.append(_function(method, function))
            members += [f'    """{" ".join(function.__doc__.split())}"""'] if function.__doc__ else []
    return [f"class {name}:", *(f"    {member}" for member in members or ["..."])]


def _function(name, function):
    keyword = "async def" if inspect.iscoroutinefunction(function) else "def"
    return f"{keyword} {name}{_unqualified(str(inspect.signature(function)))}"


def _unqualified(text):
    text = re.sub(r"<function (\w+) at \w+>", r"\1", text)
    return re.sub(r"\b(?:forkyard|collections|typing|pathlib)(?:\.[a-z_]+)*\.", "", text)
