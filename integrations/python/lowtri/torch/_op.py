"""torch.ops.lowtri: what torch.compile, torch.export and the profiler see as one opaque call."""

import functools
from typing import Any

import torch
from torch import Tensor

import lowtri
from lowtri._tensors import refuse_derivatives
from lowtri.torch._routing import read_mask
from lowtri.torch._stats import tally

# Saved programs name these arguments: add to the end, and change none. Most are the rules of
# lowtri.attention. attn_mask is a mask of PyTorch's, which may turn out to be padding.
_ARGUMENTS = (
    "Tensor q, Tensor k, Tensor v, *, Tensor? visible=None, Tensor? bias=None, "
    "Tensor? sinks=None, bool causal=False, SymInt? q_offset=None, int? window_left=None, "
    "float? scale=None, float? softcap=None, bool token_major=False, "
    "int? window_right=None, int? global_keys=None, int? chunk=None, Tensor? q_offsets=None, "
    "Tensor? cache_lens=None, Tensor? key_starts=None, Tensor? key_ends=None, "
    "Tensor? q_lens=None, Tensor? prefix_lens=None, Tensor? q_positions=None, "
    "Tensor? key_positions=None, Tensor? blocked=None, Tensor? block_mask=None, "
    "int[]? block_size=None, Tensor? bias_scale=None, float? mask_below=None, "
    "Tensor? alibi_slopes=None, Tensor? cu_seqlens_q=None, Tensor? cu_seqlens_k=None, "
    "Tensor? page_table=None, Tensor? k_descale=None, Tensor? v_descale=None, "
    "str? precision=None, int? threads=None, ScalarType? out_dtype=None, Tensor? attn_mask=None"
)
# These would mean something else once padding became key_starts and key_ends.
_NOT_BESIDE_ATTN_MASK = {"chunk", "prefix_lens", "global_keys", "bias_scale", "mask_below"}


def empty_output(q: Tensor, width: int, token_major: bool, dtype: Any = None) -> Tensor:
    if token_major and q.ndim == 4:
        batch, heads, queries, _ = q.shape
        return q.new_empty(batch, queries, heads, width, dtype=dtype).transpose(1, 2)
    return q.new_empty(*q.shape[:-1], width, dtype=dtype)


def _fake(return_lse: bool, q: Tensor, _k: Tensor, v: Tensor, **options: Any) -> Any:
    out = empty_output(q, v.shape[-1], options.get("token_major", False), options.get("out_dtype"))
    if not return_lse:
        return out
    rows = (q.shape[1], q.shape[0]) if q.ndim == 3 else q.shape[:3]
    return out, q.new_empty(rows, dtype=torch.float32)


def _attend(
    return_lse: bool,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    window_left: int | None = None,
    window_right: int | None = None,
    q_offsets: Tensor | None = None,
    attn_mask: Tensor | None = None,
    token_major: bool = False,
    out_dtype: Any = None,
    **rules: Any,
) -> Any:
    if attn_mask is not None and (clashes := _NOT_BESIDE_ATTN_MASK & rules.keys()):
        raise ValueError(f"attn_mask cannot go with {min(clashes)}: give it as visible or bias")
    spelled_otherwise = {} if attn_mask is None else read_mask(attn_mask, q, k)
    if q_offsets is not None:
        spelled_otherwise["q_offset"] = q_offsets
    window = None if window_left is window_right is None else (window_left, window_right)
    out = empty_output(q, v.shape[-1], token_major, out_dtype)
    result = lowtri.attention(
        q, k, v, window=window, out=out, return_lse=return_lse, **rules, **spelled_otherwise
    )
    tally.served += 1
    return result


def _without_derivatives(op: Any, keys: Any, q: Tensor, k: Tensor, v: Tensor, **rules: Any) -> Any:
    """Left to itself, PyTorch takes the derivatives of an op that has none to be zero."""
    for name, value in (("q", q), ("k", k), ("v", v), *rules.items()):
        if isinstance(value, Tensor):
            refuse_derivatives(name, value)
    with torch._C._AutoDispatchBelowAutograd():
        return op.redispatch(keys & torch._C._after_autograd_keyset, q, k, v, **rules)


def _define(name: str, return_lse: bool) -> None:
    _library.define(f"{name}({_ARGUMENTS}) -> {'(Tensor, Tensor)' if return_lse else 'Tensor'}")
    op = getattr(torch.ops.lowtri, name).default
    _library.impl(name, functools.partial(_attend, return_lse), "CPU")
    _library.impl(name, functools.partial(_without_derivatives, op), "Autograd", with_keyset=True)
    torch.library.register_fake(op, functools.partial(_fake, return_lse), lib=_library)


_library: Any = torch.library.Library("lowtri", "DEF")
_define("attention", return_lse=False)
_define("attention_with_lse", return_lse=True)
