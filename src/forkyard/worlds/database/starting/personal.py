"""Telling from a column's name or content that it is about a person."""

import re
from collections.abc import Iterable
from functools import lru_cache

PERSON, PHONE, ADDRESS, FREE_TEXT = "names", "phone numbers", "addresses", "free text"
_PEOPLE = (
    "customer|client|user|employee|staff|person|people|member|patient|student|guest|contact|owner|author|buyer|"
    "passenger|driver|account|profile|subscriber|recipient|sender|holder|cardholder|lead|manager|tenant|applicant"
)
# Matched against the words of a name, each with a space before and after it.
_BY_NAME = {
    "email addresses": "e ?mails?|emailaddress|mails?",
    PHONE: "(tele|cell|home|work)?phones?|phonenumber|tel|mobile|fax|msisdn",
    "network addresses": "ip|ipaddress|mac address",
    PERSON: "(first|last|middle|full|given|family|sur|fore|nick|maiden|display|user|legal|real|billing|shipping|f|l"
    f"|{_PEOPLE}) ?names?",
    "postal codes": "zip|zipcode|post(al)? ?code",
    ADDRESS: "address|addr|street",
    "places": "lat|latitude|lon|lng|longitude",
    "dates of birth": "birth|birthday|birthdate|dateofbirth|dob|born",
    "identity numbers": "ssn|passport|social security|(national|tax) (id|number)|licen[cs]e (number|no|plate)",
    "payment details": "iban|cvv|cvc|pan|credit ?card|(card|account|routing) (number|no)",
    "credentials": "password|passwd|pwd|secret|token|api ?key",
    "private details": "salary|gender|sex|religion|ethnicity|diagnosis",
    FREE_TEXT: "notes?|comments?|remarks?|bio|message|body",
}
_BY_CONTENT = {
    "email addresses": r"\w@[\w-]+\.[^\W\d]{2}",
    PHONE: r"(?<![\w+])\+\d(?:[ ().-]{0,2}\d){7,14}\b|(?<![\w.-])\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}\b",
    "identity numbers": r"(?<![\w-])\d{3}-\d\d-\d{4}(?![\w-])",
    "payment details": r"\b[A-Z]{2}\d\d ?[A-Z\d]{4}(?: ?\d{4}){2,6}"
    r"|(?<![\w.-])[3-6]\d{3}(?:[ -]?\d{4}){3}(?![\w-])",
    "network addresses": r"(?<![\w.])(?:\d{1,3}\.){3}\d{1,3}(?!\.?\w)",
}
_CONTENT = {kind: re.compile(pattern) for kind, pattern in _BY_CONTENT.items()}


def name_words(name: str) -> list[str]:
    """The words of a name in snake_case or CamelCase."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name).lower())


@lru_cache(4096)
def kind_by_name(table: str, column: str) -> str | None:
    words = name_words(column)
    if words == ["name"]:
        return PERSON if re.search(f"({_PEOPLE})s?$", "".join(name_words(table))) else None
    spaced = f" {' '.join(words)} "
    if re.search(r"^ (is|has) | (at|count|type|verified|enabled) $|(?<! tax)(?<! national) id $", spaced):
        return None
    return next((kind for kind, pattern in _BY_NAME.items() if re.search(f" ({pattern}) ", spaced)), None)


def kind_by_content(texts: Iterable[str]) -> str | None:
    return next((kind for text in texts for kind, pattern in _CONTENT.items() if pattern.search(text)), None)
