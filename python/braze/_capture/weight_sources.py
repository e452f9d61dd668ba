"""Finds a program's weights in the model that it was captured from.

Front ends name a weight by its attribute, and a wrapper or a hook may give it another key in the
state dict. So tensors are matched by their memory, not by their names.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from braze import _sparse
from braze._program import Weights, WeightSources


def identify(x: Tensor) -> tuple[Any, ...]:
    """Equal for tied weights. The first item is equal for all views of one storage."""
    return (
        x.untyped_storage().data_ptr() or id(x),
        x.storage_offset(),
        x.shape,
        x.stride(),
        x.dtype,
    )


def is_dense(value: Any) -> bool:
    return isinstance(value, Tensor) and value.layout == torch.strided and not value.is_meta


def _keep_dense(named: Mapping[str, Any]) -> dict[str, Tensor]:
    return {name: x for name, x in _sparse.expand(named).items() if is_dense(x)}


def list_tensors(model: torch.nn.Module) -> dict[str, Tensor]:
    """The parameters, the buffers and the other tensor attributes, by their paths."""
    return _keep_dense({
        f"{path}.{name}".lstrip("."): value
        for path, module in model.named_modules(remove_duplicate=False)
        for table in (module._parameters, module._buffers, vars(module))
        for name, value in table.items()
        if isinstance(value, Tensor)
    })  # fmt: skip


def find_sources(model: torch.nn.Module | None, weights: Weights) -> WeightSources:
    if model is None:
        return WeightSources([], list(weights), {})
    names = {identify(x): name for name, x in weights.items()}
    attributes = {path: identify(x) for path, x in list_tensors(model).items()}
    paths = {names[place]: path for path, place in attributes.items() if place in names}

    state = _sparse.expand(model.state_dict(keep_vars=True))
    keys, places = dict.fromkeys(state, ""), set(attributes.values())
    storages, has_derived = set(), False
    for key, tensor in _keep_dense(state).items():
        place = identify(tensor)
        storages.add(place[0])
        if place in names:
            keys[key] = names[place]
        elif key in weights and tensor.dtype == weights[key].dtype and tensor.equal(weights[key]):
            keys[key] = key
        else:
            has_derived |= place not in places

    # A weight that a state dict may change in some other way is neither loadable nor constant.
    if has_derived:
        storages.update(place[0] for place in places)
    loadable = set(keys.values())
    constants = [
        k for k, x in weights.items() if k not in loadable and identify(x)[0] not in storages
    ]
    return WeightSources(list(keys.items()), constants, paths)
