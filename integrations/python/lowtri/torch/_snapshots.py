"""Copies of what a backward pass will read, where the original may change before then."""

from typing import Any

import torch
from torch import Tensor

PLAIN_TENSORS = (Tensor, torch.nn.Parameter)

# An op of its own, since a compiler would leave a clone out and save the original.
_library: Any = torch.library.Library("lowtri", "FRAGMENT")
_library.define("copy(Tensor original) -> Tensor")
_library.impl("copy", torch.clone, "CompositeExplicitAutograd")


def unexpanded(tensor: Tensor) -> Tensor:
    """Shrinks broadcast axes to one entry."""
    return tensor[tuple(slice(1 if stride == 0 else None) for stride in tensor.stride())]


def snapshot(tensor: Tensor) -> Tensor:
    if tensor.requires_grad:
        return tensor.clone()
    copy: Tensor = torch.ops.lowtri.copy(unexpanded(tensor))
    return copy.expand(tensor.shape)


def fit_to_save(value: Any) -> Any:
    """A copy of a tensor whose changes autograd cannot count, and any other value as it is.

    Those are tensors made in inference mode, and those whose memory is shared with NumPy or another
    library, which PyTorch marks as not resizable.
    """
    if type(value) not in PLAIN_TENSORS:
        return value
    is_counted = not value.is_inference() and value.untyped_storage().resizable()
    return value if is_counted else snapshot(value)
