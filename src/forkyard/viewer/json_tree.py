"""JSON as an indented tree that folds, with the values marked in which it differs from another."""

import json
from collections.abc import Iterator
from typing import Any

from markupsafe import Markup, escape

from forkyard.core.text import shorten
from forkyard.viewer.prose import verbatim

_LINE = 90  # characters, within which a value stays on one line
_OPEN = 400  # characters, beyond which a result starts folded
_LONGEST, _DEEPEST = 200_000, 20
_FOLD = Markup(
    '<details{}><summary>{}{}<span class="folded">{}</span></summary><div class="items">{}</div>{}</details>'
)


class _Number(str):
    """As it was written: 42.00 is not shown as 42.0."""


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice, and a tree would hide one")
    return dict(pairs)


def _parsed(text: str | None) -> Any:
    if text is None or len(text) > _LONGEST or not text.lstrip().startswith(("{", "[")):
        return None
    try:
        value = json.loads(text, parse_float=_Number, parse_int=_Number, object_pairs_hook=_unique)
        return value if _depth(value) <= _DEEPEST else None
    except (ValueError, RecursionError):
        return None


def _items(value: Any) -> dict[str | int, Any]:
    return value if isinstance(value, dict) else dict(enumerate(value)) if isinstance(value, list) else {}


def _depth(value: Any) -> int:
    return 1 + max(map(_depth, _items(value).values()), default=0)


def json_tree(text: str, other: str | None = None, unfolded: bool = False) -> Markup | None:
    """None unless the text is a JSON object or array."""
    value, beside = _parsed(text), _parsed(other)
    if value is None:
        return None
    beside = value if beside is None else beside
    return _node("", value, beside, "", unfolded or len(text) <= _OPEN or value != beside)


def _node(key: str, value: Any, other: Any, comma: str, unfolded: bool = True) -> Markup:
    flat = "".join(_flat(value))
    if not _items(value) or len(flat) <= _LINE:
        return Markup("<div>{}{}{}</div>").format(key, _line(value, other), comma)
    items, (opening, closing) = _items(value), (flat[0], flat[-1])
    children = (
        _node(_key(name), item, _items(other).get(name, ...), "," * (number < len(items)))
        for number, (name, item) in enumerate(items.items(), 1)
    )
    preview = shorten(flat[1:], 2 * _LINE)
    return _FOLD.format(" open" * unfolded, key, opening, preview, Markup().join(children), closing + comma)


def _line(value: Any, other: Any) -> Markup:
    if items := _items(value):
        inner = (_key(name) + _line(item, _items(other).get(name, ...)) for name, item in items.items())
        return Markup("{{{}}}" if isinstance(value, dict) else "[{}]").format(Markup(", ").join(inner))
    script = isinstance(value, str) and "\n" in value  # it keeps its lines
    shown = Markup("<pre>\n{}</pre>").format(verbatim(value)) if script else escape("".join(_flat(value)))
    return shown if value == other and type(value) is type(other) else Markup("<mark>{}</mark>").format(shown)


def _key(name: str | int) -> Markup:
    return Markup('<span class="key">{}:</span> ').format(*_flat(name)) if isinstance(name, str) else Markup()


def _flat(value: Any) -> Iterator[str]:
    if not _items(value):
        yield value if isinstance(value, _Number) else verbatim(json.dumps(value, ensure_ascii=False))
        return
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    for number, (name, item) in enumerate(_items(value).items()):
        yield ", " if number else opening
        yield from (*_flat(name), ": ") if isinstance(name, str) else ()
        yield from _flat(item)
    yield closing
