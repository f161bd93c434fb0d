"""The fused inference path of nn.MultiheadAttention and nn.TransformerEncoderLayer.

Taking its place, rather than switching it off, keeps nn.TransformerEncoder's nested tensors: a
padded batch then costs nothing in any layer, and reaches lowtri packed.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from lowtri import _torch_internals as internals
from lowtri._conversions import MAX_WIDTH
from lowtri.torch._attention import attend
from lowtri.torch._routing import FLOATS
from lowtri.torch._snapshots import unexpanded
from lowtri.torch._stats import hand_back
from lowtri.torch._switch import is_on

_SOURCE_MASK, _KEY_PADDING, _PER_HEAD = range(3)  # PyTorch's mask_type


def _mask_fits(mask: Tensor, mask_type: int | None, x: Tensor, heads: int) -> bool:
    batch, tokens, _ = x.shape
    shapes = {
        _SOURCE_MASK: (tokens, tokens),
        _KEY_PADDING: (batch, tokens),
        _PER_HEAD: (batch, heads, tokens, tokens),
    }
    return mask_type is not None and bool(mask.shape == shapes.get(mask_type))


def _obstacle(
    inputs: tuple[Tensor, ...], width: int, heads: int, mask: Tensor | None, mask_type: int | None
) -> str | None:
    query, key, value = inputs
    if query.dtype not in FLOATS:
        return "dtype"
    if query.ndim != 3 or not query.numel() or not 0 < width <= heads * MAX_WIDTH or width % heads:
        return "shape"
    if query.is_nested:
        return None if query is key is value and mask is None else "layout"
    if not query.shape == key.shape == value.shape:
        return "shape"
    return None if mask is None or _mask_fits(mask, mask_type, query, heads) else "mask"


def _project(inputs: tuple[Tensor, ...], weight: Tensor, bias: Tensor, heads: int) -> list[Tensor]:
    """Q, K and V, each with its last axis split into [heads, width]."""
    query, key, value = inputs
    if query is key is value:
        projected = linear(query, weight, bias).chunk(3, -1)
    else:  # as after autocast, which converts one tensor three times
        projected = tuple(map(linear, inputs, weight.chunk(3), bias.chunk(3)))
    return [each.unflatten(-1, (heads, -1)) for each in projected]


def _visible(mask: Tensor, mask_type: int | None) -> Tensor:
    """On this path PyTorch hides a key wherever the mask is not zero, whatever its type."""
    if mask_type == _KEY_PADDING:
        mask = mask[:, None, None]
    return unexpanded(mask).logical_not()


def _side_by_side(projected: list[Tensor], mask: Tensor | None, mask_type: int | None) -> Tensor:
    q, k, v = (each.transpose(1, 2) for each in projected)
    rules = {} if mask is None else {"visible": _visible(mask, mask_type)}
    out: Tensor = attend(q, k, v, rules, token_major=True)
    return out.transpose(1, 2).flatten(2)


def _packed(projected: list[Tensor], lengths: Tensor) -> Tensor:
    q, k, v = projected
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
    inputs = query, key, value
    sizes_and_weights = embed_dim, heads, qkv_weight, qkv_bias, out_weight, out_bias
    arguments = *inputs, *sizes_and_weights, mask, need_weights, average_weights, mask_type
    if not is_on("top"):
        return stock(*arguments)
    reason = (
        "need_weights" if need_weights else _obstacle(inputs, embed_dim, heads, mask, mask_type)
    )
    if reason:
        hand_back(reason)
        return stock(*arguments)

    if not query.is_nested:
        projected = _project(inputs, qkv_weight, qkv_bias, heads)
        return linear(_side_by_side(projected, mask, mask_type), out_weight, out_bias), None

    nested = query.contiguous()
    layout = sizes, _, _ = internals.nested_layout(nested)
    tokens = nested.values()[: nested.numel()].view(-1, embed_dim)
    projected = _project((tokens, tokens, tokens), qkv_weight, qkv_bias, heads)
    out = linear(_packed(projected, sizes[:, 0]), out_weight, out_bias)
    return internals.nested_view(out.flatten(), *layout), None
