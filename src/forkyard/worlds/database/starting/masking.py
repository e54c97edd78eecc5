"""Masking the named columns, and every copy of their values in the rest of the database."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date
from typing import Any, NamedTuple

from forkyard.core.errors import BadInput
from forkyard.worlds.database.starting import personal
from forkyard.worlds.database.starting.finder import (
    MaskedValue,
    Rarity,
    cell_key,
    fold,
    is_figure,
    is_listed,
    is_only_a_name,
    rarity,
    tokens,
)
from forkyard.worlds.database.starting.masks import FULL_NAME, MIDNIGHT, MOMENT, Masks
from forkyard.worlds.database.starting.parts import parts_of
from forkyard.worlds.database.starting.rewriting import Rewriter, as_text, is_json
from forkyard.worlds.database.starting.workbench import Workbench
from forkyard.worlds.database.tables import Column, column_named

_SAMPLE = 2000  # distinct values of a column that are looked at for personal content


class MaskedColumn(NamedTuple):
    """A column that the user named, or one key of the JSON in it."""

    table: str
    column: str
    values: set[str]  # folded
    dense: bool  # its numbers or dates are so close together that unrelated ones fall among them

    def kinship(self, table: str, column: str) -> int:
        """2 if the other's name points at this column, as customer_id does; 1 if it is named alike; else 0."""
        own, other = personal.name_words(self.column), personal.name_words(column)
        owner = "".join(personal.name_words(self.table)[-1:])
        if any(word == owner or word.rstrip("ys") == owner.removesuffix("ies").rstrip("s") for word in other) and (
            set(own) <= set(other) or (len(other) == 1 and own[-1:] == ["id"])
        ):
            return 2
        kind = personal.kind_by_name(self.table, self.column)
        if kind and kind == personal.kind_by_name(table, column):
            return 1
        return int(bool(own) and own not in (["id"], ["name"]) and set(own) <= set(other))


class Masking:
    """Made before a subset is taken, since the rows that stay may mention those that go."""

    def __init__(self, bench: Workbench, names: Sequence[str]) -> None:
        self.bench = bench
        self.names = {fold(name) for name in bench.object_names()}
        try:
            named = sorted({column_named(bench.tables, name) for name in names})
        except LookupError as error:
            raise BadInput(f"--mask: {error}") from None
        self.named = {column for one in named for column in self._tied(one)}
        self.known: dict[str, MaskedValue] = {}
        self.masks = Masks([])
        self.sources = [source for column in sorted(self.named) for source in self._learn(*column)]
        self.rewriter = Rewriter(self.known, self.masks)
        self.changed: dict[Column, int] = {}
        self.kept: dict[Column, set[str]] = {}
        self.suspects: dict[Column, str] = {}

    def apply(self) -> None:
        for name in self.bench.object_names():
            masked = self.rewriter.text(name, lambda known: known.personal)
            if masked != name:
                raise BadInput(f"--mask: a name in the schema holds a masked value ({masked}, once masked); rename it")
        plans = [(group, self._copies(group)) for group in self._groups()]
        kept = {text for texts in self.kept.values() for text in texts}
        named = {column: self.bench.values(*column) for column in sorted(self.named)}
        with self.bench.rewriting(lambda sql: self.rewriter.sql(sql, self.names, kept)):
            for (table, column), values in named.items():
                self._replace(table, column, [(value, self.rewriter.whole(value)) for value in values])
            for group, copies in plans:
                for table, column in group:
                    self._spread(table, column, copies)

    def replaced(self) -> Iterator[tuple[str, str]]:
        """The texts that were replaced wherever they stood, and their masks."""
        return ((real, mask) for real, mask in self.masks.made.items() if rarity(real) >= Rarity.NUMBER)

    def report(self) -> list[str]:
        """Names and counts, never a value."""
        changed = {column: _values(count) for column, count in self.changed.items()}
        kept = {column: _values(len(texts)) for column, texts in self.kept.items() if texts}
        return [
            *_listing("Masked values were also replaced in:", changed),
            *_listing("Left alone, as too common to be taken for copies of masked values:", kept),
        ]

    def cause(self, error: Exception) -> str:
        """The database's complaint, without the values that it quotes."""
        return self.rewriter.text(str(error).splitlines()[0]).partition(': "')[0]

    def _tied(self, column: Column) -> set[Column]:
        """The column, and all that foreign keys tie to it."""
        keys = self.bench.foreign_keys
        tied = {column}
        ties = [{(key.table, own), (key.parent, other)} for key in keys for own, other in key.pairs]
        while more := {one for tie in ties if tie & tied for one in tie} - tied:
            tied |= more
        return tied

    def _groups(self) -> Iterator[list[Column]]:
        """The other columns. Those that foreign keys tie together are treated alike, so the keys hold."""
        seen = set(self.named)
        for column in self.bench.stored_columns():
            if column not in seen:
                group = self._tied(column)
                seen |= group
                yield sorted(group)

    def _learn(self, table: str, column: str) -> Iterator[MaskedColumn]:
        fields: dict[str, set[str]] = defaultdict(set)
        for key, text in (leaf for value in self.bench.values(table, column) for leaf in _leaves(value)):
            for known in self._forms(text, personal.kind_by_name(table, key or column), in_json=key is not None):
                folded = fold(known.text)
                fields[key or column].add(folded)
                self.known[folded] = max(known, self.known.get(folded, known), key=lambda one: one[1:])
                self.masks.avoid([known.text])
        for field, values in fields.items():
            places = [place for place in map(_place, values) if place is not None]
            dense = bool(places) and max(places) - min(places) + 1 < 10 * len(places)
            yield MaskedColumn(table, field, values, dense)

    def _forms(self, text: str, kind: str | None, in_json: bool) -> Iterator[MaskedValue]:
        """A value, and the parts that stand for it: a day for its midnight, a street, each word for a full name."""
        level = rarity(text)
        words = tokens(text)
        if not words:
            return
        setting = in_json and not kind and text.isalpha() and text.islower()  # {"theme": "sepia"}
        if level > Rarity.PLAIN and (setting or (text.isalpha() and fold(text) in self.names)):
            level = Rarity.PLAIN
        telling = kind not in (None, personal.FREE_TEXT) and len(words) > 1 and not all(map(is_listed, words))
        figures = "@" in text or sum(map(str.isdigit, text)) > 6
        yield MaskedValue(text, level, level == Rarity.RARE and (figures or telling))
        if MIDNIGHT.fullmatch(text.lower()):
            yield MaskedValue(text[:10], Rarity.NUMBER, False)
        parts = parts_of(text, kind)
        for part in parts:
            if part.text != text.casefold():
                self.masks.compose(text, parts)
            if part.phone or part.text != text.casefold():
                yield MaskedValue(part.text, rarity(part.text), rarity(part.text) == Rarity.RARE, part.phone)
        digits = "".join(words)
        if figures and re.fullmatch(r"0+[1-9]\d{6,}", digits) and level == Rarity.RARE:
            yield MaskedValue(digits.lstrip("0"), rarity(digits.lstrip("0")), False)  # as a column of numbers holds it
        if kind == personal.PERSON and level == Rarity.RARE and FULL_NAME.fullmatch(text):
            whole = text.replace(",", "").split()
            halves = [half for word in whole for half in word.split("-") if half]
            for word in dict.fromkeys([*whole, *halves, *(re.sub("['\u2019]", "", half) for half in halves)]):
                rare = rarity(word) == Rarity.RARE and fold(word) not in self.names
                yield MaskedValue(word, Rarity.COMMON if rare else Rarity.PLAIN, False)

    def _copies(self, group: list[Column]) -> set[str]:
        """Which short or common values of these columns are copies, going by the columns' names and other values."""
        values = [value for column in group for value in self.bench.values(*column)]
        leaves = [(key, text) for value in values for key, text in _leaves(value)]
        self.masks.avoid(text for _, text in leaves if len(text) < 12 and not is_figure(text))
        own = {cell_key(text) for key, text in leaves if not key}
        holder = any(self.known[text].rarity == Rarity.RARE for text in own & self.known.keys())
        counter = any(self.bench.tables[t].own_key == c for t, c in group if t in self.bench.tables)
        copies: set[str] = set()
        for source in self.sources:
            shared = own & source.values
            if not shared:
                continue
            share = len(shared) / len(own)
            kinship = max(source.kinship(*column) for column in group)
            likely = {
                Rarity.TRIVIAL: kinship == 2 or (kinship and share >= 0.9),
                Rarity.PLAIN: kinship == 2 or (share >= 0.5 and (kinship or holder)),
                Rarity.COMMON: kinship or holder or (share >= 0.5 and len(shared) > 1),
                Rarity.NUMBER: kinship or holder or (share >= 0.5 and not source.dense and not counter),
                Rarity.RARE: True,
            }
            copies |= {text for text in shared if likely[self.known[text].rarity]}
        if copies:
            self.masks.avoid(own)
        left = {text for text in (own & self.known.keys()) - copies if self.known[text].rarity > Rarity.PLAIN}
        self.kept.update((column, left) for column in group)
        return copies

    def _spread(self, table: str, column: str, copies: set[str]) -> None:
        def is_copy(folded: str, key: str | None) -> bool:
            if key is None:
                return folded in copies
            sources = [one for one in self.sources if folded in one.values]
            level = self.known[folded].rarity
            if level == Rarity.COMMON and (is_only_a_name(folded) or personal.name_words(key)[-1:] == ["name"]):
                return True
            return any(one.kinship("", key) or (level == Rarity.NUMBER and not one.dense) for one in sources)

        pairs = [(value, self.rewriter.value(value, is_copy)) for value in self.bench.values(table, column)]
        changed = [(old, new) for old, new in pairs if old != new]
        if changed:
            self._replace(table, column, changed)
            self.changed[table, column] = len(changed)
        rest = [old for old, _ in pairs if cell_key(as_text(old)) not in copies]
        unmasked = (self.rewriter.without(old) for old in rest[:: 1 + len(rest) // _SAMPLE] if isinstance(old, str))
        kind = personal.kind_by_name(table, column) or personal.kind_by_content(unmasked)
        if rest and kind:
            self.suspects[table, column] = kind

    def _replace(self, table: str, column: str, pairs: list[tuple[Any, Any]]) -> None:
        try:
            self.bench.replace(table, column, pairs)
        except self.bench.failure as error:
            why = "" if (table, column) in self.named else " holds masked values, and"
            raise BadInput(f"--mask: {table}.{column}{why} does not take made-up values: {self.cause(error)}") from None


def find_suspects(bench: Workbench) -> dict[Column, str]:
    """What `Masking.suspects` holds when there is nothing to mask."""
    suspects = {}
    for table, column in bench.stored_columns():
        values = bench.values(table, column, _SAMPLE)
        texts = (value for value in values if isinstance(value, str))
        kind = personal.kind_by_name(table, column) or personal.kind_by_content(texts)
        if values and kind:
            suspects[table, column] = kind
    return suspects


def report_suspects(suspects: dict[Column, str]) -> list[str]:
    return _listing("Not masked, and may be personal (see --mask):", suspects)


def _listing(heading: str, notes: dict[Column, str]) -> list[str]:
    lines = [f"  {table}.{column} ({note})" for (table, column), note in sorted(notes.items())]
    return [heading, *lines] if lines else []


def _values(count: int) -> str:
    return "1 value" if count == 1 else f"{count} values"


def _leaves(value: Any, key: str | None = None) -> Iterator[tuple[str | None, str]]:
    """The texts in a cell, each with the JSON key that it is under."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _leaves(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, key)
    elif isinstance(value, str) and is_json(value):
        yield from _leaves(json.loads(value), key)
    elif value is not None and not isinstance(value, bool):
        yield key, as_text(value).strip()


def _place(text: str) -> int | None:
    """A whole number's value, or a date's number of days. None for any other text."""
    try:
        return date.fromisoformat(text[:10]).toordinal() if MOMENT.fullmatch(text) else int(text)
    except ValueError:
        return None
