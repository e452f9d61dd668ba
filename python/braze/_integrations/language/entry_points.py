"""Wraps a language model's own code in the entry points that the runtime's generator calls."""

from __future__ import annotations

import contextlib
import inspect
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.export import Dim
from transformers.cache_utils import (
    DummyLayer,
    DynamicCache,
    DynamicLayer,
    DynamicSlidingWindowLayer,
    EncoderDecoderCache,
)

from braze._integrations import kv_cache
from braze._integrations.transformers import attending_to_cache
from braze._torch.effects.side_effects import SideEffects
from braze._torch.effects.slots import replacing
from braze.errors import CaptureError

_AXIS = kv_cache.LENGTH_AXIS
_KEPT_LAYERS: tuple[type, ...] = DynamicLayer, DynamicSlidingWindowLayer
_PROBED_TOKENS = 3
# The context length of a model that states no limit, such as one with relative positions.
_ENDLESS = 1 << 20
# The example's number of past tokens, from which a GPU chooses how to split the keys among blocks.
_TYPICAL_PAST = 2047


class _Layout(NamedTuple):
    """The shapes of the keys and the values in one layer of a KV cache."""

    heads: tuple[int, int]
    widths: tuple[int, int]
    window: int | None

    def make(self, batch: int, length: int, dtype: torch.dtype) -> list[Tensor]:
        pairs = zip(self.heads, self.widths, strict=True)
        return [torch.zeros(batch, heads, length, width, dtype=dtype) for heads, width in pairs]


class _Layer(DynamicLayer):  # type: ignore[no-untyped-call]
    """A KV cache layer in preallocated tensors, which shows the model only the tokens in use."""

    def __init__(self, keys: Tensor, values: Tensor, length: Any, window: int | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.keys, self.values, self.is_initialized = keys, values, True
        self.is_sliding, self.sliding_window = window is not None, window
        self._stores, self._length = (keys, values), length

    def _find_first(self) -> Any:
        """The oldest token that the next one attends to."""
        window = self.sliding_window
        return 0 if window is None else self._length - torch.sym_min(self._length, window - 1)

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> Any:
        first, count = self._find_first(), key_states.shape[_AXIS]
        for store, states in zip(self._stores, (key_states, value_states), strict=True):
            store.narrow(_AXIS, self._length, count).copy_(states)
        self._length = self._length + count
        seen = (x.narrow(_AXIS, first, self._length - first) for x in self._stores)
        self.keys, self.values = (x.to(key_states.dtype) for x in seen)
        return self.keys, self.values

    def get_seq_length(self) -> Any:
        return self._length

    def get_mask_sizes(self, query_length: int) -> tuple[Any, Any]:
        first = self._find_first()
        return self._length + query_length - first, first


def _read_layouts(cache: Any, length: int | None) -> list[_Layout | None]:
    """The layout of each layer of the cache, or None for a layer that the model leaves empty."""
    if type(cache) is not DynamicCache:
        kind = f"its state in a {type(cache).__name__}" if cache is not None else "no cache"
        raise CaptureError(f"the model keeps {kind}, and Braze keeps only a DynamicCache")
    layouts: list[_Layout | None] = []
    layer: Any
    for layer in cache.layers:
        name = type(layer).__name__
        if type(layer) is DummyLayer:
            layouts.append(None)
            continue
        if type(layer) not in _KEPT_LAYERS:
            raise CaptureError(
                f"the model's cache has a {name}, and Braze keeps only the keys and values of "
                "full and of sliding-window attention"
            )
        if not layer.is_initialized:
            layouts.append(None)
            continue
        shapes = layer.keys.shape, layer.values.shape
        has_length = length in (None, layer.get_seq_length())
        if not has_length or any(len(x) != 4 or x[0] != 1 for x in shapes):
            raise CaptureError(f"the model's {name} does not have one key and value for each token")
        _, heads, _, widths = zip(*shapes, strict=True)
        layouts.append(_Layout(heads, widths, getattr(layer, "sliding_window", None)))
    return layouts


def _make_cache(layouts: list[_Layout | None], tensors: Iterator[Tensor], length: Any) -> Any:
    cache: Any = DynamicCache()
    cache.layers[:] = [
        _Layer(next(tensors), next(tensors), length, x.window) if x else DummyLayer()  # type: ignore[no-untyped-call]
        for x in layouts
    ]
    return cache


@contextlib.contextmanager
def _listing_lookups(model: Any) -> Iterator[list[Any]]:
    """The rows that the model's embeddings are asked for, which shows how it counts positions."""
    found: list[Any] = []

    def note(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        found.extend(x.flatten().tolist() for x in inputs)

    with contextlib.ExitStack() as hooks:
        for module in model.modules():
            if type(module) is nn.Embedding:
                hooks.enter_context(module.register_forward_pre_hook(note))
        yield found


def _list_changing_rotations(model: Any) -> list[tuple[Any, int]]:
    """The modules whose rotary frequencies change past some length, with that length."""
    found = []
    for module in model.modules():
        kinds = getattr(module, "rope_type", None)
        for layer_type, kind in kinds.items() if isinstance(kinds, dict) else [(None, kinds)]:
            if kind == "longrope":
                settings = module.config.rope_parameters
                own = settings[layer_type] if layer_type else settings
                found.append((module, own["original_max_position_embeddings"]))
            elif isinstance(kind, str) and "dynamic" in kind:
                found.append((module, module.original_max_seq_len))
    return found


def choose_context(model: Any, given: int | None) -> int:
    config = model.config.get_text_config(decoder=True)
    limits = (getattr(config, x, None) for x in ("max_target_positions", "max_position_embeddings"))
    own = next((x for x in limits if x and x > 0), _ENDLESS)
    steady = min((length for _, length in _list_changing_rotations(model)), default=math.inf)
    if given is not None and given > steady:
        raise CaptureError(
            f"past {steady} tokens the model's rotary scaling changes the keys of earlier ones, so "
            f"no cache can keep them; pass context={steady} or less"
        )
    return int(min(own, steady)) if given is None else given


def make_encoder_inputs(model: Any, batch: int) -> list[Tensor]:
    """Example inputs for the encoder. Except for text, the model takes only these sizes."""
    name, encoder = model.main_input_name, model.get_encoder()
    config = getattr(encoder, "config", model.config)
    generator = torch.Generator().manual_seed(0)
    if name == "input_ids":
        ids = torch.randint(config.vocab_size, (batch, 7), generator=generator)
        return [ids, torch.ones_like(ids)]
    if name == "input_features" and hasattr(config, "num_mel_bins"):
        strides = (x.stride[0] for x in encoder.children() if isinstance(x, nn.Conv1d))
        shape = [config.num_mel_bins, config.max_source_positions * math.prod(strides)]
    elif name == "pixel_values" and hasattr(config, "image_size"):
        side = config.image_size
        shape = [getattr(config, "num_channels", 3), *([side] * 2 if type(side) is int else side)]
    else:
        raise CaptureError(f"the model's configuration does not give the shape of its {name}")
    return [torch.randn(batch, *shape, generator=generator).to(model.dtype)]


class EntryPoints(nn.Module):
    """A language model's entry points, whose inputs and results docs/file-format.md specifies."""

    def __init__(self, model: Any, cache_dtype: torch.dtype | None) -> None:
        super().__init__()
        self.model, self.training = model, False
        self.has_encoder: bool = model.config.is_encoder_decoder
        self._names = set(inspect.signature(model.forward).parameters)
        self._cross: list[_Layout | None] = []
        self._source: list[Tensor] = []
        try:
            with SideEffects(model, written=()), torch.no_grad():
                cache, self.vocabulary = self._probe()
        except CaptureError:
            raise
        except Exception as error:
            raise CaptureError(f"the model fails on a few tokens: {error!r}") from error
        if type(cache) is EncoderDecoderCache and self.has_encoder:
            self._cross = _read_layouts(cache.cross_attention_cache, None)
            cache = cache.self_attention_cache
        self._layouts = _read_layouts(cache, _PROBED_TOKENS)
        dtypes = [x.keys.dtype for x, y in zip(cache.layers, self._layouts, strict=True) if y]
        if not dtypes:
            raise CaptureError("the model leaves its cache empty")
        self._dtype: torch.dtype = dtypes[0]
        self._stored = cache_dtype or self._dtype

    def _probe(self) -> tuple[Any, int]:
        if self.has_encoder:
            inputs = make_encoder_inputs(self.model, 1)
            encoded = self._run_encoder(*inputs)
            self._source, self._result_type = [encoded[0], *inputs[1:]], type(encoded)
        ids, lookups = torch.zeros(1, _PROBED_TOKENS, dtype=torch.long), []
        for positions in (None, torch.arange(_PROBED_TOKENS)[None]):
            with _listing_lookups(self.model) as found:
                result = self.call_model(ids, self._source, use_cache=True, position_ids=positions)
            lookups.append(found)
        self.counts_from_zero = lookups[0] == lookups[1]
        return result.get("cache"), result.logits.shape[-1]

    def call_model(self, ids: Tensor, source: list[Tensor], **options: Any) -> Any:
        """`attention_mask` and `position_ids` are the decoder's."""
        prefix = "decoder_" if self.has_encoder else ""
        given = {f"{prefix}input_ids": ids}
        for name in ("attention_mask", "position_ids"):
            if (value := options.pop(name, None)) is not None and prefix + name in self._names:
                given[prefix + name] = value
        if source:
            options["encoder_outputs"] = self._result_type(last_hidden_state=source[0])
            given |= dict(zip(["attention_mask"], source[1:], strict=False))
        quiet = {"output_attentions": False, "output_hidden_states": False, "return_dict": True}
        return self.model(**given, **options, **quiet)

    def forward(
        self,
        ids: Tensor,
        positions: Tensor,
        visible: Tensor,
        earlier: Tensor,
        kept: Tensor,
        attended: list[Tensor],
        caches: list[Tensor],
    ) -> Tensor:
        cache = _make_cache(self._layouts, iter(caches), earlier.shape[1])
        source, crossed = attended[: len(self._source)], attended[len(self._source) :]
        if self.has_encoder:
            cache = EncoderDecoderCache(cache, DynamicCache())
            widened = (x.to(self._dtype) for x in crossed)
            cache.cross_attention_cache = _make_cache(self._cross, widened, source[0].shape[1])
            cache.is_updated = dict.fromkeys(range(len(self._cross)), True)
        chooses = "logits_to_keep" in self._names
        with attending_to_cache():
            logits: Tensor = self.call_model(
                ids,
                source,
                attention_mask=torch.cat([earlier, visible], 1),
                position_ids=positions,
                cache=cache,
                use_cache=True,
                **({"logits_to_keep": kept} if chooses else {}),
            ).logits
        return (logits if chooses else logits[:, kept]).float()

    step = forward

    def move(self, old: Tensor, order: Tensor, extent: Tensor, new: Tensor) -> None:
        length = extent.shape[0]
        new.narrow(_AXIS, 0, length).copy_(old.narrow(_AXIS, 0, length).index_select(0, order))

    def encode(self, inputs: Tensor, attention_mask: Tensor | None = None) -> list[Tensor]:
        hidden = self._run_encoder(inputs, attention_mask)[0]
        return [hidden] if attention_mask is None else [hidden, attention_mask]

    def _run_encoder(self, inputs: Tensor, mask: Tensor | None = None) -> Any:
        masks = {} if mask is None else {"attention_mask": mask}
        return self.model.get_encoder()(**{self.model.main_input_name: inputs}, **masks)

    def attend(self, *source: Tensor) -> list[Tensor]:
        """Returns `source` and the cross-attention keys and values, from one decoder step."""
        ids = torch.zeros(source[0].shape[0], 1, dtype=torch.long)
        cache = self.call_model(ids, list(source), use_cache=True).cache.cross_attention_cache
        pairs = ((x.keys, x.values) for x in cache.layers if x.is_initialized)
        return [*source, *(x.to(self._stored) for pair in pairs for x in pair)]

    @contextlib.contextmanager
    def with_steady_rotations(self) -> Iterator[None]:
        """Freezes rotary frequencies, which never change within `choose_context`'s limit."""
        with contextlib.ExitStack() as stack:
            for module, _ in _list_changing_rotations(self.model):
                kinds = module.rope_type
                plain = dict.fromkeys(kinds, "default") if isinstance(kinds, dict) else "default"
                stack.enter_context(replacing(vars(module), {"rope_type": plain}))
            yield

    def make_examples(
        self, context: int, batch: int, *, has_step: bool
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The options `methods` and `dynamic_shapes` of `braze.compile`."""
        rows, most = min(batch, 2), max(context, 2)
        batches = {0: Dim("batch", min=1, max=batch)} if batch > 1 else {}

        def make(layouts: list[_Layout | None], length: int) -> list[Tensor]:
            return [y for x in layouts if x for y in x.make(rows, length, self._stored)]

        source = [x.repeat_interleave(rows, 0) for x in self._source]
        crossed = make(self._cross, source[0].shape[1]) if source else []
        of_source = of_crossed = batches
        if len(source) > 1:
            of_source, of_crossed = (batches | {x: Dim("source", min=1)} for x in (1, _AXIS))
        of_attended = [of_source] * len(source) + [of_crossed] * len(crossed)

        def list_tokens(count: int, past: int) -> list[tuple[Any, Any]]:
            tokens = batches | ({1: Dim("tokens", min=1, max=most)} if count > 1 else {})
            caches = make(self._layouts, past + count + 3)
            return [
                (torch.zeros(rows, count, dtype=torch.long), tokens),
                (torch.arange(past, past + count).repeat(rows, 1), tokens),
                (torch.ones(rows, count, dtype=torch.bool), tokens),
                (torch.ones(rows, past, dtype=torch.bool), batches | {1: Dim("past", max=most)}),
                (torch.arange(min(count, 2)), {0: "kept"} if count > 1 else {}),
                (source + crossed, of_attended),
                (caches, [batches | {_AXIS: "capacity"}] * len(caches)),
            ]

        calls = {"forward": list_tokens(min(most, 3), min(max(most - 3, 0), 2))}
        if has_step:
            calls["step"] = list_tokens(1, min(most - 1, _TYPICAL_PAST))
        old, new = (torch.zeros(x, 3, x + 2, 5, dtype=self._stored) for x in (2, 6))
        calls["move"] = [
            (old, ["rows", "heads", "room", "width"]),
            (torch.zeros(6, dtype=torch.long), ["sequences"]),
            (torch.zeros(3, dtype=torch.bool), ["length"]),
            (new, ["sequences", "heads", "capacity", "width"]),
        ]
        if self.has_encoder:
            calls["encode"] = [(x, of_source) for x in make_encoder_inputs(self.model, rows)]
            calls["attend"] = [(x, of_source) for x in source]
        examples = {name: tuple(x for x, _ in pairs) for name, pairs in calls.items()}
        return examples, {name: tuple(x for _, x in pairs) for name, pairs in calls.items()}

    def count_caches(self) -> int:
        """The number of KV cache tensors, which are the last inputs of `forward`."""
        return 2 * sum(x is not None for x in self._layouts)
