"""The option `quantize`, and the kernels that read packed weights."""

import copy

import pytest
import torch
import torch.nn.functional as F
from agreement import DEVICE, INF, NAN, agree, measure, sample
from torch import nn

import braze

ERRORS = {"bfloat16": 4e-3, "float16": 5e-4, "int8": 0.01, "int4": 0.1}
# The last four have another processor's tiles and sums, in this one's instructions.
ARCHS = [
    *("native", "x86-64", "x86-64-v2", "native:general"),
    *("native:x86-64-v3", "native:x86-64-v3+vnni", "native:x86-64-v4+vnni", "native:aarch64"),
]
ROWS = ({0: "rows"},)
each_integer = pytest.mark.parametrize("form", ["int8", "int4"])


def linear(depth, columns, **options):
    return nn.Linear(depth, columns, **options).eval().requires_grad_(False)


def quantized(model, x, form, **options):
    return braze.compile(model, (x,), quantize=form, **{"device": DEVICE} | options)


@pytest.mark.parametrize("form", ERRORS)
@pytest.mark.parametrize(
    "options",
    [{"device": "cpu"}, {"device": "sim"}, {"device": "opencl"}, {"without": ["dequantize"]}],
    ids=str,
)
def test_awkward_sizes(form, options):
    model = nn.Sequential(linear(203, 77), nn.Tanh()).eval()
    compiled = quantized(model, sample(2, 203), form, dynamic_shapes=ROWS, **options)
    assert compiled.report().verification.endswith("before quantizing")
    assert compiled(sample(0, 203)).shape == (0, 77)
    for rows in (1, 3, 70):
        x = sample(rows, 203)
        assert 0 < measure(compiled(x), model(x)) < ERRORS[form]


@each_integer
@pytest.mark.parametrize("arch", ARCHS[:3] + ARCHS[4:])
def test_every_kernel_computes_the_same(form, arch):
    model, options = linear(200, 150), {"device": "cpu", "dynamic_shapes": ROWS, "verify": False}
    ours, general = (
        quantized(model, sample(2, 200), form, arch=x, **options) for x in (arch, ARCHS[3])
    )
    for rows in (*range(1, 8), 601):
        x = sample(rows, 200)
        torch.testing.assert_close(ours(x), general(x), rtol=1e-4, atol=1e-4)


@each_integer
@pytest.mark.parametrize(
    ("arch", "instructions"),
    [
        ("x86-64-v3", ("vpmaddwd", "vpmaddubsw")),
        ("x86-64-v4", ("vpmaddwd", "vpmaddubsw")),
        ("x86-64-v3+vnni", ("vpdpwssd", "vpdpbusd")),
        ("x86-64-v4+vnni", ("vpdpwssd", "vpdpbusd")),
        ("aarch64", ("mul", "mul")),
    ],
)
def test_the_instructions(form, arch, instructions):
    text = braze.lower(linear(128, 64), sample(9, 128), to="asm", quantize=form, arch=arch)
    assert instructions[form == "int4"] in text


@each_integer
@pytest.mark.parametrize("size", [1e-30, 1.0, 1e30])
def test_the_greatest_codes_at_any_scale(form, size):
    model, x = linear(8192, 32, bias=False), torch.full((7, 8192), size)
    model.weight.copy_(torch.tensor([1.0, -1.0]).repeat(16)[:, None])
    x[3] *= -1
    torch.testing.assert_close(quantized(model, x, form)(x), model(x), rtol=0.01, atol=0)


@pytest.mark.parametrize("form", ERRORS)
def test_a_flaw_stays_in_its_row_or_column(form):
    model, x = linear(128, 64, bias=False), sample(6, 128)
    model.weight[5, 70], model.weight[6, 0], model.weight[7], model.weight[8, :64] = NAN, INF, 0, 0
    x[1, 3], x[2, 100], x[4], x[5, 64:] = NAN, -INF, 0, 0
    actual, expected = quantized(model, x, form, verify=False)(x), model(x)
    assert torch.equal(actual.isfinite(), expected.isfinite())
    assert actual[expected.isnan()].isnan().all()
    assert torch.equal(actual == 0, expected == 0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64], ids=str)
@pytest.mark.parametrize("form", ["float16", "int8"])
def test_other_dtypes(dtype, form):
    model, x = linear(128, 64).to(dtype), sample(2, 5, 128, dtype=dtype)
    actual = quantized(model, x, form)(x)
    assert actual.dtype == dtype
    assert measure(actual, model(x)) < ERRORS["int8"]


@pytest.mark.parametrize(("form", "bits"), [(None, 32), ("bfloat16", 16), ("int4", 8.25)])
def test_a_tied_table_is_stored_once(form, bits):
    model = nn.Sequential(nn.Embedding(1024, 256), linear(256, 1024, bias=False)).eval()
    model[1].weight = model[0].weight
    ids = torch.randint(1024, (3, 5))
    compiled = quantized(model, ids, form, device="cpu")
    assert compiled.report().weight_bytes <= 1024 * 256 * bits / 8
    assert measure(compiled(ids), model(ids).detach()) < ERRORS["int8"]


@each_integer
@pytest.mark.parametrize("spread", [0, 0.005, 0.01])
def test_weights_that_are_nearly_equal(form, spread):
    model, x = linear(256, 256), sample(3, 256).abs()
    model.weight.copy_(1 + spread * sample(256, 256))
    assert measure(quantized(model, x, form)(x), model(x)) < ERRORS[form]


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = linear(64, 64)
        self.register_buffer("mask", torch.full((64, 64), -INF).triu(1))
        self.register_buffer("filters", sample(64, 64))

    def forward(self, x, positions):
        return self.layer(x), self.mask[positions], x @ self.filters


@pytest.mark.parametrize("wrap", ["module", "function", "script", "export"])
def test_only_parameters_are_rounded(wrap):
    model, inputs = Masked().eval(), (sample(3, 64), torch.tensor([0, 9, 63]))
    source = {
        "module": lambda: model,
        "function": lambda: lambda x, positions: model(x, positions),
        "script": lambda: torch.jit.script(model),
        "export": lambda: torch.export.export(model, inputs),
    }[wrap]()
    actual = braze.compile(source, inputs, quantize="int4", device=DEVICE)(*inputs)
    assert 0.01 < measure(actual[0], model(*inputs)[0]) < ERRORS["int4"]
    torch.testing.assert_close(actual[1:], model(*inputs)[1:])


def test_a_model_without_parameters_gets_a_warning():
    with pytest.warns(UserWarning, match="quantize has no effect"):
        quantized(torch.sin, sample(3), "int8")


@pytest.mark.parametrize("option", ["int3", "", 8, True])
def test_an_unknown_format(option):
    with pytest.raises(braze.InputError, match="quantize must be"):
        quantized(linear(4, 4), sample(1, 4), option)


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(sample(4, 72, 280), requires_grad=False)

    def forward(self, x, ends):
        return F.grouped_mm(x, self.weight.mT, offs=ends)


@pytest.mark.parametrize("form", [None, *ERRORS])
@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_groups_of_rows(form, device):
    model, ends = Experts().eval(), torch.tensor([0, 1, 1, 2], dtype=torch.int32)
    options = {"dynamic_shapes": (*ROWS, None), "quantize": form, "device": device}
    # PyTorch leaves the rows after the last group undefined, and a made-up input has some.
    compiled = braze.compile(model, (sample(2, 280), ends), verify=False, **options)
    x, ends = sample(30, 280), torch.tensor([13, 13, 14, 28], dtype=torch.int32)
    actual = compiled(x, ends)
    assert measure(actual[:28], model(x, ends)[:28]) < ERRORS.get(form, 1e-6)
    assert not actual[28:].any()
    with pytest.raises(braze.ExecutionError, match="offsets must rise"):
        compiled(x, ends.flip(0))


@pytest.mark.parametrize(
    "shapes", [[(8, 8), (2, 8, 4)], [(2, 4, 8), (8, 8)], [(2, 4, 8), (2, 8, 4)]]
)
def test_grouped_products_of_inputs(shapes):
    ends = torch.tensor([4, 8], dtype=torch.int32) if (8, 8) in shapes else None
    agree(lambda a, b: F.grouped_mm(a, b, offs=ends), tuple(sample(*x) for x in shapes))


def test_large_weights_are_prepared_in_steps(tmp_path):
    model = nn.Sequential(*(linear(3000, 3000) for _ in range(4))).eval()
    x = sample(1, 3000)
    quantized(model, x, "int8", verify=False).save(path := tmp_path / "model.braze")
    assert b"prepare_1" in path.read_bytes()
    loaded, other = braze.load(path, mmap=True), copy.deepcopy(model)[::-1]
    assert measure(loaded(x), model(x)) < 0.02
    loaded.load_state_dict(nn.Sequential(*other).state_dict())
    assert measure(loaded(x), other(x)) < 0.02

    damaged = bytearray(path.read_bytes())
    damaged[-100] ^= 1
    (path := tmp_path / "damaged.braze").write_bytes(damaged)
    with pytest.raises(braze.ArtifactError, match="damaged"):
        braze.load(path, mmap=True)
