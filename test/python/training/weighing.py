"""Compares the gradients of a function, in a compiled step, with eager's."""

import copy

import torch
from agreement import DEVICE
from torch import nn
from torch.utils._pytree import tree_leaves

import braze


class Weighed(nn.Module):
    """Its loss gives each element of each result another weight."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function = function
        self.parts = nn.ParameterList(parts)

    def forward(self, *args):
        results = tree_leaves(self.function(*self.parts, *args))
        return sum((y.reshape(-1) * torch.arange(y.numel()).cos()).sum() for y in results)


def assert_gradients(function, parts, *calls, **options):
    """`function` takes the modules and parameters in `parts`, and then a call's arguments."""
    ours = Weighed(function, *parts)
    theirs = copy.deepcopy(ours)
    # With no momentum left of earlier steps, the buffer is the gradient.
    optimizer = torch.optim.SGD(ours.parameters(), lr=0, momentum=0.5)
    step = braze.compile_training(ours, calls[0], optimizer, device=DEVICE, **options)
    for args in calls:
        optimizer.state.clear()
        loss = theirs(*args)
        expected = loss.detach(), torch.autograd.grad(loss, list(theirs.parameters()))
        actual = step(*args), [optimizer.state[x]["momentum_buffer"] for x in ours.parameters()]
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4, equal_nan=True)
    return step
