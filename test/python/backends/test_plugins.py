"""Devices that are built out of tree. `tools/dev test` installs examples/opencl."""

import os
import subprocess

import braze_opencl
import numpy as np
import pytest
import torch
from agreement import agree, sample
from conformance import CASES
from conformance.comparison import assert_conforms
from processes import ROOT, RUNTIME_LIBRARY, assert_fails, run, run_python
from torch import nn

import braze


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_opencl_conforms_or_refuses_float64(case):
    model, args = case.make_model(), case.make_calls()[0]
    if case.name == "scalar_float64":
        # A float argument is a float64, so this device takes it only as a constant.
        compiled = braze.compile(model, args, device="opencl", **case.compile_options)
        with pytest.raises(braze.InputError, match="'factor' was fixed"):
            assert_conforms(case, compiled)
    elif "float64" in case.name:
        with pytest.raises(braze.UnsupportedOpError, match="float64"):
            braze.compile(model, args, device="opencl", **case.compile_options)
    else:
        assert_conforms(case, braze.compile(model, args, device="opencl", **case.compile_options))


def test_a_network_on_opencl():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.GELU(), nn.Flatten(), nn.Linear(288, 10)
    agree(nn.Sequential(*layers, nn.Softmax(1)).eval(), (sample(2, 3, 8, 8),), device="opencl")


def test_a_long_sum_is_accurate_without_float64():
    agree(torch.sum, (torch.full([1_000_003], 0.1),), device="opencl", dynamic_shapes=[{0: "n"}])


@pytest.mark.parametrize(("updates", "is_sorted"), [(8, False), (100, True)])
def test_its_own_rewrite_comes_before_brazes(updates, is_sorted):
    def model(x, index, rows):
        return x.index_add(0, index, rows)

    args = sample(5, 3), torch.randint(5, [updates]), sample(updates, 3)
    agree(model, args, device="opencl")
    assert ("prim.loop" in braze.lower(model, args, to="legal", device="opencl")) == is_sorted


def test_it_is_listed():
    assert "opencl:0" in [device.name for device in braze.devices()]


@pytest.fixture
def folder(tmp_path):
    braze.compile(torch.square, torch.ones(3), device="opencl").save(tmp_path / "m.braze")
    (tmp_path / "m.mlir").write_text(braze.lower(torch.square, torch.ones(3), to="aten"))
    np.save(tmp_path / "x.npy", np.float32([1, 2, 3]))
    return tmp_path


def test_running_needs_only_the_driver(folder):
    command = "braze-run", "m.braze", "--input=x.npy", "--output=y.npy"
    assert_fails(run(*command, cwd=folder), "DeviceUnavailableError")
    assert run(*command, "--plugin", braze_opencl.driver, cwd=folder).stderr == ""
    assert np.load(folder / "y.npy").tolist() == [1, 4, 9]
    program = """
        import braze, numpy, sys
        print(braze.load(sys.argv[1])(numpy.float32([1, 2, 3])))
        assert "libBrazeCompiler" not in open("/proc/self/maps").read()
    """
    assert run_python(program, folder / "m.braze") == "[1. 4. 9.]\n"


def test_a_c_program_loads_a_driver(folder):
    program = """
        import ctypes, sys
        library, driver, path = sys.argv[1:]
        runtime, model = ctypes.CDLL(library), ctypes.c_void_p()
        runtime.brazeLastError.restype = ctypes.c_char_p

        def attach():
            status = runtime.brazeLoadModel(path.encode(), None, ctypes.byref(model))
            return status or runtime.brazeAttachModel(model)

        assert attach() and b"opencl" in runtime.brazeLastError()
        assert runtime.brazeLoadPlugin(b"absent.so") and b"absent.so" in runtime.brazeLastError()
        print(runtime.brazeLoadPlugin(driver.encode()), attach())
    """
    assert run_python(program, RUNTIME_LIBRARY, braze_opencl.driver, folder / "m.braze") == "0 0\n"


def test_the_tools_take_a_back_end(folder):
    plugin = f"--plugin={braze_opencl.backend}"
    source = run("braze-compile", "m.mlir", plugin, "--device=opencl", "--emit=asm", cwd=folder)
    assert "kernel void kernel_0(" in source.stdout
    stages = [f"--braze-to-{stage}" for stage in ("prim", "legal=device=opencl", "exec")]
    generated = run("braze-opt", "m.mlir", plugin, *stages, "--opencl-generate-kernels", cwd=folder)
    assert "kernel void kernel_0(" in generated.stdout


FOR_ANOTHER_RELEASE = """
#include "braze/Codegen/BackendPlugin.h"
#include "braze/Runtime/Plugin.h"
void goneSinceThen();
static const BrazeDriver driver{sizeof(driver), "acme"};
extern "C" const BrazeDriverPlugin brazeDriverPlugin{"99.0.0", 99, &driver};
extern "C" const BrazeBackendPlugin brazeBackendPlugin{"99.0.0", "acme", [] { goneSinceThen(); }};
"""


def test_a_plug_in_for_another_release_is_refused_by_name(folder):
    (folder / "acme.cpp").write_text(FOR_ANOTHER_RELEASE)
    flags = "-std=c++20", "-shared", "-fPIC", f"-I{ROOT}/include"
    compiler = os.environ.get("CXX", "c++")
    subprocess.run([compiler, *flags, "acme.cpp", "-o", "acme.so"], cwd=folder, check=True)
    for command in ("braze-compile m.mlir", "braze-opt m.mlir", "braze-run m.braze"):
        for plugin, reason in [
            ("acme.so", "'acme' was built for Braze 99.0.0"),
            ("x.npy", "x.npy"),
        ]:
            result = run(*command.split(), f"--plugin={plugin}", cwd=folder)
            assert result.returncode == 1
            assert reason in result.stderr
            assert f"Braze {braze.__version__}" in result.stderr
