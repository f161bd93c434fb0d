"""Filling KV caches."""

import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lowtri import _context, _native, _tensors
from lowtri._arguments import MAX_WIDTH, Fields, array_like, float32s, per_sequence, tensor
from lowtri._batches import add_packing, add_pages
from lowtri._dtypes import BLOCK, BLOCKS, FLOATS, STORED, Array, row_width, type_code, widen
from lowtri._rules import Values, add_descale


def _add_tokens(call: Fields, name: str, tokens: Any, cache: Any, packed: bool) -> int:
    """Adds K or V and its cache, and returns their width."""
    new, _ = call[name] = tensor(name, tokens, FLOATS, packed)
    stored, code = call[f"{name}_cache"] = tensor(f"{name}_cache", cache, STORED, written=True)
    width = row_width(stored, code)
    if (new.shape[1], new.shape[3]) != (stored.shape[1], width) or not width:
        raise ValueError(
            f"{name} has {new.shape[1]} heads of width {new.shape[3]}, "
            f"but {name}_cache has {stored.shape[1]} of width {width}"
        )
    return width


def cache_append(
    k_cache: Any,
    v_cache: Any,
    k: Any,
    v: Any,
    *,
    cache_lens: Values,
    token_lens: Values = None,
    cu_seqlens: Values = None,
    page_table: Values = None,
    k_descale: Values = None,
    v_descale: Values = None,
) -> None:
    """Converts new tokens to the caches' types, and stores them so that they end at cache_lens.

    Args:
        k_cache, v_cache: [batch, kv_heads, capacity, width], or pools of pages.
        k, v: [batch, kv_heads, tokens, width]. When V is a view of K, v and v_cache are None.
        cache_lens: The filled columns of each sequence, these tokens included.
        token_lens: How many of each sequence's new tokens are real; by default all.
        cu_seqlens: [batch + 1] bounds of sequences packed into k and v.
        page_table, k_descale, v_descale: As for attention. Values are divided by their descale.

    Warns:
        RuntimeWarning: If a value saturates, in a cache of fp8 or of blocks.
    """
    usual = k_cache, v_cache, k, v, cache_lens, token_lens, page_table, k_descale, v_descale
    if cu_seqlens is None and _native.append_directly(_context.current(), *usual):
        _tensors.mark_written(k_cache)
        _tensors.mark_written(v_cache)
    elif _convert_and_append(*usual, cu_seqlens):
        warnings.warn(
            "lowtri: new keys or values are too large for the cache's type, and have saturated. "
            "Give cache_append and attention a larger k_descale or v_descale (for fp8, the largest "
            "magnitude over 448), or use a cache of a wider type.",
            RuntimeWarning,
            stacklevel=2,
        )


@_tensors.uncompiled
def _convert_and_append(
    k_cache: Any,
    v_cache: Any,
    k: Any,
    v: Any,
    cache_lens: Values,
    token_lens: Values = None,
    page_table: Values = None,
    k_descale: Values = None,
    v_descale: Values = None,
    cu_seqlens: Values = None,
) -> int:
    """Returns how many values saturated."""
    call: Fields = {}
    packed = cu_seqlens is not None
    call["width"] = _add_tokens(call, "k", k, k_cache, packed)
    if v is not None or v_cache is not None:
        call["value_width"] = _add_tokens(call, "v", v, v_cache, packed)
        for key, value in (("k", "v"), ("k_cache", "v_cache")):
            shapes = call[value][0].shape, call[key][0].shape
            if shapes[0][:3] != shapes[1][:3]:
                raise ValueError(f"{value} has shape {shapes[0]}, but {key} has {shapes[1]}")

    batch, call["kv_heads"], call["tokens"], _ = call["k"][0].shape
    if packed:
        batch = add_packing(call, "cu_seqlens", cu_seqlens, call["tokens"])
    call["batch"] = batch
    cache = call["k_cache"][0]
    if page_table is not None:
        call["keys"] = add_pages(call, page_table, cache, batch)
    elif len(cache) == batch:
        call["keys"] = cache.shape[2]
    else:
        raise ValueError(f"k_cache has a batch of {len(cache)}, but k has {batch}")

    call["cache_lens"] = per_sequence("cache_lens", cache_lens, batch)
    if token_lens is not None:
        call["token_lens"] = per_sequence("token_lens", token_lens, batch)
    descales = {"k_descale": k_descale, "v_descale": v_descale}
    for name, descale in descales.items():
        if descale is not None:
            add_descale(call, name, descales)
    return _native.cache_append(_context.current(), call)


@_tensors.uncompiled
def convert(values: Values, dtype: DTypeLike) -> Array:
    """A new NumPy array of `values`, to or from any type that a cache can have.

    The last axis of an array of q8_0 or its like counts blocks of 32 values.
    """
    target = np.dtype(dtype)
    code = type_code(target)
    if code is None or code not in STORED:
        raise TypeError(f"dtype is {target}, which no cache can have")
    array = array_like("values", values)
    wide = float32s("values", widen(array) if type_code(array.dtype) in BLOCKS else array)

    shape = wide.shape
    if code in BLOCKS:
        if not shape or shape[-1] % BLOCK:
            raise ValueError(
                f"values has shape {shape}, whose rows are not whole blocks of {BLOCK}"
            )
        shape = (*shape[:-1], shape[-1] // BLOCK)
    result = np.empty(shape, target)
    if wide.size:
        rows = wide.size // math.gcd(wide.size, MAX_WIDTH)
        cache, tokens = result.reshape(1, 1, rows, -1), wide.reshape(1, 1, rows, -1)
        _convert_and_append(cache, None, tokens, None, cache_lens=rows)
    return result
