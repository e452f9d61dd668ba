"""The state from which a compiled model draws its random numbers."""

from __future__ import annotations

import hashlib
import sys

from braze.errors import InputError

STATE_NAME = "braze.random_state"


def make_state(seed: int) -> int:
    """The state is a counter, so a hash keeps neighbouring seeds from sharing their streams."""
    if type(seed) is not int:
        raise InputError(f"a seed must be an integer or None, got {seed!r}")
    digest = hashlib.sha256(str(seed).encode()).digest()
    return int.from_bytes(digest[:8], "little", signed=True)


def draw_state() -> int:
    """Draws a state from PyTorch's generator, so that `torch.manual_seed` governs it."""
    return int(sys.modules["torch"].randint(-(2**63), 2**63 - 1, ()))
