"""Blocks as Markdown, in which no text becomes markup, a link or a mention."""

import re
from collections.abc import Sequence

from forkyard.reporting.blocks import (
    Block,
    Code,
    Heading,
    Table,
    abridged,
    printable,
)


def to_markdown(blocks: Sequence[Block]) -> str:
    def escape(text: str) -> str:
        text = " ".join(printable(text).split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        text = re.sub(r"[\\`*\[\]|#~$!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", text)
        # GitHub finds addresses, mentions and references after it has read the escapes, so those are split unseen.
        return re.sub(r"(?<!\w)@(?=\w)|@(?=[\w-]+\.\w)|#(?=\d)", "\\g<0>&#8288;", text)

    parts = []
    for number, block in enumerate(abridged(blocks)):
        if isinstance(block, Table):
            rows = [map(escape, block.header), ["---"] * len(block.header), *(map(escape, row) for row in block.rows)]
            parts.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        elif isinstance(block, Heading):
            parts.append(f"{'###' if number else '##'} {escape(block.text)}")
        elif isinstance(block, Code):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", block.text))])
            parts.append(f"{fence}\n{printable(block.text)}\n{fence}")
        else:
            parts.append(escape(block))
    return "\n\n".join(parts) + "\n"
