"""Attention in flash-attn's layouts and terms, for lowtri.flash_attn and PyTorch's varlen_attn."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from lowtri._arguments import pair
from lowtri._backward import Gradients
from lowtri._tensors import refuse_derivatives
from lowtri.torch._attention import attend
from lowtri.torch._op import write_gradients


def shared_rules(
    dropout: float, scale: float | None, causal: bool, window_size: Any, alibi_slopes: Tensor | None
) -> dict[str, Any]:
    sides = [None if x is None or x < 0 else x for x in pair("window_size", window_size)]
    window = None if sides[0] is None and sides[1] is None else tuple(sides)
    rules = {"scale": scale, "causal": causal, "window": window, "alibi_slopes": alibi_slopes}
    return rules | {"dropout": dropout} if dropout else rules


def heads_first(name: str, tensor: Tensor) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a torch tensor, not {type(tensor).__name__}")
    if tensor.ndim != 4:
        raise ValueError(
            f"{name} has shape {tuple(tensor.shape)}, not [batch, tokens, heads, width]"
        )
    return tensor.transpose(1, 2)


def _attend(q: Tensor, k: Tensor, v: Tensor, rules: dict[str, Any], return_lse: bool) -> Any:
    """Returns (out, lse), with None for an LSE that is not asked for."""
    slopes = rules["alibi_slopes"]
    if slopes is not None and slopes.ndim == 2:
        out, lse = _attend_by_slopes(q, k, v, rules)
        return out, lse if return_lse else None
    result = attend(q, k, v, rules, True, return_lse)
    return result if return_lse else (result, None)


def _attend_by_slopes(q: Tensor, k: Tensor, v: Tensor, rules: dict[str, Any]) -> Any:
    """lowtri takes one slope a head, so each set of slopes gets a call with only its rows live."""
    slopes, bounds = rules["alibi_slopes"], rules.get("cu_seqlens_q")
    lengths = torch.full(q.shape[:1], q.shape[2]) if bounds is None else bounds.diff()
    if len(slopes) != len(lengths) or not len(slopes):
        raise ValueError(f"alibi_slopes has {len(slopes)} rows for {len(lengths)} sequences")
    refuse_derivatives("alibi_slopes", slopes, "lowtri gives it no gradient")
    distinct, owners = slopes.unique(dim=0, return_inverse=True)
    out = lse = None
    for index, row in enumerate(distinct):
        live = {"alibi_slopes": row, "q_lens": lengths * (owners == index)}
        rows, sums = attend(q, k, v, rules | live, True, True)
        out, lse = (rows, sums) if out is None else (out + rows, torch.maximum(lse, sums))
    return out, lse


def batched(q: Tensor, k: Tensor, v: Tensor, rules: dict[str, Any], return_lse: bool) -> Any:
    """On [batch, tokens, heads, width], or with a page table, pools of K and V in that order."""
    q, k, v = heads_first("q", q), heads_first("k", k), heads_first("v", v)
    if rules.get("page_table") is None and not len(q) == len(k) == len(v):
        raise ValueError(f"k and v have batches of {len(k)} and {len(v)}, but q has {len(q)}")
    out, lse = _attend(q, k, v, rules, return_lse)
    return out.transpose(1, 2), lse


def packed(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor | None,
    rules: dict[str, Any],
    return_lse: bool,
) -> Any:
    """On [tokens, heads, width]. With a page table, K and V are pools as for batched()."""
    paged = rules.get("page_table") is not None
    for name, tensor in (("q", q),) if paged else (("q", q), ("k", k), ("v", v)):
        if tensor.ndim != 3:
            raise ValueError(f"{name} has shape {tuple(tensor.shape)}, not [tokens, heads, width]")
    if cu_seqlens_q is None or (cu_seqlens_k is None and not (paged and "cache_lens" in rules)):
        raise ValueError("cu_seqlens_q and cu_seqlens_k are both needed")
    if not paged:
        rules["cu_seqlens_k"] = cu_seqlens_k
    else:
        k, v = heads_first("k", k), heads_first("v", v)
        if cu_seqlens_k is not None and "cache_lens" not in rules:
            rules["cache_lens"] = cu_seqlens_k.diff()
    return _attend(q, k, v, {**rules, "cu_seqlens_q": cu_seqlens_q}, return_lse)


def forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    _longest_q: int,
    _longest_k: int,
    dropout_p: float,
    is_causal: bool,
    return_debug_mask: bool,
    *,
    scale: float | None = None,
    window_size_left: int | None = None,
    window_size_right: int | None = None,
    seqused_k: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    block_table: Tensor | None = None,
    num_splits: int | None = None,
) -> tuple[Tensor, ...]:
    """aten::_flash_attention_forward. num_splits only tunes a GPU's kernel."""
    # varlen_attn hides its tangents from this kernel, and would report zero for them.
    if forward_ad._current_level >= 0:
        raise ValueError("an input may have a tangent, but lowtri has no forward derivative")
    if return_debug_mask:
        raise ValueError("return_debug_mask is set, but lowtri forms no weights")
    window = window_size_left, window_size_right
    rules = shared_rules(dropout_p, scale, is_causal, window, alibi_slopes)
    rules["page_table"] = block_table
    rules["dropout_seed"] = seed = int(torch.randint(2**62, (), device="cpu")) if dropout_p else 0
    if seqused_k is not None:
        rules["cache_lens"] = seqused_k
    with torch.no_grad():  # autograd has been here already, and will call backward()
        if cu_seqlens_q is None:
            out, lse = batched(query, key, value, rules, True)
        else:
            out, lse = packed(query, key, value, cu_seqlens_q, cu_seqlens_k, rules, True)
    # PyTorch does not pass these three on to the backward pass, so the state tells it.
    hidden = not (seqused_k is alibi_slopes is block_table is None)
    random_state = query.new_tensor([seed, hidden], dtype=torch.uint64)
    return out, lse, random_state, random_state.new_zeros(()), query.new_empty(0)


def forward_into(out: Tensor, *arguments: Any, **options: Any) -> Tensor:
    """aten::_flash_attention_forward_no_dropout_inplace."""
    rows, lse, *_ = forward(*arguments, **options)
    if out.shape != rows.shape:
        raise ValueError(f"out has shape {tuple(out.shape)}, not {tuple(rows.shape)}")
    out.copy_(rows)
    return lse


def backward(
    d_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    lse: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    _longest_q: int,
    _longest_k: int,
    dropout_p: float,
    is_causal: bool,
    random_state: Tensor,
    _unused: Tensor,
    *,
    scale: float | None = None,
    window_size_left: int | None = None,
    window_size_right: int | None = None,
) -> tuple[Tensor, ...]:
    """aten::_flash_attention_backward."""
    seed, hidden = random_state.tolist()
    if hidden:
        raise ValueError("PyTorch has no backward pass for seqused_k, alibi_slopes or block_table")
    rules = shared_rules(dropout_p, scale, is_causal, (window_size_left, window_size_right), None)
    rules |= {"dropout_seed": seed, "cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
    gradients = tuple(torch.empty_like(each) for each in (query, key, value))
    tensors = query, key, value, out, d_out, *gradients
    q, k, v, out, d_out, *into = (x.transpose(1, 2) if x.ndim == 4 else x for x in tensors)
    write_gradients(q, k, v, [out, lse, d_out, None], Gradients(*into), rules)
    return gradients
