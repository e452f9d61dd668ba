"""Code for a level of x86-64 runs only where every feature of the level is, as QEMU shows."""

import sys
from pathlib import Path

import pytest
import torch
from agreement import sample
from processes import run

import braze

LEVELS = ["x86-64-v3", "x86-64-v2", "x86-64"]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("levels") / "m.braze"
    braze.compile(torch.neg, sample(8), arch=LEVELS).save(path)
    return path


@pytest.mark.parametrize(
    ("processor", "level"),
    [
        ("Haswell", "x86-64-v3"),
        # QEMU's name for LZCNT is abm.
        *((f"Haswell,-{x}", "x86-64-v2") for x in ("f16c", "movbe", "abm", "fma", "avx2")),
        *((f"Nehalem,-{x}", "x86-64") for x in ("cx16", "lahf-lm", "popcnt")),
    ],
)
def test_a_missing_feature_lowers_the_level(file, processor, level):
    runner = Path(sys.executable).with_name("braze-run")
    result = run("/usr/bin/env", "qemu-x86_64", "-cpu", processor, runner, file, "--describe")
    assert f"({level})" in result.stdout, result.stderr
