"""Two questions about a text and a fact: a strict one for `says`, and a wide one for finding leaks."""

import re
import unicodedata
from decimal import Decimal

# A time, a number that stands alone, a word (which may hold digits, as in A7 or 1.2.3), or the ++ of C++.
_TOKEN = re.compile(
    r"""(?<![\d:])(?:0(?=\d))?(?P<time>\d{1,2}:\d\d)(?::00)?(?![\d]|:\d)
        |(?P<number>(?:(?<![\w)%-])-[$€£¥]?)?(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|[1-9]\d*|0|(?<![\w.])(?=\.\d))(?:\.\d+)?)
            (?![^\W_\u3040-\u9fff]|\.\d|,\d{3}(?!\d))
        |[\u3040-\u9fff]
        |[^\W_\u3040-\u9fff]+(?:(?<=\d)\.\d+|(?<=\d),\d{3}(?!\d)|'[^\W\d_s][^\W\d_]*)*
        |(?<=\w)(?:\+\+|\#)
    """,
    re.VERBOSE,
)


def states(text: str, fact: str) -> bool:
    """Whether `text` has the fact whole and not negated, in any letter case, with amounts and dates by their value."""
    from forkyard.worlds.words.context import changed_by_context
    from forkyard.worlds.words.negation import denies, negation
    from forkyard.worlds.words.reading import spans
    from forkyard.worlds.words.spelling import spelt_alike

    if not any(map(str.isalnum, fact)):
        return fact.strip() in text
    text, fact = spelt_alike(text, fact)
    places = spans(text, fact)
    return any(not (negation(*place) or changed_by_context(*place, fact)) for place in places) or denies(text, fact)


def mentions(text: str, fact: str) -> bool:
    """Whether `text` gives the fact away. It does so even negated, in another unit, or as a piece of a code or date."""
    from forkyard.worlds.words.reading import spans

    have, want = _tokens(text), _tokens(fact)
    if not want:
        return fact.strip() in text
    in_a_row = any(have[start : start + len(want)] == want for start, token in enumerate(have) if token == want[0])
    # Callers ask again about a text that has grown, and the reading of each line is remembered.
    return in_a_row or any(any(spans(line, fact)) or states(line, fact) for line in text.splitlines())


def _tokens(text: str) -> list[Decimal | str]:
    text = unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'").replace("\u2212", "-")
    return [
        Decimal(re.sub(r"[,$€£¥]", "", match[0])) if match["number"] else match["time"] or match[0]
        for match in _TOKEN.finditer(text)
    ]
