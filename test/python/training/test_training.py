"""A compiled step against eager PyTorch's, and the state that it keeps."""

import copy
import gc
import io
import os
import subprocess
import sys
import textwrap

import pytest
import torch
import torch.nn.functional as F
from agreement import DEVICE, sample
from torch import nn
from torch.optim import SGD, Adam

import braze

devices = pytest.mark.parametrize("device", dict.fromkeys([DEVICE, "sim"]))


class Regression(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(4, 4, bias=False),
            nn.BatchNorm1d(4),
            nn.Tanh(),
            nn.Dropout(dropout),
            nn.Linear(4, 3),
        )

    def forward(self, x, label):
        return F.cross_entropy(self.layers(x), label)


class Custom(nn.Module):
    """Layers, with any function of them and the arguments as the loss."""

    def __init__(self, layers, loss):
        super().__init__()
        self.layers, self.loss = layers, loss

    def forward(self, *args):
        return self.loss(self.layers, *args)


def batch(rows=8):
    return sample(rows, 4), torch.randint(3, (rows,))


def assert_alike(ours, theirs, exactly=False):
    tolerances = {"rtol": 0, "atol": 0} if exactly else {"rtol": 1e-3, "atol": 1e-5}
    states = [
        x.state_dict()["state"] if hasattr(x, "step") else x.state_dict() for x in (ours, theirs)
    ]
    torch.testing.assert_close(*states, **tolerances)


class Pair:
    """Two copies of a model, of which Braze trains one and PyTorch the other."""

    def __init__(self, model, make_optimizer, example, **options):
        self.ours, self.theirs = model, copy.deepcopy(model)
        self.optimizers = make_optimizer(self.ours), make_optimizer(self.theirs)
        self.step = braze.compile_training(
            model, example, self.optimizers[0], **{"device": DEVICE, **options}
        )

    def train(self, *args):
        self.optimizers[1].zero_grad()
        expected = self.theirs(*args)
        expected.backward()
        self.optimizers[1].step()
        torch.testing.assert_close(self.step(*args), expected.detach(), rtol=1e-3, atol=1e-5)

    def check(self):
        assert_alike(self.ours, self.theirs)
        assert_alike(*self.optimizers)


def momentum(model):
    return SGD(model.parameters(), 0.1, 0.9)


class Clamped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, gradient):
        return gradient.clamp(-0.01, 0.01)


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.unused = nn.Embedding(20, 8), nn.Linear(2, 2)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True)
        self.layer.linear1.requires_grad_(False)

    def forward(self, ids):
        logits = Clamped.apply(self.layer(self.embed(ids))) @ self.embed.weight.t()
        return F.cross_entropy(logits.flatten(0, 1), ids.flatten())


def test_tied_frozen_and_unused_weights_at_any_length():
    pair = Pair(Language(), momentum, torch.randint(20, (2, 5)), dynamic_shapes=({1: "length"},))
    for length in (5, 9, 2, 40):
        pair.train(torch.randint(20, (2, length)))
    pair.check()
    assert len(pair.step._engine._variants.executables) == 1
    with pytest.raises(braze.InputError, match="dynamic_shapes"):
        pair.step(torch.randint(20, (3, 5)))


def test_a_size_may_come_from_the_data():
    class Pooled(nn.Linear):
        def forward(self, x, group):
            rows = torch.zeros(int(group.max()) + 1, 2)
            return rows.index_add(0, group, super().forward(x)).square().mean()

    pair = Pair(Pooled(4, 2), momentum, (sample(3, 4), torch.tensor([0, 1, 1])))
    pair.train(sample(3, 4), torch.tensor([1, 0, 0]))
    pair.train(sample(3, 4), torch.tensor([0, 0, 4]))
    pair.check()


def test_accumulation_clipping_and_a_loss_function():
    ours = Regression().layers
    theirs, batches = copy.deepcopy(ours), [batch() for _ in range(4)]
    options = {"accumulate": 2, "clip_norm": 0.1, "loss_fn": F.cross_entropy, "device": DEVICE}
    step, optimizer = (
        braze.compile_training(ours, batch(), momentum(ours), **options),
        momentum(theirs),
    )
    for i, (x, label) in enumerate(batches):
        step(x, label)
        (F.cross_entropy(theirs(x), label) / 2).backward()
        if i % 2:
            nn.utils.clip_grad_norm_(theirs.parameters(), 0.1)
            optimizer.step()
            optimizer.zero_grad()
        assert_alike(ours, theirs)


def test_autocast():
    ours, args = Regression(), batch()
    theirs = copy.deepcopy(ours)
    step = braze.compile_training(ours, args, momentum(ours), autocast=torch.bfloat16)
    with torch.autocast("cpu"):
        expected = theirs(*args)
    expected.backward()
    momentum(theirs).step()
    torch.testing.assert_close(step(*args), expected.detach(), rtol=1e-2, atol=0)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=2e-3)
    assert "bfloat16" in step.report().rounds_to


@devices
def test_the_host_sees_and_edits_the_state_between_steps(device):
    pair = Pair(Regression(), momentum, batch(), device=device)
    held = None
    for i in range(6):
        pair.train(*batch())
        pair.train(*batch())
        if i == 0:
            assert_alike(copy.deepcopy(pair.ours), pair.theirs)
        elif i == 1:
            for model in (pair.ours, pair.theirs):
                model.layers[0].weight.data.clamp_(-0.1, 0.1)
        elif i == 2:
            pair.optimizers[0].load_state_dict(copy.deepcopy(pair.optimizers[1].state_dict()))
        elif i == 3:
            held = pair.ours.state_dict()
        elif i == 4:
            torch.testing.assert_close(held, pair.theirs.state_dict(), rtol=1e-3, atol=1e-5)
            held = None
    pair.step = None
    gc.collect()
    file = io.BytesIO()
    torch.save(pair.ours.layers, file)
    assert_alike(torch.load(io.BytesIO(file.getvalue()), weights_only=False), pair.theirs.layers)
    pair.check()


@devices
def test_a_resumed_run_continues_bit_for_bit(device):
    def start():
        model = Regression(dropout=0.5)
        optimizer = Adam(model.parameters())
        step = braze.compile_training(model, batch(), optimizer, accumulate=2, device=device)
        return model, optimizer, step

    first, batches = start(), [batch() for _ in range(6)]
    for args in batches[:3]:
        first[2](*args)
    torch.manual_seed(1)
    second = start()
    for target, source in zip(second, first, strict=True):
        target.load_state_dict(copy.deepcopy(source.state_dict()))
    for args in batches[3:]:
        assert torch.equal(first[2](*args), second[2](*args))
    assert_alike(first[0], second[0], exactly=True)


@devices
def test_a_failed_step_changes_nothing(device):
    pair = Pair(Regression(), momentum, batch(), device=device)
    for _ in range(2):
        with pytest.raises(braze.ExecutionError, match="test_training"):
            pair.step(sample(8, 4), torch.full((8,), 3))
        pair.check()
        pair.train(*batch())


def test_an_argument_that_needs_a_gradient_is_refused():
    model, (x, label) = Regression(), batch()
    code = nn.Parameter(x.clone())
    optimizer = torch.optim.SGD([*model.parameters(), code], 0.1)
    step = braze.compile_training(model, (x, label), optimizer, device=DEVICE)
    for argument in (code, code * 2):
        with pytest.raises(braze.InputError, match="needs a gradient"):
            step(argument, label)
    assert not step(x.requires_grad_(), label).requires_grad


def test_the_models_mode_and_numbers_are_honoured():
    pair = Pair(Regression(), momentum, batch())
    for model in (pair.ours, pair.theirs):
        model.layers[1].eval().eps = 0.5
    pair.train(*batch())
    pair.check()


def test_refusals():
    model = Regression()
    with pytest.raises(braze.InputError, match="pass the optimizer"):
        braze.compile_training(model, batch())
    with pytest.raises(braze.InputError, match="need an optimizer"):
        braze.compile_training(model, batch(), clip_norm=1)
    with pytest.raises(braze.InputError, match="loss"):
        braze.compile_training(model.layers, sample(8, 4), momentum(model))
    model.calls = {}
    model.register_forward_hook(lambda module, *_: module.calls.update({len(module.calls): 1}))
    with pytest.raises(
        braze.CaptureError, match=r"calls at test_training.py:\d+.*outside the step"
    ):
        braze.compile_training(model, batch(), momentum(model))


def constrain(layer, x):
    layer.weight.data = layer.weight.data.renorm(2, 0, 0.25)
    return layer(x).square().mean()


def quantize_for_a_while(layer, x):
    exact = layer.weight.data
    layer.weight.data = exact.sign()
    loss = layer(x).square().mean()
    layer.weight.data = exact
    return loss


def assign_after_use(layer, x):
    loss = (layer(x) * layer.bias).square().mean()
    layer.weight.data, layer.bias.data = layer.weight.data.t(), layer.bias.data / 2
    return loss


def round_straight_through(layer, x):
    y = layer(x)
    y.data = y.data.sign()
    return (y * x).square().mean() + y.sum()


@devices
@pytest.mark.parametrize(
    "loss", [constrain, quantize_for_a_while, assign_after_use, round_straight_through]
)
def test_assigning_to_data(loss, device):
    pair = Pair(Custom(nn.Linear(4, 4), loss), momentum, sample(6, 4), device=device)
    for _ in range(3):
        pair.train(sample(6, 4))
    pair.check()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda m, x: setattr(m.bias, "data", x), "shared with another"),
        (lambda m, x: setattr(m.bias, "data", m.weight.data[0]), "shared with another"),
        (lambda m, x: setattr(m.bias, "data", x[:1] * 2), "another shape"),
        (lambda m, x: m.weight.t_(), r"t_\(\)"),
        (lambda m, x: m.bias.set_(x * 2), r"set_\(\)"),
    ],
)
def test_memory_that_a_step_cannot_leave_behind_is_refused(change, reason):
    model = Custom(nn.Linear(4, 4), lambda m, x: (m(x).sum(), torch.no_grad()(change)(m, x))[0])
    with pytest.raises(braze.CaptureError, match=reason):
        braze.compile_training(model, sample(4), momentum(model))


def test_assigning_to_an_inputs_data():
    def loss(layer, x):
        x.data = x.data * 2
        return layer(x).sum()

    model, x = Custom(nn.Linear(4, 4), loss), torch.ones(4)
    braze.compile_training(model, x, momentum(model), device=DEVICE)(x)
    assert x.tolist() == [2] * 4


def test_a_parameters_grad_is_neither_read_nor_set():
    pair = Pair(Regression(), lambda model: momentum(model.layers[0]), batch())
    first, second, *rest = pair.ours.parameters()
    first.grad, second.grad = torch.ones_like(first), torch.ones_like(second)
    pair.ours.layers[1].eps = pair.theirs.layers[1].eps = 0.1
    pair.train(*batch())
    pair.check()
    assert all((each.grad == 1).all() for each in (first, second))
    assert all(each.grad is None for each in rest)


def start_script(text, **environment):
    prelude = f"import sys; sys.path[:0] = {sys.path!r}\nfrom test_training import *\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(text)]
    return subprocess.Popen(
        command, env=os.environ | environment, stdout=subprocess.PIPE, text=True
    )


def test_a_lost_device_says_where_the_host_is():
    script = """
        model, args = Regression(), batch()
        optimizer = Adam(model.parameters())
        step = braze.compile_training(model, args, optimizer, device="sim")
        step(*args)
        before = copy.deepcopy((model, optimizer))
        with pytest.raises(braze.DeviceLostError, match="dates from step 1 of"):
            for _ in range(100):
                step(*args)
        assert_alike(model, before[0], exactly=True)
        assert_alike(optimizer, before[1], exactly=True)
        print(step(*args).isfinite().item())
    """
    assert start_script(script, BRAZE_SIM="lose_after=400").communicate(timeout=300)[0] == "True\n"
