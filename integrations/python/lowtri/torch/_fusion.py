"""Whether PyTorch would use its fused kernel for a call, and what callers can see of that."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from lowtri import _torch_internals as internals


def surely(*conditions: Any) -> bool:
    """Of symbolic sizes, only what holds for all: to ask more would tie a graph to some of them."""
    if not is_compiling():
        return all(conditions)
    is_known = torch.fx.experimental.symbolic_shapes.statically_known_true
    return all(is_known(condition) for condition in conditions)


def is_empty(*tensors: Tensor) -> bool:
    return any(surely(tensor.numel() == 0) for tensor in tensors)


def pytorch_would_fuse(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, enable_gqa: bool
) -> bool:
    """For a call without dropout. It decides the result's strides, and what may be edited later."""
    is_allowed = is_compiling() or internals.may_fuse()
    if not (is_allowed and q.ndim == k.ndim == v.ndim == 4) or is_empty(q, k):
        return False
    if mask is not None and (mask.requires_grad or mask.ndim not in (2, 4)):
        return False
    (batch, heads, _, width), (k_batch, k_heads, _, _) = q.shape, k.shape
    return (
        surely(batch == k_batch, batch == v.shape[0], width == v.shape[3])
        and surely(q.stride(3) == 1, k.stride(3) == 1, v.stride(3) == 1)
        and (enable_gqa or surely(heads == k_heads))
    )


def autocast_keeps_its_grad(mask: Tensor) -> bool:
    """Its cached conversion of a float32 weight requires grad even under no_grad."""
    if is_compiling() or not (mask.requires_grad and mask.is_leaf):
        return False
    return bool(mask.dtype == torch.float32 and not torch.is_inference_mode_enabled())


def laid_out_like(out: Tensor, query: Tensor) -> Tensor:
    """As PyTorch's fused kernel lays its result out, since unedited code may view() it."""
    if is_compiling() or query.is_contiguous() or out.stride() == query.stride():
        return out
    theirs = torch.empty_like(query)
    return out if out.stride() == theirs.stride() else theirs.copy_(out)
