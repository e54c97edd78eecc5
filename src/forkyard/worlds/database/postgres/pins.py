"""Rewriting SQL to call the stand-ins for PostgreSQL's clock and chance, which clock.py puts in every copy.

A server's own interpreter loads this file, so it imports the standard library alone, and runs on Python 3.9.
"""

import re
from collections.abc import Collection

STRING = r"(?<!\w)[eE]'(?:[^'\\]|\\.|'')*'|'[^']*(?:''[^']*)*'"
BODY = r"(?<![\w$])\$(?P<tag>(?:[^\W\d]\w*)?)\$.*?\$(?P=tag)\$"
COMMENT = r"--[^\n]*|/\*(?:/\*.*?\*/|.)*?\*/"
NAME = r'"[^"]*"'

_KEYWORDS = r"current_timestamp|current_date|current_time|localtimestamp|localtime"
_BUILT_IN = r"now|(?:transaction|statement|clock)_timestamp|timeofday|random"
_ANYWHERE = r"gen_random_uuid|uuid_generate_v(?:4|1|1mc)|uuidv4"  # an extension's, in whichever schema it was put
_SCHEMA, _CATALOG = r'(?:"?\w+"?\.)?"?', r'(?:"?pg_catalog"?\.)?"?'
_TYPE = r"(?:timestamptz|timestamp|timetz|time|date)\b(?:\s*\(\d\))?(?:\s+with(?:out)?\s+time\s+zone)?"
_MOMENT = r"'(?:now|(?:today|tomorrow|yesterday)(?: [\d:]+)?)'"
_TEXT = r'::"?(?:text|cstring)"?'
_FORMS = {
    "label": rf"\bas\s+(?:{_KEYWORDS})\b",
    "definition": rf'\b(?:function|table|view|into|references|exists|copy|with)\s+{_SCHEMA}\w+"?\s*(?=\()',
    "keyword": rf'(?<![\w."])(?P<name>{_KEYWORDS})\b(?:\s*\(\s*\d\s*\))?',
    "built_in": rf'(?<![\w."]){_CATALOG}(?P<name>{_BUILT_IN})"?\s*\(\s*\)',
    "extension": rf'(?<![\w."]){_SCHEMA}(?P<name>{_ANYWHERE})"?\s*\(\s*\)',
    "age": rf'(?<![\w."]){_CATALOG}(?P<name>age)"?(?=\()',
    "bytes": rf'(?<![\w."]){_SCHEMA}(?P<name>gen_random_bytes)"?(?=\s*\()',
    # 'today' is a time only where the text says so. Anywhere else it may be a word.
    "typed": rf"\b(?P<type>{_TYPE})\s*(?P<text>{_MOMENT})",
    "cast": rf"(?P<text>{_MOMENT})(?:{_TEXT}(?P<close>\s*\))?)?(?=\s*::\s*\"?{_TYPE})",
    "spelt_cast": rf"(?P<before>\bcast\s*\(\s*)(?P<text>{_MOMENT})(?=\s*as\s+{_TYPE})",
    "compared": rf"(?P<before>(?<![-<>=#@|])[<>]=?\s*|\bdate\s*\(\s*|\bbetween\s+"
    rf"|\b{_TYPE}(?:\s+not\s+null)?\s+default\s+)"
    rf"(?P<text>{_MOMENT})(?!\s*::)(?:(?P<between>\s+and\s+)(?P<end>{_MOMENT})(?!\s*::))?",
    "assigned": rf'(?P<before>\b(?P<column>\w+)"?\s*:?=\s*)(?P<text>{_MOMENT})(?!\s*::)',
    "code": r"(?P<before>\b(?:as|do(?:\s+language\s+\w+)?|execute(?:\s+format\s*\()?)\s*)"
    rf"(?P<text>'[^']*(?:''[^']*)*'|{BODY})",
    "other": f"{STRING}|{BODY}|{COMMENT}|{NAME}",
}
_FLAGS = re.DOTALL | re.IGNORECASE
_PARTS = {form: re.compile(pattern, _FLAGS) for form, pattern in _FORMS.items()}
# One pattern cannot use a group's name twice, so each form has its own prefix there.
_ANY = re.compile(
    "|".join(f"(?P<{f}>{p.replace('(?P<', f'(?P<{f}_').replace('(?P=', f'(?P={f}_')})" for f, p in _FORMS.items()),
    _FLAGS,
)
_HINT = re.compile(
    r'\bnow\b|today|tomorrow|yesterday|current_|localtime|_timestamp|timeofday|random|uuid|\bage"?\(', _FLAGS
)


def pinned(sql: str, dates: Collection[str] = ()) -> str:
    """A statement that reads the copy's clock and draws from its seed. Text, comments and placeholders are untouched.

    `dates` names, in lower case, the columns that are known to hold times, so that `paid_at = 'now'` is one.
    """
    return _ANY.sub(lambda found: _rewritten(found, dates), sql) if _HINT.search(sql) else sql


def _rewritten(found: re.Match[str], dates: Collection[str]) -> str:
    form = found.lastgroup or "other"
    part = {name: found[f"{form}_{name}"] or "" for name in _PARTS[form].groupindex}
    if form in ("keyword", "built_in", "extension"):
        return f'_forkyard."{part["name"].lower()}"()'
    if form in ("age", "bytes"):
        return f'_forkyard."{part["name"].lower()}"'
    if form == "typed":
        return f"{_moment(part['text'])}::{part['type']}"
    if form == "cast":
        return _moment(part["text"]) + part["close"]
    if form == "compared" and part["end"]:
        return part["before"] + _moment(part["text"]) + part["between"] + _moment(part["end"])
    if form in ("compared", "spelt_cast") or (form == "assigned" and part["column"].lower() in dates):
        return part["before"] + _moment(part["text"])
    if form == "code" and part["text"].startswith("'"):
        code = pinned(part["text"][1:-1].replace("''", "'"), dates).replace("'", "''")
        return f"{part['before']}'{code}'"
    if form == "code":
        mark = f"${part['tag']}$"
        return part["before"] + mark + pinned(part["text"][len(mark) : -len(mark)], dates) + mark
    return found[0]


def _moment(literal: str) -> str:
    return f"_forkyard.moment({literal.lower()})"
