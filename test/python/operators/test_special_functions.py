"""Special functions, far beyond the small operands that OpInfo has."""

import torch
from agreement import DEVICE, INF, NAN
from torch import special

import braze


def test_special_functions_over_their_range():
    def model(x):
        names = ["i0e", "i1e", "i1", "bessel_j0", "scaled_modified_bessel_k1", "airy_ai"]
        results = {name: getattr(special, name)(x) for name in names}
        a = torch.tensor([[0.3], [7.0], [250.0]], dtype=x.dtype)
        return results | {
            "igamma": torch.igamma(a, x),
            "zeta": special.zeta(a, x.abs()),
            "polygamma": torch.polygamma(2, x.abs()),
            "legendre": special.legendre_polynomial_p(x.sin(), 9),
        }

    x = torch.cat([torch.logspace(-5, 2.5, 40), torch.tensor([0, -0.7, -9.5, NAN, INF])]).double()
    compiled = braze.compile(model, x, device=DEVICE, verify=False)
    torch.testing.assert_close(compiled(x), model(x), rtol=1e-6, atol=1e-12, equal_nan=True)
