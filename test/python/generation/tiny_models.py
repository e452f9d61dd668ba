"""Language models with a few random weights, and comparisons with their own `generate`."""

import torch
import transformers
from agreement import DEVICE

import braze

_COMMON = {"vocab_size": 150, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}
_LAYERS = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.2,
}
_SHARED_HEADS = _LAYERS | {"intermediate_size": 80, "num_key_value_heads": 2}
_LOW_RANK = {"kv_lora_rank": 16, "q_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8}
FAMILIES = {
    "Llama": _SHARED_HEADS | {"tie_word_embeddings": True},
    "Gemma2": _SHARED_HEADS | {"head_dim": 16, "sliding_window": 6, "attn_logit_softcapping": 2.0},
    "Mixtral": _SHARED_HEADS | {"num_local_experts": 5, "sliding_window": 300},
    "DeepseekV3": _SHARED_HEADS | _LOW_RANK | {"num_key_value_heads": 4, "v_head_dim": 24},
    "GPT2": _LAYERS,
    "Bloom": _LAYERS,
    "T5": {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "initializer_factor": 3.0},
    "Bart": {"d_model": 64, "encoder_layers": 1, "decoder_layers": 2, "init_std": 0.3},
}


def make(family="Llama", **settings):
    settings = _COMMON | FAMILIES.get(family, _SHARED_HEADS) | settings
    if family == "T5":
        settings["decoder_start_token_id"] = 0
    config = getattr(transformers, f"{family}Config")(**settings)
    has_encoder = config.is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
    return kind.from_config(config).eval().requires_grad_(False)


def compiled(model, **options):
    return braze.compile_generation(model, **{"context": 600, "device": DEVICE} | options)


def draw(*shape):
    return torch.randint(3, _COMMON["vocab_size"], shape)


def assert_generates_alike(ours, model, *inputs, **options):
    options = {"max_new_tokens": 10} | options
    assert ours.generate(*inputs, **options).tolist() == model.generate(*inputs, **options).tolist()


def assert_close(actual, expected):
    torch.testing.assert_close(torch.as_tensor(actual), expected, rtol=1e-3, atol=1e-3)
