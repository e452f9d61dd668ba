"""Gradients through complex tensors, factorizations and detection's operators."""

import torch
from agreement import sample
from torch import linalg, nn
from torchvision import ops
from weighing import assert_gradients


def train(*shapes):
    return [nn.Parameter(sample(*shape)) for shape in shapes]


def test_a_mask_on_a_spectrogram():
    def model(mask, gain, wave):
        window = torch.hann_window(8)
        spectrum = torch.stft(wave * gain, 8, 2, window=window, return_complex=True)
        masked = spectrum * torch.view_as_complex(mask)
        return torch.istft(masked, 8, 2, window=window), spectrum.abs()

    assert_gradients(model, train((5, 1, 2), (24,)), (sample(2, 24),))


def test_complex_parameters_follow_eager():
    def model(weight, x):
        return torch.fft.irfft(torch.einsum("bik,iok->bok", torch.fft.rfft(x), weight))

    weight = nn.Parameter(torch.randn(2, 3, 5, dtype=torch.cfloat))
    assert_gradients(model, [weight], (sample(4, 2, 8),))


def test_factorizations():
    def model(a, x):
        u, s, vh = linalg.svd(a + x, full_matrices=False)
        return u @ vh, s, linalg.eigh(a.mT @ a)[1].square(), linalg.qr(a)[1].square()

    assert_gradients(model, train((5, 3)), (sample(5, 3),))


def test_regions_and_deformable_convolution():
    def model(x, offset, weight, mask, regions):
        y = ops.deform_conv2d(x, offset, weight, padding=1, mask=mask)
        return ops.roi_align(y, regions, 2), ops.roi_pool(y, regions, 2)

    parts = train((1, 2, 5, 5), (1, 18, 5, 5), (3, 2, 3, 3), (1, 9, 5, 5))
    assert_gradients(model, parts, (torch.tensor([[0, 0.5, 1, 4, 3.5], [0, -1, 2, 7, 4]]),))
