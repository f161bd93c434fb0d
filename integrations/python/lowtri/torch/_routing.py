"""Which calls are for lowtri, and how PyTorch's conventions read in its terms."""

from typing import Any

import torch
from torch import Tensor

from lowtri import _torch_internals as internals
from lowtri._conversions import MAX_WIDTH
from lowtri.torch._snapshots import snapshot

FLOATS = (torch.float32, torch.float16, torch.bfloat16)


def learns(*tensors: Any) -> bool:
    """Whether autograd will want the gradient of any of them."""
    return torch.is_grad_enabled() and any(
        isinstance(x, Tensor) and x.requires_grad for x in tensors
    )


def obstacle(q: Tensor, k: Tensor, v: Tensor, *others: Tensor | None) -> str | None:
    """Why PyTorch's own kernel should take this call, as a reason for hand_back(), or None."""
    for tensor in (q, k, v, *others):
        if tensor is None:
            continue
        if not isinstance(tensor, Tensor) or tensor.is_nested:
            return "layout"
        if not tensor.is_cpu:
            return "device"
    # A transform's wrapper does not tell whether the tensor inside it needs a derivative.
    if internals.has_dual_level() or internals.is_transformed():
        return "transform"
    if q.dtype not in FLOATS or k.dtype not in FLOATS or v.dtype not in FLOATS:
        return "dtype"
    if q.ndim < 2 or k.ndim < 2 or v.ndim < 2:
        return "shape"
    return None if 0 < q.shape[-1] <= MAX_WIDTH and 0 < v.shape[-1] <= MAX_WIDTH else "shape"


def autocast(*tensors: Any) -> tuple[Any, ...]:
    """The tensors as PyTorch's own attention would receive them. A mask may be None."""
    if not torch.is_autocast_enabled("cpu"):
        return tensors
    lower = torch.get_autocast_dtype("cpu")
    return tuple(x.to(lower) if x is not None and x.dtype in FLOATS else x for x in tensors)


def mask_rules(mask: Tensor, q: Tensor, k: Any, v: Any = None) -> dict[str, Any]:
    """An attn_mask as rules for attend()."""
    if mask.dtype != torch.bool:
        return {"bias": mask}
    # PyTorch saves its own conversion of a boolean mask, so callers may refill theirs. A graph
    # learns only as it runs whether anything is saved, and leaves that copy to the op.
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return {"attn_mask": mask}
    return {"visible": snapshot(mask) if learns(q, k, v) else mask}
