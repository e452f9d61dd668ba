"""However a capture ends, the model, the optimizer and the inputs are as they were."""

import collections
import contextlib
import random
import signal
import sys
import threading
import types

import numpy as np
import pytest
import torch
from agreement import sample
from processes import ROOT, run_python
from torch import nn

import braze
from braze._run.interrupts import cleanly_interrupted
from braze._torch.effects.saved_tensors import SavedTensors

pytestmark = pytest.mark.filterwarnings("ignore")

TOTAL = torch.zeros(3)


@pytest.fixture(autouse=True)
def _interruptible():
    """A background job starts with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


class Slotted:
    __slots__ = ("count", "value")


class Model(nn.Module):
    shared = torch.zeros(3)

    def __init__(self, act, end=lambda x: None):
        super().__init__()
        self.act, self.end, self.layer = act, end, nn.Linear(3, 3)
        self.layer.bias.grad = torch.ones(3)
        self.register_buffer("odd", torch.tensor([0.0, torch.nan, 1.0]))
        self.register_buffer("whole", torch.arange(6.0).view(2, 3))
        self.row, self.items = self.whole[1], [torch.zeros(3), 1]
        self.nested = types.SimpleNamespace(table={"a": (torch.zeros(3),)}, count=0)
        self.window = collections.deque([torch.zeros(3)], maxlen=1)
        self.slotted, self.array, self.rng = Slotted(), np.zeros(3), np.random.default_rng(0)
        self.slotted.value = hidden = torch.zeros(3)
        enclosed = hidden.clone()
        self.get_enclosed = lambda: enclosed
        self.eval()

    def forward(self, x):
        self.act(self, x)
        self.end(x)
        return (self.layer(x) + self.odd.nan_to_num()).sum()


def describe_tensor(x):
    memory = x.untyped_storage()
    hooks = [len(table or ()) for table in (x._backward_hooks, x._post_accumulate_grad_hooks)]
    layout = memory._cdata, x.shape, x.stride(), x.storage_offset(), x.dtype, x.device
    autograd = x.requires_grad, x.grad_fn, x._version, hooks
    gradient = None if x.grad is None else describe_tensor(x.grad)
    return id(x), type(x), memory.tolist(), layout, autograd, gradient, list(vars(x))


def describe(model, x):
    tensors = [*model.parameters(), *model.buffers(), model.row, model.items[0], *model.window]
    tensors += [*model.nested.table["a"], model.slotted.value, model.get_enclosed()]
    modules = [
        (
            id(m),
            m.training,
            list(vars(m)),
            list(m._forward_hooks),
            list(m._forward_hooks_with_kwargs),
        )
        for m in model.modules()
    ]
    return [
        *map(describe_tensor, [*tensors, TOTAL, Model.shared, x]),
        *(modules, model.items[1:], model.nested.count, hasattr(model.slotted, "count")),
        *(model.array.tolist(), model.rng.bit_generator.state, random.getstate()),
        *(repr(np.random.get_state()), torch.get_rng_state().tolist()),  # noqa: NPY002
    ]


def write_everywhere(m, x):
    held = m.row, m.items[0], m.nested.table["a"][0], m.slotted.value, m.get_enclosed()
    for tensor in (*held, TOTAL, Model.shared, m.layer.bias.data):
        tensor.add_(x)
    m.odd[:1].neg_()
    x.zero_()


def replace_items(m, x):
    m.items[:] = x + 1, 2
    m.nested.table["a"], m.slotted.value = (x + 2,), x + 3
    m.window.append(x + 4)


def change_structure(m, x):
    m.extra, m.layer = nn.ReLU(), nn.Linear(3, 3)
    m.register_forward_hook(lambda *_: None, with_kwargs=True)
    m.register_buffer("late", x + 1)
    m.train()


def change_autograd(m, x):
    m.layer.weight.requires_grad_().register_hook(torch.neg)
    m.layer.weight.grad, m.layer.weight.note = torch.ones(3, 3), x
    m.layer.bias.requires_grad_(False).grad = None
    with torch.enable_grad():
        m.odd.add_(m.layer.weight[0])


def change_numbers(m, x):
    m.nested.count += 1
    m.slotted.count = random.random() + np.random.rand() + m.rng.random()  # noqa: NPY002
    m.array += 1
    torch.manual_seed(5)


ACTS = {
    "writes": write_everywhere,
    "items": replace_items,
    "structure": change_structure,
    "autograd": change_autograd,
    "numbers": change_numbers,
    "data": lambda m, x: setattr(m.layer.weight, "data", m.layer.weight.data * 2),
    "dtype": lambda m, x: m.double(),
    "resize": lambda m, x: m.whole.resize_(50),
    "set": lambda m, x: m.whole.set_(x),
    "strides": lambda m, x: m.whole.t_().unsqueeze_(0),
    "numpy": lambda m, x: m.row.numpy().fill(7),
}


def train(model, x):
    optimizer = torch.optim.Adam(model.parameters())
    try:
        braze.compile_training(model, x, optimizer)
    finally:
        assert not optimizer.state


CAPTURES = {
    "compile": braze.compile,
    "trace": lambda model, x: braze.check(model, x, frontend="trace"),
    "export": lambda model, x: braze.lower(model, x, to="aten", frontend="export"),
    "script": lambda model, x: braze.check(model, x, frontend="script"),
    "function": lambda model, x: braze.check(lambda y: model(y), x, frontend="trace"),
    "training": train,
}


def fail(_):
    raise ValueError("a fault in the model")


def interrupt(_=None):
    signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("capture", CAPTURES)
@pytest.mark.parametrize("act", ACTS)
def test_nothing_is_left_changed(act, capture):
    for end in (lambda _: None, fail, interrupt):
        model, x = Model(ACTS[act], end), sample(3)
        before = describe(model, x)
        with contextlib.suppress(braze.BrazeError, KeyboardInterrupt):
            CAPTURES[capture](model, x)
        assert describe(model, x) == before


@pytest.mark.parametrize("capture", CAPTURES)
@pytest.mark.parametrize("end", [lambda _: None, interrupt])
def test_ctrl_c_while_restoring_takes_effect_afterwards(capture, end, monkeypatch):
    model, x, restore = Model(write_everywhere, end), sample(3), SavedTensors.restore
    before, handler = describe(model, x), signal.getsignal(signal.SIGINT)
    monkeypatch.setattr(SavedTensors, "restore", lambda *args: (interrupt(), restore(*args)))
    with pytest.raises(KeyboardInterrupt):
        CAPTURES[capture](model, x)
    assert describe(model, x) == before
    assert signal.getsignal(signal.SIGINT) is handler


def test_ctrl_c_waits_for_the_end_of_a_type_check():
    class Interrupting(type):
        def __instancecheck__(cls, value):
            interrupt()
            answered.append(value)
            return True

    answered = []
    with pytest.raises(KeyboardInterrupt), cleanly_interrupted():
        isinstance(1, Interrupting("Kind", (), {}))
    assert answered == [1]


def count_calls(action, interrupts_at=None):
    """Python looks for signals when it enters a function."""
    count = 0

    def note(frame, *_):
        nonlocal count
        count += 1
        if count == interrupts_at:
            signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)

    try:
        sys.settrace(note)
        action()
    finally:
        sys.settrace(None)
    return count


def interrupt_at_many_points(capture):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    model, x = Model(write_everywhere), sample(3)
    before = describe(model, x)

    def run():
        with contextlib.suppress(braze.BrazeError, KeyboardInterrupt):
            CAPTURES[capture](model, x)

    run()
    count = count_calls(run)
    for point in range(10, count, count // 40):
        count_calls(run, point)
        assert describe(model, x) == before
        assert torch.is_grad_enabled()
        assert type(torch.ones(1)) is torch.Tensor


def test_ctrl_c_at_any_point():
    """In a process of its own, since PyTorch's internals may not survive every such point."""
    program = """
        from capture.test_side_effects import interrupt_at_many_points
        interrupt_at_many_points("trace")
        interrupt_at_many_points("training")
    """
    run_python(program, PYTHONPATH=str(ROOT / "test" / "python"))


def test_an_earlier_graph_can_still_be_differentiated():
    model, x = Model(write_everywhere), sample(3).requires_grad_()
    loss = (x * model.row).sum()
    with contextlib.suppress(braze.BrazeError):
        braze.compile(model, x)
    loss.backward()
    assert x.grad.tolist() == [3, 4, 5]


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        return self.total.add_(x) * 2


@pytest.mark.parametrize(
    "convert",
    [
        lambda model, x: torch.jit.script(model),
        lambda model, x: torch.jit.script(model).forward,
        lambda model, x: torch.jit.trace(model, x * 0, check_trace=False),
        lambda model, x: torch.export.export(model, (x,)),
    ],
)
def test_verifying_leaves_the_state_of_a_script_or_an_exported_program(convert):
    model, x = nn.Sequential(Accumulator()).eval(), sample(3)
    torch.testing.assert_close(braze.compile(convert(model, x), x)(x), x * 2)
    assert not model[0].total.any()


def test_a_kv_cache_in_a_closure_is_put_back():
    from transformers import DynamicCache

    cache, x = DynamicCache(), sample(1, 1, 2, 4)
    keys, _ = cache.update(x, x, 0)
    with pytest.raises(braze.CaptureError, match="keys"):
        braze.compile(lambda y: cache.update(y, y, 0)[0], x, frontend="trace")
    assert cache.layers[0].keys is keys


def test_state_that_shows_in_the_second_call_is_not_frozen():
    history = []

    def model(x):
        history.append(x + 1)
        return sum(history)

    with pytest.raises(braze.CaptureError, match="variable history"):
        braze.compile(model, sample(3), frontend="trace")


def test_a_memo_and_the_callers_own_counters_do_not_keep_a_model_from_compiling():
    memo, calls, x = {}, [], sample(3)

    def model(x):
        calls.append(1)
        return x + memo.setdefault("ramp", torch.arange(3))

    torch.testing.assert_close(braze.compile(model, x)(x), x + torch.arange(3))
    assert calls


@pytest.mark.parametrize("frontend", ["trace", "auto"])
def test_the_work_of_another_thread_is_not_undone(frontend):
    registry, progress = {"scale": torch.ones(3)}, torch.zeros(())

    def work():
        registry[len(registry)] = [torch.zeros(3) for _ in range(200)]
        progress.add_(1)

    def model(x):
        # The worker's tensors take the addresses that these leave free.
        x = torch.stack([x + i for i in range(200)]).sum(0)
        worker = threading.Thread(target=work)
        worker.start()
        worker.join()
        return x * registry["scale"]

    braze.compile(model, sample(3), frontend=frontend)
    assert len(registry) - 1 == progress > 0


def test_a_lazy_module_is_refused():
    model = nn.LazyLinear(2).eval()
    with pytest.raises(braze.CaptureError, match="weight is not initialized"):
        braze.compile(model, sample(3), frontend="trace")
    assert model.has_uninitialized_params()


def test_weights_and_inputs_can_still_be_resized():
    model, x = nn.Linear(2, 2).eval().requires_grad_(False), torch.ones(1, 2)
    braze.compile(model, x)
    assert model.bias.resize_(99).shape == x.resize_(99).shape
