"""Views, writes through them, joins and factories."""

import pytest
import torch
import torch.nn.functional as F
from agreement import agree, agree_on_each, both_frontends, sample

import braze

RESHAPING = {
    "view": lambda x: (x.view(-1), x.view(6, -1, 2), x.flatten(1), x.unflatten(2, (-1, 5))),
    "reshape": lambda x: (x.transpose(0, 2).reshape(5, -1), x[:, 1:].reshape(-1, 4)),
    "squeeze": lambda x: (x[:1].squeeze(), x[:, :1].squeeze(1), x.squeeze(0), x.unsqueeze(-2)),
    "permute": lambda x: (x.permute(2, 0, 1), x.mT, x[0].t(), x.permute(1, 2, 0).contiguous()),
    "slice": lambda x: (x[..., 3:-1:3], x[:, 5:], x[-9:9, -2], x[:, 2:1], x.narrow(2, -4, 3)),
    "split": lambda x: (x.split(4, 2), x.split([1, 2], 1), x.chunk(4, -1), x.unbind(0)),
    "expand": lambda x: (x[:, :1].expand(2, -1, 4, -1), x[0, 0].expand_as(x)),
    "repeat": lambda x: (x.repeat(2, 1, 3, 1), x.repeat(1, 0, 2)),
    "flip": lambda x: (x.flip(0, 2), x.flip(1)[:, ::2]),
    "cat": lambda x: (torch.cat([x, x[:, :1], x[:, :0]], 1), torch.cat([x, x.float()], -1)),
    "stack": lambda x: (torch.stack([x, x.flip(0)], -1), torch.stack([x, x, x]).sum(0)),
    "pad": lambda x: (F.pad(x, (1, 2, 0, 1), value=1), F.pad(x, (-2, 3, 1, -1))),
    "triangles": lambda x: (x.tril(), x.triu(2), x.tril(-1)),
    "like": lambda x: (
        torch.ones_like(x),
        x.new_zeros(3),
        x.new_full((2, 2), 1),
        x.clone().zero_(),
    ),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.int16, torch.bool], ids=str)
def test_reshaping(dtype):
    assert agree_on_each(RESHAPING, (sample(2, 3, 10, dtype=dtype),)) == set(RESHAPING)


def factories(x):
    n = x.size(0)
    return (
        torch.arange(n),
        torch.arange(2, 2 * n, 3, dtype=torch.int32),
        torch.arange(n, -3, -2),
        torch.arange(0.5, 2.0, 0.3),
        torch.zeros(n, 2, dtype=torch.bool),
        torch.full((n,), 2.5),
        torch.full((), 7),
        torch.tensor([[1, 2], [3, 4]]) + x[0],
    )


@both_frontends
def test_factories(frontend):
    agree(factories, (sample(5),), frontend=frontend)


def write_through_views(x):
    y = x.clone()
    row, before = y[0], y * 1
    y[:, 1] = 5.0
    y.t()[2].mul_(2.0)
    y.view(-1)[::5].add_(row.sum())
    y[1:, 2:].copy_(x[0, :2])
    y.detach().unsqueeze(0).sub_(1)
    return y, row, before


@both_frontends
def test_writes_reach_every_alias(frontend):
    agree(write_through_views, (sample(3, 4),), frontend=frontend)


def write_after_reshape(x):
    y, z = x * 2, x.t() * 2
    y.reshape(-1)[0] = 7.0
    z.reshape(-1)[0] = 7.0
    y.t().contiguous().zero_()
    return y, z


@both_frontends
def test_strides_decide_whether_reshape_copies(frontend):
    compiled = agree(write_after_reshape, (sample(3, 4),), frontend=frontend)
    # With these strides, PyTorch would make the opposite choices.
    with pytest.raises(braze.InputError, match="contiguous"):
        compiled(sample(4, 3).t())


def test_strides_do_not_matter_where_only_the_result_of_reshape_is_used():
    agree(lambda x: (x * 2).reshape(-1).relu_(), (sample(3, 4),), (sample(4, 3).t(),))


def test_results_share_no_memory():
    x = sample(4)
    first, second, third = braze.compile(lambda x: (x, x, x.view(2, 2)), (x,))(x)
    first.zero_()
    assert torch.equal(second, x)
    assert torch.equal(third.flatten(), x)
    assert x.all()


def test_a_sum_of_more_operands_than_a_launch_takes():
    def model(*terms):
        while len(terms) > 1:
            terms = [x + y for x, y in zip(terms[::2], terms[1::2], strict=True)]
        return terms[0]

    terms = torch.rand(1024, 8).unbind()
    compiled = braze.compile(model, terms, device="sim")
    torch.testing.assert_close(compiled(*terms), model(*terms))
    assert compiled.report().kernels > 1


def test_a_very_long_chain():
    def model(x):
        for i in range(1500):
            x = x.flip(0) if i % 3 else x * 0.5 + 1
        return x

    agree(model, (sample(9),))


@pytest.mark.parametrize("strides", [(12, 4, 1), (1, 2, 6), (4, 8, 1), (3, 1, 6), (24, 4, 1)])
def test_a_strided_view_with_and_without_gaps(strides):
    def model(x, part):
        y = x + 1
        y.as_strided(part.shape, strides, 5).mul_(part)
        return y, y.as_strided(part.shape, strides, 2) + 1

    agree(model, (sample(6, 7), sample(2, 3, 4)))


def test_offsets_into_the_storage_of_an_argument_and_a_weight():
    weight = sample(12)[2:]

    def model(x):
        x[1].as_strided((2,), (3,), x[1].storage_offset() - 2).add_(1)
        return x.as_strided((2, 2), (1, 4), 3) * weight.as_strided((2, 2), (2, 1), 5)

    compiled = agree(model, (sample(3, 4),))
    with pytest.raises(braze.InputError, match="'x' has the storage offset 4"):
        compiled(sample(4, 4)[1:])
