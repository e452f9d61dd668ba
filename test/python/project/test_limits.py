"""Input past a limit of docs/limits.md is refused, and input near one is not."""

import functools
import textwrap
import types

import pytest
import torch
from agreement import sample
from processes import run

import braze

LONG_LIST = "a list that is longer than the limit of 65536"
GROWN_LIST = "a list that is longer than the limit of 16777216"


def nest(depth, value):
    return functools.reduce(lambda inner, _: [inner], range(depth), value)


def double(times, value):
    """A small object that stands for a huge tree."""
    return functools.reduce(lambda inner, _: [inner, inner], range(times), value)


def innermost(value):
    while isinstance(value, list):
        value = value[0]
    return value


def in_function(body):
    return f"func.func @forward(%a: !prim.tensor<[2], f32>) -> !aten.value {{\n{body}\n}}"


def nest_branches(depth):
    start = "%x = aten.tensor %a : !prim.tensor<[2], f32>\n%true = aten.constant true\n"
    end = "aten.yield\n} else {\naten.yield\n}\n"
    return in_function(
        start + "aten.if %true -> 0 {\n" * depth + end * depth + "return %x : !aten.value"
    )


def chain_aliases(count, pattern):
    lines = (f"#a{i + 1} = {pattern.format(f'#a{i}')}" for i in range(count))
    return "\n".join(["#a0 = 1", *lines, f"module attributes {{a.b = #a{count}}} {{}}"])


def with_size(size):
    return f"func.func private @f(!prim.tensor<[{size}], f32>)"


NESTED = {
    "branches": nest_branches,
    "modules": lambda n: "module {" * n + "}" * n,
    "arrays": lambda n: f"module attributes {{a.b = {'[' * n}{']' * n}}} {{}}",
    "types": lambda n: f"func.func private @f({'tuple<' * n}{'>' * n})",
    "aliases": lambda n: chain_aliases(n, "[{}]"),
    "wrapped aliases": lambda n: chain_aliases(n, "// next\n[{}]"),
    "signs": lambda n: f"module attributes {{a.b = affine_map<(d) -> ({'-' * n}d)>}} {{}}",
    "sizes": lambda n: with_size("(" * n + "n" + ")" * n),
}


@pytest.mark.parametrize("kind", NESTED)
def test_the_nesting_of_text(kind):
    near = run(
        "braze-opt", "--braze-to-prim" if kind == "branches" else "-", input=NESTED[kind](990)
    )
    assert near.returncode == 0, near.stderr[:500]
    past = run("braze-opt", input=NESTED[kind](5000))
    assert past.returncode == 1
    assert "is nested deeper than the limit of 1000" in past.stderr


@pytest.mark.parametrize(
    "size", ["-" * 200_000 + "n", "+".join("n" * 200_000)], ids=["signs", "sum"]
)
def test_a_long_size_crashes_nothing(size):
    assert run("braze-opt", input=with_size(size)).returncode in (0, 1)


@pytest.mark.parametrize(
    "text",
    [
        chain_aliases(60, "[{0}, {0}]"),
        chain_aliases(60, "\n[{0}, {0}]"),
        chain_aliases(20, "[{0}, {0}]") + "\nmodule attributes {a.b = #a20} {}" * 1000,
    ],
    ids=["doubled", "wrapped", "often used"],
)
def test_aliases_count_as_what_they_stand_for(text):
    result = run("braze-opt", input=text)
    assert result.returncode == 1
    assert "written out, the text is longer than the limit of 256 MiB" in result.stderr


def test_the_other_tools_refuse_deep_text(tmp_path):
    (tmp_path / "m.mlir").write_text(nest_branches(5000))
    (tmp_path / "m.ir").write_text(f"graph(%x : {'(' * 5000}int{')' * 5000}):\n  return (%x)")
    for command in ("braze-compile m.mlir", "braze-translate --import-torchscript m.ir"):
        result = run(*command.split(), cwd=tmp_path)
        assert result.returncode == 1
        assert "nested deeper than the limit of 1000" in result.stderr


def loops(count, depth, body):
    heads = (f"{' ' * i}for i{i} in range({count}):" for i in range(depth))
    return "\n".join([*heads, textwrap.indent(body, " " * depth)])


# Each sets `made`, for an `n` that the script has as a constant.
@pytest.mark.parametrize(
    ("write", "near", "past", "limit"),
    [
        (lambda n: f"made = [1, 2] * {n}", 2**15, 2**40, LONG_LIST),
        (lambda n: "made = ['a']\n" + loops(n, 1, "made = made + made"), 16, 60, LONG_LIST),
        (lambda n: "made = ['a']\n" + loops(n, 4, "made.append('a')"), 10, 30, LONG_LIST),
        (lambda n: "made = [x]\n" + loops(n, 1, "made.append(x)"), 10**6, 2**40, GROWN_LIST),
        (lambda n: "made = [0]\n" + loops(n, 2, "made = made + [i1]"), 100, 10**5, GROWN_LIST),
        (lambda n: f"made = x[0].expand({n}).unbind()", 2000, 2**16 + 1, LONG_LIST),
        (lambda n: f"made = x[0].expand({n}).split(1)", 200, 2**40, LONG_LIST),
        (lambda n: f"made = x.tensor_split({n})", 20, 10**8, LONG_LIST),
        (
            lambda n: f"made: List[List[List[List[float]]]] = x.expand({n}, {n}, {n}, 2).tolist()",
            3,
            255,
            LONG_LIST,
        ),
        (
            lambda n: "text = 'a'\n" + loops(20, 1, "text += text") + f"\nmade = [text] * {n}",
            10,
            2**16,
            "more than the limit of 1048576 items",
        ),
        (lambda n: "made = 'a'\n" + loops(n, 1, "made += made"), 20, 60, "limit of 1048576 bytes"),
        (lambda n: "made = ''\n" + loops(n, 1, "made += 'a'"), 4000, 2**40, "limit of 4096 times"),
        (
            lambda n: "made = {'': 0}\n" + loops(n, 3, "made[str(len(made))] = 0"),
            10,
            30,
            "more keys than the limit of 8192",
        ),
        (
            lambda n: "made = ''\n" + loops(n, 6, "made = made.upper().lower()"),
            4,
            30,
            "more than the limit of 1000000 operators",
        ),
    ],
    ids=[
        "repeat",
        "double",
        "append",
        "grow",
        "rebind",
        "unbind",
        "split",
        "sections",
        "tolist",
        "texts",
        "string",
        "loop",
        "dict",
        "nest",
    ],
)
def test_what_a_script_builds(write, near, past, limit):
    def script(n):
        body = textwrap.indent(f"{write(n)}\nreturn x + len(made)\n", " ")
        return torch.jit.CompilationUnit(f"def model(x):\n{body}").model

    x = sample(2)
    torch.testing.assert_close(braze.compile(script(near), x)(x), script(near)(x))
    # PyTorch itself must never run this one.
    with pytest.raises(braze.UnsupportedOpError, match=limit):
        braze.compile(script(past), x, verify=False)


def test_a_list_whose_length_depends_on_the_inputs():
    @torch.jit.script
    def model(count: torch.Tensor):
        made, most = [0], int(count)
        while len(made) < most:
            made.append(len(made))
        return count + made[-1]

    compiled = braze.compile(model, torch.tensor(5))
    assert compiled(torch.tensor(2**24)) == 2**25 - 1
    with pytest.raises(braze.ExecutionError, match=GROWN_LIST):
        compiled(torch.tensor(2**40))
    # The comparison with PyTorch must not run this one.
    with pytest.raises(braze.VerificationError, match=GROWN_LIST):
        braze.compile(model, torch.tensor(2**40))


def test_a_list_that_grows_only_in_a_branch_or_outside_loops():
    @torch.jit.script
    def model(x: torch.Tensor):
        made = x.unbind()
        made.append(x[0])
        if bool(x[0] < 0):
            for _ in range(20_000_000):
                made.append(x[0])
        return x + len(made)

    compiled = braze.compile(model, torch.ones(3), dynamic_shapes=[{0: "n"}])
    assert "16777" not in str(compiled.report())
    torch.testing.assert_close(compiled(torch.ones(5)), model(torch.ones(5)))
    with pytest.raises(braze.ExecutionError, match=GROWN_LIST):
        compiled(-torch.ones(5))


@pytest.mark.parametrize(
    ("body", "limit"),
    [
        ("made.append(made)", "nested deeper than the limit of 100"),
        (loops(32, 3, "inner: List[Any] = []\nlast.append(inner)\nlast = inner"), "limit of 100"),
        (
            loops(
                30, 1, "inner: List[Any] = []\nlast.append(inner)\nlast.append(inner)\nlast = inner"
            ),
            "more than the limit of 1048576 items",
        ),
    ],
    ids=["cyclic", "deep", "shared"],
)
def test_containers_that_a_script_fills_later(body, limit):
    lines = textwrap.indent(f"made: List[Any] = []\nlast = made\n{body}\nreturn x, made\n", " ")
    script = torch.jit.CompilationUnit(f"def model(x):\n{lines}").model
    with pytest.raises(braze.UnsupportedOpError, match=limit):
        braze.compile(script, sample(2), verify=False)


def test_a_chain_of_lists_that_is_deeper_than_the_stack():
    link = '%l{1} = aten.list[]\n%s{0} = aten.call "append.t"(%l{0}, %l{1})\n'
    chain = "".join(link.format(i, i + 1) for i in range(400_000))
    text = in_function(f"%l0 = aten.list[]\n{chain}return %l0 : !aten.value")
    result = run("braze-opt", "--braze-to-prim", input=text)
    assert result.returncode == 1
    assert "nested deeper than the limit of 100" in result.stderr


def make_cycle(value):
    value.append(value)
    return value


EXCESSES = pytest.mark.parametrize(
    ("wrap", "limit"),
    [
        (lambda x: nest(5000, x), "nested deeper than the limit of 100"),
        (lambda x: make_cycle([x]), "nested deeper than the limit of 100"),
        (lambda x: [x, double(40, [0] * 1000)], "more than the limit of 1048576 items"),
    ],
    ids=["deep", "cyclic", "shared"],
)


def test_deep_containers_go_in_and_out(tmp_path):
    x = sample(2)
    compiled = braze.compile(lambda y: nest(98, innermost(y) + 1), (nest(98, x),))
    compiled.save(tmp_path / "m.braze", nest(98, "data"))
    loaded = braze.load(tmp_path / "m.braze")
    torch.testing.assert_close(innermost(loaded(nest(98, x))), x + 1)
    assert loaded.metadata == nest(98, "data")


@EXCESSES
@pytest.mark.parametrize("device", [None, "cpu"])
def test_the_containers_of_an_example(wrap, limit, device):
    with pytest.raises(braze.InputError, match=limit):
        braze.compile(innermost, (wrap(sample(2)),), device=device)


@EXCESSES
@pytest.mark.parametrize("frontend", ["auto", "trace", "export"])
def test_the_containers_of_a_result(wrap, limit, frontend):
    with pytest.raises(braze.CaptureError, match=limit):
        braze.compile(lambda x: wrap(x + 1), sample(2), frontend=frontend)


@EXCESSES
def test_the_containers_of_a_call(wrap, limit):
    compiled = braze.compile(lambda items: items.pop() + 1, ([sample(2)],))
    with pytest.raises(braze.InputError, match=limit):
        compiled(wrap(sample(2)))


def test_a_result_may_refer_to_a_long_ring_of_other_objects():
    def model(x):
        first = last = types.SimpleNamespace()
        for _ in range(5000):
            last = types.SimpleNamespace(next=last)
        first.next = last
        return types.SimpleNamespace(value=x + 1, ring=first)

    x = sample(2)
    torch.testing.assert_close(braze.compile(model, x)(x).value, x + 1)


@EXCESSES
def test_metadata_past_a_limit_leaves_the_old_file(wrap, limit, tmp_path):
    compiled, path = braze.compile(torch.neg, sample(2)), tmp_path / "m.braze"
    compiled.save(path, "old")
    # Metadata may have more items than arguments may.
    with pytest.raises(braze.InputError, match=limit.replace("1048576", "8388608")):
        compiled.save(path, wrap(1))
    with pytest.raises(braze.InputError, match="longer than the limit of 64 MiB"):
        compiled.save(path, ["a" * 2**20] * 2**19)
    assert braze.load(path).metadata == "old"


def test_the_header_of_an_array(tmp_path):
    braze.compile(torch.neg, sample(2)).save(tmp_path / "m.braze")
    (tmp_path / "x.npy").write_bytes(b"\x93NUMPY\x02\x00\xff\xff\xff\x7f{")
    result = run("braze-run", "m.braze", "--input=x.npy", cwd=tmp_path)
    assert result.returncode == 1
    assert "its header is longer than the limit of 1 MiB" in result.stderr
