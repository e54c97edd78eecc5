"""Markdown as HTML. Its tags, links and images stay the text that they were."""

import re
from functools import cache

from markdown_it import MarkdownIt
from markupsafe import Markup

from forkyard.reporting.blocks import printable

_LONGEST = 50_000  # characters; a longer text is shown as it is
_CODE = re.compile(r"`([^`\n]+)`")


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable("table")
    return parser.disable(["link", "image", "autolink", "reference", "entity", "escape"])


def verbatim(text: str) -> str:
    return printable(text.replace("\r\n", "\n"))


def markdown(text: str) -> Markup:
    parser, text = _parser(), verbatim(text)
    tokens = parser.parse(text) if len(text) <= _LONGEST else []
    if not tokens or any(
        token.level >= parser.options["maxNesting"] - 1 for token in tokens
    ):  # it drops what is deeper
        return Markup('<pre class="words">\n{}</pre>').format(text)
    for token in tokens:
        token.attrs.pop("style", None)  # a column's alignment, which the page's policy would refuse
        if token.type.startswith("heading"):
            token.tag = "h4"  # below the page's own
    return Markup(parser.renderer.render(tokens, parser.options, {}))


def with_code(sentence: str) -> Markup:
    """One of Forkyard's own, where backticks hold the names of tools and arguments."""
    parts = enumerate(_CODE.split(verbatim(sentence)))
    return Markup().join(Markup("<code>{}</code>").format(part) if number % 2 else part for number, part in parts)
