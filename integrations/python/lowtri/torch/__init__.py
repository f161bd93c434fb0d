"""lowtri inside PyTorch. Importing this also registers attn_implementation="lowtri"."""

from importlib.util import find_spec

from lowtri.torch._sdpa import scaled_dot_product_attention

if find_spec("transformers"):
    from lowtri.torch._transformers import register

    register()

__all__ = ["scaled_dot_product_attention"]
