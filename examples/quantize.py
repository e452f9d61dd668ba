"""Quantizes a pretrained ResNet-18 to int8, and compares it with the float model.

It needs timm for the model, and scikit-learn for two photographs. Crops of those stand in for your
own data.
"""

import statistics
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import timm
import torch
from sklearn.datasets import load_sample_images
from torchvision import transforms

import braze


class Figures(NamedTuple):
    megabytes: float
    milliseconds: float


def make_images(count: int) -> list[torch.Tensor]:
    photographs = [torch.tensor(x).permute(2, 0, 1) / 255 for x in load_sample_images().images]
    crop = transforms.RandomResizedCrop(224)
    normalize = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    return [normalize(crop(photographs[i % 2]))[None] for i in range(count)]


def classify(model: braze.Executable, images: list[torch.Tensor]) -> tuple[list[int], Figures]:
    labels, seconds = [], []
    for image in images:
        start = time.perf_counter()
        labels.append(int(model(image).argmax()))
        seconds.append(time.perf_counter() - start)
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model.braze")
        return labels, Figures(path.stat().st_size / 1e6, statistics.median(seconds) * 1e3)


def compare(count: int) -> tuple[Figures, Figures, float]:
    """Gives the figures of both models, and the share of the images that they label alike."""
    torch.manual_seed(0)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    calibration, images = make_images(16), make_images(count)
    expected, floats = classify(braze.compile(model, images[0]), images)
    small = braze.compile(model, images[0], quantize="int8", calibration=calibration)
    actual, codes = classify(small, images)
    return floats, codes, statistics.mean(x == y for x, y in zip(actual, expected, strict=True))


def main() -> None:
    floats, codes, agreement = compare(count=200)
    for name, figures in (("float32", floats), ("int8", codes)):
        print(f"{name:8}{figures.megabytes:6.1f} MB {figures.milliseconds:6.1f} ms")
    print(f"The two give the same label for {agreement:.0%} of the images.")


if __name__ == "__main__":
    main()
