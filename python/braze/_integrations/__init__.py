"""Adapters for other libraries, which the core reaches only through this package.

A library is looked up in `sys.modules`, so none is imported needlessly.
"""

from __future__ import annotations

import contextlib
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from braze.errors import CaptureError


@contextlib.contextmanager
def adapting(caches: Mapping[str, Any]) -> Iterator[None]:
    """Patches the loaded libraries for a capture. `caches` are the KV caches in the arguments."""
    with contextlib.ExitStack() as adapters:
        if "transformers.modeling_utils" in sys.modules or caches:
            from braze._integrations import transformers

            adapters.enter_context(transformers.without_shortcuts(caches.values()))
        if "torchvision.models.detection" in sys.modules:
            from braze._integrations import torchvision

            adapters.enter_context(torchvision.without_loops())
        yield


def load_language_compiler() -> Any:
    if not importlib.util.find_spec("transformers"):
        raise CaptureError("a language model needs transformers; install braze[transformers]")
    from braze._integrations.language import compiling

    return compiling


def find_implied_keywords(model: Any) -> dict[str, Any]:
    """What a model of transformers takes from its configuration, where a call does not say."""
    library = sys.modules.get("transformers.modeling_utils")
    if not library or not isinstance(model, library.PreTrainedModel):
        return {}
    names = ("return_dict", "output_attentions", "output_hidden_states", "use_cache")
    return {name: x for name in names if type(x := getattr(model.config, name, None)) is bool}


def expects_unhashable_sizes(module: str) -> bool:
    """Whether the module is einops, which keeps sizes symbolic only if hashing them fails."""
    return module.partition(".")[0] == "einops"


def is_graph(value: Any) -> bool:
    """Whether it is PyTorch Geometric's `Data` or `Batch`."""
    graphs = sys.modules.get("torch_geometric.data")
    return bool(graphs and isinstance(value, graphs.Data))


def forget_graph_count(graph: Any) -> None:
    """Makes a `Batch` count its graphs from its tensors, which a capture can follow."""
    if hasattr(graph, "_num_graphs"):
        del graph._num_graphs
