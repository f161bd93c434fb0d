"""What activate() puts in the place of PyTorch's scaled_dot_product_attention, at two depths.

Eager code is met at the top, before masks are converted. Tracers pass through, so that compiled
graphs, and PyTorch's caches of them, are the same with and without lowtri: such a graph calls the
fused CPU kernel and its backward pass, and is met there each time that it runs.
"""

import contextlib
import math
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lowtri._backward import Gradients
from lowtri.torch._attention import attend
from lowtri.torch._op import write_gradients
from lowtri.torch._routing import mask_rules, obstacle
from lowtri.torch._sdpa import attempt
from lowtri.torch._snapshots import PLAIN_TENSORS
from lowtri.torch._stats import hand_back
from lowtri.torch._switch import is_on, switch


class _ThisThread(threading.local):
    hands_back = False


_this_thread = _ThisThread()


def sdpa(
    stock: Callable[..., Any],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    arguments = query, key, value, attn_mask, dropout_p, is_causal
    is_plain = type(query) in PLAIN_TENSORS
    is_watched = not is_plain or torch._C._len_torch_dispatch_stack()
    chosen = torch._C._get_flash_sdp_enabled()
    if is_plain and is_on("top", chosen and not is_watched, drops=dropout_p > 0):
        outcome = attempt(*arguments, scale, enable_gqa)
        if not isinstance(outcome, str):
            return outcome
        hand_back(outcome)
    elif is_watched:
        if switch.held and (dropout_p or not query.ndim == key.ndim == value.ndim == 4):
            hand_back("unfused")
        return stock(*arguments, scale=scale, enable_gqa=enable_gqa)
    elif switch.held and not chosen:
        hand_back("sdpa_kernel")

    _this_thread.hands_back = True
    try:
        return stock(*arguments, scale=scale, enable_gqa=enable_gqa)
    finally:
        _this_thread.hands_back = False


def _attempt_fused(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, dropout: float, rules: dict[str, Any]
) -> tuple[Tensor, Tensor] | str:
    if reason := obstacle(q, k, v, mask):
        return reason
    if dropout:
        return "arguments"  # PyTorch refuses it here
    if not q.dtype == k.dtype == v.dtype:
        return "dtype"
    if mask is not None:
        rules.update(mask_rules(mask, q, k))
    out, lse = attend(q, k, v, rules, False, return_lse=True, out=torch.empty_like(q))
    # As PyTorch's backward pass reads it: tokens ahead of heads, and zero where a row sees nothing.
    _, heads, queries = lse.shape
    theirs = lse.new_empty_strided(lse.shape, (queries * heads, 1, heads))
    return out, torch.nan_to_num(lse, nan=math.nan, posinf=math.inf, neginf=0, out=theirs)


def fused_sdpa(
    stock: Callable[..., Any],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Any:
    if not _this_thread.hands_back and is_on("fused"):
        rules = {"causal": is_causal, "q_offset": 0, "scale": scale}
        try:
            with torch.no_grad():  # autograd has been here already, and will call the next
                outcome = _attempt_fused(query, key, value, attn_mask, dropout_p, rules)
        except (ValueError, TypeError):
            outcome = "arguments"
        if not isinstance(outcome, str):
            return outcome
        hand_back(outcome)
    return stock(query, key, value, dropout_p, is_causal, attn_mask=attn_mask, scale=scale)


def _is_whole(q: Tensor, k: Tensor, v: Tensor) -> bool:
    return bool(q.shape[0] == k.shape[0] == v.shape[0] and k.shape[1] == v.shape[1])


def fused_sdpa_backward(
    stock: Callable[..., Any],
    d_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    lse: Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Any:
    """What lowtri does not take here, it has handed back in the forward pass, and counted there."""
    inputs = query, key, value
    if is_on("fused") and _is_whole(*inputs) and not (dropout_p or obstacle(*inputs, attn_mask)):
        rules = {"causal": is_causal, "q_offset": 0, "scale": scale}
        by_token = [
            torch.empty_permuted(x.shape, (0, 2, 1, 3), dtype=x.dtype, device="cpu") for x in inputs
        ]
        with contextlib.suppress(ValueError, TypeError):
            rules |= {} if attn_mask is None else mask_rules(attn_mask, query, key)
            write_gradients(*inputs, [out, lse, d_out, None], Gradients(*by_token), rules)
            return tuple(by_token)
    return stock(d_out, *inputs, out, lse, dropout_p, is_causal, attn_mask=attn_mask, scale=scale)
