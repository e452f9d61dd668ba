"""Reads the manual's pages.

A page's Python blocks run in order, as one program, in an empty folder. A block that cannot run
in a test comes right after a comment with the reason: `<!-- not run: it needs a GPU -->`.
"""

import re
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token


def parse(page: Path) -> list[Token]:
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def extract_program(page: Path) -> str:
    """The page's examples, each on the line that it has there, so that a traceback names it."""
    lines, tokens = [], parse(page)
    for before, token in zip([None, *tokens], tokens, strict=False):
        is_excused = before and re.match(r"<!-- not run: \w", before.content)
        if token.type == "fence" and token.info == "python" and not is_excused:
            lines += [""] * (token.map[0] + 1 - len(lines)) + token.content.splitlines()
    return "\n".join(lines)
