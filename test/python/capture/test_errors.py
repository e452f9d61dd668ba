"""What a user is told when compiling or calling fails."""

import inspect

import numpy as np
import pytest
import torch
from agreement import agree, all_frontends, both_frontends, sample
from torch import nn

import braze

library = torch.library.Library("braze_test", "DEF")
for op in ("mystery", "enigma"):
    library.define(f"{op}(Tensor x) -> Tensor")
    library.impl(op, lambda x: x + 1, "CompositeExplicitAutograd")


class Hidden(nn.Module):
    def forward(self, x):
        return torch.ops.braze_test.mystery(x)


class TwoUnknownOps(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.ModuleList([nn.Linear(3, 3), Hidden(), Hidden()])

    def forward(self, x):
        for layer in self.encoder:
            x = layer(x)
        return torch.ops.braze_test.enigma(x.relu())


@all_frontends
@pytest.mark.parametrize("is_saved", [False, True])
def test_every_unknown_op_is_named_with_its_line_and_module(frontend, is_saved, tmp_path):
    model, x = TwoUnknownOps(), sample(3)
    if is_saved and frontend == "export":
        torch.export.save(torch.export.export(model, (x,)), model := tmp_path / "model.pt2")
    elif is_saved:
        saved = torch.jit.trace(model, x) if frontend == "trace" else torch.jit.script(model)
        saved.save(model := tmp_path / "model.pt")
    with pytest.raises(braze.UnsupportedOpError) as raised:
        braze.compile(model, x, frontend=frontend)
    assert braze.check(model, x, frontend=frontend).unsupported == raised.value.ops
    found = {op.name: op.sites for op in raised.value.ops}
    assert set(found) == {"braze_test::mystery", "braze_test::enigma"}
    line = inspect.getsourcelines(Hidden.forward)[1] + 1
    assert [(s.file, s.line, s.module) for s in found["braze_test::mystery"]] == [
        (__file__, line, "encoder.1"),
        (__file__, line, "encoder.2"),
    ]
    assert f"test_errors.py:{line}, in encoder.1 (1 more use)" in str(raised.value)
    assert "return torch.ops.braze_test.mystery(x)" in str(raised.value)


class UsesLibrary(nn.Module):
    def forward(self, x):
        return torch.norm(x * 1j, p="nuc", dim=[1, 2])


@both_frontends
def test_the_line_shown_is_the_users_and_not_pytorchs(frontend):
    with pytest.raises(braze.UnsupportedOpError) as raised:
        braze.compile(UsesLibrary(), sample(1, 4, 2), frontend=frontend)
    site = raised.value.ops[0].sites[0]
    assert (site.file, site.line) == (__file__, inspect.getsourcelines(UsesLibrary.forward)[1] + 1)
    assert "torch" in site.stack[0][0]


def unknown_op_in_dead_branch(x):
    return torch.ops.braze_test.mystery(x) if x.dim() == 7 else x + 1


def test_an_unknown_op_that_cannot_run_is_no_obstacle():
    agree(unknown_op_in_dead_branch, (sample(3),), frontend="script")


def test_no_advice_repeats_an_option():
    def explain(**options):
        with pytest.raises(braze.UnsupportedOpError) as raised:
            braze.compile(Hidden().eval(), sample(2), **options)
        return str(raised.value).splitlines()[-1]

    assert "decompositions=" in explain()
    given = {torch.ops.braze_test.mystery: torch.ops.braze_test.enigma}
    assert explain(decompositions=given) == "Pass fallback=True to run them in PyTorch."


def test_an_unsupported_dtype_is_named():
    with pytest.raises(braze.UnsupportedOpError, match="dtype"):
        braze.compile(lambda x: x.to(torch.uint16).float(), sample(2))
    with pytest.raises(braze.InputError, match="uint16"):
        braze.compile(torch.relu, sample(2).to(torch.uint16))


def test_inputs_that_a_script_cannot_run_on():
    with pytest.raises(braze.InputError, match=r"aten::linear .*\[2, 3\] and \[4, 5\]"):
        braze.compile(nn.Linear(4, 5), sample(2, 3), frontend="script")


@both_frontends
@pytest.mark.parametrize("inputs", [(), (torch.ones(4),) * 2, [torch.ones(4)], (object(),), None])
def test_wrong_example_inputs(frontend, inputs):
    with pytest.raises(braze.InputError):
        braze.compile(nn.Linear(4, 4), inputs, frontend=frontend)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"device": "abacus"}, braze.DeviceUnavailableError),
        ({"arch": "z80"}, braze.DeviceUnavailableError),
        ({"arch": []}, braze.InputError),
        ({"arch": None}, braze.InputError),
        ({"frontend": "psychic"}, braze.InputError),
        ({"threads": 0}, braze.InputError),
        ({"threads": "2"}, braze.InputError),
    ],
    ids=str,
)
def test_wrong_options(options, error):
    with pytest.raises(error):
        braze.compile(nn.ReLU(), sample(2), **options)


def test_wrong_arguments_are_refused_and_the_next_call_works():
    layer, good = nn.Linear(4, 4), sample(2, 4)
    compiled = agree(layer, (good,))
    for args, message in [
        ((sample(3, 4),), r"'input' must be float32\[2, 4\], got float32\[3, 4\]"),
        ((good.double(),), "got float64"),
        ((sample(8),), r"got float32\[8\]"),
        ((good.to(torch.float8_e5m2),), "Float8"),
        ((good.to_sparse(),), "dense"),
        ((good.to("meta"),), "host memory"),
        ((np.full((2, 4), "a"),), "dtype"),
        ((), "0 by position"),
        ((good, good), "2 by position"),
        (("text",), "got str"),
        ((None,), "got NoneType"),
    ]:
        with pytest.raises(braze.InputError, match=message):
            compiled(*args)
    torch.testing.assert_close(compiled(good), layer(good))
