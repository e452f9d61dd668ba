"""Attention's dropout and backward pass, which keep no matrix of scores."""

import random

import pytest
import torch
import torch.nn.functional as F
from agreement import DEVICE, INF, sample
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.utils.checkpoint import checkpoint
from weighing import Weighed, assert_gradients

import braze

attend = F.scaled_dot_product_attention


def choose_arch(is_narrow):
    return {"arch": "native:x86-64-v3"} if is_narrow and DEVICE == "cpu" else {}


@pytest.mark.parametrize("seed", range(24))
def test_awkward_shapes_and_masks(seed):
    random.seed(seed)
    heads, shared = random.choice([(1, 1), (3, 3), (4, 2), (6, 1)])
    width, value_width = (random.choice([1, 16, 64, random.randint(2, 90)]) for _ in "ab")
    hiding = ["none", "causal", "bool", "bias"][seed % 4]

    def run(of_query, of_key, of_value, x, y, mask):
        operands = x[:, None] * of_query, y[:, None] * of_key, y[:, None, :, :1] * of_value
        mask = {"bool": mask > 0, "bias": mask.where(mask > -1, -INF)}.get(hiding)
        return attend(*operands, mask, is_causal=hiding == "causal", enable_gqa=True) / 4

    def draw():
        batch, queries, keys = random.randint(2, 4), random.randint(2, 150), random.randint(2, 200)
        mask = sample(batch, 1, queries, keys)
        mask[0, 0, 1] = -2
        return sample(batch, queries, width), sample(batch, keys, width), mask

    parts = sample(heads, 1, width), sample(shared, 1, width), sample(shared, 1, value_width)
    calls, options = [draw()], choose_arch(seed % 5 == 0)
    if seed % 3 == 0:
        calls.append(draw())
        options["dynamic_shapes"] = {0: "b", 1: "q"}, {0: "b", 1: "k"}, {0: "b", 2: "q", 3: "k"}
    assert_gradients(run, parts, *calls, **options)


@pytest.mark.parametrize(
    "shapes",
    [
        [(5, 4), (7, 4), (7, 3)],
        [(6, 1, 4), (6, 1, 4), (6, 1, 3)],
        [(2, 3, 5, 4), (7, 4), (3, 7, 2)],
        [(1, 1, 5, 4), (2, 3, 7, 4), (2, 1, 7, 2)],
        [(2, 2, 3, 5, 4)] * 3,
        [(2, 3, 5, 4), (2, 3, 0, 4), (2, 3, 0, 4)],
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_operands_of_any_rank_broadcast(shapes, dtype):
    parts = [sample(*shape).to(dtype) for shape in shapes]
    assert_gradients(lambda q, k, v, x: attend(q, k, v, scale=0.7) * x, parts, (sample(),))


def learn_a_bias(q, k, v, x):
    return attend(q, k, v, attn_mask=q[0, 0, :, :1] * x)


def penalize_slope(q, k, v, x):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        y = attend(q * x, k, v)
    return y, torch.autograd.grad(y.square().sum(), q, create_graph=True)


def write_to_everything(q, k, v, x):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        key = k * x
        return attend(query=q, key=key, value=v).relu_(), key.zero_()


def recompute(q, k, v, x):
    return checkpoint(lambda q: attend(q * x, k, v).sin(), q, use_reentrant=False)


def scale_by_a_tensor(q, k, v, x):
    return attend(q, k, v, scale=torch.tensor(8.0).rsqrt()) * x


def write_to_the_merged_heads(q, k, v, x):
    return attend(q, k, v).transpose(1, 2).reshape(2, 5, 12).mul_(x)


@pytest.mark.parametrize(
    "run",
    [
        *(learn_a_bias, penalize_slope, write_to_everything, recompute),
        *(scale_by_a_tensor, write_to_the_merged_heads),
    ],
)
def test_what_surrounds_attention(run):
    assert_gradients(run, [sample(2, 3, 5, 4) for _ in "qkv"], (sample(),))


@pytest.mark.parametrize("make", [causal_upper_left, causal_lower_right])
def test_a_causal_bias_is_not_its_elements(make):
    bias, parts = make(5, 9), [sample(2, 2, n, 4) for n in (5, 9, 9)]
    assert_gradients(lambda q, k, v, x: attend(q, k, v, bias) * x, parts, (sample(),))


@pytest.mark.parametrize("act", [lambda z: z.mul_(2), lambda z: z.register_hook(torch.neg)])
@pytest.mark.parametrize("merge", [torch.Tensor.contiguous, torch.flatten])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_the_result_is_copied_where_pytorch_copies_it(is_transposed, merge, act):
    def run(q, x):
        y = attend(q, q, q) * x
        y = y.transpose(1, 2) if is_transposed else y
        act(z := merge(y))
        return y, z

    assert_gradients(run, [sample(2, 3, 5, 4)], (sample(),))


def find_gradients(model, **options):
    optimizer = torch.optim.SGD(model.parameters(), lr=0, momentum=0.5)
    step = braze.compile_training(model, (sample(),), optimizer, device=DEVICE, seed=1, **options)
    step(torch.ones(()))
    return [optimizer.state[x]["momentum_buffer"] for x in model.parameters()]


@pytest.mark.parametrize("is_checkpointed", [False, True])
@pytest.mark.parametrize("is_causal", [False, True])
def test_the_backward_pass_drops_what_the_forward_pass_has(is_causal, is_checkpointed):
    chance, length = 0.3, 70

    def drop(q, k, v):
        return F.dropout(attend(q, k, v, None, chance, is_causal), 1e-9)

    def run(q, k, v, x):
        y = checkpoint(drop, q, k, v, use_reentrant=False) if is_checkpointed else drop(q, k, v)
        model.kept.copy_(y.detach())
        return y * x

    # With these values, the result is the weights themselves.
    parts = sample(2, 3, length, 8), sample(2, 3, length, 8), torch.eye(length).repeat(2, 3, 1, 1)
    model = Weighed(run, *parts)
    model.register_buffer("kept", torch.zeros(2, 3, length, length))
    actual = find_gradients(model, **choose_arch(is_causal))
    is_kept = model.kept != 0

    def imitate(q, k, v):
        return (attend(q, k, parts[2], is_causal=is_causal) * is_kept / (1 - chance)) @ v

    eager = Weighed(imitate, *(x.clone() for x in parts))
    expected = torch.autograd.grad(eager(), list(eager.parameters()))
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    seen = torch.ones(length, length).tril(0 if is_causal else length).bool()
    assert is_kept[..., seen].float().mean() == pytest.approx(1 - chance, abs=0.02)
    expanded = find_gradients(model, without=["composite"])
    torch.testing.assert_close(expanded, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("spoilt", range(4), ids=["query", "key", "value", "gradient"])
def test_with_dropout_a_nan_shows_behind_the_causal_mask(spoilt):
    *parts, factors = tensors = [sample(2, 4, 120, 8) for _ in range(4)]
    tensors[spoilt][0, 1, 60, 2] = float("nan")

    def run(q, k, v, x):
        y = attend(q, k, v, None, 0.2, True)
        model.kept.copy_(y.detach())
        return y * factors * x

    model = Weighed(run, *parts)
    model.register_buffer("kept", torch.zeros_like(factors))
    expected = [*torch.autograd.grad(model(torch.ones(())), list(model.parameters()))]
    expected.append(model.kept.clone())
    for ours, theirs in zip([*find_gradients(model), model.kept], expected, strict=True):
        assert torch.equal(ours.isnan(), theirs.isnan())


def test_autocast_rounds_the_operands():
    def run(q, k, v, x):
        with torch.autocast("cpu"):
            y = attend(q, k, v, is_causal=True)
        assert y.dtype == torch.bfloat16
        return y * x

    model = Weighed(run, *(sample(2, 3, 20, 8) for _ in "qkv"))
    expected = torch.autograd.grad(model(torch.ones(())), list(model.parameters()))
    torch.testing.assert_close(find_gradients(model), expected, rtol=2e-2, atol=2e-2)
