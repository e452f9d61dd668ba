"""One program of a step: what it takes for granted, what it takes and gives, and its text."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from braze._compile.source import SizeRange, Source
from braze._run import pytrees
from braze._run.containers import Rebuild
from braze._torch import compat
from braze._torch.builder import Builder, Call, Value, tensor_type
from braze._torch.locations import Site
from braze._torch.record import emission
from braze._torch.record.exploration import Tree
from braze._torch.record.setting import Held
from braze._torch.record.terms import Formula, Input, Refusal, Term, TermTable, make_key
from braze._torch.train import gradients, host_numbers
from braze._torch.train.deferring import Script
from braze._torch.train.gradients import Gradient, GradientTable, Presence
from braze._torch.train.host_numbers import HostProgram
from braze._torch.train.replicas import Schedule
from braze._torch.train.stores import Store
from braze._torch.train.watching import Watch

VECTORS = (torch.float64, torch.int64)
"""The dtypes of the two inputs that hold the host's numbers."""


@dataclass(frozen=True)
class Twin:
    """Marks a value that is the same tensor object as the value at an earlier position."""

    position: int


@dataclass
class Findings:
    """What one run has shown, besides its steps."""

    structure: pytrees.Structure = None
    """The structure of the script's values, each store's values and the new gradients."""
    rebuilds: list[Rebuild] = field(default_factory=list)
    given: list[Tensor | Twin | None] = field(default_factory=list)
    """For each leaf of `structure`, the input or the other leaf that it is, if any."""
    shown: int = 0
    """The number of leaves that are the script's."""
    script: Script = field(default_factory=Script)
    stores: list[Store] = field(default_factory=list)
    gradients: gradients.Outcome = field(default_factory=gradients.Outcome)
    scalars: dict[Term, Any] = field(default_factory=dict)
    """The result of `ScalarFollower.list_written`."""
    conditions: list[tuple[Term, bool, Site]] = field(default_factory=list)
    schedule: Schedule = field(default_factory=Schedule)
    stepped: list[torch.optim.Optimizer] = field(default_factory=list)
    repeats_draws: bool = False
    is_compilable: bool = True
    has_differentiated: bool = False

    def describe(self) -> Hashable:
        """Runs can be versions of one program only if this is equal."""
        return (
            pytrees.fingerprint(self.structure),
            tuple(x if isinstance(x, Twin) else id(x) for x in self.given),
            self.script.describe(),
            tuple(self.stores),
            tuple(self.gradients.left.items()),
            tuple(self.gradients.requires_grad.items()),
            tuple(self.schedule.exchanges),
        )


class Program:
    """Its code takes a vector for each of `VECTORS`, the arguments' tensors, and then `inputs`.

    The values that a step needs afterwards are the leaves of `findings.structure`, and then one for
    each of `scalars`.
    """

    def __init__(self, tree: Tree, watch: Watch, parameters: list[Tensor]) -> None:
        self.watch, self.parameters = watch, parameters
        self.findings: Findings = tree.runs[0].details
        self.inputs: list[Any] = []
        """Each is a tensor or a `Gradient`."""
        self.scalars: list[Tensor] = []
        """The tensors of rank 0 that the host writes."""
        self.origins: list[Tensor | Twin | int | None] = []
        """Each value's source: a tensor, a `Twin`, an index in `numbers`, or None for a result."""
        self.vectors: list[list[int]] = [[] for _ in VECTORS]
        """For each of `VECTORS`, the positions of its elements in `numbers`."""
        self.numbers: list[Any] = []
        """The numbers that the host computed in the last `prepare`."""
        self.serves_once = any(isinstance(x, Tensor) for x in self.findings.given)
        """Whether the program hands its inputs over as the optimizer's state, and so runs once."""
        decisions = (x for run in tree.runs for x in run.path.decisions)
        self.has_guards = not all(host_numbers.is_on_host(x.condition) for x in decisions)
        self._host = HostProgram()
        self._parameters_form = gradients.describe_parameters(parameters)
        everyones: list[Findings] = [run.details for run in tree.runs]
        self._expected: dict[int, Presence] = {
            i: x for each in everyones for i, x in each.gradients.expected.items()
        }
        decided = [(x.condition, x.outcome, x.site) for x in tree.runs[0].path.decisions]
        conditions = [x for x in decided if host_numbers.is_on_host(x[0])]
        conditions += (x for each in everyones for x in each.conditions)
        self._conditions = [(self._host.add(x), outcome, site) for x, outcome, site in conditions]

    def _choose_results(self, tree: Tree, terms: TermTable, by_value: Mapping[Term, Input]) -> None:
        """Rewrites each run's last step to return only the values that the host cannot compute."""
        written = list({x: None for run in tree.runs for x in run.details.scalars})
        self.scalars = [x.source.tensor for x in written]
        values = [[*run.steps[-1].call.operands, *written] for run in tree.runs]
        formulas = [
            [
                *run.steps[-1].call.operands,
                *(run.details.scalars.get(x, by_value[x]) for x in written),
            ]
            for run in tree.runs
        ]
        origins: list[int | None] = []
        for first, *others in zip(*formulas, strict=True):
            is_known = first is not None and host_numbers.is_on_host(first)
            is_known = is_known and all(make_key(x) == make_key(first) for x in others)
            origins.append(self._host.add(first) if is_known else None)
        for run, own in zip(tree.runs, values, strict=True):
            kept = [x for x, origin in zip(own, origins, strict=True) if origin is None]
            run.steps[-1] = terms.get_step(
                run.steps[-2], Call("return", kept, 0), run.steps[-1].site
            )
        remaining = iter(origins)
        self.origins = [next(remaining) if x is None else x for x in self.findings.given]
        self.origins += remaining

    def _evaluate(self, term: Term) -> Any:
        alone = HostProgram()
        position = alone.add(term)
        return alone.run({}, self.watch)[position]

    def _is_given(self, formula: Formula) -> bool:
        """Whether the host computes a formula and passes it in.

        Integer arithmetic stays in the program, since sizes may have to be proved equal.
        """
        if not host_numbers.is_setting(formula):
            return False
        return callable(formula.callee) or isinstance(self._evaluate(formula), float)

    def write(
        self,
        tree: Tree,
        terms: TermTable,
        arguments: Sequence[Input],
        by_value: Mapping[Term, Input],
        ranges: list[SizeRange],
    ) -> Source:
        """Writes the program's text. `by_value` is `ScalarInputs.terms`."""
        self.watch.look()
        if self.findings.is_compilable:
            self._choose_results(tree, terms, by_value)
        used = emission.list_inputs(tree, self._is_given)
        elements: dict[Term, tuple[int, int, Any]] = {}
        for term in (x for x in used if x in by_value or host_numbers.is_on_host(x)):
            position, value = (
                self._host.add(number := by_value.get(term, term)),
                self._evaluate(number),
            )
            vector = self.vectors[which := int(not isinstance(value, float))]
            vector += [] if position in vector else [position]
            elements[term] = which, vector.index(position), value

        builder = Builder()
        vectors = [
            builder.argument(f"numbers{i}", str(tensor_type([len(self.vectors[i])], dtype)))
            for i, dtype in enumerate(VECTORS)
        ]
        values = emission.write_arguments(builder, arguments)

        def write_element(term: Term) -> Value:
            which, index, value = elements[term]
            element = builder.call("select", vectors[which], 0, index)
            if term in by_value:
                return builder.call("_to_copy", element, term.source.tensor.dtype)  # type: ignore[attr-defined]
            is_truth = isinstance(value, bool)
            return builder.call("item", builder.call("ne", element, 0) if is_truth else element)

        for term in (x for x in used if x not in values):
            is_element = term in elements
            values[term] = write_element(term) if is_element else self._write_input(builder, term)
        text = builder.finish("forward", emission.write_tree(builder, tree, values))
        repeats_draws = any(run.details.repeats_draws for run in tree.runs)
        return Source(
            text, "record", builder.constants, None, None, [], ranges, repeats_draws=repeats_draws
        )

    def _write_input(self, builder: Builder, term: Input) -> Value:
        if not isinstance(term.source, (Held, Gradient)):
            return builder.materialize(term.source.tensor)
        value = term.source.tensor if isinstance(term.source, Held) else term.source
        if not (mlir_type := tensor_type(value.shape, value.dtype)):
            raise Refusal(f"the model has a tensor of {value.dtype}, which Braze lacks")
        self.inputs.append(value)
        return builder.argument(f"state{len(self.inputs) - 1}", mlir_type)

    def describe_host_work(self) -> Hashable:
        """Two programs with the same code do the same if this is equal too."""
        conditions = tuple(x[:2] for x in self._conditions)
        vectors = tuple(map(tuple, self.vectors))
        return self._host.describe(), conditions, vectors, self.findings.describe()

    def prepare(self, sizes: Mapping[str, int], table: GradientTable) -> str | None:
        """Reads the state for the next step, or names what keeps the program from serving it."""
        # A tensor that is on a device would otherwise be fetched.
        with compat.without_torch_function():
            if any(table.describe(self.parameters[i]) is not x for i, x in self._expected.items()):
                return "which parameters have a gradient"
            if gradients.describe_parameters(self.parameters) != self._parameters_form:
                return "a parameter's hooks or its requires_grad"
        for slot in self.watch.list_changes():
            return slot.path
        try:
            self.numbers = self._host.run(sizes, self.watch)
        except host_numbers.Divergence as error:
            return str(error)
        for position, outcome, site in self._conditions:
            if self.numbers[position] != outcome:
                return f"the number whose value is needed{site.describe()}"
        return None
