"""Complex tensors, and Fourier transforms."""

import numpy as np
import pytest
import torch
from agreement import DEVICE, INF, NAN, agree, agree_on_each, all_frontends, sample
from torch import fft, nn

import braze


def draw(*shape, dtype=torch.cdouble):
    return torch.randn(shape, dtype=dtype)


def draw_real(*shape):
    return sample(*shape, dtype=torch.float64)


def test_arithmetic_and_views():
    functions = {
        "arithmetic": lambda z, x: (z * z + x) / (z - 2j),
        "promotion": lambda z, x: (x * 1j, z + x.double(), z == z.conj()),
        "polar": lambda z, x: (z.abs(), z.angle(), z.sgn(), torch.polar(x.abs(), x)),
        "functions": lambda z, x: (z.exp(), z.log(), z.sqrt(), z.tanh(), z**2.5),
        "products": lambda z, x: (z @ z.mH, torch.einsum("ij,kj->ik", z, z), z.sum(1)),
        "moves": lambda z, x: (z[[2, 0]].t(), torch.cat([z, x]), torch.where(x > 0, z, 1j)),
        "parts": lambda z, x: (z.real, z.imag, torch.view_as_real(z), torch.complex(x, -x)),
    }
    assert agree_on_each(functions, (draw(3, 4, dtype=torch.cfloat), sample(3, 4))) == {*functions}


def test_writes_reach_every_view():
    def model(z, pairs):
        z.imag.mul_(2)
        z[0] *= 1j
        torch.view_as_real(z)[1, :, 0] = 5
        torch.view_as_complex(pairs).add_(z)
        return z.real + 1

    agree(model, (draw(3, 4), draw_real(3, 4, 2)))


@all_frontends
def test_a_spectral_layer_with_complex_weights(frontend, tmp_path):
    class Spectral(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(draw(5))

        def forward(self, x, z):
            spectrum = torch.fft.rfft(x) * self.weight + z
            return torch.fft.irfft(spectrum), spectrum

    args, other = (draw_real(2, 8), draw(5)), Spectral().eval()
    agree(Spectral().eval(), args, frontend=frontend).save(tmp_path / "model.braze")
    loaded = braze.load(tmp_path / "model.braze")
    loaded.load_state_dict(other.state_dict())
    results = loaded(*(x.numpy() for x in args))
    np.testing.assert_allclose(results[1], other(*args)[1].detach())


def test_pairs_of_floats_and_complex_weights_do_not_stand_for_each_other(tmp_path):
    class Scale(nn.Module):
        def __init__(self, weight):
            super().__init__()
            self.weight = nn.Parameter(weight)

        def forward(self, x):
            return x * self.weight

    z, x = draw(5), draw_real(1)
    for own, other in ((z, torch.view_as_real(z)), (torch.view_as_real(z), z)):
        braze.compile(Scale(own).eval(), x, device=DEVICE).save(tmp_path / "model.braze")
        loaded = braze.load(tmp_path / "model.braze")
        with pytest.raises(braze.InputError, match=r"'weight' must be (real|complex), got"):
            loaded.load_state_dict({"weight": other})
        strided = torch.stack([own, own * 2], -1)[..., 1]
        loaded.load_state_dict({"weight": strided})
        torch.testing.assert_close(loaded(x), x * strided)


def test_a_complex_number_does_not_fill_a_real_tensor():
    def fill(x):
        return torch.full_like(x, 1j, dtype=torch.float32)

    with pytest.raises(braze.UnsupportedOpError, match="complex values into a real tensor"):
        braze.compile(torch.jit.script(fill), draw_real(2), verify=False)


def test_a_lazily_conjugated_argument():
    z = draw(3)
    compiled = braze.compile(lambda z: z * 2, z, device=DEVICE)
    torch.testing.assert_close(compiled(z.conj()), z.conj() * 2)
    writer = braze.compile(lambda a, b: a.add_(1) + b, (draw(3), draw(3)), device=DEVICE)
    with pytest.raises(braze.InputError, match="'b' shares its memory"):
        writer(z, z.conj())
    with pytest.raises(braze.CaptureError, match="is_conj"):
        braze.compile(lambda z: z * z.conj().is_conj(), z, frontend="record")


def test_a_weight_is_not_tied_to_its_conjugate():
    z = draw(3)
    mirrored = z.conj()
    agree(lambda x: x * z + mirrored, (draw(3),))


def test_extreme_operands():
    z = torch.tensor([complex(-INF, INF), complex(NAN, INF), 89 + 1.2j, complex(INF, 0), 0j])
    agree(lambda z: torch.view_as_real(torch.stack([z.exp(), z.sqrt()])), (z,))


# Each length takes another way: small factors, a prime, Cooley-Tukey, Bluestein, Bluestein on half
# the points, and Bluestein on one factor.
@pytest.mark.parametrize("length", [60, 31, 6000, 211, 74, 47 * 45])
def test_transforms_of_each_kind_of_length(length):
    def model(x):
        signals = fft.irfft(x[:, :9] * 1j, length), fft.hfft(x * (1 + 2j), length)
        return fft.rfft(x, norm="ortho"), signals, fft.ifft(x + 1j)

    agree(model, (draw_real(3, length),))


def test_transforms_of_a_dynamic_length():
    calls = [(draw_real(2, length),) for length in (12, 1, 2, 97, 256)]
    agree(lambda x: (fft.rfft(x), fft.ifft(x)), *calls, dynamic_shapes=[{1: "length"}])


def test_several_axes():
    def model(x):
        return fft.irfftn(fft.rfftn(x, (6, 4), (0, 2)), dim=(0, 2)), fft.fftshift(fft.hfft2(x))

    agree(model, (draw_real(4, 3, 5),))


def test_short_time_transforms():
    window = torch.hann_window(12, dtype=torch.float64)

    def model(x):
        spectrum = torch.stft(x, 16, 3, 12, window, normalized=True, return_complex=True)
        return spectrum, torch.istft(spectrum * 1j, 16, 3, 12, window, length=x.shape[1])

    calls = [(draw_real(2, length),) for length in (40, 9, 101, 8)]
    agree(model, *calls, dynamic_shapes=[{1: "time"}])
