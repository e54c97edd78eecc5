"""The templates, with all that they may use. Text is escaped unless a template's own markup."""

import base64
import hashlib
import json
import re
from collections.abc import Mapping
from functools import cache
from itertools import zip_longest
from pathlib import Path
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from forkyard.core.episodes import describe_failure
from forkyard.core.records import digest
from forkyard.core.text import shorten
from forkyard.core.version import __version__
from forkyard.reporting import blocks, reports
from forkyard.reporting.causes import AttemptsLink, heading
from forkyard.rollout.export import altered
from forkyard.rollout.manifest import Plan
from forkyard.scores.imported import contradicts_reward
from forkyard.viewer import prose, row_tables
from forkyard.viewer.json_tree import json_tree
from forkyard.viewer.terms import terms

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

    def attempts(self, run: str, task: str, grid: str = "") -> str:
        """All but the attempt's number. `grid` holds the filters to go back to."""
        return self.page("episode", run=run, task=task, grid=grid) + "&attempt="

    def matching(self, run: str, filters: Mapping[str, object]) -> str:
        return self.page("run", run=run, **filters)


class Anchors(Addresses):
    """Within one file."""

    served = False

    def task(self, run: str, task: str | None) -> str:
        return f"#task-{digest(task)}" if task else "#top"

    def attempts(self, run: str, task: str, grid: str = "") -> str:
        return f"#episode-{digest(task)}-"

    def matching(self, run: str, filters: Mapping[str, object]) -> str:
        return f"#matching-{digest(filters)}"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def headline(plan: Plan) -> str:
    return reports.title(plan.agent, plan.model.name if plan.model else None, plan.world)


def _shown(value: object) -> object:
    """What a form must send back unchanged is escaped beforehand, and so passes."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return prose.verbatim(value)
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
        "describe_failure": describe_failure,
        "differing": row_tables.differing,
        "excerpt": row_tables.excerpt,
        "mistake": row_tables.mistake,
        "heading": heading,
        "key_of": row_tables.key_of,
        "row_name": row_tables.row_name,
        "json_tree": json_tree,
        "zip": zip_longest,
    }
    environment.filters |= {"share": blocks.share, "span": blocks.span, "shorten": shorten, "digest": digest}
    environment.filters |= {"json": _json, "spelt": row_tables.spelt, "terms": terms}
    environment.filters |= {"markdown": prose.markdown, "with_code": prose.with_code}
    environment.filters |= {"sentence": lambda text: text[:1].upper() + text[1:]}
    environment.tests |= {
        "altered": altered,
        "contradicting": contradicts_reward,
        "picture": lambda url: bool(_PICTURE.fullmatch(url)),
    }
    for kind in (blocks.Heading, blocks.Code, blocks.Table, blocks.RunLink, AttemptsLink):
        environment.tests[kind.__name__.lower()] = lambda block, kind=kind: isinstance(block, kind)
    return environment
