"""Models that PyTorch or torchao has already quantized."""

import copy

import pytest
import torch
from agreement import DEVICE, NAN, measure, sample
from torch import nn
from torch.ao import quantization as legacy
from torch.ao.nn import quantized as nnq
from torchao import quantization as ao
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

import braze

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
ROWS = ({0: "rows"},)
CONFIGS = {
    "weights8": (ao.Int8WeightOnlyConfig(), 8),
    "dynamic8": (ao.Int8DynamicActivationInt8WeightConfig(), 8),
    "weights4": (ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(64)), 5.25),
    "shifted4": (
        ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32), ao.MappingType.ASYMMETRIC),
        5.25,
    ),
    "shifted8": (
        ao.IntxWeightOnlyConfig(torch.int8, ao.PerGroup(32), ao.MappingType.ASYMMETRIC),
        10,
    ),
    "dynamic4": (ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32)), 5.25),
}


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def perceptron():
    return nn.Sequential(nn.Linear(256, 320), nn.ReLU(), nn.Linear(320, 256)).eval()


def assert_keeps_size(compiled, bits):
    assert compiled.report().weight_bytes <= 2 * 256 * 320 * (bits + 0.7) / 8


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_torchao(name, device):
    config, bits = CONFIGS[name]
    model, other = perceptron(), perceptron()
    for each in (model, other):
        ao.quantize_(each, config)
    compiled = braze.compile(model, sample(3, 256), dynamic_shapes=ROWS, device=device)
    assert_keeps_size(compiled, bits)
    for x in (sample(2, 256), sample(37, 256)):
        assert measure(compiled(x), model(x)) < 2e-3
    compiled.load_state_dict(other.state_dict())
    assert measure(compiled(x), other(x)) < 2e-3


def test_codes_that_outgrow_what_was_compiled_are_refused():
    model, wider, x = perceptron(), perceptron(), sample(3, 256)
    ao.quantize_(model, CONFIGS["weights4"][0])
    ao.quantize_(wider, ao.IntxWeightOnlyConfig(torch.int8, ao.PerGroup(64)))
    compiled = braze.compile(model, x)
    with pytest.raises(braze.InputError, match=r"weight.qdata' from -8 to 7"):
        compiled.load_state_dict(wider.state_dict())
    assert measure(compiled(x), model(x)) < 2e-3


def test_a_table_of_codes_is_looked_up_as_it_is():
    codes, scales = sample(2000, 64, dtype=torch.int8), sample(2000, 1)
    ids = torch.randint(2000, (3, 5))

    def model(ids):
        return nn.functional.embedding(ids, codes * scales)

    compiled = braze.compile(model, ids, device=DEVICE)
    torch.testing.assert_close(compiled(ids), model(ids))
    assert compiled.report().weight_bytes < 2000 * 64 * 1.2
    assert int(compiled.report().arena_bytes) < 10_000


def test_a_matrix_of_bytes_without_scales_is_no_quantized_layer():
    choices, x = torch.eye(64, dtype=torch.int8), sample(3, 64) * torch.logspace(-9, 9, 64)
    compiled = braze.compile(lambda y: y @ choices.float(), x, device=DEVICE)
    assert torch.equal(compiled(x), x)


BYTES, CODES = sample(128, 64, dtype=torch.uint8) // 2, sample(128, 64, dtype=torch.int8) * 13
ORDINARY = {
    "small unsigned codes": lambda x, ids: x.float() @ (BYTES * 0.5),
    "a large constant zero": lambda x, ids: (x.float() - 1e6) @ CODES.float(),
    "a large zero that is given": lambda x, ids: (x.long() - ids[:, None] * 10**6) @ CODES.long(),
    "a difference that wraps": lambda x, ids: (CODES.short() - 32760).float()[ids],
    "a product in float64": lambda x, ids: (CODES.double() * 1e-50 * 1e50).float()[ids],
    "a rounding": lambda x, ids: (CODES * 0.37).bfloat16().float()[ids],
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_arithmetic_on_bytes_keeps_its_meaning(name):
    args = sample(4, 128, dtype=torch.uint8), torch.tensor([5, 0, 99, 127])
    actual, expected = (
        braze.compile(ORDINARY[name], args, verify=False)(*args),
        ORDINARY[name](*args),
    )
    assert measure(actual.double(), expected.double()) < 1e-5


def test_a_masked_weight_is_prepared_once():
    weight, mask = sample(128, 64), BYTES // 4
    compiled = braze.compile(lambda x: x @ (weight * mask), sample(20, 128))
    assert compiled.report().launches == 1


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_pt2e(is_dynamic):
    layers = nn.Conv2d(16, 64, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(64 * 25, 50)
    x, settings = sample(2, 16, 5, 5), x86.get_default_x86_inductor_quantization_config
    quantizer = x86.X86InductorQuantizer().set_global(settings(is_dynamic=is_dynamic))
    exported = torch.export.export(nn.Sequential(*layers).eval(), (x,))
    (observed := prepare_pt2e(exported.module(), quantizer))(x)
    model = convert_pt2e(observed)
    compiled = braze.compile(torch.export.export(model, (x,)), device=DEVICE)
    assert measure(compiled(x * 0.7), model(x * 0.7)) < 5e-3
    assert compiled.report().weight_bytes < 160_000


@pytest.mark.parametrize("source", ["module", "file"])
@pytest.mark.parametrize("per_channel", [False, True])
def test_quantize_dynamic(source, per_channel, tmp_path):
    config = legacy.per_channel_dynamic_qconfig if per_channel else legacy.default_dynamic_qconfig
    model = legacy.quantize_dynamic(perceptron(), {nn.Linear: config})
    torch.jit.script(model).save(path := tmp_path / "model.pt")
    given = model if source == "module" else path
    compiled = braze.compile(given, sample(3, 256), dynamic_shapes=ROWS, device=DEVICE)
    assert compiled.report().frontend == ("record" if source == "module" else "script")
    assert_keeps_size(compiled, 8)
    for x in (sample(40, 256), sample(1, 256).abs(), torch.zeros(2, 256), sample(2, 256) * 1e-4):
        assert measure(compiled(x), model(x)) < 5e-3
    assert compiled(torch.full((2, 256), NAN)).isnan().all()
    with pytest.raises(braze.InputError, match=r"compile it again|never had"):
        compiled.load_state_dict(model.state_dict())


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_dynamic_recurrent_layers(kind):
    layer = kind(70, 64, 2, batch_first=True, bidirectional=True)
    model, x = legacy.quantize_dynamic(nn.Sequential(layer).eval(), {kind}), sample(2, 5, 70)
    compiled = braze.compile(torch.jit.trace(model, x), x, device=DEVICE)
    assert measure(compiled(-x)[0], model(-x)[0]) < 0.01
    assert compiled.report().weight_bytes < 1.6 * sum(x.numel() for x in layer.parameters())


class Static(nn.Module):
    def __init__(self):
        super().__init__()
        self.start, self.end = legacy.QuantStub(), legacy.DeQuantStub()
        self.first, self.second = nn.Conv2d(3, 16, 3, padding=1), nn.Conv2d(16, 16, 3, padding=1)
        self.depthwise, self.line = nn.Conv2d(16, 16, 3, 1, 1, groups=16), nn.Conv1d(32, 8, 3)
        self.sum, self.join = nnq.FloatFunctional(), nnq.FloatFunctional()
        self.head, self.swish = nn.Linear(56, 10), nn.Hardswish()

    def forward(self, x):
        x = nn.functional.max_pool2d(self.first(self.start(x)).relu_(), 2)
        x = self.join.cat([self.sum.add_relu(self.second(x), x), self.swish(self.depthwise(x))], 1)
        x = self.line(nn.functional.adaptive_avg_pool2d(x, (3, 3)).flatten(2))
        return self.end(self.head(x.reshape(x.size(0), -1)))


def quantize_statically(model, x):
    model.eval().qconfig = legacy.get_default_qconfig("x86")
    (observed := legacy.prepare(model))(x)
    return legacy.convert(observed)


@pytest.mark.parametrize("source", ["module", "script", "trace", "frozen"])
def test_static_quantization(source):
    x = sample(4, 3, 12, 12)
    model = quantize_statically(Static(), x)
    given = {
        "module": lambda: model,
        "script": lambda: torch.jit.script(model),
        "trace": lambda: torch.jit.trace(model, x),
        "frozen": lambda: torch.jit.freeze(torch.jit.script(model)),
    }[source]()
    compiled = braze.compile(given, x, device=DEVICE)
    assert measure(compiled(x.flip(2)), model(x.flip(2))) < 0.02
    with pytest.raises(braze.ExecutionError, match="a NaN cannot be quantized"):
        compiled(x * NAN)


@pytest.mark.parametrize("share", [0.05, 1.0])
def test_verifying_allows_no_more_than_the_noise_of_rounding(share):
    model, x = legacy.quantize_dynamic(perceptron(), {nn.Linear}), sample(20, 256)
    wrong = {
        torch.ops.aten.tanh: lambda y: y.tanh() * (1 + 0.1 * (torch.arange(256) < 256 * share))
    }
    assert braze.compile(nn.Sequential(model, nn.Tanh()), x).report().verification.startswith("yes")
    with pytest.raises(braze.VerificationError):
        braze.compile(nn.Sequential(model, nn.Tanh()), x, decompositions=wrong)


@pytest.mark.parametrize(
    "finish", [lambda y: (y.tanh() * 1e4).short(), lambda y: (y * 1e3).sin().tanh()]
)
def test_noise_does_not_excuse_any_result(finish):
    model, x = legacy.quantize_dynamic(perceptron(), {nn.Linear}), sample(20, 256)
    wrong = {torch.ops.aten.tanh: torch.zeros_like}
    with pytest.raises(braze.VerificationError):
        braze.compile(lambda y: finish(model(y)), x, decompositions=wrong)


@pytest.mark.parametrize(
    "arch", ["x86-64", "native:general", "native:x86-64-v3+vnni", "native:aarch64+dotprod"]
)
def test_every_processor_gives_the_same_codes(arch):
    x = sample(4, 3, 12, 12)
    model = torch.jit.trace(quantize_statically(Static(), x), x)
    ours, theirs = (braze.compile(model, x, arch=each, verify=False) for each in (arch, "native"))
    for each in (x, x * 100):
        assert measure(ours(each), theirs(each)) < 0.01


@pytest.mark.parametrize(
    ("kind", "bits"), [(nn.Embedding, 8), (nn.EmbeddingBag, 8), (nn.EmbeddingBag, 4)]
)
def test_quantized_tables(kind, bits):
    table = kind(
        300, 32, **{"mode": "sum", "include_last_offset": True} if kind is nn.EmbeddingBag else {}
    )
    suffix = "_4bit" * (bits == 4)
    table.qconfig = getattr(legacy, f"float_qparams_weight_only_qconfig{suffix}")
    model = getattr(nnq, kind.__name__).from_float(copy.deepcopy(table)).eval()
    args = torch.randint(300, (9,)), torch.tensor([0, 2, 2, 9])
    args = args[: 1 + (kind is nn.EmbeddingBag)]
    compiled = braze.compile(torch.jit.trace(model, args), args, device=DEVICE)
    torch.testing.assert_close(compiled(*args), model(*args))
    assert compiled.report().weight_bytes < 300 * (32 + 10)


OPERATORS = {
    "mul": lambda x: torch.ops.quantized.mul(x, x, 0.0613, 61),
    "softmax": lambda x: torch.ops.quantized.softmax(x, 1, 1 / 256, 0),
    "layer_norm": lambda x: torch.ops.quantized.layer_norm(x, [6], None, None, 1e-5, 0.03, 99),
    "group_norm": lambda x: torch.ops.quantized.group_norm(x, 2, None, None, 1e-5, 0.03, 99),
    "leaky_relu": lambda x: torch.ops.quantized.leaky_relu(x, 0.1, False, 0.0313, 11),
    "squashing": lambda x: nn.functional.hardsigmoid(x.tanh()).sigmoid(),
    "pooling": lambda x: nn.functional.avg_pool2d(x, 2),
    "resizing": lambda x: nn.functional.interpolate(x, scale_factor=2.0, mode="bilinear"),
    "views": lambda x: torch.cat(x.transpose(1, 2).chunk(2, 1)[::-1], 3).clamp(0, 1),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_give_pytorchs_codes(name):
    def run(x):
        x = x.contiguous(memory_format=torch.channels_last)
        return OPERATORS[name](torch.quantize_per_tensor(x, 0.0471, 63, torch.quint8)).int_repr()

    x = sample(2, 16, 6, 6)
    gaps = braze.compile(torch.jit.trace(run, x), x, verify=False)(x).int() - run(x).int()
    assert gaps.abs().max() <= 1
    assert gaps.count_nonzero() <= 0.01 * gaps.numel()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint32), "other than quint8"),
        (lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8).topk(2)[0], "topk"),
        (
            lambda x: torch.ops.quantized.add_scalar(
                torch.quantize_per_tensor(x, 0.1, 0, torch.qint8), 1
            ),
            "quantized::add_scalar",
        ),
    ],
)
def test_what_is_not_supported_is_named(function, message):
    x = sample(3, 4)
    with pytest.raises(braze.UnsupportedOpError, match=message):
        braze.compile(torch.jit.trace(lambda y: function(y).dequantize(), x), x)
