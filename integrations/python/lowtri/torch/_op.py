"""torch.ops.lowtri.attention: what torch.compile and torch.export see as one opaque call."""

from typing import Any

import torch
from torch import Tensor

import lowtri
from lowtri._arguments import MAX_WIDTH

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)

_library: Any = torch.library.Library("lowtri", "DEF")
_library.define(
    "attention(Tensor q, Tensor k, Tensor v, *, Tensor? visible=None, Tensor? bias=None, "
    "Tensor? sinks=None, bool causal=False, SymInt? q_offset=None, int? window_left=None, "
    "float? scale=None, float? softcap=None, bool token_major=False) -> Tensor"
)


def _empty_result(
    q: Tensor, k: Tensor, v: Tensor, *, token_major: bool = False, **_rules: Any
) -> Tensor:
    batch, heads, queries, _ = q.shape
    if token_major:
        return q.new_empty(batch, queries, heads, v.shape[3]).transpose(1, 2)
    return q.new_empty(batch, heads, queries, v.shape[3])


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    window_left: int | None = None,
    token_major: bool = False,
    **rules: Any,
) -> Tensor:
    out = _empty_result(q, k, v, token_major=token_major)
    window = None if window_left is None else (window_left, None)
    lowtri.attention(q, k, v, window=window, out=out, **rules)
    return out


_library.impl("attention", _attend, "CPU")
torch.library.register_fake("lowtri::attention", _empty_result, lib=_library)


def serves(q: Tensor, k: Tensor, v: Tensor, *others: Tensor | None, dropout: float) -> bool:
    """Whether this is a call for lowtri, rather than for PyTorch's own kernel."""
    if dropout or q.dtype not in _FLOATS or k.dtype not in _FLOATS or v.dtype not in _FLOATS:
        return False
    for tensor in (q, k, v, *others):
        if tensor is not None and (
            tensor.device.type != "cpu"
            or tensor.is_nested
            or (tensor.requires_grad and torch.is_grad_enabled())
        ):
            return False
    if min(q.ndim, k.ndim, v.ndim) < 2:
        return False
    return bool(0 < q.shape[-1] <= MAX_WIDTH and 0 < v.shape[-1] <= MAX_WIDTH)


def autocast(*tensors: Tensor) -> tuple[Tensor, ...]:
    """The tensors as PyTorch's own attention would receive them."""
    if not torch.is_autocast_enabled("cpu"):
        return tensors
    return tuple(tensor.to(torch.get_autocast_dtype("cpu")) for tensor in tensors)
