"""What the manual's site has beyond docs/: the README as its first page, and the references that come from the code."""

import re

import code_reference
import http_reference
from mkdocs.structure.files import File

# A link to a file of the repository that is not on the site.
OUTSIDE = re.compile(r"\[([^\]]+)\]\((?:\.\./|CONTRIBUTING|CHANGELOG|examples/|benchmarks/|recipes/)[^)]*\)")


def on_files(files, config):
    with open(f"{config.docs_dir}/../README.md", encoding="utf-8") as readme:  # noqa: PTH123
        pages = {"index.md": readme.read().replace("](docs/", "](")}
    pages |= {
        "options.md": code_reference.options(),
        "api.md": code_reference.api(),
        "routes.md": http_reference.page(),
    }
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown, **context):
    return OUTSIDE.sub(r"\1", markdown)
