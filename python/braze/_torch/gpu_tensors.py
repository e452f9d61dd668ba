"""Lends a GPU's tensors to the host, where every model is captured and verified."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.nn.parallel import DistributedDataParallel
from torch.utils.weak import WeakIdKeyDictionary

from braze._run.containers import expect_inputs_within_limits
from braze._run.interrupts import uninterrupted
from braze._torch import compat
from braze._torch.effects.reachable import Reachable
from braze._torch.weight_sources import is_dense
from braze.errors import CaptureError

LENT: Any = WeakIdKeyDictionary()
"""For each tensor that `lending` has moved to the host, the GPU that the model still sees."""


def find_gpu(values: Iterable[Any]) -> torch.device | None:
    """The device of the first tensor that is on a GPU."""
    return next((x.device for x in values if isinstance(x, Tensor) and x.is_cuda), None)


def _list_gpu_tensors(*roots: Any, excluded: Iterable[Any] = ()) -> list[Tensor]:
    if not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return []
    programs = [x for x in roots if isinstance(x, torch.export.ExportedProgram)]
    tables = [table for x in programs for table in (x.state_dict, x.constants, x.example_inputs)]
    reached = [x for _, x in Reachable([*roots, *tables], excluded).tensors.values()]
    reached += [x.grad for x in reached if x.is_leaf and x.grad is not None]
    return list({id(x): x for x in reached if x.is_cuda}.values())


def choose_device(given: Any, model: Any, *arguments: Any) -> Any:
    """By default, a model is compiled for where its inputs or its weights are."""
    if given is not None:
        return given
    expect_inputs_within_limits(*arguments)
    return find_gpu(compat.tree_leaves(arguments)) or find_gpu(_list_gpu_tensors(model)) or "cpu"


def view_gpu_bytes(address: int, count: int, gpu: torch.device | None) -> Tensor:
    """A tensor over memory that it does not keep alive."""
    interface = {"shape": (count,), "typestr": "|u1", "data": (address, False), "version": 2}
    return torch.as_tensor(types.SimpleNamespace(__cuda_array_interface__=interface), device=gpu)


def _view(storage: UntypedStorage, like: Tensor) -> Tensor:
    empty = torch.empty(0, dtype=like.dtype, device=storage.device)
    return empty.set_(storage, like.storage_offset(), like.shape, like.stride())


def _copy_to_host(tensor: Tensor, copies: dict[int, UntypedStorage]) -> Tensor:
    """Copies a tensor to the host. Views of one storage become views of one copy in `copies`."""
    if not is_dense(tensor) or tensor.is_neg() or tensor.is_conj():
        return tensor.detach().cpu()
    own = tensor.untyped_storage()
    if (key := compat.identify_storage(own)) not in copies:
        copies[key] = UntypedStorage(own.nbytes(), device="cpu").copy_(own)  # type: ignore[no-untyped-call]
    return _view(copies[key], tensor)


def move_to_host(model: Any) -> None:
    """Moves a model's tensors to the host for good. Only for a model that Braze has loaded."""
    copies: dict[int, UntypedStorage] = {}
    for tensor, copy in [(x, _copy_to_host(x, copies)) for x in _list_gpu_tensors(model)]:
        tensor.data = copy


def _is_accumulator_held(tensor: Tensor) -> bool:
    """Whether something keeps a leaf's gradient accumulator alive.

    If nothing does, autograd makes a new node for each request, so a mark on the node is lost.
    """
    if not tensor.requires_grad or not tensor.is_leaf:
        return False

    def get_notes() -> Any:
        return torch.autograd.graph.get_gradient_edge(tensor).node.metadata

    get_notes()["braze"] = True
    return bool(get_notes().pop("braze", False))


def _list_wrappers(tensors: list[Tensor], roots: Any, excluded: Iterable[Any]) -> list[Any]:
    """The `DistributedDataParallel` wrappers to rebuild once `tensors` have been moved.

    A move replaces the tensors' gradient accumulators, which such a wrapper holds.
    """
    if not tensors or not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return []
    modules = Reachable(roots, excluded).modules
    wrappers = [x for x in modules if isinstance(x, DistributedDataParallel)]
    # Only a wrapper with the default group and no communication hook can be rebuilt.
    wrappers = [x for x in wrappers if x.process_group is torch.distributed.group.WORLD]
    wrappers = [x for x in wrappers if not compat.has_communication_hooks(x)]
    wrapped = {id(x) for each in wrappers for x in each.parameters()}
    if any(_is_accumulator_held(x) for x in tensors if id(x) not in wrapped):
        raise CaptureError(
            "the model is on a GPU, and a graph of autograd or a DistributedDataParallel holds its "
            "parameters; pass that wrapper, with the default process group and no communication "
            "hook, or compile a copy.deepcopy() of the model"
        )
    return wrappers


@contextlib.contextmanager
def lending(
    *roots: Any, is_moved: bool = False, excluded: Iterable[Any] = ()
) -> Iterator[Callable[[Tensor], Tensor]]:
    """Within this, each tensor on a GPU that `roots` reach is on the host.

    Unless `is_moved`, a recorded model still sees their GPU. What this yields turns a view of a
    copy into the same view of its original.
    """
    tensors = _list_gpu_tensors(*roots, excluded=excluded)
    wrappers = _list_wrappers(tensors, roots, excluded)
    copies: dict[int, UntypedStorage] = {}
    originals: list[tuple[Tensor, Tensor]] = []
    homes: dict[int, UntypedStorage] = {}

    def find_original(x: Tensor) -> Tensor:
        key = is_dense(x) and compat.identify_storage(x.untyped_storage())
        return _view(homes[key], x) if key in homes else x

    try:
        for tensor in tensors:
            with torch.inference_mode(tensor.is_inference()):
                originals.append((tensor, original := tensor.data))
                if not is_moved:
                    LENT[tensor] = tensor.device
                tensor.data = _copy_to_host(tensor, copies)
            if is_dense(tensor):
                key = compat.identify_storage(tensor.untyped_storage())
                homes[key] = original.untyped_storage()
        is_default_host = torch.get_default_device().type != "cuda"
        with contextlib.nullcontext() if is_default_host else torch.device("cpu"):
            yield find_original
    finally:
        with uninterrupted():
            for tensor, original in originals:
                with torch.inference_mode(tensor.is_inference()):
                    tensor.data = original
                LENT.pop(tensor, None)
            # Like unpickling, this gives each wrapper a reducer for the new gradient accumulators.
            for wrapper in wrappers:
                wrapper.__setstate__(wrapper.__getstate__())
