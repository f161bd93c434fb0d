"""PyTorch's scaled_dot_product_attention, in lowtri's terms."""

from typing import Any

import torch
from torch import Tensor

from lowtri.torch._op import autocast, serves

# Bound now, so that lowtri's function can be assigned over PyTorch's and still fall back to it.
_pytorch_attention = torch.nn.functional.scaled_dot_product_attention


def _four_axes(tensor: Tensor, batch: tuple[int, ...]) -> Tensor:
    """Broadcasts the axes ahead of [heads, rows, columns] to `batch`, and joins them into one."""
    tensor = tensor[(None,) * (len(batch) + 3 - tensor.ndim)]
    return tensor.expand(*batch, -1, -1, -1).flatten(0, -4)


def _plain_mask(mask: Tensor | None, q: Tensor, is_causal: bool) -> bool:
    if mask is None:
        return True
    # CausalBias and its like stand for a mask without holding one.
    stands_in = type(mask).__module__ == "torch.nn.attention.bias"
    return not (is_causal or stands_in) and mask.dtype in (torch.bool, torch.float32, q.dtype)


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, **rules: Any) -> Tensor:
    if mask is not None:
        rules["visible" if mask.dtype == torch.bool else "bias"] = mask
    # As in PyTorch, the result is laid out like the query.
    token_major = bool(q.stride(1) < q.stride(2))
    out: Tensor = torch.ops.lowtri.attention(q, k, v, token_major=token_major, **rules)
    return out


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """torch.nn.functional.scaled_dot_product_attention, computed by lowtri on PyTorch's threads.

    Calls that need gradients or dropout, and tensors that lowtri does not take, go to PyTorch.
    """
    if serves(query, key, value, attn_mask, dropout=dropout_p):
        q, k, v = autocast(query, key, value)
        heads, k_heads, v_heads = (x.shape[-3] if x.ndim > 2 else 1 for x in (q, k, v))
        grouped = k_heads in (1, heads) or (enable_gqa and k_heads > 0 and heads % k_heads == 0)
        if (
            q.dtype == k.dtype == v.dtype
            and grouped
            and v_heads == k_heads > 0
            and _plain_mask(attn_mask, q, is_causal)
        ):
            rules = {"causal": is_causal, "q_offset": 0, "scale": scale}
            if q.ndim == k.ndim == v.ndim == 4 and q.shape[0] >= max(k.shape[0], v.shape[0]):
                return _attend(q, k, v, attn_mask, **rules)

            batch = torch.broadcast_shapes((1,), q.shape[:-3], k.shape[:-3], v.shape[:-3])
            rank = max(q.ndim, k.ndim, v.ndim)
            mask = None if attn_mask is None else _four_axes(attn_mask, batch)
            out = _attend(
                _four_axes(q, batch), _four_axes(k, batch), _four_axes(v, batch), mask, **rules
            )
            return out.reshape((*batch, *out.shape[1:])[-rank:])

    return _pytorch_attention(
        query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )
