"""Records one program of a training step, and learns what it takes for granted."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from braze import _compiler, _integrations
from braze._compile.source import Source
from braze._run import pytrees
from braze._torch import compat
from braze._torch.effects import optimizer_tables
from braze._torch.effects.reachable import Place
from braze._torch.effects.side_effects import SideEffects
from braze._torch.effects.slots import Leaf, Slot
from braze._torch.example import Example
from braze._torch.gpu_tensors import lending
from braze._torch.record import exploration, numbers
from braze._torch.record.decisions import Plan
from braze._torch.record.exploration import Restart, Run
from braze._torch.record.setting import Setting
from braze._torch.record.terms import Refusal, TermTable
from braze._torch.train import deferring, gradients, hooks, host_numbers, schedulers, watching
from braze._torch.train.arguments import LEAST_DYNAMIC_SIZE
from braze._torch.train.collectives import Collectives
from braze._torch.train.gradients import GradientRun, Presence
from braze._torch.train.host_numbers import Variable
from braze._torch.train.layouts import GuessedLayouts
from braze._torch.train.optimizers import Created, OptimizerRun
from braze._torch.train.output import OutputWatcher
from braze._torch.train.programs import Findings, Program, Twin
from braze._torch.train.recipe import Recipe
from braze._torch.train.replicas import Members
from braze._torch.train.scalars import ScalarInputs
from braze._torch.train.step_recorder import StepRecorder
from braze._torch.train.stores import Assignments, list_leftovers
from braze._torch.train.watching import Lessons, Usage, Watch
from braze.errors import BrazeError, CaptureError, InputError

_STATE_ADVICE = (
    "A step may assign numbers and tensors, append to a list that it does not read, and draw from "
    "PyTorch's own generator. Do the rest outside the step, and pass or return what it needs"
)


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    resolver: _compiler.Resolver
    lessons: Lessons
    example: Example
    keeps_gradients: bool
    """Whether the step leaves gradients in `grad` even after an update has used them."""
    group: Any
    """The process group that takes the step, as far as that is known."""
    members: Members | None
    changed: frozenset[Leaf] = frozenset()
    """The numbers that have changed since the last step."""

    def describe(self) -> Hashable:
        """What its program takes for granted, besides the Python state that it watches."""
        autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
        modes = torch.is_grad_enabled(), autocast
        return self.example.describe_types(), modes, self.keeps_gradients, self.members


class _StepRecording:
    def __init__(self, job: Job) -> None:
        self._job, self._usage = job, Usage()
        self._output = OutputWatcher(is_strict=job.recipe.refuses_output)
        self._setting = Setting(job.resolver, job.lessons.builtins, TermTable(), job.recipe.model)
        self._arguments = self._setting.add_arguments(job.example)
        self._scalar_inputs = ScalarInputs()
        self._variables: dict[Leaf, Leaf] = {}
        self._is_grad_enabled = torch.is_grad_enabled()
        self._first: Findings | None = None
        # Each attempt finds these anew.
        self._effects: SideEffects
        self._tables: list[watching.Table] = []
        self._parameters: list[Tensor] = []
        self._logs: list[Slot] = []
        self.created: Created = {}
        # Each run finds these anew.
        self._assigned_places: set[Place] = set()
        self._leftovers: list[tuple[Slot, Any, Any]] = []

    def _list_variables(self) -> Iterator[Leaf]:
        """An optimizer's numbers are inputs from the start, since schedules change them."""
        lessons, places = self._job.lessons, {table.place for table in self._tables}
        for table in self._tables:
            leaves = (
                Leaf(Slot(table.place, key), i)
                for key, contents in table.expected.items()
                for i, x in enumerate(contents.leaves)
                if watching.is_number(x)
            )
            if table.place.owner is self._job.recipe.counters:
                lessons.variables |= set(leaves) - lessons.constants
            elif table.place.optimizer_part not in (None, optimizer_tables.ATTRIBUTES):
                yield from leaves
        yield from (x for x in lessons.variables if x.slot.place in places)

    @contextlib.contextmanager
    def _installing_variables(self, recorder: StepRecorder) -> Iterator[dict[Leaf, Any]]:
        plain = {x: value for x in self._list_variables() if watching.is_number(value := x.get())}
        shared: dict[Hashable, Any] = {}
        installed = {}
        for leaf, value in plain.items():
            # The equal counts that an optimizer keeps for its parameters are one number.
            is_state = leaf.slot.place.optimizer_part == optimizer_tables.STATE
            key = (leaf.slot.key, leaf.index, repr(value)) if is_state else leaf
            if key not in shared:
                term = recorder.terms.get_input(Variable(leaf), Variable(leaf))
                number = recorder.add_number(term, value)
                is_numpys = numbers.is_numpys(value)
                shared[key] = numbers.wrap(numbers.mark_as_numpys(number) if is_numpys else number)
            installed[leaf] = shared[key]
        originals = {leaf.slot: leaf.slot.get() for leaf in plain}
        try:
            for leaf, number in installed.items():
                leaf.slot.put_leaves({leaf.index: number}, in_place=True)
            # Where two attributes hold one container, the number that was put in last serves both.
            sources = {id(number): leaf for leaf, number in installed.items()}
            self._variables = {leaf: sources[id(leaf.get())] for leaf in plain}
            installed = {leaf: installed[source] for leaf, source in self._variables.items()}
            yield installed
        finally:
            for slot, original in originals.items():
                slot.put(original)
            for leaf in (x for x in plain if x.get() is installed[x]):
                leaf.slot.put_leaves({leaf.index: plain[leaf]}, in_place=True)

    def _call(self, recorder: StepRecorder, tensors: list[Any], findings: Findings) -> None:
        job = self._job
        optimizers = OptimizerRun(recorder, self.created)
        collectives = Collectives(recorder, job.recipe.list_averaged or list, job.members)
        layouts = GuessedLayouts()
        recorder.interceptors += collectives.intercept, optimizers.intercept, layouts.intercept
        args, kwargs = job.example.arguments_with(tensors)
        with (
            optimizers.preparing(),
            schedulers.deferring_steps(self._effects),
            collectives.unwrapping(),
            deferring.deferring_additions(self._logs),
            recorder.keeping_second_runs(),
            self._output.watching(may_hold_files=self._effects.reachable.has_iterators),
            self._usage.observing(self._output.note_call),
            torch.set_grad_enabled(self._is_grad_enabled),
        ):
            result = job.recipe.run(*args, **kwargs)
        if layouts.do_matter() and not job.lessons.needs_values:
            raise Refusal("it depends on the strides of the example")
        recorder.script.finish(result)
        collectives.finish(job.group)
        findings.schedule, findings.stepped = collectives.schedule, optimizers.stepped

    def _learn(self, assigned: Assignments, installed: dict[Leaf, Any]) -> None:
        lessons = self._job.lessons
        if not assigned.counters <= installed.keys() or assigned.growing:
            lessons.variables |= assigned.counters
            lessons.growing |= assigned.growing
            raise Restart

    def _list_droppable(self, findings: Findings) -> set[int]:
        """The positions of the parameters whose gradients the run need not leave."""
        # The sides of a branch leave the same gradients as the first.
        if self._first:
            return {i for i, x in self._first.gradients.left.items() if x is Presence.DROPPED}
        stepped = [] if self._job.keeps_gradients else findings.stepped
        updated = {id(x) for each in stepped for x in optimizer_tables.list_parameters(each)}
        return {i for i, x in enumerate(self._parameters) if id(x) in updated}

    def _step(self, recorder: StepRecorder, findings: Findings) -> Any:
        example = self._job.example
        reals: list[Any] = [None] * len(self._arguments)
        if recorder.examples and recorder.path.plan.is_example:
            with compat.without_modes():
                reals[:] = example.copy_tensors()
        tensors = list(map(recorder.add_argument, self._arguments, reals))
        recorder.places.stand_for(tensors, example.tensors)
        gradient_run = GradientRun(recorder, self._parameters, self._job.recipe.gradients)
        recorder.interceptors.append(gradient_run.intercept)
        with self._installing_variables(recorder) as installed:
            try:
                self._call(recorder, tensors, findings)
            finally:
                with compat.without_modes():
                    assigned = Assignments(self._tables, installed)
                self._assigned_places = {x.slot.place for x in assigned.stores}
        if not recorder.is_compilable:
            return recorder.finish([])
        self._learn(assigned, installed)

        with compat.without_modes():
            findings.gradients, left = gradient_run.finish(self._list_droppable(findings))
        findings.script, findings.stores = recorder.script, assigned.stores
        # A program keeps its script, and these would keep the whole recording.
        shown, recorder.script.values = recorder.script.values, []
        leaves: pytrees.Leaves = []
        findings.structure = pytrees.describe_result(
            (shown, assigned.values, left), "result", leaves, findings.rebuilds
        )
        findings.shown = sum(path.startswith("result.0.") for path, _ in leaves)
        created, results = {id(x) for x, _ in self.created.values()}, []
        positions: dict[int, int] = {}
        for i, (_, leaf) in enumerate(leaves):
            first = positions.setdefault(id(leaf), i) if isinstance(leaf, Tensor) else i
            findings.given.append(
                leaf if id(leaf) in created else Twin(first) if first < i else None
            )
            if findings.given[-1] is None:
                results.append(leaf.detach().clone() if isinstance(leaf, Tensor) else leaf)
        recorder.store_assigned()
        for store, stored in zip(assigned.stores, assigned.values, strict=True):
            shared = (x for x in compat.tree_leaves(stored) if isinstance(x, Tensor))
            if any(id(x) not in created and recorder.shares_written_input(x) for x in shared):
                raise Refusal(
                    f"{store.slot.path} shares memory that the step writes; assign a clone()"
                )
        findings.scalars = recorder.scalars.list_written()
        return recorder.finish(results), findings.describe()

    def _run(self, plan: Plan) -> Run:
        effects, findings = self._effects, Findings()
        recorder = StepRecorder(
            self._setting,
            plan,
            effects,
            sys._getframe(),
            scalar_inputs=self._scalar_inputs,
            has_examples=self._job.lessons.needs_values,
        )
        run = Run(recorder.path, recorder.steps, details=findings)
        # Without examples no operator computes, and a profile should not say that one has.
        hiding = contextlib.nullcontext if recorder.examples else compat.without_profiler
        try:
            with (
                hooks.wrapping(effects.reachable.modules, self._parameters, recorder.demand_effect),
                _integrations.adapting({}),
                hiding(),
                recorder.running(),
            ):
                run.form = self._step(recorder, findings)
            recorder.generator.find_marker()
            if reasons := effects.find_lost():
                raise Refusal(f"{'; '.join(reasons)}. {_STATE_ADVICE}")
            self._leftovers = list_leftovers(effects)
        except (Refusal, BrazeError) as error:
            if plan.is_example:
                raise
            raise Refusal(str(error)) from error
        except Exception as error:
            run.error = recorder.explain_error(error)
        finally:
            recorder.interceptors.clear()
            torch.clear_autocast_cache()
            effects.undo()
            # With their assignments taken back, a library's objects look unused to `undo`.
            for place in (x for x in self._assigned_places if x.distance.library_objects):
                place.holder.restore()
        self._usage.tensors.update(recorder.inspected, map(id, recorder.list_held_tensors()))
        findings.conditions, findings.is_compilable = recorder.conditions, recorder.is_compilable
        findings.repeats_draws = recorder.generator.has_gone_back
        findings.has_differentiated = recorder.has_differentiated
        if self._setting.builtins.learn():
            raise Restart
        return run

    def _expect_leftovers_unread(self, first: Run) -> None:
        """Refuses the step if the next one would read the tensors left in libraries' objects.

        A program does not keep those tensors.
        """
        leftovers = self._leftovers
        try:
            for slot, _, new in leftovers:
                slot.put(new)
            second = self._run(first.path.plan)
            is_unread = (second.steps, second.form) == (first.steps, first.form)
        except Refusal:
            is_unread = False
        finally:
            for slot, old, _ in leftovers:
                slot.put(old)
        if not is_unread:
            raise Refusal(f"{self._effects.blame_change(leftovers[0][0])}. {_STATE_ADVICE}")

    def _explore(self) -> exploration.Tree:
        plan = Plan.for_example(self._job.example.sizes, LEAST_DYNAMIC_SIZE)
        self._first = None
        try:
            first = self._run(plan)
        except Exception:
            if not self._setting.builtins.learn():
                if self._job.lessons.needs_values:
                    raise
                # Most steps need no values, and are spared an eager run.
                self._job.lessons.needs_values = True
            raise Restart from None
        self._first = first.details
        if not first.details.is_compilable:
            return exploration.Tree.of(first)
        if self._leftovers:
            self._expect_leftovers_unread(first)
        if self._effects.reachable.has_iterators or first.details.script.has_plain_floats:
            second = self._run(plan)
            if (second.steps, second.form) != (first.steps, first.form):
                raise Refusal(
                    "two steps on the same inputs differ, as when it reads an iterator or a "
                    "clock; read that outside the step, and pass its value in"
                )
        settled = [x for x in first.path.decisions if host_numbers.is_on_host(x.condition)]
        return exploration.explore(first, self._run, settled)

    def _name_scalars(self) -> None:
        inputs = self._scalar_inputs
        for table in self._tables:
            for key, contents in table.expected.items():
                for tensor in (x for x in contents.leaves if isinstance(x, Tensor)):
                    inputs.names.setdefault(id(tensor), key if isinstance(key, str) else "")
                    if table.place.optimizer_part:
                        inputs.in_optimizers.add(id(tensor))

    def attempt(self) -> tuple[Program, Source]:
        """Raises Restart once it has learnt how to record the step better."""
        job, recipe = self._job, self._job.recipe
        self._logs = [x for x in job.lessons.growing if watching.is_log(x.get())]
        self._effects = SideEffects(
            *recipe.roots,
            recipe.counters,
            hooks.list_global_tables(),
            written=(),
            is_strict=True,
            excluded=[*recipe.unused(), *(x.get() for x in self._logs)],
        )
        with self._effects, torch.inference_mode(False), torch.no_grad(), _without_onednn():
            self._tables = watching.list_tables(self._effects.reachable, job.lessons.growing)
            self._parameters = gradients.list_parameters(self._effects.reachable)
            self._name_scalars()
            tree = self._explore()
            unread = {id(vars(x)) for x in self._effects.reachable.modules if recipe.is_unread(x)}
        if self._output.warning:
            warnings.warn(self._output.warning, stacklevel=1)
        tables = [x for x in self._tables if id(x.place.owner) not in unread]
        watch = Watch(tables, self._usage, job.lessons, self._variables)
        program = Program(tree, watch, self._parameters)
        parts = self._setting.terms, self._arguments, self._scalar_inputs.terms
        return program, program.write(tree, *parts, job.example.sizes.list_ranges())


def _without_onednn() -> contextlib.AbstractContextManager[None]:
    """Turns oneDNN off, whose recurrent layers are separate operators. `None` keeps a flag."""
    return torch.backends.mkldnn.flags(False, None, None, None)


def _record(job: Job) -> tuple[Program, Source]:
    recording = _StepRecording(job)
    with lending(*job.recipe.roots, excluded=job.recipe.unused()):
        # A cast that autocast has kept would hide its weight from the recorder.
        torch.clear_autocast_cache()
        recorded = exploration.retry(recording.attempt)
    for tensor, gpu in recording.created.values():
        if gpu:
            tensor.data = tensor.to(gpu)
    return recorded


def capture(job: Job) -> tuple[Program, Source]:
    if torch.get_default_dtype() != torch.float32:
        raise InputError("a compiled step needs float32 as PyTorch's default dtype")
    lessons = job.lessons
    variables, constants = set(lessons.variables), set(lessons.constants)
    needed_values = lessons.needs_values
    lessons.variables |= job.changed - constants
    while True:
        try:
            return _record(job)
        except Refusal as error:
            tried, lessons.needs_values = lessons.variables - variables, needed_values
            lessons.variables = set(variables)
            if not tried or lessons.constants != constants:
                lessons.constants = constants
                raise CaptureError(
                    f"cannot capture the training step: {error}"
                ) from error.__cause__
            # The step may need plain numbers there, and is then compiled for each value.
            lessons.constants = constants | tried
