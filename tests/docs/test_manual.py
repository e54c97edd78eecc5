import re
from pathlib import Path

import pytest
from typer.main import get_command

import forkyard
from forkyard.cli import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = get_command(app).commands


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def flags(command):
    return {"--help"} | {flag for one in command.params for flag in (*one.opts, *one.secondary_opts)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_take_their_flags(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"
    for name, rest in re.findall(
        r"(?:^ *|^\$ |`|bin/)forkyard ([a-z]+)((?:\\\n|[^`#\n])*)", page.read_text(), re.MULTILINE
    ):
        assert set(re.findall(r"(?<= )--?[a-z][a-z-]*", rest.partition(" -- ")[0])) <= flags(COMMANDS[name]), rest


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if f"{page.name})" not in PAGES[0].read_text()] == []


def test_the_references_list_every_command_and_public_name():
    commands = (ROOT / "docs/commands.md").read_text().partition("\n## ")[0]
    assert sorted(re.findall(r"\[`([a-z]+)`\]", commands)) == sorted(COMMANDS)
    assert all(("--json" in flags(one)) == ("--markdown" in flags(one)) for one in COMMANDS.values())
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/python.md").read_text(), re.MULTILINE)
    assert sorted(re.findall(r"`(\w+)`", " ".join(rows))) == sorted(forkyard.__all__)
