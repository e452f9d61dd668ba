"""Records one run of Python code, operator by operator.

The compiler's evaluator tells what each operator gives, so the run sees the sizes that will be
compiled. A question about a size or a value becomes a decision, and the program is held to it.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from braze import _compiler
from braze._compiler import Outcome, OutcomeKind, Result, ResultKind, Role, Size
from braze._torch import compat
from braze._torch.builder import Call, Opaque, bind_operator, spell_dtype, tensor_type, to_constant
from braze._torch.locations import Locator, is_in_script
from braze._torch.record import arithmetic
from braze._torch.record.arithmetic import Number, Origin, compute
from braze._torch.record.decisions import Decision, Path, Plan
from braze._torch.record.examples import Examples
from braze._torch.record.operands import find_written_operand, flatten, map_operands, to_symbolic
from braze._torch.record.sym_node import unwrap
from braze._torch.record.tensors import Memory, RecordedTensor, TensorValue
from braze._torch.record.terms import Output, ProgramError, Refusal, Step, Term, TermTable

_KINDS = {ResultKind.integer: int, ResultKind.real: float, ResultKind.boolean: bool}
# A result of one of these types in an operator's schema must be a plain number.
_PLAIN_TYPES = {"int", "float", "bool", "List[int]"}
_OPAQUE = "it takes a value that Braze does not have"
_KNOWN_NAMESPACES = "aten", "prims", "braze", "torchvision"
NO_EXAMPLE = object()

_running = threading.local()


def find_running() -> Recorder | None:
    """The recorder of this thread."""
    return getattr(_running, "recorder", None)


def _is_unknown(value: Any) -> bool:
    return type(value) in (Number, TensorValue)


class Recorder:
    """A subclass says what the tensors from outside are, and what to do without a rule."""

    def __init__(
        self, terms: TermTable, plan: Plan, resolver: _compiler.Resolver, locator: Locator
    ) -> None:
        self.terms, self.path, self.locator = terms, Path(plan), locator
        self.steps: list[Step] = []
        self.refusals: list[str] = []
        """The reasons for refusing the run. They are kept, since the model may catch a Refusal."""
        self.effects: list[Hashable] = []
        """The value numbers of the checks, and of the calls that write."""
        self.is_compilable = True
        """False after an unsupported operator. The run then continues only to find more of them."""
        self.obstacle = _OPAQUE
        """Describes the first unsupported operator, for any refusal that its results cause."""
        self.has_ended, self.thread = False, threading.get_ident()
        self.examples: Examples | None = None
        self.evaluator = _compiler.CallEvaluator(resolver, spell_dtype(torch.get_default_dtype()))
        self._memories: dict[int, Memory] = {}
        self._sizes: dict[Size, Number] = {}

    # What a subclass supplies.

    def adopt(self, tensor: Tensor) -> TensorValue:
        """Gives the value that stands for a tensor from outside this run, such as a weight."""
        raise NotImplementedError

    def record_without_rule(self, op: Any, args: Any, kwargs: Any, reason: str) -> Any:
        raise NotImplementedError

    def prepare_draw(self) -> None:
        """A hook that is called before each operator that draws random numbers."""

    # The run.

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        outer, _running.recorder = find_running(), self
        try:
            with _DispatchMode(self):
                yield
        finally:
            _running.recorder, self.has_ended = outer, True
            # The model's caches and results may keep this object.
            del self.evaluator
            self.examples = None

    def refuse(self, reason: str) -> NoReturn:
        self.refusals.append(f"{reason}{self.locator.locate().describe()}")
        raise Refusal(self.refusals[-1])

    def append(self, call: Call) -> Term:
        """Adds a call on terms, without evaluating it. Returns its first result."""
        previous = self.steps[-1] if self.steps else None
        self.steps.append(self.terms.get_step(previous, call, self.locator.locate()))
        return self.terms.get_output(self.steps[-1])

    # Numbers.

    def get_size(self, size: Size, hint: int | None = None, term: Term | None = None) -> Any:
        """A plain integer or a `Number`. A size that comes from data needs `term` to be used."""
        if size.constant is not None:
            return size.constant
        if size not in self._sizes or (term and self._sizes[size].term is None):
            if self.path.plan.sizes is None or self.path.is_on_inputs(size):
                is_given = size.symbols <= self.given_symbols
                number = Number(
                    self, int, size if is_given else term, Origin.HOST, size, None, size
                )
                number.hint = size.evaluate(self.path.sizes)
            else:
                number = Number(self, int, term, Origin.DATA, self.terms.number(size), hint, size)
            self._sizes[size] = number
        return self._sizes[size]

    @functools.cached_property
    def given_symbols(self) -> set[str]:
        """The size symbols whose values are known when the program starts."""
        return set(self.path.sizes)

    def parse_size(self, text: int | str) -> Size:
        """Reads a size of one of the inputs."""
        size = Size(text) if isinstance(text, int) else self.evaluator.parse_size(text)
        self.given_symbols.update(size.symbols)
        return size

    def make_number(
        self, kind: type, callee: str, operands: Sequence[Any], size: Size | None, hint: Any
    ) -> Any:
        """The result of an operator of `arithmetic`, which is `size` if that is known."""
        if size is not None and kind is bool:
            if size.is_known_non_negative() or arithmetic.negate(size).is_known_non_negative():
                return size.is_known_non_negative()
            if size.symbols <= self.given_symbols:
                term = self.terms.get_formula("ge", size, 0)
                return Number(self, bool, term, Origin.HOST, term, hint, size)
        elif size is not None and size.symbols <= self.given_symbols:
            return self.get_size(size)

        unknown = [x for x in operands if type(x) is Number]
        origin = max(x.origin for x in unknown)
        value_number = self.terms.number(callee, map_operands(self.to_value_number, operands))
        number = Number(self, kind, None, origin, value_number, hint, size)
        if all(x.term is not None for x in unknown):
            number.term = self.terms.get_formula(callee, *map_operands(self.to_term, operands))
        if size is None:
            outcome = self.evaluator.call(callee, map_operands(self._to_native, operands), [], 1)
            if outcome.kind != OutcomeKind.done:
                self.refuse(f"it computes {callee}() of numbers, and {outcome.reason}")
            number.handle = outcome.results[0].handle
        return number

    def _expect_current(self) -> bool:
        """Whether this run is under way. Afterwards its numbers act as their hints.

        A later run that reads one of them is refused.
        """
        if self.has_ended and (running := find_running()):
            running.refuse("it depends on a number that an earlier call has left")
        return not self.has_ended

    def ask(self, number: Number) -> Any:
        """Chooses the value that `number` has in this run, or refuses the run."""
        try:
            return self.path.answer(number, self.locator.locate())
        except Refusal as refusal:
            self.refuse(str(refusal))

    def hold_to(self, condition: Number, outcome: bool, **details: Any) -> None:
        """Notes a decision."""
        path = self.path
        size = condition.size if path.is_on_inputs(condition.size) else None
        if self.is_compilable:
            path.decisions.append(
                Decision(
                    position=len(self.steps),
                    condition=self.to_term(condition),
                    outcome=outcome,
                    value_number=condition.value_number,
                    site=self.locator.locate(),
                    size=size if outcome or size is None else arithmetic.negate(size),
                    fact_count=len(path.facts),
                    is_in_script=is_in_script(),
                    **details,
                )
            )
        path.learn(condition, outcome)

    def find_truth(self, condition: Number) -> bool | None:
        return condition.hint if self.has_ended else self.path.find_known(condition)  # type: ignore[no-any-return]

    def decide(self, condition: Number) -> bool:
        if not self._expect_current():
            return bool(condition.hint)
        if (known := self.path.find_known(condition)) is not None:
            return bool(known)
        count, outcome = len(self.path.answers), self.ask(condition)
        self.hold_to(condition, outcome, fixed_at=None, answer_count=count)
        return bool(outcome)

    def fix(self, number: Number) -> Any:
        if number.kind is bool:
            return self.decide(number)
        if not self._expect_current():
            return number.hint
        if (known := self.path.find_known(number)) is not None:
            return known
        count, value = len(self.path.answers), self.ask(number)
        is_same = compute("ne", number, number) if value != value else compute("eq", number, value)
        if type(is_same) is Number and self.path.find_known(is_same) is None:
            self.hold_to(is_same, True, fixed_at=value, answer_count=count)
        self.path.learn(number, value)
        return value

    def check(self, condition: Number, message: str) -> bool:
        """Has the program fail unless `condition` holds. False if the example fails it."""
        if not self._expect_current():
            return bool(condition.hint)
        if (known := self.path.find_known(condition)) is not None:
            return bool(known)
        if condition.hint is False and self.path.plan.is_example:
            return self.decide(condition)
        self.append(Call("_assert_scalar", [self.to_term(condition), message], 0))
        self.effects.append(condition.value_number)
        self.path.learn(condition, True)
        return True

    def describe(self, number: Number, style: str = "") -> str:
        """Formats a number for a message. It hides made-up sizes, since the text may be kept."""
        if (self.path.plan.is_example or self.has_ended) and number.hint is not None:
            return format(number.hint, style)
        return str(number.size) if number.kind is int and type(number.term) is Size else "?"

    # Operands.

    def to_value(self, operand: Any) -> Any:
        """A `TensorValue`, a `Number`, or a constant as the aten dialect has it."""
        if type(operand) is RecordedTensor and operand.recorded.recorder is self:
            return operand.recorded
        operand = unwrap(operand)
        if type(operand) is Number:
            operand.recorder._expect_current()
            return operand
        if type(operand) is TensorValue:
            return operand
        return self.adopt(operand) if isinstance(operand, Tensor) else to_constant(operand)

    def to_term(self, value: Any) -> Any:
        if _is_unknown(value) and value.term is None:
            self.refuse("it depends on a number that compiled code cannot compute")
        return value.term if _is_unknown(value) else value

    @staticmethod
    def to_value_number(value: Any) -> Any:
        return value.value_number if _is_unknown(value) else value

    def _to_native(self, value: Any) -> Any:
        if isinstance(value, complex):
            return self.evaluator.call("Complex", [value.real, value.imag], [], 1).results[0].handle
        if type(value) is Number and value.handle is None:
            if value.kind is int:
                return value.size
            value.handle = self.evaluator.call("ge", [value.size, 0], [], 1).results[0].handle
        return value.handle if _is_unknown(value) else value

    # Tensors.

    def add_tensor(
        self, term: Term, shape: Sequence[Size], dtype: torch.dtype, role: Role, origin: Origin
    ) -> TensorValue:
        """Adds a tensor that no recorded operator computes. The caller may give it an example."""
        dims = [self.get_size(size) for size in shape]
        value = TensorValue(self, term, None, id(term), Memory(origin), term, dims, None)
        if tensor_type((), dtype):
            result = self.evaluator.add_tensor(list(shape), spell_dtype(dtype), role)
            value.handle, value.identity = result.handle, result.identity
            self._memories[result.storage] = value.memory
        return value

    def wrap(
        self, value: TensorValue, dtype: torch.dtype, strides: Sequence[Size] | None = None
    ) -> RecordedTensor:
        """Makes the tensor that the model sees for `value`.

        Its strides are eager PyTorch's where known, since autograd's views and copies follow them.
        """
        if strides is None:
            strides, value.has_guessed_strides = self._guess_strides(value), True
        steps = [to_symbolic(self.get_size(stride)) for stride in strides]
        shape = map_operands(to_symbolic, value.shape)
        # PyTorch cannot make an inference tensor a view of an ordinary one.
        is_inferring = torch.is_inference_mode_enabled()
        with torch.inference_mode(False) if is_inferring else contextlib.nullcontext():
            tensor = compat.make_wrapper(RecordedTensor, shape, steps, dtype)
        tensor.recorded = value
        return tensor  # type: ignore[no-any-return]

    def _guess_strides(self, value: TensorValue) -> list[Size]:
        axes, example = range(len(value.shape)), value.real
        if example is not None and example.layout == torch.strided and not example.is_contiguous():
            order = sorted(axes, key=example.stride().__getitem__, reverse=True)
            self.terms.axis_orders.setdefault(value.term, order)
        strides, step = [Size(1) for _ in axes], Size(1)
        for axis in reversed(self.terms.axis_orders.get(value.term, axes)):
            size: Any = value.shape[axis]
            strides[axis], step = step, step * (size if isinstance(size, int) else size.size)
        return strides

    def _read_shape(self, result: Result, term: Term, example: Tensor | None) -> list[Any]:
        shape = []
        for axis, size in enumerate(result.shape):
            hint = None if example is None or example.dim() <= axis else example.shape[axis]
            number = self.get_size(size, hint)
            if type(number) is Number and number.term is None:
                number = self.get_size(size, hint, self.append(Call("size", [term, axis])))
            shape.append(number)
        return shape

    def _make_tensor(self, result: Result, term: Term, made: _Made, example: Any) -> Tensor:
        real = example if isinstance(example, Tensor) else None
        if result.kind == ResultKind.parts and real is None:
            self.refuse("it makes a sparse tensor")
        dtype = real.dtype if real is not None and result.kind == ResultKind.parts else None
        memory = self._memories.setdefault(result.storage, Memory(made.origin))
        shape = self._read_shape(result, term, real)
        # A view's values follow its storage, but its place in that may depend on the operands.
        memory.origin = max(memory.origin, made.origin)
        number = self.terms.number(made.value_number, term_position(term))
        value = TensorValue(self, term, result.handle, result.identity, memory, number, shape, real)
        tensor = self.wrap(value, dtype or getattr(torch, result.dtype), result.strides)

        for operand, old in made.tensors:
            if old.memory is memory:
                value.view_depth = old.view_depth + 1
            if old.identity == result.identity:
                if old.shape != shape or tensor.stride() != operand.stride():
                    self._reshape_in_place(operand, tensor, made.call)
                return operand
        return tensor

    def _reshape_in_place(self, operand: Tensor, new: RecordedTensor, call: Call) -> None:
        if call.writes and type(operand) is RecordedTensor:
            operand.data, operand.recorded = new, new.recorded

    def _make_result(self, result: Result, term: Term, made: _Made, example: Any) -> Any:
        if result.kind in (ResultKind.tensor, ResultKind.parts):
            return self._make_tensor(result, term, made, example)
        if result.kind == ResultKind.sequence:
            examples = dict(enumerate(example if isinstance(example, (list, tuple)) else ()))
            return [
                self._make_result(element, self.get_item(term, i), made, examples.get(i))
                for i, element in enumerate(result.elements)
            ]
        if result.kind not in _KINDS:
            return None

        kind, size = _KINDS[result.kind], result.size
        hint = kind(example) if isinstance(example, (int, float)) else None
        if result.real is not None or (hint is not None and made.origin is Origin.CONSTANT):
            return hint if result.real is None else result.real
        if size is not None and kind is int:
            return self.get_size(size, hint, term)
        if size is not None and size.symbols <= self.given_symbols:
            return compute("ge", self.get_size(size), 0)
        number = self.terms.number(made.value_number, term_position(term))
        return Number(self, kind, term, Origin.DATA, number, hint, size, result.handle)

    def get_item(self, term: Term, index: int) -> Term:
        return self.terms.get_formula("__getitem__", term, index)

    # Calls.

    def _narrow(self, operand: Any, size: Size) -> Any:
        """The operand with the constant 1 for each size that is `size`."""
        value = self.to_value(operand)
        if type(value) is Number and value.kind is int and value.size == size:
            return 1
        for axis, extent in enumerate(value.shape if type(value) is TensorValue else ()):
            if type(extent) is Number and extent.size == size:
                operand = self.record(compat.aten.narrow.default, (operand, axis, 0, 1), {})
        return operand

    def _find_size_of_one(self, sizes: list[Size]) -> Size | None:
        """Which of the sizes that a rule takes not to be 1 is 1 in this run, if any is."""
        numbers = [self.get_size(size) for size in sizes]
        unknown = [x for x in numbers if type(x) is Number]
        if self.path.plan.sizes is None or any(x.term is None for x in unknown):
            return None
        is_one = functools.reduce(
            functools.partial(compute, "__or__"), (compute("eq", x, 1) for x in unknown)
        )
        if len(numbers) == 2:
            is_one = compute("__and__", is_one, compute("ne", *numbers))
        # If a size is constant or depends on data, the rule's own check is left to handle it, since
        # its message says more about what the model needs.
        is_worth_a_version = len(unknown) == len(numbers) and self.path.is_on_inputs(
            getattr(is_one, "size", None)
        )
        if type(is_one) is not Number or not (is_one.hint or is_worth_a_version):
            return unknown[0].size if is_one is True else None
        if not self.decide(is_one):
            return None
        is_first = compute("eq", unknown[0], 1)
        is_first = self.decide(is_first) if type(is_first) is Number else is_first
        return unknown[0 if is_first else -1].size

    def evaluate(self, call: Call) -> tuple[Outcome | None, Call]:
        """Returns the evaluator's outcome, and the call with any operands narrowed to size 1.

        The outcome is None if an operand is opaque.
        """
        while True:
            values = map_operands(self.to_value, call.operands)
            if any(
                type(x) is Opaque or (type(x) is TensorValue and not x.handle)
                for x in flatten(values)
            ):
                return None, call
            operands = map_operands(self._to_native, values)
            outcome = self.evaluator.call(call.callee, operands, list(call.writes), call.count)
            if outcome.kind != OutcomeKind.assumption:
                return outcome, call
            narrowed = call.operands
            if (size := self._find_size_of_one(outcome.sizes)) is not None:
                narrowed = map_operands(functools.partial(self._narrow, size=size), call.operands)
            if all(x is y for x, y in zip(flatten(narrowed), flatten(call.operands), strict=True)):
                self.evaluator.accept(outcome.sizes)
            call = call._replace(operands=narrowed)

    def run_example(self, op: Any, args: Any, kwargs: Any, written: Sequence[TensorValue]) -> Any:
        """The result on real tensors, or `NO_EXAMPLE`."""
        values = [self.to_value(x) for x in flatten((args, list(kwargs.values())))]
        known = (x.example if type(x) is TensorValue else x.hint for x in values if _is_unknown(x))
        # Other runs have made-up sizes, which may be large.
        is_cheap = self.path.plan.is_example or all(
            x.origin <= Origin.WEIGHT for x in values if _is_unknown(x)
        )

        def make_real(operand: Any) -> Any:
            value = self.to_value(operand)
            if type(value) is Number:
                return value.hint
            return value.example if type(value) is TensorValue else unwrap(operand)

        if self.examples and is_cheap and all(x is not None for x in known):
            args, kwargs = (
                map_operands(make_real, args),
                {k: map_operands(make_real, x) for k, x in kwargs.items()},
            )
            return self.examples.run(
                op, args, kwargs, [x.real for x in written if x.real is not None]
            )
        for value in written:
            value.memory.has_example = False
        return NO_EXAMPLE

    def _note_checks(self, conditions: list[Size]) -> None:
        path = self.path
        path.facts += conditions
        is_failed = any((x.evaluate(path.sizes) or 0) < 0 for x in conditions)
        if is_failed and not path.plan.is_example and path.plan.sizes is not None:
            *facts, last = path.list_input_facts()
            if _compiler.is_implied(arithmetic.negate(last), facts):
                raise ProgramError("the sizes do not fit the model's operators")

    def record(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Writes a call of an operator down, and gives its results."""
        schema = compat.find_schema(op)
        given = bind_operator(schema, args, kwargs)
        outcome, call = self.evaluate(given)
        if outcome is None or outcome.kind == OutcomeKind.unsupported:
            reason = outcome.reason if outcome else _OPAQUE
            return self.record_without_rule(op, args, kwargs, reason)
        if outcome.kind == OutcomeKind.invalid:
            if not self.path.plan.is_example:
                raise ProgramError(outcome.reason)
            return self.record_without_rule(op, args, kwargs, outcome.reason)

        made, example = self._accept(call, outcome, op, args, kwargs)
        step, count = self.steps[-1], given.count
        examples = [None] * count if example is NO_EXAMPLE else [example] if count == 1 else example
        results = []
        for i, (declared, result) in enumerate(zip(schema.returns, outcome.results, strict=False)):
            value = self._make_result(result, self.terms.get_output(step, i), made, examples[i])
            if declared.alias_info and declared.alias_info.is_write:
                value = find_written_operand(schema, given, declared)
            elif str(declared.real_type) in _PLAIN_TYPES:
                value = map_operands(arithmetic.fix, value)
            results.append(map_operands(to_symbolic, value))
        return results[0] if count == 1 else tuple(results) or None

    def record_rule(self, callee: str, *operands: Any, eager: Any = (None, ())) -> Any:
        """Writes down a call that has a rule, but no operator in PyTorch.

        Its one result, which may be a list, has no values on the example. `eager` may be an
        operator and its arguments, whose results are the values of that list's first elements.
        """
        with compat.without_modes():
            outcome, call = self.evaluate(Call(callee, operands))
            if outcome is None or outcome.kind != OutcomeKind.done:
                self.refuse(outcome.reason if outcome else self.obstacle)
            made, values = self._accept(call, outcome, eager[0], eager[1], {})
            return self._make_result(
                outcome.results[0], self.terms.get_output(self.steps[-1]), made, values
            )

    def _accept(
        self, call: Call, outcome: Outcome, op: Any, args: Any, kwargs: Any
    ) -> tuple[_Made, Any]:
        """Adds a call that has been evaluated. Also gives the result of `op` on the example."""
        values = map_operands(self.to_value, call.operands)
        pairs = zip(flatten(call.operands), flatten(values), strict=True)
        tensors = [(x, value) for x, value in pairs if type(value) is TensorValue]
        memories = [self._memories[storage] for storage in outcome.written]
        memories += (
            x.memory for i in call.writes for x in flatten(values[i]) if type(x) is TensorValue
        )
        written = [value for _, value in tensors if value.memory in memories]
        example = self.run_example(op, args, kwargs, written) if op else NO_EXAMPLE
        self._note_checks(outcome.sizes)

        origin = max((x.origin for x in flatten(values) if _is_unknown(x)), default=Origin.CONSTANT)
        parts = [call.callee, map_operands(self.to_value_number, values)]
        # An operator from elsewhere may draw numbers without saying so.
        is_foreign = bool(op) and op.namespace not in _KNOWN_NAMESPACES
        draws = outcome.draws_random_numbers
        draws |= bool(op) and outcome.falls_back and torch.Tag.nondeterministic_seeded in op.tags
        if is_unique := draws or is_foreign:
            origin, parts = Origin.DATA, [*parts, len(self.effects)]
        made = _Made(call, self.terms.number(*parts), origin, tensors)
        if draws:
            self.prepare_draw()
        if written or not call.count or is_unique:
            self.effects.append(made.value_number)
        for value in written:
            value.memory.last_write = made.value_number
            value.memory.origin = max(value.memory.origin, origin)
        self.append(call._replace(operands=map_operands(self.to_term, values)))
        return made, example

    def dispatch(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return self.record(op, args, kwargs)

    def call(self, op: Any, *args: Any, **kwargs: Any) -> Any:
        """Records an operator that PyTorch's dispatcher would not have passed on as it is."""
        with compat.without_modes(), compat.below_autograd():
            return self.dispatch(op, args, kwargs)

    def redispatching(self) -> contextlib.AbstractContextManager[Any]:
        """Within `dispatch`, this has further operators recorded."""
        return _DispatchMode(self)


def term_position(term: Term) -> Any:
    """The position of a term among its call's results, including any indices into lists."""
    if type(term) is Output:
        return term.index
    return term_position(term.operands[0]), term.operands[1]  # type: ignore[attr-defined]


class _Made(NamedTuple):
    """What the results of one call have in common."""

    call: Call
    value_number: Hashable
    origin: Origin
    tensors: list[tuple[Tensor, TensorValue]]
    """The call's tensor operands, each with its value."""


class _DispatchMode(compat.DispatchMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Another subclass first takes the call apart into operators on plain tensors.
        if any(
            kind.__torch_dispatch__ is not Tensor.__torch_dispatch__
            for kind in types
            if kind is not RecordedTensor
        ):
            return NotImplemented
        with compat.without_torch_function():
            return self._recorder.dispatch(func, args, kwargs or {})
