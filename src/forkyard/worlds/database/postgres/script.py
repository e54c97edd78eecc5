"""Preparing a schema.sql or a dump for `psql`. Every line keeps its number, so that an error names the right one."""

import re
from collections.abc import Callable, Iterable, Iterator

from forkyard.worlds.database.postgres.pins import BODY, COMMENT, NAME, STRING, pinned

_FLAGS = re.DOTALL | re.IGNORECASE
_TOKEN = re.compile(rf"(?P<remark>{COMMENT})|{STRING}|{BODY}|{NAME}|(?P<command>\\[a-z][^\n]*)", _FLAGS)
# What belongs to the server that a dump was taken on, or to the version of its programs.
_FOREIGN = re.compile(
    r"""alter\s.*\sowner\s+to\s+\S+$ | security\s+label\s | \\(?:connect|c|restrict|unrestrict)\s
    | (?:re)?set\s+(?:session\s+authorization|role|default_tablespace|default_with_oids|transaction_timeout)\b
    | (?:create|drop|alter|comment\s+on)\s+(?:database|publication|subscription|tablespace)\s""",
    _FLAGS | re.VERBOSE,
)
# What is done if it can be: it may name a role that is not here, or what is here already.
_OPTIONAL = re.compile(
    r"""(?:grant|revoke)\s | alter\s+default\s+privileges\s | create\s+(?:policy|role|user)\s
    | comment\s+on\s+(?:extension|schema|policy)\s | create\s+schema\s+"?public"?$""",
    _FLAGS | re.VERBOSE,
)
_EXCUSES = "undefined_object or duplicate_object or duplicate_schema or invalid_catalog_name or insufficient_privilege"
_DATABASE_SETTING = re.compile(r'alter\s+database\s+(?:"[^"]*"|\w+)\s+(set\s+"?(?:search_path|timezone)\b.*)', _FLAGS)
_DATED = re.compile(r'(\w+)"?\s+"?(?:timestamp|timestamptz|date)\b', _FLAGS)


def rewritten(lines: Iterable[str], change: Callable[[str], str]) -> Iterator[str]:
    """The script with its SQL changed. The rows after a `COPY` are not SQL, and may not fit in memory."""
    lines = iter(lines)
    code = []
    for line in lines:
        code.append(line)
        if "stdin" in line.lower() and _ends_in_copy("".join(code)):
            yield change("".join(code))
            code = []
            for row in lines:
                yield row
                if row.rstrip("\r\n") == "\\.":
                    break
    yield change("".join(code))


def _ends_in_copy(sql: str) -> bool:
    outline = _outline(sql)
    in_quotes = re.search(r"'|(?<![\w$])\$(?:[^\W\d]\w*)?\$|/\*", outline)
    return not in_quotes and bool(re.search(r"\bcopy\s[^;]*\sfrom\s+stdin\b[^;\n]*;?\s*$", outline, _FLAGS))


class PortableScript:
    """Lets a plain `pg_dump` load on a server that has none of its roles."""

    def __init__(self) -> None:
        self.is_dump = self.has_created = False

    def __call__(self, sql: str) -> str:
        self.is_dump |= "-- PostgreSQL database dump" in sql
        return _each_statement(sql, self._statement)

    def _statement(self, text: str, outline: str) -> str:
        setting = _DATABASE_SETTING.match(text)
        if setting:
            change = f"format('alter database %I %s', current_database(), $setting${setting[1]}$setting$)"
            return f"do $forkyard$ begin execute {change}; end $forkyard$"
        # `pg_dump --clean` first drops what an empty database does not have.
        cleaning = not self.has_created and re.match(r"drop\s|alter\s.*\sdrop\s", outline, _FLAGS)
        if _FOREIGN.match(outline) or (self.is_dump and (cleaning or outline.startswith("REVOKE"))):
            return "\n" * text.count("\n")
        self.has_created |= outline.startswith("CREATE")
        if _OPTIONAL.match(outline):
            return f"do $forkyard$ begin {text}; exception when {_EXCUSES} then null; end $forkyard$"
        return text


class PinnedScript:
    """Makes whatever a script defines or inserts read the world's clock, and draw from its seed."""

    def __init__(self) -> None:
        self.dates: set[str] = set()

    def __call__(self, sql: str) -> str:
        self.dates |= {name.lower() for name in _DATED.findall(sql)}
        return _each_statement(sql, self._statement)

    def _statement(self, text: str, outline: str) -> str:
        if re.match(r'create\s+(?:or\s+replace\s+)?function\s+(?:\S+\.)?"?age"?\s*\(', outline, _FLAGS):
            return f"{pinned(text, self.dates)}; call _forkyard.forward_other_ages()"
        for check in reversed(list(re.finditer(r"\bcheck\s*\(", outline, _FLAGS))):
            condition = text[check.end() : _closing(outline, check.end())]
            if pinned(condition) != condition:
                text = f"{text[: check.end()]}_forkyard.loading() or {text[check.end() :]}"
        return pinned(text, self.dates)


def _outline(sql: str) -> str:
    """The same length, with comments blank and quoted text masked."""

    def mask(token: re.Match[str]) -> str:
        if token["command"]:
            return token[0].replace(";", " ")
        return token[0] if re.fullmatch(r'"\w+"', token[0]) else (" " if token["remark"] else "_") * len(token[0])

    return _TOKEN.sub(mask, sql)


def _each_statement(sql: str, change: Callable[[str, str], str]) -> str:
    parts = []
    done = 0
    for found in re.finditer(r"\\[^\n]*|[^\s;\\][^;\\]*", _outline(sql)):
        start = found.start()
        end = found.start() + len(found[0].rstrip())
        parts += [sql[done:start], change(sql[start:end], found[0].rstrip())]
        done = end
    return "".join([*parts, sql[done:]])


def _closing(outline: str, start: int) -> int:
    depth = 1
    for bracket in re.compile(r"[()]").finditer(outline, start):
        depth += 1 if bracket[0] == "(" else -1
        if not depth:
            return bracket.start()
    return len(outline)
