"""Records a training step: the model, and what autograd and the optimizer do after it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from braze._compiler import Role
from braze._torch import compat
from braze._torch.effects.holders import has_same_leaves
from braze._torch.effects.slots import Slot
from braze._torch.locations import Site
from braze._torch.places import Run
from braze._torch.record.arithmetic import Number, Origin
from braze._torch.record.model_recorder import ModelRecorder
from braze._torch.record.operands import flatten
from braze._torch.record.setting import Argument
from braze._torch.record.tensors import RecordedTensor, TensorValue
from braze._torch.record.terms import Term
from braze._torch.train import host_numbers
from braze._torch.train.deferring import Script
from braze._torch.train.host_numbers import Constant
from braze._torch.train.recomputation import Recomputation
from braze._torch.train.scalars import ScalarFollower, ScalarInputs
from braze._torch.weight_sources import is_dense

GET_GRAD, SET_GRAD = Tensor.grad.__get__, Tensor.grad.__set__  # type: ignore[union-attr]
_HOOK_REGISTRATIONS = (Tensor.register_hook, Tensor.register_post_accumulate_grad_hook)
_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}
_DETACHES = compat.aten.detach.default, compat.aten.detach_.default
_ONE = Constant("one", 1.0)


def _find_fill(op: Any, args: Any) -> Any:
    """The number with which the call fills a new tensor. None for any other call."""
    name = op.overloadpacket.__name__.removeprefix("new_").removesuffix("_like")
    if name == "lift_fresh" and type(args[0]) is not RecordedTensor and not args[0].dim():
        with compat.without_modes():
            return args[0].item()
    fill = args[-1] if name in ("full", "scalar_tensor") else {"zeros": 0, "ones": 1}.get(name)
    return fill if type(fill) in _DTYPES else None


class _Fill(NamedTuple):
    """A new tensor with one number in each element, and the positions of the steps that made it."""

    tensor: RecordedTensor
    number: Any
    start: int
    end: int


class StepRecorder(ModelRecorder):
    """Every real tensor that the step touches becomes an argument, so it is read at each call."""

    def __init__(self, *arguments: Any, scalar_inputs: ScalarInputs, has_examples: bool) -> None:
        """Without examples, a step that needs a value is refused."""
        super().__init__(*arguments)
        self.examples = self.examples if has_examples else None
        self.scalar_inputs, self.scalars = scalar_inputs, ScalarFollower(self, scalar_inputs)
        self.script = Script()
        self.inspected: set[int] = set()
        """The ids of all unrecorded operands, such as tensors of which only sizes were read."""
        self.conditions: list[tuple[Term, bool, Site]] = []
        """The decisions on settings. The host checks them, and the program does not."""
        self.interceptors: list[Callable[[Run, Any, Any, dict[str, Any]], Any]] = []
        """Hooks with the signature of `intercept`, which see each call into PyTorch."""
        self.has_differentiated = False
        self._gradients_set = 0
        self._effective_hooks: set[Any] = set()
        self._recomputation: Recomputation | None = None
        self._fill: _Fill | None = None

    @contextlib.contextmanager
    def keeping_second_runs(self) -> Iterator[None]:
        """Has the program run each checkpoint twice."""
        number = self.add_number(self.terms.get_input(_ONE, _ONE), 1.0)
        with compat.without_modes():
            one = self.record(
                compat.aten.scalar_tensor.default, (number,), {"dtype": torch.float64}
            )
        self._recomputation = Recomputation(self, one)
        self.generator.one = self.to_value(one.long()).term
        try:
            yield
        finally:
            # A view refers to its base where Python's collector cannot see it.
            self._recomputation = self._fill = None

    # Tensors.

    def identify_held(self, tensor: Tensor) -> Hashable:
        return id(tensor)

    def is_temporary(self, tensor: Tensor) -> bool:
        return False

    def choose_role(self, tensor: Tensor) -> Role:
        return Role.argument

    def adopt(self, tensor: Tensor) -> TensorValue:
        if type(tensor) is not RecordedTensor:
            if not is_dense(tensor) or not tensor.is_cpu:
                self.refuse("the model's tensors must be dense and on the CPU")
            self.side_effects.borrow(tensor)
        elif tensor.recorded.origin is not Origin.CONSTANT:
            self.refuse("it reads a tensor that an earlier call has left")
        value = super().adopt(tensor)
        is_held = self.held.get(id(tensor)) is value and not value.shape
        return self.scalars.adopt(tensor, value) if is_held else value

    def has_written(self, tensor: Tensor) -> bool:
        value = tensor.recorded if type(tensor) is RecordedTensor else self.held.get(id(tensor))
        return value is not None and value.memory.last_write is not None

    def shares_written_input(self, tensor: Tensor) -> bool:
        memory = self.to_value(tensor).memory
        gradients = (x for x in self.arguments if type(x.term.source) is not Argument)  # type: ignore[attr-defined]
        inputs = (*self.held.values(), *gradients)
        return memory.last_write is not None and any(x.memory is memory for x in inputs)

    def find_fill(self, value: Any) -> Any:
        """The number that fills `value`, if the last steps have just made it. Else None."""
        fill = self._fill
        return (
            fill.number if fill and fill.tensor is value and fill.end == len(self.steps) else None
        )

    def replace_fill(self, real: Tensor) -> None:
        """Takes back the steps that `find_fill` has found, in favour of an input."""
        if fill := self._fill:
            del self.steps[fill.start :]
            fill.tensor.recorded, self._fill = self.adopt(real), None

    def _note_fill(self, op: Any, args: Any, result: Any, start: int) -> None:
        last, self._fill = self._fill, None
        if type(result) is not RecordedTensor or Number in map(type, result.recorded.shape):
            return
        # PyTorch detaches a factory's result.
        if op in _DETACHES and last and last.tensor is args[0] and last.end == start:
            self._fill = last._replace(tensor=result, end=len(self.steps))
        elif (number := _find_fill(op, args)) is not None:
            self._fill = _Fill(result, number, start, len(self.steps))

    # Numbers.

    def add_number(self, term: Term, value: Any) -> Number:
        """Adds a number that the host computes before each step."""
        kind = next(x for x in _DTYPES if isinstance(value, x))
        tensor = self.add_tensor(term, [], _DTYPES[kind], Role.argument, Origin.HOST)
        handle = self.evaluator.call("item", [tensor.handle], [], 1).results[0].handle
        return Number(self, kind, term, Origin.HOST, term, kind(value), None, handle)

    @staticmethod
    def _is_setting(number: Number) -> bool:
        is_early = number.origin is Origin.HOST and number.term is not None
        return is_early and host_numbers.is_setting(number.term)

    def ask(self, number: Number) -> Any:
        if self._is_setting(number):
            return number.hint
        if self.path.plan.is_example and number.hint is None:
            self.builtins.note(self.locator.root)
            self.refuse("it needs a value that is known only at run time")
        return super().ask(number)

    def hold_to(self, condition: Number, outcome: bool, **details: Any) -> None:
        if not self._is_setting(condition):
            super().hold_to(condition, outcome, **details)
            return
        self.builtins.note(self.locator.root)
        self.conditions.append((condition.term, outcome, self.locator.locate()))
        self.path.learn(condition, outcome)

    def check(self, condition: Number, message: str) -> bool:
        if self.has_ended or not self._is_setting(condition):
            return super().check(condition, message)
        if self.path.find_known(condition) is None:
            self.conditions.append((condition.term, condition.hint, self.locator.locate()))
            self.path.learn(condition, condition.hint)
        return bool(condition.hint)

    # Calls.

    def _list_effects(self) -> tuple[int, dict[Slot, Any]]:
        """The number of recorded effects, and the Python state that has changed."""
        decisions = len(self.path.decisions) + len(self.conditions)
        count = len(self.effects) + decisions + self._gradients_set + len(self.script.values)
        changes = self.side_effects.list_changes()
        return count, {x: new for x, _, new in changes if not x.place.distance.library_objects}

    def demand_effect(self, hook: Callable[..., Any]) -> Callable[..., Any]:
        """A gradient hook runs only now, so one that leaves no trace in the step is refused."""

        def checked(*args: Any) -> Any:
            # Listing the effects is slow, and many tensors may have the same hook.
            if (code := getattr(hook, "__code__", None)) and code in self._effective_hooks:
                return hook(*args)
            before, result = self._list_effects(), hook(*args)
            self._effective_hooks.add(code)
            if result is None and has_same_leaves(before, self._list_effects()):
                self.refuse(
                    f"the gradient hook {getattr(hook, '__qualname__', hook)} neither returns nor "
                    "writes a tensor, and a compiled step would not run its Python; have it copy "
                    "what it needs into a tensor"
                )
            return result

        return checked

    def intercept(self, run: Run, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        self.inspected.update(id(x) for x in flatten(args) if type(x) is not RecordedTensor)
        self._gradients_set += function == SET_GRAD
        self.has_differentiated |= function in (torch.autograd.backward, torch.autograd.grad)
        if function in _HOOK_REGISTRATIONS:
            args = (args[0], self.demand_effect(args[1]))
        elif function is torch.autograd.backward:
            # The graph may continue in that of a tensor which the model holds.
            kwargs = kwargs | {"retain_graph": True}
        for interceptor in self.interceptors:
            run = functools.partial(interceptor, run)
        return run(function, args, kwargs)

    def _record(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        record = functools.partial(super().dispatch, op, kwargs=kwargs)
        # A second run that reads values must find the first one's, to take the same branches.
        if self._recomputation and not self.examples and self._recomputation.is_under_way():
            return self._recomputation.record(op, args, record)
        return record(args)

    def dispatch(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = op.overloadpacket.__name__
        # Autograd and the model read the sizes from the tensor, and not from what it stands for.
        if torch.Tag.inplace_view in op.tags and type(args[0]) is not RecordedTensor:
            self.refuse(
                f"it gives a tensor other memory, sizes or strides with {name}(); use copy_(), or "
                "do that between steps,"
            )
        if op is compat.EMBEDDING_BAG_WITH_GRADIENT:
            self.refuse("an embedding bag has a gradient only through torch.embedding_bag()")
        if "c10d" in op.namespace:
            self.refuse(
                f"it exchanges tensors with {name.rstrip('_')}(); use all_reduce() or "
                "broadcast(), or do that between steps,"
            )
        start = len(self.steps)
        result = self.scalars.record(op, args, kwargs, lambda: self._record(op, args, kwargs))
        self._note_fill(op, args, result, start)
        return result
