"""Writes the files that the runtime's tests and fuzzers read, into the folder that is given."""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers

import braze


class Lookup(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Parameter(torch.tensor([10.0, 20.0, 30.0]))

    def forward(self, x, index):
        return self.table.index_select(0, index) * x


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1))

    def forward(self, x):
        self.total += x.sum()
        x.neg_()
        return self.total.clone()


def make_language_model():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=32, num_hidden_layers=1, initializer_range=0.5, eos_token_id=None, **sizes
    )
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(config).eval()


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    x, index = torch.ones(2), torch.tensor([2, 0])
    for device in ("cpu", "sim"):
        options = {"device": device, "cache": False}
        lookup = braze.compile(
            Lookup().eval(), (x, index), dynamic_shapes=[{0: "n"}] * 2, **options
        )
        lookup.save(folder / f"lookup-{device}.braze", metadata=[1])
        braze.compile(Counter().eval(), x, **options).save(folder / f"counter-{device}.braze")
        language = braze.compile_generation(make_language_model(), context=16, **options)
        language.save(folder / f"language-{device}.braze")
    for name, model in (
        ("raise", lambda x: x.add_(1).flip(0).cumsum(0) * 2),
        ("positive", lambda x: x[x > 0]),
    ):
        braze.compile(model, x.clone(), device="sim", cache=False).save(
            folder / f"{name}-sim.braze"
        )
    for major, dtype in enumerate(("<f4", ">i2", "|b1"), 1):
        with open(folder / f"version{major}.npy", "wb") as file:
            array = np.ones((2, 3), dtype, order="CFC"[major - 1])
            np.lib.format.write_array(file, array, (major, 0))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
