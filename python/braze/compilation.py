"""From a PyTorch model to an `Executable`, or to the text of a stage."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from braze._program import Program
from braze.errors import InputError
from braze.executable import Executable, check_threads

if TYPE_CHECKING:
    from braze import _compiler

STAGES = ("aten", "prim", "legal", "exec", "llvm", "asm")
_PORTABLE = ("x86-64-v4", "x86-64-v3", "x86-64")

Arch = str | Sequence[str]


def _options(program: Program, device: str, arch: Arch) -> _compiler.Options:
    from braze import _compiler

    archs = _PORTABLE if arch == "portable" else [arch] if isinstance(arch, str) else arch
    if not isinstance(archs, Sequence) or not all(isinstance(a, str) for a in (device, *archs)):
        raise InputError(f"device and arch must be names, got {device!r} and {arch!r}")

    def encode(structure: Any) -> str:
        return "" if structure is None else json.dumps(structure)

    return _compiler.Options(
        device=device,
        archs=list(archs),
        input_structure=encode(program.arguments),
        output_structure=encode(program.results),
        verifies_each_pass=bool(os.environ.get("BRAZE_VERIFY_EACH_PASS")),
    )


def compile_program(
    program: Program, device: str = "cpu", arch: Arch = "native", threads: int | None = None
) -> Executable:
    from braze import _compiler

    limit = check_threads(threads)
    options = _options(program, device, arch)
    return Executable(_compiler.compile(program.text, program.weights, options), limit)


def lower_program(program: Program, to: str, device: str = "cpu", arch: Arch = "native") -> str:
    from braze import _compiler

    if to not in STAGES:
        raise InputError(f"to must be one of {', '.join(STAGES)}; got {to!r}")
    stage = getattr(_compiler.Stage, to)
    return _compiler.lower(program.text, stage, _options(program, device, arch))


def compile(
    model: Any,
    inputs: Any,
    *,
    kwargs: Mapping[str, Any] | None = None,
    device: str = "cpu",
    arch: Arch = "native",
    frontend: str = "auto",
    threads: int | None = None,
) -> Executable:
    """Compiles a model for arguments with the shapes and dtypes of `inputs`.

    Args:
        model: An `nn.Module`, a function, a TorchScript module or function, or the path of a
            `.pt` file. Its weights are copied.
        inputs: One tensor, a tuple of arguments, or a mapping of keywords.
        kwargs: Keyword arguments, beside positional `inputs`.
        device: The back end.
        arch: `"native"`, an x86-64 level such as `"x86-64-v3"`, a list of levels to choose from
            at load, or `"portable"`.
        frontend: `"trace"`, `"script"`, or `"auto"`, which scripts what it cannot trace.
        threads: The most threads that a call uses; by default, every usable core.
    """
    from braze._capture import capture

    return compile_program(capture(model, inputs, kwargs, frontend), device, arch, threads)


def lower(
    model: Any,
    inputs: Any,
    *,
    to: str,
    kwargs: Mapping[str, Any] | None = None,
    device: str = "cpu",
    arch: Arch = "native",
    frontend: str = "auto",
) -> str:
    """The text of a stage: `"aten"`, `"prim"`, `"legal"`, `"exec"`, `"llvm"` or `"asm"`.

    The other arguments are those of `compile`. `braze-opt` reads the first four.
    """
    from braze._capture import capture

    return lower_program(capture(model, inputs, kwargs, frontend), to, device, arch)
