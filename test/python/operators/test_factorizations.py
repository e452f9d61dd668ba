"""QR, singular values, symmetric eigenvalues, and what is built on them."""

import pytest
import torch
from agreement import DEVICE, INF, NAN, agree, sample
from torch import linalg

import braze


def draw(*shape):
    return sample(*shape, dtype=torch.float64)


def rebuild(a):
    """Only what is unique, as the signs of vectors are not."""
    q, r = linalg.qr(a)
    u, s, vh = linalg.svd(a, full_matrices=False)
    values, vectors = linalg.eigh(a.mT @ a)
    products = q @ r, u @ s.diag_embed() @ vh, vectors @ values.diag_embed() @ vectors.mT
    return s, values, products, [x.mT @ x for x in (q, u, vh.mT, vectors)]


@pytest.mark.parametrize("shape", [(3, 7, 4), (37, 45)])
def test_factors_of_hard_matrices(shape):
    a = draw(*shape)
    matrices = a, a[..., :1] * a[..., :1, :], a * 0, a * 1e-150, torch.eye(*shape[-2:]) + a * 0
    agree(rebuild, *((x,) for x in matrices))


def test_vectors_stay_orthogonal_where_residuals_become_subnormal():
    def model(a):
        u, _, vh = linalg.svd(a)
        return torch.stack([linalg.qr(a).Q, u, vh, linalg.eigh(a)[1]])

    compiled = braze.compile(model, sample(64, 64), device=DEVICE, verify=False)
    for a in torch.ones(64, 64), torch.arange(4096).view(64, 64) / 1000, sample(64, 64) * 1e-42:
        bases = compiled(a)
        assert (bases.mT @ bases - torch.eye(64)).abs().max() < 1e-4


def test_dynamic_sizes():
    calls = [(draw(*shape),) for shape in [(2, 5, 3), (1, 3, 6), (4, 1, 1), (0, 2, 2)]]
    agree(lambda a: linalg.svdvals(a), *calls, dynamic_shapes=[{0: "b", 1: "m", 2: "n"}])


def test_least_squares_and_matrix_functions():
    def model(a, b):
        fit = linalg.lstsq(a, b, driver="gelsd")
        return fit.solution, fit.rank, linalg.pinv(a), linalg.matrix_exp(a[:3] * 3)

    agree(model, (draw(6, 3), draw(6, 2)))


def test_a_square_root_takes_a_negative_eigenvalue_as_zero():
    a = draw(5, 5)
    agree(lambda a: linalg.matrix_sqrth(a), (a @ a.mT,), (a + a.mT,), (-a @ a.mT,))


def test_the_drivers_of_least_squares():
    def model(a, b):
        fits = linalg.lstsq(a, b, driver="gels"), linalg.lstsq(a.mT, b[:3], driver="gels")
        return [(fit.solution, fit.residuals) for fit in fits]

    agree(model, (draw(5, 3) * torch.tensor([1, 1e-9, 1e9]), draw(5, 1)))
    cut = braze.compile(lambda a: linalg.lstsq(a, a, rcond=0.5)[0], torch.eye(2), verify=False)
    with pytest.raises(braze.ExecutionError, match="use 'gelsd'"):
        cut(torch.tensor([[1.0, 1], [0, 1]]))


@pytest.mark.parametrize("function", [linalg.svdvals, linalg.eigvalsh])
def test_an_iteration_that_cannot_converge_raises(function):
    compiled = braze.compile(lambda a: function(a), draw(4, 4), device=DEVICE)
    for value in (NAN, INF):
        with pytest.raises(braze.ExecutionError, match="converge"):
            compiled(draw(4, 4).fill_diagonal_(value))
