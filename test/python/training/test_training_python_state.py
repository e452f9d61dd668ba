"""A compiled step follows the Python state that it reads, and stores what the model assigns."""

import enum
import itertools
import math
import types
import weakref

import pytest
import torch
import torch.nn.functional as F
from agreement import sample
from test_training import Custom, Pair, momentum
from torch import nn
from torch.nn.utils import prune

import braze
from braze._compile.session import Session

SMOOTHING = 0.0


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.activation, self.last = nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)
        self.config = types.SimpleNamespace(beta=1.0, reduction="mean")
        self.weights, self.mask = {"fit": 1.0, "decay": [0.1]}, torch.ones(4)

    def forward(self, x):
        hidden = self.activation(self.first(x)) * self.mask
        fit = getattr(torch, self.config.reduction)((self.last(hidden) - SMOOTHING).square())
        decay = self.config.beta * self.weights["decay"][0] * hidden.abs().mean()
        return self.weights["fit"] * fit + (decay if self.config.beta < 5 else 0)


@pytest.fixture
def compilations(monkeypatch):
    seen, original = [], Session.compile
    monkeypatch.setattr(Session, "compile", lambda *x, **y: seen.append(1) or original(*x, **y))
    return seen


CHANGES = {
    "namespace": lambda m: setattr(m.config, "beta", 3.0),
    "text": lambda m: setattr(m.config, "reduction", "sum"),
    "dict": lambda m: m.weights.update(fit=0.25),
    "list": lambda m: m.weights["decay"].insert(0, 2.0),
    "tensor": lambda m: setattr(m, "mask", torch.arange(4.0)),
    "module": lambda m: setattr(m, "activation", nn.Softplus()),
    "forward": lambda m: setattr(m.activation, "forward", torch.sin),
    "hook": lambda m: m.first.register_forward_hook(lambda _, __, output: output * 3),
    "pruning": lambda m: prune.l1_unstructured(m.first, "weight", 0.5),
    "global": lambda m: globals().update(SMOOTHING=0.5),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_takes_effect_at_the_next_step(change, monkeypatch):
    monkeypatch.setitem(globals(), "SMOOTHING", 0.0)
    pair = Pair(Model(), momentum, sample(5, 3))
    pair.train(sample(5, 3))
    for model in (pair.ours, pair.theirs):
        CHANGES[change](model)
    for _ in range(2):
        pair.train(sample(5, 3))
    pair.check()


def test_a_number_that_keeps_changing_becomes_an_input(compilations):
    pair = Pair(Model(), momentum, sample(5, 3))
    for i in range(40):
        pair.ours.config.beta = pair.theirs.config.beta = i / 4
        pair.train(sample(5, 3))
    pair.check()
    # For the first value, for any below 5, and for the rest.
    assert len(compilations) == 3


SCHEDULES = {
    "cosine": lambda y, value: y * math.cos(value) * math.exp(-value),
    "smoothing": lambda y, value: F.cross_entropy(y, y.argmax(1), label_smoothing=value),
    "blend": lambda y, value: y.lerp(y.square(), value),
    "spread": lambda y, value: torch.distributions.Normal(y, value).log_prob(y * 0),
    "type": lambda y, value: y * (value if type(value) is float else 1),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_common_schedules_compile_twice(name, compilations):
    layer = nn.Linear(3, 3)
    model = Custom(layer, lambda m, x: SCHEDULES[name](m(x), m.value).mean() / 100)
    layer.value = 0.9
    pair = Pair(model, momentum, sample(5, 3))
    for value in (0.8, 0.7, 0.6, 0.5):
        pair.ours.layers.value = pair.theirs.layers.value = value
        pair.train(sample(5, 3))
    assert len(compilations) == 2


def test_a_scheduled_dropout_drops_its_share(compilations):
    layers = nn.Sequential(nn.PReLU(), nn.Dropout())
    model, x = (
        Custom(layers, lambda m, x: (m(x).mean(), (m(x) == 0).float().mean())),
        torch.ones(9999),
    )
    step = braze.compile_training(model, x, momentum(model))
    for layers[1].p in (0.1, 0.2, 0.7):
        assert [*map(float, step(x))] == pytest.approx([1, layers[1].p], abs=0.05)
    assert len(compilations) == 2


def test_each_replacement_of_an_unnamed_module_is_seen():
    layers = nn.Sequential(nn.Linear(3, 3), nn.Tanh())
    pair = Pair(Custom(layers, lambda m, x: m(x).mean()), momentum, sample(5, 3))
    for kind in (nn.Tanh, nn.Sigmoid, nn.Softplus):
        pair.ours.layers[1], pair.theirs.layers[1] = kind(), kind()
        pair.train(sample(5, 3))


class Owner:
    scale = 1.0


def test_state_behind_a_python_module_a_weak_reference_and_the_environment(monkeypatch):
    package, owner = types.ModuleType("package"), Owner()
    package.settings, proxy = types.ModuleType("package.settings"), weakref.proxy(owner)
    package.settings.scale = 1.0

    def loss(layer, x):
        import os

        scale = package.settings.scale * proxy.scale * float(os.environ.get("LOSS_SCALE", "1"))
        return layer(x).mean() * scale

    pair = Pair(Custom(nn.Linear(3, 3), loss), momentum, sample(5, 3))
    for change in (
        lambda: setattr(package.settings, "scale", 2.0),
        lambda: setattr(owner, "scale", 3.0),
        lambda: monkeypatch.setenv("LOSS_SCALE", "5"),
    ):
        change()
        pair.train(sample(5, 3))


def test_a_shared_configuration_may_stop_being_shared():
    layers = nn.Sequential(nn.Linear(3, 3), nn.Tanh())
    layers[0].config = layers[1].config = types.SimpleNamespace(scale=1.0)
    model = Custom(layers, lambda m, x: m(x).mean() * m[0].config.scale + m[1].config.scale)
    pair = Pair(model, momentum, sample(5, 3))
    for change in (
        lambda m: setattr(m[0].config, "scale", 2.0),
        lambda m: setattr(m[0], "config", types.SimpleNamespace(scale=3.0)),
    ):
        for each in (pair.ours, pair.theirs):
            change(each.layers)
        pair.train(sample(5, 3))


Phase = enum.Enum("Phase", ["EVEN", "ODD"])


@pytest.mark.parametrize(
    ("act", "reason"),
    [
        (lambda m: next(m.numbers), "iterator"),
        (lambda m: setattr(m, "phase", Phase.ODD) or 1, "attribute layers.phase"),
        (lambda m: setattr(m, "previous", m.weight.detach()) or 1, "previous shares memory"),
    ],
)
def test_what_a_step_cannot_repeat_is_refused(act, reason):
    model = Custom(layer := nn.Linear(3, 3), lambda m, x: m(x).mean() * act(m))
    layer.numbers, layer.phase = itertools.count(), Phase.EVEN
    with pytest.raises(braze.CaptureError, match=reason):
        braze.compile_training(model, sample(3), momentum(model))


def test_state_that_the_step_does_not_read_compiles_nothing(compilations):
    pair = Pair(Model(), momentum, sample(5, 3))
    for i in range(40):
        pair.ours.note = pair.ours.config.name = f"epoch {i}"
        pair.train(sample(5, 3))
    assert len(compilations) == 1


class Warming(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.steps, self.hidden = nn.Linear(3, 3), 0, torch.zeros(3)

    def forward(self, x):
        self.steps += 1
        y = self.layer(x + self.hidden)
        self.hidden = y.mean(0).detach()
        return y.square().mean() * min(self.steps / 4, 1.0)


def test_what_the_model_assigns_is_assigned_at_each_step(compilations):
    pair = Pair(Warming(), momentum, sample(5, 3))
    assert pair.ours.steps == 0
    for _ in range(8):
        pair.train(sample(5, 3))
    pair.check()
    assert (type(pair.ours.steps), pair.ours.steps) == (int, 8)
    torch.testing.assert_close(pair.ours.hidden, pair.theirs.hidden)
    assert len(compilations) == 1


def test_text_that_keeps_changing_is_named_at_the_limit():
    class Named(nn.Linear):
        label = ""

        def forward(self, x):
            return super().forward(x).sum() * len(self.label)

    model, x = Named(1, 1), sample(1)
    step = braze.compile_training(model, x, momentum(model))
    for length in range(1, 32):
        model.label = "a" * length
        step(x)
    model.label += "a"
    with pytest.raises(braze.InputError, match=r"32 times.*such as label"):
        step(x)


def rebind(state, x):
    state.mean = x if state.mean is None else (state.mean + x) / 2
    return state.mean


def add_an_attribute(state, x):
    if not hasattr(state, "total"):
        state.total = torch.zeros(3)
    return state.total.add_(x)


def add_an_item(state, x):
    return state.table.setdefault("total", torch.zeros(3)).add_(x)


def count_from_none(state, x):
    if state.mean is None:
        state.total, state.mean = torch.zeros(3), 0
    state.total, state.mean = state.total + x, state.mean + 1
    return state.total / state.mean


def keep_scratch(state, x):
    state.table[0] = torch.distributions.Normal(x, 1.0, validate_args=False)
    return state.table[0].mean


def read_an_object(state, x):
    last, state.mean = state.mean, torch.distributions.Normal(x, 1.0, validate_args=False)
    return x if last is None else last.mean


def add_by_number(state, x):
    return state.table.setdefault(0, torch.zeros(3)).add_(x)


class Tracker:
    """It passes for a library's."""

    __module__ = "torch.library"

    def __init__(self):
        self.mean, self.table = None, {}


class Centered(nn.Module):
    def __init__(self, track):
        super().__init__()
        self.layer, self.state, self.track = nn.Linear(3, 3), Tracker(), track

    def forward(self, x):
        y = self.layer(x)
        return (y - self.track(self.state, y.detach().mean(0))).square().mean()


@pytest.mark.parametrize(
    "track", [rebind, add_an_attribute, add_an_item, count_from_none, keep_scratch]
)
def test_a_librarys_object_keeps_the_tensors_that_a_step_gives_it(track):
    pair = Pair(Centered(track), momentum, sample(5, 3))
    for _ in range(4):
        pair.train(sample(5, 3))
    pair.check()


@pytest.mark.parametrize("track", [add_by_number, read_an_object])
def test_tensors_that_a_librarys_object_would_lose_are_refused(track):
    with pytest.raises(braze.CaptureError, match=r"state\.(table|mean)"):
        Pair(Centered(track), momentum, sample(5, 3))
