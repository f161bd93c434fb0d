"""The names of transformers that its manual does not promise. Each has a test."""

from typing import Any

from transformers import cache_utils, masking_utils

# The methods that lowtri wraps. Those of generation come with the name of their wrapper.
LOADING_METHODS = ("get_correct_attn_implementation", "post_init", "set_attn_implementation")
GENERATION_METHODS = {"_prepare_cache_for_generation": "prepare_cache", "_prefill": "prefill"}

# The layers of a cache that keep K and V by plain concatenation. Older versions have fewer.
CONCATENATING_LAYERS = {
    "DynamicLayer",
    "DynamicSlidingWindowLayer",
    "LinearAttentionAndFullAttentionLayer",
    "LinearAttentionAndSlidingWindowAttentionLayer",
}

prepare_padding_mask = masking_utils.prepare_padding_mask


def implementation_of(holder: Any, default: str | None = None) -> str | None:
    """The attention that a model or layer is set to, or `default` if it has no config."""
    return implementation_in(getattr(holder, "config", None), default)


def implementation_in(config: Any, default: str | None = None) -> str | None:
    return getattr(config, "_attn_implementation", default)


def reorders_its_own_cache(model: Any) -> bool:
    return hasattr(model, "_reorder_cache")


def is_stock_layer(layer: Any) -> bool:
    return bool(type(layer).__module__ == cache_utils.__name__)
