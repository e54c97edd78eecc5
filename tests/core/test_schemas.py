import pytest

from forkyard.core.schemas import resolve

ROOT = {"$defs": {"a/b": {"type": "integer"}, "c d": {"anyOf": [{"type": "null"}]}}, "minimum": 1}


@pytest.mark.parametrize(
    ("reference", "found"),
    [
        ("#", ROOT),
        ("#/$defs/a~1b", {"type": "integer"}),
        ("#/$defs/c%20d/anyOf/0", {"type": "null"}),
        ("#/$defs/c%20d/anyOf/1", None),
        ("#/$defs/c%20d/anyOf/first", None),
        ("#/$defs/absent", None),
        ("#/minimum/below", None),
        ("#anchor", None),
        ("other.json#/$defs/a~1b", None),
    ],
)
def test_a_reference_is_followed_within_its_own_schema(reference, found):
    assert resolve(reference, ROOT) == found
