"""Markdown and JSON are set out for reading, and lose nothing."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markupsafe import Markup

from forkyard.viewer.json_tree import json_tree
from forkyard.viewer.prose import markdown

WORDS = st.text('ab<>&"{},:', max_size=40)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS, lambda v: st.lists(v) | st.dictionaries(WORDS, v), max_leaves=12
)


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script> <b>bold</b>",
        "![a](http://example.com/a.png) [b](javascript:alert(1)) <http://example.com>",
        "[c]: http://example.com",
        r"C:\_x &amp; &#x202e;",
        "> " * 40 + "deep",
    ],
)
def test_tags_links_and_images_stay_text(text):
    html = markdown(text)
    assert html.striptags() == text and set(re.findall(r"<(\w+)", html)) <= {"p", "pre"}


def test_lists_tables_and_code_are_drawn():
    html = markdown("# Title\n- **a**\n\n| b |\n|--:|\n| 1 |\n\n```py\nx < 1\n```")
    assert {"h4", "li", "strong", "td", "code"} <= set(re.findall(r"<(\w+)", html))
    assert "x &lt; 1" in html and "style" not in html


@settings(max_examples=30)
@given(st.lists(VALUES, max_size=4))
def test_a_tree_reads_as_the_json_that_it_came_from(value):
    html = json_tree(json.dumps(value))
    assert json.loads(Markup(re.sub('<span class="folded">.*?</span>', "", html)).striptags()) == value
    assert "<mark>" not in html


def test_numbers_keep_their_digits_and_what_a_tree_would_alter_gets_none():
    assert json_tree("[42.00, 1e3]").striptags() == "[42.00, 1e3]"
    assert [json_tree(text) for text in ('{"a": 1, "a": 2}', "[1", "42", "[" * 5000 + "]" * 5000)] == [None] * 4


def test_only_the_values_that_differ_are_marked():
    html = json_tree('{"a": [1, 2, 3], "b": "x", "c": 1}', '{"b": "x", "a": [1, 5], "c": "1"}')
    assert re.findall("<mark>(.*?)</mark>", html) == ["2", "3", "1"]
