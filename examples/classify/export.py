"""Saves a timm classifier for Classify.cpp, as classifier.braze and labels.txt."""

import argparse
from pathlib import Path

import timm
import torch
from torch import Tensor, nn

import braze


class Classifier(nn.Module):
    """Takes a picture of any size, so that the C++ program only has to decode it."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        config = timm.data.resolve_model_data_config(network)
        self.size = config["input_size"][1:]
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(config[name]).view(3, 1, 1))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        image = pixels.permute(2, 0, 1)[None] / 255
        image = nn.functional.adaptive_avg_pool2d(image, self.size)
        chances = self.network((image - self.mean) / self.std)[0].softmax(0)
        return chances.max(), chances.argmax()


def export(classifier: Classifier, folder: Path) -> None:
    pixels = torch.randint(256, (300, 400, 3), dtype=torch.uint8)
    compiled = braze.compile(classifier, pixels, dynamic_shapes=[{0: "height", 1: "width"}])
    compiled.save(folder / "classifier.braze")
    classes = timm.data.ImageNetInfo(timm.data.infer_imagenet_subset(classifier.network))
    (folder / "labels.txt").write_text("\n".join(classes.label_descriptions()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="resnet18.a1_in1k")
    network = timm.create_model(parser.parse_args().name, pretrained=True)
    export(Classifier(network).eval(), Path())
