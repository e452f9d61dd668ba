"""braze-compile, braze-run, braze-opt, braze-translate and braze.lower."""

import importlib.metadata

import numpy as np
import pytest
import torch
from agreement import sample
from processes import assert_fails, run
from torch import nn

import braze


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 4)

    def forward(self, x, index):
        y = self.layer(x)
        return y[index], y > 0


@pytest.fixture(scope="module")
def model():
    return Model().eval().requires_grad_(False)


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    torch.jit.script(model).save(folder / "model.pt")
    np.save(folder / "index.npy", np.array([1, 0, 1]))
    np.save(folder / "x.npy", np.ones((2, 3), np.float32))
    result = run("braze-compile", "model.pt", "--input", "2x3xf32", "--input=index.npy", cwd=folder)
    assert (result.returncode, result.stderr) == (0, "")
    return folder


@pytest.mark.parametrize(
    ("dtype", "order", "version"),
    [("<f4", "C", (1, 0)), (">f4", "F", (2, 0)), ("<f4", "F", (3, 0))],
)
def test_compile_and_run(model, folder, dtype, order, version):
    x = sample(2, 3)
    with open(folder / "any.npy", "wb") as file:
        np.lib.format.write_array(file, x.numpy().astype(dtype, order=order), version)
    files = ["--input=any.npy", "--input=index.npy", "--output=rows.npy", "--output=mask.npy"]
    assert run("braze-run", "model.braze", *files, cwd=folder).returncode == 0
    results = [torch.from_numpy(np.load(folder / name)) for name in ("rows.npy", "mask.npy")]
    torch.testing.assert_close(results, model(x, torch.tensor([1, 0, 1])))


def test_a_run_repeats_its_random_numbers_only_with_a_seed(tmp_path):
    torch.jit.script(nn.Dropout()).save(tmp_path / "m.pt")
    np.save(tmp_path / "x.npy", np.ones(99, np.float32))
    for options, count in ([], 2), (["--seed=1"], 1):
        assert run("braze-compile", "m.pt", "--input=x.npy", *options, cwd=tmp_path).returncode == 0
        results = set()
        for _ in range(2):
            run("braze-run", "m.braze", "--input=x.npy", "--output=y.npy", cwd=tmp_path)
            results.add((tmp_path / "y.npy").read_bytes())
        assert len(results) == count


def test_dynamic_sizes_and_exported_programs(model, folder):
    arguments = "model.pt --input batchx3xf32 --input picksxi64 -o dynamic.braze"
    assert run("braze-compile", *arguments.split(), cwd=folder).stderr == ""
    args = sample(5, 3), torch.tensor([4, 0])
    torch.export.save(torch.export.export(model, args), folder / "exported.pt2")
    assert run("braze-compile", "exported.pt2", cwd=folder).returncode == 0
    for name in ("dynamic.braze", "exported.braze"):
        torch.testing.assert_close(braze.load(folder / name)(*args), model(*args))


class Scaler(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = 1.0

    def forward(self, x, mode: str, axes: list[int], keeps: bool = False):
        return (x.sum(axes, keeps) if mode == "f32" else x) * self.scale

    @torch.jit.export
    def set_scale(self, scale: float):
        self.scale = scale


def test_methods_and_constant_arguments(tmp_path):
    torch.jit.script(Scaler().eval()).save(tmp_path / "m.pt")
    arguments = "--method forward --input nx3xf32 --input f32 --input [0] --input true"
    arguments += " --method set_scale --input 2.5"
    assert run("braze-compile", "m.pt", *arguments.split(), cwd=tmp_path).stderr == ""
    loaded, x = braze.load(tmp_path / "m.braze"), sample(4, 3)
    loaded.methods["set_scale"](-3.0)
    torch.testing.assert_close(loaded(x, "f32", [0], True), x.sum(0, keepdim=True) * -3)
    for arguments, message in [
        ("--method other", "CaptureError: the TorchScript module has no method 'other'"),
        ("--method set_scale --method set_scale", "InputError: each --method may be given once"),
        ("--method set_scale --input much", "InputError: --input takes"),
        ("--method set_scale --input [1]", "InputError: the inputs do not fit"),
    ]:
        assert_fails(run("braze-compile", "m.pt", *arguments.split(), cwd=tmp_path), message)


def test_braze_translate_pipes_into_the_other_tools(tmp_path):
    (tmp_path / "m.ir").write_text("graph(%x : Float(*, 3)):\n  %y = aten::tanh(%x)\n  return (%y)")
    imported = run("braze-translate", "--import-torchscript", tmp_path / "m.ir").stdout
    run("braze-opt", "--braze-to-prim", "-o", tmp_path / "m.mlir", input=imported)
    assert run("braze-compile", tmp_path / "m.mlir").stderr == ""
    x = sample(5, 3)
    torch.testing.assert_close(braze.load(tmp_path / "m.braze")(x), x.tanh())


def test_an_internal_fault_leaves_a_reproducer(tmp_path):
    (tmp_path / "m.mlir").write_text("""
func.func @f() -> !prim.tensor<[n], i64> {
  %0 = prim.iota : !prim.tensor<[n], i64>
  return %0 : !prim.tensor<[n], i64>
}""")
    result = run("braze-compile", tmp_path / "m.mlir", env={"TMPDIR": str(tmp_path)})
    assert_fails(result, "InternalError: 'prim.iota' op uses 'n', which is unbound")
    command = result.stderr.partition("To replay this fault: ")[2].split()
    assert [path.stat().st_mode & 0o777 for path in tmp_path.glob("braze-reproducer*")] == [0o600]
    assert "uses 'n', which is unbound" in run(*command).stderr
    assert "braze-to-exec{join-maps}" in next(tmp_path.glob("braze-reproducer*")).read_text()


def test_every_stage_can_be_dumped(model, tmp_path, monkeypatch):
    monkeypatch.setenv("BRAZE_DUMP_DIR", str(tmp_path / "stages"))
    braze.compile(model, (sample(2, 3), torch.tensor([1])))
    for stage in ("aten", "prim", "legal", "exec", "code"):
        assert run("braze-opt", tmp_path / "stages" / f"{stage}.mlir").returncode == 0


def test_describe_and_benchmark(folder):
    described = run("braze-run", "model.braze", "--describe", cwd=folder).stdout
    assert "input  x: float32[2, 3]\n" in described
    assert "output output1: bool[2, 4]\n" in described
    inputs = "--input=x.npy", "--input=index.npy"
    assert "median" in run("braze-run", "model.braze", *inputs, "--benchmark", cwd=folder).stdout


def test_braze_run_reports_errors(folder):
    np.save(folder / "far.npy", np.array([1, 0, 2]))
    np.save(folder / "wide.npy", np.ones(2, np.uint32))
    (folder / "short.npy").write_bytes((folder / "x.npy").read_bytes()[:-1])
    for arguments, message in [
        ("model.braze --input x.npy --input far.npy", "ExecutionError: index 2 is out of bounds"),
        ("model.braze --input x.npy --input x.npy", "InputError: input 'index' must be int64[3]"),
        ("model.braze --input x.npy", "InputError: the model takes 2 tensors, got 1"),
        ("model.braze --input short.npy", "InputError: cannot read short.npy: it ends early"),
        ("model.braze --input wide.npy", "InputError: cannot read wide.npy: its dtype"),
        ("model.braze --input model.pt", "InputError: cannot read model.pt: it is not a .npy"),
        ("model.braze --output y.npy", "InputError: the model has 2 outputs"),
        ("model.braze --threads many", "InputError: --threads"),
        ("model.pt", "ArtifactError: cannot load model.pt: it is not a .braze file"),
        ("", "InputError: expected a model"),
    ]:
        assert_fails(run("braze-run", *arguments.split(), cwd=folder), message)


class Singular(nn.Module):
    def forward(self, x):
        return torch.histogram(x, 2).hist


def test_braze_compile_reports_errors(folder):
    torch.jit.trace(Singular().eval(), torch.ones(1, 4, 2)).save(folder / "unknown.pt")
    (folder / "broken.mlir").write_text("func.func @f(")
    for arguments, message in [
        ("unknown.pt --input 1x4x2xf32", "UnsupportedOpError: 1 operator cannot be compiled"),
        ("x.npy --input 1xf32", "CaptureError: cannot read x.npy as a TorchScript archive"),
        ("model.pt --input 2x3", "InputError: --input takes"),
        ("broken.mlir", "InputError: reading the MLIR"),
    ]:
        assert_fails(run("braze-compile", *arguments.split(), cwd=folder), message)


def test_mlir_with_symbolic_sizes(tmp_path):
    (tmp_path / "m.mlir").write_text("""
func.func @f(%a: !prim.tensor<[m, k], f32>, %b: !prim.tensor<[k, n], f32>) -> !aten.value {
  %x = aten.tensor %a : !prim.tensor<[m, k], f32>
  %y = aten.tensor %b : !prim.tensor<[k, n], f32>
  %last = aten.constant -1
  %product = aten.call "matmul"(%x, %y)
  %result = aten.call "softmax"(%product, %last)
  return %result : !aten.value
}""")
    assert run("braze-compile", tmp_path / "m.mlir").returncode == 0
    loaded = braze.load(tmp_path / "m.braze")
    for m, k, n in [
        (1, 1, 1),
        (0, 3, 2),
        (3, 0, 2),
        (3, 2, 0),
        (7, 13, 5),
        (301, 9, 70),
        (12, 4, 32),
    ]:
        a, b = sample(m, k), sample(k, n)
        torch.testing.assert_close(loaded(a, b), (a @ b).softmax(-1))
    with pytest.raises(braze.InputError, match="k = 3"):
        loaded(sample(2, 3), sample(4, 2))


@pytest.mark.parametrize(
    ("stage", "pipeline", "following"),
    [("aten", "prim", "prim"), ("prim", "legal", "legal"), ("legal", "exec", "exec")],
)
def test_braze_opt_takes_each_stage_to_the_next(model, stage, pipeline, following):
    args = sample(2, 3), torch.tensor([1])
    stepped = run("braze-opt", f"--braze-to-{pipeline}", input=braze.lower(model, args, to=stage))
    reprinted = run("braze-opt", input=braze.lower(model, args, to=following))
    assert (stepped.stderr, reprinted.stderr) == ("", "")
    assert stepped.stdout == reprinted.stdout


def test_generated_code_declares_no_outside_function(model):
    text = braze.lower(model, (sample(2, 3), torch.tensor([1])), to="llvm")
    declared = [line for line in text.splitlines() if line.startswith("declare")]
    assert declared
    assert all("@llvm." in line for line in declared)


@pytest.mark.parametrize("dtype", ["|b1", "|u1", "|i1", ">i2", ">i4", "<i8", ">f2", "<f4", ">f8"])
def test_npy_files_are_read_as_numpy_writes_them(dtype, tmp_path):
    arrays = [
        np.arange(n).reshape(shape) % 5 for n, shape in [(24, (2, 3, 4)), (1, ()), (0, (3, 0))]
    ]
    arrays = [np.asarray(x).astype(dtype, order="F") for x in arrays]
    native = tuple(torch.from_numpy(x.astype(x.dtype.newbyteorder("="))) for x in arrays)
    braze.compile(lambda *xs: [x.clone() for x in xs], native).save(tmp_path / "copy.braze")
    flags = []
    for major, array in enumerate(arrays, 1):
        with open(tmp_path / f"in{major}.npy", "wb") as file:
            np.lib.format.write_array(file, array, (major, 0))
        flags += [f"--input=in{major}.npy", f"--output=out{major}.npy"]
    assert run("braze-run", "copy.braze", *flags, cwd=tmp_path).stderr == ""
    for major, expected in enumerate(native, 1):
        np.testing.assert_array_equal(np.load(tmp_path / f"out{major}.npy"), expected, strict=True)


def test_a_npy_file_whose_size_overflows_is_refused(folder):
    with open(folder / "huge.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (2**40, 2**40)}
        np.lib.format.write_array_header_1_0(file, header)
    result = run("braze-run", "model.braze", "--input=huge.npy", cwd=folder)
    assert_fails(result, "InputError: cannot read huge.npy: its shape is too large")


def test_a_stand_alone_program(model, folder, tmp_path):
    program, flags = tmp_path / "program", ["--input=x.npy", "--input=index.npy"]
    built = run("braze-compile", "model.pt", *flags, "--emit=executable", "-o", program, cwd=folder)
    assert built.stderr == ""
    outputs = [f"--output={tmp_path}/{name}.npy" for name in "ab"]
    assert run(program, *flags, *outputs, cwd=folder, env={}).stderr == ""
    args = torch.ones(2, 3), torch.tensor([1, 0, 1])
    results = [torch.from_numpy(np.load(tmp_path / f"{name}.npy")) for name in "ab"]
    torch.testing.assert_close(results, model(*args))
    torch.testing.assert_close(braze.load(program)(*args), model(*args))
    assert "Braze" not in run("/usr/bin/ldd", program).stdout


def test_every_part_has_one_version():
    assert braze.__version__ == importlib.metadata.version("braze")
    for tool in ("braze-compile", "braze-run", "braze-opt", "braze-translate"):
        assert run(tool, "--version").stdout == f"Braze {braze.__version__}\n"
