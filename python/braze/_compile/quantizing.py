"""Decides what becomes of each layer of a model that is quantized, and measures the errors."""

from __future__ import annotations

import bisect
import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from braze._compile import calibration as calibrating
from braze._compile.calibration import Batch
from braze._compile.session import Session
from braze._compile.source import Source, WeightSources
from braze._run.conversion import Array
from braze.errors import ArtifactError, DeviceMemoryError, DeviceUnavailableError, InputError
from braze.executable import Executable
from braze.reporting import QuantizedLayer, Report

_FLOAT_PLAN = "float"
# A layer's own error hardly changes after this many batches.
_MOST_MEASURED_BATCHES = 8
_CANNOT_RUN = ArtifactError, DeviceMemoryError, DeviceUnavailableError

_Layer = tuple[int, int]
"""The numbers of an entry point, and of a layer in it."""


def _find_excluded(exclude: Collection[Any], program: Source, paths: Mapping[str, str]) -> set[str]:
    """The names of the weights that belong to these modules."""
    found: set[str] = set()
    for module in exclude:
        if isinstance(module, str):
            names = ((name, paths.get(name, name)) for name in program.weights)
            own = {name for name, path in names if f"{path}.".startswith(f"{module}.")}
        else:
            from braze._torch.weight_sources import find_parameters

            own = find_parameters(module, program.weights)
        if not own:
            name = repr(module) if isinstance(module, str) else f"a {type(module).__name__}"
            raise InputError(f"exclude has {name}, which holds none of the model's weights")
        found |= own
    return found


class Quantizer:
    def __init__(
        self,
        session: Session,
        programs: Sequence[Source],
        sources: WeightSources | None,
        examples: Sequence[Sequence[Batch]],
    ) -> None:
        """`examples` has each entry point's batches, which are used without a calibration."""
        self._session, self._programs, self._batches = session, programs, examples
        self._sources = sources or WeightSources([], [], {})
        self._settings = session.quantization
        self._statistics: dict[str, Array] = {}
        facts = session.list_layers(programs)
        self._facts = {(i, k): x for i, own in enumerate(facts) for k, x in enumerate(own)}
        excluded = _find_excluded(self._settings.exclude, programs[-1], self._sources.paths)
        self._plans = {
            layer: "" if excluded.isdisjoint(x.parameters) else _FLOAT_PLAN
            for layer, x in self._facts.items()
        }
        self._errors: dict[_Layer, float] = {}

    @functools.cached_property
    def plain(self) -> Executable:
        """The model as it is without `quantize`."""
        return self._session.unquantized().compile(self._programs, self._sources)[0]

    def list_programs(self, floats: Collection[_Layer] = ()) -> list[Source]:
        """The programs with their current plans, and with the layers `floats` unquantized."""
        plans = self._plans | dict.fromkeys(floats, _FLOAT_PLAN)
        return [
            dataclasses.replace(
                program,
                plans=[plan for layer, plan in plans.items() if layer[0] == i],
                weights=program.weights | self._statistics,
            )
            for i, program in enumerate(self._programs)
        ]

    def _list_layers(self, entry: int) -> list[_Layer]:
        return [layer for layer in self._facts if layer[0] == entry]

    def _pair_methods(self, observer: Executable, given: Any) -> Iterator[tuple[Any, Any, str]]:
        """Yields each entry point, its calibration data, and that data's name in errors."""
        methods = observer.methods
        if len(methods) == 1 and not (isinstance(given, Mapping) and set(given) == set(methods)):
            yield next(iter(methods.values())), given, "calibration"
            return
        if not isinstance(given, Mapping) or set(given) != set(methods):
            raise InputError(f"with methods, calibration must be keyed by {list(methods)}")
        for name, method in methods.items():
            yield method, given[name], f"calibration['{name}']"

    def calibrate(self, given: Any) -> None:
        """Collects the statistics of each layer's input. `given` is the option `calibration`."""
        observer = self._session.on_host().observe(self._programs, "inputs")
        batches = []
        for entry, pair in enumerate(self._pair_methods(observer, given)):
            own, vectors = calibrating.observe(*pair)
            batches.append(own)
            layers = self._list_layers(entry)
            found = calibrating.find_statistics(vectors, [self._facts[x].channels for x in layers])
            for layer, statistics in zip(layers, found, strict=True):
                if statistics is not None and not self._plans[layer]:
                    self._plans[layer] = name = "braze.calibration.{}.{}".format(*layer)
                    self._statistics[name] = statistics
        self._batches = batches

    def _measure_layers(self) -> None:
        """Measures each layer's own quantization error, given an exact input."""
        observer = self._session.observe(self.list_programs(), "errors")
        some = [own[:_MOST_MEASURED_BATCHES] for own in self._batches]
        for entry, results in enumerate(calibrating.run_all(observer, some)):
            layers = [x for x in self._list_layers(entry) if self._facts[x].is_observed]
            sums = np.sum([vector for (vector,) in results], 0, np.float64).reshape(-1, 2)
            for layer, (gap, size) in zip(layers, sums, strict=True):
                self._errors[layer] = math.sqrt(gap / size) if size else 0.0

    def _compile(
        self, floats: Collection[_Layer], on_stage: Callable[[str], None] | None = None
    ) -> tuple[Executable, Report]:
        constants = [*self._sources.constants, *self._statistics]
        sources = dataclasses.replace(self._sources, constants=constants)
        return self._session.compile(self.list_programs(floats), sources, on_stage)

    @functools.cached_property
    def _expected(self) -> list[list[list[Array]]]:
        return calibrating.run_all(self.plain, self._batches)

    def _measure(self, executable: Executable) -> float:
        actual = calibrating.run_all(executable, self._batches)
        return calibrating.measure_error(actual, self._expected)

    def _limit_error(self) -> None:
        """Keeps just enough of the worst layers in float to meet `max_error`."""
        if (most := self._settings.max_error) is None:
            return
        if not all(self._batches):
            raise InputError("max_error needs calibration, to measure the error on")
        try:
            self._measure_layers()
        except _CANNOT_RUN as error:
            raise InputError(f"max_error needs to run the model here, but {error}") from None
        facts = self._session.list_layers(self.list_programs())
        worst = [(i, k) for i, k in self._facts if facts[i][k].is_quantized]
        # Nothing is known of a layer in a branch or a loop, so it is suspected first.
        worst.sort(key=lambda x: -np.nan_to_num(self._errors.get(x, math.inf), nan=math.inf))

        def holds(count: int) -> bool:
            return self._measure(self._compile(worst[:count])[0]) <= most

        count = 0 if holds(0) else bisect.bisect_left(range(len(worst)), True, 1, key=holds)
        self._plans |= dict.fromkeys(worst[:count], _FLOAT_PLAN)
        self._errors |= dict.fromkeys(worst[:count], 0.0)

    def settle(self) -> list[Source]:
        """The programs with their final plans."""
        self._limit_error()
        return self.list_programs()

    def compile(
        self, on_stage: Callable[[str], None] | None = None, *, measures: bool = False
    ) -> tuple[Executable, Report]:
        """With `measures`, or with a `max_error`, the report has the errors too."""
        self._limit_error()
        executable, report = self._compile((), on_stage)
        if (measures or self._errors) and all(self._batches):
            try:
                report.error = self._measure(executable)
                if not self._errors:
                    self._measure_layers()
            except _CANNOT_RUN:
                report.error = None
        report.layers = [
            QuantizedLayer(x.module or x.parameters[0], x.place, x.format, self._errors.get((i, k)))
            for i, own in enumerate(self._session.list_layers(self.list_programs()))
            for k, x in enumerate(own)
        ]
        return executable, report


def plan(
    session: Session,
    programs: Sequence[Source],
    sources: WeightSources | None,
    examples: Sequence[Sequence[Batch]],
    calibration: Any,
) -> Quantizer | None:
    """Makes a `Quantizer` and calibrates it, or returns None if the session does not quantize."""
    if not session.quantize:
        if calibration is not None:
            raise InputError('calibration needs quantize, such as quantize="int8"')
        return None
    quantizer = Quantizer(session, programs, sources, examples)
    if calibration is not None:
        quantizer.calibrate(calibration)
    return quantizer
