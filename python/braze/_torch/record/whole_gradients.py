"""Gives autograd one node for an operator whose gradient PyTorch cannot record.

PyTorch would unroll a recurrent layer or a packed sequence, keeps its own kernel's tables for an
embedding bag, and may store attention's scores. Braze has a rule for the whole gradient of each.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from braze._torch import compat
from braze._torch.builder import bind_operator
from braze._torch.record.exploration import Restart
from braze._torch.record.recorder import Recorder

if TYPE_CHECKING:
    from braze._torch.record.model_recorder import ModelRecorder

aten = compat.aten
_MAX_MODE = 2

Tensors = Sequence[Any]
Run = Callable[..., tuple[Tensors, Tensors]]
"""Takes the operands, and gives the results and the tensors to save."""
Differentiate = Callable[[Tensors, Tensors], Tensors]
"""Takes the saved tensors and the results' gradients, and gives those of the operands."""


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, run: Run, differentiate: Differentiate, *operands: Any) -> Any:
        results, saved = run(*operands)
        context.save_for_backward(*saved)
        context.differentiate = differentiate
        return tuple(results)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        return None, None, *context.differentiate(context.saved_tensors, gradients)


def _apply(
    recorder: Recorder, what: str, run: Run, differentiate: Differentiate, *operands: Any
) -> Any:
    def differentiate_once(saved: Tensors, gradients: Tensors) -> Tensors:
        if torch.is_grad_enabled():
            recorder.refuse(f"it asks for a second derivative of {what}, with create_graph=True")
        return differentiate(saved, gradients)

    if compat.is_transforming():
        recorder.refuse(f"it has {what} under torch.func or forward-mode differentiation")
    return _Node.apply(run, differentiate_once, *operands)


def _bind(op: Any, args: Any, kwargs: Any) -> SimpleNamespace:
    schema = compat.find_schema(op)
    names = (each.name for each in schema.arguments)
    operands = bind_operator(schema, args, kwargs).operands
    return SimpleNamespace(**dict(zip(names, operands, strict=True)))


def _run_layer(
    recorder: Recorder, name: str, call: SimpleNamespace, x: Tensor, first: Tensors, own: Tensors
) -> Any:
    """One layer of the network that `call` names, from its first states and its own parameters."""
    sizes = getattr(call, "batch_sizes", None)

    def split(operands: Tensors) -> tuple[Any, list[Any], list[Any]]:
        return operands[0], list(operands[1 : 1 + len(first)]), list(operands[1 + len(first) :])

    def run(*operands: Tensor) -> Any:
        x, states, weights = split(operands)
        state = states if name == "lstm" else states[0]
        rest = state, weights, call.has_biases, 1, 0.0, False, call.bidirectional
        if sizes is None:
            eager: Any = getattr(aten, name).input, (x, *rest, False)
        else:
            eager = getattr(aten, name).data, (x, sizes, *rest)
        layer = name, x, sizes, states, weights, call.has_biases
        outputs, *others = recorder.record_rule("_recurrent_layer", *layer, eager=eager)
        last, tape = others[: len(first)], others[len(first) :]
        # The model may write to what it is given.
        return [recorder.call(aten.clone.default, outputs), *last], [*operands, outputs, *tape]

    def differentiate(saved: Tensors, gradients: Tensors) -> Any:
        count = 1 + len(first) + len(own)
        (x, states, weights), (outputs, *tape) = split(saved[:count]), saved[count:]
        layer = name, x, sizes, states, weights, call.has_biases
        return recorder.record_rule(
            "_recurrent_layer_backward", *layer, outputs, tape, list(gradients)
        )

    what = "a recurrent layer whose length varies"
    return _apply(recorder, what, run, differentiate, x, *first, *own)


def _run_network(name: str, recorder: Recorder, args: Any, kwargs: Any) -> Any:
    """Records a recurrent network whose length varies.

    One of a fixed length is left to PyTorch, which unrolls it and can differentiate it twice.
    """
    second = args[1] if len(args) > 1 else kwargs.get("batch_sizes")
    is_packed = isinstance(second, Tensor) and not second.is_floating_point()
    call = _bind(getattr(getattr(aten, name), "data" if is_packed else "input"), args, kwargs)
    is_batch_first = not is_packed and call.batch_first
    x = call.data if is_packed else call.input
    if not is_packed and type(x.shape[1 if is_batch_first else 0]) is int:
        return NotImplemented
    if torch.is_autocast_enabled("cpu"):
        recorder.refuse(
            "it has a recurrent layer whose length varies under autocast; run that layer in "
            'torch.autocast("cpu", enabled=False)'
        )

    states, lasts = call.hx if name == "lstm" else [call.hx], []
    x = x.transpose(0, 1) if is_batch_first else x
    directions, count = 1 + call.bidirectional, len(call.params) // call.num_layers
    for i in range(call.num_layers):
        x = torch.dropout(x, call.dropout, call.train) if i else x
        first = [each[i * directions : (i + 1) * directions] for each in states]
        own = call.params[i * count : (i + 1) * count]
        x, *last = _run_layer(recorder, name, call, x, first, own)
        lasts.append(last)
    return x.transpose(0, 1) if is_batch_first else x, *map(torch.cat, zip(*lasts, strict=True))


def _pack_padded(recorder: Recorder, args: Any, kwargs: Any) -> Any:
    call = _bind(op := compat.PACKING_OPERATORS[0], args, kwargs)
    shape = list(call.input.shape)

    def run(x: Tensor) -> Any:
        data, sizes = recorder.call(op, x, call.lengths, call.batch_first)
        return [data, sizes], [sizes]

    def differentiate(saved: Tensors, gradients: Tensors) -> Any:
        arguments = gradients[0], shape, saved[0], call.batch_first
        return [recorder.record_rule("_pack_padded_sequence_backward", *arguments)]

    return _apply(recorder, "a packed sequence", run, differentiate, call.input)


def _pad_packed(recorder: Recorder, args: Any, kwargs: Any) -> Any:
    call = _bind(op := compat.PACKING_OPERATORS[1], args, kwargs)
    rows = call.data.shape[0]

    def run(data: Tensor) -> Any:
        return recorder.call(op, data, *list(vars(call).values())[1:]), [call.batch_sizes]

    def differentiate(saved: Tensors, gradients: Tensors) -> Any:
        arguments = gradients[0], saved[0], call.batch_first, rows
        return [recorder.record_rule("_pad_packed_sequence_backward", *arguments)]

    return _apply(recorder, "a packed sequence", run, differentiate, call.data)


def _run_bags(recorder: Recorder, args: Any, kwargs: Any) -> Any:
    if compat.is_transforming():
        return NotImplemented
    defaults = {"scale_grad_by_freq": False, "mode": 0, "sparse": False}
    call = _bind(op := aten.embedding_bag.padding_idx, args, defaults | kwargs)
    call.include_last_offset = bool(call.include_last_offset)
    table, weights, bookkeeping = call.weight, call.per_sample_weights, []
    if not table.requires_grad:
        call.scale_grad_by_freq = call.sparse = False
    # Where its values do not matter, a later call with `max_norm` may change the table.
    needs_table = call.mode == _MAX_MODE or (weights is not None and weights.requires_grad)

    def run(*_: Tensor) -> Any:
        result, *others = recorder.call(op, *vars(call).values())
        bookkeeping.extend(others)
        return [result], [call.indices, call.offsets, weights, table if needs_table else None]

    def differentiate(saved: Tensors, gradients: Tensors) -> Any:
        # A checkpoint gives the tensors of its second run.
        names = "indices", "offsets", "per_sample_weights", "weight"
        operands = vars(call) | {k: x for k, x in zip(names, saved, strict=True) if x is not None}
        found = recorder.record_rule("_embedding_bag_gradients", *gradients, *operands.values())
        return found[0], None if weights is None else found[1]

    return *_apply(recorder, "an embedding bag", run, differentiate, table, weights), *bookkeeping


def _attend(recorder: ModelRecorder, args: Any, kwargs: Any) -> Any:
    """Records attention as one autograd node.

    It is left to PyTorch if more than the first gradients of query, key and value are needed.
    """
    op = aten.scaled_dot_product_attention.default
    names = (each.name for each in compat.find_schema(op).arguments)
    given = dict(zip(names, args, strict=False)) | kwargs
    tensors = [given.get(name) for name in ("query", "key", "value", "attn_mask")]
    chance, is_causal = given.get("dropout_p", 0.0), bool(given.get("is_causal"))
    scale, shares_heads = given.get("scale"), bool(given.get("enable_gqa"))
    is_plain = type(chance) in (int, float) and not isinstance(scale, (Tensor, np.generic))
    needs_more = getattr(tensors[-1], "requires_grad", False) or compat.is_transforming()
    if not is_plain or needs_more or recorder.setting.differentiates_twice:
        return NotImplemented
    if torch.is_autocast_enabled("cpu"):
        tensors = [_cast_as_autocast(x) for x in tensors]

    def run(*operands: Any) -> Any:
        options = {"scale": scale, "enable_gqa": shares_heads}
        result = recorder.call(op, *operands, chance, is_causal, **options)
        saved = [result, recorder.record_rule("braze::count_draws"), *operands]
        # The model may write to any of them.
        return [result], [x if x is None else recorder.call(aten.clone.default, x) for x in saved]

    def differentiate(saved: Tensors, gradients: Tensors) -> Any:
        if torch.is_grad_enabled():
            recorder.setting.differentiates_twice = True
            raise Restart
        arguments = *gradients, *saved, chance, is_causal, scale, shares_heads
        return *recorder.record_rule("_scaled_dot_product_attention_backward", *arguments), None

    return _Node.apply(run, differentiate, *tensors)[0]


def _cast_as_autocast(x: Any) -> Any:
    is_cast = x is not None and x.is_floating_point() and x.dtype != torch.float64
    return x.to(torch.get_autocast_dtype("cpu")) if is_cast else x


FUNCTIONS: dict[Any, Callable[[ModelRecorder, Any, Any], Any]] = {
    torch.nn.functional.scaled_dot_product_attention: _attend,
    torch.embedding_bag: _run_bags,
    compat.PACK_PADDED_SEQUENCE: _pack_padded,
    compat.PAD_PACKED_SEQUENCE: _pad_packed,
    **{
        getattr(torch, name): functools.partial(_run_network, name)
        for name in ("rnn_tanh", "rnn_relu", "gru", "lstm")
    },
}
"""Each takes its function's arguments and keywords. NotImplemented lets the function run."""
