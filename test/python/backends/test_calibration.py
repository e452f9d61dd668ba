"""Layers that multiply integers: `quantize="int8"` on convolutions, and with calibration."""

import itertools
import random
import runpy

import numpy as np
import pytest
import torch
from agreement import DEVICE, NAN, measure, sample
from processes import ROOT, assert_fails, run
from test_quantization import linear
from torch import nn

import braze

# After the first three, each has another processor's tiles and sums in this one's instructions.
ARCHS = [
    *("native", "x86-64", "x86-64-v2"),
    *("native:x86-64-v4", "native:x86-64-v3+vnni", "native:aarch64+dotprod"),
]
IMAGE = 2, 3, 20, 20


def frozen(*layers):
    return nn.Sequential(*layers).eval().requires_grad_(False)


def int8(model, x, batches=None, **options):
    options = {"quantize": "int8", "device": "cpu", "precision": "strict"} | options
    return braze.compile(model, (x,), calibration=batches, **options)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 32, 5), nn.BatchNorm2d(32), nn.ReLU())
        self.body = nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.ReLU())
        self.left, self.right = nn.Conv2d(32, 40, 3, 2, 1), nn.Conv2d(32, 24, 3, 2, 1, groups=2)
        self.depthwise, self.last = nn.Conv2d(64, 64, 3, groups=64), nn.Conv2d(64, 64, 1)
        self.head = nn.Linear(64, 70)

    def forward(self, x):
        x = nn.functional.max_pool2d(self.stem(x), 3, 2, 1)
        x = self.body(x) + x
        x = self.last(torch.cat([self.left(x), self.right(x)], 1))
        return self.head(self.depthwise(x).mean((2, 3)))


@pytest.fixture
def network():
    return Network().eval().requires_grad_(False)


@pytest.mark.parametrize("count", [0, 4])
@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_a_network_at_any_size_from_a_file(network, count, device, tmp_path):
    batches = [sample(1 + i, 3, 20 + i, 24) for i in range(count)] or None
    shapes = ({0: "n", 2: "h", 3: "w"},)
    compiled = int8(network, sample(*IMAGE), batches, dynamic_shapes=shapes, device=device)
    report = compiled.report()
    names = ["stem.0", "body.0", "left", "right", "last", "head"]
    assert [x.name for x in report.layers] == names
    assert all(0 < x.error < 0.03 and "int8" in x.format for x in report.layers)
    assert 0 < report.error < 0.03
    assert report.weight_bytes < 1.7 * sum(x.numel() for x in network.parameters())
    compiled.save(tmp_path / "model.braze")
    loaded, x = braze.load(tmp_path / "model.braze"), sample(3, 3, 27, 22)
    assert measure(loaded(x), network(x)) < 0.03
    for parameter in network.parameters():
        parameter *= 1 + 0.2 * torch.randn_like(parameter)
    assert measure(loaded(x), network(x)) > 0.1
    loaded.load_state_dict(network.state_dict())
    assert measure(loaded(x), network(x)) < 0.03


def test_only_codes_pass_between_calibrated_convolutions(network):
    x = sample(*IMAGE)
    options = {"quantize": "int8", "calibration": [x], "precision": "strict"}
    text = braze.lower(network, x, to="legal", arch="x86-64-v3", **options)
    lines = text.partition("@prepare")[0].splitlines()
    moved = [x for x in lines if "prim.reduce_window" in x or "prim.concat" in x]
    assert moved
    assert not any("f32>" in x for x in moved)


def draw_layer(draw):
    """A layer with weights of the greatest size, and the shape of its input."""
    groups, rank = draw.choice([1, 1, 2]), draw.choice([0, 1, 2, 2, 3])
    channels = draw.choice([52, 64, 72] if groups > 1 else [49, 50, 67, 128])
    features = draw.choice([43, 64, 100])
    if rank == 0:
        layer, shape = nn.Linear(channels * 37, features), (draw.randint(1, 70), channels * 37)
    else:
        window = draw.randint(1, 3), draw.randint(1, 2), draw.randint(0, 2), draw.randint(1, 2)
        layer = getattr(nn, f"Conv{rank}d")(channels * groups, features * groups, *window, groups)
        shape = 2, channels * groups, *(draw.randint(5, 8) for _ in range(rank))
    signs = frozen(layer)[0].weight.sign_()
    signs[0], signs[1] = 1, -1
    return layer.eval(), shape


@pytest.mark.parametrize("seed", range(3 * len(ARCHS)))
def test_sums_are_exact_at_the_extremes(seed):
    """Whole numbers of one size are rounded without loss, but for their zero point."""
    layer, shape = draw_layer(random.Random(seed))
    x = sample(*shape).sign()
    compiled = int8(layer, x, [x], arch=ARCHS[seed % len(ARCHS)], verify=False)
    for each in (x, torch.ones(shape), -torch.ones(shape)):
        expected = layer(each)
        assert (compiled(each) - expected).abs().max() <= 0.025 * expected.abs().max()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("is_calibrated", [False, True])
def test_the_kernels_agree_with_their_expansion(seed, is_calibrated):
    layer, shape = draw_layer(random.Random(100 + seed))
    layer.weight.mul_(torch.rand_like(layer.weight))
    x = sample(*shape)
    # A plain "native" takes VNNI where it can, for which the weights are rounded differently.
    ours, general = (
        int8(layer, x, [x] if is_calibrated else None, arch=arch, verify=False)
        for arch in ("native:native", "native:general")
    )
    for each in (x, x * 1e4, x.abs() * 1e4):
        assert measure(ours(each), general(each)) < 1e-6


@pytest.mark.parametrize(
    ("arch", "channels", "features", "side", "is_calibrated"),
    [
        ("x86-64-v3", 67, 43, 29, True),
        ("x86-64-v3", 512, 64, 20, False),
        ("x86-64", 48, 100, 18, True),
        ("x86-64-v3:x86-64-v4", 256, 64, 14, True),
    ],
)
def test_winograd_on_codes_is_exact(arch, channels, features, side, is_calibrated):
    layer = frozen(nn.Conv2d(channels, features, 3, padding=1, bias=False))
    layer[0].weight.sign_()[:2] = torch.tensor([1, -1]).view(2, 1, 1, 1)
    x = sample(1, channels, side, side + 1)
    options = {"dynamic_shapes": ({0: "n", 2: "h"},) if channels < 100 else None, "verify": False}
    ours = int8(layer, x, [x] if is_calibrated else None, arch=arch, **options)
    direct = int8(
        layer,
        x,
        [x] if is_calibrated else None,
        arch=arch.partition(":")[0] + ":general",
        **options,
    )
    assert any("integer_winograd" in k.kernel for k in ours.profile(x).kernels)
    other = sample(3, channels, 3, side + 1) if channels < 100 else -x
    for each in (x, other, torch.full_like(x, 1e4)):
        assert torch.equal(ours(each), direct(each))


def test_a_strided_stem_takes_its_pixels_as_words():
    layer, x = frozen(nn.Conv2d(3, 32, 7, 2, 3)), sample(2, 3, 21, 22)
    options = {"dynamic_shapes": ({3: "w"},), "arch": "x86-64-v3"}
    compiled = int8(layer, x, [x], **options)
    for each in (x, x[..., 1:], x[..., :1]):
        assert measure(compiled(each), layer(each)) < 0.02


@pytest.mark.parametrize(
    ("arch", "instruction"),
    [
        ("x86-64-v3", "vpmaddubsw"),
        ("x86-64-v4", "vpmaddubsw"),
        ("x86-64-v3+vnni", "vpdpbusd"),
        ("x86-64-v4+vnni", "vpdpbusd"),
        ("aarch64+dotprod", "sdot"),
    ],
)
def test_the_instructions(arch, instruction):
    model, x = frozen(nn.Conv2d(64, 64, 1)), sample(1, 64, 9, 9)
    options = {"quantize": "int8", "calibration": [x], "arch": arch}
    assert instruction in braze.lower(model, x, to="asm", **options)


def test_winograd_stays_where_it_is_faster():
    model, x = frozen(nn.Conv2d(520, 128, 3), nn.Conv2d(128, 128, 1)), sample(1, 520, 66, 66)
    report = int8(model, x, precision="default", arch="x86-64-v3", verify=False).report()
    assert [x.format for x in report.layers] == ["float32", "int8 weights, measured int16 input"]


@pytest.mark.parametrize("arch", ["native", "x86-64"])
def test_an_input_far_outside_the_range_saturates(arch):
    model, x = frozen(nn.Conv2d(64, 32, 1, bias=False)), torch.rand(1, 64, 6, 6)
    model[0].weight.abs_()
    compiled = int8(model, x, [x, -x], arch=arch)
    results = [compiled(torch.full_like(x, y)) for y in (-torch.inf, -1e9, -0.5, 0.5, 1e9, 3e38)]
    assert (torch.stack(results).diff(dim=0) >= 0).all()
    assert (results[1] < 0).all()


def test_a_nan_is_kept_or_refused(network):
    x = sample(*IMAGE)
    measured, calibrated = int8(network, x), int8(network, x, [x])
    x[1, 0, 9, 9] = NAN
    assert measured(x).isnan().any(1).tolist() == [False, True]
    with pytest.raises(braze.InputError, match="takes no NaN"):
        calibrated(x)
    network.left.weight[0, 0, 0, 0] = NAN
    with pytest.raises(braze.InputError, match="needs finite weights"):
        calibrated.load_state_dict(network.state_dict())


@pytest.mark.parametrize("count", [1, 8])
def test_one_wild_element_does_not_spoil_the_ranges(count):
    model = frozen(nn.Conv2d(64, 32, 1))
    batches = [sample(4, 64, 32, 32) for _ in range(count)]
    batches[0][0, 0, 0, 0] = 1e4
    x = sample(4, 64, 32, 32)
    assert measure(int8(model, x, batches, verify=False)(x), model(x)) < 0.1 / count**0.5


def test_outlying_channels_are_smoothed_and_the_bias_is_corrected():
    model, sizes = linear(256, 64), torch.ones(256).index_fill(0, torch.tensor([3, 90]), 50)
    model.weight /= sizes
    x = sample(200, 256) * sizes
    assert measure(int8(model, x, [x])(x), model(x)) < 0.02
    model, x = linear(256, 64), 5 + sample(4000, 256)
    errors = int8(model, x, [x])(x) - model(x)
    assert errors.mean(0).norm() < 0.1 * errors.std(0).norm()


def test_max_error_leaves_the_worst_layers_in_float():
    model, x = frozen(*(nn.Linear(128, 128) for _ in range(4))), sample(64, 128)
    # Outliers that cancel take the range of the other weights.
    model[1].weight[1], model[1].bias[1] = model[1].weight[0], model[1].bias[0]
    model[2].weight[:, 0], model[2].weight[:, 1] = 30, -30
    assert int8(model, x).report().error > 0.05
    compiled = int8(model, x, [x], quantize=braze.Quantization(max_error=0.04), device=DEVICE)
    report = compiled.report()
    assert [x.name for x in report.layers if x.format == "float32"] == ["2"]
    assert report.error == pytest.approx(measure(compiled(x), model(x)), rel=0.01)
    assert report.error <= 0.04
    assert "2: float32" in str(report)
    exact = int8(model, x, quantize=braze.Quantization(bits=4, max_error=0))
    assert exact.report().error == 0


def test_excluded_modules_stay_in_float(network):
    settings = braze.Quantization(exclude=["stem", network.head])
    layers = int8(network, sample(*IMAGE), quantize=settings, verify=False).report().layers
    assert [x.name for x in layers if x.format == "float32"] == ["stem.0", "head"]
    with pytest.raises(braze.InputError, match="exclude has 'ste'"):
        int8(network, sample(*IMAGE), quantize=braze.Quantization(exclude=["ste"]))


@pytest.mark.parametrize(
    "settings", [{"bits": 3}, {"group_size": 7}, {"exclude": "head"}, {"max_error": NAN}], ids=str
)
def test_bad_settings(settings):
    with pytest.raises(braze.InputError, match=next(iter(settings))):
        braze.Quantization(**settings)


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([], "calibration is empty"),
        (7, "calibration must be an iterable"),
        ([torch.ones(2, 64), torch.ones(2, 63)], "batch 1 of calibration: .*64"),
        ([torch.ones(2, 64), torch.ones(0, 64)], "batch 1 of calibration: it is empty"),
        ([torch.full((2, 64), NAN)], "batch 0 of calibration: input 'input' holds a NaN"),
        ([[torch.ones(2, 64), torch.ones(2)]], "batch 0 of calibration"),
        (itertools.repeat(np.ones((1, 64), np.float32)), "over 4096 batches"),
    ],
)
def test_bad_calibration(batches, message):
    with pytest.raises(braze.InputError, match=message):
        int8(linear(64, 64), sample(2, 64), batches, dynamic_shapes=({0: "n"},))


def test_calibration_needs_quantize():
    with pytest.raises(braze.InputError, match="calibration needs quantize"):
        int8(linear(64, 64), sample(2, 64), [sample(2, 64)], quantize=None)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = linear(64, 64), linear(64, 64)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return self.first(x.relu_()) + self.calls

    def branch(self, x):
        return self.second(x) if x.sum() > 0 else -x


def test_calibration_of_methods_changes_no_state_or_input():
    model, x = Counter().eval(), sample(8, 64)
    batch = x.clone()
    compiled = braze.compile(
        model,
        methods={"forward": (x.clone(),), "branch": (x.abs(),)},
        quantize="int8",
        calibration={"forward": [{"x": batch}], "branch": [(x.abs(),)]},
    )
    assert torch.equal(batch, x)
    assert measure(compiled(x.clone()), model(x.clone())) < 0.02
    assert measure(compiled.methods["branch"](x.abs()), model.branch(x.abs())) < 0.02


def test_the_command_line(network, tmp_path):
    torch.jit.trace(network, sample(*IMAGE)).save(tmp_path / "model.pt")
    np.save(tmp_path / "joined.npy", sample(6, *IMAGE[1:]))
    np.save(tmp_path / "stacked.npy", sample(2, *IMAGE))
    np.save(tmp_path / "doubles.npy", sample(*IMAGE).double())
    command = "braze-compile", "model.pt", "--input=2x3x20x20xf32", "--quantize=int8"
    files = "--calibration=joined.npy", "--calibration=stacked.npy"
    assert run(*command, *files, "--max-error=0.05", cwd=tmp_path).returncode == 0
    x = sample(*IMAGE)
    assert 0 < measure(braze.load(tmp_path / "model.braze")(x), network(x)) < 0.05
    failed = run(*command, *files, "--calibration=doubles.npy", cwd=tmp_path)
    assert_fails(failed, "InputError: batch 5 of calibration")


def test_the_example_mostly_agrees_with_the_float_model():
    example = runpy.run_path(str(ROOT / "examples" / "quantize.py"))
    floats, codes, agreement = example["compare"](count=24)
    assert codes.megabytes < floats.megabytes / 3
    assert agreement >= 0.75
