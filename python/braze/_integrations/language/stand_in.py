"""A model of the source's own class without weights, whose `forward` runs the compiled code.

All of transformers' `generate` then works on it. The cache that it passes around holds only the
tokens so far, and the runtime finds out how many of them its own cache has.
"""

from __future__ import annotations

import copy
import functools
import inspect
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.cache_utils import DynamicCache, DynamicLayer, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput, CausalLMOutputWithPast, Seq2SeqLMOutput

from braze import _runtime
from braze._integrations import kv_cache
from braze._run import conversion
from braze._run.tokens import read_ids
from braze.errors import InputError
from braze.generation import Engine


class _TokenLayer(DynamicLayer):  # type: ignore[no-untyped-call]
    """Its keys are `[sequences, 1, length, 3]`: ids, positions, and whether each is visible."""


def _refuse_others(options: dict[str, Any]) -> None:
    for name, value in options.items():
        if value is not None and value is not False:
            raise InputError(f"a compiled language model cannot honour '{name}'")


def _find_token_layer(cache: Any, batch: int) -> Any:
    """Takes an empty cache over."""
    has_encoder = type(cache) is EncoderDecoderCache
    own = cache.self_attention_cache if has_encoder else cache
    if type(own) is not DynamicCache:
        raise InputError(
            f"a compiled language model keeps its own cache, and no {type(own).__name__}"
        )
    if own.layers and type(own.layers[0]) is _TokenLayer:
        return own.layers[0]
    if own.get_seq_length():
        raise InputError("the cache has another model's keys and values; pass the tokens instead")
    # Some models take each layer of their caches apart for the result.
    for each in (own, cache.cross_attention_cache) if has_encoder else ():
        kv_cache.refill(each, [[torch.zeros(batch, 1, 0, 1)] * 2] * len(each.layers))
    own.layers[: 1 if has_encoder else None] = [_TokenLayer()]  # type: ignore[no-untyped-call]
    return own.layers[0]


class _Encoder(nn.Module):
    def __init__(self, engine: Engine, name: str) -> None:
        super().__init__()
        self._method, self.main_input_name = engine.executable.methods["encode"], name

    def forward(self, inputs: Any = None, attention_mask: Any = None, **options: Any) -> Any:
        inputs = options.pop(self.main_input_name, inputs)
        options.pop("return_dict", None)
        _refuse_others(options)
        if inputs is None:
            raise InputError(f"the encoder needs its {self.main_input_name}")
        given = [inputs.cpu()]
        if len(self._method.inputs) > 1:
            mask = torch.ones_like(inputs) if attention_mask is None else attention_mask
            given = [torch.from_numpy(read_ids(x, "input_ids")) for x in (inputs, mask)]
        return BaseModelOutput(last_hidden_state=self._method(*given)[0])


class _Compiled:
    """Comes before the source's class."""

    main_input_name: str
    braze_engine: Engine
    braze_source: tuple[Any, ...] = ()
    """The last encoder's result and mask, and the runtime's copy of them."""
    device = torch.device("cpu")

    def to(self, *args: Any, **kwargs: Any) -> Any:
        """The compiled code stays on its own device, and takes tensors from any."""
        dtypes = {x for x in (*args, *kwargs.values()) if isinstance(x, torch.dtype)}
        if dtypes - {self.dtype}:  # type: ignore[attr-defined]
            raise InputError("a compiled model cannot change its dtype; compile it again")
        return self

    def load_state_dict(self, state_dict: Any, strict: bool = True) -> Any:
        return self.braze_engine.load_state_dict(state_dict, strict)

    def _has_encoder(self) -> bool:
        return "encode" in self.braze_engine.executable.methods

    def get_encoder(self, *_: Any, **__: Any) -> Any:
        if not self._has_encoder():
            raise InputError("the model has no encoder")
        return _Encoder(self.braze_engine, self.main_input_name)

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        kind = kwargs.get("cache_implementation")
        if kind not in (None, "dynamic"):
            raise InputError(f"a compiled language model keeps its own cache, and no '{kind}' one")
        try:
            with self.braze_engine.changing():
                return super().generate(*args, **kwargs)  # type: ignore[misc]
        finally:
            self.braze_source = ()

    def _take_source(self, options: dict[str, Any]) -> tuple[Any, _runtime.Encoded]:
        inputs, mask = (options.pop(x, None) for x in (self.main_input_name, "attention_mask"))
        result = options.pop("encoder_outputs", None) or self.get_encoder()(inputs, mask)
        hidden, last = result[0], self.braze_source
        if last and last[0] is hidden and last[1] is mask:
            return hidden, last[2]
        arrays = [conversion.fetch_array(hidden, "encoder_outputs")]
        if len(self.braze_engine.executable.methods["attend"].inputs) > 1:
            ones = np.ones(hidden.shape[:2], np.int64)
            arrays.append(ones if mask is None else read_ids(mask, "attention_mask"))
        encoded = _runtime.Encoded(arrays)
        # Outside `generate`, the caller may change a tensor between two calls.
        if self.braze_engine.is_changing:
            self.braze_source = hidden, mask, encoded
        return hidden, encoded

    def run_compiled(self, options: dict[str, Any]) -> Any:
        has_encoder = self._has_encoder()
        hidden, source = self._take_source(options) if has_encoder else (None, None)
        names = ("input_ids", "attention_mask", "position_ids")
        ids, mask, positions = (options.pop("decoder_" * has_encoder + x, None) for x in names)
        cache, older = (options.pop(x, None) for x in ("cache", "past_key_values"))
        cache = older if cache is None else cache
        kept, returns_dict = options.pop("logits_to_keep", 0), options.pop("return_dict", None)
        if options.pop("use_cache", None) is not False and cache is None:
            cache = DynamicCache()
            cache = EncoderDecoderCache(cache, DynamicCache()) if has_encoder else cache
        _refuse_others(options | {"logits_to_keep": None if isinstance(kept, int) else kept})

        new = read_ids(ids, "input_ids")
        batch, count = new.shape
        layer = None if cache is None else _find_token_layer(cache, batch)
        past = layer.get_seq_length() if layer else 0
        tokens = np.ones((batch, past + count, 3), np.int64)
        try:
            if past:
                tokens[:, :past] = layer.keys[:, 0].numpy()  # type: ignore[union-attr]
            tokens[:, past:, 0] = new
            counted = np.arange(past, past + count)
            tokens[:, past:, 1] = counted if positions is None else read_ids(positions, names[2])
            tokens[..., 2] = 1 if mask is None else read_ids(mask, names[1])
        except ValueError:
            raise InputError("the mask, the positions or the cache do not fit the ids") from None
        conversation = _runtime.Conversation(tokens, source)
        logits = self.braze_engine.advance(conversation, min(kept or count, count))
        if layer:
            layer.keys = layer.values = torch.from_numpy(tokens)[:, None]
            layer.is_initialized = True
        fields: Any = {"logits": torch.from_numpy(logits), "cache": cache}
        result: Any = (
            Seq2SeqLMOutput(**fields, encoder_last_hidden_state=hidden)
            if has_encoder
            else CausalLMOutputWithPast(**fields)
        )
        return result.to_tuple() if returns_dict is False else result


@functools.cache
def _derive(kind: Any) -> type:
    names = list(inspect.signature(kind.forward).parameters)[1:]

    # transformers reads the signature, to choose what it passes.
    @functools.wraps(kind.forward)
    def forward(self: _Compiled, *args: Any, **kwargs: Any) -> Any:
        return self.run_compiled(dict(zip(names, args, strict=False)) | kwargs)

    members = {"forward": forward, "__module__": kind.__module__}
    return type(kind.__name__, (_Compiled, kind), members)


def make_stand_in(model: Any) -> Any:
    """It keeps none of the model's tensors alive, and still needs its `braze_engine`."""

    def hollow(x: Tensor) -> Tensor:
        empty = torch.empty_like(x, device="meta")
        return nn.Parameter(empty, requires_grad=False) if isinstance(x, nn.Parameter) else empty

    twin = copy.deepcopy(model, {id(x): hollow(x) for x in (*model.parameters(), *model.buffers())})
    kind: Any = type(model)
    stand_in: Any = object.__new__(_derive(kind))
    # The compiled code has the model's hooks in it.
    hooks = {name: x for name, x in vars(nn.Module()).items() if "hook" in name}
    vars(stand_in).update(vars(twin) | hooks)
    vars(stand_in).pop("forward", None)
    stand_in.generation_config.cache_implementation = None
    return stand_in
