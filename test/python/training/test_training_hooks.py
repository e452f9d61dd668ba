"""Each hook of a step has the effect that it has in PyTorch, or is refused by name."""

import contextlib
import copy

import pytest
import torch
from agreement import sample
from test_training import Custom, Pair, assert_alike, momentum
from torch import nn
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

import braze


def make_model():
    layers = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2))
    return Custom(layers, lambda layers, x: layers(x).square().mean())


def halve(weight):
    weight.grad /= 2


def replace(weight):
    weight.grad = weight.grad.sign()


def consume(weight):
    weight.data.sub_(weight.grad)
    weight.grad = None


def mend(gradient):
    if gradient.isnan().any():
        return torch.zeros_like(gradient)
    return None


def reverse_gradient(_, inputs, output):
    output.register_hook(torch.neg)


HOOKS = {
    "gradient": lambda m: m[0].weight.register_hook(lambda x: x.clamp(-0.01, 0.01)),
    "gradient with a branch": lambda m: m[0].weight.register_hook(mend),
    "accumulated in place": lambda m: m[0].weight.register_post_accumulate_grad_hook(halve),
    "accumulated and replaced": lambda m: m[0].bias.register_post_accumulate_grad_hook(replace),
    "accumulated and consumed": lambda m: m[2].bias.register_post_accumulate_grad_hook(consume),
    "before backward": lambda m: m[2].register_full_backward_pre_hook(lambda _, x: (-x[0],)),
    "after backward": lambda m: m[1].register_full_backward_hook(lambda _, x, y: (x[0] * 3,)),
    "before forward": lambda m: m[2].register_forward_pre_hook(lambda _, x: x[0] * 2),
    "on an activation": lambda m: m[1].register_forward_hook(reverse_gradient),
}


@pytest.mark.parametrize("name", HOOKS)
def test_a_hook_is_followed_from_its_registration_to_its_removal(name):
    pair = Pair(make_model(), momentum, sample(6, 4))
    pair.train(sample(6, 4))
    with HOOKS[name](pair.ours.layers), HOOKS[name](pair.theirs.layers):
        for _ in range(2):
            pair.train(sample(6, 4))
        pair.check()
    pair.train(sample(6, 4))
    pair.check()


def test_a_hook_for_every_module_is_followed():
    pair = Pair(make_model(), momentum, sample(6, 4))
    with nn.modules.module.register_module_forward_hook(lambda _, x, y: y * 2):
        pair.train(sample(6, 4))
    pair.check()


@pytest.mark.parametrize(
    ("register", "name"),
    [
        (lambda m: m[0].weight.register_hook(lambda x: print("seen")), "lambda"),
        (lambda m: m[1].register_full_backward_hook(lambda *_: print("seen")), "lambda"),
    ],
)
def test_a_gradient_hook_that_only_observes_is_refused(register, name):
    model = make_model()
    step = braze.compile_training(model, sample(6, 4), momentum(model))
    register(model.layers)
    with pytest.raises(braze.CaptureError, match=f"hook.*{name}.*copy what it needs"):
        step(sample(6, 4))


def test_a_gradient_hook_may_keep_what_it_sees():
    def watch(layers):
        norms, last = [], [torch.zeros(4, 4)]

        def keep(gradient):
            norms.append(gradient.norm())
            last[0] = gradient * 1

        layers[0].weight.register_hook(keep)
        return norms, last

    pair = Pair(make_model(), momentum, sample(6, 4))
    ours, theirs = watch(pair.ours.layers), watch(pair.theirs.layers)
    for _ in range(3):
        pair.train(sample(6, 4))
    torch.testing.assert_close(ours, theirs)


def test_a_hook_on_accumulated_gradients_sees_the_sum_so_far():
    ours = make_model()
    theirs = copy.deepcopy(ours)
    for model in (ours, theirs):
        HOOKS["accumulated in place"](model.layers)
    step, optimizer = (
        braze.compile_training(ours, sample(6, 4), momentum(ours), accumulate=3),
        momentum(theirs),
    )
    for i in range(6):
        step(x := sample(6, 4))
        (theirs(x) / 3).backward()
        if i % 3 == 2:
            optimizer.step()
            optimizer.zero_grad()
    assert_alike(ours, theirs)


def shrink(optimizer, *_):
    for weight in optimizer.param_groups[0]["params"]:
        weight.data.mul_(0.9)


def wrap_step(optimizer, hook):
    original = optimizer.step
    optimizer.step = lambda: (hook(optimizer), original())
    return contextlib.nullcontext()


@pytest.mark.parametrize(
    "register",
    [
        torch.optim.Optimizer.register_step_pre_hook,
        torch.optim.Optimizer.register_step_post_hook,
        wrap_step,
    ],
)
def test_an_optimizers_hook_runs_whenever_it_is_registered(register):
    pair = Pair(make_model(), momentum, sample(6, 4))
    for _ in range(2):
        pair.train(sample(6, 4))
    with register(pair.optimizers[0], shrink), register(pair.optimizers[1], shrink):
        pair.train(sample(6, 4))
    pair.train(sample(6, 4))
    pair.check()


@pytest.mark.parametrize(
    "register", [register_optimizer_step_pre_hook, register_optimizer_step_post_hook]
)
def test_a_hook_for_every_optimizer_runs(register):
    pair = Pair(make_model(), momentum, sample(6, 4))
    for _ in range(2):
        pair.train(sample(6, 4))
    with register(shrink):
        pair.train(sample(6, 4))
    pair.train(sample(6, 4))
    pair.check()
