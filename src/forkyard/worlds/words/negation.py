"""Whether English words are directly negated: "was not refunded", but not "there is no approval"."""

import re

_HELPER = r"(?:am|is|are|was|were|has|have|had|do|does|did|can|could|will|would|shall|should|may|might|must)"
_NOT = rf"""(?:
      \b(?:not|never|cannot|neither|nor|no\ longer|unable|impossible) | n't | \b{_HELPER}nt | \b(?:no\ one|nobody)
    | \b(?:yet|fail(?:s|ed)?|refuse[sd]?|declined?) (?=\ to\b) | \bwithout (?=\ (?:being|having)\b)
    | \b(?:nothing|none(?:\ of(?:\ \w+){{1,3}}?)?|(?:no|neither)\ \w+) (?=\ {_HELPER}\b)
)"""
_BETWEEN = rf"""(?:
      {_HELPER} | be|been|being|to|able|going|allowed|eligible|permitted|possible|authori[sz]ed|manage
    | (?:as\ )?yet|in\ fact|ever|even|currently|actually|really
    | fully|completely|properly|successfully|automatically|directly|immediately
)"""
_PARTICIPLE = r"""(?:\w+ed|sent|paid|repaid|made|done|given|taken|found|sold|bought|held|kept|set|put|lost|told|written
    |chosen|shown|withdrawn|frozen|undone|built|met)\b"""
_NEGATING = re.compile(
    rf"""{_NOT} (?:,\ (?:however|unfortunately|sadly),)? (?:\ {_BETWEEN})*?
        (?P<before_nouns_too>\ (?:get|gets|got|gotten|getting|have|has|had|having)(?:\ it)?
            | \ (?!only|simply|merely)\w+ly)?
        (?:\ {_PARTICIPLE}\ n?or)? \ \Z""",
    re.IGNORECASE | re.VERBOSE,
)
_EXISTING = re.compile(rf"\bthere(?:'s)?(?:\ ?(?:{_BETWEEN}|not|never|n't|wo|'t))*\ \Z", re.IGNORECASE | re.VERBOSE)
_NOUN = re.compile(r"\w+(?:[vsw]al|tion|sion|ance|ence|ity)\b", re.IGNORECASE)
_REACH = 100


def negated(text: str, start: int, end: int) -> bool:
    before = re.sub(r"[ \t]+", " ", re.sub(r'[*_`"]', "", text[max(0, start - _REACH) : start]))
    before = re.sub(r"\b(not|never|be|been) ?\n ?(?=[a-z]|\Z)", r"\1 ", before)  # a wrapped line
    words = text[start:end]
    if re.search(rf"(?i)\b{_HELPER}\Z", words) and re.match(r"(?i)[ *_]+(?:not|never)\b", text[end : end + 12]):
        return True
    if re.search(r"(?i)\bno \Z", before) and re.match(rf"(?i)\w+ {_HELPER} ", words):
        return True
    if not (found := _NEGATING.search(before)):
        return False
    if re.match(_PARTICIPLE, words, re.IGNORECASE | re.VERBOSE):
        return True
    return not (found["before_nouns_too"] or _NOUN.match(words) or _EXISTING.search(before))
