"""`verify`, the second line of defence. These models hide a fault from every front end."""

import pytest
import torch
from agreement import sample
from torch import nn

import braze

ROWS = ({0: "n"},)


def test_tolerances_can_be_given():
    def verify(option):
        scripted = torch.jit.script(nn.Tanh().eval())
        wrong = {torch.ops.aten.tanh: lambda x: torch.sigmoid(2 * x) * 2 - 0.99}
        return braze.compile(scripted, torch.ones(3), verify=option, decompositions=wrong).report()

    with pytest.raises(
        braze.VerificationError, match=r"'result' .* 3 of 3 elements, by up to 0.01"
    ):
        verify(True)
    with pytest.raises(braze.VerificationError, match="pass looser tolerances"):
        verify({"atol": 1e-4})
    assert verify({"atol": 0.02}).verification.startswith("yes")
    assert verify(False).verification.startswith("no")
    with pytest.raises(braze.InputError, match="verify"):
        verify({"tolerance": 1})


def test_an_order_that_rounding_decides_is_no_fault():
    def rank(x):
        return torch.arange(40.0)[(x * 0.3).argsort()]

    x = torch.arange(40.0) + 0.5
    x[21] = x[20] * (1 + 2e-7)

    def verify(shift):
        nudged = {torch.ops.aten.mul.Tensor: lambda y, k: y * k - shift * (y == x[21].item())}
        return braze.compile(rank, x, decompositions=nudged).report().verification

    assert verify(1e-5).startswith("yes")
    with pytest.raises(braze.VerificationError, match="on the example inputs"):
        verify(2.0)


def test_noise_does_not_excuse_a_broken_tie():
    def keep_the_best(x):
        scores = x * 0.3
        return scores.where(scores >= scores.topk(40).values[-1], 0)

    strict = {torch.ops.aten.ge.Tensor: torch.gt}
    with pytest.raises(braze.VerificationError, match="in 1 of 100 elements"):
        braze.compile(keep_the_best, sample(100), decompositions=strict)


def test_noise_does_not_excuse_an_index_out_of_range():
    x = torch.arange(40.0) + 0.5
    x[21] = x[20] * (1 + 2e-7)
    wild = {torch.ops.aten.add.Tensor: lambda y, _, alpha=1: y.masked_fill(y == 20, 1000)}
    with pytest.raises(braze.VerificationError, match="in 1 of 40 elements"):
        braze.compile(lambda x: (x * 0.3).argsort() + 0, x, decompositions=wild)


def test_other_values_show_what_the_example_hides():
    x = torch.tensor([0.5, 1.5])
    frozen = {torch.ops.aten.floor: lambda y: y - 0.5}
    with pytest.raises(braze.VerificationError, match="on other values"):
        braze.compile(torch.floor, x, decompositions=frozen)


def test_other_sizes_show_what_the_example_hides():
    frozen = {torch.ops.aten.mean: lambda x, **_: x.sum() / 6}
    with pytest.raises(braze.VerificationError, match="on other sizes"):
        braze.compile(torch.mean, sample(6), dynamic_shapes=ROWS, decompositions=frozen)


def test_a_second_call_shows_what_the_first_hides():
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2, dtype=torch.int64))

        def forward(self, x):
            return self.total.copy_(torch.maximum(self.total + x, x))

    wrong = {torch.ops.aten.maximum: lambda _, x: x * 1}
    with pytest.raises(braze.VerificationError, match="on a second call"):
        braze.compile(Total().eval(), torch.tensor([1, 2]), decompositions=wrong)


def test_made_up_inputs_that_the_model_refuses_are_skipped():
    def model(probabilities):
        torch._assert_async((probabilities.sum() - 1).abs() < 1e-3)
        return probabilities.log()

    report = braze.compile(model, sample(6).softmax(0), dynamic_shapes=ROWS).report()
    assert report.verification == "yes, on the example inputs and a second call"


def test_a_made_up_input_on_which_pytorch_is_unstable_is_skipped():
    def model(x):
        x = nn.functional.normalize(x)
        return nn.functional.normalize(x - x.mean(0), eps=1e-20)

    report = braze.compile(model, sample(1, 64), dynamic_shapes=ROWS).report()
    assert report.verification.startswith("yes")


def pick(x, index):
    return x[index]


def test_it_says_why_it_was_skipped():
    compiled = braze.compile(pick, (sample(2), torch.tensor([7])), frontend="script")
    assert compiled.report().verification.startswith("no: PyTorch raises")


def test_halves_are_judged_against_float32():
    def model(x):
        return (torch.exp(x) - x.exp2() ** 1.4427) * 100

    x = sample(256).bfloat16()
    finer = {torch.ops.aten.exp: lambda y: (y.float() * 1.4427).exp2().to(y.dtype) * 1.004}
    assert braze.compile(model, x, decompositions=finer).report().verification.startswith("yes")
    with pytest.raises(braze.VerificationError):
        braze.compile(model, x, decompositions={torch.ops.aten.exp: torch.cosh})
