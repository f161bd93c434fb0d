"""The fused inference path of nn.MultiheadAttention and nn.TransformerEncoderLayer.

Taking its place, rather than switching it off, keeps nn.TransformerEncoder's nested tensors: a
padded batch then costs nothing in any layer, and reaches lowtri packed.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from lowtri._arguments import MAX_WIDTH
from lowtri.torch._attention import attend
from lowtri.torch._routing import FLOATS, mask_rules
from lowtri.torch._stats import hand_back

_SOURCE_MASK, _KEY_PADDING, _PER_HEAD = range(3)  # PyTorch's mask_type
_MASK_RANKS = {_SOURCE_MASK: 2, _KEY_PADDING: 2, _PER_HEAD: 4}


def _obstacle(
    x: Tensor, head_width: int, mask: Tensor | None, mask_type: int | None, need_weights: bool
) -> str | None:
    if need_weights:
        return "need_weights"
    if x.dtype not in FLOATS:
        return "dtype"
    if x.ndim != 3 or not 0 < head_width <= MAX_WIDTH or not x.numel():
        return "shape"
    if mask is not None and (x.is_nested or mask_type is None):
        return "mask"
    return "mask" if mask is not None and mask.ndim != _MASK_RANKS.get(mask_type or 0) else None


def _visible(mask: Tensor, mask_type: int | None) -> Tensor:
    """On this path PyTorch hides a key wherever the mask is not zero, whatever its type."""
    if mask_type == _KEY_PADDING:
        mask = mask[:, None, None]
    return mask[tuple(slice(None if stride else 1) for stride in mask.stride())].logical_not()


def _side_by_side(projected: Tensor, mask: Tensor | None, mask_type: int | None) -> Tensor:
    """From [batch, tokens, 3, heads, width] to [batch, tokens, heads * width]."""
    q, k, v = projected.permute(2, 0, 3, 1, 4).unbind()
    rules = {} if mask is None else mask_rules(_visible(mask, mask_type), q, k)
    out: Tensor = attend(q, k, v, rules, token_major=True)
    return out.transpose(1, 2).flatten(2)


def _packed(projected: Tensor, lengths: Tensor) -> Tensor:
    """From [tokens, 3, heads, width] to [tokens, heads * width]."""
    q, k, v = projected.unbind(1)
    bounds = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    out: Tensor = attend(q, k, v, {"cu_seqlens_q": bounds, "cu_seqlens_k": bounds}, False)
    return out.flatten(1)


def attention(
    stock: Callable[..., Any],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> Any:
    reason = _obstacle(query, embed_dim // max(heads, 1), mask, mask_type, need_weights)
    if reason or not (query is key is value):
        hand_back(reason or "arguments")
        sizes_and_weights = embed_dim, heads, qkv_weight, qkv_bias, out_weight, out_bias
        options = mask, need_weights, average_weights, mask_type
        return stock(query, key, value, *sizes_and_weights, *options)

    if not query.is_nested:
        projected = linear(query, qkv_weight, qkv_bias).unflatten(-1, (3, heads, -1))
        return linear(_side_by_side(projected, mask, mask_type), out_weight, out_bias), None

    nested = query.contiguous()
    sizes = nested._nested_tensor_size()
    tokens = nested.values()[: nested.numel()].view(-1, embed_dim)
    projected = linear(tokens, qkv_weight, qkv_bias).unflatten(-1, (3, heads, -1))
    out = linear(_packed(projected, sizes[:, 0]), out_weight, out_bias)
    layout = sizes, nested._nested_tensor_strides(), nested._nested_tensor_storage_offsets()
    return torch._nested_view_from_buffer(out.flatten(), *layout), None
