"""What OpInfo's samples leave out: extreme values, dynamic sizes, gradients and bad data."""

import pytest
import torch
import torch.nn.functional as F
from agreement import (
    DEVICE,
    FLOATS,
    INF,
    INTEGERS,
    NAN,
    agree,
    agree_on_each,
    all_frontends,
    sample,
)
from torch import nn
from torch.nn.utils import rnn

import braze

aten = torch.ops.aten
EDGES = [0.0, 1e-40, 1e-20, 1e-4, 0.3, 0.5, 0.999, 1, 1.001, 2, 2.6, 8, 25.5, 88.9, 1e3, 1e30, INF]
UNARY = """tan asin acos atan sinh cosh asinh acosh atanh log2 log10 exp2 erfc erfinv lgamma digamma
    signbit frexp"""


def edges(dtype):
    values = torch.tensor(EDGES, dtype=torch.float64)
    return torch.cat([values, -values, torch.tensor([NAN])]).to(dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_keep_their_digits_at_the_edges(dtype):
    def model(x):
        results = {name: getattr(torch, name)(x) for name in UNARY.split()}
        pairs = ("atan2", "hypot", "copysign", "nextafter", "fmin", "fmax")
        return results | {name: getattr(torch, name)(x, x[:, None]) for name in pairs}

    x = edges(dtype)
    actual = braze.compile(model, x, device=DEVICE, verify=False)(x)
    # In float64, since PyTorch's own float32 kernels overflow early.
    for name, expected in model(x.double()).items():
        if name in ("nextafter", "frexp", "signbit"):
            torch.testing.assert_close(actual[name], model(x)[name], rtol=0, atol=0, equal_nan=True)
            continue
        rtol = 2e-6 if dtype == torch.float32 else 1e-11
        torch.testing.assert_close(
            actual[name],
            expected.to(dtype),
            rtol=rtol,
            atol=1e-43,
            equal_nan=True,
            msg=lambda m, name=name: f"{name}: {m}",
        )


def test_logarithms_of_powers_are_whole():
    x = torch.arange(60, dtype=torch.float64)
    twos, tens = braze.compile(lambda x: ((2**x).log2(), (10 ** x[:22]).log10()), x)(x)
    assert twos.tolist() == x.tolist()
    assert tens.tolist() == x[:22].tolist()


@pytest.mark.parametrize("dtype", INTEGERS)
def test_shifts_and_the_smallest_integer(dtype):
    info = torch.iinfo(dtype)
    x = torch.tensor([info.min, -3, 0, 1, 5, info.bits - 1, info.bits, info.max]).to(dtype)
    agree(lambda x: (x << x[:, None], x >> x[:, None]), (x,))
    if dtype.is_signed:
        lowest, minus_one = x[:1], -torch.ones(1, dtype=dtype)
        compiled = braze.compile(
            lambda a, b: (a // b, a % b), (minus_one, minus_one), device=DEVICE
        )
        assert [int(each) for each in compiled(lowest, minus_one)] == [info.min, 0]


IMAGES = {
    "nearest": lambda x: F.interpolate(x, scale_factor=1.5),
    "bilinear": lambda x: F.interpolate(x, (5, 9), mode="bilinear", align_corners=True),
    "bicubic": lambda x: F.interpolate(x, scale_factor=1.7, mode="bicubic"),
    "antialiased": lambda x: F.interpolate(x, (3, 2), mode="bilinear", antialias=True),
    "reflect": lambda x: F.pad(x, (2, -1, 1, 3), "reflect"),
    "circular": lambda x: F.pad(x, (2, -1, 1, 3), "circular"),
    "maxima": lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True),
    "adaptive": lambda x: (F.adaptive_avg_pool2d(x, 3), F.adaptive_max_pool2d(x, 3, True)),
    "patches": lambda x: F.fold(F.unfold(x, 2), x.shape[2:], 2),
    "grid": lambda x: F.grid_sample(x, x[..., :2], padding_mode="reflection", align_corners=False),
    "instance": F.instance_norm,
    "diagonal": lambda x: (x.diagonal(1, 2, 3), x.unfold(3, 2, 2), x.roll(2, 3)),
    "einsum": lambda x: torch.einsum("bchw,bdhw->bcd", x, x),
    "orders": lambda x: (x.topk(2), x.median(3), x.cummax(2), x.logcumsumexp(3)),
    "search": lambda x: torch.searchsorted(x.sort().values, x + 0.1),
}


def test_images_of_any_size():
    def model(x):
        return {name: function(x) for name, function in IMAGES.items()}

    calls = [(sample(1, 2, *size),) for size in ((6, 7), (4, 13))]
    agree(model, *calls, dynamic_shapes=({2: "height", 3: "width"},))


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, torch.bool])
def test_images_of_other_types(dtype):
    names = ("nearest", "reflect", "circular", "patches", "diagonal", "einsum", "maxima")
    x = sample(1, 2, 5, 6, dtype=dtype)
    assert agree_on_each({name: IMAGES[name] for name in names}, (x,))


def test_maxima_of_nans_and_infinities():
    x = torch.tensor([[[-INF, -INF, -INF, NAN, 1, NAN, 2, 2]]])
    agree(
        lambda x: (F.max_pool1d(x, 3, 1, 1, return_indices=True), x.cummax(2), x.logcumsumexp(2)),
        (x,),
    )


@pytest.mark.parametrize("is_transposed", [False, True])
def test_gradients_of_convolutions(is_transposed):
    geometry = [2, 1], [1, 2], [1, 2], is_transposed, [int(is_transposed), 0], 2
    x, weight = sample(2, 4, 7, 6), sample(4, 2, 3, 2)
    gradient = torch.randn_like(aten.convolution(x, weight, None, *geometry))
    mask = [True] * 3
    agree(
        lambda *x: aten.convolution_backward(*x, [4], *geometry, mask),
        (gradient, x, weight),
        frontend="export",
    )


def test_gradients_of_pooling_and_embeddings():
    def model(x, small, ids):
        return (
            aten.avg_pool2d_backward(small, x, [3, 3], [2, 2], [1, 1], False, False, None),
            aten._adaptive_avg_pool2d_backward(small, x),
            aten.embedding_dense_backward(small[0], ids, 5, 1, True),
        )

    agree(model, (sample(1, 2, 5, 7), sample(1, 2, 3, 4), torch.randint(5, (2, 3))))


@all_frontends
@pytest.mark.parametrize("kind", [nn.GRU, nn.RNN])
def test_recurrent_layers(kind, frontend):
    layer = kind(4, 5, 2, batch_first=True, bidirectional=True).eval()
    agree(Outputs(layer).eval(), (sample(2, 3, 4),), frontend=frontend)


class Outputs(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x)


def test_cells():
    cells = nn.LSTMCell(3, 3), nn.GRUCell(3, 3), nn.RNNCell(3, 3, nonlinearity="relu")
    agree(lambda x: [cell(x) for cell in cells], (sample(2, 3),))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_packed_sequences(kind):
    layer = kind(4, 5, 2, bidirectional=True).eval()

    def model(x, lengths):
        outputs, state = layer(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
        return rnn.pad_packed_sequence(outputs, padding_value=7.0), state

    lengths = [2, 6, 3], [4, 1, 2], [3, 0, 2]
    agree(model, *[(sample(6, 3, 4), torch.tensor(each)) for each in lengths])


def test_writes_through_diagonals_and_strides():
    def model(x):
        x.diagonal(-1).mul_(2)
        y = (x + 1).t()
        y.as_strided((2, 2), (5, 1), 1).zero_()
        return y, x[1:].as_strided((3,), (2,))

    agree(model, (sample(3, 4),))
    with pytest.raises(braze.UnsupportedOpError, match="storage"):
        braze.compile(
            lambda x: x.as_strided((2,), (1,), 1), sample(4), fallback=True, frontend="trace"
        )


BAD_DATA = {
    "label": (lambda x, i: F.cross_entropy(x, i), [0, 2], [0, 3]),
    "one_hot": (lambda x, i: F.one_hot(i, 3), [0, 2], [-1, 0]),
    "probability": (lambda x, i: F.binary_cross_entropy(i / 2, i * 0.0), [0, 1], [0, 3]),
    "take": (lambda x, i: x.take(i), [-6, 5], [0, 6]),
    "singular": (lambda x, i: torch.linalg.inv(i.float().diag()), [1, 2], [1, 0]),
    "indefinite": (lambda x, i: torch.linalg.cholesky(i.float().diag()), [1, 2], [1, -1]),
    "bincount": (lambda x, i: i.bincount(), [1, 4], [-1, 0]),
    "masked_scatter": (lambda x, i: x.masked_scatter(i[:, None] > 0, x[0]), [1, 0], [1, 1]),
    "unpool": (lambda x, i: F.max_unpool1d(x[None, :1, :2], i[None, None], 2), [1, 2], [1, 4]),
}


@pytest.mark.parametrize("name", BAD_DATA)
def test_where_pytorch_raises_braze_raises(name):
    model, good, bad = BAD_DATA[name]
    x = sample(2, 3)
    with pytest.raises((RuntimeError, IndexError)):
        model(x, torch.tensor(bad))
    agree(model, (x, torch.tensor(good)), (x, torch.tensor(bad)), frontend="auto")


def test_an_empty_batch_leaves_running_statistics_alone():
    def model(x, mean, variance):
        return F.batch_norm(x, mean, variance, training=True)

    calls = [(sample(n, 3), sample(3), torch.rand(3)) for n in (4, 0)]
    agree(model, *calls, dynamic_shapes=({0: "n"}, None, None))


def test_sums_in_einsum_widen_integers():
    agree(lambda u: torch.einsum("i,j->j", u, u), (torch.full((3,), 200, dtype=torch.uint8),))


def test_pivots_must_fit_their_factors():
    packed, pivots = torch.linalg.lu_factor(sample(3, 3))
    calls = [(packed, each, sample(3, 2)) for each in (pivots, pivots.repeat(9))]
    agree(torch.linalg.lu_solve, calls[0])
    with pytest.raises(braze.InputError, match="fixes it at 3"):
        agree(torch.linalg.lu_solve, *calls, dynamic_shapes=(None, {0: "k"}, None))


def unknown_stride(x):
    return torch.einsum("ij->ji", x).stride(0)


def transposed_argument(x):
    row = x[0]
    x.t_()
    return row * 1


def memory_of_an_inverse(x):
    return torch.linalg.inv(x).as_strided((9,), (1,))


@pytest.mark.parametrize("model", [unknown_stride, transposed_argument, memory_of_an_inverse])
def test_no_stand_in_answers_for_a_tensors_memory(model):
    with pytest.raises(braze.UnsupportedOpError):
        braze.compile(model, sample(3, 3), frontend="script", fallback=True)


def test_bytes_are_blended_only_by_pytorch():
    def model(x):
        return F.interpolate(x, (14, 14), mode="bilinear")

    x = torch.randint(256, (1, 3, 9, 9), dtype=torch.uint8)
    assert braze.check(model, x, frontend="record").unsupported
    agree(model, (x,), fallback=True)
