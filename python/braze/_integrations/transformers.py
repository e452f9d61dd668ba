"""Captures a Hugging Face model so that one program serves a prompt and each later token."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch

from braze._integrations import kv_cache
from braze._run import pytrees
from braze._torch.effects.side_effects import SideEffects
from braze._torch.gpu_tensors import lending
from braze._torch.places import OnHost
from braze.errors import CaptureError


def shape_empty_caches(model: Any, args: Any, kwargs: Any) -> Any:
    """The arguments, with tensors of length 0 in each cache that has never been filled."""
    caches = pytrees.find_caches((args, kwargs))
    if all(map(kv_cache.read, caches.values())):
        return args, kwargs

    leaves: pytrees.Leaves = []
    pytrees.describe((args, kwargs), "", leaves)
    given = [torch.as_tensor(leaf) for _, leaf in leaves]
    on_host = [x.to("cpu", copy=True) for x in given]
    trial, shaped = (pytrees.make_replacer((args, kwargs))(iter(x)) for x in (on_host, given))
    try:
        with lending(model), SideEffects(model), torch.no_grad(), OnHost(on_host, given):
            model(*trial[0], **trial[1])
    except Exception as error:
        raise CaptureError(f"the model fails on the example inputs: {error!r}") from error
    filled = pytrees.find_caches(trial)
    for path, cache in pytrees.find_caches(shaped).items():
        if not kv_cache.read(cache):
            pairs = kv_cache.read(filled[path])
            kv_cache.refill(
                cache, [[x.narrow(kv_cache.LENGTH_AXIS, 0, 0) for x in p] for p in pairs]
            )
    return shaped


def _attend(original: Callable[..., Any], module: Any, *operands: Any, **options: Any) -> Any:
    extras = (options.get(name) for name in ("position_bias", "softcap"))
    if len(operands) != 4 or operands[3] is None or any(each is not None for each in extras):
        return original(module, *operands, **options)
    mixed = torch.nn.functional.scaled_dot_product_attention(
        *operands,
        dropout_p=options.get("dropout", 0.0),
        scale=options.get("scaling"),
        enable_gqa=True,
    )
    return mixed.transpose(1, 2).contiguous(), None


@contextlib.contextmanager
def _registering(registry: Any, name: str, function: Callable[..., Any]) -> Iterator[None]:
    original, registry[name] = registry[name], function
    try:
        yield
    finally:
        del registry[name]
        if registry[name] is not original:
            registry[name] = original


def _get_length(layer: Any) -> Any:
    is_shaped = layer.is_initialized and layer.keys.dim() > 1
    return layer.keys.shape[kv_cache.LENGTH_AXIS] if is_shaped else 0


def _make_mask(original: Callable[..., Any], has_caches: bool, **options: Any) -> Any:
    if options.get("attention_mask") is not None:
        options |= {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    return original(**options | {"allow_is_causal_skip": False} if has_caches else options)


def attending_to_cache() -> contextlib.AbstractContextManager[None]:
    """Within this, one query takes the same path through attention as many."""
    from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS as ATTENTIONS

    return _registering(ATTENTIONS, "sdpa", functools.partial(_attend, ATTENTIONS["sdpa"]))


@contextlib.contextmanager
def without_shortcuts(caches: Collection[Any]) -> Iterator[None]:
    """Turns off the library's special cases for no padding, for one token and for no past.

    They compute the same, and each would double the code. `caches` are Braze's own copies.
    """
    from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS as MASKS

    for layer in (layer for cache in caches for layer in cache.layers):
        layer.get_seq_length = functools.partial(_get_length, layer)
    with (
        _registering(MASKS, "sdpa", functools.partial(_make_mask, MASKS["sdpa"], bool(caches))),
        attending_to_cache() if caches else contextlib.nullcontext(),
    ):
        yield
