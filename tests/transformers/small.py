"""Small models and prompts that the tests share."""

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM, DynamicCache

import lowtri.torch

SIZES = {
    "vocab_size": 99,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
    "initializer_range": 0.2,  # scores large enough for a softcap to matter
}
DECODERS = {
    "llama": {},
    "mistral": {"sliding_window": 8},
    "gemma2": {"sliding_window": 8, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 4},
    "gpt_oss": {"sliding_window": 8, "num_local_experts": 2, "num_experts_per_tok": 1},
    "llama4_text": {"attention_chunk_size": 8, "num_local_experts": 2, "intermediate_size_mlp": 64},
    "gemma4_text": {
        "num_hidden_layers": 4,
        "num_kv_shared_layers": 2,
        "layer_types": 2 * ["sliding_attention", "full_attention"],
        "sliding_window": 8,
        "global_head_dim": 64,
        "hidden_size_per_layer_input": 8,
        "vocab_size_per_layer_input": 99,
        "tie_word_embeddings": False,
    },
}
GREEDY = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}


def tiny(name, implementation="lowtri", auto=AutoModelForCausalLM, **changes):
    """The same weights for every implementation."""
    torch.manual_seed(0)
    config = AutoConfig.for_model(name, **SIZES | DECODERS.get(name, {}) | changes)
    return auto.from_config(config, attn_implementation=implementation).eval()


def prompts(padding=0, length=30):
    """Two sequences, the second padded on the left, or on the right if `padding` is negative."""
    real = torch.arange(length) >= torch.tensor([[0], [abs(padding)]])
    real = real.flip(1) if padding < 0 else real
    ids = torch.randint(3, 99, (2, length), generator=torch.Generator().manual_seed(1))
    return {"input_ids": ids * real, "attention_mask": real.long()}


def assert_close(ours, expected):
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-4)


def assert_like_eager(run, name, **options):
    assert_close(*(run(tiny(name, each, **options)) for each in ("lowtri", "eager")))


def rounding_cache(config, dtype):
    """transformers' cache, given values that are rounded as the type would round them."""

    def rounded(states):
        if dtype is None:
            return states
        if dtype == "fp8":  # scaled by a power of two, clear of the subnormals
            return (states * 32).to(torch.float8_e4m3fn).float() / 32
        stored = {"f16": np.float16, "bf16": lowtri.bfloat16}.get(dtype) or getattr(lowtri, dtype)
        return torch.from_numpy(lowtri.convert(lowtri.convert(states, stored), np.float32))

    class Rounding(DynamicCache):
        def update(self, keys, values, *args, **kwargs):
            return super().update(rounded(keys), rounded(values), *args, **kwargs)

    return Rounding(config=config)
