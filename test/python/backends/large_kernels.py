"""Models of one large kernel on tensor cores. As a program, it prints their counts on `sim`."""

import dataclasses
import json

import torch
import torch.nn.functional as F

import braze


def convolve(x, weight):
    return F.conv2d(x, weight, padding=1)


def attend_causally(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


_IMAGE = (0, 2, 3), ()
_TOKENS = ((0, 2),) * 3

# Each has its function, the shapes of its arguments, and their axes that may be dynamic.
KERNELS = {
    "matmul": (torch.mm, [(4096, 4096)] * 2, ((0, 1),) * 2),
    "early convolution": (convolve, [(32, 64, 56, 56), (64, 64, 3, 3)], _IMAGE),
    "late convolution": (convolve, [(32, 256, 14, 14), (256, 256, 3, 3)], _IMAGE),
    "attention": (F.scaled_dot_product_attention, [(2, 8, 2048, 64)] * 3, _TOKENS),
    "causal attention": (attend_causally, [(2, 8, 2048, 128)] * 3, _TOKENS),
}
NAMES = [f"{sizes} {name}" for name in KERNELS for sizes in ("fixed", "dynamic")]


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def describe(name):
    """The exported program and its arguments."""
    sizes, kernel = name.split(" ", 1)
    function, shapes, axes = KERNELS[kernel]
    args = tuple(torch.zeros(shape, dtype=torch.bfloat16) for shape in shapes)
    dynamic = (tuple(dict.fromkeys(x, torch.export.Dim.AUTO) for x in axes),)
    # Any other model is run to compile it. That takes many minutes on a CPU without bfloat16.
    program = torch.export.export(
        Calls(function), args, dynamic_shapes=dynamic if sizes == "dynamic" else None
    )
    return program, args


def count(name):
    program, args = describe(name)
    compiled = braze.compile(program, args, device="sim", verify=False)
    kernels = compiled.profile(*args).kernels
    (counts,) = (k.counts for k in kernels if k.counts and k.counts.matrix_instructions)
    return dataclasses.asdict(counts)


if __name__ == "__main__":
    print(json.dumps({name: count(name) for name in NAMES}))
