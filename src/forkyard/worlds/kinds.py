"""What a kind of world says about itself, for code that has only a world's name."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path

from forkyard.core.protocols import World

GROUP = "forkyard.worlds"
Opener = Callable[[Path, Mapping[str, str]], AbstractAsyncContextManager[World]]


@dataclass(frozen=True)
class KindTraits:
    """As a decorator, it attaches itself to the function that opens the kind."""

    takes_path: bool = True  # otherwise what follows `KIND:` is a name, which is stored as it was given
    power_label: str | None = None  # if its benchmark publishes (c/n)^k as pass^k, what reports call that figure

    def __call__(self, opener: Opener) -> Opener:
        return _Described(opener, self)


@dataclass(frozen=True)
class _Described:
    opener: Opener
    traits: KindTraits

    def __call__(self, path: Path, options: Mapping[str, str]) -> AbstractAsyncContextManager[World]:
        return self.opener(path, options)


def kind_traits(name: str) -> KindTraits:
    """Those of the kind in `KIND:PATH`. Any other name, or a kind that is not installed, has the defaults."""
    kind, colon, _ = name.partition(":")
    for entry in entry_points(group=GROUP, name=kind) if colon else ():
        opener = entry.load()
        if isinstance(opener, _Described):
            return opener.traits
    return KindTraits()
