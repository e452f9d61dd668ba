"""Keeps a compiled model's copy of the weights up to date."""

from __future__ import annotations

import abc
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from braze import _runtime
from braze._compile.source import Weights
from braze._run.conversion import fetch_array
from braze._torch import compat
from braze._torch.weight_sources import list_tensors
from braze.errors import InputError


def _list_storages(tensors: Iterable[Tensor]) -> list[torch.UntypedStorage]:
    # A tensor that a training step keeps on its device would otherwise be fetched.
    with compat.without_torch_function():
        return [x.untyped_storage() for x in tensors]


def _refer_weakly(tensor: Tensor) -> Callable[[], Tensor | None]:
    """A weak reference to a tensor, which stays valid as long as its storage lives.

    `tensor` may be a front end's short-lived alias of the user's tensor.
    """
    itself, memory = weakref.ref(tensor), weakref.ref(_list_storages([tensor])[0])
    empty, layout = tensor.new_empty(0), (tensor.storage_offset(), tensor.shape, tensor.stride())

    def find() -> Tensor | None:
        found, storage = itself(), memory()
        if found is None and storage is not None:
            return empty.new_empty(0).set_(storage, *layout)
        return found

    return find


class _ModuleTree:
    """Refers weakly to a module and its submodules, which may outlive it."""

    def __init__(self, root: torch.nn.Module) -> None:
        named = root.named_modules(remove_duplicate=False)
        self._modules = [(f"{path}.".lstrip("."), weakref.ref(module)) for path, module in named]

    def list_outermost(self) -> dict[str, torch.nn.Module]:
        """The outermost modules that are still alive, by the prefix of their paths."""
        found: dict[str, torch.nn.Module] = {}
        for prefix, reference in self._modules:
            if not prefix.startswith(tuple(found)) and (module := reference()) is not None:
                found[prefix] = module
                if not prefix:
                    break
        return found

    def collect(self, read: Callable[[Any], Mapping[str, Tensor]]) -> dict[str, Tensor]:
        modules = self.list_outermost().items()
        return {prefix + path: x for prefix, each in modules for path, x in read(each).items()}


class Follower(abc.ABC):
    """Loads the source's weights when they have changed."""

    def __init__(
        self,
        compiled: _runtime.Model,
        module: torch.nn.Module,
        weights: Weights,
        paths: Mapping[str, str],
    ) -> None:
        """`paths` says where in `module` some of the `weights` are."""
        self._compiled, self._lock = compiled, threading.RLock()
        self._tree, self._paths = _ModuleTree(module), paths
        self._weights = {name: _refer_weakly(x) for name, x in weights.items()}
        self._parameters = {path for path, _ in module.named_parameters(remove_duplicate=False)}
        self._keep_alive: object = None

    def _read(self) -> dict[str, Tensor]:
        """The source's weights that still exist. A rebound attribute gives its new tensor."""
        found = {name: find() for name, find in self._weights.items()}
        attributes, alive = self._tree.collect(list_tensors), tuple(self._tree.list_outermost())
        found |= {
            k: attributes.get(path) for k, path in self._paths.items() if path.startswith(alive)
        }
        return {name: x for name, x in found.items() if x is not None}

    def _list_gained(self) -> dict[str, Tensor]:
        parameters = self._tree.collect(lambda module: dict(module.named_parameters()))
        return {path: x for path, x in parameters.items() if path not in self._parameters}

    def _load(self, changed: set[str]) -> None:
        """Loads the source's weights. State is overwritten only if its name is in `changed`."""
        tensors = self._read()
        lost = [path for name, path in self._paths.items() if name not in tensors]
        if strange := [*self._list_gained(), *lost]:
            raise InputError(
                f"the model has gained or lost '{strange[0]}' since it was compiled; compile it "
                "again, or with follow=False to keep the old weights"
            )
        kept = set(self._compiled.state_names) - changed
        self._compiled.load_weights(
            {name: fetch_array(x, name) for name, x in tensors.items() if name not in kept}
        )

    @abc.abstractmethod
    def catch_up(self) -> None:
        """Loads any changes. Call this before each use of the compiled model's weights."""

    @abc.abstractmethod
    def skip_changes(self) -> None:
        """Ignores the source's changes so far, since other weights have been loaded."""


class EditFollower(Follower):
    """Follows any change. It compares values, since an edit through `data` leaves no trace."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._keep_alive = self._tree.list_outermost()
        self.skip_changes()

    def skip_changes(self) -> None:
        self._copies = {name: x.detach().clone() for name, x in self._read().items()}

    def catch_up(self) -> None:
        with self._lock:
            tensors = self._read()
            changed = {k for k, x in self._copies.items() if not _is_same(tensors.get(k), x)}
            if changed or self._list_gained():
                self._load(changed)
                self.skip_changes()


def _is_same(tensor: Tensor | None, copy: Tensor) -> bool:
    if tensor is None or (tensor.dtype, tensor.shape) != (copy.dtype, copy.shape):
        return False
    return tensor.equal(copy) or torch.allclose(tensor, copy, 0, 0, equal_nan=True)


_TRAINING_FOLLOWERS: weakref.WeakSet[TrainingFollower] = weakref.WeakSet()
_REGISTRY_LOCK = threading.Lock()


def note_training(written: Sequence[Tensor]) -> None:
    """Tells every `TrainingFollower` that a compiled training step has written these tensors."""
    with _REGISTRY_LOCK:
        followers = list(_TRAINING_FOLLOWERS)
    if followers:
        memories = _list_storages(written)
        for follower in followers:
            follower.note_training(written, memories)


class TrainingFollower(Follower):
    """Reloads the weights after a compiled training step has changed them."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.skip_changes()
        with _REGISTRY_LOCK:
            _TRAINING_FOLLOWERS.add(self)

    def skip_changes(self) -> None:
        self._noted: list[int] = []
        self._watchers: list[weakref.ref[torch.UntypedStorage]] = []
        self._changed: set[str] = set()
        self._trained: dict[int, Tensor] = {}
        self._keep_alive = None

    def note_training(
        self, written: Sequence[Tensor], memories: Sequence[torch.UntypedStorage]
    ) -> None:
        """`memories` are the storages of the `written` tensors."""
        with self._lock:
            # Successive steps write the same tensors, so only the first step needs checking.
            if (ids := list(map(id, memories))) == self._noted:
                return
            self._noted = ids
            # A new storage may take the id of a freed one.
            self._watchers = [weakref.ref(x, lambda _: ids.clear()) for x in memories]
            by_storage = dict(zip(ids, written, strict=True))
            tensors = self._read() | self._list_gained()
            storages = dict(zip(tensors, _list_storages(tensors.values()), strict=True))
            for name, storage in storages.items():
                if (trained := by_storage.get(id(storage))) is not None:
                    self._changed.add(name)
                    self._trained[id(trained)] = trained
            # Until they are loaded, the new weights must outlive the user's references to them.
            if self._changed:
                self._keep_alive = self._tree.list_outermost(), storages

    def catch_up(self) -> None:
        if not self._changed:
            return
        with self._lock:
            for tensor in self._trained.values():
                tensor.detach()  # Any use fetches it from a training step's device.
            if self._changed:
                self._load(self._changed)
                self.skip_changes()
