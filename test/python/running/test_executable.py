"""Calling, saving and loading a compiled model."""

import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from agreement import agree, both_frontends, sample
from torch import Tensor, nn

import braze


@pytest.fixture(scope="module")
def model():
    layers = nn.Linear(64, 300), nn.LayerNorm(300), nn.GELU(), nn.Linear(300, 70)
    return nn.Sequential(*layers).eval().requires_grad_(False)


@pytest.fixture(scope="module")
def compiled(model):
    return braze.compile(model, torch.zeros(200, 64))


def test_signature(compiled):
    assert compiled.inputs == [braze.TensorSpec("input", "float32", (200, 64))]
    assert compiled.outputs == [braze.TensorSpec("output0", "float32", (200, 70))]


def test_any_strides_and_alignment(model, compiled):
    x = sample(200, 64)
    misaligned = np.frombuffer(b"\0" + x.numpy().tobytes(), np.float32, offset=1).reshape(200, 64)
    for view in (sample(201, 128)[1:, ::2], sample(64).expand(200, 64), sample(64, 200).t()):
        torch.testing.assert_close(compiled(view), model(view))
    for array in (misaligned, x.flip(0).numpy()[::-1], x.numpy().astype(">f4")):
        result = compiled(array)
        assert isinstance(result, np.ndarray)
        assert np.array_equal(result, compiled(x).numpy())
    assert torch.equal(compiled(x.clone().requires_grad_()), compiled(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int16])
def test_reads_and_writes_through_any_order_of_axes(dtype):
    shape = (3, 1, 21, 35)
    compiled = braze.compile(lambda x: x.add_(1) * 2, sample(*shape, dtype=dtype))
    for order, step in itertools.product(itertools.permutations(range(4)), (1, 2)):
        stored = sample(*(2 * shape[axis] for axis in order), dtype=dtype)
        expected = stored.clone()
        part = tuple(slice(0, step * size, step) for size in shape)
        ours, theirs = (x.permute(np.argsort(order).tolist())[part] for x in (stored, expected))
        assert torch.equal(compiled(ours), theirs.add_(1) * 2)
        assert torch.equal(stored, expected)


def test_results_belong_to_the_caller(compiled):
    first = compiled(sample(200, 64))
    kept = first.clone()
    compiled(sample(200, 64))
    assert torch.equal(first, kept)


def nested(batch: dict[str, Tensor], pair: tuple[Tensor, Tensor], scale: int = 1):
    return {"sum": [batch["a"] + pair[0] * scale, batch["b"] - pair[1]]}


@both_frontends
def test_containers_and_keywords(frontend):
    batch, pair = {"a": sample(2), "b": sample(3)}, (sample(2), sample(3))
    compiled = braze.compile(nested, (batch,), kwargs={"scale": 3, "pair": pair}, frontend=frontend)
    assert [spec.name for spec in compiled.inputs][:4] == ["batch.a", "batch.b", "pair.0", "pair.1"]
    expected = nested(batch, pair, 3)["sum"]
    torch.testing.assert_close(compiled(batch, pair, 3)["sum"], expected)
    reordered = dict(reversed(batch.items()))
    torch.testing.assert_close(compiled(scale=3, pair=pair, batch=reordered)["sum"], expected)
    for args in (
        (batch, pair, "3"),
        (batch, pair, 3.0),
        ({"a": pair[0]}, pair, 3),
        (batch, pair[:1], 3),
    ):
        with pytest.raises(braze.InputError):
            compiled(*args)


def test_the_bits_do_not_depend_on_the_threads(compiled, tmp_path):
    compiled.save(tmp_path / "m.braze")
    x = sample(200, 64)
    for threads in (1, 2, 3, 16):
        assert torch.equal(braze.load(tmp_path / "m.braze", threads=threads)(x), compiled(x))


def test_many_threads_share_one_model(compiled):
    inputs = [sample(200, 64) for _ in range(8)] * 20
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(compiled, inputs))
    assert all(torch.equal(y, compiled(x)) for x, y in zip(inputs, results, strict=True))


def test_offsets_past_32_bits():
    count = 2**32 + 5
    x = torch.arange(3.0)
    script = torch.jit.CompilationUnit(f"def f(x): return x.expand({count}, 3).reshape(-1)[-4:]\n")
    assert braze.compile(script.f, x)(x).tolist() == [2, 0, 1, 2]


def test_saving_and_loading(model, compiled, tmp_path):
    path, x = tmp_path / "m.braze", sample(200, 64)
    compiled.save(path, metadata={"labels": ["cat", "dög"]})
    loaded = braze.load(path)
    assert (loaded.inputs, loaded.metadata) == (compiled.inputs, {"labels": ["cat", "dög"]})
    loaded.save(tmp_path / "again.braze")
    assert (tmp_path / "again.braze").read_bytes() == path.read_bytes()
    path.write_bytes(b"overwritten")
    assert torch.equal(loaded(x), compiled(x))
    assert sorted(os.listdir(tmp_path)) == ["again.braze", "m.braze"]


@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_saving_over_a_file_keeps_its_permissions(compiled, tmp_path, mode):
    path = tmp_path / "model.braze"
    path.touch()
    path.chmod(mode)
    compiled.save(path)
    assert path.stat().st_mode & 0o777 == mode


def test_compiling_twice_gives_the_same_file(model, compiled, tmp_path):
    compiled.save(tmp_path / "a.braze")
    braze.compile(model, torch.zeros(200, 64)).save(tmp_path / "b.braze")
    assert (tmp_path / "a.braze").read_bytes() == (tmp_path / "b.braze").read_bytes()


def test_files_that_cannot_be_used(compiled, tmp_path):
    path = tmp_path / "m.braze"
    with pytest.raises(braze.ArtifactError, match="No such file"):
        braze.load(path)
    with pytest.raises(braze.ArtifactError, match="cannot write"):
        compiled.save(tmp_path / "missing" / "m.braze")
    compiled.save(path)
    with pytest.raises(braze.DeviceUnavailableError):
        braze.load(path, device="cuda")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(braze.ArtifactError, match="bytes"):
        braze.load(path)


def test_models_loaded_in_turn_keep_their_own_code(tmp_path):
    x = sample(5)
    for function in (torch.relu, torch.tanh, torch.neg) * 2:
        braze.compile(function, x).save(tmp_path / "m.braze")
        torch.testing.assert_close(braze.load(tmp_path / "m.braze")(x), function(x))


def test_a_portable_file_holds_code_for_each_level(model):
    compiled = agree(model, (sample(200, 64),), arch="portable")
    assert repr(compiled).count("x86-64") == 1
    assert "zmm" in braze.lower(model, sample(200, 64), to="asm", arch="x86-64-v4")
    assert "ymm" not in braze.lower(model, sample(200, 64), to="asm", arch="x86-64")


def test_a_saved_model_needs_neither_pytorch_nor_llvm_and_survives_fork(model, compiled, tmp_path):
    compiled.save(tmp_path / "m.braze")
    program = """
import os, sys
sys.modules["torch"] = None
import braze, numpy
loaded, x = braze.load(sys.argv[1], threads=2), numpy.ones((200, 64), "float32")
first = loaded(x)
if os.fork() == 0:
    os._exit(int(not numpy.array_equal(loaded(x), first)))
assert os.wait()[1] == 0
assert not [line for line in open("/proc/self/maps") if "libtorch" in line or "LLVM" in line]
print(first[0, 0])
"""
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "m.braze"])
    assert float(printed) == pytest.approx(model(torch.ones(64))[0].item(), abs=1e-5)


def test_tensors_that_dlpack_cannot_describe_take_the_long_way():
    compiled = braze.compile(lambda x: x * 2, torch.ones(2))
    negated = torch.tensor([1 + 2j, 3 + 4j]).conj().imag
    assert compiled(negated).tolist() == [-4, -8]
    assert compiled(torch.nn.Parameter(torch.ones(2))).tolist() == [2, 2]
    for unusable in (torch.ones(2, device="meta"), torch.ones(2).to_sparse()):
        with pytest.raises(braze.InputError):
            compiled(unusable)
