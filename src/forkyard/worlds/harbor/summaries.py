"""The lines with which test runners end, by which to tell that one was cut short."""

import re
from typing import NamedTuple

RUNNER = r"\b(pytest|unittest|node --test|jest|mocha|cargo test|(npm|make)( run)? test)\b"
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_PYTEST = r"^[= ]*(?:\d+ \w+, )*(?:\d+ \w+|no tests ran) in \d[\d.]* ?s"
_CLOSING = re.compile(rf"{_PYTEST}|^(?:# |\u2139 )pass \d+$|^Tests: .* total$|^ +\d+ passing\b|^test result: .*", re.M)
_PASSED = re.compile(r"(\d{1,9}) pass|pass (\d{1,9})")
_UNITTEST = re.compile(r"^Ran (\d{1,9}) tests? in \S+\s+(?:OK|FAILED|NO TESTS RAN)(?:.*skipped=(\d{1,9}))?", re.M)


class Summary(NamedTuple):
    begun: bool  # pytest printed its first line
    closed: bool  # some runner printed its last
    ran: int  # tests that were not skipped, nor known to have failed


def summarize(output: str) -> Summary:
    text = _COLOUR.sub("", output).replace("\r", "")
    lines, totals = _CLOSING.findall(text), _UNITTEST.findall(text)
    ran = sum(int(one or other) for line in lines for one, other in _PASSED.findall(line))
    ran += sum(max(0, int(total) - int(skipped or 0)) for total, skipped in totals)
    return Summary("= test session starts =" in text, bool(lines or totals), ran)
