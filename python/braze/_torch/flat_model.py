"""Presents any model to a front end as a module from tensors to tensors."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch

from braze import _integrations
from braze._compile.source import Source
from braze._run import pytrees
from braze._run.containers import Rebuild
from braze._torch import fast_paths
from braze._torch.effects.side_effects import find_owner
from braze._torch.example import Example
from braze._torch.given_arguments import GivenArguments


class FlatModel(torch.nn.Module):
    """Holds the user's module, if there is one, as `model`."""

    def __init__(self, callee: Any, example: Example) -> None:
        super().__init__()
        self.model = find_owner(callee)
        # These are kept in a closure, so that no front end takes them for parts of the module.
        found: dict[str, Any] = {}
        self._context: Callable[[], Any] = lambda: (callee, example, found)

    def run(
        self, tensors: tuple[torch.Tensor, ...], around: AbstractContextManager[Any]
    ) -> list[torch.Tensor]:
        callee, example, found = self._context()
        args, kwargs = example.arguments_with(tensors)
        given = GivenArguments(example.name_arguments(args, kwargs))
        modules = () if self.model is None else self.model.modules()
        with _integrations.adapting(given.caches), fast_paths.imitating(modules), around:
            result = callee(*args, **kwargs)
        leaves: pytrees.Leaves = []
        rebuilds: list[Rebuild] = []
        found.update(results=given.describe_result(result, leaves, rebuilds))
        found.update(rebuilds=rebuilds)
        return [leaf for _, leaf in leaves]

    def describe(self, program: Source) -> Source:
        """Gives the program the containers that the model returned."""
        return dataclasses.replace(program, **self._context()[2])
