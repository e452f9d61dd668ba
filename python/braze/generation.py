"""A compiled language model, with its key-value cache."""

from __future__ import annotations

import contextlib
import copy
import operator
import threading
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from braze import _runtime
from braze._run import conversion, sampling
from braze._run.conversion import Array
from braze._run.files import PathLike, encode_path
from braze._run.metadata import encode_metadata
from braze._run.tokens import read_encoder_inputs, read_ids
from braze.errors import InputError
from braze.executable import Executable, IncompatibleKeys, pickle_by_saving
from braze.profiling import Profile
from braze.reporting import Report


class Engine:
    """The compiled code and its cache, which a `Generator` and its module share."""

    def __init__(self, executable: Executable, native: _runtime.Generator | None = None) -> None:
        self.executable = executable
        self.native = native or _runtime.Generator(executable._model)
        assert executable._model.generation
        self.limits = executable._model.generation
        self.turn = threading.RLock()
        self._changer: int | None = None

    @property
    def is_changing(self) -> bool:
        """Whether this thread is within `changing`."""
        return self._changer == threading.get_ident()

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """Locks out other threads, and restores the conversation if the block raises."""
        with self.turn:
            before, outer = self.native.get_conversation(), self._changer
            try:
                self._changer = threading.get_ident()
                yield
            except BaseException:
                self.native.set_conversation(before)
                raise
            finally:
                self._changer = outer

    def advance(self, conversation: _runtime.Conversation, kept: int) -> Array:
        with self.turn:
            return self.native.advance(conversation, kept)

    def load_state_dict(self, state: Mapping[str, Any], strict: bool) -> IncompatibleKeys:
        keys: list[IncompatibleKeys] = []
        with self.turn:
            self.native.change_weights(
                lambda: keys.append(self.executable.load_state_dict(state, strict))
            )
        return keys[0]

    def clone(self) -> Engine:
        with self.turn:
            executable = self.executable.clone()
            return Engine(executable, _runtime.Generator(executable._model, self.native))

    def __deepcopy__(self, _: object) -> Engine:
        return self.clone()


class Generator:
    """A language model as native code. `braze.compile_generation` and `braze.load` make one.

    Threads take turns. A call that fails leaves it with the tokens that it held.
    """

    def __init__(self, engine: Engine, module: Any = None) -> None:
        self._engine, self._module = engine, module
        self.context: int = engine.limits.context
        """The most tokens that a sequence may hold."""
        self.batch: int = engine.limits.batch
        """The most sequences or beams at once."""
        if module is not None:
            module.braze_engine = self._engine

    @property
    def length(self) -> int:
        """The number of tokens that each sequence holds."""
        return self._engine.native.get_length()

    @property
    def device(self) -> str:
        return self._engine.executable.device

    @property
    def metadata(self) -> Any:
        """What was given to `save`, for a loaded model; else None."""
        return self._engine.executable.metadata

    def generate(self, inputs: Any = None, *args: Any, **options: Any) -> Any:
        """Takes and gives what transformers' `generate` does, and reuses what the cache holds.

        A loaded model does without transformers, and refuses the arguments that would need it.
        """
        engine = self._engine
        if self._module is None:
            if args:
                raise InputError("a loaded model takes only its inputs by position")
            with engine.changing():
                return sampling.generate(engine.native, engine.executable._model, inputs, options)

        def adopt(x: Any) -> Any:
            return conversion.to_torch(x.copy()) if isinstance(x, np.ndarray) else x

        if isinstance(inputs, list):
            inputs = conversion.to_torch(read_ids(inputs, "inputs"))
        result = self._module.generate(
            adopt(inputs), *args, **{k: adopt(x) for k, x in options.items()}
        )
        is_numpy = any(isinstance(x, np.ndarray) for x in (inputs, *options.values()))
        return result.numpy() if is_numpy and conversion.is_torch(result) else result

    def encode(self, inputs: Any, attention_mask: Any = None) -> None:
        """Runs the encoder on `inputs`. Later calls of `feed` take the decoder's tokens."""
        arrays = read_encoder_inputs(self._engine.executable._model, inputs, attention_mask)
        with self._engine.turn:
            self._engine.native.encode(arrays)

    def feed(self, ids: Any, logits: str = "last") -> Any:
        """Appends `[sequences, tokens]`, and gives float32 logits for the last token or for all."""
        if logits not in ("last", "all"):
            raise InputError(f"logits must be 'last' or 'all', got {logits!r}")
        with self._engine.turn:
            result = self._engine.native.feed(read_ids(ids, "ids"), logits == "all")
        return conversion.converter_like([ids])(result)

    def rewind(self, length: int) -> None:
        """Forgets the tokens after `length`."""
        try:
            with self._engine.turn:
                self._engine.native.rewind(operator.index(length))
        except TypeError:
            raise InputError(f"cannot rewind to {length!r} tokens") from None

    def as_module(self) -> Any:
        """A model of the source's class, for `transformers.pipeline`. It shares the cache."""
        if self._module is None:
            raise InputError("a loaded model has no class in transformers; call its generate()")
        return self._module

    def profile(self, ids: Any) -> Profile:
        """Times each kernel of `feed(ids)`, and appends nothing."""
        with self._engine.turn:
            return Profile(self._engine.native.profile(read_ids(ids, "ids")), self.report())

    def report(self) -> Report:
        """The model's report, as from `Executable.report`."""
        return self._engine.executable.report()

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> IncompatibleKeys:
        """As `Executable.load_state_dict`. The next call rebuilds the KV cache from the tokens."""
        return self._engine.load_state_dict(state, strict)

    def attach(self) -> None:
        self._engine.executable.attach()

    def detach(self) -> None:
        """Gives up the device's memory, the cache's too. The tokens are still held."""
        with self._engine.turn:
            self._engine.native.drop_cache()
            self._engine.executable.detach()

    def __enter__(self) -> Self:
        self.attach()
        return self

    def __exit__(self, *_: object) -> None:
        self.detach()

    def clone(self) -> Generator:
        """A model that shares this one's code and weights, with a copy of its cache."""
        module = copy.copy(self._module)
        if module is not None:
            module.generation_config = copy.deepcopy(module.generation_config)
        return Generator(self._engine.clone(), module)

    def __copy__(self, *_: object) -> Generator:
        return self.clone()

    __deepcopy__ = __copy__

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle_by_saving(self.save, self.device, is_seeded_by_torch=False)

    def save(self, path: PathLike, metadata: Any = None, *, weights: bool = True) -> None:
        """As `Executable.save`. A model without an encoder also saves the tokens that it holds."""
        text = encode_metadata(self._engine.executable._model, metadata)
        with self._engine.turn:
            module, limits = self._module, self._engine.limits
            if module is not None:
                limits = module.describe_generation()
            self._engine.native.save(encode_path(path), text, bool(weights), limits)

    def __repr__(self) -> str:
        return f"<braze.Generator on {self.device}: {self.length} of {self.context} tokens>"
