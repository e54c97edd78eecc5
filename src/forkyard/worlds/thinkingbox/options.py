"""What `--option` can set, and the two conditions that a report must state: the search and the clock."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from forkyard.core.errors import BadInput
from forkyard.core.records import Record

TYPESENSE = ("127.0.0.1", 8108)  # fixed in the dataset's servers
BENCH_STORY = datetime(2025, 10, 1, 13, tzinfo=UTC)
_STATED_TIME = re.compile(r"current (?:date|time).{0,80}?(\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d)?)", re.IGNORECASE)


class ThinkingBoxOptions(Record):
    agent: str = "think"
    list: Path | None = None
    clock: str = "real"
    search: Literal["auto", "embedded", "typesense"] = "auto"
    python: Path | None = None
    fork: bool = True
    timeout: float = Field(120, gt=0, allow_inf_nan=False)
    start_timeout: float = Field(120, gt=0, allow_inf_nan=False)

    @field_validator("clock")
    @classmethod
    def _known_clock(cls, value: str) -> str:
        try:
            return value if value in ("real", "story") else _moment(value).isoformat()
        except ValueError:
            raise ValueError("should be real, story, or a date such as 2025-10-01") from None

    def now(self, instructions: str) -> float | None:
        """The time at which the servers of a scenario with these instructions stand still, if they do."""
        if self.clock != "story":
            return None if self.clock == "real" else _moment(self.clock).timestamp()
        try:
            stated = _STATED_TIME.search(instructions)
            return (_moment(stated[1]) if stated else BENCH_STORY).timestamp()
        except ValueError:
            return BENCH_STORY.timestamp()


def uses_typesense(options: ThinkingBoxOptions) -> bool:
    if options.search == "embedded":
        return False
    found = _typesense_answers()
    if not found and options.search == "typesense":
        raise BadInput("--option search=typesense: no healthy Typesense answers at {}:{}".format(*TYPESENSE))
    return found


def _typesense_answers() -> bool:
    from http.client import HTTPConnection, HTTPException

    connection = HTTPConnection(*TYPESENSE, timeout=2)
    try:
        connection.request("GET", "/health")
        return b'"ok":true' in connection.getresponse().read(200).replace(b" ", b"")
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()


def _moment(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
