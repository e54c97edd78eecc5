"""Numbers with their units, in the ways that people write them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple, TypeVar

import regex

from forkyard.worlds.words import names
from forkyard.worlds.words.boundaries import ALPHANUMERIC, LETTER, fold, pattern
from forkyard.worlds.words.english import FUNCTION_WORD

T = TypeVar("T")

NUMBER_WORDS = "|".join(sorted(names.small_numbers().keys() - {"a"}, key=len, reverse=True)).replace(" ", "[ ]")
_NUMERAL = pattern(
    rf"""(?<!\d,|\d[.:]) (?:
            [1-9]\d{{0,2}} (?P<group>[,.']) \d{{3}} (?:(?P=group)\d{{3}})* (?:(?!(?P=group))[.,]\d+)?
          | (?<!\d[ ]|[{LETTER}\#\-]) [1-9]\d{{0,2}} (?:[ ]\d{{3}})+ (?:[.,]\d+)? (?![ ]\d|-\d{{3}}-)
          | [1-9]\d? (?:,\d\d)+ ,\d{{3}} (?:\.\d+)?      # 1,23,456
          | \d+,\d{{1,3}} | 0,\d+
        ) (?![.,:]?\d)
      | \d+ (?:[.:]\d+)*
      | (?<![\w.)])\.\d+
      | (?P<han>[零〇一二两兩三四五六七八九十])
      | (?<!{ALPHANUMERIC}) (?P<word>(?i:{NUMBER_WORDS}|a(?=[ ](?:hundred|thousand|million))))
        (?!{ALPHANUMERIC}|-(?:first|second|third|\w+ths?)\b)
    """
)
_HAN = dict(zip("零〇一二两兩三四五六七八九十", (0, 0, 1, 2, 2, 2, 3, 4, 5, 6, 7, 8, 9, 10), strict=True))
_SHORT_SCALES = {"k": 10**3, "m": 10**6, "b": 10**9}
_GAP = pattern(r"(?:[.,]-)?\**[ \-]?\**")
_SIGN = pattern(rf"(?<=(?<!{ALPHANUMERIC}|[)%\-]|\d[ ]?\p{{Sc}})-|\b(?i:minus)[ ])")
_CLOSED = pattern(rf"(?<!{ALPHANUMERIC})|(?!{ALPHANUMERIC})")
_TAKEN = pattern(r"(?<=\d[ ]?)(?:%|[^\w\s]+[ ])")  # a sign that follows the number before
_COUNTER = pattern(r"[个個件张張位次名笔筆份台本枚人つ]")  # without one, a lone numeral is more often part of a phrase
# "One order" and "only one", but not "one moment" or "a new one for you".
_ONE_COUNTS = pattern(
    rf"""(?i)(?<=\b(?:only|just|exactly)[ ]) (?<!\bthe[ ]only[ ]) one (?![ \-]\w)
      | (?<!\b(?:no|the|this|that|which|any|each|every|another|other|an?[ ]\w+)[ ]|-)
        one (?:[ ]more|[ ]last|[ ]other|[ ]quick)?+ [ ]
        (?!{FUNCTION_WORD}|(?:moment|sec|thing|question|note|way|another|time|half|third|quarter)\b) \p{{L}}"""
)
_CENTS = pattern(r"(?i)[ ](?:and[ ])?(\d\d?)[ ]cents?\b")
_WITH_CENTS = frozenset("USD $ EUR CAD AUD NZD SGD HKD ZAR CHF BRL MXN".split())
_LONGEST_NAME, _MOST_PARTS = 32, 24
# Signs that a text writes its decimals with a comma: such a number, or a common word of such a language.
_DECIMAL_COMMA = pattern(
    r"""(?<![\d,.])\d[\d.]*+,\d\d(?![\d,]) | \p{Cyrillic}{3} | (?<![\w\-.@])(?:
        [Dd]er|[Dd]as|und|ist|sind|[Ww]ir|Sie|Ihre?|haben|wurden?|gibt|beträgt|für|Stück|[Ll]es|sont|[Vv]ous|[Vv]otre|[Nn]ous
        |avec|está|tiene|[Tt]enemos|hay|sono|[Aa]bbiamo|è|são|não|[Tt]emos|você|[Hh]et|een|zijn|jest|och|är|adalah|và
    )(?![\w\-@])"""
)
_DECIMAL_POINT = frozenset({"USD", "GBP", "KWD", "CAD", "AUD", "INR", "JPY", "CNY"})


@dataclass(frozen=True)
class Amount:
    value: Decimal
    unit: frozenset[str]  # all that its unit could mean
    written: str  # the number alone

    def stated_by(self, other: object) -> bool:
        if not isinstance(other, Amount) or (self.value != other.value and self.written != other.written):
            return False
        if not other.unit and self.unit & names.CURRENCIES:
            return other.value.as_tuple().exponent != 0  # 49.90 is taken for a price, and 50 could be anything
        return not self.unit or bool(other.unit & (self.unit if "USD" in self.unit else self.unit - {"$"}))


class AmountInText(NamedTuple):
    """The whole's span, the number's span within it, and the amount. That is None for digits that are no number."""

    span: tuple[int, int]
    number: tuple[int, int]
    amount: Amount | None


def amounts(text: str) -> Iterator[AmountInText]:
    commas = bool(_DECIMAL_COMMA.search(text))
    position = 0
    while numeral := _NUMERAL.search(text, position):
        found = _read(text, numeral, commas)
        yield found
        cents = found.amount
        if cents and "cent" in cents.unit:
            value = cents.value / 100
            currency = frozenset({"GBP"}) if "penny" in cents.unit else _WITH_CENTS
            yield found._replace(amount=Amount(value, currency, str(value)))
        position = found.number[1]


def _read(text: str, numeral: regex.Match[str], commas: bool) -> AmountInText:
    negative = bool(_SIGN.match(text, numeral.start()))
    first = numeral.start()
    if negative and text[first - 1] == "-":
        first -= 1
    start, before = _name_before(text, first)
    if before and _SIGN.match(text, start):
        negative = True
        if text[start - 1] == "-":
            start -= 1
    parts, last = _parts(text, numeral, priced=bool(before))
    end, unit = _unit(text, last, before)

    money = bool(unit & names.CURRENCIES)
    values = [_value(part, commas, unit if money and len(parts) == 1 else None) for part in parts]
    counts = unit or len(parts) > 1 or _COUNTER.match(text, end) or _ONE_COUNTS.match(text, start)
    vague = (numeral["han"] or fold(numeral[0]) == "one") and not counts
    if None in values or vague or not (_CLOSED.match(text, start) and _CLOSED.match(text, end)):
        return AmountInText(numeral.span(), numeral.span(), None)
    value = _total([(value, isinstance(part, Decimal)) for value, part in zip(values, parts, strict=True) if value])
    cents = _CENTS.match(text, end) if money else None
    if cents:
        value += Decimal(cents[1]) / 100
        last, end = cents.end(1), cents.end()
    written = text[numeral.start() : last]
    if negative:
        value = value.copy_negate()
        written = f"-{written}"
    return AmountInText((start, end), (first, last), Amount(value, unit, written))


def _unit(text: str, position: int, before: frozenset[str]) -> tuple[int, frozenset[str]]:
    """Where the amount ends, and its unit. A currency after the number says which one the sign before it is."""
    end, after = _name_after(text, position, names.units())
    of_the_next = regex.match(r" ?\d" if before else r"(?<=[\p{Sc}A-Z])\d", text, pos=end)
    if not after or of_the_next or (before and not after & names.CURRENCIES):
        return position, before
    return end, after | (before & {"$"})


def _parts(text: str, numeral: regex.Match[str], priced: bool) -> tuple[list[str | Decimal], int]:
    """The numerals and scales of 3万5000 or "two hundred and five", and where they end."""
    parts: list[str | Decimal] = [numeral[0]]
    end = numeral.end()
    letter = text[end : end + 1]
    if letter.lower() in _SHORT_SCALES and (priced or letter == "k") and _CLOSED.match(text, end + 1):
        return [*parts, Decimal(_SHORT_SCALES[letter.lower()])], end + 1
    while len(parts) < _MOST_PARTS:
        scale_end, scale = _name_after(text, end, names.scales())
        if scale and scale_end >= _name_after(text, end, names.units())[0]:  # 千克 is a unit
            parts.append(scale)
            end = scale_end
            continue
        if not (isinstance(parts[-1], Decimal) or parts[-1] in ("十", "零")):
            break
        link = regex.match(
            r" (?:and )?" if numeral["word"] else r"(?<=\p{Hangul}) (?=\d+[천백만])|(?<=\w)", text, pos=end
        )
        following = link and _NUMERAL.match(text, link.end())
        if not following or bool(following["word"]) != bool(numeral["word"]):
            break
        parts.append(following[0])
        end = following.end()
    return parts, end


def _total(parts: list[tuple[Decimal, bool]]) -> Decimal:
    """A scale multiplies all the smaller terms before it."""
    terms: list[Decimal] = []
    for value, is_scale in parts:
        if is_scale:
            smaller: list[Decimal] = []
            while terms and (terms[-1] < value or not smaller):
                smaller.append(terms.pop())
            value *= sum(smaller)
        terms.append(value)
    return terms[0] if len(terms) == 1 else sum(terms, Decimal(0))


def _value(part: str | Decimal, commas: bool, currency: frozenset[str] | None) -> Decimal | None:
    if isinstance(part, Decimal):
        return part
    spelt = _HAN.get(part, names.small_numbers().get(fold(part)))
    if spelt is not None:
        return Decimal(spelt)
    ambiguous = regex.fullmatch(r"[1-9]\d{0,2}([.,])\d{3}", part)
    if ambiguous:
        point = "," if commas else "."
        if currency and (ambiguous[1] == "," or not currency & _DECIMAL_POINT):
            point = ""  # prices have no three decimals
    else:
        point = "".join(mark for mark in regex.findall(r"[.,]", part)[-1:] if part.count(mark) == 1)
    whole, _, fraction = part.partition(point) if point else (part, "", "")
    if not regex.fullmatch(r"[1-9]\d{0,40}|[1-9]\d{0,2}(?:,\d\d){0,9}(?:[ '.,]\d{3}){1,9}|0?", whole):
        return None
    return Decimal(regex.sub(r"\D", "", whole) + "." + fraction) if regex.fullmatch(r"\d*", fraction) else None


def _name_after(text: str, position: int, table: Mapping[str, T]) -> tuple[int, T | None]:
    gap = _GAP.match(text, position)
    start = gap.end() if gap else position
    for end in range(min(len(text), start + _LONGEST_NAME), start, -1):
        name = text[start:end]
        meant = table.get(fold(name))
        if meant and _CLOSED.match(text, end) and not (len(name) == 1 and name.isupper()):
            return end, meant
    return position, None


def _name_before(text: str, position: int) -> tuple[int, frozenset[str]]:
    end = position - max(len(gap) for gap in ("", " ", "**", " **", "** ") if text.endswith(gap, 0, position))
    for start in range(max(0, end - 4), end):
        meant = names.signs().get(fold(text[start:end]))
        if meant and _CLOSED.match(text, start) and not _TAKEN.match(text, start, position):
            return start, meant
    return position, frozenset()
