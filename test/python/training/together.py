"""What each of two processes does under torchrun. `test_processes.py` starts them."""

import copy
import os
import sys

import pytest
import torch
import torch.distributed as distributed
import torch.nn.functional as F
from agreement import DEVICE
from test_training import Regression, assert_alike, batch, momentum
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

import braze
from braze._torch import gpu_tensors
from braze._torch.train import replicas

RANK = int(os.environ["RANK"])
OPTIONS = {"device": DEVICE, "threads": 1}


def wrap_twice(model, **options):
    return [DistributedDataParallel(x, **options) for x in (model, copy.deepcopy(model))]


def train_alike(ours, theirs, batches):
    step, optimizer = (
        braze.compile_training(ours, batches[0], momentum(ours), **OPTIONS),
        momentum(theirs),
    )
    for args in batches:
        optimizer.zero_grad()
        (expected := theirs(*args)).backward()
        optimizer.step()
        torch.testing.assert_close(step(*args), expected.detach(), rtol=1e-3, atol=1e-5)
        assert_alike(ours, theirs)
    return step


def a_plain_model_equals_one_process_with_the_doubled_batch():
    model = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3))
    step = braze.compile_training(
        model, batch(4), momentum(model), loss_fn=F.cross_entropy, **OPTIONS
    )
    alone = copy.deepcopy(model)
    optimizer = momentum(alone)
    torch.manual_seed(7)
    for _ in range(3):
        x, label = batch(8)
        step(x.chunk(2)[RANK], label.chunk(2)[RANK])
        optimizer.zero_grad()
        F.cross_entropy(alone(x), label).backward()
        optimizer.step()
    assert_alike(model, alone)


def a_wrapped_model_sends_buckets_during_its_backward_pass():
    ours, theirs = wrap_twice(Regression(), bucket_cap_mb=1e-5)
    step = train_alike(ours, theirs, [batch() for _ in range(3)])
    (text,) = (key[0] for key in step._engine._variants.executables)
    calls = [x for x in text.splitlines() if "call_out" in x or "native_batch_norm_backward" in x]
    backward = next(i for i, x in enumerate(calls) if "call_out" not in x)
    # Two broadcasts of buffers, each with its end, and the last layer's two gradients.
    assert backward == 6
    # The wrapper still works in PyTorch.
    args = batch()
    for model in (ours, theirs):
        model.zero_grad()
        model(*args).backward()
    torch.testing.assert_close(*([x.grad for x in model.parameters()] for model in (ours, theirs)))


def a_failure_in_one_process_changes_nothing_in_any():
    model = DistributedDataParallel(Regression(), bucket_cap_mb=1e-5)
    optimizer = torch.optim.Adam(model.parameters())

    def train(x, label, late):
        optimizer.zero_grad()
        (loss := model(x, label)).backward()
        optimizer.step()
        return loss.detach() + x[late].sum()

    (x, label), late = batch(), torch.tensor([0])
    step = braze.compile_training(train, (x, label, late), **OPTIONS)
    step(x, label, late)
    before = copy.deepcopy((model.module, optimizer))
    for args in (
        (x, label + 9 * RANK, late),
        (x, label, late + 99 * RANK),
        (x, label, *[late] * RANK),
    ):
        with pytest.raises(braze.BrazeError):
            step(*args)
        assert_alike(model.module, before[0], exactly=True)
        assert_alike(optimizer, before[1], exactly=True)
    assert step(x, label, late).isfinite()


def a_function_may_skip_the_exchange_and_make_its_own():
    def make(model):
        optimizer = momentum(model)

        def train(first, second):
            with model.no_sync():
                model(*first).backward()
            (loss := model(*second)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            optimizer.zero_grad()
            distributed.all_reduce(worst := loss.detach().clone(), distributed.ReduceOp.MAX)
            distributed.broadcast(last := loss.detach().clone(), 1)
            return worst, last

        return train

    ours, theirs = wrap_twice(Regression())
    step, eager = braze.compile_training(make(ours), (batch(), batch()), **OPTIONS), make(theirs)
    for _ in range(3):
        args = batch(), batch()
        torch.testing.assert_close(step(*args), eager(*args), rtol=1e-3, atol=1e-5)
    assert_alike(ours, theirs)


class Routed(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList(nn.Linear(4, 3) for _ in range(3))

    def forward(self, x, label):
        return F.cross_entropy(self.experts[RANK](x), label)


def processes_may_use_different_parameters():
    train_alike(*wrap_twice(Routed(), find_unused_parameters=True), [batch() for _ in range(3)])


class Shared(nn.Linear):
    def forward(self, x, label):
        for _ in range(2):
            x = checkpoint(
                super().forward, x.detach().requires_grad_() if x.is_leaf else x, use_reentrant=True
            )
        return F.cross_entropy(x, label)


def a_gradient_that_grows_after_it_was_sent_is_sent_again():
    ours = DistributedDataParallel(Shared(4, 4), bucket_cap_mb=1e-6)
    theirs, args = copy.deepcopy(ours.module), batch()
    braze.compile_training(ours, args, momentum(ours), **OPTIONS)(*args)
    (theirs(*args) / 2).backward()
    for parameter in theirs.parameters():
        distributed.all_reduce(parameter.grad)
    momentum(theirs).step()
    assert_alike(ours.module, theirs)


def a_wrapper_works_after_its_parameters_were_lent():
    model = DistributedDataParallel(Regression())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gpu_tensors, "_list_gpu_tensors", lambda *_, **__: list(model.parameters()))
        # Another dtype has autograd make new nodes, as another device does.
        patch.setattr(gpu_tensors, "_copy_to_host", lambda x, _: x.detach().double())
        with gpu_tensors.lending(model):
            pass
    model(*batch()).backward()
    gradient = model.module.layers[0].weight.grad
    distributed.all_reduce(greatest := gradient.clone(), distributed.ReduceOp.MAX)
    assert torch.equal(gradient, greatest)


def gradients_are_exchanged_in_the_devices_own_memory():
    """The simulator's memory is the host's, so a tensor can view it as one would a GPU's."""
    import ctypes

    viewed = []

    def view(address, count, _):
        viewed.append(count)
        return torch.frombuffer((ctypes.c_char * count).from_address(address), dtype=torch.uint8)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(replicas, "view_gpu_bytes", view)
        patch.setattr(replicas.Team, "takes_addresses", lambda team, key: team.serves(key))
        patch.setitem(OPTIONS, "device", "sim")
        train_alike(*wrap_twice(Regression()), [batch() for _ in range(2)])
    assert viewed


def lightning_trains_as_with_its_own_strategy():
    import test_lightning

    import braze.lightning

    for kind in (test_lightning.Classifier, test_lightning.Adversarial):
        options = {"find_unused_parameters": True}
        strategies = (
            braze.lightning.DDPStrategy(DEVICE, ddp=options, threads=1),
            braze.lightning.strategies.DDPStrategy(**options),
        )
        modules = [kind(), kind()]
        for module, strategy in zip(modules, strategies, strict=True):
            test_lightning.fit(module, strategy, devices=2, limit_val_batches=0, max_epochs=1)
        torch.testing.assert_close(*(x.state_dict() for x in modules), rtol=1e-3, atol=1e-4)


def a_process_that_has_gone_is_named():
    model = Regression()
    step = braze.compile_training(model, batch(), momentum(model), **OPTIONS)
    step(*batch())
    if RANK == 0:
        before = copy.deepcopy(model)
        with pytest.raises(braze.ExecutionError, match="has gone"):
            step(*batch())
        assert_alike(model, before, exactly=True)


CASES = [
    a_plain_model_equals_one_process_with_the_doubled_batch,
    a_wrapped_model_sends_buckets_during_its_backward_pass,
    a_failure_in_one_process_changes_nothing_in_any,
    a_function_may_skip_the_exchange_and_make_its_own,
    processes_may_use_different_parameters,
    a_gradient_that_grows_after_it_was_sent_is_sent_again,
    a_wrapper_works_after_its_parameters_were_lent,
    gradients_are_exchanged_in_the_devices_own_memory,
    lightning_trains_as_with_its_own_strategy,
    a_process_that_has_gone_is_named,
]

if __name__ == "__main__":
    distributed.init_process_group("gloo")
    for case in CASES:
        torch.manual_seed(RANK)
        case()
    sys.stdout.write(f"process {RANK} is done\n")
    sys.stdout.flush()
    os._exit(0)
