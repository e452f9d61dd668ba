"""PyTorch's operator database: all of its error inputs, and a seeded slice of its samples."""

import random

import error_inputs
import opinfo
import pytest
import torch

from braze._cli import operators
from braze._torch.resolve.calls import find_operator

SLICE = 24


@pytest.mark.parametrize("position", range(SLICE))
@pytest.mark.parametrize("frontend", opinfo.FRONTENDS)
def test_an_entry_passes_unless_it_is_a_known_gap(frontend, position):
    name = random.Random(frontend).sample(sorted(opinfo.load_database()), SLICE)[position]
    expected = ("refused",) if name in opinfo.load_gaps(frontend) else ("pass", "skipped")
    verdict = opinfo.judge(name, frontend)
    assert verdict.kind in expected, f"{name}: {verdict.detail}"


@pytest.mark.parametrize("is_dynamic", [False, True], ids=["fixed", "dynamic"])
def test_every_error_input_is_refused(is_dynamic):
    verdicts = [x for name in opinfo.load_database() for x in error_inputs.judge(name, is_dynamic)]
    assert [x for x in verdicts if x.kind in error_inputs.FAULTS] == []
    assert {x.kind for x in verdicts} >= {"compiling", "calling"}


@pytest.mark.parametrize("frontend", opinfo.FRONTENDS)
def test_every_gap_names_an_entry(frontend):
    assert set(opinfo.load_gaps(frontend)) <= set(opinfo.load_database())


def test_core_aten_has_rules():
    kinds = operators.classify()
    core = [callee for callee in kinds if torch.Tag.core in find_operator(callee).tags]
    assert len(core) > 150
    assert {callee for callee in core if kinds[callee] != "rule"} == set()


def test_the_page_of_operators_follows_the_rules():
    ruled, decomposed, missing = operators.write_page().split("\n## ")[1:]
    assert "`scatter_add`" in ruled
    assert "`softshrink`" in decomposed
    assert "`linalg_eig`" in missing
