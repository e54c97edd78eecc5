"""Where a number is whole as written, but what stands around it makes it another thing."""

import regex

from forkyard.worlds.words import names
from forkyard.worlds.words.amounts import amounts
from forkyard.worlds.words.boundaries import pattern
from forkyard.worlds.words.english import FUNCTION_WORD

# Telephone and card numbers.
_GROUPED = pattern(
    r"""(?<!\d) (?:
          (?:\+\d{1,3}[ ]?)? \(\d{2,5}\) [ \-]? \d{3,4} [ .\-]? \d{4}
        | \+\d{1,3} (?=(?:[ \-]?\d){8}) (?:[ \-]\d{1,8}){2,5}
        | \d{3}[ ]\d{3}[ \-]\d{4} | 0\d{1,4}[ ]\d{3,4}[ ]\d{3,4} | 0\d (?:[ ]\d\d){4}
        | [3-6]\d{3} (?:[ ]\d{4}){3}
    ) (?!\d)"""
)
_LOCAL_NUMBER, _REACH = 7, 30  # digits, characters
# With no leading zero, 1:00 to 6:59 are as often meant for the afternoon.
_OTHER_HALF = pattern(r"(?i)(?<=(?<!\d)(?:(?:0\d|[7-9]|1[01])(?::\d\d)+(?=[ ]?p)|12(?::\d\d)+(?=[ ]?a)))[ ]?[ap]\.?m\b")
# A word that names what was counted, and is not one that follows a price.
_COUNTED = pattern(
    rf"""(?i)(?<=\d\.\d+)[ ](?!{FUNCTION_WORD}|(?:\w+ed|\w+ing|\w+ly|back|due|each|per|off|plus|minus|less|via|into|paid
        |sent|left|only|today|total|net|gross|incl|refund|credit|fee|charge|payment|deposit|discount|balance|tax|remains
        |goes|covers|includes|applies)\b)[a-z]"""
)


def changed_by_context(text: str, start: int, end: int, fact: str) -> bool:
    digits = sum(map(str.isdigit, text[start:end]))
    if not digits:
        return False
    groups = _GROUPED.finditer(text, max(0, start - _REACH), end + _REACH)
    if digits < _LOCAL_NUMBER and any(whole.start() <= start and end <= whole.end() for whole in groups):
        return True
    if _COUNTED.match(text, end) and _has_currency(fact) and not _has_currency(text[start:end]):
        return True
    return bool(_OTHER_HALF.match(text, end)) and not regex.search(r"(?<![\d:])[1-6]:\d\d\W*\Z", fact)


def _has_currency(text: str) -> bool:
    return any(found.amount and found.amount.unit & names.CURRENCIES for found in amounts(text))
