"""Gives the values of eager PyTorch's fast paths, which no capture can take itself."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterable, Iterator, Mapping
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

from braze._torch import locations

_FORWARD = nn.TransformerEncoder.forward.__code__


def _find_skipped(variables: Mapping[str, Any]) -> Tensor | None:
    """The positions that the fast path would skip, given the variables of the encoder's call."""
    encoder, source, padding = (variables[x] for x in ("self", "src", "src_key_padding_mask"))
    if padding is None or variables["mask"] is not None or source.dim() != 3:
        return None
    first = encoder.layers[0]
    needs_gradient = any(x.requires_grad for x in (source, *first.parameters()))
    is_on = torch.backends.mha.get_fastpath_enabled() and vars(encoder).get("use_nested_tensor")
    is_training = first.training or (torch.is_grad_enabled() and needs_gradient)
    if not is_on or is_training or torch.is_autocast_enabled():
        return None
    padding = padding != 0
    is_at_ends = (padding[:, 1:] >= padding[:, :-1]).all()
    if not getattr(encoder, "mask_check", True) and not is_at_ends:
        raise ValueError("with mask_check=False, padding must be at the ends of rows")
    return padding & is_at_ends  # type: ignore[no-any-return]


class _PaddedEncoders:
    """Eager's `nn.TransformerEncoder` skips padding at the ends of rows, and gives zeros there."""

    def __init__(self) -> None:
        self._layers_done: collections.Counter[FrameType] = collections.Counter()

    def leave_layer(self, _: nn.Module, __: Any, output: Tensor) -> Tensor | None:
        """A forward hook that zeroes the padding after an encoder's last layer.

        It does nothing if a subclass runs the layers itself, since that has no fast path.
        """
        frames = (
            x for x in locations.walk_frames() if not locations.is_plumbing(x.f_code.co_filename)
        )
        if (caller := next(frames)).f_code is not _FORWARD:
            return None
        self._layers_done[caller] += 1
        if self._layers_done[caller] < len(caller.f_locals["self"].layers):
            return None
        del self._layers_done[caller]
        skipped = _find_skipped(caller.f_locals)
        return None if skipped is None else output.masked_fill(skipped[..., None], 0)


@contextlib.contextmanager
def imitating(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Within this, the general paths of `modules` give what their fast paths would."""
    encoders = (x for x in modules if isinstance(x, nn.TransformerEncoder))
    imitation = _PaddedEncoders()
    with contextlib.ExitStack() as hooks:
        for layer in {layer for encoder in encoders for layer in encoder.layers}:
            hooks.enter_context(layer.register_forward_hook(imitation.leave_layer))
        yield
