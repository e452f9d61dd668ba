"""Trains a classifier of scikit-learn's digits on one device, and evaluates it there.

The device is the simulated GPU unless another is named: python digits.py cpu
"""

import sys

import torch
from sklearn.datasets import load_digits
from torch import nn

import braze

BATCH, EPOCHS, HELD_OUT = 64, 12, 389


def main() -> None:
    device = sys.argv[1] if len(sys.argv) > 1 else "sim"
    torch.manual_seed(0)
    images, labels = map(torch.as_tensor, load_digits(return_X_y=True))
    images = images.float() / 16
    test, train = torch.randperm(len(labels)).split([HELD_OUT, len(labels) - HELD_OUT])

    model = nn.Sequential(nn.Linear(64, 96), nn.BatchNorm1d(96), nn.ReLU(), nn.Linear(96, 10))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    example = images[:BATCH], labels[:BATCH]
    step = braze.compile_training(
        model, example, optimizer, loss_fn=nn.CrossEntropyLoss(), device=device
    )
    classify = braze.compile(model.eval(), images[test], device=device, follow=True)

    model.train()
    for epoch in range(EPOCHS):
        for rows in train[torch.randperm(len(train))].split(BATCH):
            loss = step(images[rows], labels[rows])
        schedule.step()
        accuracy = (classify(images[test]).argmax(1) == labels[test]).float().mean()
        print(f"epoch {epoch + 1}: loss {loss:.3f}, {accuracy:.1%} of the held-out images right")


if __name__ == "__main__":
    main()
