"""lowtri inside PyTorch. Importing this also registers attn_implementation="lowtri"."""

from lowtri.torch import _transformers
from lowtri.torch._sdpa import scaled_dot_product_attention

_transformers.register()

__all__ = ["scaled_dot_product_attention"]
