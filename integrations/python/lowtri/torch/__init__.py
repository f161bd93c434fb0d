"""lowtri inside PyTorch. Importing this also registers attn_implementation="lowtri"."""

from lowtri import _tensors
from lowtri.torch import _transformers
from lowtri.torch._activation import activate, deactivate
from lowtri.torch._attention import attention
from lowtri.torch._sdpa import scaled_dot_product_attention
from lowtri.torch._stats import HandBackWarning, stats

_tensors.introduce_torch()
_transformers.register()

__all__ = [
    "HandBackWarning",
    "activate",
    "attention",
    "deactivate",
    "scaled_dot_product_attention",
    "stats",
]
