"""`generate` by the runtime's own loop, which needs neither PyTorch nor transformers."""

from __future__ import annotations

import json
import numbers
import secrets
import sys
from typing import Any

import numpy as np

from braze import _runtime
from braze._run import conversion, random_state
from braze._run.conversion import Array
from braze._run.tokens import list_ids, read_encoder_inputs, read_ids
from braze.errors import InputError

# As in transformers.
_DEFAULTS = {"temperature": 1.0, "top_k": 50, "top_p": 1.0, "repetition_penalty": 1.0}
_NEW_TOKENS = 20
# The values, beside None, at which the other settings do nothing.
_OFF = {
    **dict.fromkeys(("num_beams", "num_beam_groups", "num_return_sequences"), 1),
    **dict.fromkeys(("typical_p", "encoder_repetition_penalty", "guidance_scale"), 1),
    **dict.fromkeys(("min_length", "min_new_tokens", "min_p", "epsilon_cutoff", "eta_cutoff"), 0),
    **dict.fromkeys(("no_repeat_ngram_size", "encoder_no_repeat_ngram_size"), 0),
    **dict.fromkeys(("output_attentions", "output_hidden_states", "output_scores"), False),
    **dict.fromkeys(("output_logits", "return_dict_in_generate", "remove_invalid_values"), False),
}
# These have no effect on the tokens of a search without beams.
_HARMLESS = ("use_cache", "length_penalty", "early_stopping", "diversity_penalty")


def _take_number(options: dict[str, Any], name: str, kind: type) -> Any:
    value = options.pop(name, None)
    if value is not None and not isinstance(value, kind):
        wanted = "an integer" if kind is numbers.Integral else "a number"
        raise InputError(f"{name} must be {wanted}, got {value!r}")
    return value


def _take_sampling(options: dict[str, Any]) -> _runtime.Sampling:
    temperature, top_p, penalty = (
        _take_number(options, x, numbers.Real)
        for x in ("temperature", "top_p", "repetition_penalty")
    )
    top_k, seed = (_take_number(options, x, numbers.Integral) for x in ("top_k", "seed"))
    if not options.pop("do_sample", False):
        temperature = 0
    elif temperature == 0:
        raise InputError("the temperature must be positive; for the likeliest token, do not sample")
    if seed is None:
        has_generator = temperature != 0 and sys.modules.get("torch")
        seed = random_state.draw_state() if has_generator else secrets.randbits(64)
    names = ("suppress_tokens", "begin_suppress_tokens")
    suppressed, at_first = (list_ids(options.pop(x, None), x) for x in names)
    temperature, top_p, penalty = (1.0 if x is None else x for x in (temperature, top_p, penalty))
    return _runtime.Sampling(
        temperature, top_k or 0, top_p, penalty, int(seed) % 2**64, suppressed, at_first
    )


def _take_length(options: dict[str, Any], prompt: int) -> int:
    new, whole = (
        _take_number(options, x, numbers.Integral) for x in ("max_new_tokens", "max_length")
    )
    count = new if new is not None else _NEW_TOKENS if whole is None else whole - prompt
    return max(min(int(count), sys.maxsize), 0)


def _refuse_others(options: dict[str, Any], given: dict[str, Any]) -> None:
    for name, value in options.items():
        is_off = isinstance(value, numbers.Real) and value == _OFF.get(name)
        if value is None or is_off or name in _HARMLESS:
            continue
        advice = "" if name in given else f", which the model's settings have; pass {name}=None"
        raise InputError(
            f"a loaded model generates without transformers, and cannot honour '{name}'{advice}"
        )


def _find_mask(ids: Array, given: Any, padding: int | None, stops: list[int]) -> Array:
    if given is None:
        is_padded = padding is not None and padding not in stops
        return np.asarray(ids != padding if is_padded else np.ones_like(ids), np.int64)
    if (mask := read_ids(given, "attention_mask")).shape != ids.shape:
        raise InputError(
            f"the mask has the shape {list(mask.shape)}, and the ids {list(ids.shape)}"
        )
    return mask


def _start_decoder(prompt: Any, start: list[int], batch: int) -> Array:
    if prompt is None and not start:
        raise InputError(
            "pass decoder_input_ids, since the file does not say how the model's decoder starts"
        )
    ids = read_ids([start] * batch if prompt is None else prompt, "decoder_input_ids")
    lacks_start = start and (ids[:, 0] != start[0]).all()
    return np.insert(ids, 0, start[0], axis=1) if lacks_start else ids


def generate(
    native: _runtime.Generator, model: _runtime.Model, inputs: Any, given: dict[str, Any]
) -> Any:
    assert model.generation
    options = _DEFAULTS | json.loads(model.generation.settings) | given
    if "max_length" in given and "max_new_tokens" not in given:
        options.pop("max_new_tokens", None)
    for name in ("input_ids", "input_features", "pixel_values"):
        inputs = options.pop(name, None) if inputs is None else inputs
    stops, padding, first, start = (
        list_ids(options.pop(x, None), x)
        for x in ("eos_token_id", "pad_token_id", "bos_token_id", "decoder_start_token_id")
    )
    pad, mask = next(iter(padding), None), options.pop("attention_mask", None)
    source = []
    if any(x.name == "encode" for x in model.entries):
        source, prompt = (
            read_encoder_inputs(model, inputs, mask),
            options.pop("decoder_input_ids", None),
        )
        ids = _start_decoder(prompt, (start or first)[:1], len(source[0]))
        mask = np.ones_like(ids)
    else:
        ids = read_ids(inputs, "input_ids")
        mask = _find_mask(ids, mask, pad, stops)
    sampling, count = _take_sampling(options), _take_length(options, ids.shape[1])
    streamer = options.pop("streamer", None)
    _refuse_others(options, given)

    if source:
        native.encode(source)
    if streamer is not None:
        streamer.put(ids)
    tokens = np.stack([ids, (mask.cumsum(1) - 1) * mask, mask], -1)
    listener = None if streamer is None else lambda chosen: streamer.put(np.array(chosen))
    sequences = native.generate(tokens, sampling, count, stops, pad, listener)
    if streamer is not None:
        streamer.end()
    return conversion.converter_like([inputs])(np.array(sequences, np.int64))
