"""An optimizer's own code is recorded, and leaves what it leaves in PyTorch."""

import collections
import copy
import math

import pytest
import torch
from agreement import DEVICE, sample
from test_training import Custom, Pair, Regression, assert_alike, batch, devices
from torch import nn, optim

import braze


def count_programs(step):
    return len(step._engine._variants.executables)


# Each with the number of its programs. A first step that computes its state has its own.
PYTORCHS = {
    "sgd": (lambda p: optim.SGD(p, 0.1, 0.8, nesterov=True, weight_decay=0.1), 1),
    "damped": (lambda p: optim.SGD(p, 0.1, 0.8, dampening=0.3, maximize=True), 2),
    "adam": (lambda p: optim.Adam(p, 0.01, eps=1e-4, weight_decay=0.1, amsgrad=True), 1),
    "fused": (lambda p: optim.AdamW(p, 0.01, eps=1e-4, fused=True), 1),
    "foreach": (lambda p: optim.AdamW(p, 0.01, eps=1e-4, foreach=True), 1),
    "rmsprop": (lambda p: optim.RMSprop(p, 0.01, eps=1e-4, momentum=0.5, centered=True), 1),
    "adagrad": (lambda p: optim.Adagrad(p, 0.1, 0.1, 0.1, 0.5), 1),
    "adadelta": (lambda p: optim.Adadelta(p, weight_decay=0.1), 1),
    "adamax": (lambda p: optim.Adamax(p, 0.01, eps=1e-4), 1),
    "nadam": (lambda p: optim.NAdam(p, 0.01, eps=1e-4), 1),
    "radam": (lambda p: optim.RAdam(p, 0.01, eps=1e-4), 2),
    "adafactor": (lambda p: optim.Adafactor(p, 0.1), 1),
    "asgd": (lambda p: optim.ASGD(p, 0.1, t0=3), 4),
    "rprop": (lambda p: optim.Rprop(p, 0.01), 2),
}


@pytest.mark.parametrize("name", PYTORCHS)
def test_pytorchs_optimizers_with_groups_and_a_schedule(name):
    def make_optimizer(model):
        first, *rest = model.parameters()
        return PYTORCHS[name][0]([{"params": [first], "lr": 0.02}, {"params": rest}])

    pair = Pair(Regression(), make_optimizer, batch())
    assert_alike(*pair.optimizers, exactly=True)
    schedules = [optim.lr_scheduler.StepLR(each, 1, 0.8) for each in pair.optimizers]
    for _ in range(9):
        pair.train(*batch())
        for schedule in schedules:
            schedule.step()
    pair.check()
    assert count_programs(pair.step) <= PYTORCHS[name][1]


def test_a_list_of_optimizers():
    def make(model):
        matrices, others = (
            [x for x in model.parameters() if (x.dim() == 2) == y] for y in (True, False)
        )
        return [optim.Muon(matrices, 0.02), optim.AdamW(others, eps=1e-4)]

    ours = Regression()
    theirs = copy.deepcopy(ours)
    step, optimizers = (
        braze.compile_training(ours, batch(), make(ours), device=DEVICE),
        make(theirs),
    )
    for _ in range(3):
        step(*(args := batch()))
        theirs.zero_grad()
        theirs(*args).backward()
        for optimizer in optimizers:
            optimizer.step()
    # Muon's iteration is in bfloat16.
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=2e-3)


class Counting(optim.Optimizer):
    """In the old style: Python numbers as state, `data`, and `math`."""

    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.05, "betas": (0.9, 0.99)})

    def step(self):
        for group in self.param_groups:
            for p in (x for x in group["params"] if x.grad is not None):
                state = self.state[p]
                if not state:
                    state["step"], state["mean"] = 0, torch.zeros_like(p.data)
                state["step"] += 1
                state["mean"].mul_(group["betas"][0]).add_(p.grad.data)
                size = group["lr"] * math.sqrt(1 - group["betas"][1] ** state["step"])
                p.data.add_(state["mean"], alpha=-max(size, 0.007))


class Rebinding(optim.Optimizer):
    """Its state is made from the gradient, is rebound, and has a trust ratio that it reads."""

    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.05})

    @torch.no_grad()
    def step(self):
        self.state["calls"] = self.state.get("calls", 0) + 1
        for p in self.param_groups[0]["params"]:
            state = self.state[p]
            state["mean"] = 0.9 * state["mean"] + p.grad if "mean" in state else p.grad.clone()
            state["ratio"] = p.norm() / (state["mean"].norm() + 1)
            p -= (
                self.param_groups[0]["lr"]
                * state["ratio"].item()
                / self.state["calls"]
                * state["mean"]
            )


class Listwise(optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.05})

    @torch.no_grad()
    def step(self):
        weights = self.param_groups[0]["params"]
        gradients = [x.grad for x in weights]
        means = [self.state[x].setdefault("mean", torch.zeros_like(x)) for x in weights]
        torch._foreach_lerp_(means, gradients, 0.3)
        scales = torch._foreach_maximum(torch._foreach_abs(means), 0.1)
        torch._foreach_mul_(weights, 1 - 0.01 * torch.stack(torch._foreach_norm(gradients)).sum())
        torch._foreach_addcdiv_(weights, means, scales, [-self.param_groups[0]["lr"]] * len(means))


class Lookahead(optim.Optimizer):
    """It shares the groups of the optimizer inside it."""

    def __init__(self, parameters):
        self.inner, self.count = optim.Adam(parameters, 0.01, eps=1e-4), 0
        super().__init__(self.inner.param_groups, {})
        self.param_groups = self.inner.param_groups

    @torch.no_grad()
    def step(self):
        self.inner.step()
        self.count += 1
        for p in self.param_groups[0]["params"] if self.count % 3 == 0 else ():
            if "slow" not in self.state[p]:
                self.state[p]["slow"] = p.clone()
            p.copy_(self.state[p]["slow"].lerp_(p, 0.5))


@devices
@pytest.mark.parametrize(
    ("kind", "most"), [(Counting, 2), (Rebinding, 2), (Listwise, 2), (Lookahead, 3)]
)
def test_users_own_optimizers(kind, most, device):
    pair = Pair(Regression(), lambda model: kind(model.parameters()), batch(), device=device)
    for _ in range(10):
        pair.train(*batch())
    pair.check()
    assert count_programs(pair.step) <= most


def test_the_optimizers_of_timm_and_transformers():
    from timm.optim import Lamb, Lion
    from transformers import Adafactor

    for kind in (Lamb, Lion, Adafactor):
        pair = Pair(Regression(), lambda model, kind=kind: kind(model.parameters()), batch())
        for _ in range(4):
            pair.train(*batch())
        pair.check()


def test_parameters_that_start_later_have_their_own_count():
    pair = Pair(
        Regression(), lambda model: optim.RAdam(model.parameters(), 0.01, eps=1e-4), batch()
    )
    for i in range(10):
        for model in (pair.ours, pair.theirs):
            model.layers[0].requires_grad_(i >= 3)
        pair.train(*batch())
    pair.check()


def test_groups_and_state_may_change_between_steps():
    pair = Pair(
        Regression(), lambda model: optim.Adam(model.layers[4].parameters(), eps=1e-4), batch()
    )
    for i in range(8):
        for model, optimizer in zip((pair.ours, pair.theirs), pair.optimizers, strict=True):
            model.zero_grad()
            if i == 2:
                optimizer.add_param_group({"params": model.layers[0].parameters(), "lr": 0.1})
            elif i == 4:
                optimizer.state = collections.defaultdict(dict)
            elif i == 6:
                optimizer.param_groups[0].update(weight_decay=0.5, lr=torch.tensor(0.02))
        pair.train(*batch())
    pair.check()


def test_a_parameter_of_rank_zero():
    layer = nn.Linear(4, 2)
    layer.scale, layer.shift = nn.Parameter(torch.tensor(1.0)), nn.Parameter(torch.tensor(1.0))
    model = Custom(layer, lambda m, x: (m(x) * m.scale + m.shift).square().mean())
    pair = Pair(model, lambda model: optim.Adam(model.parameters(), 0.1), sample(6, 4))
    for _ in range(4):
        pair.train(sample(6, 4))
    pair.check()


def test_state_that_a_step_cannot_keep_is_refused():
    class Remembering(optim.SGD):
        def step(self):
            for p in self.param_groups[0]["params"]:
                self.state[p].setdefault("history", []).append(p.grad.clone())
            super().step()

    model = Regression()
    step = braze.compile_training(model, batch(), Remembering(model.parameters()))
    step(*batch())
    before = copy.deepcopy(model)
    with pytest.raises(braze.CaptureError, match=r"Remembering\.state\.0.*test_optimizers\.py"):
        step(*batch())
    assert_alike(model, before, exactly=True)


class Recommender(nn.Module):
    def __init__(self, sparse):
        super().__init__()
        self.users = nn.Embedding(3000, 6, padding_idx=0, sparse=sparse)
        self.items = nn.EmbeddingBag(2000, 6, sparse=sparse)

    def forward(self, ids):
        return (self.users(ids).mean(1) * self.items(ids) + self.users(ids[:, 0])).square().mean()


@devices
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("kind", [optim.SGD, optim.Adagrad])
def test_large_tables_of_which_a_batch_reads_a_few_rows(kind, sparse, device):
    theirs = copy.deepcopy(ours := Recommender(sparse))
    batches = [torch.randint(9, (n, 5)) * 200 for n in (8, 3, 700, 8)]
    options = {"device": device, "dynamic_shapes": ({0: "n"},)}
    step = braze.compile_training(ours, batches[0], kind(ours.parameters(), 0.1), **options)
    optimizer = kind(theirs.parameters(), 0.1)
    for ids in batches:
        step(ids)
        optimizer.zero_grad()
        theirs(ids).backward()
        optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-3, atol=1e-5)


def test_a_rate_that_would_spoil_every_row_is_an_error():
    model, ids = Recommender(False), torch.randint(9, (4, 5))
    step = braze.compile_training(model, ids, optim.SGD(model.parameters(), math.inf))
    with pytest.raises(braze.ExecutionError, match="not finite"):
        step(ids)


def test_a_sparse_gradient_for_another_optimizer_is_refused():
    model = Recommender(True)
    with pytest.raises(braze.CaptureError, match=r"sparse=False.*test_optimizers\.py:\d+"):
        braze.compile_training(
            model, torch.randint(9, (4, 5)), optim.SparseAdam(model.parameters())
        )


def test_the_first_columns_of_a_square_table_are_not_its_rows():
    table = nn.Parameter(torch.zeros(64, 64))

    def loss(x):
        return (table.index_select(1, torch.arange(4)) * x).sum()

    braze.compile_training(loss, x := sample(64, 4), optim.SGD([table], 1), device=DEVICE)(x)
    torch.testing.assert_close(table.detach(), torch.cat([-x, torch.zeros(64, 60)], 1))


def test_lbfgs_takes_a_compiled_closure():
    theirs, args = copy.deepcopy(ours := Regression()), batch()
    with pytest.raises(braze.InputError, match=r"optimizer\.step\(closure\)"):
        braze.compile_training(ours, args, optim.LBFGS(ours.parameters()))

    def make_closure(model):
        def closure():
            model.zero_grad()
            (loss := model(*args)).backward()
            return loss

        return closure

    compiled = braze.compile_training(make_closure(ours), (), device=DEVICE)
    for model, closure in (ours, compiled), (theirs, make_closure(theirs)):
        optim.LBFGS(model.parameters(), max_iter=3).step(closure)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("foreach", [False, True])
def test_adam_updates_a_parameter_and_its_moments_in_one_kernel(foreach):
    def count_launches(make_optimizer):
        model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(10)))
        optimizer = make_optimizer(model.parameters(), lr=0.1, foreach=foreach)
        step = braze.compile_training(
            model, (sample(4, 8), sample(4, 8)), optimizer, loss_fn=nn.MSELoss(), device=DEVICE
        )
        return step.report().launches

    # The optimizer's factors take a few launches, and each of 20 parameters at most one.
    assert count_launches(optim.AdamW) <= count_launches(optim.SGD) + 20 + 8
