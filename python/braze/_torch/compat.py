"""Every private name of PyTorch that Braze uses.

`test_compat.py` holds each to its contract, so a release that changes one fails there first.
Names that are slow to import, or that a release may lack, are looked up when they are needed.
"""

from __future__ import annotations

import contextlib
import importlib
import math
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.nn import Module
from torch.nn.modules import module as _every_module
from torch.optim import optimizer as _every_optimizer
from torch.utils import _python_dispatch, _pytree

aten = torch.ops.aten
Table = dict[Any, Any]

# Containers

tree_flatten, tree_leaves = _pytree.tree_flatten, _pytree.tree_leaves
tree_map, tree_map_only = _pytree.tree_map, _pytree.tree_map_only


def find_pytree_node(kind: type) -> Any:
    """None unless the class is registered. It has `flatten_fn` and `unflatten_fn`."""
    return _pytree.SUPPORTED_NODES.get(kind)


# Modes


_DispatchMode: Any = _python_dispatch.TorchDispatchMode


class DispatchMode(_DispatchMode):  # type: ignore[misc]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Returns False, or the first call would import Dynamo, which takes a second."""
        return False


NO_TORCH_FUNCTION: Any = torch._C._disabled_torch_function_impl
without_torch_function = torch._C.DisableTorchFunction
without_subclass_torch_function = torch._C.DisableTorchFunctionSubclass
below_autograd = torch._C._AutoDispatchBelowAutograd
"""Within this, a composite operator such as `linear` reaches a dispatch mode whole."""
below_view_tracking = torch._C._AutoDispatchBelowADInplaceOrView
"""Like `below_autograd`, but also hides from autograd that a result is a view."""


@contextlib.contextmanager
def without_modes() -> Iterator[None]:
    """Within this, operators run on real tensors, and nothing records them."""
    with _python_dispatch._disable_current_modes(), without_torch_function():
        yield


def with_python_composites() -> AbstractContextManager[Any]:
    """Prefers PyTorch's Python versions of composite operators, which take symbolic sizes."""
    importlib.import_module("torch._decomp")
    return importlib.import_module("torch._dispatch.python").enable_python_dispatcher()  # type: ignore[no-any-return]


def is_transforming() -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work."""
    return is_in_forward_mode() or torch._C._are_functorch_transforms_active()


# Operators

ASSERT = aten._assert_async.msg
CAN_TAKE_DATA = aten._has_compatible_shallow_copy_type.default
"""PyTorch asks this before it assigns to a tensor's `data`."""
EMBEDDING_BAG_WITH_GRADIENT = aten._embedding_bag.default
READING_A_NUMBER = aten._local_scalar_dense.default, aten.item.default, aten.is_nonzero.default
PACK_PADDED_SEQUENCE, PAD_PACKED_SEQUENCE = torch._pack_padded_sequence, torch._pad_packed_sequence
PACKING_OPERATORS = aten._pack_padded_sequence.default, aten._pad_packed_sequence.default
DETERMINANTS = aten._linalg_det.default, aten._linalg_slogdet.default
"""These factorize the transpose of a contiguous matrix, and their gradients count on that."""
FLASH_ATTENTION_GRADIENT = aten._scaled_dot_product_flash_attention_backward.default
IS_MASK_LEFT_ALIGNED = torch._nested_tensor_from_mask_left_aligned


def find_schema(op: Any) -> Any:
    """None unless `op` is an overload of an operator."""
    return getattr(op, "_schema", None)


def name_operator(key: Any) -> Any:
    """`namespace::name`, with an overload if `key` has one. Anything else is returned as it is."""
    key = getattr(key, "_opoverload", key)
    if isinstance(key, torch._ops.OpOverload):
        return f"{key._schema.name}.{key._overloadname}"
    return getattr(key, "_qualified_op_name", key)


def resolve_overload(packet: Any, args: Any, kwargs: Any) -> Any:
    """The overload of an operator that takes these arguments. None if there is none."""
    try:
        name = torch._C._jit_resolve_packet(packet._qualified_op_name, *args, **kwargs)
    except RuntimeError:
        return None
    return getattr(packet, name)


def list_operator_names() -> list[str]:
    return torch._C._dispatch_get_all_op_names()


def is_dispatched(op: Any) -> bool:
    """False for TorchScript's own operators."""
    return torch._C._dispatch_has_kernel(op.name())


def is_composite(op: Any) -> bool:
    """Whether eager PyTorch runs it as `op.decompose`."""
    importlib.import_module("torch._decomp")
    return bool(op._can_decompose())


def find_decomposition(op: Any) -> Any:
    return importlib.import_module("torch._decomp").decomposition_table.get(op)


# Tensors

MODULE_INTERNALS = frozenset(vars(torch.nn.Module()))
"""The attributes that every module has."""

HOOK_TABLES = ("_backward_hooks", "_post_accumulate_grad_hooks")
"""The attributes that hold a tensor's hooks. Each is None until the first is registered."""


def make_wrapper(kind: type[Tensor], shape: Any, strides: Any, dtype: torch.dtype) -> Any:
    """A tensor of a subclass, without memory. Code that asks for its address gets an error."""
    tensor = Tensor._make_wrapper_subclass(kind, shape, strides, dtype=dtype, storage_size=0)
    torch._C._set_throw_on_mutable_data_ptr(tensor)
    return tensor


def identify_storage(storage: UntypedStorage) -> int:
    return int(storage._cdata)


def count_storage_users(storage: UntypedStorage) -> int:
    return int(torch._C._storage_Use_Count(storage._cdata))


def get_base(tensor: Tensor) -> Tensor:
    """The base of a view, as autograd knows it. Any other tensor is its own base."""
    return tensor if tensor._base is None else tensor._base


def get_version(tensor: Tensor) -> int:
    return tensor._version


def set_version(tensor: Tensor, version: int) -> None:
    torch._C._autograd._unsafe_set_version_counter((tensor,), (version,))


def get_coo_parts(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The indices and the values, whether or not the matrix is coalesced."""
    return matrix._indices(), matrix._values()


# Autograd

replaying_views = torch.autograd.grad_mode._force_original_view_tracking
"""With True, autograd repeats a view by its own operator, and not by `as_strided`."""


def is_in_forward_mode() -> bool:
    return torch.autograd.forward_ad._current_level >= 0


def get_last_node_number() -> int:
    """The number of the autograd node that was made last."""
    return int(torch._C._autograd._get_sequence_nr()) - 1


def find_running_node_number() -> int | None:
    """None outside a backward pass."""
    node = torch._C._current_autograd_node()
    return None if node is None else int(node._sequence_nr())


# Modules and optimizers

MODULE_TABLES = ("_parameters", "_buffers", "_modules")
MODULE_CALL = Module._call_impl.__code__
"""In a frame that runs this code, `self` is the module that is being called."""


def list_tensor_tables(module: Module) -> tuple[Table, ...]:
    return module._parameters, module._buffers, vars(module)


def list_forward_hooks(module: Module | None) -> list[Table]:
    """The tables of one module, or with None those that serve every module."""
    if module is None:
        return [_every_module._global_forward_pre_hooks, _every_module._global_forward_hooks]
    return [module._forward_pre_hooks, module._forward_hooks]


def list_backward_hooks(module: Module | None) -> list[Table]:
    if module is None:
        return [_every_module._global_backward_pre_hooks, _every_module._global_backward_hooks]
    return [module._backward_pre_hooks, module._backward_hooks]


def list_global_step_hooks() -> list[Table]:
    return [
        _every_optimizer._global_optimizer_pre_hooks,
        _every_optimizer._global_optimizer_post_hooks,
    ]


def has_communication_hooks(module: Module) -> bool:
    """Whether a `DistributedDataParallel` has communication hooks."""
    return bool(module._comm_hooks)


@contextlib.contextmanager
def without_profiler() -> Iterator[None]:
    """PyTorch's profiler does not hear of this thread's operators."""
    torch._C._autograd._enable_record_function(False)
    try:
        yield
    finally:
        torch._C._autograd._enable_record_function(True)


OPTIMIZER_MARKS = ("_opt_called",)
"""The attributes that a step gives its optimizer, for a scheduler to see."""
UNSCALES_GRADIENTS = "_step_supports_amp_scaling"
"""The attribute by which a fused optimizer takes over a GradScaler's work."""


def note_step(optimizer: torch.optim.Optimizer) -> None:
    """Schedulers look for this mark, to warn of stepping before the optimizer."""
    optimizer._opt_called = True  # type: ignore[attr-defined]


# Fake tensors, torch.export and torch.compile

FakeTensor = torch._subclasses.FakeTensor


def make_fake_mode() -> Any:
    """A mode for tensors without data. Its `shape_env` makes sizes that have no value."""
    shapes = importlib.import_module("torch.fx.experimental.symbolic_shapes")

    class Environment(shapes.ShapeEnv):  # type: ignore[misc,name-defined]
        """Does not record where symbols come from, since that makes PyTorch import 370 modules."""

        def _get_user_frame(self) -> None:
            pass

        def _log_create_unbacked_symbol(self, *_: Any, **__: Any) -> None:
            pass

    return torch._subclasses.FakeTensorMode(
        shape_env=Environment(), allow_non_fake_inputs=True, allow_fallback_kernels=False
    )


def assume(condition: Any) -> None:
    """Tells PyTorch of a fact about symbolic sizes."""
    torch._check(condition)


def name_math_function(function: Any) -> str | None:
    """`sqrt` for the function that stands for `math.sqrt` in a graph, and likewise for others."""
    name = getattr(function, "__name__", "").removeprefix("_sym_")
    is_found = function in (getattr(torch, f"_sym_{name}", None), getattr(math, name, None))
    return name if is_found else None


def list_saved_guards(program: Any) -> list[str]:
    """The assumptions of an exported program that was saved, as Python."""
    return list(getattr(program, "_guards_code", []))


def make_dynamo_backend(compile_graph: Any) -> Any:
    """`compile_graph` gets each ATen graph, and gives a function of one list of inputs."""

    def compile_boxed(graph: Any, _: Any) -> Any:
        compiled = compile_graph(graph)
        compiled._boxed_call = True
        return compiled

    partitioners = importlib.import_module("torch._functorch.partitioners")
    return importlib.import_module("torch._dynamo.backends.common").aot_autograd(
        fw_compiler=compile_boxed, partition_fn=partitioners.min_cut_rematerialization_partition
    )


# TorchScript

_SCRIPT_HOMES = {
    "trace": "torch.jit._trace",
    "TracerWarning": "torch.jit._trace",
    "script": "torch.jit._script",
    "ScriptModule": "torch.jit._script",
    "load": "torch.jit._serialization",
}
ScriptMethod = torch._C.ScriptMethod


def find_in_torchscript(name: str) -> Any:
    """Looks a name up in its private module, which outlives the public alias.

    Raises ImportError or AttributeError if this PyTorch lacks the name.
    """
    return getattr(importlib.import_module(_SCRIPT_HOMES[name]), name)


def find_python_original(value: Any) -> Any:
    """The function that a scripted function was made from. None for anything else."""
    is_scripted = type(value) is torch._C.ScriptFunction
    return getattr(value, "_torchdynamo_inline", None) if is_scripted else None


def count_traced_uses(tensor: Tensor) -> int:
    """The operators of the running trace that take this tensor."""
    if not torch._C._is_tracing():  # PyTorch would crash.
        return 0
    return len(list(torch._C._get_value_trace(tensor).uses()))  # type: ignore[attr-defined]


def find_script_object(module: Module) -> Any:
    """The C++ object behind a TorchScript module. None for any other module."""
    compiled = vars(module).get("_actual_script_module") or module
    found = vars(compiled).get("_c")
    return found if isinstance(found, torch._C.ScriptModule) else None


def find_script_method(compiled: Any, name: str) -> Any:
    return compiled._get_method(name) if compiled._has_method(name) else None


def list_script_members(compiled: Any) -> tuple[list[str], list[str]]:
    """The names of a TorchScript module's attributes, and the names of its submodules."""
    layout: Any = torch._C.ConcreteModuleType.from_jit_type(compiled._type())
    return list(layout.get_attributes()), [name for name, _ in layout.get_modules()]


@contextlib.contextmanager
def without_script_optimizer() -> Iterator[None]:
    """Within this, TorchScript runs each operator by itself, and fuses none."""
    was_on = torch._C._get_graph_executor_optimize(False)
    try:
        yield
    finally:
        torch._C._set_graph_executor_optimize(was_on)


@contextlib.contextmanager
def without_script_caches() -> Iterator[None]:
    """Within this, TorchScript compiles each class and function anew, but for PyTorch's own."""
    modules: Any = importlib.import_module("torch.jit._recursive")
    functions: Any = importlib.import_module("torch.jit._state")
    saved = modules.concrete_type_store, functions._jit_caching_layer

    def keep_own(cache: Any) -> dict[Any, Any]:
        return {f: x for f, x in cache.items() if str(f.__module__).startswith("torch.")}

    try:
        modules.concrete_type_store = modules.ConcreteTypeStore()
        functions._jit_caching_layer = weakref.WeakKeyDictionary(keep_own(saved[1]))
        yield
    finally:
        saved[1].update(keep_own(functions._jit_caching_layer))
        modules.concrete_type_store, functions._jit_caching_layer = saved
