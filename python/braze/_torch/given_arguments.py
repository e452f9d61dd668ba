"""Describes a model's result together with what it has done to its arguments' containers."""

from __future__ import annotations

from typing import Any

from braze._integrations import kv_cache
from braze._run import pytrees
from braze._run.containers import Rebuild, split


def _read_items(container: Any) -> dict[Any, Any]:
    parts = split(container)
    if parts is None:
        raise TypeError("it gives a dict among its arguments a key that is no string or integer")
    return dict(zip(parts.keys or range(len(parts.children)), parts.children, strict=True))


class GivenArguments:
    """Notes the contents of the arguments' containers, so it must be made before the model runs.

    Each call of the compiled model repeats the model's edits on the caller's containers.
    """

    def __init__(self, named: dict[str, Any]) -> None:
        self._containers = pytrees.find_containers(named)
        self.caches = {path: x for path, x in self._containers.items() if kv_cache.is_cache(x)}
        self._items = {
            path: _read_items(x)
            for path, x in self._containers.items()
            if path and not isinstance(x, tuple) and not kv_cache.is_cache(x)
        }

    def _list_edits(self, result: Any) -> list[tuple[str, dict[Any, Any], list[Any]]]:
        """The path of each container that has changed, its new items, and the keys it has lost."""
        returned, edits = set(map(id, pytrees.find_containers(result).values())), []
        for path, old in self._items.items():
            container = self._containers[path]
            new = _read_items(container)
            # Keys added to a dict that is also returned are not written back. The caller finds them
            # in the result, and can pass the same dict again.
            skips_added = id(container) in returned and not isinstance(container, list)
            changed = {
                k: x for k, x in new.items() if (x is not old[k] if k in old else not skips_added)
            }
            if (removed := [key for key in old if key not in new]) or changed:
                edits.append((path, changed, removed))
        return edits

    def describe_result(
        self, result: Any, leaves: pytrees.Leaves, rebuilds: list[Rebuild]
    ) -> pytrees.Structure:
        """Like `pytrees.describe_result`, but appends the KV caches and the containers' edits."""
        updated = {id(cache): path for path, cache in self.caches.items()}
        structure = pytrees.describe_result(result, "result", leaves, rebuilds, updated)
        others = [
            pytrees.describe(self.caches[path], path, leaves, rebuilds, updated)
            for path in list(updated.values())
        ]
        others += (
            pytrees.describe_result(changed, path, leaves, rebuilds)
            | {"edits": path, "removes": removed}
            for path, changed, removed in self._list_edits(result)
        )
        if not others:
            return structure
        rebuilds.insert(0, tuple)
        return {"tuple": [structure, *others], "first": True}
