"""A compiled model as an `nn.Module`, which libraries take in the place of its source."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import types
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import nn

from braze._run import pytrees
from braze._torch import compat, locations
from braze._torch.effects import slots
from braze.errors import InputError

if TYPE_CHECKING:
    from braze.executable import Executable


def _is_setting(value: Any) -> bool:
    """Whether a value is plain data, such as a number or a configuration."""
    leaves = slots.take_apart(value).leaves
    return not any(callable(x) or isinstance(x, torch.Tensor) for x in leaves)


def _make_picklable(parameter: inspect.Parameter) -> inspect.Parameter:
    is_kept = parameter.default is parameter.empty or pytrees.is_constant(parameter.default)
    return parameter.replace(
        annotation=parameter.empty, default=parameter.default if is_kept else ...
    )


@functools.cache
def _names_mode(kind: type) -> bool:
    members = (x for base in kind.__mro__ if base is not nn.Module for x in vars(base).values())
    functions = (inspect.unwrap(x) for x in members if inspect.isfunction(x))
    return any("training" in x.__code__.co_names for x in functions if inspect.isfunction(x))


def _may_read_mode(module: nn.Module) -> bool:
    kind: Any = type(module)
    return compat.find_script_object(module) is not None or _names_mode(kind)


class Original:
    """What a compiled model knows of its source module, to which it has only a weak reference."""

    def __init__(self, module: nn.Module | None = None) -> None:
        self.find: Callable[[], nn.Module | None] = type(None)
        self.settings: dict[str, Any] = {}
        """The module's public attributes that hold plain data, kept for when the module is gone."""
        self.signature: inspect.Signature | None = None
        self.training = False
        self.modes: set[bool] = set()
        """The `training` flags of the submodules whose code may read that flag."""
        if module is None:
            return
        self.find, self.training = weakref.ref(module), getattr(module, "training", False)
        readers = (x for x in module.modules() if _may_read_mode(x))
        self.modes = {getattr(x, "training", False) for x in readers}
        public = (
            x
            for x in vars(module).items()
            if x[0][0] != "_" and x[0] not in compat.MODULE_INTERNALS
        )
        self.settings = {name: value for name, value in public if _is_setting(value)}
        for name in ("device", "dtype"):
            if isinstance(getattr(type(module), name, None), property):
                with contextlib.suppress(Exception):  # It may need a parameter, and find none.
                    self.settings[name] = getattr(module, name)
        with contextlib.suppress(AttributeError, TypeError, ValueError):  # TorchScript has none.
            declared = inspect.signature(module.forward).parameters.values()
            self.signature = inspect.Signature(list(map(_make_picklable, declared)))

    def __deepcopy__(self, _: Any) -> Original:
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "find"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, find=type(None))


class _Forward:
    """Libraries read the signature of `forward`, to choose the keywords that they pass."""

    def __get__(self, module: CompiledModule | None, _: type) -> Any:
        if module is None:
            return self
        call: Any = functools.partial(module._call, "forward")
        if module._original.signature is not None:
            call.__signature__ = module._original.signature
        return call


class CompiledModule(nn.Module):
    """Calls compiled code, and takes its attributes and weights from the source module."""

    forward = _Forward()

    def __init__(self, executable: Executable, original: Original) -> None:
        super().__init__()
        self.executable, self.training = executable, original.training
        # The source is kept in a tuple, so that it is not registered as a submodule.
        self._original, self._source = original, (original.find(),)
        self._modes = original.modes
        """The `training` flags that the source's modules would have now."""
        self.register_load_state_dict_pre_hook(CompiledModule._load_weights)  # type: ignore[no-untyped-call]

    def train(self, mode: bool = True) -> Self:
        self._modes = {mode} if self._original.modes else set()
        return super().train(mode)

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name not in self.executable.methods:
            raise InputError(
                f"the model was compiled for {list(self.executable.methods)}, and not for {name}()"
            )
        if self._modes != (modes := self._original.modes):
            mode = "train" if True in modes else "eval"
            advice = (
                f"in {mode} mode; call {mode}() on it"
                if len(modes) == 1
                else "with its modules in both modes"
            )
            raise InputError(f"the model was compiled {advice}")
        return self.executable.methods[name](*args, **kwargs)

    def _get_source(self) -> nn.Module:
        if self._source[0] is None:
            raise InputError("the module's source is gone; use its executable's save() instead")
        return self._source[0]

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._get_source().state_dict(*args, **kwargs)

    def named_parameters(self, *args: Any, **kwargs: Any) -> Any:
        source = self._source[0]
        return iter(()) if source is None else source.named_parameters(*args, **kwargs)

    def _load_weights(self, state: dict[str, Any], prefix: str, *details: Any) -> None:
        """Loads a state dict into both the compiled model and its source.

        Missing and unexpected keys are reported to PyTorch, which decides whether to raise.
        """
        _, _, missing, unexpected, _ = details
        keys, source = [key for key in state if key.startswith(prefix)], self._source[0]
        own = {key.removeprefix(prefix): state.pop(key) for key in keys}
        found: Any = (), ()
        if own:
            rest = {} if source is None else source.state_dict()
            found = self.executable.load_state_dict(rest | own, strict=False)
        if source is not None:
            found = source.load_state_dict(own, strict=False)
        for names, reported in zip(found, (missing, unexpected), strict=True):
            reported.extend(prefix + name for name in names)

    def __getattr__(self, name: str) -> Any:
        with contextlib.suppress(AttributeError):
            return super().__getattr__(name)
        if "_source" in vars(self) and not name.startswith("__"):
            if name in self.executable.methods:
                return functools.partial(self._call, name)
            if (source := self._source[0]) is not None:
                return self._rebind(getattr(source, name))
            if name in self._original.settings:
                return self._original.settings[name]
        raise AttributeError(f"the compiled model has no attribute '{name}'")

    def _rebind(self, value: Any) -> Any:
        """Binds the user's own methods, such as `predict`, so that they call the compiled code."""
        if inspect.ismethod(value) and value.__self__ is self._source[0]:
            code = getattr(value.__func__, "__code__", None)
            is_users = code and not locations.is_installed(code.co_filename)
            # `super()` would refuse an object of another class.
            if code and is_users and "super" not in code.co_names:
                return types.MethodType(value.__func__, self)
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        old = self._original.settings.get(name) if "_source" in vars(self) else None
        if isinstance(old, (int, float, str)) and old != value:
            raise InputError(
                f"'{name}' was fixed at {old!r} when compiling; compile the model again"
            )
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_source": (None,)}

    def __copy__(self) -> CompiledModule:
        twin = CompiledModule.__new__(CompiledModule)
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> CompiledModule:
        twin = memo[id(self)] = CompiledModule.__new__(CompiledModule)
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def extra_repr(self) -> str:
        return repr(self.executable)
