"""The gradients that Braze has rules of its own for, and a seeded slice of OpInfo's."""

import random

import gradients
import opinfo
import pytest
import torch
import torch.nn.functional as F
from agreement import DEVICE, INF, sample
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from weighing import assert_gradients

import braze

SLICE = 16
NETWORKS = [
    (nn.RNN, {"nonlinearity": "relu", "bias": False}),
    (nn.RNN, {"batch_first": True, "bidirectional": True}),
    (nn.GRU, {"num_layers": 2, "bidirectional": True}),
    (nn.LSTM, {"batch_first": True}),
    (nn.LSTM, {"proj_size": 2, "num_layers": 2, "bidirectional": True}),
]
each_network = pytest.mark.parametrize(("kind", "options"), NETWORKS, ids=str)


def make_parts(kind, options):
    """The layer, a scale for its input, and its first states."""
    layer = kind(3, 4, **options)
    runs = layer.num_layers * (1 + layer.bidirectional)
    widths = [layer.proj_size or 4, 4][: 1 + (kind is nn.LSTM)]
    return [layer, sample(3), *(sample(runs, 3, width) for width in widths)]


@each_network
def test_a_recurrent_layer_is_compiled_once_for_any_length(kind, options):
    def run(layer, scale, *rest):
        *states, x = rest
        x = x.transpose(0, 1) if layer.batch_first else x
        return layer(x * scale, tuple(states) if len(states) == 2 else states[0])

    calls = [(sample(length, 3, 3),) for length in (5, 2, 19)]
    step = assert_gradients(run, make_parts(kind, options), *calls, dynamic_shapes=({0: "t"},))
    assert len(step._engine._variants.executables) == 1


@each_network
def test_packed_sequences(kind, options):
    def run(layer, scale, *rest):
        *states, x, lengths = rest
        packed = pack_padded_sequence(x * scale, lengths, enforce_sorted=False)
        y, last = layer(packed, tuple(states) if len(states) == 2 else states[0])
        return pad_packed_sequence(y, total_length=6)[0], last

    calls = [(sample(6, 3, 3), torch.tensor(each)) for each in ([2, 6, 3], [4, 1, 4], [1, 1, 1])]
    assert_gradients(run, make_parts(kind, options), *calls)


def test_a_recurrent_layer_drops_between_its_layers():
    calls = [(sample(length, 2, 3),) for length in (5, 3)]
    parts = [nn.GRU(3, 4, num_layers=2, dropout=1.0)]
    assert_gradients(lambda layer, x: layer(x), parts, *calls, dynamic_shapes=({0: "t"},))


@each_network
def test_a_step_may_branch_on_a_recurrent_layers_values(kind, options):
    def run(layer, x):
        y = layer(x.transpose(0, 1) if layer.batch_first else x)[0]
        return y if y.abs().sum().item() < 1000 else -y

    calls = [(sample(length, 2, 3),) for length in (5, 3)]
    assert_gradients(run, [kind(3, 4, **options)], *calls, dynamic_shapes=({0: "t"},))


def penalize_slope(layer, x, _):
    y = layer(x.requires_grad_())[0].sum()
    return y + torch.autograd.grad(y, x, create_graph=True)[0].square().sum()


def pack_under_autocast(layer, x, lengths):
    with torch.autocast("cpu"):
        return layer(pack_padded_sequence(x, lengths))[1]


@pytest.mark.parametrize(
    ("run", "reason"), [(penalize_slope, "second derivative"), (pack_under_autocast, "autocast")]
)
def test_what_a_loop_cannot_do_is_refused(run, reason):
    args = sample(3, 2, 3), torch.tensor([3, 2])
    with pytest.raises(braze.CaptureError, match=reason):
        assert_gradients(run, [nn.GRU(3, 4)], args, dynamic_shapes=({0: "t"}, None))


def test_results_may_be_written_and_operands_named():
    def run(layer, bags, weights, x, indices):
        y = torch.gru(
            x,
            x.new_zeros(1, 2, 4),
            list(layer.parameters()),
            True,
            1,
            0.0,
            True,
            False,
            batch_first=False,
        )
        packed = pack_padded_sequence(y[0].relu_(), torch.tensor([2, 1]))
        frozen = F.embedding_bag(
            indices, torch.eye(5), mode="sum", sparse=True, per_sample_weights=weights
        )
        return (
            pad_packed_sequence(packed)[0].add_(1),
            bags(indices).relu_(),
            bags(4 - indices),
            frozen,
        )

    parts = nn.GRU(3, 4), nn.EmbeddingBag(5, 3, max_norm=1), sample(2, 2)
    args = sample(3, 2, 3), torch.tensor([[0, 1], [1, 3]])
    assert_gradients(run, parts, args, dynamic_shapes=({0: "t"}, None))


@pytest.mark.parametrize("zero_infinity", [False, True])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_ctc(reduction, zero_infinity):
    def run(layer, x, *rest):
        return F.ctc_loss(layer(x).log_softmax(-1), *rest, 2, reduction, zero_infinity)

    def draw(length, *lengths):
        labels = torch.tensor([[1, 1, 3], [4, 0, 4], [3, 3, 3]])
        return sample(length, 3, 4), labels, *map(torch.tensor, lengths)

    # The last has a target that is too long for its sequence.
    calls = draw(9, [9, 7, 5], [3, 2, 3]), draw(4, [4, 1, 3], [1, 0, 2]), draw(4, [4] * 3, [3] * 3)
    assert_gradients(run, [nn.Linear(4, 5)], *calls, dynamic_shapes=({0: "t"}, None, None, None))


@pytest.mark.parametrize("padding", [None, 2])
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bags(mode, padding):
    def run(table, scale, indices, offsets):
        options = {"mode": mode, "padding_idx": padding}
        weights = scale * indices if mode == "sum" else None
        uneven = F.embedding_bag(indices, table, offsets, per_sample_weights=weights, **options)
        return uneven, F.embedding_bag(indices[:6].view(2, 3), table * scale, **options)

    calls = [(torch.randint(5, (n,)), torch.tensor([0, 0, 4, n - 1])) for n in (9, 30)]
    parts = sample(5, 3).round(), sample()
    assert_gradients(run, parts, *calls, dynamic_shapes=({0: "n"}, None))


def test_a_mean_of_bags_with_rows_past_the_last_is_an_error():
    parts = [nn.EmbeddingBag(5, 3, include_last_offset=True)]
    calls = [(torch.arange(5), torch.tensor([0, 2, end])) for end in (5, 4)]
    step = assert_gradients(lambda bags, *x: bags(*x), parts, calls[0])
    with pytest.raises(braze.ExecutionError, match="last offset"):
        step(*calls[1])


def test_an_embedding_bag_that_scales_by_frequency_is_refused():
    parts = [nn.EmbeddingBag(5, 3, scale_grad_by_freq=True)]
    with pytest.raises(braze.CaptureError, match=r"scale_grad_by_freq.*test_gradients\.py"):
        assert_gradients(lambda bags, x: bags(x), parts, (torch.tensor([[1, 2]]),))


@pytest.mark.parametrize(
    "options",
    [
        {"scale_factor": 2},
        {"size": (5, 3), "mode": "nearest-exact"},
        {"scale_factor": 1.5, "mode": "bilinear"},
        {"size": (4, 9), "mode": "bicubic", "align_corners": True},
        {"scale_factor": 0.5, "mode": "bilinear", "antialias": True},
    ],
    ids=str,
)
def test_resizing_under_weight_norm_at_any_size(options):
    parts = [nn.utils.parametrizations.weight_norm(nn.Conv2d(2, 3, 1))]
    calls = [(sample(2, 2, h, w),) for h, w in ((6, 7), (11, 4))]
    shapes = ({2: "h", 3: "w"},)
    assert_gradients(
        lambda layer, x: F.interpolate(layer(x), **options), parts, *calls, dynamic_shapes=shapes
    )


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_a_grid_at_and_past_the_border(mode, padding_mode):
    def run(image, grid, scale):
        return F.grid_sample(image * scale, grid, mode, padding_mode, align_corners=True)

    grid = sample(1, 4, 5, 2) * 1.5
    grid[0, 0, :2] = torch.tensor([[1.0, -1], [0, 1]])
    assert_gradients(run, (sample(1, 2, 3, 5), grid), (sample(),))


@pytest.mark.parametrize("p", [0.5, 1, 2, 3, INF])
def test_distances_of_equal_vectors(p):
    def run(x, scale):
        return torch.cdist(x, x * scale, p), F.pdist(torch.cat([x, x[:1]]), p)

    assert_gradients(run, [sample(4, 3)], (torch.ones(()),))


def find_determinants(x, scale):
    return torch.det(x), torch.det(x.mT * scale), torch.linalg.slogdet(x * scale)[1]


@pytest.mark.parametrize("is_transposed", [False, True])
def test_determinants_in_either_layout(is_transposed):
    x = sample(2, 4, 4) + 2 * torch.eye(4)
    assert_gradients(find_determinants, [x.mT if is_transposed else x], (torch.ones(()),))


def test_determinants_through_torch_compile():
    x = (sample(4, 4) + 2 * torch.eye(4)).requires_grad_()
    compiled = torch.compile(find_determinants, backend="braze", options={"fallback": False})
    both = (torch.autograd.grad(sum(f(x, 2)), x) for f in (compiled, find_determinants))
    torch.testing.assert_close(*both, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("position", range(SLICE))
def test_an_entry_passes_unless_it_is_a_known_gap(position):
    name = random.Random(0).sample(sorted(opinfo.load_database()), SLICE)[position]
    expected = "refused" if name in opinfo.load_gaps("gradient") else "pass"
    verdict = gradients.judge(name)
    assert verdict.kind in (expected, "skipped"), f"{name}: {verdict.detail}"


def draw_convolution():
    rank, groups = random.choice([1, 2, 2, 3]), random.choice([1, 1, 2, random.randint(3, 40)])
    channels, features = (
        groups * random.choice([1, random.randint(1, 150 // groups)]) for _ in "ab"
    )
    kind = getattr(nn, f"Conv{random.choice(['', '', 'Transpose'])}{rank}d")
    taps, strides, dilations, padding = (
        [random.randint(least, most) for _ in range(rank)]
        for least, most in ((1, 4), (1, 2), (1, 2), (0, 1))
    )
    layer = kind(channels, features, taps, strides, padding, dilation=dilations, groups=groups)
    return layer, [random.randint(8, (600, 30, 10)[rank - 1]) for _ in range(rank)]


@pytest.mark.parametrize("seed", range(24))
def test_both_gradients_of_a_convolution(seed):
    random.seed(seed)
    layer, sizes = draw_convolution()
    dtype = torch.float64 if seed % 6 == 5 else torch.float32
    calls = [
        (sample(2 + i, layer.in_channels, sizes[0] + 3 * i, *sizes[1:]).to(dtype),)
        for i in range(1 + seed % 2)
    ]
    parts = [layer.to(dtype), sample(layer.in_channels, *[1] * len(sizes)).to(dtype)]
    shapes = ({0: "batch", 2: "side"},) if len(calls) > 1 else None
    assert_gradients(
        lambda layer, scale, x: layer(x * scale) / 30,
        parts,
        *calls,
        dynamic_shapes=shapes,
        **({"arch": "native:x86-64-v3"} if seed % 4 == 2 and DEVICE == "cpu" else {}),
    )


@pytest.mark.parametrize(("channels", "side"), [(32, 64), (96, 18)])
def test_a_trained_filter_goes_through_winograds_transforms(channels, side):
    parts = [nn.Conv2d(channels, channels + 8, 3, padding=1), sample(channels, side, side)]
    assert_gradients(
        lambda layer, x, scale: layer(x[None] * scale) / 10, parts, (sample(3, 1, 1, 1),)
    )


def test_a_filters_gradient_with_any_number_of_features():
    def find(x, gradient):
        return nn.grad.conv2d_weight(x, (gradient.shape[1], 5, 3, 3), gradient)

    calls = [(sample(2, 5, 8, 8), sample(2, n, 6, 6)) for n in (19, 7)]
    fast = braze.compile(find, calls[0], dynamic_shapes=(None, {1: "n"}), device=DEVICE)
    torch.testing.assert_close(fast(*calls[1]), find(*calls[1]), rtol=1e-4, atol=1e-4)
