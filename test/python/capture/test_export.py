"""The torch.export front end."""

import subprocess
import sys

import pytest
import torch
from agreement import agree, assert_agrees, sample
from torch import nn
from torch.export import Dim

import braze


class Flow(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 2)

    def forward(self, x, *, scale):
        y = torch.cond(x.sum() > 0, self.layer, torch.neg, (x,))
        grown, steps = torch.while_loop(
            lambda z, _: z.abs().sum() < 100, lambda z, i: (z * 2, i + 1), (y, torch.tensor(0))
        )
        with torch.no_grad():
            kept = x[x > 0]
        return {"grown": grown * scale, "steps": steps, "kept": kept, "rows": x.size(0) * 2}


@pytest.mark.parametrize("form", ["program", "file", "decomposed"])
def test_control_flow_and_symbolic_sizes(form, tmp_path):
    model = Flow().eval().requires_grad_(False)
    shapes = {"x": {0: Dim("n", max=50)}, "scale": None}
    program = torch.export.export(
        model, (sample(3, 2),), {"scale": sample(2)}, dynamic_shapes=shapes
    )
    if form == "file":
        torch.export.save(program, program := tmp_path / "flow.pt2")
    compiled = braze.compile(program.run_decompositions() if form == "decomposed" else program)
    for x in (torch.rand(3, 2), -torch.rand(7, 2), sample(1, 2)):
        scale = sample(2)
        torch.testing.assert_close(compiled(x, scale=scale), model(x, scale=scale))
    with pytest.raises(braze.InputError, match="at most 50"):
        compiled(sample(51, 2), scale=sample(2))


class Parity(nn.Module):
    def forward(self, x):
        return x + 1 if x.size(0) % 2 == 0 else x - 1


@pytest.mark.parametrize("form", ["module", "program", "file"])
def test_what_export_assumed_of_sizes_is_checked(form, tmp_path):
    model, x = Parity().eval(), sample(4)
    if form == "module":
        compiled = braze.compile(model, x, dynamic_shapes=({0: "n"},), frontend="export")
    else:
        program = torch.export.export(model, (x,), dynamic_shapes=({0: Dim.AUTO},))
        if form == "file":
            torch.export.save(program, program := tmp_path / "parity.pt2")
        compiled = braze.compile(program)
    assert_agrees(compiled, model, (sample(10),))
    with pytest.raises(braze.InputError, match="exported program needs"):
        compiled(sample(5))


def test_a_functional_program_still_writes():
    class Accumulate(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            return self.total.add_(x.mul_(2)) + 0

    compiled = braze.compile(torch.export.export(Accumulate(), (sample(2),)).run_decompositions())
    x = torch.ones(2)
    assert [compiled(x)[0].item() for _ in range(2)] == [2, 6]


def test_inputs_that_do_not_fit_the_program(tmp_path):
    program = torch.export.export(nn.Linear(2, 2), (sample(3, 2),))
    for inputs in ((sample(4, 2),), (sample(3, 2).double(),), (sample(3, 2),) * 2):
        with pytest.raises(braze.InputError):
            braze.compile(program, inputs)
    (tmp_path / "text.pt2").write_text("not a program")
    with pytest.raises(braze.CaptureError, match=r"export\.save"):
        braze.compile(tmp_path / "text.pt2")


def test_auto_takes_export_for_what_only_it_can_run():
    def model(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    agree(model, (torch.ones(2),), (-torch.ones(2),), frontend="auto")


def test_a_tensor_that_only_a_branch_reads_may_not_be_rebound():
    held = {"offset": torch.ones(2)}

    def model(x):
        y = torch.cond(x.sum() > 0, lambda x: x + held["offset"], torch.cos, (x,))
        held["offset"] = y
        return y

    first = held["offset"]
    with pytest.raises(braze.CaptureError, match="changes the variable held"):
        braze.compile(model, torch.ones(2), frontend="export")
    assert held["offset"] is first


def test_auto_works_without_torchscript():
    program = """
import sys
sys.modules["braze._torchscript"] = None
import braze, torch
print(braze.compile(torch.nn.ReLU().eval(), torch.ones(2)).report().frontend)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "record\n"
