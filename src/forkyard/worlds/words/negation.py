"""Whether English words are directly negated: "was not refunded", but not "there is no approval"."""

import re

from forkyard.worlds.words.english import DETERMINER, FUNCTION_WORD, HELPER, PREPOSITION
from forkyard.worlds.words.reading import spans

_NAME = rf"(?:\ (?!{FUNCTION_WORD})[\w$\#'\-]+){{1,3}}"
_THING = rf"{_NAME} (?:\ (?:{PREPOSITION}|n?or) (?:\ {DETERMINER})? {_NAME}){{0,2}}"
_OBJECT = rf"(?:\ (?:it|them|you|this|that) | (?:\ {DETERMINER})? {_THING})"
_NOT = rf"""(?:
      \b(?:not|never|cannot|neither|nor|no\ longer|unable|impossible) | n't | \b{HELPER}nt | \b(?:no\ one|nobody)
    | \b(?:yet|fail(?:s|ed)?|refuse[sd]?|declined?) (?=\ to\b) | \bwithout (?=\ (?:being|having)\b)
    | (?<!with\ ) (?<!\bha[sd]\ ) (?<!have\ ) (?<!\bat\ ) \b(?:
          nothing | none | (?:no|neither|not\ (?:one|a\ single)) (?!\ (?:problem|worries|doubt|\d)) {_THING}
      ) (?:\ {PREPOSITION} {_OBJECT})? (?=\ {HELPER}\b)
)"""
_BETWEEN = rf"""(?:
      {HELPER} | be|been|being|to|able|going|allowed|eligible|permitted|possible|authori[sz]ed|manage
    | (?:as\ )?yet|in\ fact|ever|even|currently|actually|really|now|already|still|also|therefore|however
    | at\ (?:all|present|this\ (?:time|point))
    | fully|completely|properly|successfully|automatically|directly|immediately
)"""
_ASIDE = r"(?:,(?!\ (?:but|and|so|it)\b) (?:\ [\w']+){1,4}, | \ \([\w' ]+\))"
_PARTICIPLE = r"""(?:\w+ed|sent|paid|repaid|made|done|given|taken|found|sold|bought|held|kept|set|put|lost|told|written
    |chosen|shown|withdrawn|frozen|undone|built|met)\b"""
_VERB = rf"\ (?!{FUNCTION_WORD}|only\b|just\b)\w+"
_NEGATING = re.compile(
    rf"""{_NOT} (?:\ {_BETWEEN}|{_ASIDE})*? (?:
          (?P<before_nouns_too>\ (?:get|gets|got|gotten|getting|have|has|had|having) {_OBJECT}??
            | \ (?!only|simply|merely)\w+ly)??
          (?: (?P<listed>(?:{_VERB},)+) | (?:{_VERB},)* {_VERB},?\ n?or (?:\ be)? )??
        | (?P<with_object>{_VERB} {_OBJECT},?\ n?or)
    ) \ \Z""",
    re.IGNORECASE | re.VERBOSE,
)
_LIST_GOES_ON = re.compile(r"(?i)(?:, \w+)*,? n?or ")
_ITS_OBJECT = re.compile(rf"(?i) (?:it|them|you|{DETERMINER})\b")
_EXISTING = re.compile(rf"\bthere(?:'s)?(?:\ ?(?:{_BETWEEN}|not|never|n't|wo|'t))*\ \Z", re.IGNORECASE | re.VERBOSE)
_NOUN = re.compile(r"\w+(?:[vsw]al|tion|sion|ance|ence|ity)\b", re.IGNORECASE)
_REACH = 100

_DENIAL = re.compile(
    rf"(?i)(?P<subject>.*?)(?:\b(?P<helper>{HELPER}) )?\bnot (?:be |been )?(?P<rest>(?!only |just )\w.*)", re.DOTALL
)
_SUBJECT_TO_VERB = re.compile(rf"(?:\ {_BETWEEN})* \ (?:not|never) (?:\ {_BETWEEN})* \ ", re.IGNORECASE | re.VERBOSE)
_ABILITY = r"can|could|(?:un)?able|(?:im)?possible|allowed|permitted|eligible"
# "Has not been refunded" does not say that it cannot be, or that it will not be.
_MODALS = {"can": _ABILITY, "could": _ABILITY} | {
    word: word for word in "will would shall should may might must".split()
}


def negation(text: str, start: int, end: int) -> str:
    """The words that negate this place in the text, if any do."""
    before = re.sub(r"[ \t]+", " ", re.sub(r'[*_`"]', "", text[max(0, start - _REACH) : start]))
    before = re.sub(r"\b(not|never|be|been) ?\n ?(?=[a-z]|\Z)", r"\1 ", before)  # a wrapped line
    words, after = text[start:end], text[end : end + _REACH]
    if re.search(rf"(?i)\b{HELPER}\Z", words) and re.match(r"(?i)[ *_]+(?:not|never)\b", after):
        return "not"
    if re.search(r"(?i)\bno \Z", before) and re.match(rf"(?i)\w+ {HELPER} ", words):
        return "no"
    found = _NEGATING.search(before)
    if not found or (found["listed"] and not _LIST_GOES_ON.match(after)):
        return ""
    if "," in found[0] and re.search(r"(?i)\bif\b[^,.;]*\Z", before[: found.start()]):
        return ""  # the comma ends the condition
    participle = re.match(_PARTICIPLE, words, re.IGNORECASE | re.VERBOSE)
    noun = (
        found["before_nouns_too"]
        or (found["with_object"] and not _ITS_OBJECT.search(f"{words}{after}", 0, len(words) + 7))
        or _NOUN.match(words)
        or _EXISTING.search(before)
    )
    return " ".join([*before[: found.start()].split()[-1:], found[0]]) if participle or not noun else ""


def uncontracted(text: str) -> str:
    text = re.sub(r"(?i)\bcan(?:not|'t)\b", "can not", text)
    return re.sub(r"(?i)n't\b", " not", re.sub(r"(?i)\bwon't\b", "will not", text))


def denies(text: str, fact: str) -> bool:
    """Whether the fact is a negation, such as "not refunded", that the text makes in any words. Neither has "n't"."""
    denial = _DENIAL.fullmatch(fact)
    if not denial:
        return False
    modal = _MODALS.get((denial["helper"] or "").lower(), r"\w+")
    subjects = [end for _, _, end in spans(text, denial["subject"])] if denial["subject"].strip() else None
    return any(
        re.search(rf"(?i)\b(?:{modal})\b", negation(read, start, end))
        and (subjects is None or any(_SUBJECT_TO_VERB.fullmatch(read, subject, start) for subject in subjects))
        for read, start, end in spans(text, denial["rest"])
    )
