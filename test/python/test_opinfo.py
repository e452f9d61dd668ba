"""A seeded slice of PyTorch's operator database; `tools/dev opinfo` runs all of it."""

import random

import opinfo
import pytest
import torch

from braze import _operators
from braze._resolver.calls import find_operator

SLICE = 24


@pytest.mark.parametrize("position", range(SLICE))
@pytest.mark.parametrize("frontend", opinfo.FRONTENDS)
def test_an_entry_passes_unless_it_is_a_known_gap(frontend, position):
    name = random.Random(frontend).sample(sorted(opinfo.load_database()), SLICE)[position]
    expected = ("refused",) if name in opinfo.load_gaps(frontend) else ("pass", "skipped")
    verdict = opinfo.judge(name, frontend)
    assert verdict.kind in expected, f"{name}: {verdict.detail}"


@pytest.mark.parametrize("frontend", opinfo.FRONTENDS)
def test_every_gap_names_an_entry(frontend):
    assert set(opinfo.load_gaps(frontend)) <= set(opinfo.load_database())


def test_core_aten_has_rules_but_for_its_complex_operators():
    kinds = _operators.classify()
    core = [callee for callee in kinds if torch.Tag.core in find_operator(callee).tags]
    assert len(core) > 150
    assert {callee for callee in core if kinds[callee] != "rule"} == {"_fft_c2r", "_fft_r2c"}


def test_the_page_of_operators_follows_the_rules():
    ruled, decomposed, missing = _operators.write_page().split("\n## ")[1:]
    assert "`scatter_add`" in ruled
    assert "`softshrink`" in decomposed
    assert "`linalg_eig`" in missing
