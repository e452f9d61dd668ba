"""Compiles ResNet-18, and compares its result and its speed with PyTorch's."""

import statistics
import time
from collections.abc import Callable

import torch
import torchvision

import braze


def median_ms(call: Callable[[], object]) -> float:
    times = []
    for _ in range(30):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def main() -> None:
    torch.manual_seed(0)
    model = torchvision.models.resnet18().eval().requires_grad_(False)

    start = time.perf_counter()
    fast = braze.compile(model, torch.zeros(1, 3, 224, 224))
    print(f"Compiled ResNet-18, with random weights, in {time.perf_counter() - start:.1f} s")

    image = torch.randn(1, 3, 224, 224)
    expected = model(image)
    print(
        f"Relative error against PyTorch: {(fast(image) - expected).norm() / expected.norm():.1e}"
    )
    theirs, ours = median_ms(lambda: model(image)), median_ms(lambda: fast(image))
    print(f"PyTorch {theirs:.1f} ms, Braze {ours:.1f} ms: {theirs / ours:.1f}x")


if __name__ == "__main__":
    main()
