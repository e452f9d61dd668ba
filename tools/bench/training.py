"""Times a training step beside eager PyTorch and Inductor, and weighs each engine's memory.

    python training.py [--models mlp cnn] [--engines eager braze]

Each engine has a process of its own, and they take turns. Memory is how far the peak of the
resident set, over the timed steps, exceeds the resident set before the model was built.
"""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import gc
import multiprocessing
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import zoo
from torch import nn
from torch.utils.checkpoint import checkpoint

ROUNDS, SECONDS = 5, 0.5


def _cnn() -> nn.Module:
    def block(channels: int, features: int) -> list[nn.Module]:
        convolution = nn.Conv2d(channels, features, 3, padding=1)
        return [convolution, nn.BatchNorm2d(features), nn.ReLU(), nn.MaxPool2d(2)]

    return nn.Sequential(*block(1, 32), *block(32, 64), nn.Flatten(), nn.Linear(64 * 7 * 7, 10))


def _transformer() -> nn.Module:
    layer = nn.TransformerEncoderLayer(256, 4, 1024, activation="gelu", batch_first=True)
    encoder = nn.TransformerEncoder(layer, 4, enable_nested_tensor=False)
    return nn.Sequential(nn.Embedding(1000, 256), encoder, nn.Linear(256, 1000), nn.Flatten(0, 1))


class _Checkpointed(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(1000, 128), nn.Linear(128, 1000)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(128, 4, 512, batch_first=True) for _ in range(8)
        )

    def forward(self, tokens: torch.Tensor) -> Any:
        x = self.embedding(tokens)
        for layer in self.layers:
            x = checkpoint(layer, x, use_reentrant=False)
        return self.head(x.mean(1))


class _Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(80, 256, 2), nn.Linear(256, 30)

    def forward(self, frames: torch.Tensor) -> Any:
        return self.head(self.lstm(frames)[0]).flatten(0, 1)


def _mlp() -> nn.Module:
    return nn.Sequential(
        nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 10)
    )


# The model, a batch with its target last, and the loss.
MODELS: dict[str, tuple[Callable[[], nn.Module], Callable[[], Any], Any]] = {
    "cnn": (_cnn, lambda: (torch.randn(64, 1, 28, 28), torch.randint(10, (64,))), F.cross_entropy),
    "resnet18": (
        zoo.MODELS["resnet18"][0],
        lambda: (torch.randn(8, 3, 128, 128), torch.randint(1000, (8,))),
        F.cross_entropy,
    ),
    "transformer": (
        _transformer,
        lambda: (torch.randint(1000, (8, 64)), torch.randint(1000, (512,))),
        F.cross_entropy,
    ),
    "checkpointed": (
        _Checkpointed,
        lambda: (torch.randint(1000, (8, 256)), torch.randint(1000, (8,))),
        F.cross_entropy,
    ),
    "lstm": (
        _Recurrent,
        lambda: (torch.randn(100, 16, 80), torch.randint(30, (1600,))),
        F.cross_entropy,
    ),
    "gin": (zoo.MoleculeGin, lambda: (*zoo.MODELS["gin"][1](1), torch.randn(32, 1)), F.mse_loss),
    "mlp": (_mlp, lambda: (torch.randn(128, 784), torch.randint(10, (128,))), F.cross_entropy),
}
DYNAMIC_SHAPES = {"lstm": ({0: "frames"}, {0: "labels"})}
ENGINES = ("eager", "inductor", "braze")


def _make_step(engine: str, name: str) -> Callable[..., Any]:
    build, draw, loss_fn = MODELS[name]
    model = build()
    optimizer = torch.optim.AdamW(model.parameters())
    if engine == "braze":
        import braze

        # With the cache, the warm-up would not bring in the compiler's code.
        options: Any = {"dynamic_shapes": DYNAMIC_SHAPES.get(name), "cache": False}
        return braze.compile_training(model, draw(), optimizer, loss_fn=loss_fn, **options)
    forward = torch.compile(model) if engine == "inductor" else model

    def step(*batch: torch.Tensor) -> Any:
        optimizer.zero_grad()
        loss = loss_fn(forward(*batch[:-1]), batch[-1])
        loss.backward()
        optimizer.step()
        return loss

    return step


def read_megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3


def _serve(pipe: Any, engine: str, name: str) -> None:
    torch.manual_seed(0)
    batches = [MODELS[name][1]() for _ in range(3)]
    # Brings in the libraries, whose code is no part of a step's memory.
    MODELS[name][0]()
    _make_step(engine, "mlp")(*MODELS["mlp"][1]())
    # What that has freed would otherwise serve the next model, uncounted.
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    before = read_megabytes("VmRSS")
    step = _make_step(engine, name)
    for batch in batches:
        step(*batch)
    Path("/proc/self/clear_refs").write_text("5")
    pipe.send(None)
    with contextlib.suppress(EOFError):
        while pipe.recv():
            times: list[float] = []
            while len(times) < 3 or sum(times) < SECONDS:
                start = time.perf_counter()
                step(*batches[len(times) % len(batches)])
                times.append(time.perf_counter() - start)
            time.sleep(0.3)  # Lets its threads fall asleep before the next engine's turn.
            pipe.send((statistics.median(times) * 1e3, read_megabytes("VmHWM") - before))


def measure(name: str, engines: list[str]) -> dict[str, tuple[float, float]]:
    """Milliseconds a step and megabytes, by engine."""
    context, pipes, workers = multiprocessing.get_context("spawn"), {}, []
    for engine in engines:
        pipes[engine], theirs = context.Pipe()
        workers.append(context.Process(target=_serve, args=(theirs, engine, name)))
        workers[-1].start()
        theirs.close()
        pipes[engine].recv()
    rounds: dict[str, list[tuple[float, float]]] = {engine: [] for engine in engines}
    for engine in engines * ROUNDS:
        pipes[engine].send(True)
        rounds[engine].append(pipes[engine].recv())
    for pipe, worker in zip(pipes.values(), workers, strict=True):
        pipe.send(False)
        worker.join()
    return {e: (statistics.median(ms for ms, _ in own), own[-1][1]) for e, own in rounds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    options, leads = parser.parse_args(), []
    print(f"{'ms (MB)':13}" + "".join(f"{engine:>16}" for engine in options.engines))
    for name in options.models:
        results = measure(name, options.engines)
        line = "".join("{:>16}".format("{:.3g} ({:.0f})".format(*x)) for x in results.values())
        if "braze" in results and len(results) > 1:
            ours = results.pop("braze")[0]
            leads.append(min(ms for ms, _ in results.values()) / ours)
            line += f"{leads[-1]:7.2f}x"
        print(f"{name:13}{line}", flush=True)
    if leads:
        print(f"geometric mean {statistics.geometric_mean(leads):.2f}x, least {min(leads):.2f}x")


if __name__ == "__main__":
    main()
