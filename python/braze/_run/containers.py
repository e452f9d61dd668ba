"""Takes apart the containers in which tensors travel, and puts them together again."""

from __future__ import annotations

import copy
import dataclasses
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from braze import _integrations
from braze._integrations import kv_cache
from braze._run import autograd, loaded_torch, sparse
from braze.errors import InputError

# docs/limits.md states these, and the compiler has the same for a script's containers.
_MOST_DEPTH = 100
_MOST_ITEMS = 1 << 20


class Record(dict[Any, Any]):
    """A dict whose keys are attributes too, which stands in for a model's output class."""

    def __getitem__(self, key: Any) -> Any:
        """Also takes a position or a slice, as Hugging Face's output classes do."""
        is_position = isinstance(key, slice) or (isinstance(key, int) and key not in self)
        return tuple(self.values())[key] if is_position else super().__getitem__(key)

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


Rebuild = Callable[[list[Any]], Any]


class Parts(NamedTuple):
    kind: str
    """`tuple`, `list` or `dict`."""
    keys: list[Any] | None
    children: list[Any]
    rebuild: Rebuild
    """Makes a container like this one around other children."""
    context: str = ""
    """Anything else that must match between two such containers, such as a sparse layout."""


def _by_attributes(value: Any, names: list[str], assign: Any = object.__setattr__) -> Parts:
    def rebuild(children: list[Any]) -> Any:
        twin = copy.copy(value)
        for name, child in zip(names, children, strict=True):
            assign(twin, name, child)
        return twin

    return Parts("dict", names, [getattr(value, name) for name in names], rebuild)


def _split_mapping(value: Mapping[Any, Any]) -> Parts:
    keys, kind = list(value), type(value)

    def rebuild(children: list[Any]) -> Any:
        items = dict(zip(keys, children, strict=True))
        try:
            # Hugging Face's outputs are dataclasses as well.
            return kind(**items) if dataclasses.is_dataclass(kind) else kind(items)  # type: ignore[call-arg]
        except TypeError:
            return Record(items)

    return Parts("dict", keys, list(value.values()), rebuild)


def _split_graph(value: Any) -> Parts:
    value = copy.copy(value)
    _integrations.forget_graph_count(value)
    return _by_attributes(value, sorted(value.keys()), setattr)


def _is_plain_object(value: Any) -> bool:
    return hasattr(value, "__dict__") and not callable(value)


def split(value: Any, *, any_object: bool = False) -> Parts | None:
    """None if `value` is no container. With `any_object`, a plain object's attributes count."""
    kind = type(value)
    if isinstance(value, (tuple, list)):
        fields = getattr(value, "_fields", None)
        rebuild = kind._make if fields else kind
        return Parts(
            "list" if isinstance(value, list) else "tuple",
            list(fields) if fields else None,
            list(value),
            rebuild,
        )
    if isinstance(value, Mapping):
        return _split_mapping(value) if all(isinstance(key, (str, int)) for key in value) else None
    if layout := sparse.find_layout(value):
        parts = sparse.take_apart(value) | {"extent": sparse.make_extent(value)}
        # A COO matrix gives its values detached.
        if autograd.may_differentiate([value]):
            (parts["values"],) = autograd.record_call([value], [], [parts["values"].detach()])
        return Parts("dict", list(parts), [*parts.values()], sparse.assemble, layout)
    if kv_cache.is_cache(value):
        return Parts("list", None, kv_cache.read(value), kv_cache.make, kv_cache.CONTEXT)
    if _integrations.is_graph(value):
        return _split_graph(value)
    if dataclasses.is_dataclass(kind):
        return _by_attributes(value, [field.name for field in dataclasses.fields(value)])
    compat = loaded_torch.find_compat()
    if node := compat and compat.find_pytree_node(kind):
        children, context = node.flatten_fn(value)
        return Parts(
            "tuple", None, list(children), lambda x: node.unflatten_fn(x, context), repr(context)
        )
    if any_object and _is_plain_object(value):
        return _by_attributes(value, [name for name, x in vars(value).items() if holds_tensor(x)])
    return None


def edit(container: Any, items: dict[Any, Any], removed: list[Any]) -> None:
    """Changes a container in place. The keys are those that `split` gives, or positions."""
    has_items = isinstance(container, (Mapping, list, tuple))
    for key in reversed(removed):
        (operator.delitem if has_items else delattr)(container, key)
    for key, value in items.items():
        if isinstance(container, list):
            container[key : key + 1] = [value]
        else:
            (operator.setitem if has_items else setattr)(container, key, value)


def holds_tensor(value: Any) -> bool:
    """Whether a tensor is reachable from `value`, even through cycles or long chains."""
    # The objects are kept, so that no id is used again.
    waiting, seen = [value], {}
    while waiting:
        if id(value := waiting.pop()) in seen or isinstance(value, type):
            continue
        seen[id(value)] = value
        if hasattr(value, "__dlpack__"):
            return True
        if parts := split(value):
            waiting += parts.children
        elif _is_plain_object(value):
            waiting += vars(value).values()
    return False


def find_excess(
    value: Any, *, any_object: bool = False, most_items: int = _MOST_ITEMS
) -> str | None:
    """Describes the limit that `value` exceeds, if any. Call this before any recursive walk."""
    waiting, items = [(value, 0)], 0
    while waiting:
        value, depth = waiting.pop()
        if hasattr(value, "__dlpack__") or not (parts := split(value, any_object=any_object)):
            continue
        if depth == _MOST_DEPTH:
            return f"has containers that are nested deeper than the limit of {_MOST_DEPTH}"
        if (items := items + len(parts.children)) > most_items:
            return f"holds more than the limit of {most_items} items"
        waiting += ((x, depth + 1) for x in parts.children if not isinstance(x, (int, float, str)))
    return None


def expect_inputs_within_limits(*inputs: Any) -> None:
    """Each of `inputs` is a tuple or a mapping of arguments, and counts as a container."""
    if excess := next(filter(None, map(find_excess, inputs)), None):
        raise InputError(f"the input {excess}")
