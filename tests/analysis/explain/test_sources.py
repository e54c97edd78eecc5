import pytest

from forkyard.analysis.explain.sources import SeenText
from forkyard.core.explanations import ValueSource


@pytest.mark.parametrize(
    ("value", "text", "has"),
    [
        ("in", "an integer", False),
        ("IN", "an INTEGER", False),
        ("in", "In or out", True),
        ("2024-05-01", "2024-05-01T09:00", True),
    ],
)
def test_a_value_is_seen_only_as_a_whole_word(value, text, has):
    assert SeenText(ValueSource(place="instructions"), text).has(value, "status") == has
