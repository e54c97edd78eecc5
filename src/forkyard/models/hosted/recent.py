"""A cache for keys that cannot be hashed, such as a request's tools."""

from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Recent(Generic[Key, Value]):
    """What `make` gave for the latest keys. Comparing them is quick where their parts are the same objects."""

    def __init__(self, make: Callable[[Key], Value]) -> None:
        self._make = make
        self._made = deque[tuple[Key, Value]](maxlen=16)

    def __call__(self, key: Key) -> Value:
        for known, value in self._made:
            if known == key:
                return value
        value = self._make(key)
        self._made.appendleft((key, value))
        return value
