"""Reads a step's arguments, and learns which of their sizes and strings vary from call to call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from braze._run import conversion, pytrees
from braze._torch.example import Example
from braze._torch.train.deferring import deferred, map_leaves
from braze.errors import InputError

_Axis = tuple[str, int]
# PyTorch's autograd reasons as if no size that varies could be 0 or 1.
LEAST_DYNAMIC_SIZE = 2
# Up to this many sets of strings stay constants, since they may be modes that a step branches on.
_MOST_KEPT_TEXTS = 2


class _Text(str):
    """Stands for any string in the arguments, such as a sample's file name."""

    __slots__ = ()


_TEXT = _Text("<text>")


class _History:
    """Learns which axes vary, from calls whose arguments differ only in size."""

    def __init__(self, sizes: dict[_Axis, int]) -> None:
        self.first = sizes
        self._symbols: dict[_Axis, str] = {}

    def learn(self, sizes: dict[_Axis, int]) -> dict[_Axis, str]:
        """Names the axes that vary. Axes share a symbol if their sizes were equal in every call."""
        names: dict[Hashable, str] = {}
        varying = [x for x, first in self.first.items() if x in self._symbols or sizes[x] != first]
        kinds = {x: (self._symbols.get(x, self.first[x]), sizes[x]) for x in varying}
        self._symbols = {x: names.setdefault(kinds[x], f"size{len(names)}") for x in varying}
        return self._symbols


def _identify(example: Example) -> Hashable:
    types = ((conversion.dtype_name(x), x.ndim) for _, x in example.arrays)
    return pytrees.fingerprint(example.structure), *types


def _describe_flat(args: Any, kwargs: Any) -> Hashable:
    """The types and shapes of arguments that are all positional, plain tensors. Else None."""
    if kwargs or any(type(x) is not torch.Tensor or x.is_nested for x in args):
        return None
    dense = tuple((x.dtype, x.shape, x.device) for x in args if x.layout is torch.strided)
    return dense if len(dense) == len(args) else None


class Arguments:
    def __init__(self, signature: Any, dynamic_shapes: Any, *, are_fixed: bool) -> None:
        """With `are_fixed`, all calls must have the shapes and the constants of the first."""
        self._signature, self._dynamic_shapes = signature, dynamic_shapes
        self._are_fixed = are_fixed
        self._types: str | None = None
        self._last: tuple[Hashable, Example] | None = None
        """Caches the last flat arguments, since reading them is a tenth of a small model's step."""
        self._histories: dict[Hashable, _History | None] = {}
        self._seen_texts: set[tuple[str, ...]] | None = set()
        """The sets of strings that calls have passed. None once a step has proved to need them."""
        self._texts: list[str] = []
        """The strings that placeholders replaced in the last call's arguments."""
        self._retreats: list[Callable[[], None]] = []

    def _hide_texts(self, given: Any) -> Any:
        texts: list[str] = []

        def hide(value: Any) -> Any:
            texts.extend([value] if type(value) is str else [])
            return _TEXT if type(value) is str else value

        hidden, self._texts = map_leaves(hide, given), []
        if self._seen_texts is None or not texts:
            return given
        if len(self._seen_texts) <= _MOST_KEPT_TEXTS:
            self._seen_texts.add(tuple(texts))
        if len(self._seen_texts) <= _MOST_KEPT_TEXTS:
            return given
        self._texts = texts
        self._retreats.append(functools.partial(setattr, self, "_seen_texts", None))
        return hidden

    def _get_text(self, number: int) -> str:
        return self._texts[number]

    def show_texts(self, given: Any) -> Any:
        """While a step is recorded, it can only pass a hidden string on to a deferred call."""
        numbers, read = iter(range(len(self._texts))), deferred(self._get_text, "it reads a string")
        return map_leaves(lambda x: read(next(numbers)) if x is _TEXT else x, given)

    def _free_sizes(self, example: Example) -> None:
        """Makes the axes that have varied dynamic. The first call's shapes keep their program."""
        sizes = {(name, i): n for name, x in example.arrays for i, n in enumerate(x.shape)}
        history = self._histories.setdefault(key := _identify(example), _History(sizes))
        if history and sizes != history.first and not example.sizes.axes:
            for axis, symbol in history.learn(sizes).items():
                example.sizes.free(*axis, symbol)
            self._retreats.append(functools.partial(self._histories.update, {key: None}))

    def read(self, args: Any, kwargs: Any) -> Example:
        if not self._are_fixed or (flat := _describe_flat(args, kwargs)) is None:
            return self._read_anew(args, kwargs)
        if not self._last or self._last[0] != flat:
            self._last = flat, self._read_anew(args, kwargs).without_values()
        return self._last[1].with_tensors(args)

    def _read_anew(self, args: Any, kwargs: Any) -> Example:
        self._retreats = []
        if not self._are_fixed:
            args, kwargs = self._hide_texts((args, kwargs))
        example = Example(self._signature, args, kwargs, self._dynamic_shapes)
        if self._are_fixed:
            self._types = self._types or example.describe_types()
            if example.describe_types() != self._types:
                raise InputError(
                    f"the step was compiled for {self._types}, got {example.describe_types()}; "
                    "sizes that vary belong in dynamic_shapes, and numbers that vary in tensors"
                )
        elif self._dynamic_shapes is None:
            self._free_sizes(example)
        for symbol, size in example.sizes.get_values().items():
            if size < LEAST_DYNAMIC_SIZE:
                example.sizes.fix(symbol)
        return example

    def retreat(self) -> bool:
        """Stops treating the last call's sizes, or else its strings, as varying.

        Returns False if there is nothing left to make constant.
        """
        if not self._retreats:
            return False
        self._retreats.pop()()
        return True


def expect_no_gradients(example: Example, parameters: Sequence[torch.Tensor]) -> None:
    for (name, _), x in zip(example.arrays, example.tensors, strict=True):
        needs_gradient = getattr(x, "requires_grad", False) and torch.is_tensor(x)
        if needs_gradient and (not x.is_leaf or any(x is each for each in parameters)):
            raise InputError(
                f"input '{name}' needs a gradient, and a step gives its inputs none. Compute it "
                "inside the model, or detach() it"
            )
