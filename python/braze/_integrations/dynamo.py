"""The back end that `torch.compile(model, backend="braze")` finds through an entry point."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch

from braze._compile.session import Session
from braze._torch import compat
from braze._torch.fx.aot_graphs import SplitGraph
from braze._torch.gpu_tensors import find_gpu
from braze._torch.resolve.resolver import Resolver
from braze.errors import InputError, UnsupportedOpError

_OPTIONS = ("device", "device_options", "arch", "precision", "without", "threads", "cache")


def _drops_attention_weights(node: torch.fx.Node) -> bool:
    """Whether the node is attention with dropout, which cannot be left to PyTorch.

    Forward and backward must draw the same random numbers, and Braze's differ from PyTorch's.
    """
    schema = compat.find_schema(node.target)
    if not schema or not schema.name.startswith("aten::_scaled_dot_product"):
        return False
    given = dict(zip((x.name for x in schema.arguments), node.args, strict=False)) | node.kwargs
    return bool(given.get("dropout_p"))


class _CompiledGraph:
    """Compiles at its first call: until then PyTorch is tracing, and would wrap any error."""

    def __init__(self, module: torch.fx.GraphModule, options: Mapping[str, Any]) -> None:
        self._module, self._options = module, options
        self._falls_back = options.get("fallback", True)
        self._run: Callable[..., Any] | None = None

    def _compile(self, inputs: tuple[Any, ...]) -> Callable[..., Any]:
        resolver = Resolver(self._options.get("decompositions"), fallback=self._falls_back)
        given = {name: value for name, value in self._options.items() if name in _OPTIONS}
        examples = (node.meta.get("val") for node in self._module.graph.nodes)
        session = Session(**{"device": find_gpu(examples) or "cpu", **given}, resolver=resolver)
        try:
            graph = SplitGraph(self._module)
            executable, report = session.compile([graph.program])
            if not executable._signature.reads_only_values and not all(
                x.is_contiguous() for x in graph.start(*inputs) if isinstance(x, torch.Tensor)
            ):
                raise InputError("it depends on the strides of an input that has gaps")
        except (InputError, UnsupportedOpError) as error:
            if not self._falls_back or any(map(_drops_attention_weights, self._module.graph.nodes)):
                raise
            warnings.warn(f"Braze leaves a whole graph to PyTorch: {error}", stacklevel=2)
            return self._module
        if names := dict.fromkeys(each.name for each in report.fallbacks):
            warnings.warn(f"Braze leaves {', '.join(names)} to PyTorch", stacklevel=2)
        return lambda *args: graph.finish(*args, *executable(*graph.start(*args)))

    def __call__(self, boxed: list[Any]) -> Any:
        inputs = tuple(boxed)
        boxed.clear()
        if self._run is None:
            self._run = self._compile(inputs)
        return self._run(*inputs)


def backend(
    module: torch.fx.GraphModule, examples: list[Any], options: Mapping[str, Any] | None = None
) -> Any:
    known = (*_OPTIONS, "fallback", "decompositions")
    if unknown := set(options or ()) - set(known):
        raise InputError(f"options has {sorted(unknown)}, where Braze takes {', '.join(known)}")
    compile_graphs = compat.make_dynamo_backend(lambda x: _CompiledGraph(x, options or {}))
    return compile_graphs(module, examples)
