"""Makes one operator of each function of torchvision that loops over what a model has detected.

The length of such a loop depends on the data, so no recording could follow it. During a capture,
the function's code is replaced by a call to the operator. On real tensors the operator runs the
original code, so other threads see no difference.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection import roi_heads  # type: ignore[import-untyped]
from torchvision.ops import boxes as box_ops  # type: ignore[import-untyped]


def _copy(function: Any) -> Any:
    return FunctionType(function.__code__, function.__globals__, None, function.__defaults__)


_suppress, _paste = _copy(box_ops.batched_nms), _copy(roi_heads.paste_masks_in_image)


@torch.library.custom_op("braze::batched_nms", mutates_args=())
def _batched_nms(boxes: Tensor, scores: Tensor, groups: Tensor, threshold: float) -> Tensor:
    return _suppress(boxes, scores, groups, threshold)  # type: ignore[no-any-return]


@_batched_nms.register_fake
def _describe_kept(boxes: Tensor, *_: Any) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


@torch.library.custom_op("braze::paste_masks", mutates_args=())
def _paste_masks(masks: Tensor, boxes: Tensor, height: int, width: int, padding: int) -> Tensor:
    return _paste(masks, boxes, (height, width), padding)  # type: ignore[no-any-return]


@_paste_masks.register_fake
def _describe_pasted(masks: Tensor, _: Tensor, height: int, width: int, __: int) -> Tensor:
    return masks.new_empty(masks.shape[0], 1, height, width)


# These run among torchvision's globals, and keep its names for their parameters.


def _call_batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Any:
    return torch.ops.braze.batched_nms(boxes.detach(), scores.detach(), idxs, iou_threshold)


def _call_paste_masks(masks: Tensor, boxes: Tensor, img_shape: Any, padding: int) -> Any:
    return torch.ops.braze.paste_masks(masks, boxes, *img_shape, padding)


_SWAPS = (
    (box_ops.batched_nms, _suppress, _call_batched_nms),
    (roi_heads.paste_masks_in_image, _paste, _call_paste_masks),
)
_lock = threading.Lock()
_captures: list[None] = []


def _count_capture(*, starts: bool) -> None:
    with _lock:
        _captures.append(None) if starts else _captures.pop()
        for function, original, call in _SWAPS:
            function.__code__ = (call if _captures else original).__code__


@contextlib.contextmanager
def without_loops() -> Iterator[None]:
    _count_capture(starts=True)
    try:
        yield
    finally:
        _count_capture(starts=False)
