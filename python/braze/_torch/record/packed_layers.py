"""Records the layers of `quantize_dynamic`, whose weights lie in an object of C++."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from braze._torch import compat

if TYPE_CHECKING:
    from braze._torch.record.model_recorder import ModelRecorder

Unpacked = tuple[Tensor, Tensor, Tensor, Tensor | None]
"""The codes, their scales and zero points, and the bias."""


def _unpack(packed: Any) -> Unpacked:
    weight, bias = torch.ops.quantized.linear_unpack(packed)
    if weight.qscheme() == torch.per_tensor_affine:
        scales = torch.tensor([weight.q_scale()], dtype=torch.float64)
        zeros = torch.tensor([weight.q_zero_point()])
    else:
        scales, zeros = weight.q_per_channel_scales(), weight.q_per_channel_zero_points()
    return weight.int_repr(), scales[:, None], zeros[:, None], bias


def record(recorder: ModelRecorder, op: Any, args: Any) -> Any:
    """Records a dynamic quantized linear layer, and refuses other quantized operators."""
    if op is not torch.ops.quantized.linear_dynamic.default:
        recorder.refuse(
            f"it calls {compat.find_schema(op).name}, which compiles from TorchScript; pass "
            "torch.jit.trace(model, inputs)"
        )
    x, packed, *rest = args
    # Each run must see the same tensors. The object's hash is its address.
    known = recorder.setting.unpacked
    with compat.without_modes():
        if hash(packed) not in known:
            known[hash(packed)] = packed, _unpack(packed)
    operands = x, *known[hash(packed)][1], bool(rest and rest[0])
    return recorder.record_rule("braze::linear_dynamic", *operands, eager=(op, args))


def is_quantized_operator(op: Any) -> bool:
    return op.namespace == "quantized" or compat.find_schema(op).name.startswith("aten::quantize")  # type: ignore[no-any-return]
