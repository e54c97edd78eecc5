"""What currencies, units, large numbers and months are called, from ICU's locale data. All keys are case-folded."""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from decimal import Decimal
from functools import cache

from icu4py.messageformat import MessageFormat

from forkyard.worlds.words.boundaries import fold, normalise

_LATIN = "en de fr es it pt nl pl sv id vi".split()
_LANGUAGES = [*_LATIN, *"ru uk ar hi th zh zh_Hant ja ko".split()]
_SHORT_MONTHS = "en en_GB de fr ru th".split()  # others have "set" and "ago"
CURRENCIES = frozenset(
    """USD EUR GBP JPY CNY KRW INR CHF CAD AUD NZD SGD HKD TWD BRL MXN ARS CLP COP SEK NOK DKK PLN CZK HUF RON RUB UAH
    TRY ILS AED SAR EGP KWD ZAR NGN KES THB VND IDR MYR PHP PKR BDT""".split()
)
_UNITS = """percent permille second minute hour day week month year milligram gram kilogram ounce pound millimeter
    centimeter meter kilometer inch foot mile milliliter liter gallon kilobyte megabyte gigabyte terabyte celsius
    fahrenheit kilowatt kilowatt-hour kilometer-per-hour mile-per-hour""".split()
# Locale data has only formal names, such as "US dollars". The unit "$" is a dollar of no named country.
_SIGNS = {
    "USD $": "$",
    "USD": "u$s",
    "CAD": "c$",
    "AUD": "au$",
    "SGD": "s$",
    "INR PKR": "rs rs.",
    "CHF": "fr. sfr.",
    "CNY": "rmb 人民币",
    "SEK NOK DKK": "kr.",
    "percent": "百分之",
}
_EVERYDAY = {
    "USD $": "dollar dollars bucks dólar dólares dollari доллар доллара долларов ドル 美金 달러 ดอลลาร์ دولار डॉलर",
    "GBP": "pound pounds quid pfund livres libras ポンド 파운드",
    "JPY": "yen 円 엔",
    "CNY": "yuan 块 块钱 塊 위안",
    "CNY TWD HKD": "元",
    "KRW": "won 원 ウォン",
    "INR PKR": "rupee rupees रुपये रुपए रुपया",
    "CHF": "franc francs franken",
    "BRL": "reais",
    "MXN ARS CLP COP PHP": "peso pesos",
    "SEK NOK DKK": "kronor kroner",
    "PLN": "zloty złote złotych",
    "RUB": "ruble rubles rouble roubles рубль рубля рублей руб",
    "UAH": "гривня гривні гривень грн",
    "TRY": "lira tl",
    "THB": "baht บาท",
    "VND": "dong đồng đ",
    "IDR": "rupiah",
    "SAR": "riyal riyals ريال",
    "AED": "dirham dirhams درهم",
    "cent": "cent cents ¢ pence centimes centavos céntimos",
    "penny": "pence",
    "times": "x ×",
    "percent": "pct 퍼센트",
    "kilogram": "kilo kilos kgs 公斤",
    "pound": "lbs",
    "hour": "hrs",
    "minute": "mins",
    "day": "tagen 日間",
    "month": "monaten ヶ月 カ月",
    "year": "jahren",
}
_ORDINARY = {"in", "an", "try", "cop", "ron", "d", "k", "r", "s", "w", "y", "mi", "seconde", "secondo"}
_HAN_SCALES = {"十십": 1, "百백": 2, "千천": 3, "万萬만": 4, "亿億억": 8, "兆조": 12}


def _written(language: str, style: str, *values: int | date) -> Iterator[str]:
    message = MessageFormat(f"{{n,{style}}}", f"{language}@numbers=latn;calendar=gregorian")
    return (fold(normalise(message.format({"n": value}))) for value in values)


def _names(language: str, skeleton: str) -> set[str]:
    """The words beside a number, in each of their plural forms."""
    written = _written(language, f"number,::{skeleton} precision-integer", 1, 2, 5)
    return {re.sub(r"\d", "", text).strip() for text in written if re.search(r"\d", text)}


def _table(given: dict[str, str], found: list[tuple[str, set[str]]]) -> dict[str, frozenset[str]]:
    table = defaultdict[str, frozenset[str]](frozenset)
    for unit, names in found:
        for name in names - _ORDINARY:
            table[name] |= {unit}
    for units, spelt in given.items():
        for name in fold(normalise(spelt)).split():
            table[name] |= set(units.split())
    return dict(table)


@cache
def signs() -> dict[str, frozenset[str]]:
    """What may stand before a number, and the units that it can mean."""
    found = [("percent", {"%"})]
    for code in CURRENCIES:
        narrow = _names("en", f"currency/{code} unit-width-narrow") - {"$", "£"}
        found.append((code, {code.casefold(), *narrow, *_names("en_001", f"currency/{code}")}))
        found.append((code, _names("en", f"currency/{code}")))
    return _table(_SIGNS, found)


@cache
def units() -> dict[str, frozenset[str]]:
    """What may stand after a number."""
    found = [(unit, {sign}) for sign, meant in signs().items() for unit in meant]
    for language in _LANGUAGES:
        found += [(code, _names(language, f"currency/{code} unit-width-full-name")) for code in CURRENCIES]
        found += [(unit, _names(language, f"unit/{unit} unit-width-full-name")) for unit in _UNITS]
        if language not in _LATIN[1:]:  # their abbreviations are too often English words
            found += [(unit, _names(language, f"unit/{unit}")) for unit in _UNITS]
    found += [(unit, _names("en", f"unit/{unit} unit-width-narrow") - {"m", "'", '"'}) for unit in _UNITS]
    found += [(unit, _names("en_GB", f"unit/{unit} unit-width-full-name")) for unit in _UNITS]
    return _table(_EVERYDAY, found)


@cache
def scales() -> dict[str, Decimal]:
    """Words that multiply the number before them."""
    powers = {"hundred": 2, "lakh": 5, "lakhs": 5, "crore": 7, "crores": 7, "bn": 9, "trillion": 12}
    powers |= {character: power for characters, power in _HAN_SCALES.items() for character in characters}
    table = {name: Decimal(10**power) for name, power in powers.items()}
    values = [digit * 10**power for power in range(3, 10) for digit in (1, 2, 5)]
    for language in _LANGUAGES:
        for width in ("long", "short"):
            for value, text in zip(values, _written(language, f"number,::compact-{width}", *values), strict=True):
                found = re.fullmatch(r"(\d+) ?(\D{3,}?)\.?", text)
                if found and (width == "long" or value >= 10**6):
                    table[found[2]] = Decimal(value // int(found[1]))
    return table | {"тыс": Decimal(1000)}


@cache
def small_numbers() -> dict[str, int]:
    """English words for the numbers below 100."""
    words = dict(zip(_written("en", "spellout", *range(100)), range(100), strict=True))
    return {"a": 1} | words | {word.replace("-", " "): value for word, value in words.items()}


@cache
def months() -> dict[str, int]:
    days = [date(2000, month, 15) for month in range(1, 13)]
    styles = [(language, "MMMM") for language in _LANGUAGES] + [(language, "MMM") for language in _SHORT_MONTHS]
    return {
        name: month
        for language, style in styles
        for month, name in enumerate(_written(language, f"date,{style}", *days), 1)
        if not re.search(r"\d", name)
    }
