"""`to="linalg"`, run by upstream's own tools."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from agreement import sample
from torch import nn

import braze

BUFFERIZE = "--one-shot-bufferize=bufferize-function-boundaries allow-return-allocs-from-loops"
LOWERING = """--convert-linalg-to-loops --expand-strided-metadata --lower-affine --arith-expand
    --convert-math-to-funcs --convert-scf-to-cf --convert-math-to-llvm --convert-math-to-libm
    --convert-to-llvm --reconcile-unrealized-casts"""
ELEMENTS = {torch.float32: "f32", torch.int64: "i64"}


def find_tool(name):
    return shutil.which(name) or shutil.which(f"{name}-22")


def run_upstream(text, inputs):
    """Calls `@forward` from a `main` that prints its one float32 result."""
    arguments, result = re.search(r"@forward\((.*)\) -> \(?(tensor<[^>]*>)", text).groups()
    types = re.findall(r"tensor<[^>]*>", arguments)
    main = ""
    for i, (x, wanted) in enumerate(zip(inputs, types, strict=True)):
        own = f"tensor<{''.join(f'{n}x' for n in x.shape)}{ELEMENTS[x.dtype]}>"
        main += f'%c{i} = arith.constant dense<"0x{x.numpy().tobytes().hex()}"> : {own}\n'
        main += f"%x{i} = tensor.cast %c{i} : {own} to {wanted}\n"
    operands = ", ".join(f"%x{i}" for i in range(len(types)))
    text += f"""
        func.func private @printMemrefF32(tensor<*xf32>)
        func.func @main() {{
          {main}
          %y = call @forward({operands}) : ({", ".join(types)}) -> {result}
          %z = tensor.cast %y : {result} to tensor<*xf32>
          call @printMemrefF32(%z) : (tensor<*xf32>) -> ()
          return
        }}"""
    text = re.sub(r"^(module \{|\} loc\(.*\))$", "", text, flags=re.MULTILINE)
    lowered = subprocess.check_output(
        [find_tool("mlir-opt"), BUFFERIZE, *LOWERING.split()], input=text, text=True
    )
    runner = Path(find_tool("mlir-runner")).resolve()
    libraries = (runner.parents[1] / "lib" / f"libmlir_{x}runner_utils.so" for x in ("", "c_"))
    command = [runner, "-entry-point-result=void", f"-shared-libs={','.join(map(str, libraries))}"]
    printed = subprocess.check_output(command, input=lowered, text=True)
    return torch.tensor(json.loads(printed.partition("data =")[2]), dtype=torch.float32)


def messages(x, edges):
    sent = torch.nan_to_num(x[edges[0]]).tanh()
    return torch.zeros_like(x).scatter_add(0, edges[1, :, None].expand_as(sent), sent)


def orders(x):
    picked = x[x > 0].flip(0).cumsum(0)
    return torch.cat(
        [picked.sort().values, (x.long() // 2 << 1).float(), x.atan(), x.half().float()]
    )


def halves(x):
    while bool(x.abs().max() > 0.5):
        x = x / 2 if bool(x.sum() > 0) else torch.cat([x[:1], x / 3]) / 2
    return x


def images():
    return nn.Sequential(
        nn.Conv2d(4, 6, 3, 2, 1, groups=2),
        nn.BatchNorm2d(6),
        nn.MaxPool2d(2, 1, 1),
        nn.ConvTranspose2d(6, 2, 2, 1, 1),
        nn.Flatten(),
        nn.Linear(18, 5),
        nn.LogSoftmax(1),
    ).eval()


CASES = {
    "scatter_add": (lambda: messages, lambda n: (sample(n, 3), torch.randint(n, (2, 9)))),
    "convolutions": (images, lambda n: (sample(n, 4, 6, 6),)),
    "attention": (
        lambda: lambda x: F.scaled_dot_product_attention(x, x, x),
        lambda n: (sample(n, 2, 3, 4),),
    ),
    "orders": (lambda: orders, lambda n: (sample(n) * 9,)),
    "control flow": (lambda: halves, lambda n: (sample(n) * 9,)),
}


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_upstream_runs_it(name, is_dynamic):
    model, draw = CASES[name][0](), CASES[name][1]
    shapes = [{0: "n"}, None][: len(draw(4))] if is_dynamic else None
    text = braze.lower(model, draw(4), to="linalg", dynamic_shapes=shapes)
    assert not re.search(r"\b(prim|aten|exec)\.\w+ ", text)
    inputs = draw(7 if is_dynamic else 4)
    with torch.no_grad():
        torch.testing.assert_close(run_upstream(text, inputs), model(*inputs), rtol=1e-4, atol=1e-5)


def test_a_fallback_has_no_such_form():
    with pytest.raises(braze.UnsupportedOpError, match="upstream"):
        braze.lower(lambda x: torch.linalg.eigvals(x), sample(2, 2), to="linalg", fallback=True)
