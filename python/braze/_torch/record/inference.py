"""The recorder's front end: from a module or a function to one entry point."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from braze import _compiler, _integrations
from braze._compile.diagnostics import FixedDimensionError
from braze._compile.source import Source, Weights
from braze._run import pytrees
from braze._run.containers import Rebuild, split
from braze._torch import compat, fast_paths
from braze._torch.builder import Builder
from braze._torch.effects.bytecode import compares_identities
from braze._torch.effects.side_effects import SideEffects
from braze._torch.example import Example
from braze._torch.given_arguments import GivenArguments
from braze._torch.locations import Site
from braze._torch.places import Places, mark_results
from braze._torch.record import emission, exploration, identities, python_state
from braze._torch.record.arithmetic import Origin
from braze._torch.record.builtin_calls import BuiltinCalls
from braze._torch.record.decisions import Plan
from braze._torch.record.exploration import Restart, Run
from braze._torch.record.model_recorder import ModelRecorder
from braze._torch.record.python_state import Changes, RunState, TensorState
from braze._torch.record.setting import Setting
from braze._torch.record.terms import Crash, Refusal, TermTable
from braze._torch.record.weights import WeightNames
from braze.errors import CaptureError

Reorder = Callable[[list[Any]], list[Any]]


class RecordingRefused(CaptureError):
    """The recorder has seen the model do what it cannot compile, and has said what."""


@dataclass
class Behaviour:
    """What a run does, in value numbers, which do not depend on the order of its steps."""

    results: dict[str, Hashable]
    writes: dict[Hashable, Hashable]
    conditions: set[Hashable]
    """The run's decisions, checks and other effects."""

    def covers(self, other: Behaviour | None) -> bool:
        """Whether `other` behaves the same. It may skip conditions, as when it finds a memo."""
        if other is None:
            return False
        is_same = (self.results, self.writes) == (other.results, other.writes)
        return is_same and other.conditions <= self.conditions


@dataclass
class _Details:
    structure: pytrees.Structure = None
    rebuilds: list[Rebuild] = dataclasses.field(default_factory=list)
    behaviour: Behaviour | None = None
    untraceable: list[Site] = dataclasses.field(default_factory=list)
    is_compilable: bool = True
    repeats_draws: bool = False
    places: list[str | None] | None = None
    written: set[int] = dataclasses.field(default_factory=set)
    """The model's storages that the run may write to."""
    changes: Changes = dataclasses.field(default_factory=dict)
    storage_starters: set[int] = dataclasses.field(default_factory=set)


class _Variation(NamedTuple):
    """A change to the arguments, to learn whether the model notices it."""

    reorder: Reorder | None = None
    twins: tuple[list[int], bool] | None = None
    """The arguments of `identities.make_twins`."""


_AS_GIVEN = _Variation()


def _reorder_dicts(value: Any, reorder: Reorder) -> Any:
    parts = None if isinstance(value, Tensor) else split(value)
    if parts is None:
        return value
    value = parts.rebuild([_reorder_dicts(child, reorder) for child in parts.children])
    if isinstance(value, dict) and not dataclasses.is_dataclass(value):
        for key in reorder(list(value)):
            value[key] = value.pop(key)
    return value


def _list_constants(structure: pytrees.Structure, path: str) -> Iterator[tuple[str, Hashable]]:
    if isinstance(structure, dict) and "constant" in structure:
        yield path, repr(structure["constant"])
    elif isinstance(structure, dict):
        for key, child in pytrees.children_of(structure):
            yield from _list_constants(child, pytrees.child_path(path, key))


class Recording:
    """Records the entry points of one model, which share its state."""

    def __init__(self, owner: Any, resolver: _compiler.Resolver, has_device: bool = False) -> None:
        """`owner` is the module, or the one function."""
        self._has_device = has_device
        self.names_gpus = False
        """Whether some run has named a GPU, or has been told of one."""
        self.depends_on_gpus = False
        """Whether some run would have gone otherwise with all of its tensors on the host."""
        self.effects = SideEffects(owner, written=())
        self.state = TensorState()
        self._resolver, self._builtins, self._terms = resolver, BuiltinCalls(), TermTable()
        self._runs: dict[str, list[tuple[_Entry, Run]]] = {}

    @contextlib.contextmanager
    def _running_model(self) -> Iterator[None]:
        try:
            with self.effects, torch.inference_mode(False), torch.no_grad():
                yield
        except Crash as crash:
            raise CaptureError(f"recording failed: {crash}") from crash.__cause__
        except Refusal as refusal:
            raise RecordingRefused(f"recording failed: {refusal}") from None

    def _start(self, callee: Any, example: Example) -> _Entry:
        setting = Setting(
            self._resolver, self._builtins, self._terms, self.effects.owner, self._has_device
        )
        return _Entry(self, setting, callee, example)

    def note_places(self, places: Places) -> None:
        self.names_gpus |= places.has_shown_gpu
        self.depends_on_gpus |= places.has_answered_yes_or_no or places.has_met_autocast

    def forget_runs(self) -> None:
        self._runs.clear()

    def expect_repeatable(self, name: str, entry: _Entry, run: Run) -> None:
        """Refuses the model if one call could notice what another has left in Python."""
        runs = [pair for each in self._runs.values() for pair in each]
        every = [*runs, (entry, run)]
        summaries = {_summarize(x): (y, x) for y, x in reversed(runs) if x.details.changes}
        for first in summaries.values():
            _repeat(self.effects, first, [(entry, run)])
        if run.details.changes and _summarize(run) not in summaries:
            _repeat(self.effects, (entry, run), every)
        self._runs[name].append((entry, run))

    def _find_first(self, name: str, entry: _Entry) -> Run:
        self._runs[name] = []
        first = entry.record(Plan.for_example(entry.example.sizes))
        if first.details.is_compilable:
            entry.learn_identities(first)
            self.expect_repeatable(name, entry, first)
        return first

    def _explore(self, name: str, entry: _Entry) -> exploration.Tree:
        def record(plan: Plan) -> Run:
            run = entry.record(plan)
            if run.error is None:
                self.expect_repeatable(name, entry, run)
            return run

        first = self._find_first(name, entry)
        if first.details.is_compilable:
            return exploration.explore(first, record)
        return exploration.Tree.of(first)

    def record(self, name: str, callee: Any, example: Example, earlier: Weights) -> Source:
        entry, builder = self._start(callee, example), Builder()
        with self._running_model():
            tree = exploration.retry(functools.partial(self._explore, name, entry))
            arguments = entry.describe_arguments(tree.runs)
            names = WeightNames(builder, self.effects.reachable, earlier, self.state)
            results = emission.write_runs(builder, tree, entry.arguments, names.write)
        details = tree.runs[0].details
        return Source(
            builder.finish(name, results),
            "record",
            names.weights,
            arguments | {"places": details.places} if details.places else arguments,
            details.structure,
            details.rebuilds,
            repeats_draws=any(run.details.repeats_draws for run in tree.runs),
            written={key for run in tree.runs for key in run.details.written},
        )

    def examine(self, name: str, callee: Any, example: Example) -> tuple[Run, pytrees.Structure]:
        """The example's run, for a front end that is checked against it, and its arguments."""
        entry = self._start(callee, example)
        with self._running_model():
            first: Run = exploration.retry(functools.partial(self._find_first, name, entry))
            arguments = entry.describe_arguments([first])
            for slot in self.state.slots:
                raise Refusal(self.effects.blame_change(slot))
            if entry.identities:
                raise Refusal("it asks whether two of its arguments are one tensor")
        symbol, decision = exploration.find_fixed_symbol(first.path) or ("", None)
        if decision and not decision.is_in_script:
            raise FixedDimensionError.at(
                symbol, first.path.sizes[symbol], decision.site.to_public()
            )
        return first, arguments


def _summarize(run: Run) -> Hashable:
    changes = run.details.changes.items()
    return frozenset((x, python_state.is_own(x) and python_state.summarize(y)) for x, y in changes)


def _repeat(
    effects: SideEffects, first: tuple[_Entry, Run], later: list[tuple[_Entry, Run]]
) -> None:
    """Runs each of `later` on the Python state that `first` leaves."""
    for entry, run in later:
        try:
            recorder, before = first[0].call(first[1].path.plan)
            python_state.hide_counters(before.details.changes, recorder)
            recorder, again = entry.call(run.path.plan)
            is_same = run.details.behaviour.covers(again.details.behaviour)
            # A memo of a weight goes stale once that weight is written.
            if any(x.origin is Origin.WEIGHT for x in recorder.left_over):
                is_same = is_same and not any(x.memory.last_write for x in recorder.held.values())
        except Refusal:
            is_same, again = False, run
        finally:
            effects.undo()
        olds = first[1].details.changes
        culprits = [] if is_same else sorted(olds, key=lambda x: not python_state.is_own(x))
        if is_same and run is first[1]:
            summarize, news = python_state.summarize, again.details.changes
            own = filter(python_state.is_own, olds | news)
            culprits = [x for x in own if summarize(olds.get(x)) != summarize(news.get(x))]
        if culprits:
            raise Refusal(effects.blame_change(culprits[0]))
        python_state.expect_logs_unread(effects, again.details.changes)


class _Entry:
    """Runs one entry point under the recorder."""

    def __init__(self, shared: Recording, setting: Setting, callee: Any, example: Example) -> None:
        self._effects, self._state, self._setting = shared.effects, shared.state, setting
        self._callee, self.example, self._note_places = callee, example, shared.note_places
        self.arguments = setting.add_arguments(example)
        self.identities: list[int] | None = None
        """The example's `pytrees.list_identities`, if the model compares arguments' identities."""
        self._is_known_steady = False

    def _call_model(self, recorder: ModelRecorder, variation: _Variation) -> tuple[Any, _Details]:
        example, details = self.example, _Details()
        recorder.storage_starters = details.storage_starters
        reals: Any = [None] * len(self.arguments)
        if recorder.path.plan.is_example:
            with compat.without_modes():
                reals = example.copy_tensors()
        tensors = list(map(recorder.add_argument, self.arguments, reals))
        if variation.twins:
            tensors = identities.make_twins(recorder, tensors, *variation.twins)
        elif self.identities:
            tensors = identities.merge(recorder, tensors, self.identities)
        recorder.places.stand_for(tensors, example.tensors)
        args, kwargs = example.arguments_with(tensors)
        if variation.reorder:
            args, kwargs = _reorder_dicts((args, kwargs), variation.reorder)
        given = GivenArguments(example.name_arguments(args, kwargs))
        state = RunState(self._state, recorder)
        with _integrations.adapting(given.caches):
            result = self._callee(*args, **kwargs)

        leaves: pytrees.Leaves = []
        try:
            details.structure = given.describe_result(result, leaves, details.rebuilds)
        except TypeError as error:
            raise Refusal(str(error)) from None
        found = (recorder.places.find(leaf) for _, leaf in leaves)
        details.places = mark_results(
            found, example.tensors, names_gpus=recorder.places.has_shown_gpu
        )
        recorder.store_assigned()
        results = state.store([leaf for _, leaf in leaves])
        paths = (path for path, _ in leaves)
        numbers = (recorder.to_value_number(recorder.to_value(x)) for x in results)
        inputs = [*recorder.arguments, *recorder.held.values()]
        details.behaviour = Behaviour(
            dict(_list_constants(details.structure, "result"))
            | dict(zip(paths, numbers, strict=True)),
            {x.term: x.memory.last_write for x in inputs if x.memory.last_write is not None},
            {*recorder.effects, *((x.value_number, x.outcome) for x in recorder.path.decisions)},
        )
        containers = pytrees.fingerprint([details.structure, details.places])
        return (containers, recorder.finish(results)), details

    def call(self, plan: Plan, variation: _Variation = _AS_GIVEN) -> tuple[ModelRecorder, Run]:
        """Leaves the model as the call has changed it."""
        effects = self._effects
        recorder = ModelRecorder(self._setting, plan, effects, sys._getframe())
        run = Run(recorder.path, recorder.steps, details=_Details())
        try:
            with fast_paths.imitating(effects.reachable.modules), recorder.running():
                run.form, run.details = self._call_model(recorder, variation)
        except Refusal:
            raise
        except Exception as error:
            run.error = recorder.explain_error(error)
        finally:
            self._note_places(recorder.places)
        details = run.details
        details.untraceable, details.is_compilable = recorder.untraceable, recorder.is_compilable
        details.written = recorder.list_written_storages()
        details.repeats_draws = recorder.generator.has_gone_back
        details.changes = {slot: new for slot, _, new in effects.list_changes()}
        if reasons := effects.find_irreparable():
            raise Refusal("; ".join(reasons))
        python_state.expect_nothing_handed_out(recorder, details.changes)
        return recorder, run

    def record(self, plan: Plan) -> Run:
        count = len(self._state)
        try:
            recorder, run = self.call(plan)
            changes = self._effects.list_changes()
        except Refusal:
            if self._setting.builtins.learn():
                raise Restart from None
            raise
        finally:
            self._effects.undo()
        if not self._is_known_steady and run.details.is_compilable and run.error is None:
            self._expect_steady(run)
        for slot, old, new in changes:
            self._state.note_rebinding(slot, old, new)
        self._state.note_reads(recorder.list_held_tensors())
        if self._setting.builtins.learn() or len(self._state) > count:
            raise Restart
        return run

    def _observe(self, plan: Plan, variation: _Variation = _AS_GIVEN) -> Behaviour | None:
        """None if the run fails."""
        try:
            return self.call(plan, variation)[1].details.behaviour  # type: ignore[no-any-return]
        except Refusal:
            return None
        finally:
            self._effects.undo()

    def _expect_steady(self, run: Run) -> None:
        """Refuses the model if a second run from the same state differs from `run`.

        Only state that `SideEffects` cannot see, such as an iterator's, can cause that.
        """

        def repeats(plan: Plan) -> bool:
            return bool(run.details.behaviour.covers(self._observe(plan)))

        # Most models can be rerun without example values. Otherwise two more runs are made, to
        # catch state that alternates.
        if not (repeats(run.path.plan_replay()) or all(map(repeats, [run.path.plan] * 2))):
            outside = (x for x in run.details.changes if x.place.distance.is_outside)
            reason = (
                "two calls on the same inputs differ, so it reads something that changes, such as "
                "an iterator, a clock or a random generator of its own"
            )
            raise Refusal(next(map(self._effects.blame_change, outside), reason))
        self._is_known_steady = True

    def learn_identities(self, run: Run) -> None:
        """Raises Restart if the model depends on which of its arguments are the same tensor.

        Later runs then pass the same tensor wherever the example does.
        """
        functions = self._effects.reachable.functions
        groups = identities.group_alike(self.arguments)
        if self.identities or len(set(groups)) == len(groups):
            return
        if any(compares_identities(function.__code__) for function in functions):
            apart, merged = (
                self._observe(run.path.plan, _Variation(twins=(groups, x))) for x in (False, True)
            )
            if apart is None or not apart.covers(merged):
                self.identities = pytrees.list_identities(self.example.tensors)
                raise Restart

    def describe_arguments(self, runs: list[Run]) -> pytrees.Structure:
        """A dict must keep the example's order, if another changes what the model computes."""
        example = self.example
        orders: list[Reorder] = [lambda keys: keys[::-1], lambda keys: keys[1:] + keys[:1]]
        is_ordered = not all(
            run.details.behaviour.covers(self._observe(run.path.plan, _Variation(reorder)))
            for run in runs
            for reorder in orders[: max(example.count_reorderable_keys() - 1, 0)]
        )
        structure = example.demand_order() if is_ordered else example.structure
        if starters := {i for run in runs for i in run.details.storage_starters}:
            structure = structure | {"storage_starters": sorted(starters)}
        return structure | {"identities": self.identities} if self.identities else structure
