"""Reads the settings of the compile cache."""

from __future__ import annotations

import os
import re

from braze.errors import InputError


def find_directory() -> str:
    """The cache's folder, or an empty string if the user has no folder for caches."""
    if given := os.environ.get("BRAZE_CACHE_DIR"):
        return os.path.expanduser(given)
    bases = os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")
    return next((os.path.join(base, "braze") for base in bases if os.path.isabs(base)), "")


def find_size() -> int:
    given = os.environ.get("BRAZE_CACHE_SIZE") or "1G"
    if not (size := re.fullmatch(r"([0-9]{1,15})([KMG]?)", given.strip().upper())):
        raise InputError(f"BRAZE_CACHE_SIZE must be a size such as 500M or 2G, got {given!r}")
    return min(int(size[1]) << 10 * ("", "K", "M", "G").index(size[2]), 2**63)
