"""A compiled model: calling, saving and loading it."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from typing import Any

from braze import _runtime, _structure, _tensors
from braze.errors import DeviceUnavailableError, InputError

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class TensorSpec:
    """One tensor that a model takes or returns."""

    name: str
    dtype: str
    """As NumPy and PyTorch name it, such as `float32`."""
    shape: tuple[int | str, ...]
    """A size that varies is given as an expression over symbols."""


def check_threads(threads: int | None) -> int:
    """The runtime's form of the `threads` option."""
    if threads is not None and (type(threads) is not int or not 0 < threads < 2**31):
        raise InputError(f"threads must be a positive integer or None, got {threads!r}")
    return threads or 0


def _file_name(path: PathLike) -> bytes:
    if not isinstance(path, (str, bytes, os.PathLike)) or b"\0" in os.fsencode(path):
        raise InputError(f"expected the path of a file, got {path!r}")
    return os.fsencode(path)


class Executable:
    """A model as native code. `braze.compile` and `braze.load` make one.

    Any number of threads may call it at once.
    """

    def __init__(self, artifact: _runtime.Artifact, threads: int) -> None:
        self._artifact = artifact
        self._model = _runtime.Model(artifact, threads)
        arguments, results = (json.loads(text or "null") for text in self._model.structures)
        names = [spec.name for spec in self.inputs]
        self._arguments = arguments or {
            "dict": ["tensor"] * len(names),
            "keys": names,
            "positional": len(names),
        }
        count = len(self.outputs)
        self._results = results or ("tensor" if count == 1 else {"tuple": ["tensor"] * count})
        self._names: list[str] = self._arguments["keys"]
        self._is_flat = self._arguments["dict"] == ["tensor"] * self._arguments["positional"]

    @property
    def inputs(self) -> list[TensorSpec]:
        """The tensors among the arguments, in order."""
        return [TensorSpec(*spec) for spec in self._model.inputs]

    @property
    def outputs(self) -> list[TensorSpec]:
        """The tensors and numbers in the result, in order."""
        return [TensorSpec(*spec) for spec in self._model.outputs]

    @property
    def metadata(self) -> Any:
        """What was given to `save`, for a loaded model; else None."""
        return json.loads(self._artifact.metadata or "null")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Runs the model on PyTorch, NumPy or DLPack tensors, and answers in kind."""
        names: Any = self._names
        if kwargs or not self._is_flat or len(args) != len(names):
            leaves = self._bind(args, kwargs)
            names, args = zip(*leaves, strict=True) if leaves else ((), ())
        results = self._model.run(list(map(_tensors.to_array, args, names)))
        convert = _tensors.converter_like(args[0] if args else None)
        return _structure.build(self._results, map(convert, results))

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _structure.Leaves:
        given = dict(zip(self._names, args, strict=False))
        if len(args) > self._arguments["positional"] or sorted([*given, *kwargs]) != sorted(
            self._names
        ):
            raise InputError(
                f"the model was compiled for the arguments ({', '.join(self._names)}), got "
                f"{len(args)} by position and ({', '.join(kwargs)}) by name"
            )
        leaves: _structure.Leaves = []
        _structure.collect(self._arguments, given | kwargs, "", leaves)
        return leaves

    def save(self, path: PathLike, metadata: Any = None) -> None:
        """Writes one file, atomically. `metadata` is anything that JSON can hold."""
        try:
            text = self._artifact.metadata if metadata is None else json.dumps(metadata)
        except (TypeError, ValueError) as error:
            raise InputError(f"metadata must be something that JSON can hold: {error}") from None
        self._artifact.write(_file_name(path), text)

    def __repr__(self) -> str:
        return f"<braze.Executable: {'; '.join(self._model.describe().splitlines())}>"


def load(path: PathLike, *, device: str | None = None, threads: int | None = None) -> Executable:
    """Loads a file that `Executable.save` wrote. It holds native code: load only what you trust."""
    loaded = Executable(_runtime.Artifact.read(_file_name(path)), check_threads(threads))
    if device not in (None, loaded._model.device):
        raise DeviceUnavailableError(
            f"{path} was compiled for '{loaded._model.device}', and cannot run on '{device}'"
        )
    return loaded
