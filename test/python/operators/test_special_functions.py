"""Special functions, far beyond the small operands that OpInfo has."""

import mpmath
import pytest
import torch
from agreement import DEVICE, INF, NAN, agree
from torch import special

import braze


def find_tail(name, a, x):
    bounds = (0, x) if name == "igamma" else (x, INF)
    return float(mpmath.gammainc(a, *bounds, regularized=True))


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


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 1e-6), (torch.float64, 1e-7)])
def test_incomplete_gamma_and_zeta_keep_their_digits(dtype, rtol):
    def model(a, x, near, s, negative):
        tails = [f(a, y) for f in (torch.igamma, torch.igammac) for y in (x, near)]
        return [*tails, special.zeta(s, x), special.zeta(s.ceil(), negative)]

    a, x = torch.logspace(-3, 4, 36)[:, None], torch.logspace(-6, 5, 45)
    near = a + a.sqrt() * torch.linspace(-3, 3, 45)
    args = [
        y.to(dtype) for y in (a, x, near, 1 + a.clamp(0.01, 30), torch.linspace(-20.3, -0.3, 45))
    ]
    actual = braze.compile(model, tuple(args), device=DEVICE, verify=False)(*args)
    expected = [y.to(dtype) for y in model(*(y.double() for y in args))]
    torch.testing.assert_close(actual, expected, rtol=rtol, atol=1e-30, equal_nan=True)


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 2e-7), (torch.float64, 2e-11)])
@pytest.mark.parametrize("name", ["igamma", "igammac"])
def test_incomplete_gamma_where_its_methods_meet(name, dtype, rtol):
    a = torch.tensor([0.01, 0.5, 1, 3, 12.5, 19.99, 20, 20.5, 47, 300], dtype=dtype)[:, None]
    x = torch.cat([a * torch.linspace(0.4, 1.9, 151), a + torch.linspace(0.9, 1.1, 21)], 1)
    compiled = braze.compile(getattr(torch, name), (a, x), device=DEVICE, verify=False)
    expected = x.clone().map_(a, lambda x, a: find_tail(name, a, x))
    torch.testing.assert_close(compiled(a, x), expected, rtol=rtol, atol=1e-37)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_long_formula_of_few_operands_is_one_kernel(dtype):
    a, x = torch.rand(2, 1000, dtype=dtype)
    assert braze.compile(torch.igammac, (a, x)).report().kernels == 1


def test_incomplete_gamma_of_huge_operands():
    values = torch.tensor([1e-300, 1, 1e9, 1e20, 1e40, 1e308], dtype=torch.float64)
    a, x = values[2:, None], values
    compiled = braze.compile(torch.igamma, (a, x), device=DEVICE, verify=False)
    torch.testing.assert_close(compiled(a, x), ((x - a).sign() + 1) / 2, rtol=0, atol=1e-5)


def test_the_upper_incomplete_gamma_of_a_tiny_shape():
    a, x = torch.logspace(-20, -4, 17)[:, None], torch.linspace(0.01, 3, 60)
    actual = braze.compile(torch.igammac, (a, x), device=DEVICE, verify=False)(a, x)
    # PyTorch itself loses digits below a shape of 1e-8.
    expected = x.expand(17, -1).clone().map_(a, lambda x, a: find_tail("igammac", a, x))
    torch.testing.assert_close(actual, expected, rtol=2e-6, atol=0)


@pytest.mark.parametrize("kind", "tuvw")
def test_chebyshev_polynomials_with_and_without_a_high_degree(kind):
    function = getattr(special, f"chebyshev_polynomial_{kind}")
    x = torch.tensor([[-1.1], [-1], [-0.3], [0.6], [1], [1.1]], dtype=torch.float64)
    degrees = torch.tensor([[-1, 0, 1, 8], [2, 9, 20, 41], [3, 4, 5, 6]])
    agree(lambda x, n: function(x, n), *((x, n) for n in degrees))
    agree(lambda x: function(x, 12), (x,), (x * 5,))
    agree(lambda x: function(x, 12), (x[:0],))
