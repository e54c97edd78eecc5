"""The rows behind a failed test, for servers whose effects hold the initial, final and golden databases."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal

from forkyard.core.episodes import Difference
from forkyard.core.rows import Row
from forkyard.core.text import encodable
from forkyard.worlds.thinkingbox.servers import json_object

_PATH = re.compile(r"([^.\[]+)(?:\[\d+\]\.([^.\[]+))?")


def differences(effects_text: str) -> Iterator[Difference]:
    """The states hold ungraded free text too, so only the columns that the server's own diff names are compared."""
    match json_object(effects_text):
        case {"diff": list(diff), "result_db_state": dict(result), "golden_db_state": dict(golden), **rest}:
            state = rest.get("initial_db_state")
            initial = state if isinstance(state, dict) else {}
        case _:
            return
    graded: dict[str, set[str]] = defaultdict(set)
    for item in diff:
        path = _PATH.match(str(item.get("path"))) if isinstance(item, dict) else None
        if path:
            graded[path[1]].update([path[2]] if path[2] else [])
    for table, columns in graded.items():
        before, actual, expected = (_by_key(state.get(table)) for state in (initial, result, golden))
        for key in expected | actual:
            was = before.get(key)
            got = actual.get(key)
            wanted = expected.get(key)
            wrong = sorted(c for c in columns if got and wanted and _sorted(got.get(c)) != _sorted(wanted.get(c)))
            if wrong or got is None or wanted is None:
                kind: Literal["missing", "extra", "wrong"] = (
                    "missing" if got == was else "extra" if wanted == was else "wrong"
                )
                yield Difference(
                    kind=kind,
                    table=table,
                    key=dict([key]),
                    columns=tuple(wrong),
                    expected=_cells(wanted),
                    actual=_cells(got),
                )


def _by_key(rows: Any) -> dict[tuple[str, str | int], dict[str, Any]]:
    return {
        ("id", row["id"]) if isinstance(row.get("id"), str | int) else ("row", number): row
        for number, row in enumerate(rows if isinstance(rows, list) else ())
        if isinstance(row, dict)
    }


def _sorted(value: Any) -> Any:
    scalars = isinstance(value, list) and not any(isinstance(item, dict | list) for item in value)
    return sorted(value, key=repr) if scalars else value


def _cells(row: dict[str, Any] | None) -> Row | None:
    def cell(value: Any) -> Any:
        value = json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list | bool) else value
        return encodable(value) if isinstance(value, str) else value

    return row and {column: cell(value) for column, value in row.items()}
