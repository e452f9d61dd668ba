"""A compiled model: calling, saving and loading it."""

from __future__ import annotations

import contextlib
import io
import json
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, Self

import numpy as np

from braze import _runtime
from braze._run import (
    autograd,
    conversion,
    device_calls,
    installation,
    pytrees,
    random_state,
    state_dicts,
)
from braze._run.containers import Rebuild, expect_inputs_within_limits
from braze._run.files import PathLike, encode_path
from braze._run.interrupts import uninterrupted
from braze._run.metadata import decode_metadata, encode_metadata
from braze._run.placement import Placement
from braze._run.suggestions import suggest_dynamic_shapes
from braze.device import DeviceTensor
from braze.errors import DeviceUnavailableError, InputError
from braze.options import DeviceOptions
from braze.profiling import Profile
from braze.reporting import Report

if TYPE_CHECKING:
    import torch

    from braze._torch.compiled_module import Original
    from braze._torch.following import Follower


@dataclass(frozen=True)
class TensorSpec:
    """One tensor that a model takes or returns."""

    name: str
    dtype: str
    """As NumPy and PyTorch name it, such as `float32`."""
    shape: tuple[int | str, ...]
    """A size that varies is given as an expression over symbols."""


def _read_runner(choice: bool | PathLike, device: str) -> bytes:
    if choice is False:
        return b""
    own = "braze-run" if device.startswith("sim:") else "braze-stand-alone"
    path = installation.TOOLS / own if choice is True else choice
    try:
        with open(encode_path(path), "rb") as file:
            runner = file.read()
    except OSError as error:
        raise InputError(f"cannot read the runner: {error}") from None
    if not runner:
        raise InputError(f"the runner {path} is empty")
    return runner


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` returns, as PyTorch's does."""

    missing_keys: list[str]
    """The model's keys that were not given. The code needs none of them."""
    unexpected_keys: list[str]


class Method:
    """One entry point of a compiled model."""

    def __init__(
        self, model: _runtime.Model, number: int, rebuilds: list[Rebuild], report: Report
    ) -> None:
        self._model, self._number, self._rebuilds, self._report = model, number, rebuilds, report
        self._signature = signature = model.entries[number]
        names, count = [spec.name for spec in self.inputs], len(self.outputs)
        self._arguments = json.loads(signature.input_structure or "null") or {
            "dict": ["tensor"] * len(names),
            "keys": names,
            "positional": len(names),
        }
        self._results = json.loads(signature.output_structure or "null") or (
            "tensor" if count == 1 else {"tuple": ["tensor"] * count}
        )
        self._has_own_memory = model.device != "cpu"
        self._names: list[str] = self._arguments["keys"]
        positional = self._names[: self._arguments["positional"]]
        self._positions: list[str] = max(positional, self._arguments.get("parameters", []), key=len)
        is_flat = self._arguments["dict"] == ["tensor"] * self._arguments["positional"]
        self._identities: list[int] | None = self._arguments.get("identities")
        self._flat_count = len(self._names) if is_flat and not self._identities else -1
        self._edits_arguments = pytrees.has_mark(self._results, "edits")
        self._changes_containers = self._edits_arguments or pytrees.has_mark(
            self._results, "updates"
        )
        self._written = [i for i in signature.writes if i < len(names)]
        state = (model.state_names[i - len(names)] for i in signature.writes if i >= len(names))
        self._writes_state = any(name != random_state.STATE_NAME for name in state)
        # Once an input that needs a gradient has reached the state, later results depend on it.
        self._state_sources: list[Any] = []
        self._is_seeded_by_torch = False
        self._follower: Follower | None = None
        self._places: list[str | None] = self._arguments.get("places", [])
        self._storage_starters: list[int] = self._arguments.get("storage_starters", [])
        self._run_directly = _runtime.DirectCall(model, number).run

    @property
    def inputs(self) -> list[TensorSpec]:
        """The tensors and run-time numbers among the arguments, in order."""
        return [TensorSpec(*spec) for spec in self._signature.inputs]

    @property
    def outputs(self) -> list[TensorSpec]:
        """The tensors and numbers in the result, in order."""
        return [TensorSpec(*spec) for spec in self._signature.outputs]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Runs the model on PyTorch, NumPy or DLPack tensors, and answers in kind."""
        names: Any = self._names
        given: dict[str, Any] = {}
        if kwargs or len(args) != self._flat_count:
            if self._changes_containers:
                expect_inputs_within_limits(args, kwargs)
                named = dict(zip(self._positions, args, strict=False)) | kwargs
                given = pytrees.find_containers(named)
            names, args = self._bind(args, kwargs)
        if self._follower:
            self._follower.catch_up()
        if not given:
            tensors = self._compute(args, names)
            if self._results == "tensor":
                return tensors[0]
            return pytrees.build(self._results, iter(tensors), iter(self._rebuilds), given)
        # Ctrl-C must not fall between the layers of a cache, or between a cache and other state.
        with uninterrupted() if self._signature.writes else contextlib.nullcontext():
            tensors = self._compute(args, names)
            with uninterrupted():
                return pytrees.build(self._results, iter(tensors), iter(self._rebuilds), given)

    def _compute(self, args: tuple[Any, ...], names: Sequence[str]) -> Sequence[Any]:
        """Runs the model on the flattened inputs, and returns the flattened results."""
        for i in self._storage_starters:
            if offset := getattr(args[i], "storage_offset", int)():
                raise InputError(
                    f"input '{names[i]}' has the storage offset {offset}, but the model was "
                    "compiled for 0 and depends on it"
                )
        if self._is_seeded_by_torch and sys.modules.get("torch"):
            self._model.seed_next_call(random_state.draw_state())
        try:
            tensors: Sequence[Any] | None = None if self._places else self._run_directly(args)
            if tensors is None:
                tensors = self._run(args, names)
        except InputError as error:
            if not all(hasattr(each, "shape") for each in args):
                raise
            shapes: Any = [spec.shape for spec in self.inputs], [tuple(x.shape) for x in args]
            raise InputError(f"{error}{suggest_dynamic_shapes(self._arguments, *shapes)}") from None
        if self._written:
            autograd.note_writes(args[i] for i in self._written)
        sources = (*args, *self._state_sources) if self._state_sources else args
        if not autograd.may_differentiate(sources):
            return tensors
        if self._writes_state and autograd.may_differentiate(args):
            self._state_sources[:] = [autograd.stand_for(args)]
        return autograd.record_call(sources, [args[i] for i in self._written], tensors)

    def report(self) -> Report:
        """The whole model's signature, guards, kernels, memory and compile times."""
        facts = self._model.describe(), self._model.weight_bytes
        return replace(self._report, signature=facts[0], weight_bytes=facts[1])

    def profile(self, *args: Any, **kwargs: Any) -> Profile:
        """Times each kernel in the fastest of a few calls, which change no state or input."""
        names, tensors = self._bind(args, kwargs)
        arrays = list(map(conversion.fetch_array, tensors, names))
        return Profile(_runtime.Profile(self._model, self._number, arrays), self.report())

    def _run(self, tensors: Sequence[Any], names: Sequence[str]) -> list[Any]:
        conversion.expect_copies_current(tensors, names, self._written)
        stays = "device" in self._places or any(map(conversion.is_on_device, tensors))
        if self._has_own_memory and stays:
            may_copy = self._signature.reads_only_values
            results = device_calls.run(self._model, self._number, tensors, names, may_copy)
        else:
            arrays = self._model.run(self._number, list(map(conversion.to_array, tensors, names)))
            results = list(map(conversion.converter_like(tensors), arrays))
        for i, place in enumerate(self._places):
            results[i] = device_calls.place_result(results[i], tensors, place)
        return results

    def _bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[str, ...], tuple[Any, ...]]:
        """The names of the tensors among the arguments, and those tensors."""
        given = dict(zip(self._positions, args, strict=False))
        fits = len(args) <= len(self._positions) and given.keys().isdisjoint(kwargs)
        given |= kwargs
        if given.keys() != set(self._names):
            given = pytrees.apply_defaults(self._arguments, given)
        if not fits or given.keys() != set(self._names):
            raise InputError(
                f"the model was compiled for the arguments ({', '.join(self._names)}), got "
                f"{len(args)} by position and ({', '.join(kwargs)}) by name"
            )
        leaves: pytrees.Leaves = []
        try:
            pytrees.collect(self._arguments, given, "", leaves)
        except InputError as error:
            if not self._edits_arguments:
                raise
            advice = "Each call changes its arguments as the model does, so pass a copy"
            raise InputError(f"{error}. {advice}") from None
        tensors = [tensor for _, tensor in leaves]
        if self._identities and pytrees.list_identities(tensors) != self._identities:
            pairs = zip(leaves, self._identities, pytrees.list_identities(tensors), strict=True)
            name, *firsts = next((x[0], old, new) for x, old, new in pairs if old != new)
            raise InputError(
                f"the model asks whether '{leaves[min(firsts)][0]}' and '{name}' are one tensor, "
                "and was compiled only for the example's answer"
            )
        if any(tensor is pytrees.ABSENT for tensor in tensors):
            tensors = self._fill_absent(tensors)
        return tuple(name for name, _ in leaves), tuple(tensors)

    def _fill_absent(self, tensors: list[Any]) -> list[Any]:
        """Makes zeros for an unfilled KV cache. Sizes that no other input gives are 0."""
        pairs = list(zip(self.inputs, tensors, strict=True))
        sizes = {
            symbol: size
            for spec, tensor in pairs
            for symbol, size in zip(spec.shape, getattr(tensor, "shape", ()), strict=False)
        }
        convert = conversion.converter_like(tensors)

        def make(spec: TensorSpec) -> Any:
            shape = [size if isinstance(size, int) else sizes.get(size, 0) for size in spec.shape]
            return convert(np.zeros(shape, conversion.find_dtype(spec.dtype)))

        return [make(spec) if tensor is pytrees.ABSENT else tensor for spec, tensor in pairs]


class Executable(Method):
    """A model as native code. `braze.compile` and `braze.load` make one.

    Calling it calls its first method. Any number of threads may do so at once; if the model has
    state, they take turns.
    """

    def __init__(
        self, model: _runtime.Model, report: Report, rebuilds: list[list[Rebuild]] | None = None
    ) -> None:
        self._all_rebuilds = rebuilds or [[] for _ in model.entries]
        super().__init__(model, 0, self._all_rebuilds[0], report)
        self._original: Original | None = None
        self.methods = {
            entry.name: Method(model, number, self._all_rebuilds[number], report)
            for number, entry in enumerate(model.entries)
        }
        """The entry points, by name."""
        for method in self.methods.values():
            method._state_sources = self._state_sources

    @property
    def metadata(self) -> Any:
        """What was given to `save`, for a loaded model; else None."""
        return decode_metadata(self._model)

    @property
    def device(self) -> str:
        """The model's device, such as `cpu` or `cuda:0`."""
        return self._model.device

    @property
    def attached(self) -> bool:
        """Whether the code, the weights and the state are on the device."""
        return self._model.attached

    def attach(self) -> None:
        """Moves the model onto its device now. Otherwise its next call does."""
        self._model.attach()

    def detach(self) -> None:
        """Brings the state back to the host, and gives up the device's memory.

        The process lets go of the device with its last model and `DeviceTensor`.
        """
        self._model.detach()

    def __enter__(self) -> Self:
        self.attach()
        return self

    def __exit__(self, *_: object) -> None:
        self.detach()

    def to_device(self, tensor: Any) -> DeviceTensor:
        """Copies a tensor to the model's device. A call that takes it leaves its results there."""
        array = conversion.fetch_array(tensor, "tensor")
        return DeviceTensor(_runtime.DeviceTensor(self._model, array))

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> IncompatibleKeys:
        """Takes new weights for the same code: all of them or, on an error, none.

        It also takes any state that `state` has. A key that the model never had is an error,
        unless `strict` is false. Clones keep the weights that they had.
        """
        if not isinstance(state, Mapping):
            raise InputError(f"expected a state dict, got {type(state).__name__}")
        state = state_dicts.expand(state)
        matches = self._model.match_keys(list(map(str, state)), bool(strict))
        # Of tied weights, the last one wins, as in PyTorch.
        self._model.load_weights({name: conversion.fetch_array(state[k], k) for k, name in matches})
        if self._follower:
            self._follower.skip_changes()
        known = dict(matches if self._model.keys is None else self._model.keys)
        return IncompatibleKeys(
            [key for key in known if key not in state], [key for key in state if key not in known]
        )

    def _follow(self, follower: Follower) -> None:
        for method in (self, *self.methods.values()):
            method._follower = follower

    def _catch_up(self) -> None:
        if self._follower:
            self._follower.catch_up()

    def manual_seed(self, seed: int | None) -> None:
        """Starts the model's own stream of random numbers afresh.

        With None, each call is seeded from PyTorch's generator instead, if PyTorch is loaded.
        """
        self._model.seed(None if seed is None else random_state.make_state(seed))
        for method in (self, *self.methods.values()):
            method._is_seeded_by_torch = seed is None and self._model.is_random

    def clone(self) -> Executable:
        """A model with this one's code, its weights as they are now, and a copy of its state."""
        self._catch_up()
        twin = Executable(_runtime.Model(self._model), self._report, self._all_rebuilds)
        if self._is_seeded_by_torch:
            twin.manual_seed(None)
        twin._original = self._original
        return twin

    def __copy__(self, *_: object) -> Executable:
        return self.clone()

    __deepcopy__ = __copy__

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle_by_saving(self.save, self.device, self._is_seeded_by_torch)

    def as_module(self) -> torch.nn.Module:
        """A module that runs the compiled code, and answers for the source model's attributes."""
        from braze._torch.compiled_module import CompiledModule, Original

        return CompiledModule(self, self._original or Original())

    def save(
        self,
        path: PathLike,
        metadata: Any = None,
        *,
        weights: bool = True,
        executable: bool | PathLike = False,
    ) -> None:
        """Writes one file, with the state, atomically. `metadata` is anything that JSON holds.

        Without `weights`, the file's model needs `load_state_dict` before it can be called.
        With `executable`, the file is a program with the options of `braze-run`. For another
        family of processors, give the path of a `braze-run` that was built for it.
        """
        text = encode_metadata(self._model, metadata)
        self._catch_up()
        runner = _read_runner(executable, self.device)
        self._model.save(encode_path(path), text, bool(weights), runner)

    def __repr__(self) -> str:
        return f"<braze.Executable: {'; '.join(self._model.describe().splitlines())}>"


def pickle_by_saving(
    save: Callable[[Path], None], device: str, is_seeded_by_torch: bool
) -> tuple[Any, ...]:
    """A result for `__reduce__`, which holds what `save` writes."""
    with tempfile.TemporaryDirectory() as folder:
        save(path := Path(folder) / "model.braze")
        return _unpickle, (path.read_bytes(), device, is_seeded_by_torch)


def _unpickle(content: bytes, device: str, is_seeded_by_torch: bool) -> Any:
    executable = load(io.BytesIO(content), device=device)
    if is_seeded_by_torch:
        executable.manual_seed(None)
    return executable


def load(
    path: PathLike | BinaryIO,
    *,
    device: str | None = None,
    threads: int | None = None,
    device_options: DeviceOptions = None,
    mmap: bool = False,
) -> Any:
    """Loads the `Executable` or the `Generator` in a file, which is native code: trust it first.

    The file, which may also be an open one, is read whole, so later changes to it do no harm.
    With `mmap`, its weights are checked and mapped instead, so that processes share them; the
    file may then be replaced, but not changed in place.
    A device that is present must be able to run it. One that is absent fails the first call.
    """
    if not hasattr(path, "read"):
        artifact = _runtime.Artifact.read(encode_path(path), bool(mmap))
    elif mmap:
        raise InputError("mmap=True needs the path of a file")
    elif isinstance(content := path.read(), bytes):
        artifact = _runtime.Artifact.parse(content)
    else:
        raise InputError("the file must be opened in binary mode")
    placement = Placement.parse(
        artifact.device if device is None else device, threads, device_options
    )
    if placement.kind != artifact.device:
        raise DeviceUnavailableError(
            f"{path} was compiled for '{artifact.device}', and cannot run on '{device}'"
        )
    model = placement.place(artifact)
    model.expect_runnable()
    if not model.generation:
        return Executable(model, Report())
    from braze.generation import Engine, Generator

    return Generator(Engine(Executable(model, Report())))
