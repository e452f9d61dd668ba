"""A function that takes the whole step does, compiled, what it does in PyTorch."""

import csv
import io
import math
import random
import sys
import types

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from agreement import DEVICE, sample
from test_optimizers import count_programs
from test_training import Regression, batch, devices
from torch import nn, optim
from torch.optim import lr_scheduler, swa_utils

import braze


def describe(parts):
    states = {k: x.state_dict() if hasattr(x, "state_dict") else x for k, x in parts.items()}
    return {
        k: x["state"] if isinstance(parts[k], optim.Optimizer) else x for k, x in states.items()
    }


def train_alike(make, batches, between=lambda parts, number: None, **options):
    """`make` gives the step function, and a dict of what it changes."""
    made = []
    for _ in range(2):
        torch.manual_seed(0)
        made.append(make())
    (function, ours), (eager, theirs) = made
    step = braze.compile_training(function, batches[0], **{"device": DEVICE, **options})
    for number, args in enumerate(batches):
        torch.testing.assert_close(step(*args), eager(*args), rtol=1e-3, atol=1e-5)
        between(ours, number)
        between(theirs, number)
    torch.testing.assert_close(describe(ours), describe(theirs), rtol=1e-3, atol=1e-5)
    return step, ours


@pytest.mark.parametrize("overflows", [(0, 5), (3, 4)], ids=str)
@pytest.mark.parametrize("fused", [False, True])
def test_a_gradient_scaler_skips_the_steps_that_overflow(fused, overflows):
    def make():
        model, scaler = nn.Linear(4, 1), torch.amp.GradScaler("cpu", growth_interval=2)
        optimizer = optim.AdamW(model.parameters(), 0.1, fused=fused)

        def train(x):
            optimizer.zero_grad()
            scaler.scale(loss := model(x).square().mean()).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
            return loss

        return train, {"model": model, "optimizer": optimizer, "scaler": scaler}

    train_alike(make, [(sample(3, 4) * (1e18 if i in overflows else 1),) for i in range(9)])


@pytest.mark.parametrize("options", [{"padding": 1}, {"stride": 2, "groups": 2}, {"dilation": 2}])
def test_a_gradient_penalty_through_a_convolution_at_any_batch_size(options):
    def make():
        layer = nn.Conv2d(4, 6, 3, **options)
        optimizer = optim.SGD(layer.parameters(), 0.1)

        def train(x):
            x = x.clone().requires_grad_()
            (slope,) = torch.autograd.grad(layer(x).tanh().sum(), x, create_graph=True)
            optimizer.zero_grad()
            (penalty := slope.square().mean()).backward()
            optimizer.step()
            return penalty

        return train, {"layer": layer}

    train_alike(make, [(sample(n, 4, 8, 7),) for n in (2, 3, 5, 2)])


def test_a_branch_that_is_not_taken_warns_of_nothing(recwarn):
    layer = nn.Linear(4, 1)

    def train(x, target):
        F.mse_loss(layer(x[x[:, 0] > 0]), target).backward()

    braze.compile_training(train, (torch.ones(3, 4), sample(3, 1)))
    assert not [x for x in recwarn if "target size" in str(x.message)]


def make_gan():
    generator = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 4))
    critic = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
    first, second = (optim.Adam(x.parameters(), 0.01, eps=1e-4) for x in (critic, generator))
    average = swa_utils.AveragedModel(generator, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.9))

    def step(real, noise):
        fake = generator(noise)
        critic.requires_grad_(True)
        first.zero_grad()
        real = real.detach().requires_grad_()
        (slope,) = torch.autograd.grad(critic(real).sum(), real, create_graph=True)
        loss = F.softplus(critic(fake.detach())).mean() + F.softplus(-critic(real)).mean()
        (loss + slope.square().mean()).backward()
        first.step()
        critic.requires_grad_(False)
        generator.zero_grad()
        fooled = F.softplus(-critic(fake)).mean()
        fooled.backward()
        norm = nn.utils.clip_grad_norm_(generator.parameters(), 0.1)
        second.step()
        average.update_parameters(generator)
        return {"critic": loss.item(), "generator": fooled.detach(), "norm": norm}

    return step, {"critic": critic, "first": first, "second": second, "average": average}


@devices
def test_a_gan_with_a_gradient_penalty_and_an_average(device):
    step, parts = train_alike(
        make_gan, [(sample(6, 4), sample(6, 3)) for _ in range(5)], device=device
    )
    assert count_programs(step) == 2
    assert not any(x.requires_grad for x in parts["critic"].parameters())


def test_two_steps_share_their_device():
    layers = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
    steps = [
        braze.compile_training(
            lambda x: layers(x).square().mean(),
            sample(6, 4),
            optim.Adam(part.parameters()),
            device="sim",
        )
        for part in layers
    ]
    for step in steps * 3:
        step(sample(6, 4))
    assert steps[0]._engine._executor.copies is steps[1]._engine._executor.copies


def make_accumulating():
    model = Regression()
    optimizer = optim.SGD(model.parameters(), 0.1, 0.9)

    def step(x, label, number):
        loss = model(x, label)
        loss.backward()
        if number % 3 == 2:
            optimizer.step()
            optimizer.zero_grad()
        return loss.detach()

    return step, {"model": model, "optimizer": optimizer}


@devices
def test_gradients_accumulate_in_grad(device):
    def between(parts, number):
        if number == 3:
            parts["model"].layers[0].weight.grad.mul_(2)
        parts["left"] = [x.grad for x in parts["model"].parameters()] if number == 7 else []

    step, _ = train_alike(
        make_accumulating, [(*batch(), i) for i in range(8)], between, device=device
    )
    assert count_programs(step) == 3


def test_the_optimizer_may_stay_outside():
    def make():
        model = Regression()
        optimizer = optim.Adam(model.parameters(), eps=1e-4)
        return lambda *args: model(*args).backward(), {"model": model, "optimizer": optimizer}

    def update(parts, number):
        parts["optimizer"].step()
        parts["optimizer"].zero_grad(set_to_none=number % 2 == 0)

    train_alike(make, [batch() for _ in range(4)], update)


def with_a_model(function, **parts):
    """For `train_alike`. `function` takes the parts, a plain update, and the step's arguments."""

    def make():
        model = Regression()
        optimizer = optim.SGD(model.parameters(), 0.1, 0.9)
        made = {"model": model, "optimizer": optimizer}
        made |= {name: each(optimizer) for name, each in parts.items()}
        holder = types.SimpleNamespace(**made)

        def update(x, label):
            optimizer.zero_grad()
            (loss := model(x, label)).backward()
            optimizer.step()
            return loss.detach()

        return lambda *args: function(holder, update, *args), made

    return make


@devices
def test_gradients_outlast_the_update(device):
    def between(parts, number):
        parts["left"] = [x.grad.clone() for x in parts["model"].parameters()]
        if number == 1:
            parts["model"](torch.eye(2, 4), torch.tensor([0, 1])).backward()
            parts["optimizer"].step()

    make = with_a_model(lambda _, update, *args: update(*args))
    step, _ = train_alike(make, [batch() for _ in range(4)], between, device=device)
    assert count_programs(step) == 1


@pytest.mark.parametrize("reads_item", [False, True])
def test_a_batch_is_skipped_for_its_loss(reads_item):
    def step(parts, update, x, label, factor):
        loss = parts.model(x, label) * factor
        if math.isfinite(loss.item()) if reads_item else not math.isinf(loss):
            update(x, label)

    train_alike(with_a_model(step), [(*batch(), x) for x in (1.0, 1.0, math.inf, 1.0)])


def test_a_step_may_end_the_process():
    def step(_, update, *args):
        if not math.isfinite(update(*args).item()):
            sys.exit(1)

    train_alike(with_a_model(step), [batch() for _ in range(3)])


def test_a_smaller_last_batch_may_need_its_own_size():
    def step(_, update, x, label):
        return update(torch.stack([row.flip(0) for row in x]), label)

    train_alike(with_a_model(step), [(x[:n], y[:n]) for n in (8, 5, 8, 3) for x, y in [batch()]])


def test_strings_in_a_batch_compile_nothing():
    def step(_, update, x, label, names):
        update(x, label)
        return names

    step = braze.compile_training(with_a_model(step)()[0], (*batch(), ["0.png"]), device=DEVICE)
    for names in ([f"{i}.png"] for i in range(40)):
        assert step(*batch(), names) == names
    assert count_programs(step) <= 2


def test_a_history_in_a_dict():
    def step(parts, update, *args):
        parts.history["loss"].append(loss := update(*args).item())
        parts.history["sum"] += loss

    make = with_a_model(step, history=lambda _: {"loss": [], "sum": 0.0})
    train_alike(make, [batch() for _ in range(5)])


def test_a_queue_with_a_pointer():
    def step(parts, update, x, label):
        start = int(parts.pointer)
        parts.queue[start : start + len(x)] = x
        parts.pointer[0] = (start + len(x)) % len(parts.queue)
        return update(x + parts.queue.mean(0), label)

    queue, pointer = (lambda _: torch.zeros(24, 4)), (lambda _: torch.zeros(1, dtype=torch.long))
    train_alike(with_a_model(step, queue=queue, pointer=pointer), [batch() for _ in range(5)])


def test_a_warm_up_overrides_the_scheduler():
    def step(parts, update, x, label, number):
        update(x, label)
        parts.scheduler.step()
        if number < 3:
            parts.optimizer.param_groups[0]["lr"] = 0.01 * (number + 1)

    def between(parts, _):
        parts["rate"] = parts["optimizer"].param_groups[0]["lr"]

    make = with_a_model(step, scheduler=lambda x: lr_scheduler.ExponentialLR(x, 0.9))
    train_alike(make, [(*batch(), i) for i in range(6)], between)


def test_a_message_is_warned_of():
    def step(parts, update, *args):
        if not parts.model.training:
            parts.file.write("A branch that is not taken refuses nothing.")
        print(f"{update(*args):.3f}")

    with pytest.warns(UserWarning, match=r"print\(\) at test_step_functions\.py:\d+"):
        braze.compile_training(with_a_model(step)()[0], batch())


SCHEDULES = {
    "milestones": lambda x: lr_scheduler.MultiStepLR(x, [2, 4]),
    "cycle": lambda x: lr_scheduler.OneCycleLR(x, 0.1, total_steps=10),
    "plateau": lambda x: lr_scheduler.ReduceLROnPlateau(x, patience=0),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_scheduler_steps_within_the_function(name):
    def make():
        model, rates = Regression(), []
        optimizer = optim.AdamW(model.parameters(), 0.05, eps=1e-4)
        scheduler = SCHEDULES[name](optimizer)

        def step(*args):
            optimizer.zero_grad()
            (loss := model(*args)).backward()
            optimizer.step()
            scheduler.step(*[loss.detach()] * (name == "plateau"))
            rates.append((optimizer.param_groups[0]["lr"], scheduler.get_last_lr()[0]))
            return scheduler.last_epoch

        return step, {"model": model, "rates": rates}

    step, _ = train_alike(make, [batch() for _ in range(7)])
    assert count_programs(step) == 1


@devices
def test_an_update_that_depends_on_the_loss(device):
    def make():
        model = Regression()
        model.register_buffer("skipped", torch.tensor(0))
        optimizer = optim.Adam(model.parameters(), eps=1e-4)

        def step(x, label, factor):
            optimizer.zero_grad()
            loss = model(x, label) * factor
            loss.backward()
            if loss < 100:
                optimizer.step()
            else:
                model.skipped += 1
            return loss.detach()

        return step, {"model": model, "optimizer": optimizer}

    train_alike(make, [(*batch(), x) for x in (1.0, 1e4, 1.0, 1e4, 1e4, 2.0)], device=device)


def test_sizes_that_change_become_dynamic():
    def make():
        model = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9))
        optimizer = optim.SGD(model.parameters(), 0.1)

        def step(ids, labels):
            F.cross_entropy(model(ids).flatten(0, 1), labels.flatten()).backward()
            optimizer.step()
            optimizer.zero_grad()

        return step, {"model": model}

    shapes = [(4, n) for n in range(2, 40)] + [(3, 7), (2, 2), (4, 2), (5, 9)]
    step, _ = train_alike(make, [tuple(torch.randint(9, (2, *x))) for x in shapes])
    assert count_programs(step) == 3


def test_a_step_that_fails_changes_nothing_in_python():
    model, losses, seen = Regression(), [], types.SimpleNamespace(count=0)
    optimizer = optim.Adam(model.parameters())
    scheduler = lr_scheduler.StepLR(optimizer, 1)

    def train(*args):
        seen.count += 1
        (loss := model(*args)).backward()
        optimizer.step()
        scheduler.step()
        losses.append(loss.item())

    step = braze.compile_training(train, batch(), device=DEVICE)
    with pytest.raises(braze.ExecutionError):
        step(sample(8, 4), torch.full((8,), 3))
    assert (seen.count, losses, scheduler.last_epoch, dict(optimizer.state)) == (0, [], 0, {})
    assert all(x.grad is None for x in model.parameters())
    step(*batch())
    assert (seen.count, len(losses), scheduler.last_epoch) == (1, 1, 1)


def read_the_log(parts, loss):
    parts.log.append(loss.detach())
    return sum(parts.log)


def schedule_first(parts, _):
    parts.scheduler.step()
    parts.optimizer.step()


def make_an_optimizer(parts, _):
    optim.SGD(parts.model.parameters(), 0.1).step()


def read_the_clock(parts, _):
    import time

    parts.log.append(time.perf_counter())


def count_after_the_schedule(parts, _):
    parts.counted.step()
    parts.count += 1


CONFUSIONS = np.zeros(3)


def count_in_numpy(*_):
    CONFUSIONS[0] += 1


@pytest.mark.parametrize(
    ("act", "reason"),
    [
        (count_after_the_schedule, "which a schedule reads"),
        (count_in_numpy, r"CONFUSIONS at test_step_functions\.py:\d+"),
        (lambda *_: random.random(), "PyTorch's own generator"),
        (lambda x, _: x.file.write("a"), r"write\(\).*outside.*test_step_functions\.py:\d+"),
        (lambda x, _: csv.writer(x.file).writerow([1]), "writerow"),
        (lambda x, _: x.emit("a"), r"write\(\)"),
        (lambda x, _: print("a", file=x.file), r"print\(\)"),
        (lambda x, _: np.savetxt(x.file, [1.0]), r"savetxt\(\)"),
        (lambda x, loss: torch.save(loss, x.file), r"save\(\)"),
        (read_the_log, r"log and reads it too; read it outside.*test_step_functions\.py:\d+"),
        (schedule_first, r"after optimizer\.step.*test_step_functions\.py:\d+"),
        (make_an_optimizer, r"in a variable.*test_step_functions\.py:\d+"),
        (read_the_clock, "clock; read that outside"),
    ],
)
def test_a_refusal_says_what_to_write(act, reason):
    model = Regression()
    optimizer = optim.SGD(model.parameters(), 0.1)
    parts = nn.Module()
    vars(parts).update(model=model, optimizer=optimizer, log=[])
    parts.scheduler, parts.count, parts.file = lr_scheduler.StepLR(optimizer, 1), 0, io.StringIO()
    parts.emit = parts.file.write
    parts.counted = lr_scheduler.LambdaLR(optimizer, lambda _: 1 / (1 + parts.count))

    def train(*args):
        (loss := model(*args)).backward()
        return act(parts, loss)

    with pytest.raises(braze.CaptureError, match=reason):
        braze.compile_training(train, batch())
    assert (parts.log, optimizer.param_groups[0]["lr"], parts.file.getvalue()) == ([], 0.1, "")
