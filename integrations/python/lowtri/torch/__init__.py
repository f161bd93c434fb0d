"""lowtri inside PyTorch. Importing this also registers attn_implementation="lowtri"."""

import importlib
from typing import Any

from lowtri import _tensors
from lowtri.torch import _transformers
from lowtri.torch._activation import activate
from lowtri.torch._attention import attention
from lowtri.torch._sdpa import scaled_dot_product_attention
from lowtri.torch._stats import HandBackWarning, stats
from lowtri.torch._switch import deactivate

_tensors.introduce_torch()
_transformers.register()

# Cache is left out, so that `import *` needs no transformers either.
__all__ = [
    "HandBackWarning",
    "activate",
    "attention",
    "deactivate",
    "scaled_dot_product_attention",
    "stats",
]


def __getattr__(name: str) -> Any:
    if name == "Cache":
        return importlib.import_module("lowtri.torch._transformers.cache").Cache
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
