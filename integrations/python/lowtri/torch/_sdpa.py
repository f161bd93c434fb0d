"""PyTorch's scaled_dot_product_attention, in lowtri's terms."""

from typing import Any

import torch
from torch import Tensor, is_autocast_enabled
from torch.compiler import is_compiling

from lowtri import _context, _native
from lowtri import _torch_internals as internals
from lowtri.torch import _onnx
from lowtri.torch._attention import attend
from lowtri.torch._fusion import (
    autocast_keeps_its_grad,
    is_empty,
    laid_out_like,
    pytorch_would_fuse,
    surely,
)
from lowtri.torch._routing import autocast, learns, mask_rules, obstacle
from lowtri.torch._snapshots import snapshot
from lowtri.torch._stats import hand_back, tally
from lowtri.torch._switch import switch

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


def _attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, rules: dict[str, Any], token_major: bool
) -> Tensor:
    if mask is not None:
        rules.update(mask_rules(mask, q, k, v))
    out: Tensor = attend(q, k, v, rules, token_major)
    return out


def _attend_broadcasting(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, rules: dict[str, Any]
) -> Tensor:
    batch = torch.broadcast_shapes((1,), q.shape[:-3], k.shape[:-3], v.shape[:-3])
    rank = max(q.ndim, k.ndim, v.ndim)
    mask = None if mask is None else _four_axes(mask, batch)
    q, k, v = (_four_axes(each, batch) for each in (q, k, v))
    out = _attend(q, k, v, mask, rules, token_major=False)
    # Not a view to autograd, which forbids editing one that a checkpoint returns.
    return internals.reshaped_as_no_view(out, (*batch, *out.shape[1:])[-rank:])


def _nothing_comes_between() -> bool:
    return not (
        is_compiling()
        or internals.is_profiled()
        or is_autocast_enabled("cpu")
        or _native.may_repeat()
    )


def _shapes_fit(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, enable_gqa: bool) -> bool:
    heads, k_heads = _heads(q), _heads(k)
    if k_heads != _heads(v) or k_heads == 0 or heads == 0:
        return False
    if k_heads != heads and k_heads != 1 and not (enable_gqa and heads % k_heads == 0):
        return False
    # With an empty input, PyTorch neither broadcasts nor reads the mask.
    return not is_empty(q, k, v) or (mask is None and q.shape[:-2] == k.shape[:-2] == v.shape[:-2])


def _serve(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, rules: dict[str, Any], fused: bool
) -> Tensor:
    if fused:
        token_major = surely(q.stride(1) < q.stride(2))
        return laid_out_like(_attend(q, k, v, mask, rules, token_major), q)
    # Unfused, PyTorch saves only tensors of its own, so callers may edit theirs and the result.
    if is_saved := learns(q, k, v, mask):
        q, k, v = snapshot(q), snapshot(k), snapshot(v)
        mask = mask if mask is None or mask.dtype == torch.bool else snapshot(mask)
    if q.ndim == k.ndim == v.ndim == 4 and surely(q.shape[0] >= max(k.shape[0], v.shape[0])):
        out = _attend(q, k, v, mask, rules, token_major=False)
    else:
        out = _attend_broadcasting(q, k, v, mask, rules)
    return out.clone() if is_saved else out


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
    if _nothing_comes_between():
        arguments = query, key, value, mask, dropout, is_causal, scale, enable_gqa
        may_fuse = internals.may_fuse()
        out: Tensor | None = _native.sdpa_directly(*arguments, _context.current(), may_fuse)
        if out is not None:
            tally.served += 1
            return out

    if reason := obstacle(query, key, value, mask):
        return reason
    if _onnx.is_exporting():
        return "onnx"
    is_weight = mask is not None and autocast_keeps_its_grad(mask)
    q, k, v, mask = autocast(query, key, value, mask)
    if not q.dtype == k.dtype == v.dtype:
        return "dtype"
    if isinstance(scale, Tensor) or not 0 <= dropout <= 1:
        return "arguments"
    if not _shapes_fit(q, k, v, mask, enable_gqa):
        return "shape"
    if mask is not None and (is_causal or not _plain_mask(mask, q, max(q.ndim, k.ndim))):
        return "mask"

    rules = {"causal": is_causal, "q_offset": 0, "scale": scale}
    if dropout:
        rules["dropout"] = dropout
    if dropout == 1:
        rules["dropout_seed"] = 0  # PyTorch draws no random number for it
    fused = not (dropout or is_weight) and pytorch_would_fuse(q, k, v, mask, enable_gqa)
    if not fused and torch.jit.is_tracing():
        return "unfused"  # a trace would fix the batch axes, and the copies that gradients need
    try:
        return _serve(q, k, v, mask, rules, fused)
    except (ValueError, TypeError):
        return "arguments"  # if PyTorch refuses them too, it does so in its own words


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
    if not switch.held:  # or else it is counted when it reaches PyTorch's function
        hand_back(outcome)
    return _pytorch_attention(
        query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )
