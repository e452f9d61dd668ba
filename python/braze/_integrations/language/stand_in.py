"""A model of the source's own class without weights, whose `forward` runs the compiled code.

All of transformers' `generate` then works on it. The cache that it passes around holds only the
tokens so far, and the runtime finds out how many of them its own cache has.
"""

from __future__ import annotations

import copy
import functools
import inspect
import json
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from transformers.cache_utils import DynamicCache, DynamicLayer, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput, CausalLMOutputWithPast, Seq2SeqLMOutput

from braze import _runtime
from braze._integrations import kv_cache
from braze._run import conversion
from braze._run.tokens import list_ids, read_encoder_inputs, read_ids
from braze.errors import InputError
from braze.generation import Engine


class _TokenLayer(DynamicLayer):  # type: ignore[no-untyped-call]
    """Its keys are `[sequences, 1, length, 3]`: ids, positions, and whether each is visible."""


def _refuse_others(options: dict[str, Any]) -> None:
    for name, value in options.items():
        if value is not None and not (value is False and name.startswith("output_")):
            raise InputError(f"a compiled language model cannot honour '{name}'")


def _find_token_layer(cache: Any, batch: int) -> Any:
    """The layer of `cache` that holds the tokens. An empty cache is given one."""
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


def describe_generation(
    model: Any, context: int, batch: int, vocabulary: int
) -> _runtime.Generation:
    """The model's limits, and the default settings for the runtime's own generation loop."""
    own = json.loads(model.generation_config.to_json_string())
    known = vars(transformers.GenerationConfig())  # type: ignore[no-untyped-call]
    settings = {name: x for name, x in own.items() if name in known and name[0] != "_"}
    for name in ("transformers_version", "cache_implementation"):
        settings.pop(name, None)
    # A `generate` of the model's own starts the decoder in a way that is not saved.
    owners = [x for x in type(model).__mro__ if "generate" in vars(x) and x is not _Compiled]
    if len(owners) > 1:
        settings |= {"decoder_start_token_id": None, "bos_token_id": None}
    stops = list_ids(settings.get("eos_token_id"), "eos_token_id")
    return _runtime.Generation(context, batch, vocabulary, stops, json.dumps(settings))


class _Encoder(nn.Module):
    def __init__(self, engine: Engine, name: str) -> None:
        super().__init__()
        self._executable, self.main_input_name = engine.executable, name

    def forward(self, inputs: Any = None, attention_mask: Any = None, **options: Any) -> Any:
        inputs = options.pop(self.main_input_name, inputs)
        options.pop("return_dict", None)
        _refuse_others(options)
        arrays = read_encoder_inputs(self._executable._model, inputs, attention_mask)
        hidden = self._executable.methods["encode"](*map(conversion.to_torch, arrays))[0]
        return BaseModelOutput(last_hidden_state=hidden)


class _Compiled:
    """A mixin that precedes the source model's class, and redirects it to the compiled code."""

    main_input_name: str
    braze_engine: Engine
    braze_source: tuple[Any, ...] = ()
    """The last encoder's result and mask, and the runtime's copy of them."""
    braze_counts_from_zero: bool
    """Whether the positions that the model takes by default are 0, 1, 2, ..."""
    device = torch.device("cpu")

    def to(self, *args: Any, **kwargs: Any) -> Any:
        """The compiled code stays on its own device, and takes tensors from any."""
        dtypes = {x for x in (*args, *kwargs.values()) if isinstance(x, torch.dtype)}
        if dtypes - {self.dtype}:  # type: ignore[attr-defined]
            raise InputError("a compiled model cannot change its dtype; compile it again")
        return self

    cpu = cuda = to
    half = functools.partialmethod(to, torch.float16)
    bfloat16 = functools.partialmethod(to, torch.bfloat16)
    float = functools.partialmethod(to, torch.float32)
    double = functools.partialmethod(to, torch.float64)

    def describe_generation(self) -> _runtime.Generation:
        limits = self.braze_engine.limits
        return describe_generation(self, limits.context, limits.batch, limits.vocabulary)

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

        if positions is None and not self.braze_counts_from_zero:
            raise InputError(f"the model counts positions in its own way; pass {names[2]}")
        is_bare = positions is not None and mask is None and cache is None
        if is_bare and (np.diff(read_ids(positions, names[2])) != 1).any():
            raise InputError("a compiled language model cannot take packed sequences")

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


def make_stand_in(model: Any, *, counts_from_zero: bool) -> Any:
    """A weightless copy of `model`. The caller must still set its `braze_engine`."""

    def hollow(x: Tensor) -> Tensor:
        empty = torch.empty_like(x, device="meta")
        return nn.Parameter(empty, requires_grad=False) if isinstance(x, nn.Parameter) else empty

    twin = copy.deepcopy(model, {id(x): hollow(x) for x in (*model.parameters(), *model.buffers())})
    kind: Any = type(model)
    stand_in: Any = object.__new__(_derive(kind))
    # The model's hooks are compiled in, so they must not run again.
    hooks = {name: x for name, x in vars(nn.Module()).items() if "hook" in name}
    vars(stand_in).update(vars(twin) | hooks)
    vars(stand_in).pop("forward", None)
    stand_in.generation_config.cache_implementation = None
    stand_in.braze_counts_from_zero = counts_from_zero
    return stand_in
