"""Which rows of a table lie on the pages that differ between two states. See sqlite.org/fileformat2.html.

A leaf that is in a table's tree in both states, with the same bytes, holds the same rows, unless a row goes on in an
overflow page that changed. So every changed page must be shown not to be such a page, or nothing is ruled out.
"""

import struct
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache

from forkyard.worlds.database.sqlite.pages import ChangedPages

Range = tuple[int, int]  # of rowids, with both ends

_INTERIOR = (2, 5)  # a page's first byte
_INDEX_LEAF, _TABLE_LEAF = 10, 13
_MAX_PAGES = 2 << 24  # from here on, an overflow page's first byte, which is part of a page number, may be any of those
_MAX_DEPTH = 20


class _Unclear(Exception):
    pass


_UNREADABLE = (_Unclear, IndexError, struct.error)


class _State:
    def __init__(self, base: memoryview, overlay: ChangedPages) -> None:
        self.base, self.overlay = base, overlay
        header = overlay.pages.get(0) or base
        self.page_size = int.from_bytes(header[16:18], "little") << 8  # which also reads 1 as 65,536
        self.usable = self.page_size - header[20]
        self.count = overlay.size // self.page_size

    def page(self, number: int) -> bytes:
        if not 0 < number <= self.count:
            raise _Unclear
        offset = (number - 1) * self.page_size
        return self.overlay.pages.get(offset) or bytes(self.base[offset : offset + self.page_size])

    def families(self, root: int) -> set[frozenset[int]]:
        """A tree's pages, grouped by parent. Only one leaf is read."""
        level = {frozenset([root])}
        found = set(level)
        for _ in range(_MAX_DEPTH):
            if self.page(next(iter(next(iter(level)))))[0] not in _INTERIOR:
                return found
            level = {_children(self.page(number)) for family in level for number in family}
            found |= level
        raise _Unclear

    def rowids(self, leaf: int) -> Iterator[Range]:
        page = self.page(leaf)
        if cells := _cells(page, 8):
            first, last = (_varint(page, _varint(page, cell)[1])[0] for cell in (cells[0], cells[-1]))
            yield _signed(first), _signed(last)

    def overflow(self, number: int) -> Iterator[int]:
        """The pages in which the cells of this one go on."""
        page = self.page(number)
        kind, room = page[0], self.usable - 4
        if kind not in (2, _INDEX_LEAF, _TABLE_LEAF):
            return
        most = self.usable - 35 if kind == _TABLE_LEAF else (self.usable - 12) * 64 // 255 - 23
        least = (self.usable - 12) * 32 // 255 - 23
        for cell in _cells(page, 12 if kind in _INTERIOR else 8):
            size, at = _varint(page, cell + 4 * (kind in _INTERIOR))
            if size > most:
                local = least + (size - least) % room
                local = local if local <= most else least
                at = _varint(page, at)[1] if kind == _TABLE_LEAF else at
                following = _number(page, at + local)
                for _ in range(min(self.count, -((local - size) // room))):
                    yield following
                    following = _number(self.page(following), 0)

    def unused(self) -> Iterator[int]:
        """The pages of the free list, and the pointer maps of `auto_vacuum`."""
        header = self.page(1)
        if _number(header, 52) and self.count * self.page_size < 1 << 30:  # the page of locks would shift one
            yield from range(2, self.count + 1, self.usable // 5 + 1)
        trunk = _number(header, 32)
        for _ in range(self.count):
            if not trunk:
                return
            page = self.page(trunk)
            yield trunk
            yield from struct.unpack_from(f">{_number(page, 4)}I", page, 8)
            trunk = _number(page, 0)


class ChangedTrees:
    """The trees that have these root pages, by name, in both states."""

    def __init__(
        self, base: memoryview, earlier: ChangedPages, later: ChangedPages, roots: dict[str, tuple[int, int]]
    ) -> None:
        self.states = _State(base, earlier), _State(base, later)
        self.suspects: dict[str, list[set[int]]] = {}  # each state's pages that the other's tree lacks as they are
        with suppress(*_UNREADABLE):
            changed = self._changed()
            suspects = {name: self._suspects(pair, changed) for name, pair in roots.items()}
            if self._explains(changed, suspects.values()):
                self.suspects = suspects

    def untouched(self, name: str) -> bool:
        return name in self.suspects and not any(self.suspects[name])

    def ranges(self, name: str) -> list[Range] | None:
        """Outside these, a table with rowids has the same rows. None if that cannot be said of any part."""
        with suppress(KeyError, *_UNREADABLE):
            sides = zip(self.states, self.suspects[name], strict=True)
            leaves = [(state, n) for state, pages in sides for n in pages if state.page(n)[0] not in _INTERIOR]
            if all(state.page(number)[0] == _TABLE_LEAF for state, number in leaves):
                return [found for state, number in leaves for found in state.rowids(number)]
        return None

    def _changed(self) -> set[int]:
        """Of the pages that both states have."""
        was, now = self.states
        if (was.page_size, was.usable) != (now.page_size, now.usable) or max(was.count, now.count) >= _MAX_PAGES:
            raise _Unclear
        numbers = {offset // was.page_size + 1 for state in self.states for offset in state.overlay.pages}
        return {n for n in numbers if n <= min(was.count, now.count) and was.page(n) != now.page(n)}

    def _suspects(self, roots: tuple[int, int], changed: set[int]) -> list[set[int]]:
        was, now = (state.families(root) for state, root in zip(self.states, roots, strict=True))
        left, joined = set[int]().union(*(was - now)), set[int]().union(*(now - was))
        return [
            moved.union(*(changed & family for family in families))
            for moved, families in ((left - joined, was), (joined - left, now))
        ]

    def _explains(self, changed: set[int], suspects: Collection[list[set[int]]]) -> bool:
        """Whether each changed page is, in one of the states, anything but the overflow of a row that is ruled out."""
        trees = (*_INTERIOR, _INDEX_LEAF, _TABLE_LEAF)
        doubtful = {n for n in changed - {1} if not any(state.page(n)[0] in trees for state in self.states)}
        for side, state in enumerate(self.states):
            if doubtful:
                doubtful.difference_update(state.unused())
            if doubtful:
                pages = {number for pair in suspects for number in pair[side]}
                doubtful.difference_update(*map(state.overflow, pages))
        return not doubtful


@lru_cache(maxsize=512)
def _children(page: bytes) -> frozenset[int]:
    if page[0] not in _INTERIOR:
        raise _Unclear
    return frozenset(_number(page, at) for at in (8, *_cells(page, 12)))


def _cells(page: bytes, header: int) -> tuple[int, ...]:
    return struct.unpack_from(f">{int.from_bytes(page[3:5])}H", page, header)


def _number(page: bytes, at: int) -> int:
    return int.from_bytes(page[at : at + 4])


def _varint(page: bytes, start: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for at in range(start, start + 8):
        value = value << 7 | page[at] & 0x7F
        if page[at] < 0x80:
            return value, at + 1
    return value << 8 | page[start + 8], start + 9


def _signed(value: int) -> int:
    return value - (value >> 63 << 64)
