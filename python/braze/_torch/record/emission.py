"""Writes the runs of a model as one function of the aten dialect.

The steps that runs share are written once. Where they part, an `aten.if` chooses between them. A
decision whose other side has no run is a guard, or a check if the model raises there.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from braze import _compiler
from braze._torch.builder import Builder, Value, tensor_type
from braze._torch.record.decisions import Decision
from braze._torch.record.exploration import Node, Run, Tree
from braze._torch.record.terms import Formula, Input, Output, Step, Term

# A decision, and the side of it that a run takes.
_Turn = tuple[Node, bool]


def _explain(decision: Decision) -> str:
    if decision.size is not None:
        return f"the model was compiled only for {_compiler.describe_condition(decision.size)}"
    if decision.fixed_at is not None:
        return "the model needs a plain value here, and was compiled only for that of the example"
    return "the model branches on a value here, and was compiled only for the other case"


class _Emitter:
    def __init__(self, builder: Builder, tree: Tree, inputs: Mapping[Term, Value]) -> None:
        self._builder = builder
        self._values: collections.ChainMap[Any, Any] = collections.ChainMap(dict(inputs))
        self._turns = {run: list(self._follow(tree.root, run)) for run in tree.runs}
        self._taken = {turn for turns in self._turns.values() for turn in turns}

    @staticmethod
    def _follow(node: Node, run: Run) -> Iterator[_Turn]:
        for decision in run.path.decisions:
            yield node, decision.outcome
            node = node.sides[decision.outcome]

    def _translate(self, operand: Any) -> Any:
        if isinstance(operand, (list, tuple)):
            return [self._translate(element) for element in operand]
        if type(operand) is Output:
            return self._values[operand.step][operand.index]
        if type(operand) is Formula and operand not in self._values:
            self._values[operand] = self._builder.call(
                operand.callee, *self._translate(operand.operands)
            )
        return self._values[operand] if isinstance(operand, Term) else operand

    def _write_step(self, step: Step) -> None:
        self._builder.locate(*step.site)
        call = step.call._replace(operands=self._translate(step.call.operands))
        self._values[step] = self._builder.call_all(*call)

    def _combine(self, callee: str, conditions: Sequence[Value]) -> Value:
        return functools.reduce(functools.partial(self._builder.call, callee), conditions)

    def _write_turn(self, node: Node, outcome: bool) -> Value:
        condition = self._builder.materialize(
            self._translate(node.decision and node.decision.condition)
        )
        return condition if outcome else self._builder.call("__not__", condition)

    def _list_forks(self, runs: Sequence[Run]) -> set[Node]:
        """The decisions at which `runs` part from one another."""
        taken = {turn for run in runs for turn in self._turns[run]}
        return {node for node, outcome in taken if (node, not outcome) in taken}

    def _list_guards(self, runs: Sequence[Run]) -> dict[int, dict[_Turn, list[_Turn]]]:
        """By position, each turn with no run on its other side, and the forks that lead to it."""
        forks = self._list_forks(runs)
        guards: dict[int, dict[_Turn, list[_Turn]]] = collections.defaultdict(dict)
        for run in runs:
            way: list[_Turn] = []
            for (node, outcome), decision in zip(self._turns[run], run.path.decisions, strict=True):
                if node in forks:
                    way = [*way, (node, outcome)]
                elif (node, not outcome) not in self._taken:
                    guards[decision.position].setdefault((node, outcome), way)
        return guards

    def _write_guard(self, turn: _Turn, way: list[_Turn], decision: Decision) -> None:
        node, outcome = turn
        self._builder.locate(*decision.site)
        elsewhere = (self._write_turn(fork, not side) for fork, side in way)
        holds = self._combine("__or__", [*elsewhere, self._write_turn(*turn)])
        other = node.sides.get(not outcome)
        if other and (error := other.find_error()) is not None:
            self._builder.call_all("_assert_scalar", [holds, error], 0)
        else:
            self._builder.guard(holds, _explain(decision))

    def _write_choice(self, chosen: Sequence[Run], runs: Sequence[Run], position: int) -> Value:
        """The condition under which a call that follows one of `runs` follows one of `chosen`."""
        forks = self._list_forks(runs)
        ways = {
            tuple(
                turn
                for turn, decision in zip(self._turns[run], run.path.decisions, strict=True)
                if turn[0] in forks and decision.position <= position
            ): None
            for run in chosen
        }
        each = (self._combine("__and__", [self._write_turn(*turn) for turn in way]) for way in ways)
        return self._combine("__or__", list(each))

    def write(self, runs: Sequence[Run], start: int, *, has_guarded: bool = False) -> list[Any]:
        """Writes the steps from `start` on, and returns the results."""
        guards, steps = self._list_guards(runs), runs[0].steps
        decisions = {
            turn: x
            for run in runs
            for turn, x in zip(self._turns[run], run.path.decisions, strict=True)
        }
        for position in range(start, len(steps)):
            if position > start or not has_guarded:
                for turn, way in guards[position].items():
                    self._write_guard(turn, way, decisions[turn])
            same = [run for run in runs if run.steps[position] is steps[position]]
            if len(same) < len(runs):
                return self._write_branch(same, runs, position)
            if position + 1 < len(steps):
                self._write_step(steps[position])
        return self._translate(steps[-1].call.operands)  # type: ignore[no-any-return]

    def _write_branch(self, chosen: Sequence[Run], runs: Sequence[Run], position: int) -> list[Any]:
        builder, others = self._builder, [run for run in runs if run not in chosen]
        condition = self._write_choice(chosen, runs, position)
        count = len(runs[0].steps[-1].call.operands)
        with builder.regions(f"aten.if {condition.name}", count) as results:
            for keyword, side in (("", chosen), ("else", others)):
                self._values = self._values.new_child()
                with builder.region(keyword):
                    builder.end_region(self.write(side, position, has_guarded=True))
                self._values = self._values.parents
        return results


def list_inputs(tree: Tree, is_given: Callable[[Formula], bool] = lambda _: False) -> list[Any]:
    """The inputs that the runs use, in the order of their first use.

    A formula for which `is_given` holds counts as an input.
    """
    seen: dict[Term, bool] = {}

    def visit(operand: Any) -> None:
        if isinstance(operand, (list, tuple)):
            for element in operand:
                visit(element)
        elif type(operand) in (Input, Formula) and operand not in seen:
            seen[operand] = type(operand) is Input or is_given(operand)
            visit(None if seen[operand] else operand.operands)

    for run in tree.runs:
        visit([step.call.operands for step in run.steps])
        visit([decision.condition for decision in run.path.decisions])
    return [term for term, is_input in seen.items() if is_input]


def write_tree(builder: Builder, tree: Tree, inputs: Mapping[Any, Value]) -> list[Any]:
    """Returns the program's results."""
    return _Emitter(builder, tree, inputs).write(tree.runs, 0)


def write_arguments(builder: Builder, arguments: Sequence[Input]) -> dict[Term, Value]:
    return {
        x: builder.argument(x.source.name, str(tensor_type(x.source.shape, x.source.dtype)))
        for x in arguments
    }


def write_runs(
    builder: Builder, tree: Tree, arguments: Sequence[Input], write_input: Callable[[Any], Value]
) -> list[Any]:
    """Writes the inputs, and then the tree. Returns the program's results.

    `write_input` gets the source of each input that is not among `arguments`.
    """
    inputs = write_arguments(builder, arguments)
    inputs |= {x: write_input(x.source) for x in list_inputs(tree) if x not in inputs}
    return write_tree(builder, tree, inputs)
