"""The lowtri_attention descriptor, from the arguments that attention, weights and count share."""

import math
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypedDict

import numpy as np

from lowtri import _masks
from lowtri._arguments import (
    INT32_MAX,
    Fields,
    float32s,
    int32s,
    integer,
    pair,
    per_head,
    per_sequence,
    real,
    spread,
    tensor,
)
from lowtri._batches import add_packing, add_pages
from lowtri._context import PRECISIONS, Precision
from lowtri._dtypes import FLOATS, STORED, row_width

if sys.version_info >= (3, 11):
    from typing import Unpack as Unpack
else:
    from typing_extensions import Unpack as Unpack

# An array, a tensor, a nested list or a number.
Values: TypeAlias = Any


class Rules(TypedDict, total=False):
    """The keyword arguments of lowtri.attention that decide its weights."""

    causal: bool
    scale: float | None
    q_offset: Values
    cache_lens: Values
    q_positions: Values
    key_positions: Values
    key_starts: Values
    key_ends: Values
    q_lens: Values
    prefix_lens: Values
    window: tuple[int | None, int | None] | None
    global_keys: int
    chunk: int | None
    block_mask: Values
    block_size: tuple[int, int] | None
    key_indices: Values
    index_block: int | None
    visible: Values
    blocked: Values
    bias: Values
    bias_scale: Values
    mask_below: float | None
    softcap: float | None
    alibi_slopes: Values
    sinks: Values
    cu_seqlens_q: Values
    cu_seqlens_k: Values
    page_table: Values
    k_descale: Values
    v_descale: Values
    precision: Precision | None
    q_segments: Values
    key_segments: Values
    dropout: float | None
    dropout_seed: Values
    reproducible: bool


_Given: TypeAlias = Mapping[str, Any]


def _flag(call: Fields, name: str, given: _Given) -> None:
    value = given[name]
    if type(value) is not bool and (np.ndim(value) or value not in (0, 1)):
        raise TypeError(f"{name} must be True or False, not {type(value).__name__}")
    call[name] = bool(value)


def _scale(call: Fields, name: str, given: _Given) -> None:
    call["has_scale"], call[name] = 1, real(name, given[name])


def _softcap(call: Fields, name: str, given: _Given) -> None:
    call[name] = real(name, given[name])


def _dropout(call: Fields, name: str, given: _Given) -> None:
    call[name] = real(name, given[name])
    if call[name] and "dropout_seed" not in given:
        raise ValueError("dropout needs a dropout_seed, which says what is dropped in both passes")


def signed_seed(seed: Any) -> int:
    """The same 64 bits, as an int64."""
    return (integer("dropout_seed", seed, -(2**63), 2**64 - 1) + 2**63) % 2**64 - 2**63


def _dropout_seed(call: Fields, name: str, given: _Given) -> None:
    call[name] = signed_seed(given[name])
    call["has_dropout_seed"] = 1


def _precision(call: Fields, name: str, given: _Given) -> None:
    if not isinstance(given[name], str) or given[name] not in PRECISIONS:
        raise ValueError(f"precision is {given[name]!r}, not one of {PRECISIONS}")
    call[name] = PRECISIONS.index(given[name])


def _q_offset(call: Fields, name: str, given: _Given) -> None:
    if type(given[name]) is int:
        call["has_q_offset"], call[name] = 1, integer(name, given[name])
    else:
        call["q_offsets"] = per_sequence(name, given[name], call["batch"])


def _lengths(call: Fields, name: str, given: _Given) -> None:
    call[name] = per_sequence(name, given[name], call["batch"])


def _per_head(call: Fields, name: str, given: _Given) -> None:
    call[name] = per_head(name, given[name], call["batch"], call["heads"])


def add_descale(call: Fields, name: str, given: _Given) -> None:
    call[name] = spread(name, float32s(name, given[name]), (call["batch"], call["kv_heads"]))


def _holds_positions(shape: tuple[int, ...], rows: int, tokens: int, of_queries: bool) -> bool:
    """[tokens] or [rows, tokens], perhaps with the axes of one that line them up with scores."""
    if shape == (rows,) and tokens == 1:
        return True
    if of_queries and shape == (tokens, 1) and tokens != rows:
        return True
    first, rest = (1, shape) if len(shape) < 2 else (shape[0], shape[1:])
    return first in (1, rows) and math.prod(rest) == tokens and set(rest) <= {1, tokens}


def _per_token(call: Fields, name: str, given: _Given) -> None:
    axis, packing = ("queries", "cu_seqlens_q") if name[0] == "q" else ("keys", "cu_seqlens_k")
    rows, tokens = 1 if packing in call else call["batch"], call[axis]
    positions = int32s(name, given[name])
    if not _holds_positions(positions.shape, rows, tokens, of_queries=axis == "queries"):
        raise ValueError(
            f"{name} has shape {positions.shape}, not [{tokens}] or [{rows}, {tokens}]"
        )
    shape = (1 if positions.size == tokens else rows, tokens)
    call[name] = spread(name, positions.reshape(shape), (rows, tokens))


def _freely_placed(given: _Given) -> bool:
    """Whether a query can lie more than INT32_MAX positions from a key."""
    return "q_offset" in given or "q_positions" in given


def _window_sides(given: _Given) -> Fields:
    """The sides that can hide a key."""
    beyond_every_key = 2**34 if _freely_placed(given) else INT32_MAX
    left, right = pair("window", given["window"])
    sides = {}
    for field, side in (("window_left", left), ("window_right", right)):
        if side is None or (isinstance(side, float) and side == math.inf):
            continue
        extent = integer("window", side, -math.inf, math.inf)
        if extent < 0:
            raise ValueError(f"window has a negative side, {extent}; an endless side is None")
        if extent < beyond_every_key:
            sides[field] = integer("window", extent, 0)
    return sides


def _window(call: Fields, _name: str, given: _Given) -> None:
    for field, side in _window_sides(given).items():
        call["has_" + field], call[field] = 1, side


def _global_keys(call: Fields, name: str, given: _Given) -> None:
    count = integer(name, given[name], 0)
    # An endless window already holds them, and reaches C as no window at all.
    if "window" not in given or _window_sides(given):
        call[name] = count


def _chunk(call: Fields, name: str, given: _Given) -> None:
    highest = INT32_MAX if _freely_placed(given) else math.inf
    call[name] = min(integer(name, given[name], 1, highest), INT32_MAX)


def _booleans(call: Fields, name: str, given: _Given) -> None:
    _masks.add_booleans(call, name, given[name])


def _blocks(call: Fields, _name: str, given: _Given) -> None:
    if "block_mask" not in call:
        _masks.add_block_mask(call, given.get("block_mask"), given.get("block_size"))


def _indices(call: Fields, _name: str, given: _Given) -> None:
    if "key_indices.data" not in call:
        _masks.add_indices(call, given.get("key_indices"), given.get("index_block", 1))


def _bias(call: Fields, _name: str, given: _Given) -> None:
    if "bias" not in call:
        _masks.add_bias(call, given.get("bias"), given.get("mask_below"))


def _part_of_the_shape(_call: Fields, _name: str, _given: _Given) -> None:
    pass


_READERS: dict[str, Callable[[Fields, str, _Given], None]] = {
    **dict.fromkeys(("causal", "reproducible"), _flag),
    "dropout": _dropout,
    "dropout_seed": _dropout_seed,
    "scale": _scale,
    "softcap": _softcap,
    "precision": _precision,
    "q_offset": _q_offset,
    "window": _window,
    "global_keys": _global_keys,
    "chunk": _chunk,
    **dict.fromkeys(("cache_lens", "key_starts", "key_ends", "q_lens", "prefix_lens"), _lengths),
    **dict.fromkeys(("bias_scale", "alibi_slopes", "sinks"), _per_head),
    **dict.fromkeys(("k_descale", "v_descale"), add_descale),
    **dict.fromkeys(("q_positions", "key_positions", "q_segments", "key_segments"), _per_token),
    **dict.fromkeys(("visible", "blocked"), _booleans),
    **dict.fromkeys(("block_mask", "block_size"), _blocks),
    **dict.fromkeys(("key_indices", "index_block"), _indices),
    **dict.fromkeys(("bias", "mask_below"), _bias),
    **dict.fromkeys(("cu_seqlens_q", "cu_seqlens_k", "page_table"), _part_of_the_shape),
}


def _shapes(q: Any, k: Any, v: Any, given: _Given) -> Fields:
    packed_q, packed_k = "cu_seqlens_q" in given, "cu_seqlens_k" in given
    paged = "page_table" in given
    q, _ = q_tensor = tensor("q", q, FLOATS, packed_q)
    k, k_type = k_tensor = tensor("k", k, STORED, packed_k)
    v, v_type = v_tensor = tensor("v", v, STORED, packed_k)
    batch, heads, queries, width = q.shape
    k_batch, kv_heads, keys, _ = k.shape
    v_batch, v_heads, v_keys, _ = v.shape

    # C would read a zero in kv_heads or value_width as "the default".
    if kv_heads == 0 or heads % kv_heads:
        raise ValueError(f"q has {heads} heads, which is no multiple of k's {kv_heads} kv_heads")
    if row_width(k, k_type) != width:
        raise ValueError(f"k has width {row_width(k, k_type)}, but q has width {width}")
    if v_keys != keys or v_heads not in (1, kv_heads) or not v.shape[3]:
        raise ValueError(f"v has shape {v.shape}, which does not go with k's {k.shape}")
    call = {
        "batch": batch,
        "heads": heads,
        "kv_heads": kv_heads,
        "queries": queries,
        "keys": keys,
        "width": width,
        "value_width": row_width(v, v_type),
        "q": q_tensor,
        "k": k_tensor,
        "v": v_tensor,
    }

    if packed_q:
        batch = call["batch"] = add_packing(call, "cu_seqlens_q", given["cu_seqlens_q"], queries)
    if packed_k and paged:
        raise ValueError("cu_seqlens_k cannot go with page_table: give lengths as cache_lens")
    if packed_k:
        sequences = add_packing(call, "cu_seqlens_k", given["cu_seqlens_k"], keys)
        if sequences != batch:
            raise ValueError(f"cu_seqlens_k has {sequences} sequences, but q has {batch}")
    elif paged:
        if v_batch != k_batch:
            raise ValueError(f"v has {v_batch} pages, but k has {k_batch}")
        call["keys"] = add_pages(call, given["page_table"], k, batch)
    elif k_batch not in (1, batch) or v_batch not in (1, batch):
        raise ValueError(f"k and v have batches of {k_batch} and {v_batch}, but q has {batch}")
    return call


def describe(q: Any, k: Any, v: Any, rules: _Given) -> Fields:
    """Everything but the outputs. A rule that is None is absent."""
    if not rules.keys() <= _READERS.keys():
        raise TypeError(f"unexpected keyword argument {min(rules.keys() - _READERS.keys())!r}")
    given = {name: value for name, value in rules.items() if value is not None}
    call = _shapes(q, k, v, given)
    for name in given:
        _READERS[name](call, name, given)
    return call
