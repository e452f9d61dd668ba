"""Records one run of a model, which has weights, example values and Python around its operators."""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from braze._compiler import Role, Size
from braze._run import sparse
from braze._torch import compat
from braze._torch.builder import Call, bind_operator, tensor_type
from braze._torch.effects.side_effects import SideEffects
from braze._torch.locations import Locator, Site, locate_error
from braze._torch.places import Places, Run
from braze._torch.record import arithmetic, packed_layers, splits, statements, storage_offsets
from braze._torch.record.arithmetic import Number, Origin
from braze._torch.record.decisions import Plan
from braze._torch.record.examples import Examples
from braze._torch.record.generator import GeneratorFollower
from braze._torch.record.interception import Interceptor
from braze._torch.record.operands import find_written_operand, flatten, map_operands
from braze._torch.record.recorder import NO_EXAMPLE, Recorder
from braze._torch.record.setting import Held, Literal, Setting
from braze._torch.record.sym_node import unwrap
from braze._torch.record.tensors import Memory, RecordedTensor, TensorValue
from braze._torch.record.terms import Crash, Input, ProgramError, Refusal, Term
from braze._torch.resolve.decomposition_tables import find_composite, find_reference
from braze._torch.weight_sources import identify, is_dense

aten = compat.aten
_NUMBER_DTYPES: dict[Any, Any] = {bool: torch.bool, int: torch.int64, float: None}
_REWRITES = splits.REWRITES | storage_offsets.REWRITES
_MAKE_SPARSE = {sparse.COO: "sparse_coo_tensor", sparse.CSR: "sparse_csr_tensor"}


def _to_bytes(tensor: Tensor) -> bytes:
    return tensor.detach().reshape(-1).contiguous().view(torch.uint8).numpy().tobytes()


def _is_differentiated(tensor: Tensor) -> bool:
    return tensor.requires_grad or compat.is_transforming()


class ModelRecorder(Recorder):
    def __init__(self, setting: Setting, plan: Plan, effects: SideEffects, root: Any) -> None:
        """`root` is the frame that calls the model."""
        super().__init__(setting.terms, plan, setting.resolver, Locator(root, setting.model))
        self.setting, self.side_effects, self.builtins = setting, effects, setting.builtins
        self.examples = Examples()
        self.generator = GeneratorFollower(self.append)
        self.interceptor, self.places = Interceptor(self), Places(has_device=setting.has_device)
        self.untraceable: list[Site] = []
        self.arguments: list[TensorValue] = []
        self.held: dict[Hashable, TensorValue] = {}
        """The model's own tensors that the run has read, by their keys in `terms.inputs`."""
        self.storage_starters: set[int] | None = None
        """The arguments whose storage offset must be 0. None if no call would check that."""
        self.left_over: list[TensorValue] = []
        """The tensors from an earlier run that this one has read."""
        self._adopted: dict[int, tuple[Tensor, TensorValue]] = {}
        self._assigned: dict[int, tuple[Tensor, TensorValue, TensorValue]] = {}
        """By id, each tensor whose `data` has been assigned, with its old and its new value."""
        self._shared_arrays: list[tuple[Tensor, bytes, TensorValue]] = []
        """Each tensor over a NumPy array, its contents when it was made, and what stands for it."""
        self._attempting: list[Any] = []
        """The operators whose decompositions are being tried."""
        self._failure: str | None = None
        """The last operator that has failed on the example."""

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """The model runs in this. Raises Refusal at the end, if the recording cannot be used."""
        with (
            self.builtins.redirecting(self.side_effects.reachable.functions),
            compat.without_script_optimizer(),
            compat.replaying_views(True),
            self.recording(),
            self.interceptor,
        ):
            try:
                yield
            except Exception:
                if not self.refusals:
                    raise
            if self.refusals:
                raise Refusal(self.refusals[0])
        self.generator.finish()
        if self.places.has_met_autocast:
            raise Refusal(
                "it runs under CUDA's autocast. Convert the model to the half's dtype, give "
                'compile_training its autocast option, or use torch.compile(backend="braze")'
            )
        if self._failure:
            raise Refusal(f"it catches an error that depends on values or strides: {self._failure}")
        for tensor, saved, copy in self._shared_arrays:
            arrays = self.side_effects.reachable.arrays if copy.memory.last_write else ()
            is_lasting = any(np.may_share_memory(x, tensor.detach().numpy()) for x in arrays)
            if is_lasting or _to_bytes(tensor) != saved:
                raise Refusal("it changes memory that a NumPy array and a tensor share")

    def prepare_draw(self) -> None:
        try:
            self.generator.prepare_draw()
        except Refusal as refusal:
            self.refuse(str(refusal))

    def note_untraceable_if_dynamic(self, tensor: Tensor) -> None:
        """The model reads something of `tensor` that `torch.jit.trace` would freeze."""
        if any(type(unwrap(size)) is Number for size in tensor.shape):
            self.untraceable.append(self.locator.locate())

    def explain_error(self, error: Exception) -> str:
        """The text of an error that eager PyTorch raises on this path too. Else raises Refusal."""
        text = f"{type(error).__name__}: {error}"
        if self.path.plan.is_example:
            raise Crash(f"{text.strip()}{locate_error(error).describe()}") from error
        entry = error.__traceback__
        while entry and entry.tb_next:
            entry = entry.tb_next
        if not isinstance(error, ProgramError) and not (entry and statements.is_raising(entry)):
            raise Refusal(text) from error
        return text

    def finish(self, results: Sequence[Any]) -> Hashable:
        """Adds the last step. Returns what the results of all versions must have in common."""
        values = list(map(self.to_value, results))
        self.append(Call("return", list(map(self.to_term, values)), 0))
        kinds = map(arithmetic.get_kind, values)
        return (
            *(
                (x.dtype, x.dim()) if isinstance(x, Tensor) else k
                for x, k in zip(results, kinds, strict=True)
            ),
        )

    def intercept(self, run: Run, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """A hook for subclasses, which gets each call into PyTorch and has `run` make it."""
        return run(function, args, kwargs)

    def hold_to(self, condition: Number, outcome: bool, **details: Any) -> None:
        self.builtins.note(self.locator.root)
        super().hold_to(condition, outcome, **details)

    # Inputs.

    def add_argument(self, term: Input, example: Tensor | None) -> RecordedTensor:
        """The run may write to `example`."""
        source = term.source
        shape = list(map(self.parse_size, source.shape))
        value = self.add_tensor(term, shape, source.dtype, Role.argument, Origin.DATA)
        with compat.without_modes():
            tensor = self.wrap(value, source.dtype)
        value.real = example
        self.arguments.append(value)
        return tensor

    def list_held_tensors(self) -> list[Tensor]:
        """The model's own tensors that the run has read."""
        return [self.terms.inputs[key].source.tensor for key in self.held]

    def list_written_storages(self) -> set[int]:
        """The ids of the storages that the run has written, or that another path may write.

        A path that is not recorded is assumed to write any tensor that is not a parameter.
        """
        pairs = zip(self.list_held_tensors(), self.held.values(), strict=True)
        written = [x for x, value in pairs if value.memory.last_write is not None]
        reached = (x for _, x in self.side_effects.reachable.tensors.values())
        written += (x for x in reached if not isinstance(x, torch.nn.Parameter))
        dense = (x for x in written if is_dense(x) and not x.is_nested)
        return {compat.identify_storage(x.untyped_storage()) for x in dense}

    def list_memories(self, tensor: Tensor) -> list[Memory]:
        """The memory of each held tensor that shares its storage with `tensor`."""
        pairs = zip(self.list_held_tensors(), self.held.values(), strict=True)
        return [y.memory for x, y in pairs if is_dense(x) and identify(x)[0] == identify(tensor)[0]]

    def choose_role(self, tensor: Tensor) -> Role:
        is_strided = is_dense(tensor) and not tensor.is_contiguous()
        return Role.strided_weight if is_strided else Role.weight

    def _hold(self, key: Hashable, source: Held | Literal, origin: Origin) -> TensorValue:
        tensor, term = source.tensor, self.terms.get_input(key, source)
        role = self.choose_role(tensor) if isinstance(source, Held) else Role.weight
        value = self.add_tensor(term, list(map(Size, tensor.shape)), tensor.dtype, role, origin)
        if not is_dense(tensor) or not tensor.is_cpu:
            value.handle = None
        if self.examples and tensor.is_cpu:
            value.real = self.examples.borrow(tensor)
        return value

    def add_state(self, name: str, tensor: Tensor) -> RecordedTensor:
        """A tensor of the model's that starts with the values of `tensor`, but shares nothing."""
        with compat.without_modes():
            value = self.held[name] = self._hold(name, Held(tensor, name), Origin.DATA)
            value.real = tensor.detach().clone() if self.path.plan.is_example else None
            state = self.wrap(value, tensor.dtype)
            self.places.stand_for([state], [tensor])
            return state

    def identify_held(self, tensor: Tensor) -> Hashable:
        """A key that is equal for tensors that are the same input of the program."""
        return identify(tensor) if is_dense(tensor) else id(tensor)

    def is_temporary(self, tensor: Tensor) -> bool:
        """TorchScript makes tensors of its numbers without the dispatcher, anew in each run."""
        is_number = is_dense(tensor) and tensor.dim() == 0 and not tensor.requires_grad
        return is_number and tensor.is_cpu and id(tensor) not in self.side_effects.reachable.tensors

    def _adopt_sparse(self, matrix: Tensor, layout: str) -> TensorValue:
        parts = [self.adopt(part) for part in sparse.take_apart(matrix).values()]
        call = Call(_MAKE_SPARSE[layout], [*parts, list(matrix.shape)])
        outcome, _ = self.evaluate(call)
        term = self.append(call._replace(operands=[*(x.term for x in parts), list(matrix.shape)]))
        handle = outcome.results[0].handle if outcome and outcome.results else None
        number = self.terms.number([x.value_number for x in parts])
        real = matrix.detach().clone()
        return TensorValue(
            self, term, handle, id(term), Memory(Origin.WEIGHT), number, list(matrix.shape), real
        )

    def _adopt_left_over(self, tensor: RecordedTensor) -> TensorValue:
        old = tensor.recorded
        if old.origin > Origin.WEIGHT or old.example is None:
            self.refuse("it reads a tensor that an earlier call has left")
        value = self._make_literal(old.example)
        value.made_as, value.memory.last_write = old.made_as, old.memory.last_write
        value.memory.origin = old.origin
        self.left_over.append(old)
        return value

    def adopt(self, tensor: Tensor) -> TensorValue:
        if id(tensor) in self._assigned:
            return self._assigned[id(tensor)][2]
        if id(tensor) not in self._adopted:
            with compat.without_modes():
                self._adopted[id(tensor)] = tensor, self._adopt_anew(tensor)
        return self._adopted[id(tensor)][1]

    def _adopt_anew(self, tensor: Tensor) -> TensorValue:
        if type(tensor) is RecordedTensor:
            return self._adopt_left_over(tensor)
        if tensor.is_nested:
            self.refuse("it uses a nested tensor")
        self.side_effects.note_use(tensor)
        if layout := sparse.find_layout(tensor):
            return self._adopt_sparse(tensor, layout)
        if self.is_temporary(tensor):
            return self._make_literal(tensor)
        if (key := self.identify_held(tensor)) not in self.held:
            self.held[key] = self._hold(key, Held(tensor), Origin.WEIGHT)
        return self.held[key]

    def _make_literal(self, tensor: Tensor) -> TensorValue:
        key = tensor.dtype, tensor.shape, hashlib.sha256(_to_bytes(tensor)).digest()
        return self._hold(key, Literal(tensor.detach().clone()), Origin.CONSTANT)

    def _lift(self, tensor: Tensor) -> Any:
        """A tensor that `torch.tensor` or `torch.from_numpy` has just made."""
        if tensor.dim() == 0 and tensor_type((), tensor.dtype):
            options = {"dtype": tensor.dtype}
            copy = self.record(aten.scalar_tensor.default, (tensor.item(),), options)
        else:
            literal = self.wrap(self._make_literal(tensor), tensor.dtype)
            copy = self.record(aten.clone.default, (literal,), {})
        if not tensor.untyped_storage().resizable():
            self._shared_arrays.append((tensor, _to_bytes(tensor.detach().clone()), copy.recorded))
        return copy

    def assign_data(self, tensor: Tensor, new: Tensor) -> None:
        """From now on `tensor` stands for `new`. Its earlier aliases keep the old values."""
        old, value = self.to_value(tensor), self.to_value(self.call(aten.detach.default, new))
        if (value.shape, new.dtype) != (old.shape, tensor.dtype):
            self.refuse("it assigns another shape or dtype to a tensor's data")
        self.effects.append(value.value_number)
        if type(tensor) is RecordedTensor:
            tensor.recorded = value
        if type(tensor) is not RecordedTensor or old.term in self.terms.inputs.values():
            first = self._assigned.get(id(tensor), (tensor, old))[1]
            self._assigned[id(tensor)] = tensor, first, value

    def store_assigned(self) -> None:
        """Copies each value that was assigned to a tensor's `data` into that tensor's storage."""
        olds = (old for _, old, _ in self._assigned.values())
        taken = {x.memory for x in (*self.arguments, *self.held.values(), *olds)}
        stores = []
        for tensor, old, new in self._assigned.values():
            if new.memory in taken and new.memory is not old.memory:
                self.refuse("it leaves a tensor's data shared with another; assign a clone()")
            taken.add(new.memory)
            with compat.without_modes():
                target, source = (self.wrap(x, tensor.dtype) for x in (old, new))
            stores.append((target, self.call(aten.clone.default, source)))
        self._assigned.clear()
        for target, source in stores:
            self.call(aten.copy_.default, target, source)

    # Operators.

    def dispatch(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if op is aten.lift_fresh.default and type(args[0]) is not RecordedTensor:
            return self._lift(args[0])
        if op.namespace == "profiler" or (args and self.generator.is_state(args[0])):
            return op(*args, **kwargs)
        if packed_layers.is_quantized_operator(op):
            return packed_layers.record(self, op, args)
        # A constructor such as `torch.FloatTensor` bypasses both the interceptor and the tracer.
        if not self.interceptor.is_in_call and any(
            type(unwrap(x)) is Number for x in flatten(args)
        ):
            self.untraceable.append(self.locator.locate())
        # For numbers alone, as in `torch.mul(2, 3)`, a rule would give a number.
        kind = arithmetic.get_kind(unwrap(args[0])) if args else None
        are_numbers = kind in _NUMBER_DTYPES and not any(isinstance(x, Tensor) for x in args)
        if are_numbers and str(compat.find_schema(op).arguments[0].type) == "Tensor":
            options = {"dtype": _NUMBER_DTYPES[kind]}
            args = (self.record(aten.scalar_tensor.default, args[:1], options), *args[1:])
        if op is aten.new_empty_strided.default and any(
            getattr(unwrap(stride), "term", 0) is None for stride in args[2]
        ):
            op, args = aten.new_empty.default, args[:2]
        # PyTorch factorizes the transpose of a contiguous matrix. Only a gradient reads the
        # factors, and asking for the layout may cost a guard.
        if op in compat.DETERMINANTS and _is_differentiated(args[0]) and args[0].is_contiguous():
            args = (self.record(aten.transpose.int, (args[0], -1, -2), {}),)
        if op in _REWRITES and (result := _REWRITES[op](self, *args)) is not NotImplemented:
            return result
        return self.record(op, args, kwargs)

    def run_example(self, op: Any, args: Any, kwargs: Any, written: Sequence[TensorValue]) -> Any:
        try:
            return super().run_example(op, args, kwargs, written)
        except Exception as error:
            self._failure = f"{op.overloadpacket.__name__}(){self.locator.locate().describe()}"
            raise error from None

    def _attempt(self, record: Callable[[], Any]) -> Any:
        """NotImplemented if `record` fails. It has then left no step or decision behind."""
        path = self.path
        lists: list[list[Any]] = [
            self.steps,
            self.effects,
            self.refusals,
            path.decisions,
            path.facts,
            path.answers,
        ]
        lengths, known = list(map(len, lists)), dict(path.known)
        with contextlib.suppress(Exception), self.redispatching():
            result = record()
            if self.is_compilable and result is not NotImplemented:
                return result
        for each, length in zip(lists, lengths, strict=True):
            del each[length:]
        path.known, self.is_compilable, self._failure = known, True, None
        return NotImplemented

    def record_without_rule(self, op: Any, args: Any, kwargs: Any, reason: str) -> Any:
        """Retries an unsupported call in ways that may guard on its symbolic sizes and numbers."""
        values = [self.to_value(x) for x in flatten((args, list(kwargs.values())))]
        has_numbers = any(type(x) is Number for x in values)
        sizes = (size for x in values if type(x) is TensorValue for size in x.shape)
        ways: list[Callable[..., Any]] = []
        if self.is_compilable and (has_numbers or any(type(x) is Number for x in sizes)):
            ways += filter(None, (find_composite(op), find_reference(op)))
        if self.is_compilable and has_numbers:
            ways.append(functools.partial(_call_on_plain_numbers, op))
        for way in ways if op not in self._attempting else ():
            self._attempting.append(op)
            try:
                result = self._attempt(lambda: way(*args, **kwargs))  # noqa: B023
            finally:
                self._attempting.pop()
            if result is not NotImplemented:
                return result
        return self._record_for_report(op, args, kwargs, reason)

    def _record_for_report(self, op: Any, args: Any, kwargs: Any, reason: str) -> Any:
        """Records an unsupported call, and continues with its results on the example.

        The compiler can then report all of the unsupported operators at once.
        """
        schema = compat.find_schema(op)
        call = bind_operator(schema, args, kwargs)
        values = map_operands(self.to_value, call.operands)
        declared = [x for i in call.writes for x in flatten(values[i])]
        # Batch norm does not declare that it writes its statistics.
        vectors = [x for x in flatten(values) if type(x) is TensorValue and len(x.shape) == 1]
        written = [x for x in (*declared, *vectors) if type(x) is TensorValue]
        example = self.run_example(op, args, kwargs, written)
        if example is NO_EXAMPLE:
            self.refuse(f"{schema.name} cannot be compiled, since {reason},")
        if self.is_compilable:
            site = self.locator.locate().describe()
            self.obstacle = f"{schema.name} cannot be compiled{site}, since {reason}"
        self.is_compilable = False
        self.append(call._replace(operands=map_operands(self.to_term, values)))
        step = self.steps[-1]

        def stand_for(real: Any, term: Term) -> Any:
            if isinstance(real, (list, tuple)):
                return [stand_for(x, self.get_item(term, i)) for i, x in enumerate(real)]
            if not isinstance(real, Tensor):
                return real
            shape = [] if real.is_nested else list(map(Size, real.shape))
            value = self.add_tensor(term, shape, real.dtype, Role.operand, Origin.DATA)
            value.real, value.handle = real, None
            return self.wrap(value, torch.uint8 if real.is_quantized else real.dtype)

        examples = [example] if call.count == 1 else example or ()
        results = [
            find_written_operand(schema, call, declared)
            if declared.alias_info and declared.alias_info.is_write
            else stand_for(real, self.terms.get_output(step, i))
            for i, (declared, real) in enumerate(zip(schema.returns, examples, strict=True))
        ]
        return results[0] if call.count == 1 else tuple(results) or None


def _call_on_plain_numbers(op: Any, *args: Any, **kwargs: Any) -> Any:
    def fix(operand: Any) -> Any:
        return arithmetic.fix(unwrap(operand))

    return op(*map_operands(fix, args), **{k: map_operands(fix, x) for k, x in kwargs.items()})
