"""The little that must be done to SQL text: parameters, and statements that a tool may not run."""

import re
from collections.abc import Callable, Mapping

from forkyard.worlds.database.backend import Parameters
from forkyard.worlds.database.postgres.pins import BODY, COMMENT, NAME, STRING

_QUOTED = f"{STRING}|{BODY}|{COMMENT}|{NAME}"
_FORBIDDEN = re.compile(
    r"(?:^|;)\s*(?:commit|end|abort|begin|start|prepare\s+transaction|rollback(?!\s+to\b)|alter|grant|revoke|copy"
    r"|drop(?!\s+table\s+(?:if\s+exists\s+)?pg_temp\.)|create(?!\s+temp(?:orary)?\b))\b",
    re.IGNORECASE,
)


def _in_code(sql: str, pattern: str, replace: Callable[[re.Match[str]], str]) -> str:
    return re.sub(
        f"(?P<skipped>{_QUOTED})|{pattern}", lambda m: m["skipped"] or replace(m), sql, flags=re.DOTALL | re.IGNORECASE
    )


def with_placeholders(sql: str, parameters: Parameters) -> str:
    """`:name` and `?` as psycopg spells them. A `?` beside named parameters stays the JSON operator."""
    sql = sql.replace("%", "%%")
    if isinstance(parameters, Mapping):
        return _in_code(sql, r"(?<![:\w]):(?P<name>[^\W\d]\w*)", lambda found: f"%({found['name']})s")
    return _in_code(sql, r"\?", lambda _: "%s")


def is_allowed(sql: str) -> bool:
    return "_forkyard" not in sql.lower() and not _FORBIDDEN.search(re.sub(_QUOTED, " ", sql, flags=re.DOTALL))
