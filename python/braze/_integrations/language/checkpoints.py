"""Opens a saved model of transformers so that its weights can be read one at a time."""

from __future__ import annotations

import collections
import contextlib
import copy
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import torch
import transformers
from torch import Tensor, nn
from transformers import core_model_loading as loading
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.initialization import no_init_weights
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME
from transformers.utils.hub import cached_file, has_file

from braze.errors import CaptureError

_FORMATS = {"BF16": "bfloat16", "F16": "float16"}
# Some of PyTorch's kernels want each tensor to start at a multiple of this many elements.
_ALIGNMENT = 16


def _choose_loader(config: Any) -> Any:
    kinds = [("CAUSAL_LM", "CausalLM")]
    if config.is_encoder_decoder:
        kinds = [
            ("SPEECH_SEQ_2_SEQ", "SpeechSeq2Seq"),
            ("SEQ_TO_SEQ_CAUSAL_LM", "Seq2SeqLM"),
            ("IMAGE_TEXT_TO_TEXT", "ImageTextToText"),
        ]
    for table, loader in kinds:
        if type(config) in getattr(transformers, f"MODEL_FOR_{table}_MAPPING"):
            return getattr(transformers, f"AutoModelFor{loader}")
    raise CaptureError(f"a model of the type '{config.model_type}' cannot generate")


def _list_files(name: str) -> list[str]:
    """The checkpoint's safetensors files; empty if it has another format."""
    if has_file(name, SAFE_WEIGHTS_NAME):
        return [str(cached_file(name, SAFE_WEIGHTS_NAME))]
    if not has_file(name, SAFE_WEIGHTS_INDEX_NAME):
        return []
    index = json.loads(Path(str(cached_file(name, SAFE_WEIGHTS_INDEX_NAME))).read_bytes())
    return [str(cached_file(name, x)) for x in sorted(set(index["weight_map"].values()))]


def _build_without_weights(config: Any) -> Any:
    """Builds the model with meta parameters and real buffers, which a checkpoint may lack."""

    def hollow(_: nn.Module, __: str, x: nn.Parameter) -> nn.Parameter:
        return x if x.is_meta else nn.Parameter(torch.empty_like(x, device="meta"), False)

    hooks: Any = torch.nn.modules.module
    with hooks.register_module_parameter_registration_hook(hollow), no_init_weights():
        model = _choose_loader(config).from_config(config, dtype=torch.float32)
    model.tie_weights()
    return model.eval()


class _Incomplete(Exception):
    """The files lack a weight, which transformers may know how to compute."""


class Checkpoint:
    """A saved model whose weights are read on demand.

    `model` computes in float32. Its parameters are placeholders, zeros that share their memory, and
    `read` gives the real values.
    """

    def __init__(self, name: str, config: Any, files: list[str]) -> None:
        self.model = model = _build_without_weights(config)
        model.name_or_path = model.config.name_or_path = name
        if has_file(name, transformers.utils.GENERATION_CONFIG_NAME):
            model.generation_config = transformers.GenerationConfig.from_pretrained(name)
        self._files: dict[str, str] = {}
        formats = set()
        for path in files:
            with safetensors.safe_open(path, "pt") as file:
                self._files |= dict.fromkeys(file.keys(), path)
                slices = map(file.get_slice, file.keys())
                formats |= {x.get_dtype() for x in slices if len(x.get_shape()) == 2}
        self.format = _FORMATS.get(formats.pop()) if len(formats) == 1 else None
        """The value of `quantize` that loses nothing, if there is one."""
        self._recipes: dict[str, Any] = {}
        """For each key of the model, the converter that makes its tensor and perhaps others."""
        self._parts: dict[int, list[tuple[str, str, str]]] = collections.defaultdict(list)
        self._match_keys()
        self._keys: dict[int, str] = {}
        """The key to read for each placeholder parameter, by the parameter's address."""
        self._add_stand_ins()

    def _match_keys(self) -> None:
        """Maps the saved keys to the model's, which may differ between releases of transformers."""
        model, own = self.model, self.model.state_dict()
        mapping = get_model_conversion_mapping(model)
        renamings = [x for x in mapping if isinstance(x, loading.WeightRenaming)]
        converters = [x for x in mapping if isinstance(x, loading.WeightConverter)]
        for saved in sorted(self._files, key=loading.dot_natural_key):
            key, pattern = loading.rename_source_key(
                saved, renamings, converters, model.base_model_prefix, own
            )
            if key not in own and saved in own:
                key, pattern = saved, None
            if key not in own:
                continue
            if key not in self._recipes:
                found = (x for x in converters if pattern in x.source_patterns)
                recipe = copy.deepcopy(next(found, None)) or loading.WeightRenaming(saved, key)
                first = recipe.target_patterns[0]
                for target in recipe.target_patterns:
                    self._recipes[key.replace(first, target)] = recipe
                self._recipes[key] = recipe
            self._parts[id(self._recipes[key])].append((key, saved, pattern or saved))

    def _read_key(self, key: str, like: Tensor) -> Tensor:
        recipe = self._recipes[key]
        parts, recipe = self._parts[id(recipe)], copy.deepcopy(recipe)
        for target, saved, pattern in parts:
            # The file is opened anew, so that its pages leave the process with the tensor.
            with safetensors.safe_open(self._files[saved], "pt") as file:
                recipe.add_tensor(target, saved, pattern, file.get_tensor(saved))
        made = recipe.convert(parts[0][0], model=self.model, config=self.model.config)[key]
        tensor: Tensor = made[0] if isinstance(made, list) else made
        if tensor.shape != like.shape:
            raise CaptureError(
                f"the saved '{key}' has the shape {list(tensor.shape)}, where the model's "
                f"configuration gives {list(like.shape)}"
            )
        return tensor.to(like.dtype)

    def _add_stand_ins(self) -> None:
        model, ties = self.model, collections.defaultdict(list)
        for key, x in model.named_buffers():
            if key in self._recipes:
                x.copy_(self._read_key(key, x))
        named = list(model.named_parameters(remove_duplicate=False))
        for key, x in named:
            ties[x].append(key)
        # NumPy's zeros take no memory until they are written.
        count = max(x.numel() for x in ties) + len(named) * _ALIGNMENT
        zeros = torch.from_numpy(np.zeros(count, np.float32))
        for x, keys in ties.items():
            saved = [key for key in keys if key in self._recipes]
            if not saved:
                raise _Incomplete
            # As in transformers, tied weights that were saved with other values stay apart.
            apart = (
                y for y in saved[1:] if not self._read_key(y, x).equal(self._read_key(saved[0], x))
            )
            sources = dict.fromkeys(keys, saved[0]) | {key: key for key in apart}
            for source in dict.fromkeys(sources.values()):
                memory = zeros.narrow(0, len(self._keys) * _ALIGNMENT, x.numel())
                stand_in = nn.Parameter(memory.view(x.shape), requires_grad=False)
                self._keys[stand_in.data_ptr()] = source
                for key in (key for key in keys if sources[key] == source):
                    path, _, name = key.rpartition(".")
                    setattr(model.get_submodule(path), name, stand_in)

    def read(self, tensor: Tensor) -> Tensor:
        """The weight that `tensor` stands for, or else that tensor."""
        key = self._keys.get(tensor.data_ptr())
        return tensor if key is None else self._read_key(key, tensor)


def open_model(path: str | os.PathLike[str]) -> tuple[Any, Checkpoint | None]:
    """Returns the model and its `Checkpoint`, or None if the weights had to be loaded whole."""
    name = os.fspath(path)
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        files = [] if hasattr(config, "quantization_config") else _list_files(name)
        with contextlib.suppress(_Incomplete):
            if files:
                checkpoint = Checkpoint(name, config, files)
                return checkpoint.model, checkpoint
        options = {"dtype": torch.float32, "output_loading_info": True}
        model, found = _choose_loader(config).from_pretrained(name, **options)
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise CaptureError(f"cannot read the model '{name}': {error}") from None
    if found["missing_keys"]:
        raise CaptureError(f"the saved model lacks the weight '{min(found['missing_keys'])}'")
    return model, None
