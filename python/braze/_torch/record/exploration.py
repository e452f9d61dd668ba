"""Runs a model down the other sides of its decisions too, so that fewer inputs are turned away."""

from __future__ import annotations

import collections
import contextlib
import warnings
from collections.abc import Callable, Container, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from braze import _compiler
from braze._compiler import Size
from braze._torch.record.decisions import Decision, Path, Plan
from braze._torch.record.terms import Refusal, Step

_Made = TypeVar("_Made")

MOST_VERSIONS = 8
# Each budget is a multiple of the example's steps, plus an allowance for small models.
_RECORDED_STEPS = 16, 20_000
_COMPILED_STEPS = 4, 4_000


class Restart(BaseException):
    """A run has shown how to record the model better, so the runs so far are void."""


def retry(attempt: Callable[[], _Made]) -> _Made:
    while True:
        with contextlib.suppress(Restart):
            return attempt()


@dataclass(eq=False)
class Run:
    """One recorded run. Unless the model has raised, the last step's operands are the results."""

    path: Path
    steps: list[Step]
    error: str | None = None
    """What the model has raised."""
    form: Hashable = None
    """Runs can be versions of one program only if this is equal."""
    details: Any = None
    """For the front end's own use."""


@dataclass(eq=False)
class Node:
    """A point that runs reach by the same decisions."""

    decision: Decision | None = None
    """The decision that is taken here, with the outcome of the first run that reached it."""
    sides: dict[bool, Node] = field(default_factory=dict)
    run: Run | None = None
    """The run that ends here."""

    def find_error(self) -> str | None:
        """What the model raises from here on, if that is all that it is known to do."""
        node = self
        while node.decision and node.decision.fixed_at is not None:
            (node,) = node.sides.values()
        if node.run:
            return node.run.error
        errors = [side.find_error() for side in node.sides.values()]
        return errors[0] if len(errors) == 2 and None not in errors else None


@dataclass
class Tree:
    root: Node = field(default_factory=Node)
    runs: list[Run] = field(default_factory=list)
    """The runs that return without an error, starting with the example's."""

    @classmethod
    def of(cls, run: Run) -> Tree:
        tree = cls()
        tree.add(run)
        return tree

    def add(self, run: Run) -> None:
        node = self.root
        for decision in run.path.decisions:
            node.decision = node.decision or decision
            node = node.sides.setdefault(decision.outcome, Node())
        node.run = run
        if run.error is None:
            self.runs.append(run)


def find_fixed_symbol(path: Path) -> tuple[str, Decision | None] | None:
    """A dynamic size that the run holds to one value, by anything other than a branch."""
    branches = {x.size for x in path.decisions if x.fixed_at is None}
    facts = [x for x in path.list_input_facts() if x not in branches]
    for symbol, value in path.sizes.items():
        gap = Size.symbol(symbol) - value
        if _compiler.is_implied(gap.min(-gap), facts):
            fixings = (x for x in path.decisions if x.fixed_at is not None and x.size is not None)
            return symbol, next((x for x in fixings if x.size and symbol in x.size.symbols), None)
    return None


def _parts_at(run: Run, parent: Run, index: int) -> bool:
    """Whether `run` repeats `parent` up to a decision, and then takes the other side."""
    own, theirs = (x.path.decisions[: index + 1] for x in (run, parent))
    if len(own) != len(theirs) or own[-1].outcome == theirs[-1].outcome:
        return False
    position = own[-1].position
    return (
        run.steps[:position] == parent.steps[:position]
        and [(x.position, x.condition) for x in own] == [(x.position, x.condition) for x in theirs]
        and all(x.outcome == y.outcome for x, y in zip(own[:-1], theirs, strict=False))
    )


def explore(first: Run, record: Callable[[Plan], Run], settled: Container[Decision] = ()) -> Tree:
    """`record` raises Refusal for a side that cannot be compiled, which then stays a guard.

    The other sides of the `settled` decisions are left to the caller.
    """
    tree = Tree.of(first)
    if find_fixed_symbol(first.path):
        return tree
    to_record, to_compile = (
        k * len(first.steps) + more for k, more in (_RECORDED_STEPS, _COMPILED_STEPS)
    )
    compiled = set(first.steps)
    # Sides that only empty inputs reach come last.
    waiting: list[collections.deque[tuple[Run, int, Plan]]] = [
        collections.deque() for _ in range(2)
    ]

    def plan_sides(run: Run, start: int) -> None:
        for index, decision in enumerate(run.path.decisions[start:], start):
            is_open = decision.fixed_at is None and decision not in settled
            if is_open and (plan := run.path.plan_other_side(decision)):
                is_empty = any(x == 0 != first.path.sizes[k] for k, x in (plan.sizes or {}).items())
                waiting[is_empty].append((run, index, plan))

    plan_sides(first, 0)
    while any(waiting) and to_record > 0:
        parent, index, plan = next(filter(None, waiting)).popleft()
        try:
            # What the model warns of on that side is not true of the example.
            with warnings.catch_warnings(record=True):
                run = record(plan)
        except (Refusal, SystemExit):
            to_record -= len(first.steps) + 100
            continue
        # Even a run of few steps has the cost of saving and restoring the model.
        to_record -= len(run.steps) + 100
        if not _parts_at(run, parent, index):
            continue
        if run.error is None:
            versions, steps = {x.steps[-1] for x in (run, *tree.runs)}, compiled.union(run.steps)
            if run.form != first.form or len(versions) > MOST_VERSIONS or len(steps) > to_compile:
                continue
            compiled = steps
        tree.add(run)
        plan_sides(run, index + 1)
    return tree
