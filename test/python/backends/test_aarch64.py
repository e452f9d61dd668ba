"""Code for aarch64, run under QEMU by the braze-run that `tools/dev test` cross-compiles."""

import re

import numpy as np
import pytest
import torch
from agreement import run_eagerly, sample
from conformance import CASES
from processes import BUILD, assert_fails, run
from torch import nn
from torch.utils._pytree import tree_leaves

import braze

RUNNER = BUILD / "aarch64" / "bin" / "braze-run"


def emulate(*command, cwd):
    return run("/usr/bin/env", "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", *command, cwd=cwd)


def call(command, args, count, folder):
    """The results, or the failed process."""
    for i, x in enumerate(tree_leaves(args)):
        np.save(folder / f"in{i}.npy", x.numpy())
        command = [*command, f"--input=in{i}.npy"]
    outputs = [f"out{i}.npy" for i in range(count)]
    done = emulate(*command, *(f"--output={name}" for name in outputs), cwd=folder)
    if done.returncode:
        return done
    return [torch.from_numpy(np.load(folder / name)) for name in outputs]


def fits_in_files(value):
    return all(torch.is_tensor(x) and x.dtype != torch.bfloat16 for x in tree_leaves(value))


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_conforms(case, tmp_path):
    calls = case.make_calls()
    if not fits_in_files([calls, run_eagerly(case.make_model(), calls[0])]):
        pytest.skip("a .npy file cannot hold all of its values")
    compiled = braze.compile(case.make_model(), calls[0], arch="aarch64", **case.compile_options)
    compiled.save(tmp_path / "m.braze")
    for number, args in enumerate(calls):
        results = call([RUNNER, "m.braze"], args, len(compiled.outputs), tmp_path)
        if number in case.raises:
            assert_fails(results, "ExecutionError")
            continue
        # Each process starts from the first state.
        expected = tree_leaves(run_eagerly(case.make_model(), args))
        for ours, theirs in zip(results, expected, strict=True):
            is_wider = case.tolerance and theirs.is_floating_point()
            rtol, atol, _ = case.tolerance if is_wider else (None, None, "")
            torch.testing.assert_close(ours, theirs, rtol=rtol, atol=atol, equal_nan=True)


@pytest.fixture
def network():
    layers = [nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3, padding=1)]
    layers += [nn.Conv2d(32, 32, 3, groups=32), nn.Flatten(), nn.Linear(32 * 144, 10)]
    return nn.Sequential(*layers).eval().requires_grad_(False), sample(2, 3, 16, 16)


def test_products_use_neon(network):
    assert re.search(r"fmla\s+v\d+\.4s", braze.lower(*network, to="asm", arch="aarch64"))


def test_a_stand_alone_program(network, tmp_path):
    model, x = network
    compiled = braze.compile(model, x, arch="aarch64")
    with pytest.raises(braze.InputError, match="needs a braze-run that was built for"):
        compiled.save(tmp_path / "program", executable=True)
    compiled.save(tmp_path / "program", executable=RUNNER)
    torch.testing.assert_close(call(["program"], x, 1, tmp_path), [model(x)])
    with pytest.raises(braze.ArtifactError, match="aarch64"):
        braze.load(tmp_path / "program")


def test_one_file_serves_both_families_and_takes_new_weights(network, tmp_path):
    model, x = network
    compiled = braze.compile(model, x, arch=["aarch64", "x86-64-v2"])
    model[0].weight.neg_()
    compiled.load_state_dict(model.state_dict())
    compiled.save(tmp_path / "m.braze")
    torch.testing.assert_close(braze.load(tmp_path / "m.braze")(x), model(x))
    torch.testing.assert_close(call([RUNNER, "m.braze"], x, 1, tmp_path), [model(x)])


def test_calibrated_layers_use_the_dot_product_instructions(network, tmp_path):
    model, x = network
    options = {"quantize": "int8", "calibration": [x], "precision": "strict"}
    braze.compile(model, x, arch="aarch64+dotprod", **options).save(tmp_path / "m.braze")
    (ours,) = call([RUNNER, "m.braze"], (x,), 1, tmp_path)
    assert 0 < (ours - model(x)).norm() < 0.03 * model(x).norm()
