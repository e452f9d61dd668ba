"""Finds the line of the model's Python that is running."""

from __future__ import annotations

import functools
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import torch

from braze import errors
from braze._torch import compat

Line = tuple[str, int]

_BRAZE = f"{Path(__file__).parents[1]}/"
_TORCH = f"{Path(torch.__file__).parent}/"
_STANDARD = f"{sysconfig.get_path('stdlib')}/"
_PLUMBING = (
    _BRAZE,
    f"{_STANDARD}contextlib.py",
    *(_TORCH + x for x in ("_", "utils/", "autograd/", "overrides.py", "nn/modules/module.py")),
    *(f"{_TORCH}optim/{x}.py" for x in ("optimizer", "lr_scheduler")),
)


def is_installed(file: str) -> bool:
    return "-packages/" in file


def is_pytorchs(file: str) -> bool:
    return file.startswith(_TORCH)


def is_brazes(file: str) -> bool:
    return file.startswith(_BRAZE)


def is_plumbing(file: str) -> bool:
    """Whether a file's frames only pass a call on, and so say nothing of where an operator is."""
    return file.startswith(_PLUMBING)


@functools.cache
def is_models(file: str) -> bool:
    """Whether a file is the user's or a library's, and not Python's, PyTorch's or Braze's."""
    is_standard = file.startswith((_STANDARD, "<frozen ")) and not is_installed(file)
    return not is_standard and not file.startswith((_BRAZE, _TORCH))


def computes_with_numbers(file: str) -> bool:
    """Whether a file's code may hand a symbolic number to one of Python's built-in functions."""
    return is_models(file) or file.startswith((f"{_TORCH}optim/", f"{_TORCH}nn/utils/clip_grad"))


def checks_arguments(file: str) -> bool:
    """Whether a file's errors are about the model's own values, and not about being recorded."""
    parts = ("nn/", "distributions/", "functional.py", "__init__.py")
    return is_models(file) or file.startswith(tuple(_TORCH + part for part in parts))


def takes_symbolic_numbers(file: str) -> bool:
    """Whether a file's code tells a `torch.SymInt` from an `int`, and handles both."""
    return is_pytorchs(file) and not file.startswith(f"{_TORCH}distributions/")


def choose_line(stack: Sequence[Line]) -> Line | None:
    """The innermost line outside installed packages, else outside PyTorch, else the innermost."""
    models = [line for line in stack if is_models(line[0])]
    return next((x for x in models if not is_installed(x[0])), next(iter(models or stack), None))


class Site(NamedTuple):
    stack: tuple[Line, ...] = ()
    """Innermost first."""
    module: str = ""

    @property
    def line(self) -> Line | None:
        """The innermost line of the user's or a library's code."""
        return next((line for line in self.stack if is_models(line[0])), None)

    def to_public(self) -> errors.Site:
        return errors.Site(*(choose_line(self.stack) or ("", 0)), self.module, self.stack)

    def describe(self) -> str:
        """Text such as ` at model.py:12`, to end a sentence with. Empty if nothing is known."""
        line = choose_line(self.stack)
        return f" at {Path(line[0]).name}:{line[1]}" if line else ""


def walk_frames(root: FrameType | None = None) -> Iterator[FrameType]:
    """The callers outside Braze, from the innermost to `root`."""
    frame: FrameType | None = sys._getframe()
    while frame and frame is not root:
        if not frame.f_code.co_filename.startswith(_BRAZE):
            yield frame
        frame = frame.f_back


def find_caller() -> FrameType | None:
    """The model's frame that has called into Braze. None if PyTorch's own code has."""
    frame = next(walk_frames())
    return frame if is_models(frame.f_code.co_filename) else None


def is_in_script() -> bool:
    """Whether the code that has called into Braze is that of a TorchScript module."""
    frame = next(walk_frames())
    is_module_call = frame.f_code is compat.MODULE_CALL
    return is_module_call and compat.find_script_object(frame.f_locals["self"]) is not None


def locate_error(error: BaseException) -> Site:
    """The site where the model raised `error`, without the frames above the one that caught it."""
    lines, entry = [], error.__traceback__
    while entry:
        lines.append((entry.tb_frame.f_code.co_filename, entry.tb_lineno))
        entry = entry.tb_next
    return Site(tuple(x for x in reversed(lines) if not is_plumbing(x[0])))


class Locator:
    def __init__(self, root: FrameType | None, model: torch.nn.Module | None) -> None:
        """Sites leave out `root` and the frames around it."""
        self.root = root
        modules = () if model is None else model.named_modules()
        self._paths = {id(module): path for path, module in modules}
        self._forward_sites: dict[int, Site] = {}
        self.functions: set[Line] = set()
        """The first line of each function that has been on the stack of a site."""

    def locate(self) -> Site:
        """The site that is running. In a backward pass, it is the site of the forward operator."""
        if (node := compat.find_running_node_number()) in self._forward_sites:
            return self._forward_sites[node]
        stack, module = [], None
        for frame in walk_frames(self.root):
            code = frame.f_code
            if not is_plumbing(code.co_filename):
                stack.append((code.co_filename, frame.f_lineno))
                self.functions.add((code.co_filename, code.co_firstlineno))
            elif module is None and code is compat.MODULE_CALL:
                module = self._paths.get(id(frame.f_locals["self"]))
        site = Site(tuple(stack), module or "")
        if node is None:
            self._forward_sites.setdefault(compat.get_last_node_number(), site)
        return site
