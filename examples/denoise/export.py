"""Compiles a filter that removes steady noise from recordings of any length.

python export.py denoise.braze
"""

import math
import sys

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import braze

FRAME, HOP = 512, 128
# A bin keeps this much of its amplitude at least, since silence between sounds is jarring.
LEAST_GAIN = 0.05


class SpectralGate(nn.Module):
    """Takes and gives samples as `[channels, time]`."""

    def __init__(self) -> None:
        super().__init__()
        self.window = nn.Buffer(torch.hann_window(FRAME))

    def forward(self, wave: Tensor) -> Tensor:
        spectrum = torch.stft(
            wave, FRAME, HOP, window=self.window, pad_mode="constant", return_complex=True
        )
        power = spectrum.abs().square()
        # Most frames of a frequency hold only noise, whose median power is ln 2 of its mean.
        noise = power.median(-1, keepdim=True).values / math.log(2)
        smooth = F.avg_pool2d(power.unsqueeze(1), (3, 5), 1, (1, 2)).squeeze(1)
        gain = (1 - 2 * noise / (smooth + 1e-20)).clamp(min=LEAST_GAIN)
        return torch.istft(spectrum * gain, FRAME, HOP, window=self.window, length=wave.shape[1])


if __name__ == "__main__":
    shapes = [{0: "channels", 1: "time"}]
    compiled = braze.compile(SpectralGate().eval(), torch.randn(2, 8000), dynamic_shapes=shapes)
    compiled.save(sys.argv[1])
