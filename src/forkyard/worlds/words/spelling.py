"""Rewriting a text and a fact so that both spell the same thing the same way."""

from functools import lru_cache

import regex

from forkyard.worlds.words import names
from forkyard.worlds.words.amounts import NUMBER_WORDS
from forkyard.worlds.words.boundaries import ALPHANUMERIC, fold, normalise, pattern
from forkyard.worlds.words.english import FUNCTION_WORD
from forkyard.worlds.words.negation import uncontracted

_EMPHASIS = pattern(
    rf"""(?<!{ALPHANUMERIC}|\*) (\*{{1,3}}+|_{{1,3}}+|`) (?![\s*]) (.{{1,200}}?) (?<!\s) \1
        (?![\d*]|(?<=_){ALPHANUMERIC})"""
)
_MASK = pattern(rf"(?<!{ALPHANUMERIC}) ([xX*•●]{{3}}[xX*•●\-]{{0,20}}?|x(?=\d{{4}})) -? (?=\d{{2,5}}\b)")
_LIST = pattern(
    r"""(?i)\b(?:order|item|id|number|ticket|invoice|room|seat|row|line|step|page|option|booking|flight)s:?[ ]
        (?!\d\d?(?:,\d{3})+\b) [1-9]\d*+ (?:(?:,[1-9]\d*+){2,} | ,[1-9]\d*+ (?=,?[ ](?:and|or|&)[ ]\d++(?!,\d)))"""
)
_FRACTIONS = {"half": ".5", "quarter": ".25", "½": ".5", "¼": ".25", "¾": ".75", "1/2": ".5"}
_MIXED = pattern(
    rf"""(?i)(?<![\w.,]) (\d+|{NUMBER_WORDS})
        (?| [ \-]and[ \-](?:a|one)[ \-](half|quarter)\b(?!-price|[ ]of\b) | [ ]?([½¼¾]) | [ ](1/2)(?![\d/]) )"""
)
# An en dash that sets a price off from its label. After "is" or a colon it is a minus.
_LABEL_DASH = pattern(rf"(?i)(?<=\b(?!{FUNCTION_WORD})\p{{L}}+[ ])\u2013(?=\p{{Sc}}\d)")
_KIND_OF_DAY = pattern(
    r"(?i)[ ](business|working|calendar|full|more|extra|additional)(?=[ ](?:\w+[ ])?(?:day|hour|week|month)s?\b)"
)
_RANGE = pattern(
    r"(?<![\w.,:/\-]) (\p{Sc}?\d+(?:[.:]\d+)?) (?:[ ]?-[ ]?|[ ]to[ ]) (\p{Sc}?\d+(?:[.:]\d+)?) (?![/\-]?\d)"
)
_HOURS = pattern(
    r"""(?i)(?<![\w.,:/\-]) (?P<first>(?P<low>1[0-2]|[1-9]) (?::\d\d)?)
        (?= (?: - | (?<=:\d\d|\bfrom[ ]\d+) [ ](?:-|\u2013|to|until)[ ] | (?<=\bbetween[ ][\d:]+) [ ]and[ ] )
            (?P<high>1[0-2]|[1-9]) (?::\d\d)? [ ]? (?P<half>[ap])\.?m\b )"""
)


def spelt_alike(text: str, fact: str) -> tuple[str, str]:
    signed = regex.search(r"[-\u2013\u2212]\p{Sc}?\d", fact)
    text, fact = _plain(text, bool(signed)), _plain(fact, True)
    if regex.search(r"(?i)(?:n't|\bcannot|\bnot)\b", fact):
        text, fact = uncontracted(text), uncontracted(fact)
    if not regex.search(rf"(?i)\d|\b(?:{NUMBER_WORDS})\b", fact):
        return text, fact
    if regex.fullmatch(r"\d+(?: \d+)+", fact):  # groups of a telephone number, which others join with hyphens
        text = regex.sub(r"(?<=\d)-(?=\d)", " ", text)
    text = _KIND_OF_DAY.sub(lambda kind: kind[0] if fold(kind[1]) in fold(fact) else "", text)
    wanted = _RANGE.search(fact)
    if wanted:
        return _with_range(text, wanted), fact
    return _HOURS.sub(_with_half, text), fact


@lru_cache(maxsize=1024)
def _plain(text: str, signed: bool) -> str:
    text = _EMPHASIS.sub(r"\2", _EMPHASIS.sub(r"\2", text))  # one kind may be inside another
    text = _MIXED.sub(lambda mixed: f"{_number(mixed[1])}{_FRACTIONS[fold(mixed[2])]}", text)
    text = normalise(text if signed else _LABEL_DASH.sub("\u2013 ", text))
    return _LIST.sub(lambda numbers: numbers[0].replace(",", ", "), _MASK.sub(r"\1 ", text))


def _number(written: str) -> int | str:
    return names.small_numbers().get(fold(written), written)


def _with_range(text: str, wanted: regex.Match[str]) -> str:
    """Spells "3 to 5" and "between three and five" as the fact spells that range."""
    low, high = (
        "|".join([regex.escape(end), *(word for word, value in names.small_numbers().items() if str(value) == end)])
        for end in wanted.groups()
    )
    link = r"(?: ?- ?| (?:\u2013|to|through) |(?<=between \S+) and )"
    return regex.sub(rf"(?i)(?<![\w.,:/\-])(?:{low}){link}(?:{high})(?!\w|[.,:/\-]\d)", wanted[0], text)


def _with_half(hours: regex.Match[str]) -> str:
    """The first hour of "10-11 am" or "11-1 pm" is a time too."""
    crosses_noon = int(hours["low"]) % 12 > int(hours["high"]) % 12
    return f"{hours['first']} {'pm' if (fold(hours['half']) == 'p') != crosses_noon else 'am'} "
