"""Drives the native compiler, which is loaded only when it is needed."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from braze._compile import code_cache, diagnostics
from braze._compile.source import Source, Weights, WeightSources
from braze._run import plugins, random_state
from braze._run.conversion import Array, fetch_array
from braze._run.placement import Placement
from braze.errors import InputError, UnsupportedOpError
from braze.executable import Executable
from braze.options import Arch, DeviceOptions
from braze.quantization import Quantization
from braze.reporting import Fallback, Guard, Report

if TYPE_CHECKING:
    from braze import _compiler, _runtime
    from braze._torch.resolve.resolver import Resolver
    from braze._torch.train.replicas import Team

STAGES = ("aten", "prim", "legal", "exec", "llvm", "asm", "ptx", "linalg")


def _find_bounds(weights: Weights) -> dict[str, tuple[int, int]]:
    """Coarse value ranges of the integer weights, whose values the compiler never sees.

    They tell it which zero points are 0, and which quantized weights fit in 4 bits.
    """
    kinds = ("torch.int", "torch.uint8")
    integers = {k: x for k, x in weights.items() if str(x.dtype).startswith(kinds) and x.numel()}
    bounds: dict[str, tuple[int, int]] = {}
    if any(x.dtype.itemsize == 1 for x in integers.values()):
        for name, x in integers.items():
            least, most = map(int, x.aminmax())
            ranges = (0, 0), (-8, 7) if x.dtype.is_signed else (0, 15), (0, 15)
            fitting = (y for y in ranges if y[0] <= least and most <= y[1])
            bounds |= {name: found} if (found := next(fitting, None)) else {}
    return bounds


def _sources(programs: Sequence[Source]) -> list[_compiler.Source]:
    from braze import _compiler

    return [
        _compiler.Source(
            p.text,
            json.dumps(p.arguments) if p.arguments else "",
            json.dumps(p.results) if p.results else "",
            [_compiler.SizeRange(*each) for each in p.ranges],
            p.expendable_inputs,
            p.exact_weights,
            _find_bounds(p.weights),
            p.plans,
        )
        for p in programs
    ]


def _weights(
    programs: Sequence[Source], read: Callable[[Any], Any] = lambda x: x
) -> Callable[[str], Array]:
    def fetch(name: str) -> Array:
        if name == random_state.STATE_NAME:
            return np.zeros((), np.int64)
        if name not in programs[-1].weights:
            raise InputError(f"the weight '{name}' is missing")
        array = fetch_array(read(programs[-1].weights[name]), name)
        # Compiled code knows a complex weight as pairs of floats.
        return array[..., None].view(array.real.dtype) if array.dtype.kind == "c" else array

    return fetch


def _to_report(found: _compiler.Report) -> Report:
    guards = (
        Guard(g.condition, g.message, g.place, g.blames_input, g.is_declared) for g in found.guards
    )
    return Report(
        guards=list(dict.fromkeys(guards)),
        fallbacks=[Fallback(*use) for use in dict.fromkeys(found.fallbacks)],
        kernels=found.kernels,
        launches=found.launches,
        arena_bytes=found.arena_bytes,
        is_cached=found.is_cached,
    )


def _names(option: str, value: object) -> list[str]:
    names = [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{option} must be a name or a list of names, got {value!r}")
    return list(map(str, names))


class Session:
    def __init__(
        self,
        device: str = "cpu",
        arch: Arch = "native",
        *,
        device_options: DeviceOptions = None,
        precision: str = "default",
        without: Iterable[str] | None = None,
        quantize: str | Quantization | None = None,
        threads: int | None = None,
        cache: bool = True,
        resolver: Resolver | None = None,
    ) -> None:
        self._uses_cache, self._resolver = cache, resolver
        self._placement = Placement.parse(device, threads, device_options)
        self._archs = _names("arch", arch)
        self._without = _names("without", without or ())
        self._precision = str(precision)
        self.quantization = quantize if isinstance(quantize, Quantization) else Quantization()
        quantize = quantize.format if isinstance(quantize, Quantization) else quantize
        self.quantize = None if quantize is None else str(quantize) or repr(quantize)
        self._uses_tf32 = self._placement.tensor_cores and precision == "fast"

    def unquantized(self) -> Session:
        twin = copy.copy(self)
        twin.quantize = None
        return twin

    def on_host(self) -> Session:
        """A copy that compiles for this machine's CPU, for code that runs during compilation."""
        twin = copy.copy(self)
        twin._placement = Placement.parse("cpu", self._placement.threads or None, None)
        twin._archs, twin._without = ["native"], []
        return twin

    @property
    def has_device(self) -> bool:
        return self._placement.kind != "cpu"

    @property
    def resolver(self) -> _compiler.Resolver:
        from braze import _compiler

        return self._resolver.to_native() if self._resolver else _compiler.Resolver()

    def _options(
        self,
        on_stage: Callable[[str], None] | None = None,
        constants: Sequence[str] = (),
        exchanges: Team | None = None,
    ) -> _compiler.Options:
        from braze import _compiler

        plugins.load_backend(self._placement.kind)
        options = _compiler.Options(
            backend=_compiler.Backend(
                device=self._placement.kind,
                precision=self._precision,
                without=self._without,
                tensor_cores=self._placement.tensor_cores,
                quantize=self.quantize or "",
            ),
            archs=self._archs,
            constants=list(constants),
            verifies_each_pass=bool(os.environ.get("BRAZE_VERIFY_EACH_PASS")),
            dump_directory=os.environ.get("BRAZE_DUMP_DIR", ""),
            on_stage=on_stage,
            resolver=self.resolver,
        )
        options.check_signals()
        if self._uses_cache:
            options.cache_directory = os.fsencode(code_cache.find_directory())
            options.cache_bytes = code_cache.find_size()
        fallbacks = self._resolver and self._resolver.fallbacks

        def answer(key: int, tensors: list[Any]) -> None:
            if exchanges and exchanges.serves(key):
                exchanges.answer(key, tensors)
            elif fallbacks:
                fallbacks.answer(key, tensors)

        if fallbacks or exchanges:
            options.answer_calls(answer, exchanges.takes_addresses if exchanges else None)
        return options

    @contextlib.contextmanager
    def _advising(self) -> Iterator[None]:
        try:
            yield
        except UnsupportedOpError as error:
            resolver = self._resolver
            raise diagnostics.advise(
                error,
                has_fallback=bool(resolver and resolver.fallbacks),
                is_rewritten=lambda name: bool(resolver and resolver.overrides(name)),
            ) from None

    def check(self, program: Source) -> Report:
        """Raises what compiling would, or reports the program's guards and fallbacks."""
        from braze import _compiler

        with self._advising():
            return _to_report(_compiler.check(_sources([program]), self._options()))

    def changes_attributes(self, program: Source) -> bool:
        """Whether a TorchScript program leaves other values in its modules' attributes."""
        from braze import _compiler

        with self._advising():
            return _compiler.check(_sources([program]), self._options()).changes_attributes

    def list_layers(self, programs: Sequence[Source]) -> list[list[_compiler.LayerFacts]]:
        """For each entry point, the layers that `quantize` applies to."""
        from braze import _compiler

        with self._advising():
            return _compiler.list_layers(_sources(programs), self._options())

    def observe(self, programs: Sequence[Source], what: str) -> Executable:
        """Compiles entry points that return a vector of their layers' "inputs" or "errors"."""
        from braze import _compiler

        bare = [dataclasses.replace(program, results="tensor") for program in programs]
        options = self._options()
        options.observation = getattr(_compiler.Observation, what)
        with self._advising():
            artifact = _compiler.compile(_sources(bare), _weights(bare), options)[0]
        return Executable(self._placement.place(artifact), Report(), [[] for _ in bare])

    def lower(self, programs: Sequence[Source], to: str) -> str:
        from braze import _compiler

        if to not in STAGES:
            raise InputError(f"to must be one of {', '.join(STAGES)}; got {to!r}")
        stage = getattr(_compiler.Stage, to)
        with self._advising():
            return _compiler.lower(_sources(programs), _weights(programs), stage, self._options())

    def compile(
        self,
        programs: Sequence[Source],
        sources: WeightSources | None = None,
        on_stage: Callable[[str], None] | None = None,
        exchanges: Team | None = None,
        *,
        generation: _runtime.Generation | None = None,
        read: Callable[[Any], Any] = lambda x: x,
    ) -> tuple[Executable, Report]:
        """Returns the executable and its own report, which the caller may add to.

        `read` gives the values of a weight, when they are needed.
        """
        from braze import _compiler

        constants = sources.constants if sources else ()
        with self._advising():
            options = self._options(on_stage, constants, exchanges)
            weights = _weights(programs, read)
            artifact, found = _compiler.compile(_sources(programs), weights, options)
        artifact.generation = generation
        artifact.complex_tensors = [
            name for name, x in programs[-1].weights.items() if "complex" in str(x.dtype)
        ]
        artifact.record_keys(sources.keys if sources else [])
        model, report = self._placement.place(artifact), _to_report(found)
        if self._resolver and any(program.repeats_draws for program in programs):
            self._resolver.expect_repeatable(report.fallbacks)
        report.frontend = ", ".join(dict.fromkeys(program.frontend for program in programs))
        report.rounds_to = (*sorted(found.coarse_types), *["tf32"] * self._uses_tf32)
        report.quantize = self.quantize
        report.is_random = model.is_random
        executable = Executable(model, report, [program.rebuilds for program in programs])
        executable.manual_seed(None)
        return executable, report
