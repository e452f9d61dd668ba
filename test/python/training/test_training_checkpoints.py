"""Activation checkpointing, and whatever else saves or seeds PyTorch's generator in a step."""

import copy

import pytest
import torch
import torch.nn.functional as F
from agreement import DEVICE, sample
from test_training import Custom, Pair, momentum
from torch import nn
from torch.distributed.algorithms._checkpoint import checkpoint_wrapper as wrappers
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

import braze

both_kinds = pytest.mark.parametrize("reentrant", [False, True])


def assert_train_alike(first, second, *args, **options):
    """With one seed, a checkpoint changes neither the random numbers nor the gradients."""
    steps = [
        braze.compile_training(model, args, momentum(model), seed=1, device=DEVICE, **options)
        for model in (first, second)
    ]
    for _ in range(3):
        torch.testing.assert_close(*(step(*args) for step in steps))
    torch.testing.assert_close(list(first.parameters()), list(second.parameters()))


def plainly(layers, x, **_):
    return layers(x)


def one_by_one(layers, x, **options):
    for layer in layers:
        x = checkpoint(layer, x, **options)
    return x


def nested(layers, x, **options):
    return checkpoint(lambda y: one_by_one(layers, y, **options), x, **options)


def in_segments(layers, x, **options):
    return checkpoint_sequential(layers, 3, x, **options)


def wrapped(layers, x, use_reentrant):
    kinds = wrappers.CheckpointImpl
    kind = kinds.REENTRANT if use_reentrant else kinds.NO_REENTRANT
    return wrappers.checkpoint_wrapper(layers, kind)(x)


def make_loss(run, **options):
    def loss(layers, x):
        return F.dropout(run(layers[1], layers[0](x), **options), 0.1).square().mean()

    return loss


@both_kinds
@pytest.mark.filterwarnings("ignore:.*(requires_grad|REENTRANT)")
@pytest.mark.parametrize("run", [one_by_one, nested, in_segments, wrapped])
def test_dropout_keeps_its_mask(run, reentrant):
    attention = nn.TransformerEncoderLayer(4, 2, 8, 0.3)
    inner = nn.Sequential(nn.Dropout(), attention, nn.Dropout1d(0.2), nn.Linear(4, 4))
    layers = nn.ModuleList([nn.Linear(4, 4), inner])
    checked = Custom(copy.deepcopy(layers), make_loss(run, use_reentrant=reentrant))
    assert_train_alike(Custom(layers, make_loss(plainly)), checked, sample(5, 3, 4))


@both_kinds
def test_dynamic_sizes_and_accumulation(reentrant):
    layers = nn.ModuleList([nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 4), nn.Dropout())])
    checked = Custom(copy.deepcopy(layers), make_loss(one_by_one, use_reentrant=reentrant))
    options = {"dynamic_shapes": ({0: "n"},), "accumulate": 2}
    assert_train_alike(Custom(layers, make_loss(plainly)), checked, sample(5, 4), **options)


@both_kinds
def test_hugging_faces_gradient_checkpointing(reentrant):
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"vocab_size": 16, "n_positions": 8, "n_embd": 8, "n_layer": 2, "n_head": 2}
    config = GPT2Config(**sizes, use_cache=False, bos_token_id=0, eos_token_id=0)
    plain = Custom(GPT2LMHeadModel(config), lambda model, ids: model(ids, labels=ids).loss)
    checked = copy.deepcopy(plain)
    checked.layers.gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert_train_alike(plain, checked, torch.randint(16, (2, 6)))


@both_kinds
@pytest.mark.parametrize("preserves", [False, True])
def test_the_gradient_has_the_forward_mask_only_if_the_state_is_preserved(reentrant, preserves):
    def loss(weights, x):
        options = {"use_reentrant": reentrant, "preserve_rng_state": preserves}
        y = checkpoint(lambda w: F.dropout(x * w), weights[0], **options)
        return y.sum(), y

    model, x = Custom(nn.ParameterList([torch.zeros(500) + 1]), loss), torch.ones(500)
    optimizer = torch.optim.SGD(model.parameters(), 1.0)
    _, y = braze.compile_training(model, x, optimizer, device=DEVICE)(x)
    gradient = 1 - model.layers[0].detach()
    assert set(gradient.tolist()) == {0, 2}
    assert torch.equal(gradient, y) == preserves


@both_kinds
def test_batch_norm_updates_its_statistics_twice_as_in_pytorch(reentrant):
    inner = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 4), nn.Tanh())

    def loss(layers, x):
        return checkpoint(layers[1], layers[0](x), use_reentrant=reentrant).square().mean()

    pair = Pair(Custom(nn.ModuleList([nn.Linear(4, 4), inner]), loss), momentum, sample(8, 4))
    for _ in range(2):
        pair.train(sample(8, 4))
    pair.check()
    assert inner[0].num_batches_tracked == 4
    assert all(parameter.grad is None for parameter in pair.ours.parameters())


@both_kinds
def test_a_number_is_read_in_both_passes(reentrant):
    def loss(layer, x, count):
        y = checkpoint(lambda h: (h * int(count)).sin(), layer(x), use_reentrant=reentrant)
        return y.mean()

    pair = Pair(Custom(nn.Linear(4, 2), loss), momentum, (sample(3, 4), torch.tensor(3)))
    pair.train(sample(3, 4), torch.tensor(3))
    pair.check()


def test_a_step_may_go_back_to_any_state_that_it_saved():
    def loss(layer, x):
        start = torch.get_rng_state().clone()
        first = torch.rand(9)
        with torch.random.fork_rng():
            second = torch.rand(9)
        again = torch.rand(9)
        end = torch.get_rng_state()
        torch.set_rng_state(start)
        both = torch.rand(18)
        torch.set_rng_state(end)
        return layer(x).sum(), first, second, again, both, torch.rand(9)

    model, x = Custom(nn.Linear(4, 2), loss), sample(4)
    state = torch.get_rng_state()
    step = braze.compile_training(model, x, momentum(model), device=DEVICE)
    assert torch.equal(torch.get_rng_state(), state)
    _, first, second, again, both, last = step(x)
    assert torch.equal(second, again)
    assert torch.equal(both, torch.cat([first, second]))
    assert len({*both.tolist(), *last.tolist(), *step(x)[1].tolist()}) == 36


STORED = torch.Generator().manual_seed(0).get_state()


@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize(
    "reseed",
    [
        lambda: torch.manual_seed(0),
        lambda: torch.default_generator.manual_seed(torch.initial_seed()),
        lambda: torch.set_rng_state(STORED),
        torch.seed,
    ],
)
def test_seeding_is_refused(reseed, is_last):
    def loss(layer, x):
        reseed()
        return (layer(x) if is_last else F.dropout(layer(x))).sum()

    model, x = Custom(nn.Linear(4, 2), loss), sample(4)
    torch.manual_seed(0)
    with pytest.raises(braze.CaptureError, match="seeds PyTorch's generator"):
        braze.compile_training(model, x, momentum(model))
    assert torch.equal(torch.get_rng_state(), STORED)


def test_a_step_that_would_repeat_its_numbers_is_refused():
    def loss(layer, x):
        with torch.random.fork_rng():
            return F.dropout(layer(x)).sum()

    model = Custom(nn.Linear(4, 2), loss)
    with pytest.raises(braze.CaptureError, match="fork_rng"):
        braze.compile_training(model, sample(4), momentum(model))


def test_a_random_fallback_is_refused_since_it_cannot_be_repeated():
    def loss(layer, x):
        return checkpoint(lambda y: y * torch.poisson(x), layer(x), use_reentrant=False).sum()

    model = Custom(nn.Linear(4, 4), loss)
    with pytest.raises(braze.CaptureError, match="aten::poisson"):
        braze.compile_training(model, torch.ones(4), momentum(model), fallback=True)


@both_kinds
def test_a_checkpoint_saves_memory(reentrant):
    def measure(run):
        blocks = [
            nn.Sequential(nn.Linear(8, 256), nn.GELU(), nn.Dropout(), nn.Linear(256, 8))
            for _ in range(12)
        ]
        layers = nn.Sequential(nn.Linear(8, 8), nn.Sequential(*blocks))
        model, args = Custom(layers, make_loss(run, use_reentrant=reentrant)), (sample(512, 8),)
        step = braze.compile_training(model, args, momentum(model), device=DEVICE)
        (executable,) = step._engine._variants.executables.values()
        return int(executable.report().arena_bytes)

    assert measure(one_by_one) < measure(plainly) / 4
