"""Records a training step: the model, and what autograd and the optimizer do after it."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.symbolic_shapes import DimDynamic
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from braze._capture.aten_writer import tensor_type
from braze._resolver.calls import Refusal
from braze._resolver.recording import StandIns

_READ_NUMBER = torch.ops.aten._local_scalar_dense.default
_PACKAGE = str(Path(__file__).parents[1])
_PLUMBING = (
    _PACKAGE,
    *(f"{Path(torch.__file__).parent}/{x}" for x in ("_", "utils/", "autograd/")),
)

Site = tuple[list[tuple[str, int]], str]


class NumberLog(TorchDispatchMode):
    """Notes each number that a real run reads from a tensor."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.numbers: list[Any] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is _READ_NUMBER:
            self.numbers.append(result)
        return result


class _EscapeGuard(TorchFunctionMode):
    """These read a real tensor without the dispatcher, which would freeze its value."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        escapes = (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__)
        if func in escapes and not isinstance(args[0], FakeTensor):
            raise Refusal(f"a step cannot follow a tensor through {func.__name__}()")
        return func(*args, **(kwargs or {}))


class Tape(StandIns):
    """Every real tensor that the step touches becomes an input, so it is read at each call."""

    def __init__(self, numbers: Sequence[Any] | None = None) -> None:
        """With `numbers`, those are what the model reads from tensors, under a guard."""
        super().__init__()
        self.held: list[torch.Tensor] = []
        """The real tensors, which follow the other inputs."""
        self.module = ""
        """The path of the module that is running."""
        self._numbers = None if numbers is None else iter(numbers)
        self._twins: dict[int, torch.Tensor] = {}
        self._symbols: list[tuple[str, Any]] = []
        self._sites: dict[int, Site] = {}

    def _add_input(self, name: str, shape: Sequence[Any], dtype: torch.dtype, made: Any) -> Any:
        if not (mlir_type := tensor_type(shape, dtype)):
            raise Refusal(f"'{name}' has the dtype {dtype}, which Braze lacks")
        self.note(made, self.writer.argument(name, mlir_type))
        return made

    def add_input(self, name: str, example: torch.Tensor, shape: Sequence[int | str]) -> Any:
        """Needs `faking`. PyTorch reasons as if a size that varies were at least 2."""
        for symbol, size in zip(shape, example.shape, strict=True):
            if isinstance(symbol, str) and symbol not in self._sizes:
                source = ConstantSource(symbol)
                made = self._environment.create_symbol(size, source, DimDynamic.DYNAMIC)
                self._sizes[symbol] = self._environment.create_symintnode(made, hint=size)
                self._symbols.append((symbol, made))
        sizes = [self._sizes[size] if isinstance(size, str) else size for size in shape]
        return self._add_input(name, shape, example.dtype, torch.empty(sizes, dtype=example.dtype))

    def stand_for(self, tensor: torch.Tensor) -> torch.Tensor:
        if isinstance(tensor, FakeTensor):
            return tensor
        if id(tensor) not in self._twins:
            if not tensor.is_cpu or tensor.layout != torch.strided:
                raise Refusal("the model's tensors must be dense and on the CPU")
            self._twins[id(tensor)] = twin = torch.empty(tensor.shape, dtype=tensor.dtype)
            self._add_input(f"state{len(self.held)}", tensor.shape, tensor.dtype, twin)
            self.held.append(tensor)
        return self._twins[id(tensor)]

    def _locate(self) -> None:
        """A gradient is blamed on the line that it is the gradient of."""
        if node := torch._C._current_autograd_node():
            self.writer.locate(*self._sites.get(node._sequence_nr(), ([], "")))
            return
        stack = []
        frame: Any = sys._getframe()
        while frame and frame.f_code is not self._outermost:
            if not frame.f_code.co_filename.startswith(_PLUMBING):
                stack.append((frame.f_code.co_filename, frame.f_lineno))
            frame = frame.f_back
        self._sites.setdefault(torch._C._autograd._get_sequence_nr() - 1, (stack, self.module))
        self.writer.locate(stack, self.module)

    def dispatch(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if func.namespace == "prim":
            return func(*args, **kwargs)
        self._locate()
        if func is torch.ops.aten.lift_fresh.default and not isinstance(args[0], FakeTensor):
            made = func(*args)
            self.note(made, self.writer.call("clone", args[0]))
            return made
        args, kwargs = tree_map_only(torch.Tensor, self.stand_for, (args, kwargs))
        if func is not _READ_NUMBER or self._numbers is None:
            return super().dispatch(func, args, kwargs)
        number = next(self._numbers, 0)
        self.writer.guard(
            self.writer.call("eq", self.translate(args[0]), number),
            f"the step holds only where this tensor is {number}, as it was for the example inputs",
        )
        return number

    @contextlib.contextmanager
    def taping(self) -> Iterator[None]:
        """Needs `faking`. The frames around the caller are left out of locations."""
        self._outermost = sys._getframe(2).f_code
        with self.recording(), _EscapeGuard():
            yield
        conditions = [str(guard.expr) for guard in self._environment.guards]
        self.writer.locate([], "")
        for text in dict.fromkeys(conditions):
            self._guard(text)

    def _guard(self, text: str) -> None:
        try:
            holds = self._expressions.parse(text)
        except KeyError:
            raise Refusal(f"cannot check PyTorch's assumption {text}") from None
        for name, symbol in self._symbols:
            text = text.replace(str(symbol), name)
        self.writer.guard(holds, f"the step was compiled on the assumption {text}")

    def finish(self, results: Any) -> str:
        return self.writer.finish("forward", map(self.translate, tree_leaves(results)))
