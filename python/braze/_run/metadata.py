"""The user's own data in a saved file, which is JSON text."""

from __future__ import annotations

import json
from typing import Any

from braze import _runtime
from braze._run.containers import find_excess
from braze.errors import ArtifactError, InputError

_MOST_MEBIBYTES = 64
# A large tokenizer has about two million items.
_MOST_ITEMS = 1 << 23


def encode_metadata(model: _runtime.Model, metadata: Any) -> str:
    """The metadata as JSON. None keeps the model's current metadata."""
    if metadata is None:
        return model.metadata
    if excess := find_excess(metadata, most_items=_MOST_ITEMS):
        raise InputError(f"the metadata {excess}")
    pieces, length = [], 0
    try:
        # One long string may be in the metadata many times, so the text is measured as it grows.
        for piece in json.JSONEncoder().iterencode(metadata):
            if (length := length + len(piece)) > _MOST_MEBIBYTES << 20:
                break
            pieces.append(piece)
        else:
            return "".join(pieces)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"metadata must be something that JSON can hold: {error}") from None
    raise InputError(f"the metadata is longer than the limit of {_MOST_MEBIBYTES} MiB")


def decode_metadata(model: _runtime.Model) -> Any:
    """Parses the metadata without the limits on saving, so that every saved file opens."""
    try:
        return json.loads(model.metadata or "null")
    except (ValueError, RecursionError) as error:
        raise ArtifactError(f"the model's metadata cannot be read: {error}") from None
