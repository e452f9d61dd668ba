"""Trains a transformer for 200 steps, each on a new length, and watches time and memory.

python drift.py
"""

from __future__ import annotations

import random
import time

import torch
import torch.nn.functional as F
from training import MODELS, read_megabytes

import braze

STEPS, PARTS, SHORTEST = 200, 4, 16


def _draw(length: int) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.randint(1000, (1, length)), torch.randint(1000, (length,))


def main() -> None:
    torch.manual_seed(0)
    random.seed(0)
    model = MODELS["transformer"][0]()
    step = braze.compile_training(
        model,
        _draw(SHORTEST),
        torch.optim.AdamW(model.parameters()),
        loss_fn=F.cross_entropy,
        dynamic_shapes=({1: "length"}, {0: "length"}),
    )
    print("steps      us a token   slowest ms   resident MB")
    for part in range(PARTS):
        # Every part has short and long ones, so that their times compare.
        lengths, times = list(range(SHORTEST + part, SHORTEST + STEPS, PARTS)), []
        random.shuffle(lengths)
        for batch in map(_draw, lengths):
            start = time.perf_counter()
            step(*batch)
            times.append(time.perf_counter() - start)
        print(
            f"{(part + 1) * len(times):5}{sum(times) / sum(lengths) * 1e6:16.0f}"
            f"{max(times) * 1e3:13.0f}{read_megabytes('VmRSS'):14.0f}"
        )


if __name__ == "__main__":
    main()
