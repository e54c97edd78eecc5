"""The templates, with all that they may use. Text is escaped unless a template's own markup."""

import base64
import hashlib
import json
import re
from functools import cache
from itertools import zip_longest
from os.path import commonprefix
from pathlib import Path
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from forkyard.core.messages import ToolCall
from forkyard.core.records import digest
from forkyard.core.rows import Row
from forkyard.core.text import shorten
from forkyard.core.version import __version__
from forkyard.reporting import blocks, reports
from forkyard.rollout.export import altered
from forkyard.rollout.manifest import Plan
from forkyard.scores.imported import contradicts_reward

_FOLDER = Path(__file__).with_name("templates")
_STYLE, _SCRIPT = (
    "".join(file.read_text(encoding="utf-8") for file in sorted(_FOLDER.glob(kind), reverse=True))
    for kind in ("*.css", "*.js")
)
_PICTURE = re.compile(r"data:image/(png|jpeg|gif|webp);base64,[\w+/=]+", re.ASCII)


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


# A second guard behind escaping: nothing runs but this script, and nothing loads but pictures that a page holds.
POLICY = (
    f"default-src 'none'; style-src {_hash(_STYLE)}; script-src {_hash(_SCRIPT)}; img-src data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'"
)


class Addresses:
    """Of the served pages."""

    served = True

    def page(self, path: str, /, **query: object) -> str:
        given = {key: value for key, value in query.items() if value not in (None, "")}
        return f"/{path}?{urlencode(given, doseq=True, safe='/', errors='replace')}".removesuffix("?")

    def folder(self, kind: str, name: str) -> str:
        return self.task(name, None) if kind == "run" else self.page("" if kind == "folder" else kind, folder=name)

    def task(self, run: str, task: str | None) -> str:
        return self.page("run", run=run, task=task)

    def attempts(self, run: str, task: str) -> str:
        """All but the attempt's number."""
        return self.page("episode", run=run, task=task) + "&attempt="


class Anchors(Addresses):
    """Within one file."""

    served = False

    def task(self, run: str, task: str | None) -> str:
        return f"#task-{digest(task)}" if task else "#top"

    def attempts(self, run: str, task: str) -> str:
        return f"#episode-{digest(task)}-"


def _arguments(call: ToolCall) -> str:
    """A long text, such as a script, keeps its lines."""
    if call.malformed:
        return call.malformed.text
    if any(isinstance(value, str) and "\n" in value for value in call.arguments.values()):
        return "\n".join(f"{name}: {v if isinstance(v, str) else _json(v)}" for name, v in call.arguments.items())
    return _json(call.arguments)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def headline(plan: Plan) -> str:
    return reports.title(plan.agent, plan.model.name if plan.model else None, plan.world)


def _differing(before: Row, after: Row) -> tuple[str, ...]:
    return tuple(name for name, value in after.items() if before.get(name) != value)


def _excerpt(value: object, first: object, second: object) -> str:
    """One of two values that differ; if it is long, from just before they do."""
    text, alike = _json(value), len(commonprefix([_json(first), _json(second)]))  # noqa: RUF071
    return shorten(text if alike < 300 else f"...{text[alike - 100 :]}", 2000)


def _columns(first: Row | None, second: Row | None, marked: tuple[str, ...]) -> list[str]:
    """The first column, which is most often the key, and then those that differ."""
    names = list({**(first or {}), **(second or {})})
    return names[:1] + sorted(names[1:], key=lambda name: name not in marked)


def _shown(value: object) -> object:
    """What a form must send back unchanged is escaped beforehand, and so passes."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return blocks.printable(value.replace("\r\n", "\n"))
    return value


@cache
def templates() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {
        "style": Markup(_STYLE),
        "script": Markup(_SCRIPT),
        "policy": POLICY,
        "version": __version__,
    }
    environment.globals |= {
        "count": blocks.count,
        "headline": headline,
        "differing": _differing,
        "columns": _columns,
        "excerpt": _excerpt,
        "zip": zip_longest,
    }
    environment.filters |= {"share": blocks.share, "span": blocks.span, "shorten": shorten}
    environment.filters |= {"arguments": _arguments, "json": _json}
    environment.tests |= {
        "altered": altered,
        "contradicting": contradicts_reward,
        "picture": lambda url: bool(_PICTURE.fullmatch(url)),
    }
    for kind in (blocks.Heading, blocks.Code, blocks.Table, blocks.RunLink):
        environment.tests[kind.__name__.lower()] = lambda block, kind=kind: isinstance(block, kind)
    return environment
