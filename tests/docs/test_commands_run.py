"""Each `console` block of the manual is run, and must print what the page shows.

A page's blocks run in turn in one empty folder, and a block with a title is a file to write there. In the shown output,
`...` stands for anything, and the widths of spaces and rules do not count.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```console" in page.read_text()]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def squeezed(text):
    return " ".join(re.sub("─+", " ", text).split())


def missing_from(printed, shown):
    """The first piece of `shown` that does not come in its turn."""
    rest = squeezed(printed)
    for piece in filter(None, (squeezed(piece) for line in shown.splitlines() for piece in line.split("..."))):
        _, found, rest = rest.partition(piece)
        if not found:
            return piece
    return None


def test_shown_output_must_come_whole_and_in_order():
    assert missing_from("a  b\n───\nc d", "a b\n─\n...d") is None
    assert missing_from("a b\nc", "c\na b") == "a b"


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_print_what_the_page_shows(page, tmp_path):
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "COLUMNS": "120"}
    for language, file, text in BLOCK.findall(page.read_text()):
        if file:
            (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / file).write_text(text)
        for command, shown in COMMAND.findall(text) if language == "console" else ():
            done = subprocess.run(
                ["bash", "-c", command],
                cwd=tmp_path,
                env=variables,
                text=True,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            status = re.search(r"# exits with (\d)", command)
            assert done.returncode == (int(status[1]) if status else 0), f"$ {command}\n{done.stdout}"
            assert missing_from(done.stdout, shown) is None, f"$ {command}\n{done.stdout}"
