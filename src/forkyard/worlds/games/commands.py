"""The one tool of a game, and how its English commands divide into fixed words and values."""

import re
from string import ascii_lowercase

from forkyard.core.messages import ToolSpec

ACT = ToolSpec(
    name="act",
    description="Give the game one command, and read what happens.",
    parameters={
        "type": "object",
        "properties": {"command": {"type": "string"}},
        "required": ["command"],
        "additionalProperties": False,
    },
)
_LINKS = re.compile(r"to|from|in|into|inside|on|onto|with|at|under|for|off|up|around|near|and|then|again|the|\W")
_LONGEST = 16  # words of a command


def split_command(text: str) -> tuple[str, dict[str, str]]:
    """`take mug 1 from shelf 2` is the form `take {a} from {b}`, with a value for each letter.

    A value runs from a verb or preposition to the next, or to a number.
    """
    parts: list[str] = []
    values: dict[str, str] = {}
    open_slot = None
    for word in re.findall(r"\w[\w'-]*|[^\w\s{}]", text)[:_LONGEST]:
        if not parts or _LINKS.fullmatch(word):
            parts.append(word)
            open_slot = None
        elif open_slot:
            values[open_slot] += f" {word}"
            if word.isdecimal():
                open_slot = None
        else:
            open_slot = ascii_lowercase[len(values)]
            values[open_slot] = word
            parts.append(f"{{{open_slot}}}")
    return " ".join(parts), values
