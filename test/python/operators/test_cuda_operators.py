"""The operators that PyTorch picks only on CUDA, against what they mean on the CPU.

`torch.compile` traces them on fake tensors, with their gradients, so no CUDA kernel is needed.
"""

import pytest
import torch
import torch.nn.functional as F
from agreement import DEVICE, sample
from torch import nn

import braze

aten = torch.ops.aten


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def compile_graph(function, **options):
    own = {"fallback": False, "device": DEVICE}
    return torch.compile(function, backend="braze", fullgraph=True, options=own, **options)


def differentiate(function, args):
    """The results, and the gradients of a sum in which their elements have different weights."""
    args = [x.clone().requires_grad_() for x in args]
    results = function(*args)
    results = results if isinstance(results, tuple) else (results,)
    loss = sum((y * torch.arange(y.numel()).view(y.shape).cos()).sum() for y in results)
    return results, torch.autograd.grad(loss, args)


def assert_trains_as(function, reference, *args, **options):
    actual = differentiate(compile_graph(function, **options), args)
    torch.testing.assert_close(actual, differentiate(reference, args), rtol=1e-4, atol=1e-4)


def flash(q, k, v, bias=None, **options):
    return aten._scaled_dot_product_flash_attention(q, k, v, **options)


def efficient(q, k, v, bias=None, **options):
    return aten._scaled_dot_product_efficient_attention(q, k, v, bias, True, **options)


def cudnn(q, k, v, bias=None, **options):
    return aten._scaled_dot_product_cudnn_attention(q, k, v, bias, True, **options)


each_attention = pytest.mark.parametrize("attend", [flash, efficient, cudnn])


@each_attention
@pytest.mark.parametrize(("is_causal", "dynamic"), [(False, False), (True, True)])
def test_attention(attend, is_causal, dynamic):
    options = {"is_causal": is_causal, "scale": 0.3}
    assert_trains_as(
        lambda *x: attend(*x, **options)[0],
        lambda *x: F.scaled_dot_product_attention(*x, **options, enable_gqa=True),
        sample(2, 6, 9, 8),
        *sample(2, 2, 3, 9, 8),
        dynamic=dynamic,
    )


def test_a_bias_and_its_gradient():
    args = sample(2, 3, 5, 8), *sample(2, 2, 3, 16, 8), sample(2, 3, 5, 16)
    assert_trains_as(lambda *x: efficient(*x)[0], F.scaled_dot_product_attention, *args)
    assert_trains_as(
        lambda *x: cudnn(*x, args[3])[0],
        lambda *x: F.scaled_dot_product_attention(*x, args[3]),
        *args[:3],
    )


@each_attention
def test_only_flash_attention_is_causal_from_the_end(attend):
    mask = torch.ones(5, 9, dtype=torch.bool).tril(4 if attend is flash else 0)
    assert_trains_as(
        lambda *x: attend(*x, is_causal=True)[0],
        lambda *x: F.scaled_dot_product_attention(*x, mask),
        sample(1, 2, 5, 8),
        *sample(2, 1, 2, 9, 8),
    )


@each_attention
def test_the_normalizer(attend):
    q, k, v = sample(3, 1, 2, 5, 8)
    actual = compile_graph(lambda *x: attend(*x, scale=1.0)[1])(q, k, v)
    assert actual.shape == attend(q.to("meta"), k.to("meta"), v.to("meta"))[1].shape
    torch.testing.assert_close(actual.flatten(2)[..., :5], (q @ k.mT).logsumexp(-1))


@each_attention
def test_the_gradient_drops_what_the_result_has_dropped(attend):
    # With these values, the result is the weights that were kept.
    args = *sample(2, 1, 2, 32, 32), torch.eye(32).expand(1, 2, 32, 32)
    compiled = compile_graph(lambda *x: attend(*x, dropout_p=0.25, scale=0.1)[0])
    actual = differentiate(compiled, args)
    is_kept = actual[0][0] != 0
    assert 0.7 < is_kept.float().mean() < 0.8
    assert not torch.equal(is_kept, differentiate(compiled, args)[0][0] != 0)
    expected = differentiate(lambda q, k, v: (q @ k.mT / 10).softmax(-1) * is_kept / 0.75 @ v, args)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_a_graph_that_drops_weights_is_never_left_to_pytorch():
    def attend(q, tiny):
        return efficient(q, q, q, dropout_p=0.5)[0], tiny.float()

    compiled = torch.compile(attend, backend="braze", fullgraph=True)
    with pytest.raises(braze.InputError, match="float8"):
        compiled(sample(1, 2, 8, 8), torch.ones(1, dtype=torch.float8_e5m2))


@pytest.mark.parametrize("biases", [0, 2])
def test_fused_cells(biases):
    def draw(gates):
        weights = sample(gates * 4, 5), sample(gates * 4, 4)
        return sample(3, 5), sample(3, 4), *weights, *sample(biases, gates * 4)

    def lstm(c, x, h, wi, wh, *b):
        return aten._thnn_fused_lstm_cell(x @ wi.t(), h @ wh.t(), c, *b)[:2]

    def gru(x, h, wi, wh, *b):
        return aten._thnn_fused_gru_cell(x @ wi.t(), h @ wh.t(), h, *b)[0]

    def reference(c, x, h, *weights):
        return torch.lstm_cell(x, (h, c), *weights)

    assert_trains_as(lstm, reference, sample(3, 4), *draw(4))
    assert_trains_as(lambda *x: lstm(*x)[1], lambda *x: reference(*x)[1], sample(3, 4), *draw(4))
    assert_trains_as(gru, torch.gru_cell, *draw(3))


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        (0, nn.RNN, {"nonlinearity": "relu", "bias": False}),
        (1, nn.RNN, {"batch_first": True}),
        (2, nn.LSTM, {"proj_size": 2, "bidirectional": True}),
        (3, nn.GRU, {"num_layers": 2}),
    ],
)
@torch.no_grad()
def test_cudnns_networks(mode, kind, options, is_packed):
    layer, x, sizes = kind(5, 4, **options), sample(3, 3, 5), []
    given = x
    if is_packed:
        given = nn.utils.rnn.pack_padded_sequence(x, [3, 2, 2], layer.batch_first)
        x, sizes = given.data, given.batch_sizes.tolist()
    weights, runs = list(layer.parameters()), layer.num_layers * (1 + layer.bidirectional)
    h, c = sample(runs, 3, layer.proj_size or 4), sample(runs, 3, 4) if mode == 2 else None
    settings = layer.proj_size, layer.num_layers, layer.batch_first, 0.0, False, layer.bidirectional

    def run(x):
        head = x, weights, len(weights) // runs, None, h, c, mode, 4
        return aten._cudnn_rnn(*head, *settings, sizes, None)[: 2 + (mode == 2)]

    y, last = layer(given, (h, c) if mode == 2 else h)
    expected = y.data, *(last if mode == 2 else [last])
    torch.testing.assert_close(compile_graph(run)(x), expected)


@pytest.mark.parametrize("is_training", [False, True])
def test_cudnns_batch_norm(is_training):
    ours, theirs = ([torch.zeros(3), torch.ones(3)] for _ in range(2))
    assert_trains_as(
        lambda x, w, b: aten.cudnn_batch_norm(x, w, b, *ours, is_training, 0.1, 1e-5)[0],
        lambda x, w, b: F.batch_norm(x, *theirs, w, b, is_training),
        sample(4, 3, 5, 5),
        *sample(2, 3),
    )
    torch.testing.assert_close(ours, theirs)
