"""Operators without a rule: PyTorch's decompositions, the user's, and falling back."""

import pytest
import torch
import torch.nn.functional as F
from agreement import DEVICE, agree, all_frontends, sample

import braze

library = torch.library.Library("resolving", "DEF")
for schema, kernel in {
    "mirror(Tensor x) -> Tensor": lambda x: x.flip(0) + 1,
    "positives(Tensor x) -> Tensor": lambda x: x[x > 0],
    "large(Tensor x) -> Tensor": lambda x: x[x > 5],
    "bump_(Tensor(a!) x, int by) -> Tensor(a!)": lambda x, by: x.add_(by),
    "describe(Tensor x) -> (Tensor[], int)": lambda x: ([x * 2, x.sum()], int(x.argmax())),
}.items():
    library.impl(library.define(schema), kernel, "CPU")
custom = torch.ops.resolving
DYNAMIC = ({0: "n"},)


def long_tail(x):
    return F.softshrink(x), torch.addcmul(x, x, x, value=2), x.rot90(), torch.outer(x[0], x[:, 0])


@all_frontends
def test_decompositions_serve_every_size(frontend):
    sizes = (4, 7, 2) if frontend == "export" else (4, 7, 1)
    agree(long_tail, *[(sample(n, 3),) for n in sizes], dynamic_shapes=DYNAMIC, frontend=frontend)


def test_decomposed_operators_write_and_alias_as_the_originals_do():
    def model(x, y):
        x.movedim(0, 1)[0].sinc_()
        torch.lerp(y, x, 0.25, out=y)
        copy = torch.t_copy(y)
        copy += 1
        return copy, y

    agree(model, (sample(2, 3), sample(2, 3)))


def test_a_decomposition_that_fails_is_blamed_on_the_users_operator():
    with pytest.raises(braze.UnsupportedOpError, match="fallback=True") as raised:
        braze.compile(lambda x: torch.linalg.ldl_factor(x), sample(3, 3), frontend="record")
    (op,) = raised.value.ops
    assert op.name == "aten::linalg_ldl_factor"
    assert op.sites[0].file == __file__


@pytest.mark.parametrize("key", [custom.mirror, custom.mirror.default, "resolving::mirror"])
def test_a_decomposition_of_the_users(key, tmp_path):
    rules = {key: lambda x: x.flip(0) + torch.tensor([1.0])}
    calls = [(sample(n),) for n in (3, 5)]
    compiled = agree(
        lambda x: custom.mirror(x), *calls, decompositions=rules, dynamic_shapes=DYNAMIC
    )
    compiled.save(tmp_path / "m.braze")


def test_the_users_decomposition_comes_before_a_rule_and_may_use_it():
    rules = {torch.ops.aten.relu: lambda x: x.relu() + 1}
    compiled = braze.compile(lambda x: x.relu(), sample(2), decompositions=rules, verify=False)
    assert compiled(torch.tensor([-1.0, 2])).tolist() == [1, 3]


def test_a_faulty_decomposition_is_reported():
    with pytest.raises(braze.UnsupportedOpError, match="ZeroDivisionError"):
        braze.compile(lambda x: x.relu(), sample(2), decompositions={"aten::relu": lambda x: 1 / 0})


def test_an_interrupt_in_a_decomposition_ends_the_compilation():
    def interrupt(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        braze.compile(lambda x: x.relu(), sample(2), decompositions={"aten::relu": interrupt})


@pytest.mark.parametrize(
    "options", [{"decompositions": {torch.relu: abs}}, {"decompositions": [1]}, {"fallback": "yes"}]
)
def test_bad_options(options):
    with pytest.raises(braze.InputError):
        braze.compile(lambda x: x + 1, sample(2), **options)


@pytest.mark.parametrize("device", dict.fromkeys([DEVICE, "sim"]))
def test_fallbacks_run_between_compiled_parts(device, tmp_path):
    def model(x):
        return custom.mirror(torch.linalg.eigvals(x @ x.t()).real * 2).relu()

    compiled = agree(model, (sample(3, 4),), (sample(3, 4),), fallback=True, device=device)
    fallbacks = compiled.report().fallbacks
    assert [each.name for each in fallbacks] == ["aten::linalg_eig", "resolving::mirror"]
    assert "test_resolver.py" in fallbacks[1].place
    assert "resolving::mirror" in str(compiled.report())
    with pytest.raises(braze.ArtifactError, match="in PyTorch cannot be saved"):
        compiled.save(tmp_path / "m.braze")
    assert not list(tmp_path.iterdir())


def test_fallbacks_with_sizes_from_data_and_with_writes():
    def model(x):
        custom.bump_(x[1:], 1)
        return custom.positives(x).cumsum(0)

    calls = [(sample(n),) for n in (6, 1, 40)]
    agree(model, *calls, fallback=True, dynamic_shapes=DYNAMIC)


def test_fallbacks_that_give_lists_and_numbers_in_a_loop():
    def model(x):
        while bool(x.sum() < 50):
            parts, position = torch.ops.resolving.describe(x)
            x = parts[0] + position
        return x

    agree(model, (torch.rand(4),), (torch.rand(4),), fallback=True, frontend="script")


@all_frontends
def test_complex_tensors_pass_between_fallbacks(frontend):
    def model(x):
        roots = torch.linalg.eigvals(x * 2)
        return torch.linalg.eigvals(torch.diag(roots * roots)) + 1, roots.abs(), roots.real * 3

    agree(model, (sample(4, 4),), fallback=True, frontend=frontend)


def test_an_error_in_a_fallback_fails_only_that_call():
    agree(
        lambda x: torch.histogram(x + 0, 2).hist,
        (torch.eye(2),),
        (torch.eye(2) / 0,),
        fallback=True,
    )


def test_a_result_of_an_unforeseen_shape_is_an_error():
    compiled = braze.compile(lambda x: custom.large(x), torch.ones(3), fallback=True)
    with pytest.raises(braze.ExecutionError, match="register_fake"):
        compiled(torch.full((3,), 9.0))
