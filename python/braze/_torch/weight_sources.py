"""Finds a program's weights in the model that it was captured from.

Front ends name a weight by its attribute, and a wrapper or a hook may give it another key in the
state dict. So tensors are matched by their memory, not by their names.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from braze._compile.source import Weights, WeightSources
from braze._run import state_dicts
from braze._torch import compat
from braze._torch.effects.reachable import Reachable


def identify(x: Tensor) -> tuple[Any, ...]:
    """A key that is equal for tied weights. Its first item is equal for all views of a storage."""
    return (
        x.untyped_storage().data_ptr() or id(x),
        x.storage_offset(),
        x.shape,
        x.stride(),
        x.dtype,
        x.is_conj(),
        x.is_neg(),
    )


def is_dense(value: Any) -> bool:
    is_strided = isinstance(value, Tensor) and value.layout == torch.strided
    return is_strided and not value.is_meta and not state_dicts.is_wrapper(value)


def _is_packed(value: Any) -> bool:
    """Whether a value is a quantized layer's packed weights, which the program has copied."""
    if type(value) is tuple:
        return any(map(_is_packed, value))
    return isinstance(value, torch.ScriptObject) or getattr(value, "is_quantized", False)


def _keep_dense(named: Mapping[str, Any]) -> dict[str, Tensor]:
    return {name: x for name, x in state_dicts.expand(named).items() if is_dense(x)}


def list_tensors(model: torch.nn.Module) -> dict[str, Tensor]:
    """The parameters, the buffers and the other tensor attributes, by their paths."""
    return _keep_dense({
        f"{path}.{name}".lstrip("."): value
        for path, module in model.named_modules(remove_duplicate=False)
        for table in compat.list_tensor_tables(module)
        for name, value in table.items()
        if isinstance(value, Tensor)
    })  # fmt: skip


def find_paths(model: torch.nn.Module, weights: Weights) -> dict[str, str]:
    """By weight, the path of the attribute that holds it, if one does."""
    paths = {identify(x): path for path, x in list_tensors(model).items()}
    return {name: paths[identify(x)] for name, x in weights.items() if identify(x) in paths}


def gather_modules(callee: Any, weights: Weights) -> torch.nn.Module:
    """A `ModuleList` of the outermost modules that a function reaches and that hold `weights`."""
    reached = Reachable([callee]).modules
    inner = {id(child) for module in reached for child in module.children()}
    return torch.nn.ModuleList(x for x in reached if id(x) not in inner and find_paths(x, weights))


def find_parameters(owner: Any, weights: Weights) -> set[str]:
    """The weights that a module or a function holds as parameters."""
    reached = Reachable([owner])
    held = [x for _, x in reached.tensors.values() if isinstance(x, torch.nn.Parameter)]
    modules = [x for x in (owner, *reached.modules) if isinstance(x, torch.nn.Module)]
    held += [x for module in modules for x in module.parameters(recurse=module is owner)]
    places = {identify(x) for x in held if is_dense(x)}
    return {name for name, x in weights.items() if identify(x) in places}


def find_sources(model: torch.nn.Module | None, weights: Weights) -> WeightSources:
    if model is None:
        return WeightSources([], list(weights), {})
    names: dict[tuple[Any, ...], list[str]] = {}
    for name, tensor in weights.items():
        names.setdefault(identify(tensor), []).append(name)

    state = state_dicts.expand(model.state_dict())
    # TorchScript keeps quantized layers out of its state dict, but the importer gives their weights
    # names that end in `.codes`.
    has_codes = any(name.endswith(".codes") and name not in state for name in weights)
    if any(map(_is_packed, state.values())) or (
        has_codes and isinstance(model, torch.jit.ScriptModule)
    ):
        return WeightSources([(key, "") for key in state], [], {})
    places = set(map(identify, list_tensors(model).values()))
    matches, storages, has_derived = {}, set(), False
    for key, tensor in _keep_dense(state).items():
        place = identify(tensor)
        storages.add(place[0])
        if place in names:
            matches[key] = names[place]
        elif key in weights and tensor.dtype == weights[key].dtype and tensor.equal(weights[key]):
            matches[key] = [key]
        else:
            has_derived |= place not in places and not key.endswith("_extra_state")

    # A weight that a state dict may change in some other way is neither loadable nor constant.
    if has_derived:
        storages.update(place[0] for place in places)
    keys = [(key, name) for key in state for name in matches.get(key, [""])]
    loadable = {name for _, name in keys}
    constants = [
        name
        for name, x in weights.items()
        if name not in loadable and identify(x)[0] not in storages
    ]
    return WeightSources(keys, constants, find_paths(model, weights))
