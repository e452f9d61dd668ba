"""Builds HTML for notebooks and files. Every string is escaped, and nothing is fetched."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from xml.etree.ElementTree import Element, tostring

from braze._run.files import PathLike, replace_text

Content = Element | str

# The colours are translucent, so that they suit light and dark notebooks.
_STYLE = """
.braze { font: 14px/1.4 system-ui, sans-serif; }
.braze table { border-collapse: collapse; margin: 0 0 1.5em; table-layout: auto; }
.braze caption { caption-side: top; font-weight: 600; padding: 0.3em 0.6em; text-align: left; }
.braze th, .braze td {
  border-top: 1px solid #8884; overflow-wrap: break-word; padding: 0.3em 0.6em;
  text-align: left; vertical-align: top; white-space: pre-wrap;
}
.braze th, .braze .number { white-space: nowrap; }
.braze .number { font-variant-numeric: tabular-nums; text-align: right; }
.braze .bar { min-width: 6em; }
"""


def make(tag: str, content: str | Iterable[Element] = "", **attributes: str) -> Element:
    """An element. A `_` at the end of an attribute's name is dropped, as for `class_`."""
    element = Element(tag, {name.rstrip("_"): value for name, value in attributes.items()})
    if isinstance(content, str):
        element.text = content
    else:
        element.extend(content)
    return element


def make_number(text: str) -> Element:
    return make("td", text, class_="number")


def make_bar(share: float, text: str) -> Element:
    """A cell that is filled from the left, up to a `share` of 1."""
    fill = f"background: linear-gradient(to right, #38d6 {min(share, 1):.1%}, #8881 0)"
    return make("td", text, class_="number bar", style=fill)


def make_table(caption: str, rows: Sequence[Mapping[str, Content]]) -> Element:
    """Each row maps the headings, which all rows share, to its cells."""
    headings = (
        make("th", heading, class_="" if isinstance(cell, str) else "number")
        for heading, cell in (rows[0].items() if rows else ())
    )
    lines = (
        make("tr", (make("td", x) if isinstance(x, str) else x for x in row.values()))
        for row in rows
    )
    return make("table", [make("caption", caption), make("tr", headings), *lines])


def make_facts(caption: str, facts: Mapping[str, Sequence[str]]) -> Element:
    """A table with a row for each fact that has any lines."""
    rows = (
        make("tr", [make("th", title), make("td", "\n".join(lines))])
        for title, lines in facts.items()
        if lines
    )
    return make("table", [make("caption", caption), *rows])


def _gather(parts: Iterable[Element]) -> Element:
    # A notebook would otherwise typeset whatever stands between two dollar signs.
    classes = "braze tex2jax_ignore mathjax_ignore"
    return make("div", [make("style", _STYLE), *parts], class_=classes)


def to_fragment(parts: Iterable[Element]) -> str:
    return tostring(_gather(parts), "unicode", "html")


def save_page(path: PathLike, title: str, parts: Iterable[Element]) -> None:
    head = [
        make("meta", charset="utf-8"),
        make("meta", name="color-scheme", content_="light dark"),
        make("title", title),
    ]
    page = make("html", [make("head", head), make("body", [_gather(parts)])], lang="en")
    replace_text(path, f"<!DOCTYPE html>\n{tostring(page, 'unicode', 'html')}\n")
