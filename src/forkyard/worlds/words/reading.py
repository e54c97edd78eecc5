"""A text as the words, amounts and moments that can be read in it, and the search for one such text in another."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import product

from forkyard.worlds.words.amounts import Amount, amounts
from forkyard.worlds.words.boundaries import PIECE, fold, inside_codes, inside_words, normalise
from forkyard.worlds.words.moments import Moment, moments

Item = str | Amount | Moment
_SHORT = 500  # characters


class Reading:
    """Items overlap: "50 euros" is two words and also one amount."""

    def __init__(self, text: str, numbers: bool) -> None:
        self.text = text = normalise(text)
        self.items: dict[int, list[tuple[int, Item]]] = defaultdict(list)  # by start, each with its end
        for piece in PIECE.finditer(text):
            self.items[piece.start()].append((piece.end(), fold(piece[0])))
        self.uncut = set(inside_codes(text))  # where a fact may neither begin nor end
        if numbers:
            self._add_moments()
            self._add_amounts()
        self.uncut.update(inside_words(text))
        self.starts = sorted(self.items)
        self.index: dict[object, list[int]] = defaultdict(list)
        for start, items in self.items.items():
            for key in {key for _, item in items for key in _keys(item)}:
                self.index[key].append(start)

    def _add_moments(self) -> None:
        for (start, end), (first, last), moment in moments(self.text):
            self.items[start].append((end, moment))
            self.uncut.update(n for n in range(first + 1, last) if self.text[n - 1].isdigit() or self.text[n].isdigit())

    def _add_amounts(self) -> None:
        for (start, end), (first, last), amount in amounts(self.text):
            if amount and self.uncut.isdisjoint((start, first, last)):
                self.items[start].append((end, amount))
            self.uncut.update(range(first + 1, last))
            if amount and amount.value < 0:
                self.uncut.update(range(start + 1, last))

    def after(self, position: int) -> list[tuple[int, Item]]:
        """What can be read next, past any spaces and punctuation."""
        index = bisect_left(self.starts, position)
        return self.items[self.starts[index]] if index < len(self.starts) else []


def _keys(item: Item) -> tuple[object, ...]:
    """An item shares one of these with any that states it."""
    if isinstance(item, Amount):
        return item.value, item.written
    return (item,) if isinstance(item, str) else (Moment,)


_read_short, _read_long = lru_cache(maxsize=1024)(Reading), lru_cache(maxsize=16)(Reading)


def _read(text: str, numbers: bool) -> Reading:
    return (_read_short if len(text) <= _SHORT else _read_long)(text, numbers)


def spans(text: str, fact: str) -> Iterator[tuple[str, int, int]]:
    """Each place where the fact stands whole, with the normalised text that it is a place in."""
    wanted = _read(fact, True)
    numbers = any(not isinstance(item, str) or item.isdigit() for items in wanted.items.values() for _, item in items)
    first = [item for _, item in _choices(wanted, 0)]
    if all(isinstance(item, str) and item not in fold(normalise(text)) for item in first):
        return
    have = _read(text, numbers)
    for start in {start for item in first for key in _keys(item) for start in have.index.get(key, ())}:
        yield from ((have.text, start, end) for end in _ends(have, start, wanted))


def _ends(text: Reading, start: int, fact: Reading) -> Iterator[int]:
    starts_inside = start in text.uncut and fact.starts[0] not in fact.uncut  # the fact .22LR does so itself
    paths = {(0, start)}  # how far the fact and the text have been read
    while paths:
        done, position = paths.pop()
        for (fact_end, want), (end, item) in product(_choices(fact, done), text.after(position)):
            if isinstance(want, str):
                cut = (not done and starts_inside) or (not fact.after(fact_end) and end in text.uncut)
                fits = want == item and not cut
            else:
                fits = want.stated_by(item)
            if fits and fact.after(fact_end):
                paths.add((fact_end, end))
            elif fits:
                yield end


def _choices(fact: Reading, position: int) -> list[tuple[int, Item]]:
    """Pieces in a row could be anything, as "49, 90" is, so an amount with marks in it is sought only by its value."""
    items = fact.after(position)
    by_value: list[tuple[int, Item]] = [
        (end, item)
        for end, item in items
        if isinstance(item, Amount)
        and (item.unit or not item.written.isalnum())
        and any(map(str.isdigit, item.written))
    ]
    return by_value or items
