"""Attention in flash-attn's layouts and terms, for lowtri.flash_attn and PyTorch's varlen_attn."""

from typing import Any

import torch
from torch import Tensor

from lowtri import _context
from lowtri import _torch_internals as internals
from lowtri._backward import Gradients
from lowtri._context import PRECISIONS
from lowtri._conversions import pair
from lowtri._tensors import refuse_derivatives
from lowtri.torch._attention import attend
from lowtri.torch._op import write_gradients
from lowtri.torch._recomputation import first_context
from lowtri.torch._routing import learns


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


class _NoBackward(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    @staticmethod
    def forward(ctx: Any, result: Tensor, *_inputs: Any) -> Tensor:
        return result.detach()

    @staticmethod
    def backward(ctx: Any, _d_result: Tensor) -> Any:
        raise RuntimeError(
            "there is no gradient through an append or a paged cache, here as in flash-attn: "
            "train with flash_attn_func or flash_attn_varlen_func, or detach this result"
        )


def without_backward(results: tuple[Any, ...], *inputs: Any) -> tuple[Any, ...]:
    """Results that were computed under no_grad, tied to their inputs so that backward() raises."""
    return tuple(None if each is None else _NoBackward.apply(each, *inputs) for each in results)


def _attend(q: Tensor, k: Tensor, v: Tensor, rules: dict[str, Any], return_lse: bool) -> Any:
    """Returns (out, lse), with None for an LSE that is not asked for."""
    if rules.get("page_table") is not None and learns(q, k, v):
        with torch.no_grad():
            results = _attend(q, k, v, rules, return_lse)
        return without_backward(results, q, k, v)
    slopes = rules["alibi_slopes"]
    if slopes is not None and slopes.ndim == 2:
        out, lse = _attend_by_slopes(q, k, v, rules)
        return out, lse if return_lse else None
    result = attend(q, k, v, rules, True, return_lse)
    return result if return_lse else (result, None)


def _attend_by_slopes(q: Tensor, k: Tensor, v: Tensor, rules: dict[str, Any]) -> Any:
    """lowtri takes one slope a head, so each set of slopes gets a call with only its rows live."""
    slopes, bounds = rules["alibi_slopes"], rules.get("cu_seqlens_q")
    lengths = torch.full(q.shape[:1], q.shape[2]) if bounds is None else rules["q_lens"]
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
    if rules.get("page_table") is None and not q.shape[0] == k.shape[0] == v.shape[0]:
        raise ValueError(f"k and v have batches of {len(k)} and {len(v)}, but q has {len(q)}")
    out, lse = _attend(q, k, v, rules, return_lse)
    return out.transpose(1, 2), lse


def _stretched(name: str, bounds: Any, tokens: int) -> tuple[Tensor, Tensor]:
    """Bounds whose last sequence takes in any tokens after it, and the true lengths."""
    bounds = torch.as_tensor(bounds)
    if bounds.ndim != 1:
        raise ValueError(f"{name} has shape {tuple(bounds.shape)}, not [batch + 1]")
    return torch.cat([bounds[:-1], bounds[-1:].clamp(min=tokens)]), bounds[1:] - bounds[:-1]


def _with_packing(
    rules: dict[str, Any], q: Tensor, k: Tensor, cu_seqlens_q: Any, cu_seqlens_k: Any
) -> dict[str, Any]:
    """flash-attn ignores tokens past the last sequence. To lowtri they are that one's padding."""
    packing = {}
    packing["cu_seqlens_q"], packing["q_lens"] = _stretched(
        "cu_seqlens_q", cu_seqlens_q, q.shape[0]
    )
    if cu_seqlens_k is not None:
        bounds, packing["cache_lens"] = _stretched("cu_seqlens_k", cu_seqlens_k, k.shape[0])
        if rules.get("page_table") is None:
            packing["cu_seqlens_k"] = bounds
    return packing | rules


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
    if paged:
        k, v = heads_first("k", k), heads_first("v", v)
    return _attend(q, k, v, _with_packing(rules, q, k, cu_seqlens_q, cu_seqlens_k), return_lse)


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
    if internals.has_dual_level():
        raise ValueError("an input may have a tangent, but lowtri has no forward derivative")
    if return_debug_mask:
        raise ValueError("return_debug_mask is set, but lowtri forms no weights")
    window = window_size_left, window_size_right
    rules = shared_rules(dropout_p, scale, is_causal, window, alibi_slopes)
    rules["page_table"] = block_table
    rules["dropout_seed"] = seed = int(torch.randint(2**62, (), device="cpu")) if dropout_p else 0
    if seqused_k is not None:
        rules["cache_lens"] = seqused_k
    with torch.no_grad(), first_context():  # autograd has been here, and will call backward()
        precision = 1 + PRECISIONS.index(_context.info()["precision"])
        if cu_seqlens_q is None:
            out, lse = batched(query, key, value, rules, True)
        else:
            out, lse = packed(query, key, value, cu_seqlens_q, cu_seqlens_k, rules, True)
    # PyTorch does not pass these three on to the backward pass, so the state tells it of them,
    # and of the precision.
    hidden = not (seqused_k is alibi_slopes is block_table is None)
    random_state = query.new_tensor([seed, 2 * precision + hidden], dtype=torch.uint64)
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
    seed, state = random_state.tolist()
    precision, hidden = divmod(state, 2)
    if hidden:
        raise ValueError("PyTorch has no backward pass for seqused_k, alibi_slopes or block_table")
    rules = shared_rules(dropout_p, scale, is_causal, (window_size_left, window_size_right), None)
    rules["dropout_seed"] = seed
    if cu_seqlens_q is not None:
        rules = _with_packing(rules, query, key, cu_seqlens_q, cu_seqlens_k)
    gradients = tuple(torch.empty_like(each) for each in (query, key, value))
    tensors = query, key, value, out, d_out, *gradients
    q, k, v, out, d_out, *into = (x.transpose(1, 2) if x.ndim == 4 else x for x in tensors)
    # varlen_attn passes zeros for the state, but its autograd function has a log.
    with _context.at_precision(PRECISIONS[precision - 1]) if precision else first_context():
        write_gradients(q, k, v, [out, lse, d_out, None], Gradients(*into), rules)
    return gradients
