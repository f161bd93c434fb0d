"""lowtri.attention."""

import inspect
from typing import Any, Literal, overload

from lowtri import _context, _native, _tensors
from lowtri._rules import Data, Rules, Unpack

convert_and_attend = _tensors.uncompiled(_native.attend)


@overload
def attention(
    q: Data,
    k: Any,
    v: Any,
    *,
    return_lse: Literal[False] = False,
    threads: int | None = None,
    out: Data | None = None,
    **rules: Unpack[Rules],
) -> Data: ...


@overload
def attention(
    q: Data,
    k: Any,
    v: Any,
    *,
    return_lse: Literal[True],
    threads: int | None = None,
    out: Data | None = None,
    **rules: Unpack[Rules],
) -> tuple[Data, Data]: ...


@overload
def attention(
    q: Data,
    k: Any,
    v: Any,
    *,
    return_lse: bool,
    threads: int | None = None,
    out: Data | None = None,
    **rules: Unpack[Rules],
) -> Data | tuple[Data, Data]: ...


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    return_lse: bool = False,
    threads: int | None = None,
    out: Any = None,
    **rules: Unpack[Rules],
) -> Any:
    """softmax(score) V over the keys that each query sees, with no score matrix stored.

        score = softcap(scale * q.k) + bias_scale * bias - alibi_slope * |p - j|

    Row i lines up with key column i + q_offset; by default the last row lines up with the last
    filled column. The positions p of a query and j of a key are columns counted from key_starts,
    unless given outright. All visibility rules intersect. A row that sees nothing is zero.

    Args:
        q: [batch, heads, queries, width], a NumPy array or torch tensor with any strides.
        k: [batch, kv_heads, keys, width].
        v: [batch, kv_heads, keys, value_width].
        causal: Visible where j <= p, or j < prefix_lens.
        scale: By default 1 / sqrt(width).
        q_offset: One number, or one per sequence. PyTorch's is_causal is 0.
        cache_lens: The filled columns of each sequence, new tokens included.
        q_positions, key_positions: p and j, each [tokens] or [batch, tokens].
        key_starts, key_ends: Visible where key_starts <= column < key_ends.
        q_lens: Rows from here on see nothing.
        window: (left, right): visible where p - left <= j <= p + right, or j < global_keys.
            A side that is None is endless.
        chunk: Visible where j and p lie in the same chunk of this many positions.
        q_segments, key_segments: Visible where the two are equal; shaped as the positions are.
        block_mask: True for each visible block of block_size = (rows, keys).
        key_indices: The columns that each query sees, in any order, with -1 as padding:
            [queries, count] or [batch, heads, queries, count]. Its heads may be any divisor of q's.
        index_block: Index i then names this many columns, from i * index_block on.
        visible, blocked: Booleans that broadcast to [batch, heads, queries, keys].
        bias: Broadcasts likewise. Hidden where it is -inf, or at most mask_below.
        bias_scale, alibi_slopes, sinks: One value per head. A sink is a logit with no value.
        softcap: softcap * tanh(score / softcap); zero is off.
        dropout, dropout_seed: Drops each weight with this probability, as the seed decides.
        reproducible: A row's bits depend only on its query and its visible keys and values.
        return_lse: Also return each row's natural log-sum-exp, [batch, heads, queries].
        cu_seqlens_q, cu_seqlens_k: [batch + 1] bounds of sequences packed into q, or k and v.
        page_table: [batch, pages]; k and v are then [page_count, kv_heads, page_size, width].
        k_descale, v_descale: Multiply the stored K and V; broadcast to [batch, kv_heads].
        threads: The most threads to use.
        precision: "half" allows int16 products, which are as accurate as f16, and "fast" bf16
            or int8 ones too. "f32" forbids all three.
        out: Where to write the result, in float32, float16 or bfloat16.

    Returns:
        [batch, heads, queries, value_width], of q's kind and type unless `out` is given.
    """
    context = _context.current()
    result = _native.attend_directly(context, q, k, v, rules, out, return_lse, threads, False)
    if result is None:
        result = convert_and_attend(context, q, k, v, rules, out, return_lse, threads, False)
    if out is not None:
        _tensors.mark_written(out)
    return result


def _spelled_out(signature: inspect.Signature) -> inspect.Signature:
    """Lists each rule for help() and inspect. Taken as **rules, only those given cost any time."""
    q, k, v, *options, _ = signature.parameters.values()
    defaults = dict.fromkeys(Rules.__annotations__) | {"causal": False, "global_keys": 0}
    keyword = inspect.Parameter.KEYWORD_ONLY
    rules = [inspect.Parameter(name, keyword, default=value) for name, value in defaults.items()]
    return signature.replace(parameters=[q, k, v, *rules, *options])


vars(attention)["__signature__"] = _spelled_out(inspect.signature(attention))
