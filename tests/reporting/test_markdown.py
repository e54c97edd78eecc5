import re

from markdown_it import MarkdownIt

from forkyard.reporting.markdown import to_markdown


def test_addresses_and_mentions_read_the_same_and_are_not_links():
    text = "pass@1 @bob #12 ada@example.com www.example.com <b>*a*</b>"
    written = to_markdown([text])
    [inline] = MarkdownIt().parse(written)[1].children
    assert inline.content.replace("\u2060", "") == text
    assert not re.search(r"@bob|#12|@example", inline.content) and "www." not in written and "pass@1" in written
