"""Reads the token ids and the masks that a language model is given."""

from __future__ import annotations

from typing import Any

import numpy as np

from braze import _runtime
from braze._run import conversion
from braze._run.conversion import Array
from braze.errors import InputError


def _read_integers(value: Any, name: str) -> Array:
    try:
        is_tensor = conversion.is_tensor(value)
        array = conversion.fetch_array(value, name) if is_tensor else np.asarray(value)
    except ValueError:
        raise InputError(f"the rows of '{name}' must have one length") from None
    is_whole = array.dtype.kind in "biu" or (
        array.dtype.kind == "f"
        and ("mask" in name or not array.size)
        and np.isin(array, (0, 1)).all()
    )
    if not is_whole:
        raise InputError(f"'{name}' must hold integers, got {conversion.dtype_name(array)}")
    return array.astype(np.int64)


def read_ids(value: Any, name: str) -> Array:
    """A new int64 array of the shape `[sequences, tokens]`, from a tensor or from lists."""
    if value is None:
        raise InputError(f"'{name}' is missing")
    array = _read_integers(value, name)
    if array.ndim != 2 or not array.size:
        raise InputError(
            f"'{name}' must be [sequences, tokens] and not empty, got {list(array.shape)}"
        )
    return array


def list_ids(value: Any, name: str) -> list[int]:
    """Turns None, one id or several ids into a list."""
    return [] if value is None else list(map(int, _read_integers(value, name).flat))


def read_encoder_inputs(model: _runtime.Model, inputs: Any, mask: Any) -> list[Array]:
    """The inputs of the entry point `encode`. Only an encoder of text takes the mask."""
    entry = next((x for x in model.entries if x.name == "encode"), None)
    if entry is None or model.generation is None:
        raise InputError("the model has no encoder")
    if len(entry.inputs) == 1:
        arrays = [conversion.fetch_array(inputs, "inputs")]
    else:
        ids = read_ids(inputs, "input_ids")
        arrays = [ids, np.ones_like(ids) if mask is None else read_ids(mask, "attention_mask")]
    if arrays[0].ndim and len(arrays[0]) > model.generation.batch:
        raise InputError(
            f"got {len(arrays[0])} sequences at once, and the model was compiled with "
            f"batch={model.generation.batch}"
        )
    return arrays
