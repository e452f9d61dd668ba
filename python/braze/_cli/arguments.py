"""Reads the --input and --method options of braze-compile."""

from __future__ import annotations

import argparse
import ast
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from braze._run.conversion import find_dtype
from braze.errors import InputError

_DTYPES = {
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "c64": "complex64",
    "c128": "complex128",
    "i1": "bool",
    "bool": "bool",
    "ui8": "uint8",
    "u8": "uint8",
    "i8": "int8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
}
_TENSOR_TYPE = re.compile(rf"((?:(?:\d+|[^\Wx\d][^\Wx]*)x)*)({'|'.join(_DTYPES)})")

Axes = dict[int, str] | None
"""The dynamic axes of a tensor."""


class Tagged(argparse.Action):
    """Adds the value and its option's `const` to one list, which keeps their order."""

    def __call__(
        self, _: argparse.ArgumentParser, options: argparse.Namespace, value: Any, *__: Any
    ) -> None:
        setattr(options, self.dest, [*getattr(options, self.dest), (self.const, value)])


def group_by_method(options: Sequence[tuple[str, str]]) -> dict[str, list[str]]:
    """Assigns each --input to the --method before it, or else to the first method."""
    names = [value for tag, value in options if tag == "method"] or ["forward"]
    if len(set(names)) < len(names):
        raise InputError("each --method may be given once")
    groups: dict[str, list[str]] = {name: [] for name in names}
    current = names[0]
    for tag, value in options:
        if tag == "method":
            current = value
        else:
            groups[current].append(value)
    return groups


def read_argument(text: str, parameter_type: str) -> tuple[Any, Axes]:
    """Parses one --input. `parameter_type` is as TorchScript prints it, or empty if unknown."""
    if parameter_type == "str" or (parameter_type == "Optional[str]" and text != "None"):
        return text, None
    try:
        if text.endswith(".npy"):
            return np.asarray(np.load(text)), None
        if match := _TENSOR_TYPE.fullmatch(text):
            sizes = match[1].split("x")[:-1]
            shape = [int(size) if size.isdigit() else 2 for size in sizes]
            axes = {axis: size for axis, size in enumerate(sizes) if not size.isdigit()}
            zero = np.zeros((), find_dtype(_DTYPES[match[2]]))
            return np.broadcast_to(zero, shape), axes or None
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"cannot use --input {text}: {error}") from None
    try:
        if parameter_type != "Tensor":
            return ast.literal_eval({"true": "True", "false": "False"}.get(text, text)), None
    except (ValueError, SyntaxError):
        pass
    raise InputError(
        "--input takes a .npy file, sizes and a dtype such as batchx3x224x224xf32, or a constant "
        f"for a parameter that is no tensor; got '{text}'. The dtypes are {', '.join(_DTYPES)}"
    )
