"""PyTorch's scaled_dot_product_attention, in lowtri's terms."""

from typing import Any

import torch
from torch import Tensor, is_autocast_enabled
from torch._C._autograd import _profiler_enabled
from torch.compiler import is_compiling

from lowtri import _context, _native
from lowtri.torch._attention import attend
from lowtri.torch._routing import autocast, learns, mask_rules, obstacle
from lowtri.torch._stats import hand_back, tally

# Bound now, so that lowtri's function can be assigned over PyTorch's and still fall back to it.
_pytorch_attention = torch.nn.functional.scaled_dot_product_attention


def _four_axes(tensor: Tensor, batch: tuple[int, ...]) -> Tensor:
    """Broadcasts the axes ahead of [heads, rows, columns] to `batch`, and joins them into one."""
    tensor = tensor[(None,) * (len(batch) + 3 - tensor.ndim)]
    return tensor.expand(*batch, -1, -1, -1).flatten(0, -4)


def _heads(tensor: Tensor) -> Any:
    return tensor.shape[-3] if tensor.ndim > 2 else 1


def _plain_mask(mask: Tensor, q: Tensor, rank: int) -> bool:
    # CausalBias and its like stand for a mask without holding one.
    stands_in = type(mask).__module__ == "torch.nn.attention.bias"
    return (
        not stands_in and mask.dtype in (torch.bool, torch.float32, q.dtype) and mask.ndim <= rank
    )


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, rules: dict[str, Any]) -> Tensor:
    if mask is not None:
        rules.update(mask_rules(mask, q, k))
    # As in PyTorch, the result is laid out like the query.
    _, head_stride, token_stride, _ = q.stride()
    out: Tensor = attend(q, k, v, rules, bool(head_stride < token_stride))
    return out


def _attend_broadcasting(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, rules: dict[str, Any]
) -> Tensor:
    batch = torch.broadcast_shapes((1,), q.shape[:-3], k.shape[:-3], v.shape[:-3])
    rank = max(q.ndim, k.ndim, v.ndim)
    mask = None if mask is None else _four_axes(mask, batch)
    out = _attend(_four_axes(q, batch), _four_axes(k, batch), _four_axes(v, batch), mask, rules)
    return out.reshape((*batch, *out.shape[1:])[-rank:])


def _nothing_comes_between() -> bool:
    return not (is_compiling() or _profiler_enabled() or is_autocast_enabled("cpu"))


def attempt(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor | str:
    """The result, or the reason why this call is PyTorch's."""
    if mask is None and not dropout and _nothing_comes_between():
        context = _context.current()
        out: Tensor | None = _native.sdpa_directly(
            context, query, key, value, is_causal, scale, enable_gqa
        )
        if out is not None:
            tally.served += 1
            return out

    if reason := obstacle(query, key, value, mask):
        return reason
    q, k, v = autocast(query, key, value)
    if not q.dtype == k.dtype == v.dtype:
        return "dtype"
    if isinstance(scale, Tensor) or not 0 <= dropout <= 1:
        return "arguments"

    heads, k_heads, v_heads = _heads(q), _heads(k), _heads(v)
    if k_heads != v_heads or k_heads == 0 or heads == 0:
        return "shape"
    if k_heads != heads and k_heads != 1 and not (enable_gqa and heads % k_heads == 0):
        return "shape"
    if mask is not None and (is_causal or not _plain_mask(mask, q, max(q.ndim, k.ndim))):
        return "mask"

    rules = {"causal": is_causal, "q_offset": 0, "scale": scale}
    if dropout:
        rules["dropout"] = dropout
    plain = q.ndim == k.ndim == v.ndim == 4 and q.shape[0] >= max(k.shape[0], v.shape[0])
    result = (_attend if plain else _attend_broadcasting)(q, k, v, mask, rules)
    # Where PyTorch has no fused kernel, it saves no result, so callers may edit theirs in place.
    fused = plain and q.shape[3] == v.shape[3] and not (dropout or learns(mask))
    return result.clone() if result.requires_grad and not fused else result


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

    Calls under torch.func, and tensors that lowtri does not take, go to PyTorch.
    """
    outcome = attempt(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)
    if not isinstance(outcome, str):
        return outcome
    if not tally.intercepts:
        hand_back(outcome)
    return _pytorch_attention(
        query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )
