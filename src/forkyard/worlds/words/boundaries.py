"""Cutting text into pieces, and finding where a fact may not begin or end because a word or a code goes on."""

import unicodedata
from collections.abc import Iterator

import regex
from icu4py.breakers import WordBreaker

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_JOINING = r"\p{Hangul}\p{Arabic}\p{Hebrew}"  # these have spaces, but write particles as part of the word
LETTER = rf"[[\p{{L}}\p{{M}}]--[{_UNSPACED}{_JOINING}]]"
ALPHANUMERIC = rf"[{LETTER}\d]"


def pattern(source: str) -> regex.Pattern[str]:
    return regex.compile(source, regex.VERSION1 | regex.VERBOSE)


_PLUSES = pattern(rf"(?<={LETTER})(?:\+\+|\#)(?!\d)")
# A word or code; a character of the scripts above; a symbol; the ++ of C++.
PIECE = pattern(
    rf"{ALPHANUMERIC}+ (?:(?<=\d)[.:]\d{ALPHANUMERIC}*)* | \p{{L}}\p{{M}}* | [\p{{Sc}}%] | {_PLUSES.pattern}"
)
_UNSEEN = pattern(r"[\p{Cf}\p{Variation_Selector}\u0640\u064b-\u0652]")
_SAME = str.maketrans("\u2019\u02bc\u2212\u2010\u2012\u066b\u066c\u066a", "''---.,%")

_RANGE = pattern(
    rf"""(?<!{ALPHANUMERIC}[-/_]?|[\d.,]) (?P<low>(?:[1-9]\d{{0,5}}|0)(?:[.,]\d{{1,3}})*) (?P<dash>-)
        (?P<high>[1-9]\d{{0,2}}(?:[.,]\d{{1,3}})*|[1-9]\d{{1,3}}00|0[.,]\d{{1,3}}) (?![-/_.,]?\d)
        (?: (?=\**[ ]?[\p{{L}}\p{{Sc}}%]) | (?<=\p{{Sc}}[\d.,\-]+) )  # of something: alone, 12-25 could be a date"""
)
_JOINT = pattern(
    rf"""(?<={ALPHANUMERIC}) (?:
          _ | -(?=\d) | (?<=\d)-(?!\p{{L}}\p{{Ll}})                # order_7, RF-12 and 12-B, but not 30-day
        | -(?={LETTER}+\d) | (?<=\p{{Lu}}{{2}})-(?=\p{{Lu}}+\b)   # seat-A7, PRJ-BIRCH
        | (?<=\b(?i:non|un))-
        | (?<=\d|\b\p{{Lu}}+)[/\u2044](?=\d)                      # 1/15, INV/7
        | (?<=[nN])'(?=[tT]\b) | (?<=\bO)'
    ) (?={ALPHANUMERIC})"""
)
_ADDRESS = pattern(r"(?a)(?<![\w.+\-])[\w.+\-]++@[\w\-]+(?:\.[\w\-]+)+")

_RUN = pattern(rf"[[{_UNSPACED}]&&[\p{{L}}\p{{M}}]]+")
# The dictionary takes these as part of the word before: an ending in kana, or a suffix such as "city" or "amount".
_ENDING = pattern(r"(?<=[\p{Han}\p{Katakana}ー])(?=\p{Hiragana})")
_SUFFIXES = "市省县縣区區都府県町村駅站店额額费費料金单單号號日済中后後前时時了的"
_JOINED = pattern(rf"[[{_JOINING}]&&\p{{L}}]+")
_PREFIXES = pattern(r"[وف]?(?:[بك]?ال|لل|[بلك])?|ו?ש?[הבלמכ]?")
_PARTICLES = pattern(
    r"""(?:으로|에서|에게|께서?|한테|부터|까지|보다|처럼|마다|밖에|라[고는서]
        |[은는이가을를의에와과도만로나랑요야며고들님씨시])*+
      | (?:처리|완료|들|님)?
        (?:[하해했합할한함되돼됐됩될된됨받입였예]|드[리립렸려릴린]|이[었에다므니신]|인[데가지]).*+ | 인"""
)


def normalise(text: str) -> str:
    """One spelling for each character, and ASCII digits. Letter case is kept, since it tells codes from words."""
    if text.isascii():
        return text
    text = regex.sub(r"(?<![\uff10-\uff19])[\uff0c\uff1a]", r"\g<0> ", text)  # a Chinese comma or colon holds its space
    text = regex.sub(r"(?<=\d)\u2013(?=\d)|(?<!\S)\u2013(?=\p{Sc}?\d)", "-", text)
    text = _UNSEEN.sub("", unicodedata.normalize("NFKC", text)).translate(_SAME)
    return regex.sub(r"(?![0-9])\d", lambda digit: str(int(digit[0])), text)


def fold(text: str) -> str:
    return text.casefold().replace("i\u0307", "i").replace("\u0131", "i")


def inside_codes(text: str) -> Iterator[int]:
    dashes = {found.start("dash") for found in _RANGE.finditer(text) if _size(found["low"]) < _size(found["high"])}
    for joint in _JOINT.finditer(text):
        if joint.start() not in dashes:
            yield from joint.span()
    for address in _ADDRESS.finditer(text):
        yield from range(address.start() + 1, address.end())
    yield from (pluses.start() for pluses in _PLUSES.finditer(text))


def _size(number: str) -> float:
    return float(regex.sub(r"[.,](?=\d{3})", "", number).replace(",", ".").partition(".")[0])


def inside_words(text: str) -> Iterator[int]:
    """For the scripts whose pieces are single characters."""
    for run in _RUN.finditer(text):
        position = run.start()
        for word in WordBreaker(run[0], "und"):
            for cut in range(1, len(word)):
                if not (_ENDING.match(word, cut) or (word[cut:] in _SUFFIXES and position + cut - run.start() > 1)):
                    yield position + cut
            position += len(word)
    for run in _JOINED.finditer(text):
        for cut in range(run.start() + 1, run.end()):
            if not (_PREFIXES.fullmatch(text, run.start(), cut) or _PARTICLES.fullmatch(text, cut, run.end())):
                yield cut
