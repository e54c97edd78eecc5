"""Following the keys that a world makes up, from recorded calls into a replay in which they come out otherwise."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from forkyard.core.episodes import Exchange
from forkyard.core.messages import ToolCall
from forkyard.core.rows import sample
from forkyard.core.schemas import parse_json
from forkyard.transcripts.messages import unwrapped

NAMES_A_KEY = re.compile(r"((^|_)(id|key|number|no|ref)|I[dD])s?$")
_WORD = r"[\w-]+"
Leaves = Iterator[tuple[str, str, Any]]


def data_in(text: str) -> Any:
    """From JSON or from what Python's `str` makes of it. Other text stays as it is."""
    text = text.strip()
    with suppress(ValueError):
        value = unwrapped(parse_json(text))
        return data_in(value) if isinstance(value, str) else value
    if text.startswith(("{", "[")):
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.literal_eval(text)
    return text


def leaves(value: Any, path: str = "", name: str = "") -> Leaves:
    """Each plain value in it, with its path and the name of the field that holds it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, f"{path}.{key}" if path else str(key), str(key))
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from leaves(item, f"{path}[{index}]", name)
    else:
        yield path, name, value


def new_keys(exchanges: Iterable[Exchange]) -> Iterator[set[str]]:
    """For each, the values in its result that are named like keys and are new, so that it may have made them."""
    met: set[str] = set()
    for one in exchanges:
        if isinstance(one.action, ToolCall):
            met.update(str(value) for _, _, value in leaves(one.action.arguments))
        found = [] if one.observation.rejected else list(leaves(data_in(one.observation.text)))
        yield {
            str(value) for path, name, value in found if NAMES_A_KEY.search(name) and "[" not in path and value
        } - met
        met.update(str(value) for _, _, value in found)


class KeyMap:
    """The keys that one recording's calls made, each with its value in the replay."""

    def __init__(self) -> None:
        self.renamed: dict[str, Any] = {}
        self._older: set[tuple[str, str]] = set()  # fields and values that the recording had before any such key

    def learn(self, then: Exchange, now: Exchange) -> None:
        """`now` is what came of the call that stands for `then`."""
        if not isinstance(then.action, ToolCall):
            return
        self._note(then.action.arguments)
        if not (then.observation.rejected or now.observation.rejected):
            self.renamed |= _row_keys(then, now) if then.changes or now.changes else self._result_keys(then, now)
        if not then.changes:
            self._note(data_in(then.observation.text))

    def applied(self, value: Any, name: str) -> Any:
        """To an argument. A key as short as 12 could be an amount too, so it must be named like a key."""
        if isinstance(value, dict):
            return {key: self.applied(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self.applied(item, name) for item in value]
        if not self.is_key(value, name):
            return self._in_text(value) if isinstance(value, str) else value
        new = self.renamed[str(value)]
        return str(new) if isinstance(value, str) else new

    def is_key(self, value: Any, name: str) -> bool:
        text = str(value)
        if text not in self.renamed or type(value) not in (int, str) or (name, text) in self._older:
            return False
        return not _is_short(text) or bool(NAMES_A_KEY.search(name))

    def holds_key(self, value: Any, name: str) -> bool:
        words = re.findall(_WORD, value) if isinstance(value, str) else []
        return self.is_key(value, name) or any(word in self.renamed and not _is_short(word) for word in words)

    def _in_text(self, text: str) -> str:
        return re.sub(_WORD, lambda w: w[0] if _is_short(w[0]) else str(self.renamed.get(w[0], w[0])), text)

    def _note(self, data: Any) -> None:
        self._older.update((name, str(value)) for _, name, value in leaves(data) if str(value) not in self.renamed)

    def _result_keys(self, then: Exchange, now: Exchange) -> dict[str, Any]:
        """Where a world reports no rows: a field named like a key, whose value neither recording has met before."""
        if then.observation.text == now.observation.text:
            return {}
        known = {value for _, value in self._older}
        new = {path: value for path, _, value in leaves(data_in(now.observation.text))}
        return {
            str(old): new[path]
            for path, name, old in leaves(data_in(then.observation.text))
            if NAMES_A_KEY.search(name) and "[" not in path and old and new.get(path) and str(old) not in known
        }


def _is_short(key: str) -> bool:
    return len(key) <= 3 or key.isdecimal()


def _row_keys(then: Exchange, now: Exchange) -> dict[str, Any]:
    found: dict[str, Any] = {}
    sides = sample(then.changes), sample(now.changes)
    for table in dict.fromkeys(change.table for change in reversed(sides[0])):
        made = ([c for c in side if c.table == table and not c.before and c.after] for side in sides)
        for old, new in zip(*made, strict=False):
            assert old.after and new.after
            found |= {str(old.after[column]): new.after[column] for column in old.made if column in new.made}
            if old.new_key and new.new_key and not old.new_key.given:
                found[str(old.new_key.value)] = new.new_key.value
    return found
