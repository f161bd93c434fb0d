"""flash-attn 2's functions on CPU tensors, with its signatures and layouts.

Tensors are [batch, tokens, heads, width], or [tokens, heads, width] when packed. Masks line up at
the bottom right, and a window side of -1 is endless. A row that sees nothing has an LSE of -inf.
"""

from typing import Any

import torch
from torch import Tensor

import lowtri
from lowtri._conversions import per_sequence
from lowtri.torch import _flash
from lowtri.torch._routing import learns

__all__ = [
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
]


def _with_extras(out: Tensor, lse: Tensor | None) -> Any:
    """The probabilities are empty, as flash-attn's are without dropout."""
    return out if lse is None else (out, lse, out.new_empty(0))


def _refuse_dropout_mask(dropout: float, return_attn_probs: bool) -> None:
    if dropout and return_attn_probs:
        raise ValueError(
            "return_attn_probs with dropout_p asks for weights, which lowtri never stores"
        )


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Attention over a batch. Results are deterministic whether or not that is asked for."""
    rules = _flash.shared_rules(dropout_p, softmax_scale, causal, window_size, alibi_slopes)
    rules["softcap"] = softcap
    _refuse_dropout_mask(dropout_p, return_attn_probs)
    return _with_extras(*_flash.batched(q, k, v, rules, return_attn_probs))


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """Attention over packed sequences. The two maxima only size a GPU's launch."""
    rules = _flash.shared_rules(dropout_p, softmax_scale, causal, window_size, alibi_slopes)
    rules.update({"softcap": softcap, "page_table": block_table})
    _refuse_dropout_mask(dropout_p, return_attn_probs)
    return _with_extras(
        *_flash.packed(q, k, v, cu_seqlens_q, cu_seqlens_k, rules, return_attn_probs)
    )


def _unstacked(name: str, stacked: Tensor, leading_axes: tuple[str, ...]) -> tuple[Tensor, ...]:
    """`name` has a letter for each tensor in the stack."""
    if stacked.ndim != len(leading_axes) + 3 or stacked.shape[-3] != len(name):
        axes = ", ".join([*leading_axes, str(len(name)), "heads", "width"])
        raise ValueError(f"{name} has shape {tuple(stacked.shape)}, not [{axes}]")
    return tuple(stacked.unbind(-3))


def flash_attn_qkvpacked_func(qkv: Tensor, *options: Any, **named: Any) -> Any:
    """flash_attn_func on [batch, tokens, 3, heads, width]."""
    q, k, v = _unstacked("qkv", qkv, ("batch", "tokens"))
    return flash_attn_func(q, k, v, *options, **named)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *options: Any, **named: Any) -> Any:
    """flash_attn_func, with K and V as [batch, tokens, 2, heads, width]."""
    k, v = _unstacked("kv", kv, ("batch", "tokens"))
    return flash_attn_func(q, k, v, *options, **named)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *options: Any, **named: Any
) -> Any:
    """flash_attn_varlen_func on [tokens, 3, heads, width]."""
    q, k, v = _unstacked("qkv", qkv, ("tokens",))
    packing = cu_seqlens, cu_seqlens, max_seqlen, max_seqlen
    return flash_attn_varlen_func(q, k, v, *packing, *options, **named)


def flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, *options: Any, **named: Any) -> Any:
    """flash_attn_varlen_func, with K and V as [tokens, 2, heads, width]."""
    k, v = _unstacked("kv", kv, ("tokens",))
    return flash_attn_varlen_func(q, k, v, *options, **named)


def _rotated(x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """Turns the leading pairs of each row of x by the angles at [batch, tokens] positions."""
    if cos.ndim != 2 or cos.shape != sin.shape or 2 * cos.shape[1] > x.shape[3]:
        raise ValueError(
            f"rotary_cos and rotary_sin have shapes {tuple(cos.shape)} and {tuple(sin.shape)}, "
            f"not [positions, at most {x.shape[3] // 2}]"
        )
    if positions.numel() and not 0 <= positions.min() <= positions.max() < len(cos):
        raise ValueError(f"cache_seqlens reaches outside the {len(cos)} positions of rotary_cos")
    pairs = cos.shape[1]
    firsts = slice(0, 2 * pairs, 2) if interleaved else slice(0, pairs)
    seconds = slice(1, 2 * pairs, 2) if interleaved else slice(pairs, 2 * pairs)
    cos, sin = cos[positions, None].float(), sin[positions, None].float()
    turned = x.clone()
    turned[..., firsts] = x[..., firsts] * cos - x[..., seconds] * sin
    turned[..., seconds] = x[..., firsts] * sin + x[..., seconds] * cos
    return turned


def _page_table(block_table: Tensor | None, cache_batch_idx: Tensor | None) -> Tensor | None:
    if cache_batch_idx is None:
        return block_table
    if block_table is not None:
        raise ValueError("cache_batch_idx cannot go with block_table")
    return cache_batch_idx[:, None]  # each slot of the cache is one long page


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Stores k and v after the first cache_seqlens tokens of the caches, then attends to them all.

    Pages may have any size. num_splits only tunes a GPU's kernel. Any tensor may require grad, but
    a backward pass through stored k and v, or through pages, raises.
    """
    rules = _flash.shared_rules(0.0, softmax_scale, causal, window_size, alibi_slopes)
    batch = _flash.heads_first("q", q).shape[0]
    pages = _page_table(block_table, cache_batch_idx)
    if pages is None:
        k_cache, v_cache = k_cache[:batch], v_cache[:batch]
    if (k is None) != (v is None) or (rotary_cos is None) != (rotary_sin is None):
        raise ValueError("k goes with v, and rotary_cos with rotary_sin")

    filled = cache_seqlens
    if k is not None and v is not None:
        if cache_seqlens is None:
            raise ValueError("k and v need cache_seqlens, which says where they go")
        tokens = _flash.heads_first("k", k).shape[2]
        filled = cache_seqlens + tokens
        if rotary_cos is not None and rotary_sin is not None:
            starts = torch.tensor(per_sequence("cache_seqlens", cache_seqlens, batch))[:, None]
            angles = rotary_cos, rotary_sin, rotary_interleaved
            # Queries that no rule tells apart all stand at the first new position.
            in_order = bool(causal or rules["window"])
            q = _rotated(q, starts + torch.arange(q.shape[1]) * in_order, *angles)
            k = _rotated(k, starts + torch.arange(tokens), *angles)
        named = {"k_cache": k_cache, "v_cache": v_cache, "k": k, "v": v}
        tensors = (_flash.heads_first(name, tensor) for name, tensor in named.items())
        with torch.no_grad():
            lowtri.cache_append(*tensors, cache_lens=filled, page_table=pages)
    elif rotary_cos is not None:
        raise ValueError("rotary_cos and rotary_sin need k and v")

    lengths = {"cache_lens": filled, "key_starts": cache_leftpad}
    rules.update({"softcap": softcap, "page_table": pages, **lengths})
    out, lse = _flash.batched(q, k_cache, v_cache, rules, return_softmax_lse)
    if k is not None and learns(k, v, k_cache, v_cache):  # autograd has not seen the append
        out, lse = _flash.without_backward((out, lse), k, v)
    return (out, lse) if return_softmax_lse else out
