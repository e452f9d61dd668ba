"""Runs the manual's examples, and follows its links."""

import re
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pytest
from manual import extract_program, parse
from processes import ROOT, run

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def list_anchors(page):
    """Those that GitHub gives to the headings."""
    tokens = parse(page)
    pairs = pairwise(tokens)
    titles = [title for opening, title in pairs if opening.type == "heading_open"]
    texts = ("".join(part.content for part in title.children) for title in titles)
    return {re.sub(r"[^\w\- ]", "", text).lower().replace(" ", "-") for text in texts}


def list_targets(page):
    parts = (part for token in parse(page) for part in token.children or ())
    return [
        x.attrs.get("href") or x.attrs["src"] for x in parts if x.type in ("link_open", "image")
    ]


def find_broken_links(page):
    broken = []
    for target in list_targets(page):
        address = urlsplit(unquote(target))
        path = page.parent / address.path if address.path else page
        is_whole = path.exists() and (
            not address.fragment or address.fragment in list_anchors(path)
        )
        if not address.scheme and not is_whole:
            broken.append(target)
    return broken


@pytest.mark.parametrize("page", filter(extract_program, PAGES), ids=lambda page: page.stem)
def test_the_examples_run(page, tmp_path):
    (program := tmp_path / f"{page.stem}_page.py").write_text(extract_program(page))
    result = run("python", program, cwd=tmp_path)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_lead_somewhere(page):
    assert find_broken_links(page) == []


def test_a_broken_link_is_found(tmp_path):
    (page := tmp_path / "a.md").write_text("# A `b`, c\n[x](#a-b-c) [y](#a) [z](gone.md)")
    assert find_broken_links(page) == ["#a", "gone.md"]


def test_the_readme_lists_every_page():
    listed = {ROOT / target for target in list_targets(ROOT / "README.md")}
    assert set(PAGES[1:]) <= listed
