"""PyTorch's sparse matrices, as the dense tensors that they consist of."""

from __future__ import annotations

import functools
import sys
from typing import Any

from braze._run import loaded_torch

COO, CSR = "torch.sparse_coo", "torch.sparse_csr"

# The axes that vary with the number of entries, by layout and part.
ENTRY_AXES = {COO: {"indices": 1, "values": 0}, CSR: {"columns": 0, "values": 0}}


def find_layout(value: Any) -> str | None:
    layout = str(getattr(value, "layout", None))
    return layout if layout in ENTRY_AXES and hasattr(value, "is_sparse") else None


def take_apart(matrix: Any) -> dict[str, Any]:
    if find_layout(matrix) == COO:
        indices, values = loaded_torch.get_compat().get_coo_parts(matrix)
        return {"indices": indices, "values": values}
    return {
        "starts": matrix.crow_indices(),
        "columns": matrix.col_indices(),
        "values": matrix.values(),
    }


def make_extent(matrix: Any) -> Any:
    """A tensor without elements, which carries the matrix's sizes into a program."""
    return sys.modules["torch"].empty(*matrix.shape, 0)


@functools.cache
def _define_assemble() -> Any:
    """Defines a custom operator, since the tracer freezes the sizes of PyTorch's constructors."""
    torch = sys.modules["torch"]

    def build(parts: list[Any]) -> Any:
        make = torch.sparse_coo_tensor if len(parts) == 3 else torch.sparse_csr_tensor
        return make(*parts[:-1], parts[-1].shape[:-1], check_invariants=False)

    torch.library.define("braze::assemble", "(Tensor[] parts) -> Tensor")
    torch.library.impl("braze::assemble", "CPU", build)
    return torch.ops.braze.assemble


def assemble(parts: list[Any]) -> Any:
    """Builds a sparse matrix from the tensors of `take_apart`, followed by `make_extent`'s."""
    return _define_assemble()(parts)
